// Resize and GridSample. The expected pixels are those of ONNX Runtime 1.32 and, where it has the mode, PyTorch.

#include <cmath>
#include <numeric>

#include "OnnxModelTest.h"

namespace irc {
namespace {

constexpr const char* kAsPyTorch = R"(coordinate_transformation_mode = "asymmetric", nearest_mode = "floor")";

class OnnxSampling : public OnnxModelTest {
 protected:
  /// Which of `extent` pixels a row has after the Resize `node`, whose input b is `amount`.
  Shape picks(const std::string& node, int64_t extent, const Tensor& amount, int opset = 19) {
    Shape pixels(2 * extent);
    std::iota(pixels.begin(), pixels.end(), 0);
    const Tensor image = resultOf(node, {integers({1, 1, 2, extent}, pixels), amount}, opset);
    Shape row(image.shape().back());
    for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = image.integer(i);
    return row;
  }

  Shape byScale(const std::string& attributes, int64_t extent, double scale) {
    return picks("Resize<" + attributes + ">(a, none, b)", extent, floats({4}, {1, 1, 1, scale}));
  }

  Shape bySize(const std::string& attributes, int64_t extent, int64_t size) {
    return picks("Resize<" + attributes + ">(a, none, none, b)", extent, integers({4}, {1, 1, 2, size}));
  }
};

TEST_F(OnnxSampling, NearestTakesAnInexactScaleAsItIsMeant) {
  EXPECT_EQ(byScale(kAsPyTorch, 20, 0.2), (Shape{0, 5, 10, 15}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "image.resize2d", printed());
  EXPECT_EQ(byScale(kAsPyTorch, 13, 1.0 / 3), (Shape{0, 3, 6, 9}));
  EXPECT_EQ(byScale(kAsPyTorch, 11, 0.8), (Shape{0, 1, 2, 3, 5, 6, 7, 8}));
  EXPECT_EQ(byScale(kAsPyTorch, 7, 1.6), (Shape{0, 0, 1, 1, 2, 3, 3, 4, 5, 5, 6}));
  EXPECT_EQ(byScale(R"(coordinate_transformation_mode = "asymmetric", nearest_mode = "ceil")", 12, 0.7),
            (Shape{0, 2, 3, 5, 6, 8, 9, 10}));
}

TEST_F(OnnxSampling, NearestBreaksTiesAsItsModeSays) {
  EXPECT_EQ(byScale(R"(nearest_mode = "round_prefer_floor")", 30, 0.1), (Shape{4, 14, 24}));
  EXPECT_EQ(byScale(R"(nearest_mode = "round_prefer_ceil")", 30, 0.1), (Shape{5, 15, 25}));
}

TEST_F(OnnxSampling, NearestBySizesIsExactWhereTheRuntimesDisagree) {
  // ONNX Runtime picks pixel 6 in the first, and PyTorch pixel 0 in the second.
  EXPECT_EQ(bySize(kAsPyTorch, 14, 2), (Shape{0, 7}));
  EXPECT_EQ(bySize(kAsPyTorch, 2, 82).at(41), 1);
}

TEST_F(OnnxSampling, Opset10RoundsUpWhereItShrinks) {
  EXPECT_EQ(picks("Resize(a, b)", 10, floats({4}, {1, 1, 1, 0.7}), 10), (Shape{0, 2, 3, 5, 6, 8, 9}));
  EXPECT_EQ(picks("Resize(a, b)", 5, floats({4}, {1, 1, 0.5, 1.4}), 10), (Shape{0, 0, 1, 2, 2, 3, 4}));
}

TEST_F(OnnxSampling, AScaleThatKeepsTheShapeCopies) { EXPECT_EQ(byScale(kAsPyTorch, 4, 1.1), (Shape{0, 1, 2, 3})); }

TEST_F(OnnxSampling, AntialiasingReadsNothingOutsideItsFilter) {
  // The second result has a filter from 0.17 to 2.83, and so a weight of zero on the first element.
  parseNode(R"(Resize<mode = "linear", antialias = 1>(a, none, none, b))",
            {floats({8}, {INFINITY, 1, 1, 1, 1, 1, 1, INFINITY}), integers({1}, {6})});
  expectResult(floats({6}, {INFINITY, 1, 1, 1, 1, INFINITY}));
}

TEST_F(OnnxSampling, GridSampleIsZeroOutsideAnInfiniteEdge) {
  const Tensor image = floats({1, 1, 2, 2}, {INFINITY, -INFINITY, NAN, INFINITY});
  const Tensor grid = floats({1, 1, 4, 2}, {-5, 0, 0, 5, 5, -5, 1e30, 0});
  for (const char* mode : {"linear", "nearest", "cubic"}) {
    parseNode(fmt::format(R"(GridSample<mode = "{}">(a, b))", mode), {image, grid});
    expectResult(floats({1, 1, 1, 4}, {0, 0, 0, 0}));
  }
  parseNode("GridSample(a, b)", {image, floats({1, 1, 1, 2}, {-1, -1})});
  expectResult(floats({1, 1, 1, 1}, {INFINITY}));
}

}  // namespace
}  // namespace irc
