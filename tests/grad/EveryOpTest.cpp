// The gradient of every built-in operator, against finite differences in float64.

#include <algorithm>
#include <set>

#include "grad/Differences.h"
#include "irc/ir/Builder.h"
#include "irc/text/Printer.h"
#include "ops/Calls.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

bool hasFloats(const Type& type) { return std::ranges::any_of(type.leaves(), isFloat, &Type::dtype); }

/// Their gradients are by design not those of their values, or they round to float32. GradientTest has their cases.
bool isQuantizer(const std::string& name) {
  return name == "ltq" || name == "surrogate" || name.starts_with("qonnx.") || name.starts_with("qnn.");
}

/// A random operand, moved to where `op` is finite.
Value inDomain(Builder& b, const std::string& op, size_t operand, Value x) {
  const std::set<std::string> positive{"sqrt", "rsqrt", "log", "log2", "acosh", "power"};
  // A quotient jumps ever more often as its divisor nears 0.
  const bool isStepped = op.ends_with("mod") || op.ends_with("_divide");
  if (isStepped && operand == 0) return b.call("multiply", {x, b.scalar(F64, 9)});
  const bool isPositive = positive.contains(op) || isStepped || (op == "nn.batch_norm" && operand == 4);
  return isPositive ? b.call("add", {x, b.scalar(F64, 2.5)}) : x;
}

/// `node` alone, with a float64 parameter for each float operand, and `isOpen` extents. Null if it takes no such call.
FunctionRef inFloat64(const Node& node, const Function& from, bool isOpen, ExtentValues& extents) {
  Builder b(builtins(), "main");
  bool readsFloats = false;
  const auto parameter = [&](const Type& type) {
    Extents shape = type.extents();
    for (Extent& extent : shape) {
      if (!isOpen || extent == 1) continue;
      const std::string name = "n" + extent.str();
      extents[name] = extent;
      extent = Extent::named(name);
    }
    readsFloats |= isFloat(type.dtype());
    return b.param(fmt::format("p{}", b.nodes().size()), {isFloat(type.dtype()) ? F64 : type.dtype(), shape});
  };
  Values operands;
  for (const Value operand : node.operands) {
    const Node& source = from[operand];
    if (source.kind == NodeKind::Constant && !isFloat(source.type.dtype())) {
      operands.push_back(b.append(source));
      continue;
    }
    Values leaves;
    for (const Type& leaf : source.type.leaves()) leaves.push_back(parameter(leaf));
    if (!source.type.isTensor()) leaves = {b.tuple(leaves)};
    operands.push_back(b.type(leaves[0]).dtype() == F64 ? inDomain(b, node.op->name, operands.size(), leaves[0])
                                                        : leaves[0]);
  }
  try {
    const FunctionRef fn = b.finish(b.call({&node.op, 1}, operands, node.attrs));
    primitiveForm(*fn);
    const bool narrows =
        std::ranges::any_of(fn->resultType().leaves(), [](const Type& leaf) { return leaf.dtype() == F32; });
    return readsFloats && hasFloats(fn->resultType()) && !narrows ? fn : nullptr;
  } catch (const Error&) {
    return nullptr;
  } catch (const OpenExtent&) {
    return nullptr;
  }
}

/// Those that other tests use, and more whose expansions have loops or scatters.
std::vector<FunctionRef> callsToCheck() {
  std::vector<FunctionRef> calls = allCalls();
  const char* params =
      "%x: Tensor[(4, 2, 3), float32], %h: Tensor[(2, 2, 2), float32], %long: Tensor[(2, 1100), float32],"
      "%i: Tensor[(5), int32]";
  const auto recurrent = [](const char* cell, int gates, const char* states) {
    const std::string weights =
        fmt::format("ones(shape=[{0}, 3]), ones(shape=[{0}, 2]), ones(shape=[{0}]), ones(shape=[{0}])", 2 * gates);
    return fmt::format(R"(nn.recurrent(%x, {1}, ({2}, {2}), cell="{0}", bidirectional=True))", cell, states, weights);
  };
  for (const std::string& body : std::vector<std::string>{
           recurrent("lstm", 4, "(%h, %h)"), recurrent("gru", 3, "(%h,)"), recurrent("relu", 1, "(%h,)"),
           "(sort(%long), topk(%long, k=3), topk(%long, k=700))", "index(%x, (%i,), axes=[0])",
           R"(scatter_elements(%long, expand_dims(%i, axis=0), ones(shape=[1, 5]), axis=1, reduction="min"))",
           "index_put(%x, (%i,), ones(shape=[5, 2, 3]), axes=[0])",
           R"(index_put(%x, (%i,), ones(shape=[5, 2, 3]), axes=[0], reduction="add"))"})
    calls.push_back(function(params, body));
  return calls;
}

/// Gives the operators that it has checked.
std::set<std::string> checkAllCalls(bool isOpen) {
  std::set<std::string> checked;
  std::set<std::string> seen;
  for (const FunctionRef& call : callsToCheck()) {
    for (const Node& node : call->nodes()) {
      if (!node.op || isQuantizer(node.op->name)) continue;
      ExtentValues extents;
      const FunctionRef fn = inFloat64(node, *call, isOpen, extents);
      if (!fn) continue;
      const Module module{builtins(), {fn}, {}};
      if (!seen.insert(printRelay(module)).second) continue;
      EXPECT_NO_THROW(EXPECT_TRUE(agreesWithDifferences(module, seen.size(), extents))) << printRelay(module);
      checked.insert(node.op->name);
    }
  }
  return checked;
}

TEST(EveryOp, AgreesWithFiniteDifferences) {
  const std::set<std::string> checked = checkAllCalls(false);
  // The data decide the size of their results. GradientTest has a case of the one that gives floats.
  std::set<std::string> called{"argwhere", "vision.nms", "unique"};
  for (const FunctionRef& call : callsToCheck()) {
    for (const Node& node : call->nodes()) {
      if (!node.op) continue;
      called.insert(node.op->name);
      const auto isFloats = [&](Value operand) { return hasFloats((*call)[operand].type); };
      if (!hasFloats(node.type) || std::ranges::none_of(node.operands, isFloats)) continue;
      EXPECT_TRUE(isQuantizer(node.op->name) || checked.contains(node.op->name)) << node.op->name;
    }
  }
  for (const std::string& name : builtins()->names())
    EXPECT_TRUE(isQuantizer(name) || name.starts_with("random.") || called.contains(name)) << name;
}

TEST(EveryOp, AgreesOnOpenExtents) {
  const std::set<std::string> checked = checkAllCalls(true);
  for (const char* name :
       {"reshape", "nn.dense", "nn.softmax", "concatenate", "take", "nn.max_pool2d", "nn.pad", "mean"})
    EXPECT_TRUE(checked.contains(name)) << name;
}

}  // namespace
}  // namespace irc::test
