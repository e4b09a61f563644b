#include "Families.h"
#include "Repetition.h"
#include "Support.h"

namespace irc::ops {
namespace {

Type inferUnique(const Call& c) {
  const Type& data = c.type(0);
  const Extent count = countedExtent(c);
  const bool isFlat = c.attr("axis").isNone();
  const Type each(DType::I64, {count});
  return Type::tuple({{data.dtype(), isFlat ? Extents{count} : replaced(data.extents(), axisOf(c), count)},
                      each,
                      {DType::I64, {isFlat ? data.count() : data.extent(axisOf(c))}},
                      each});
}

Term rowsAt(const Term& x, const Term& positions) { return call("take", {x, positions}, {{"axis", 0}}); }
Term orderOf(const Term& x) { return x.call("argsort", {{"dtype", DType::I64}}); }

/// The positions of a matrix's rows in lexicographic order. A stable sort by each column, from the last, gives that.
Term orderOfRows(const Term& rows) {
  if (rows.extent(1) == 1) return orderOf(rows.reshape({rows.extent(0)}));
  const Attrs attrs{{"steps", rows.extent(1)}, {"carried", 1}, {"scanned", 1}, {"backwards", Ints{0}}};
  const auto byColumn = [](const Term&, const Terms& operands) {
    return Terms{rowsAt(operands[0], orderOf(rowsAt(operands[1], operands[0])))};
  };
  return repeated({}, {countingTo(rows.builder(), rows.extent(0)), transpose(rows, {1, 0})}, attrs, byColumn).front();
}

/// Element `i` of `values` goes to `places[i]`, which name each position once.
Term placed(const Term& values, const Term& places) {
  return call("scatter_elements", {full(values.scalar(0), values.extents()), places, values});
}

Value expandUnique(Builder& b, const Call& c) {
  const bool isFlat = c.attr("axis").isNone();
  const Term data = isFlat ? Term(b, c[0]).reshape({c.type(0).count()}) : Term(b, c[0]);
  const int axis = isFlat ? 0 : axisOf(c);
  const Term moved = moveAxis(data, axis, 0);
  const Extent length = moved.extent(0);
  const Term rows = moved.reshape({length, moved.extents(1, moved.rank()).product()});

  const Term order = orderOfRows(rows);
  const Term sorted = rowsAt(rows, order);
  const Term positions = countingTo(b, length);
  const Term changes = reduce("any", call("not_equal", {sorted, rowsAt(sorted, positions - 1)}), {1}, false);
  const Term startsRun = call("logical_or", {changes, equals(positions, 0)});
  const Extent count = countedExtent(c);
  const Term starts = startsRun.call("argwhere", {{"extent", count}, {"dtype", DType::I64}}).reshape({count});
  const Term numbers = countingTo(b, count);
  Term counts = where(numbers + 1 < number(b, count), rowsAt(starts, numbers + 1), number(b, length)) - starts;
  Term firsts = rowsAt(order, starts);
  Term runs = startsRun.cast(DType::I64).call("cumsum", {{"axis", 0}}) - 1;
  if (!c.attr("sorted").flag()) {
    const Term byAppearance = orderOf(firsts);
    counts = rowsAt(counts, byAppearance);
    firsts = rowsAt(firsts, byAppearance);
    runs = rowsAt(placed(numbers, byAppearance), runs);
  }
  return tuple(b, {call("take", {data, firsts}, {{"axis", axis}}), firsts, placed(runs, order), counts});
}

}  // namespace

void defineUnique(Registry& ops) {
  define(ops,
         {.name = "unique",
          .summary = "The distinct slices along `axis`, or with None the distinct elements: rising if `sorted`, else "
                     "as they first appear. Then, as int64, where each first appears, which of them each slice is, "
                     "and how often each appears. It sets the named `extent` to their number. NaN equals nothing.",
          .inputs = {"data"},
          .attrs = {{"extent", Kind::Int}, {"axis", Kind::Int, Attr()}, {"sorted", Kind::Bool, true}},
          .infer = inferUnique,
          .expand = expandUnique,
          .setsExtent = true});
}

}  // namespace irc::ops
