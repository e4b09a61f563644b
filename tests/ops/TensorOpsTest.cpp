#include "ops/Harness.h"

namespace irc::test {
namespace {

TEST(Elementwise, Broadcasts) {
  EXPECT_TRUE(gives("subtract(%a, %b)", {tensor(I32, {2, 1}, {10, 20}), vec(I32, {1, 2, 3})},
                    {tensor(I32, {2, 3}, {9, 8, 7, 19, 18, 17})}));
  EXPECT_TRUE(gives("where(%a > 1f, %b, -1f)", {vec(F32, {1, 2}), tensor(F32, {2, 1}, {5, 6})},
                    {tensor(F32, {2, 2}, {-1, 5, -1, 6})}));
  EXPECT_TRUE(refuses("add(%a, %b)", {ramp(F32, {4, 6}), ramp(F32, {5})}, "(4, 6) and (5)"));
  EXPECT_TRUE(refuses("add(%a, 2)", {ramp(F32, {4})}, "float32 but rhs is int32"));
  EXPECT_TRUE(refuses("power(%a, %a)", {ramp(I32, {4})}, "must be a float"));
}

TEST(Mistakes, GetAHintThatFits) {
  const Tensors x{ramp(F32, {2, 3, 4})};
  EXPECT_TRUE(refuses("2 * %a", x, "ends in f"));
  EXPECT_TRUE(refuses("%a * 2f", {ramp(F16, {4})}, "const(2, float16)"));
  EXPECT_TRUE(gives("%a * const(2, float16)", {vec(F16, {4})}, {vec(F16, {8})}));
  EXPECT_TRUE(refuses("sum(%a, 1)", x, "by name, as in axis="));
  EXPECT_TRUE(refuses("concatenate(%a, %a)", x, "in parentheses"));
  EXPECT_TRUE(refuses("concat((%a, %a))", x, "did you mean 'concatenate'"));
  EXPECT_TRUE(refuses("nn.bias_add(%a, ones(shape=[4]))", x, "axis=-1"));
  EXPECT_TRUE(refuses("nn.conv1d(%a, ones(shape=[8, 4, 1]))", x, "data_layout=\"NCW\""));
  EXPECT_TRUE(refuses("qnn.quantize(%a, 0, 0.5f, out_dtype=\"int8\")", x, "the order is data, scale, zero_point"));
  EXPECT_TRUE(refuses("nn.depth_to_space(%a, block_size=2, mode=\"dcr\")", {ramp(F32, {1, 4, 1, 1})}, "\"DCR\""));
}

TEST(Elementwise, RoundsAndClassifies) {
  const Tensor x = vec(F32, {-2.5, -0.5, 0.49999997, 1.5, 2.5});
  EXPECT_TRUE(gives("round(%a)", {x}, {vec(F32, {-3, -1, 0, 2, 3})}));
  EXPECT_TRUE(gives("round(%a, rounding=\"TOEVEN\")", {x}, {vec(F32, {-2, 0, 0, 2, 2})}));
  EXPECT_TRUE(gives("trunc_divide(%a, 0.75f)", {x}, {vec(F32, {-3, 0, 0, 2, 3})}));
  EXPECT_TRUE(
      gives("(sign(%a), isnan(%a), isinf(%a), isfinite(%a))", {vec(F16, {-3, 0, kInf, kNaN})},
            {vec(F16, {-1, 0, 1, kNaN}), vec(Bool, {0, 0, 0, 1}), vec(Bool, {0, 0, 1, 0}), vec(Bool, {1, 1, 0, 0})}));
  EXPECT_TRUE(refuses("round(%a, rounding=\"UP\")", {x}, "TOEVEN"));
  EXPECT_TRUE(refuses("reinterpret(%a, dtype=\"int8\")", {x}, "4 bytes"));
}

TEST(Elementwise, Log2IsWholeOnPowersOfTwo) {
  const Tensor exponents = run("%a - 126f", {ramp(F32, {254})})[0];
  EXPECT_TRUE(gives("log2(power(2f, %a))", {exponents}, {exponents}));
  EXPECT_TRUE(approximates("log2(%a)", {vec(F32, {10, 0, -2})}, {vec(F32, {3.3219281, -kInf, kNaN})}));
}

TEST(Elementwise, Activations) {
  const Tensor x = vec(F32, {-2, 1, kNaN});
  EXPECT_TRUE(gives("(nn.relu(%a), nn.leaky_relu(%a), clip(%a, a_min=-1f, a_max=0.5f))", {x},
                    {vec(F32, {0, 1, kNaN}), vec(F32, {-0.5, 1, kNaN}), vec(F32, {-1, 0.5, kNaN})}));
  EXPECT_TRUE(gives("clip(%a, a_min=-5.9f, a_max=300f)", {vec(I8, {-100, 127})}, {vec(I8, {-5, 127})}));
  EXPECT_TRUE(approximates("(nn.gelu(%a), nn.gelu(%a, approximate=\"tanh\"))", {x},
                           {vec(F32, {-0.0455003, 0.8413447, kNaN}), vec(F32, {-0.0454023, 0.8411920, kNaN})}));
  EXPECT_TRUE(gives("(nn.prelu(%a, %b, axis=0), nn.bias_add(%a, %b))",
                    {tensor(F32, {2, 2}, {-1, 2, -3, -4}), vec(F32, {10, 100})},
                    {tensor(F32, {2, 2}, {-10, 2, -300, -400}), tensor(F32, {2, 2}, {9, 102, 7, 96})}));
  EXPECT_TRUE(refuses("nn.bias_add(%a, %b)", {ramp(F32, {2, 3}), ramp(F32, {2})}, "has 3 elements"));
}

TEST(Creation, FillsAndCounts) {
  EXPECT_TRUE(gives("(full_like(%a, 2.5f), ones(shape=[1], dtype=\"bool\"), shape_of(%a))", {ramp(I8, {2})},
                    {vec(I8, {2, 2}), vec(Bool, {1}), vec(I32, {2})}));
  EXPECT_TRUE(gives("(arange(7, 0, -3), arange(3, 1, 1), arange(0f, 0.3f, 0.1f))", {},
                    {vec(I32, {7, 4, 1}), vec(I32, {}), vec(F32, {0, 0.1, 0.2})}));
  EXPECT_TRUE(gives("one_hot(%a, 5f, -1f, depth=3, axis=0)", {vec(I32, {2, 7})},
                    {tensor(F32, {3, 2}, {-1, -1, -1, -1, 5, -1})}));
  EXPECT_TRUE(refuses("arange(0, 5, 0)", {}, "step must not be 0"));
  EXPECT_TRUE(refuses("arange(0, %a, 1)", {Tensor::scalar(I32, 3)}, "stop must be a constant"));
}

TEST(Reshaping, ReadsTheCodesOfNewshape) {
  const auto reshapes = [](const std::string& call, const Shape& shape) {
    return gives(call, {ramp(I32, {2, 3, 4})}, {ramp(I32, shape)});
  };
  EXPECT_TRUE(reshapes("reshape(%a, newshape=[0, -1])", {2, 12}));
  EXPECT_TRUE(reshapes("reshape(%a, newshape=[-3, -2])", {6, 4}));
  EXPECT_TRUE(reshapes("reshape(%a, newshape=[-4, 1, -1, -1, 2])", {1, 2, 6, 2}));
  EXPECT_TRUE(reshapes("contrib_reverse_reshape(%a, newshape=[-1, 0])", {6, 4}));
  EXPECT_TRUE(reshapes("reshape_like(%a, zeros(shape=[5, 6, 2]), lhs_begin=1, rhs_begin=1)", {2, 6, 2}));
  EXPECT_TRUE(reshapes("squeeze(expand_dims(%a, axis=-1, num_newaxis=2), axis=[3])", {2, 3, 4, 1}));
  EXPECT_TRUE(gives("reshape(%a, newshape=[0, -1])", {ramp(I32, {0, 3, 4})}, {ramp(I32, {0, 12})}));

  const Tensors x{ramp(I32, {2, 3, 4})};
  EXPECT_TRUE(refuses("reshape(%a, newshape=[5, 5])", x, "24 elements"));
  EXPECT_TRUE(refuses("reshape(%a, newshape=[-1, -1])", x, "only one"));
  EXPECT_TRUE(refuses("reshape(%a, newshape=[0, 0, 0, 0])", x, "past the last"));
  EXPECT_TRUE(refuses("reshape(%a, newshape=[4294967296, 4294967296, -1])", x, "limit"));
  EXPECT_TRUE(refuses("squeeze(%a, axis=[1])", x, "3 elements"));
}

TEST(Reshaping, MovesAndRepeats) {
  const Tensors x{ramp(I32, {2, 3})};
  EXPECT_TRUE(gives("transpose(%a)", x, {tensor(I32, {3, 2}, {0, 3, 1, 4, 2, 5})}));
  EXPECT_TRUE(gives("tile(%a, reps=[2])", x, {tensor(I32, {2, 6}, {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5})}));
  EXPECT_TRUE(gives("repeat(%a, repeats=2, axis=0)", x, {tensor(I32, {4, 3}, {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5})}));
  EXPECT_TRUE(gives("reverse(%a, axis=-1)", x, {tensor(I32, {2, 3}, {2, 1, 0, 5, 4, 3})}));
  EXPECT_TRUE(gives("layout_transform(%a, src_layout=\"NC\", dst_layout=\"CN2c\")", x,
                    {tensor(I32, {2, 2, 2}, {0, 1, 3, 4, 2, 0, 5, 0})}));
  EXPECT_TRUE(refuses("transpose(%a, axes=[1, -1])", x, "twice"));
  EXPECT_TRUE(refuses("broadcast_to(%a, shape=[1, 3])", x, "does not broadcast"));
  for (const char* layout : {"NH", "N", "NCC", "NC0c", "NCc", "NC4", "NC4h"}) {
    EXPECT_TRUE(refuses(fmt::format("layout_transform(%a, src_layout=\"NC\", dst_layout=\"{}\")", layout), x, layout));
  }
}

TEST(Slicing, ClampsBounds) {
  const auto slices = [](const std::string& attrs, const std::vector<double>& expected) {
    return gives("strided_slice(%a, " + attrs + ")", {ramp(I32, {6})}, {vec(I32, expected)});
  };
  EXPECT_TRUE(slices("begin=[-5], end=[100], strides=[2]", {1, 3, 5}));
  EXPECT_TRUE(slices("begin=[9223372036854775807], end=[-9223372036854775808], strides=[-4]", {5, 1}));
  EXPECT_TRUE(slices("begin=[4], end=[0], strides=[-9223372036854775808]", {4}));
  EXPECT_TRUE(slices("begin=[2], end=[2], strides=[-1]", {}));
  EXPECT_TRUE(slices("begin=[4], end=[-1], strides=[3], slice_mode=\"size\"", {4, 5}));
  EXPECT_TRUE(refuses("strided_slice(%a, begin=[4], end=[1], strides=[1])", {ramp(I32, {6})}, "against its stride"));
  EXPECT_TRUE(refuses("strided_slice(%a, begin=[0], end=[1], strides=[0])", {ramp(I32, {6})}, "strides=[0]"));
}

TEST(Slicing, SplitsAndJoins) {
  const Tensors x{ramp(I32, {2, 3})};
  EXPECT_TRUE(gives("split(%a, indices_or_sections=[1, 1], axis=1)", x,
                    {tensor(I32, {2, 1}, {0, 3}), ramp(I32, {2, 0}), tensor(I32, {2, 2}, {1, 2, 4, 5})}));
  EXPECT_TRUE(gives("concatenate(split(%a, indices_or_sections=[1, 1, 2], axis=1), axis=-1)", x, x));
  EXPECT_TRUE(gives("concatenate(split(%a, indices_or_sections=300))", {ramp(I32, {600})}, {ramp(I32, {600})}));
  EXPECT_TRUE(gives("stack((%a, %b), axis=1)", {vec(I8, {1, 2}), vec(I8, {3, 4})}, {tensor(I8, {2, 2}, {1, 3, 2, 4})}));
  EXPECT_TRUE(gives("slice_like(%a, zeros(shape=[1, 2]), axes=[1])", x, {tensor(I32, {2, 2}, {0, 1, 3, 4})}));
  EXPECT_TRUE(refuses("split(%a, indices_or_sections=2, axis=1)", x, "2 equal sections"));
  EXPECT_TRUE(refuses("split(%a, indices_or_sections=[2, 1], axis=1)", x, "must rise"));
  EXPECT_TRUE(refuses("concatenate((%a, transpose(%a)))", x, "only along axis 0"));
}

TEST(Slicing, Pads) {
  const auto pads = [](const std::string& call, const std::vector<double>& expected) {
    return gives(call, {vec(U8, {1, 2, 3})}, {vec(U8, expected)});
  };
  EXPECT_TRUE(pads("nn.pad(%a, 114f, pad_width=[[2, -1]])", {114, 114, 1, 2}));
  EXPECT_TRUE(pads("nn.pad(%a, pad_width=[[0, 1]], pad_value=9f)", {1, 2, 3, 9}));
  EXPECT_TRUE(pads("nn.pad(%a, 0, pad_width=[[2, 1]], pad_mode=\"edge\")", {1, 1, 1, 2, 3, 3}));
  EXPECT_TRUE(pads("nn.pad(%a, 0, pad_width=[[2, 1]], pad_mode=\"wrap\")", {2, 3, 1, 2, 3, 1}));
  EXPECT_TRUE(pads("nn.pad(%a, 0, pad_width=[[2, 1]], pad_mode=\"reflect\")", {3, 2, 1, 2, 3, 2}));
  EXPECT_TRUE(pads("nn.pad(%a, 0, pad_width=[[0, 5]], pad_mode=\"reflect\")", {1, 2, 3, 2, 1, 2, 3, 2}));
  EXPECT_TRUE(pads("nn.mirror_pad(%a, pad_width=[[2, 1]])", {2, 1, 1, 2, 3, 3}));
  EXPECT_TRUE(refuses("nn.pad(%a, 0, pad_width=[[1, 1]])", {ramp(U8, {2, 2})}, "for each axis"));
  EXPECT_TRUE(refuses("nn.mirror_pad(%a, pad_width=[[1, 1]])", {ramp(U8, {0})}, "no elements"));
}

TEST(Indexing, KeepsIndicesInRange) {
  const Tensors picks{vec(F32, {10, 20, 30}), vec(I64, {-1, 1, 4e18})};
  EXPECT_TRUE(gives("(take(%a, %b), take(%a, %b, axis=0, mode=\"fast\"), gather(%a, %b, axis=0))", picks,
                    Tensors(3, vec(F32, {10, 20, 30}))));
  EXPECT_TRUE(gives("take(%a, %b, mode=\"wrap\")", picks, {vec(F32, {30, 20, 20})}));
  const Tensor x = ramp(I32, {2, 3});
  EXPECT_TRUE(
      gives("take(%a, %b, axis=1, batch_dims=1)", {x, tensor(U8, {2, 1}, {2, 0})}, {tensor(I32, {2, 1}, {2, 3})}));
  EXPECT_TRUE(gives("gather_nd(%a, %b)", {x, tensor(I32, {2, 2}, {1, 0, 0, 9})}, {vec(I32, {3, 2})}));
  EXPECT_TRUE(gives("gather_nd(%a, %b, batch_dims=1)", {x, tensor(I32, {1, 2}, {1, 2})}, {vec(I32, {1, 5})}));
  EXPECT_TRUE(refuses("take(%a, %b, axis=0)", {ramp(F32, {0}), ramp(I32, {1})}, "empty"));
  EXPECT_TRUE(refuses("gather(%a, %b, axis=0)", {x, ramp(I32, {1, 4})}, "longer"));
}

TEST(Indexing, Scatters) {
  const Tensors inputs{tensor(I32, {2, 3}, {1, 2, 3, 4, 5, 6}), tensor(I32, {1, 4}, {0, -1, 0, 3}),
                       tensor(I32, {1, 4}, {10, 20, 31, 40})};
  const auto scatters = [&](const char* reduction, double first, double last) {
    return gives(fmt::format("scatter_elements(%a, %b, %c, axis=1, reduction=\"{}\")", reduction), inputs,
                 {tensor(I32, {2, 3}, {first, 2, last, 4, 5, 6})});
  };
  EXPECT_TRUE(scatters("update", 31, 20));
  EXPECT_TRUE(scatters("add", 42, 23));
  EXPECT_TRUE(scatters("mul", 310, 60));
  EXPECT_TRUE(scatters("mean", 14, 11));
  EXPECT_TRUE(scatters("min", 1, 3));
  EXPECT_TRUE(gives("(trilu(%a, 1), trilu(%a, 0, upper=False))", inputs,
                    {tensor(I32, {2, 3}, {0, 2, 3, 0, 0, 6}), tensor(I32, {2, 3}, {1, 0, 0, 4, 5, 0})}));
}

TEST(Indexing, SortsStablyWithNaNLargest) {
  const Tensors x{vec(F32, {3, kNaN, -1, 3, kInf})};
  EXPECT_TRUE(gives("(argsort(%a), sort(%a))", x, {vec(I32, {2, 0, 3, 4, 1}), vec(F32, {-1, 3, 3, kInf, kNaN})}));
  EXPECT_TRUE(gives("topk(%a, k=3, dtype=\"int64\")", x, {vec(F32, {kNaN, kInf, 3}), vec(I64, {1, 4, 0})}));
  EXPECT_TRUE(refuses("topk(%a, k=6)", x, "k=6"));
  EXPECT_TRUE(refuses("argsort(%a, dtype=\"float16\")", {ramp(F32, {3000})}, "every number up to 2999"));
}

TEST(Indexing, SearchesSortedSequences) {
  EXPECT_TRUE(gives("(searchsorted(%a, %b), searchsorted(%a, %b, right=True))",
                    {vec(F32, {1, 3, 3, 7, kNaN}), tensor(F32, {2, 2}, {0, 3, kInf, kNaN})},
                    {tensor(I32, {2, 2}, {0, 1, 4, 4}), tensor(I32, {2, 2}, {0, 3, 4, 5})}));
  EXPECT_TRUE(gives("searchsorted(%a, %b, axis=0)", {ramp(I8, {3, 2}), tensor(I8, {1, 2}, {3, 3})},
                    {tensor(I32, {1, 2}, {2, 1})}));
  EXPECT_TRUE(gives("searchsorted(%a, %b)", {vec(I8, {}), vec(I8, {5})}, {vec(I32, {0})}));
  EXPECT_TRUE(refuses("searchsorted(%a, %b)", {ramp(I8, {3, 2}), ramp(I8, {2, 2})}, "only along axis 1"));
}

TEST(Reductions, ChooseTheirAxes) {
  const Tensors x{ramp(I32, {2, 3})};
  EXPECT_TRUE(gives("(sum(%a, axis=[]), max(%a, axis=[0], exclude=True, keepdims=True), mean(%a, axis=[-2]))", x,
                    {Tensor::scalar(I32, 15), tensor(I32, {2, 1}, {2, 5}), vec(I32, {1, 2, 3})}));
  EXPECT_TRUE(gives("(all(%a > 0, axis=[1]), any(%a > 4, axis=[1]), prod(%a, axis=[1]))", x,
                    {vec(Bool, {0, 1}), vec(Bool, {0, 1}), vec(I32, {0, 60})}));
  EXPECT_TRUE(
      gives("variance(%a, mean(%a, keepdims=True), unbiased=True)", {vec(F32, {1, 2, 6})}, {Tensor::scalar(F32, 7)}));
  EXPECT_TRUE(gives("mean(ones(shape=[100000], dtype=\"float16\"))", {}, {Tensor::scalar(F16, 1)}));
  EXPECT_TRUE(gives("(sum(%a), max(%a), mean(%a))", {vec(F32, {})},
                    {Tensor::scalar(F32, 0), Tensor::scalar(F32, -kInf), Tensor::scalar(F32, kNaN)}));
  EXPECT_TRUE(refuses("sum(%a, axis=[2])", x, "axis 2 is out of range"));
  EXPECT_TRUE(refuses("variance(%a, mean(%a, axis=[0]), axis=[0])", x, "keepdims=True"));
}

TEST(Reductions, FindPositions) {
  const Tensors x{tensor(F32, {2, 4}, {1, 7, 7, 1, 9, kNaN, kNaN, 0})};
  EXPECT_TRUE(gives("(argmax(%a, axis=[1]), argmin(%a, axis=[1]), argmin(%a, axis=[1], select_last_index=True))", x,
                    {vec(I32, {1, 1}), vec(I32, {0, 1}), vec(I32, {3, 2})}));
  EXPECT_TRUE(gives("argmax(%a, dtype=\"int64\")", x, {Tensor::scalar(I64, 5)}));
  EXPECT_TRUE(refuses("argmax(%a, axis=[1])", {ramp(F32, {2, 0})}, "no elements"));
}

TEST(Reductions, CumsumAddsInOrder) {
  EXPECT_TRUE(gives("cumsum(%a)", {vec(F32, {0x1p24, 1, 1, -0x1p24})}, {vec(F32, {0x1p24, 0x1p24, 0x1p24, 0})}));
  EXPECT_TRUE(gives("(cumsum(%a, axis=0, dtype=\"int32\"), cumprod(%a, exclusive=True))",
                    {tensor(I8, {2, 2}, {100, 1, 100, 3})},
                    {tensor(I32, {2, 2}, {100, 1, 200, 4}), vec(I8, {1, 100, 100, 16})}));
}

}  // namespace
}  // namespace irc::test
