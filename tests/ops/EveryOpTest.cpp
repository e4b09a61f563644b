// Properties that hold for every built-in operator. A new one that plain operands do not fit needs a line in kCalls.

#include <algorithm>
#include <set>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Random.h"
#include "ops/Harness.h"
#include "ops/Reference.h"
#include "te/Bounds.h"

namespace irc::test {
namespace {

constexpr const char* kParams =
    "%v: Tensor[(4), float32], %m: Tensor[(2, 4), float32], %x1: Tensor[(2, 4, 5), float32],"
    "%x2: Tensor[(2, 4, 4, 6), float32], %x3: Tensor[(1, 4, 3, 4, 5), float32], %i: Tensor[(2, 3), int32],"
    "%w1: Tensor[(4, 4, 2), float32], %w2: Tensor[(4, 4, 2, 3), float32], %w3: Tensor[(4, 4, 2, 1, 3), float32],"
    "%q: Tensor[(4, 4, 3, 3), int8]";

/// A `#` stands for 1, 2 and 3.
constexpr const char* kCalls[] = {
    "(zeros(shape=[2]), ones(shape=[2]), full(1f, shape=[2]), full_like(%m, 1), arange(1, 9, 2))",
    R"((cast(%v, dtype="int8"), reinterpret(%v, dtype="int32"), clip(%v, a_min=0f, a_max=1f)))",
    "(one_hot(%i, 1f, 0f, depth=3), nn.bias_add(%m, %v), nn.prelu(%m, %v), expand_dims(%m, axis=1))",
    "(reshape(%x2, newshape=[3, -4, 2, 2, -1]), contrib_reverse_reshape(%m, newshape=[-1]))",
    "(broadcast_to(%v, shape=[3, 4]), tile(%m, reps=[2, 1, 3]), repeat(%m, repeats=3), repeat(%m, repeats=2, axis=1))",
    R"(layout_transform(%x2, src_layout="NCHW", dst_layout="NHWC3c"))",
    "(strided_slice(%m, begin=[1, 3], end=[2, 0], strides=[1, -2]), split(%m, indices_or_sections=2))",
    "(concatenate((%m, %m, %m), axis=1), stack((%v, %v)), split(%m, indices_or_sections=[1], axis=1))",
    R"((nn.pad(%m, 1f, pad_width=[[1, 0], [-1, 2]]), nn.pad(%v, pad_width=[[9, 2]], pad_mode="reflect")))",
    "nn.mirror_pad(%m, pad_width=[[1, 1], [2, 3]])",
    "(take(%m, %i), take(%m, %i, axis=1, batch_dims=1), gather(%m, %i, axis=1), gather_nd(%x1, %i))",
    "(check_indices(%i, extents=[100, 101, 102]), check_indices(%i, extents=[100], from_end=False))",
    R"((scatter_elements(%m, %i, cast_like(%i, %m)), trilu(%m, 1), topk(%m, k=2), cumsum(%m, axis=0)))",
    "(merge_positions(%m, run=2), searchsorted(%v, %m), sort_rank(%m), scatter_by_search(%i, %i, %i))",
    "(variance(%m, mean(%m, axis=[1], keepdims=True), axis=[1]), nn.lrn(%x2), nn.l2_normalize(%m, eps=1f, axis=[1]))",
    "(nn.batch_norm(%x2, %v, %v, %v, %v), nn.layer_norm(%m, %v, %v), nn.instance_norm(%x2, %v, %v))",
    "(nn.group_norm(%x2, %v, %v, num_groups=2), nn.batch_matmul(%x1, %x1, transpose_b=True))",
    "nn.multihead_q(%x1, ones(shape=[1, 5, 4]), %v, heads=2)",
    "nn.conv#d(%x#, %w#, strides=[2], padding=[1], dilation=[2])",
    "nn.conv#d_transpose(%x#, %w#, strides=[2], padding=[1], dilation=[2], groups=2, output_padding=[1])",
    "nn.max_pool#d(%x#, pool_size=[2], strides=[3], padding=[1], dilation=[2], ceil_mode=True)",
    "nn.avg_pool#d(%x#, pool_size=[2], strides=[3], padding=[1], dilation=[2], ceil_mode=True)",
    "nn.max_pool_positions(%x#, nn.max_pool#d(%x#, pool_size=[2], padding=[1]), pool_size=[2], padding=[1])",
    R"(einsum((%m, %x1), equation="ab,abc->ca"))",
    "(nn.adaptive_max_pool#d(%x#, output_size=[2]), nn.adaptive_avg_pool#d(%x#, output_size=[3]))",
    R"(image.resize#d(%x#, size=[3]))",
    R"((image.resize(%x2, size=[5, 2], method="bicubic"), nn.upsampling(%x2, scale_h=2f, scale_w=0.5f)))",
    "(nn.depth_to_space(%x2, block_size=2), nn.space_to_depth(%x2, block_size=2))",
    "(ltq(%m, cumsum(abs(%v)), 0.5f), ltq(%m, ones(shape=[3]), 0f, 1f, 2f, num_bits=2))",
    R"((qnn.quantize(%m, 0.5f, 1, out_dtype="int8"), qnn.dequantize(%q, %v, 1, axis=0)))",
    "(qnn.requantize(%q, %v, 1, 2f, 3, axis=1), fixed_point_multiply(%i, multiplier=5, shift=2))",
    "(qnn.conv2d(%q, %q, 1, 2, 1f, %v, padding=[1]), qnn.conv2d_transpose(%q, %q, 1, 2, 1f, 2f))",
    "(qnn.avg_pool2d(%q, 1f, 2, 3f, 4, pool_size=[2]), qnn.concatenate((%q, %q), (1f, 2f), (3, 4), 5f, 6))",
};

/// Calls of each operator on operands of one type and with default attributes, wherever that type-checks.
std::vector<FunctionRef> plainCalls() {
  std::vector<FunctionRef> calls;
  for (const std::string& name : builtins()->names()) {
    for (const Type& type : {Type(F32, {3, 3}), Type(F16, {1, 2, 3, 3}), Type(BF16, {}), Type(F64, {2}),
                             Type(I8, {3, 3}), Type(U64, {2}), Type(Bool, {2, 2})}) {
      Builder b(builtins());
      const Values operands(builtins()->find(name).front()->inputs.size(), b.param("x", type));
      try {
        calls.push_back(b.finish(b.call(name, operands)));
      } catch (const Error&) {
        continue;
      }
    }
  }
  return calls;
}

const std::vector<FunctionRef>& allCalls() {
  static const std::vector<FunctionRef> calls = [] {
    std::vector<FunctionRef> found = plainCalls();
    for (const std::string call : kCalls) {
      for (const char digit : std::string(call.find('#') == std::string::npos ? "1" : "123")) {
        std::string text = call;
        std::replace(text.begin(), text.end(), '#', digit);
        found.push_back(function(kParams, text));
      }
    }
    return found;
  }();
  return calls;
}

/// Lowers `fn` and proves its reads, which `checkReads` would otherwise change. Returns the operators that it met.
std::set<std::string> proveReads(const Function& fn) {
  std::set<std::string> names;
  const FunctionRef primitives = primitiveForm(fn);
  for (const Node& node : primitives->nodes()) {
    if (node.kind != NodeKind::Op) continue;
    const te::Compute compute = computeOf(node, primitives->nodes());
    if (node.type.size() == 0) continue;
    EXPECT_TRUE(te::checkReads(compute.body).same(compute.body)) << node.op->name << " trusts an index";
    names.insert(node.op->name);
  }
  return names;
}

TEST(EveryOp, ReadsInRangeAndRuns) {
  std::set<std::string> checked;
  for (const FunctionRef& fn : allCalls()) {
    checked.merge(proveReads(*fn));
    Tensors inputs;
    for (const Value param : fn->params()) {
      inputs.push_back(randomTensor((*fn)[param].type.dtype(), (*fn)[param].type.shape(), param.id));
    }
    std::vector<Type> types;
    for (const Tensor& result : interpret(*fn, inputs)) types.push_back(Type::of(result));
    EXPECT_EQ(types, fn->resultType().leaves());
  }
  for (const std::string& name : builtins()->names()) {
    for (const OpRef& op : builtins()->find(name)) EXPECT_TRUE(!op->compute || checked.contains(name)) << name;
  }
}

/// `value` with each of its integers in turn replaced by `number`.
std::vector<Attr> variants(const Attr& value, int64_t number) {
  if (value.is<int64_t>() || value.isNone()) return {number};
  std::vector<Attr> found;
  for (size_t k = 0; value.is<Attr::List>() && k < value.list().size(); ++k) {
    for (const Attr& item : variants(value.list()[k], number)) {
      Attr::List list = value.list();
      list[k] = item;
      found.emplace_back(list);
    }
  }
  return found;
}

/// Whatever `infer` accepts must lower without an error.
void tryCall(const Node& node, const Function& from, const Attrs& attrs, int emptyAxis = -1) {
  Builder b(builtins());
  Values operands;
  for (const Value operand : node.operands) {
    const Node& source = from[operand];
    Shape shape = source.type.shape();
    if (operands.empty() && emptyAxis >= 0) {
      shape[emptyAxis] = 0;
      operands.push_back(b.param("empty", {source.type.dtype(), shape}));
    } else {
      operands.push_back(source.kind == NodeKind::Constant ? b.append(source) : b.param("x", source.type));
    }
  }
  FunctionRef fn;
  try {
    fn = b.finish(b.call(node.op->name, operands, attrs));
  } catch (const Error&) {
    return;
  }
  EXPECT_NO_THROW(proveReads(*fn)) << node.op->name << " gives " << fn->resultType().str();
}

TEST(EveryOp, SurvivesExtremeAttributesAndEmptyTensors) {
  std::set<const OpDef*> seen;
  for (auto fn = allCalls().rbegin(); fn != allCalls().rend(); ++fn) {
    for (const Node& node : (*fn)->nodes()) {
      if (node.kind != NodeKind::Op || !seen.insert(node.op.get()).second) continue;
      const int rank = node.operands.empty() ? 0 : (**fn)[node.operands[0]].type.rank();
      for (int axis = 0; axis < rank; ++axis) tryCall(node, **fn, node.attrs, axis);
      for (const auto& [name, value] : node.attrs) {
        for (const int64_t number : {INT64_MIN, int64_t{-1}, int64_t{0}, int64_t{1} << 33, INT64_MAX}) {
          for (const Attr& variant : variants(value, number)) tryCall(node, **fn, Attrs(node.attrs).set(name, variant));
        }
      }
    }
  }
}

TEST(EveryOp, IsInTheReference) {
  const std::string page = operatorReference(*builtins());
  for (const std::string& name : builtins()->names()) {
    EXPECT_NE(page.find("\n## " + name + "\n"), std::string::npos) << name;
    for (const OpRef& op : builtins()->find(name)) EXPECT_TRUE(op->summary.ends_with('.')) << name;
  }
  EXPECT_EQ(signatureOf(*builtins()->find("expand_dims").front()),
            "expand_dims(%data, axis: int, num_newaxis: int = 1)");
}

}  // namespace
}  // namespace irc::test
