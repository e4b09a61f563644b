// Every built-in operator means on open extents what it means on fixed ones.

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "irc/text/Printer.h"
#include "ops/Calls.h"
#include "ops/Harness.h"
#include "te/Walk.h"

namespace irc::test {
namespace {

/// `compute` with numbers for its open extents.
te::Compute bound(const te::Compute& compute, const ExtentValues& values) {
  te::Compute result;
  std::map<uint64_t, te::Tensor> tensors;
  for (const te::Tensor& input : compute.inputs) {
    tensors[input.id()] = result.inputs.emplace_back(input.name(), input.dtype(), input.extents().with(values));
  }
  te::ExprMap<te::Expr> axes;
  const auto boundAxis = [&](const te::Expr& axis) {
    return axes.try_emplace(axis, te::axis(axis.name(), axis.size().with(values))).first->second;
  };
  for (const te::Expr& axis : compute.axes) result.axes.push_back(boundAxis(axis));
  result.body = te::transform(compute.body, [&](const te::Expr& e) -> te::Expr {
    if (e.op() == te::Op::Axis) return boundAxis(e);
    if (e.op() == te::Op::Extent) return e.size().with(values);
    return e.op() == te::Op::Load ? tensors.at(e.tensor().id())(e.args()) : e;
  });
  return result;
}

/// Throws `OpenExtent` if an expansion or a compute does.
class OpenForm {
 public:
  explicit OpenForm(const Function& fn) : primitives_(primitiveForm(fn)) {
    for (const Node& node : primitives_->nodes()) {
      computes_.push_back(node.op ? computeOf(node, primitives_->nodes()) : te::Compute());
    }
  }

  const Function& function() const { return *primitives_; }

  /// By the open computes, which `interpret` never looks at.
  Tensors run(const Tensors& inputs, const ExtentValues& extents) const {
    std::vector<Tensors> values;
    auto input = inputs.begin();
    for (const Node& node : primitives_->nodes()) {
      Tensors operands;
      for (const Value operand : node.operands)
        operands.insert(operands.end(), values[operand.id].begin(), values[operand.id].end());
      if (node.kind == NodeKind::Param) {
        const auto first = std::exchange(input, input + std::ssize(node.type.leaves()));
        values.emplace_back(first, input);
      } else if (node.op) {
        values.push_back({evaluate(bound(computes_[values.size()], extents), operands)});
      } else {
        ExtentValues known = extents;
        values.push_back(evaluate(node, primitives_->nodes(), builtins(), operands, known));
      }
    }
    return values[primitives_->result().id];
  }

 private:
  FunctionRef primitives_;
  std::vector<te::Compute> computes_;
};

bool meetsRequirements(const Function& fn, const ExtentValues& values) {
  return std::ranges::all_of(fn.nodes(), [&](const Node& node) {
    return std::ranges::all_of(node.requirements,
                               [&](const Requirement& each) { return each.condition.with(values).alwaysHolds(); });
  });
}

/// Where a call's extents of one length become open.
enum class Opened : uint8_t { Operands, OperandsAndAttributes, EachOperandApart };

Type opened(const Type& type, int64_t length, const Extent& name) {
  std::vector<Type> fields;
  for (const Type& field : type.fields()) fields.push_back(opened(field, length, name));
  if (!type.isTensor()) return Type::tuple(std::move(fields));
  Extents extents = type.extents();
  std::ranges::replace(extents, Extent(length), name);
  return {type.dtype(), std::move(extents)};
}

Attr opened(const Attr& value, int64_t length, const Extent& name) {
  if (!value.is<Attr::List>()) return value == Attr(length) ? Attr(name) : value;
  Attr::List items;
  for (const Attr& item : value.list()) items.push_back(opened(item, length, name));
  return items;
}

bool isSize(const std::string& attribute) {
  static const std::set<std::string> kSizes{"begin",    "depth",       "end",       "extents", "k",
                                            "newshape", "output_size", "pad_width", "padding", "repeats",
                                            "reps",     "shape",       "size",      "units",   "values"};
  return kSizes.contains(attribute);
}

FunctionRef openCall(const Node& node, const Function& from, int64_t length, Opened where) {
  Builder b(builtins());
  Values operands;
  for (const Value operand : node.operands) {
    const Extent name = Extent::named(where == Opened::EachOperandApart && !operands.empty() ? "m" : "n");
    operands.push_back(from[operand].kind == NodeKind::Constant
                           ? b.append(from[operand])
                           : b.param("x", opened(from[operand].type, length, name)));
  }
  Attrs attrs = node.attrs;
  for (const auto& [name, value] : node.attrs) {
    const bool opens = where == Opened::OperandsAndAttributes && isSize(name) && !node.is("nn.lrn") &&
                       !(node.is("extents") && name == "shape");
    if (opens) attrs.set(name, opened(value, length, Extent::named("n")));
  }
  return b.finish(b.call({&node.op, 1}, operands, attrs));
}

void compareAt(const FunctionRef& fn, const OpenForm& open, const ExtentValues& values) {
  SCOPED_TRACE(fmt::format("n = {}, m = {}", values.at("n"), values.at("m")));
  if (!meetsRequirements(*fn, values)) return;
  FunctionRef fixed;
  ASSERT_NO_THROW(fixed = bindExtents(fn, values)) << "a requirement is missing";
  ASSERT_EQ(fixed->resultType().str(), fn->resultType().with(values).str());
  ASSERT_TRUE(meetsRequirements(open.function(), values)) << "the expansion requires more than the operator";
  Tensors inputs;
  for (const Value param : fixed->params()) {
    for (const Type& type : (*fixed)[param].type.leaves())
      inputs.push_back(randomTensor(type.dtype(), type.shape(), inputs.size()));
  }
  if (const Node& call = (*fn)[fn->result()]; call.is("searchsorted") || call.is("merge_positions"))
    inputs[0] = ramp(inputs[0].dtype(), inputs[0].shape());
  Tensors wanted;
  try {
    wanted = interpret(*fixed, inputs);
  } catch (const Error&) {
    ASSERT_TRUE((*fn)[fn->result()].is("check_indices"));
    return;
  }
  const Tensors got = open.run(inputs, values);
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(got[i], wanted[i]), "");
}

/// False if the operator needs a fixed extent.
bool compareOpened(const Node& node, const Function& from, int64_t length, Opened where, std::set<std::string>& seen) {
  FunctionRef fn;
  std::optional<OpenForm> open;
  try {
    fn = openCall(node, from, length, where);
    if (namedExtents(*fn).empty() || !seen.insert(printRelay({builtins(), {fn}, {}})).second) return true;
    open.emplace(*fn);
  } catch (const OpenExtent&) {
    return false;
  }
  SCOPED_TRACE(printRelay({builtins(), {fn}, {}}));
  for (const int64_t n : std::set<int64_t>{0, 1, 2, 7, length}) {
    compareAt(fn, *open, {{"n", n}, {"m", n}});
    if (where == Opened::EachOperandApart && n != length) {
      compareAt(fn, *open, {{"n", n}, {"m", length}});
      compareAt(fn, *open, {{"n", length}, {"m", n}});
    }
  }
  return true;
}

std::set<int64_t> lengthsOf(const Node& node, const Function& from) {
  std::vector<Type> types{node.type};
  for (const Value operand : node.operands) types.push_back(from[operand].type);
  std::set<int64_t> lengths;
  for (const Type& leaf : Type::tuple(types).leaves()) lengths.insert(leaf.shape().begin(), leaf.shape().end());
  // An open extent does not broadcast.
  lengths.erase(1);
  return lengths;
}

TEST(OpenOps, GiveWhatTheFixedDefinitionsGive) {
  std::set<std::string> seen;
  std::set<std::string> specialised;
  std::set<const OpDef*> plain;
  for (const FunctionRef& fn : allCalls()) {
    for (const Node& node : fn->nodes()) {
      if (node.kind != NodeKind::Op) continue;
      const std::set<int64_t> lengths = lengthsOf(node, *fn);
      // One dtype is enough.
      if (lengths.empty() || (fn->params().size() == 1 && !plain.insert(node.op.get()).second)) continue;
      for (const int64_t length : lengths) {
        for (const Opened where : {Opened::Operands, Opened::OperandsAndAttributes, Opened::EachOperandApart}) {
          if (!compareOpened(node, *fn, length, where, seen)) specialised.insert(node.op->name);
        }
      }
    }
  }
  // For their weights' extents, their channels or their numbers of coordinates. docs/numerics.md has the list.
  const std::set<std::string> expected{"check_indices",
                                       "gather_nd",
                                       "ltq",
                                       "nn.conv1d",
                                       "nn.conv1d_transpose",
                                       "nn.conv2d",
                                       "nn.conv2d_transpose",
                                       "nn.conv3d",
                                       "nn.conv3d_transpose",
                                       "nn.multihead_q",
                                       "qnn.conv2d",
                                       "qnn.conv2d_transpose",
                                       "image.grid_sample",
                                       "qnn.dense_blocks",
                                       "dft",
                                       "frames"};
  EXPECT_EQ(specialised, expected);
}

TEST(OpenOps, KeepBatchAndSpatialExtentsOpenInConvolutions) {
  const std::string params = "%x: Tensor[(n, 4, h, w), float32], %k: Tensor[(4, 4, 3, 3), float32]";
  const FunctionRef fn = function(params, "nn.conv2d_transpose(nn.conv2d(%x, %k, strides=[2], padding=[1]), %k)");
  EXPECT_EQ(fn->resultType().str(), "Tensor[(n, 4, floor_divide(h + 1, 2) + 2, floor_divide(w + 1, 2) + 2), float32]");
  const OpenForm open(*fn);
  const Tensors inputs{randomTensor(F32, {2, 4, 7, 2}, 1), randomTensor(F32, {4, 4, 3, 3}, 2)};
  EXPECT_EQ(difference(open.run(inputs, {{"n", 2}, {"h", 7}, {"w", 2}})[0], interpret(*fn, inputs)[0]), "");
}

TEST(OpenOps, RequireNothingOfTheUsualReshapes) {
  for (const char* body : {"reshape(%x, newshape=[0, 0, -1, 4])", "reshape(%x, newshape=[-1, 8])",
                           "reshape(%x, newshape=[b, n, 2, 4])", "reshape(%x, newshape=[n, b * 8], allowzero=True)",
                           "strided_slice(%x, begin=[1], end=[9223372036854775807], axes=[1])"}) {
    const FunctionRef fn = function("%x: Tensor[(b, n, 8), float32]", body);
    EXPECT_TRUE((*fn)[fn->result()].requirements.empty()) << body;
  }
}

TEST(OpenOps, ReshapePassesWholeAxesThrough) {
  const FunctionRef fn = function("%x: Tensor[(b, n, 8), float32]", "reshape(%x, newshape=[b, n, 2, 4])");
  const te::Compute compute = computeOf((*fn)[fn->result()], fn->nodes());
  EXPECT_TRUE(compute.body.arg(0).same(compute.axes[0]));
  EXPECT_TRUE(compute.body.arg(1).same(compute.axes[1]));
}

TEST(OpenOps, ASliceOfOneElementBroadcasts) {
  const FunctionRef fn = function("%x: Tensor[(n), int32]", "%x - strided_slice(%x, begin=[-1], end=[n])");
  EXPECT_EQ(fn->resultType().str(), "Tensor[(n), int32]");
  EXPECT_TRUE(interpret(*fn, Tensors{vec(I32, {4, 9, 1})})[0].identical(vec(I32, {3, 8, 0})));
}

TEST(OpenOps, SortAndScatterLongOpenAxes) {
  const std::string params = "%x: Tensor[(n), float32], %i: Tensor[(n), int32], %d: Tensor[(2100), float32]";
  const FunctionRef fn =
      function(params, R"((argsort(%x), topk(%x, k=3), scatter_elements(%d, %i, %x, reduction="max")))");
  const OpenForm open(*fn);
  for (const int64_t n : {3, 64, 331}) {
    const Tensors inputs{randomTensor(F32, {n}, 1), randomTensor(I32, {n}, 2), randomTensor(F32, {2100}, 3)};
    const Tensors got = open.run(inputs, {{"n", n}});
    const Tensors wanted = interpret(*fn, inputs);
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(got[i].identical(wanted[i])) << n << " " << i;
  }
}

TEST(OpenOps, ArangeCountsToAnOpenBound) {
  Builder b(builtins());
  const Value start = b.call("ndarray_size", {b.param("x", {I32, {Extent::named("n")}})});
  const FunctionRef fn =
      b.finish(b.call("arange", {start, b.scalar(I32, 1), b.scalar(I32, -2)}, {{"start", Extent::named("n")}}));
  const OpenForm open(*fn);
  EXPECT_TRUE(open.run({ramp(I32, {6})}, {{"n", 6}})[0].identical(vec(I32, {6, 4, 2})));
  EXPECT_TRUE(open.run({ramp(I32, {0})}, {{"n", 0}})[0].identical(vec(I32, {})));
}

TEST(OpenOps, ArgWhereListsCoordinates) {
  const FunctionRef fn = function("%x: Tensor[(a, b), float32]", "argwhere(%x, extent=found)");
  const auto found = [&](const Tensor& x) { return interpret(*fn, {&x, 1})[0]; };
  EXPECT_TRUE(found(tensor(F32, {2, 3}, {0, 5, 0, kNaN, -0.0, 1})).identical(tensor(I32, {3, 2}, {0, 1, 1, 0, 1, 2})));
  EXPECT_TRUE(found(tensor(F32, {1, 2}, {0, 0})).identical(Tensor(I32, {0, 2})));
  EXPECT_TRUE(found(Tensor(F32, {3, 0})).identical(Tensor(I32, {0, 2})));
}

}  // namespace
}  // namespace irc::test
