#include "Families.h"
#include "Repetition.h"
#include "Support.h"

namespace irc::ops {
namespace {

Type inferDeterminant(const Call& c) {
  requireDType(c, 0, kFloats);
  const Type& data = requireMinRank(c, 0, 2);
  c.require(Condition::equal(data.extent(-1), data.extent(-2)), "the matrices of {} are not square", data);
  return {data.dtype(), slice(data.extents(), 0, data.rank() - 2)};
}

/// Step `k` of Gaussian elimination with partial pivoting, on `(batch, n, n)` and the products of their pivots so far.
Terms eliminateColumn(const Term& k, const Terms& operands) {
  const Term &a = operands[0], &product = operands[1];
  const Extent batch = a.extent(0), n = a.extent(1);
  const Term rows = countingTo(a.builder(), n);
  const Term column = call("take", {a, k}, {{"axis", 2}});
  const Term sizes = where(rows < k, column.scalar(-1), column.call("abs"));
  const Term chosen = sizes.call("argmax", {{"axis", Shape{1}}, {"keepdims", true}}).cast(DType::I64);
  // The pivot's row is done with, so only row k has to move.
  const Term sources = where(call("equal", {rows, chosen}), k, rows);
  const auto rowsOf = [](const Term& x, const Term& positions) {
    return call("take", {x, positions}, {{"batch_dims", 1}, {"axis", 1}});
  };
  const Term pivot = rowsOf(column, chosen);
  const Term factors = where(equals(pivot, 0), pivot, rowsOf(column, sources) / pivot);
  const Term signedPivot = where(call("equal", {chosen, k}), pivot, pivot.call("negative"));
  return {rowsOf(a, sources) - factors.reshape({batch, n, 1}) * rowsOf(a, chosen), product * signedPivot};
}

Value expandDeterminant(Builder& b, const Call& c) {
  const Term data = Term(b, c[0]).cast(DType::F64);
  const Extent batch = c.result().count(), n = data.extent(-1);
  Term product = full(data.scalar(1), {batch, 1});
  if (n != 0) {
    product = repeated({}, {data.reshape({batch, n, n}), product}, {{"steps", n}, {"carried", 2}}, eliminateColumn)[1];
  }
  return product.reshape(c.result().extents()).cast(c.result().dtype());
}

}  // namespace

void defineDeterminant(Registry& ops) {
  define(ops, {.name = "determinant",
               .summary = "The determinant of each matrix in the last two axes, by elimination in float64.",
               .inputs = {"data"},
               .infer = inferDeterminant,
               .expand = expandDeterminant});
}

}  // namespace irc::ops
