#include <gtest/gtest.h>

#include <vector>

#include "Errors.h"
#include "irc/irc.h"

namespace irc {
namespace {

Tensor filled(const Shape& shape, double value) {
  return Tensor::fromReals(DType::F32, shape, std::vector<double>(elementCount(shape), value));
}

TEST(OperatorFunction, CompilesOnceForEachShapeAndSetOfAttributes) {
  const OperatorFunction sum(Compiler(), "sum");
  const Tensor x[] = {filled({2, 3}, 1)};
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(difference(sum({x}).tensors.at(0), filled({}, 6)), "");
    EXPECT_EQ(difference(sum({x}, {{"axis", Shape{1}}}).tensors.at(0), filled({2}, 3)), "");
  }
  EXPECT_EQ(sum.compileCount(), 2);
}

TEST(OperatorFunction, OpensTheExtentsThatKeepChanging) {
  const OperatorFunction add(Compiler(), "add");
  for (int64_t rows = 2; rows < 40; ++rows) {
    const Tensor operands[] = {filled({rows, 3}, 1), filled({rows, 1}, 2)};
    EXPECT_EQ(difference(add({operands}).tensors.at(0), filled({rows, 3}, 3)), "");
  }
  EXPECT_EQ(add.compileCount(), 9);
  const Tensor unequal[] = {filled({4, 3}, 1), filled({5, 1}, 2)};
  EXPECT_REFUSED(add({unequal}), "add");
}

TEST(OperatorFunction, ReusesALargeResultOnlyOnceItIsFreed) {
  const Shape shape{300, 300};
  const Tensor one[] = {filled(shape, 1)};
  const Tensor two[] = {filled(shape, 2)};
  Tensor kept;
  {
    const OperatorFunction negative(Compiler(), "negative");
    kept = negative({one}).tensors.at(0);
    const void* freed = negative({two}).tensors.at(0).data();
    // This would take the block if it had gone back to malloc.
    const std::vector<char> other(kept.bytes());
    EXPECT_EQ(negative({two}).tensors.at(0).data(), freed);
  }
  EXPECT_EQ(difference(kept, filled(shape, -1)), "");
}

TEST(OperatorFunction, TakesAndGivesTuples) {
  const Tensor parts[] = {filled({1}, 2), filled({3}, 2)};
  const int grouping[] = {2};
  const OperatorFunction::Result joined = OperatorFunction(Compiler(), "concatenate")({parts, grouping});
  EXPECT_FALSE(joined.isTuple);
  const OperatorFunction split(Compiler(), "split");
  const OperatorFunction::Result halves = split({joined.tensors}, {{"indices_or_sections", 2}});
  EXPECT_TRUE(halves.isTuple);
  EXPECT_EQ(difference(halves.tensors.at(1), filled({2}, 2)), "");
}

TEST(OperatorFunction, InfersOpenTypesWithoutCompiling) {
  const OperatorFunction dense(Compiler(), "nn.dense");
  const Type operands[] = {{DType::F32, Extents{Extent::named("rows"), 4}}, {DType::F32, Extents{3, 4}}};
  EXPECT_EQ(dense.resultType(operands).str(), "Tensor[(rows, 3), float32]");
  EXPECT_EQ(dense.compileCount(), 0);
  EXPECT_REFUSED(OperatorFunction(Compiler(), "nn.dence"), "did you mean 'nn.dense'");
}

}  // namespace
}  // namespace irc
