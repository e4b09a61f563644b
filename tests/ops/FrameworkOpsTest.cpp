// The operators that the ONNX and ATen importers build on.

#include <cmath>

#include "ops/Harness.h"

namespace irc::test {
namespace {

TEST(Index, PointsStandWhereAdjacentAxesDidAndOtherwiseFirst) {
  const Tensors inputs{ramp(I32, {2, 2, 3}), vec(I64, {1, 0}), vec(I32, {-1})};
  EXPECT_TRUE(gives("index(%a, (%b, %c), axes=[1, 2])", inputs, {tensor(I32, {2, 2}, {5, 2, 11, 8})}));
  EXPECT_TRUE(gives("index(%a, (%b, %c), axes=[0, 2])", inputs, {tensor(I32, {2, 2}, {8, 11, 2, 5})}));
  EXPECT_TRUE(refuses("index(%a, (%b, %c), axes=[2, 0])", inputs, "must rise"));
}

TEST(Index, PutReplacesOrAdds) {
  const Tensors inputs{ramp(I32, {2, 3}), vec(I64, {2, 2}), vec(I32, {10, 20})};
  EXPECT_TRUE(gives("index_put(%a, (%b,), %c, axes=[1])", inputs, {tensor(I32, {2, 3}, {0, 1, 20, 3, 4, 20})}));
  EXPECT_TRUE(gives(R"(index_put(%a, (%b,), %c, axes=[1], reduction="add"))", inputs,
                    {tensor(I32, {2, 3}, {0, 1, 32, 3, 4, 35})}));
  EXPECT_TRUE(refuses("index_put(%a, (%b,), %c, axes=[0])", inputs, "do not broadcast"));
}

TEST(StridedView, OverlapsButStaysInside) {
  const Tensors inputs{ramp(I32, {2, 3})};
  EXPECT_TRUE(
      gives("strided_view(%a, shape=[2, 2], strides=[2, 2], offset=1)", inputs, {tensor(I32, {2, 2}, {1, 3, 3, 5})}));
  EXPECT_TRUE(refuses("strided_view(%a, shape=[2, 2], strides=[2, 2], offset=2)", inputs, "past the end"));
}

TEST(Attention, MasksHideKeysAndAQueryThatSeesNoneGivesZeros) {
  const Tensors inputs{tensor(F32, {2, 1}, {1, 1}), tensor(F32, {2, 1}, {0, std::log(3) / 2}),
                       tensor(F32, {2, 1}, {8, 4}), tensor(Bool, {2, 2}, {0, 0, 0, 1})};
  EXPECT_TRUE(approximates("nn.attention(%a, %b, %c, scale=2f)", inputs, {tensor(F32, {2, 1}, {5, 5})}));
  EXPECT_TRUE(approximates("nn.attention(%a, %b, %c, scale=2f, causal=True)", inputs, {tensor(F32, {2, 1}, {8, 5})}));
  EXPECT_TRUE(approximates("nn.attention(%a, %b, %c, %d)", inputs, {tensor(F32, {2, 1}, {0, 4})}));
}

TEST(Attention, NeighbouringQueryHeadsShareAKeyHead) {
  const Tensors inputs{ramp(F32, {4, 1, 1}), ramp(F32, {2, 1, 1}), tensor(F32, {2, 1, 1}, {7, 9})};
  EXPECT_TRUE(gives("nn.attention(%a, %b, %c)", inputs, {tensor(F32, {4, 1, 1}, {7, 7, 9, 9})}));
}

TEST(Recurrent, EachDirectionCarriesItsState) {
  const Tensors inputs{tensor(F32, {3, 1, 1}, {1, 2, 3}), tensor(F32, {2, 1, 1}, {4, 0}), tensor(F32, {1, 1}, {1}),
                       tensor(F32, {1, 1}, {10})};
  EXPECT_TRUE(gives(R"(nn.recurrent(%a, (%b,), (%c, %d, %c, %d), cell="relu", bidirectional=True, bias=False))", inputs,
                    {tensor(F32, {3, 1, 2}, {41, 321, 412, 32, 4123, 3}), tensor(F32, {2, 1, 1}, {4123, 321})}));
  EXPECT_TRUE(refuses(R"(nn.recurrent(%a, (%b,), (%c, %d), cell="lstm"))", inputs, "do not fit"));
}

TEST(GridSample, BlendsAndPads) {
  const Tensors inputs{tensor(F32, {1, 1, 2}, {2, 6}), tensor(F32, {1, 2, 1}, {0, 1})};
  EXPECT_TRUE(gives("image.grid_sample(%a, %b)", inputs, {tensor(F32, {1, 1, 2}, {4, 3})}));
  EXPECT_TRUE(gives(R"(image.grid_sample(%a, %b, padding_mode="border"))", inputs, {tensor(F32, {1, 1, 2}, {4, 6})}));
}

TEST(MaxPool, MayIgnoreItsPadding) {
  const Tensors inputs{tensor(F32, {1, 1, 1}, {-kInf})};
  EXPECT_TRUE(gives("nn.max_pool1d(%a, pool_size=[3], padding=[1], ignore_padding=True)", inputs, inputs));
}

}  // namespace
}  // namespace irc::test
