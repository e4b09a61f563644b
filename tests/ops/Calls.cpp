#include "ops/Calls.h"

#include <algorithm>
#include <string>

#include "irc/ir/Builder.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

constexpr const char* kParams =
    "%v: Tensor[(4), float32], %m: Tensor[(2, 4), float32], %x1: Tensor[(2, 4, 5), float32],"
    "%x2: Tensor[(2, 4, 4, 6), float32], %x3: Tensor[(1, 4, 3, 4, 5), float32], %i: Tensor[(2, 3), int32],"
    "%w1: Tensor[(4, 4, 2), float32], %w2: Tensor[(4, 4, 2, 3), float32], %w3: Tensor[(4, 4, 2, 1, 3), float32],"
    "%q: Tensor[(4, 4, 3, 3), int8], %b: Tensor[(2, 3, 4), int8]";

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
    "strided_view(%m, shape=[3, 2], strides=[1, 4], offset=1)",
    "(nn.attention(%x2, %x2, %x2, causal=True), nn.attention(%x1, %x1, %x1, %v))",
    R"(image.grid_sample(%x2, ones(shape=[2, 3, 5, 2]), padding_mode="reflection"))",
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
    "(extents(values=[2, 4, 3, 5], shape=[2, 2]), counted(cast(3, dtype=\"int64\"), extent=3))",
    ("(squeeze(%x3, axis=[0]), slice_like(%x2, %x1, axes=[0, 1]), reshape(%x2, newshape=[0, -1, 2]), reverse(%m, "
     "axis=1))"),
    ("(strided_slice(%x1, begin=[1, -1, 0], end=[9, 9, -1]), strided_slice(%x1, begin=[0, 1, -4], end=[2, 4, 5], "
     "strides=[1, 2, 3]))"),
    R"(strided_slice(%m, begin=[1, -3], end=[-1, 2], slice_mode="size"))",
    R"((nn.pad(%m, pad_width=[[1, 3], [5, 0]], pad_mode="wrap"), nn.pad(%m, pad_width=[[2, 0], [0, 1]], pad_mode="edge")))",
    R"((take(%m, %i, axis=1, mode="wrap"), scatter_elements(%x1, zeros(shape=[1, 3, 2], dtype="int32"), ones(shape=[1, 3, 2]), axis=1, reduction="mean")))",
    ("(nn.conv2d(%x2, %w2, padding=[1]), nn.avg_pool2d(%x2, pool_size=[3], strides=[2], padding=[1]), argmax(%x1, "
     "axis=[1]))"),
    R"(image.resize2d(%x2, size=[4, 6], coordinate_transformation_mode="align_corners"))",
    R"(image.resize2d(%x2, size=[4, 9], coordinate_transformation_mode="pytorch_half_pixel", method="nearest_neighbor"))",
    R"((nn.upsampling(%x2, scale_h=3f, scale_w=2f, method="bilinear"), nn.dense(%x1, ones(shape=[3, 5]), units=3)))",
    ("(qnn.add(%q, %q, 1f, 2, 3f, 4, 5f, 6), qnn.mul(%q, %q, %v, 2, 3f, 4, 5f, 6, lhs_axis=0), qnn.tanh(%q, 1f, 2, "
     "0.5f, 4))"),
    ("(qnn.subtract(%q, %q, 1f, 2, 3f, 4, 5f, 6), qnn.dense(%i, %i, 1, 2, 1f, 2f), qnn.batch_matmul(%b, %b, 1, 2, 1f, "
     "2f, transpose_b=True))"),
    "(argsort(%x1, count=1), merge_positions(sort(%x1), run=2))",
    ("(frames(%x1, size=2, stride=3), dft(frames(%x1, size=2), length=6, axis=1), nn.col2im(%x1, image_size=[3, 6], "
     "kernel_size=[2], strides=[2, 1], padding=[0]))"),
    ("(random.threefry(cast(7, dtype=\"uint64\"), %i), random.uniform(cast(7, dtype=\"uint64\"), shape=[2, 3]), "
     "random.normal(cast(7, dtype=\"uint64\"), shape=[4]))"),
    ("(vision.roi_align(%x2, const([[0.3f, 0.6f, 4.2f, 2.9f]]), const([1]), pooled_size=[2]), vision.roi_align(%x2, "
     "const([[0.3f, 0.6f, 4.2f, 2.9f]]), const([1]), pooled_size=[1, 2], sampling_ratio=2, aligned=True))"),
    "vision.overlap_counts(%x1, %x1, ones(shape=[2, 5], dtype=\"int32\"), const([3, 5]), 0.1f)",
    R"(vision.greedy_bits(full(7, shape=[2], dtype="uint32"), full(4, shape=[2, 32], dtype="uint32")))",
    "nn.deformed_patches(%x2, full(0.3f, shape=[2, 4, 4, 5]), ones(shape=[2, 2, 4, 5]), kernel_size=[1, 2])",
    "(nn.depth_to_space(%x2, block_size=2), nn.space_to_depth(%x2, block_size=2))",
    "(ltq(%m, cumsum(abs(%v)), 0.5f), ltq(%m, ones(shape=[3]), 0f, 1f, 2f, num_bits=2))",
    "ltq(%x1, transpose(%m), 2f, inclusive=True, bias=-1f)",
    R"(qnn.dequantize_blocks(qnn.unpack(cast(%i, dtype="uint8"), bits=2, signed=True, count=11), %m, 1, block_size=3))",
    "qnn.gather_blocks(%b, %i, 2f, 1, block_size=3, axis=1)",
    R"(qnn.dense_blocks(ones(shape=[2, 21]), cast(%b, dtype="uint8"), cast_like(%i, %m), %i, bits=4))",
    "qnn.round_blocks(%x1, block_size=2)",
    "(qonnx.quant(%m, %v, 1f, bit_width=3), qonnx.trunc(%m, 1f, 0f, input_bit_width=6, bit_width=4))",
    "qonnx.float_quant(%m, 0.5f, 3f, 2f, 3f, 12f)",
    "qonnx.trunc(%m, 0.5f, 0f, 2f, bit_width=4)",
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

}  // namespace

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

}  // namespace irc::test
