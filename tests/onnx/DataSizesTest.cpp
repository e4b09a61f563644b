// Sizes that depend on data.

#include <cmath>

#include "OpenModelTest.h"

namespace irc {
namespace {

using ::testing::IsNotSubstring;
using ::testing::IsSubstring;

Tensor one(int64_t value) { return integers({1}, {value}); }
Tensor scalar(int64_t value) { return integers({}, {value}); }
Tensor flags(const Shape& shape, const Shape& values) { return integers(shape, values, DType::Bool); }
Tensor noise(const Shape& shape) { return randomTensor(DType::F32, shape, 1); }

class DataSizes : public OpenModelTest {
 protected:
  void expectFailure(const Tensors& inputs) {
    EXPECT_THROW(interpret(*general.entry(), inputs), Error);
    EXPECT_THROW(compiled->run(inputs), Error);
  }
};

TEST_F(DataSizes, NonZero) {
  open("g (float[N, 3] x) => (int64 y, int64 shape) { y = NonZero(x)  shape = Shape(y) }");
  expectResults({floats({2, 3}, {0, 5, -0.0, 0.5, 0, NAN})},
                {integers({2, 3}, {0, 1, 1, 1, 0, 2}), integers({2}, {2, 3})});
  expectLikeFixed({Tensor(DType::F32, {4, 3})});
  expectLikeFixedForN({0, 7});
}

TEST_F(DataSizes, CompressChecksALongerCondition) {
  open("g (float[3, 2] x, bool[N] keep) => (float y) { y = Compress<axis = 0>(x, keep) }");
  expectLikeFixed({noise({3, 2}), flags({2}, {0, 1})});
  expectLikeFixed({noise({3, 2}), flags({4}, {1, 0, 1, 0})});
  expectFailure({noise({3, 2}), flags({4}, {1, 0, 0, 1})});
}

TEST_F(DataSizes, AssignmentThroughAMask) {
  open(R"(g (float[2, 2] x, bool[2, 2] mask, float[3] values) => (float y) {
    found = NonZero(mask)
    places = Transpose(found)
    count = Shape<end = 1>(places)
    updates = Slice(values, $[0], count)
    y = ScatterND(x, places, updates)
  })");
  const auto inputs = [](const Shape& mask) -> Tensors {
    return {floats({2, 2}, {1, 2, 3, 4}), flags({2, 2}, mask), floats({3}, {7, 8, 9})};
  };
  expectResults(inputs({0, 1, 1, 0}), {floats({2, 2}, {1, 7, 8, 4})});
  expectResults(inputs({0, 0, 0, 0}), {floats({2, 2}, {1, 2, 3, 4})});
  expectFailure(inputs({1, 1, 1, 1}));
}

TEST_F(DataSizes, Range) {
  open("g (int64 a, int64 b, int64 step) => (int64 y) { y = Range(a, b, step) }");
  for (const Shape& each : {Shape{2, 9, 3}, {9, 2, -2}, {5, 5, 1}, {5, 1, 1}}) {
    expectLikeFixed({scalar(each[0]), scalar(each[1]), scalar(each[2])});
  }
  expectFailure({scalar(0), scalar(4), scalar(0)});
  expectFailure({scalar(0), scalar(int64_t{1} << 40), scalar(1)});
  open("g (float a, float b, float step) => (float y) { y = Range(a, b, step) }");
  expectLikeFixed({floats({}, {1}), floats({}, {-0.3}), floats({}, {-0.25})});
}

TEST_F(DataSizes, Slice) {
  open("g (float[N] x, int64[1] a, int64[1] b, int64[1] step) => (float y) { y = Slice(x, a, b, $[0], step) }");
  for (const int64_t n : {0, 1, 5}) {
    for (const int64_t start : {INT64_MIN, int64_t{-2}, int64_t{1}, INT64_MAX}) {
      for (const int64_t end : {INT64_MIN, int64_t{-1}, int64_t{3}, INT64_MAX}) {
        for (const int64_t step : {INT64_MIN, int64_t{-2}, int64_t{1}})
          expectLikeFixed({noise({n}), one(start), one(end), one(step)});
      }
    }
  }
  expectFailure({noise({5}), one(0), one(3), one(0)});
}

TEST_F(DataSizes, TopK) {
  open("g (float[2, 5] x, int64[1] k) => (float y, int64 at) { y, at = TopK(x, k) }");
  for (const int64_t k : {0, 2, 5}) expectLikeFixed({noise({2, 5}), one(k)});
  for (const int64_t k : {-1, 6}) expectFailure({noise({2, 5}), one(k)});
}

TEST_F(DataSizes, ExpandKeepsTheExtentsOfItsInput) {
  open("g (float[3, 1] x, int64[3] shape) => (float y) { y = Expand(x, shape) }");
  EXPECT_EQ(general.entry()->resultType().extent(1), 3);
  for (const Shape& shape : {Shape{2, 1, 4}, {1, 3, 0}}) expectLikeFixed({noise({3, 1}), integers({3}, shape)});
  expectFailure({noise({3, 1}), integers({3}, {1, 2, 1})});
}

TEST_F(DataSizes, ReshapeTileAndPad) {
  open("g (float[2, 6] x, int64[2] s) => (float y) { y = Reshape(x, s) }");
  for (const Shape& shape : {Shape{3, 4}, {-1, 1}, {0, -1}}) expectLikeFixed({noise({2, 6}), integers({2}, shape)});
  for (const Shape& shape : {Shape{5, 3}, {-1, 5}, {-1, -1}, {-3, -4}})
    expectFailure({noise({2, 6}), integers({2}, shape)});
  open("g (float[2, 3] x, int64[2] s) => (float y) { y = Tile(x, s) }");
  for (const Shape& times : {Shape{2, 3}, {1, 0}}) expectLikeFixed({noise({2, 3}), integers({2}, times)});
  open("g (float[4] x, int64[2] s) => (float y) { y = Pad(x, s) }");
  for (const Shape& pads : {Shape{2, 1}, {-1, 3}, {-2, -2}}) expectLikeFixed({noise({4}), integers({2}, pads)});
  expectFailure({noise({4}), integers({2}, {-3, -2})});
}

TEST_F(DataSizes, OneNumberIsOneExtentAndTheRestOfAShapeStaysKnown) {
  open(R"(g (float[N] x, int64[1] k) => (float y) {
    n = Shape(x)
    shape = Concat<axis = 0>(k, n)
    zeros = ConstantOfShape(shape)
    rows = Expand(x, shape)
    y = Add(zeros, rows)
  })");
  EXPECT_EQ(resultType(), "Tensor[(ConstantOfShape_size, N), float32]");
  EXPECT_EQ(text.find("counted("), text.rfind("counted("));
  expectLikeFixed({noise({3}), one(2)});
}

TEST_F(DataSizes, EachCallOfAFunctionHasItsOwnSize) {
  open(R"(g (bool[3] a, bool[3] b) => (int64 y) { p = local.Find(a)  q = local.Find(b)  y = Concat<axis = 1>(p, q) }
  <domain: "local", opset_import: ["" : 17]> Find (v) => (w) { w = NonZero(v) })");
  expectResults({flags({3}, {0, 1, 0}), flags({3}, {1, 0, 1})}, {integers({1, 3}, {1, 0, 2})});
}

TEST_F(DataSizes, AGivenValueIsUsedOnlyWhereItIsNeeded) {
  const auto parseWith = [&](const std::string& last) {
    parseWithLiterals("g (float[4] x, int64[1] end) => (float y) { part = Slice(x, $[0], end)  " + last + " }");
  };
  options.inputs = {{"x", floats({4}, {1, 2, 3, 4})}, {"end", one(1)}};
  parseWith("y = Neg(part)");
  EXPECT_PRED_FORMAT2(IsNotSubstring, "SpecialisedOn", printed());
  // Only a fixed extent of 1 broadcasts.
  parseWith("y = Add(x, part)");
  expectResult(floats({4}, {2, 3, 4, 5}));
  parseWith("parts = SplitToSequence(part)  y = SequenceAt(parts, $0)");
  expectResult(floats({1}, {1}));
  options.inputs.clear();
  EXPECT_PRED_FORMAT2(IsSubstring, "depends on the input 'end'", refusal());
}

}  // namespace
}  // namespace irc
