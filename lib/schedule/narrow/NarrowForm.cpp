#include "NarrowForm.h"

#include <algorithm>
#include <bit>
#include <set>

#include "loop/Access.h"
#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/AxisLists.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// `byte` in each byte of a `dtype`.
int64_t inEveryByte(DType dtype, int64_t byte) { return byte * (0x01010101 >> (32 - 8 * byteSize(dtype))); }

/// The bits that may be set in an integer.
uint64_t possibleBits(const Expr& e, int depth = 0) {
  constexpr int kMostDepth = 12;
  const te::Interval range = e.bounds();
  const uint64_t inRange = range.min < 0 ? UINT64_MAX : std::bit_ceil(static_cast<uint64_t>(range.max) + 1) - 1;
  if (e.op() == Op::Const) return static_cast<uint64_t>(e.integer());
  if (depth == kMostDepth) return inRange;
  const auto of = [&](size_t i) { return possibleBits(e.arg(i), depth + 1); };
  switch (e.op()) {
    case Op::Or: return of(0) | of(1);
    case Op::And: return of(0) & of(1);
    case Op::Select: return of(1) | of(2);
    case Op::Cast: return isInteger(e.arg(0).dtype()) && of(0) >> (8 * byteSize(e.dtype()) - 1) == 0 ? of(0) : inRange;
    case Op::ShiftLeft: {
      const te::Interval by = e.arg(1).bounds();
      const bool staysInside =
          by.min == by.max && by.min >= 0 && std::bit_width(of(0)) + by.min < 8 * byteSize(e.dtype());
      return staysInside ? of(0) << by.min : inRange;
    }
    default: return inRange;
  }
}

/// `e` in the fewest bits, if it is a 16-bit float, a small integer, or a word whose bytes are all small.
std::optional<NarrowPart> asCode(const Expr& e) {
  if (isHalf(e.dtype()) && (e.op() != Op::Cast || !isInteger(e.arg(0).dtype()))) return NarrowPart{e, e, e.dtype()};
  const Expr& integer = e.op() == Op::Cast && isFloat(e.dtype()) ? e.arg(0) : e;
  if (!isInteger(integer.dtype())) return std::nullopt;
  const te::Interval range = integer.bounds();
  for (const int fields : {4, 2, 1}) {
    const int64_t most = (1 << (8 / fields)) - 1;
    if (fields == 1 && range.within(INT8_MIN, INT8_MAX)) return NarrowPart{e, integer, DType::I8};
    if (!range.within(INT16_MIN, INT16_MAX) || range.max - range.min > most) continue;
    const int64_t offset = range.within(0, most) ? 0 : range.min;
    return NarrowPart{e, te::cast(DType::I32, integer) - offset, DType::U8, fields, offset};
  }
  for (const int fields : {4, 2}) {
    const bool isWord = e.dtype() == DType::I32 || e.dtype() == DType::I16;
    if (isWord && (possibleBits(e) & ~static_cast<uint64_t>(inEveryByte(e.dtype(), (1 << (8 / fields)) - 1))) == 0)
      return NarrowPart{e, e, e.dtype(), fields};
  }
  if (range.within(INT16_MIN, INT16_MAX)) return NarrowPart{e, integer, DType::I16};
  return std::nullopt;
}

bool looksUp(const Expr& e) { return e.op() == Op::Load && std::ranges::any_of(e.args(), &Expr::hasLoad); }

class PartFinder {
 public:
  PartFinder(const Machine& machine, NarrowForm& form, Expr column)
      : machine_(machine), form_(form), column_(std::move(column)) {}

  /// Whether all that `e` reads for each column is now among the parts.
  bool cover(const Expr& e) {
    if (!e.hasLoad() || !e.dependsOn(column_) || !seen_.insert(e).second) return true;
    const int64_t period = periodOf(e);
    std::optional<NarrowPart> part = asCode(e);
    // What a block shares is too small to be worth taking apart, unless it is only a wider copy.
    const bool widens = e.op() == Op::Cast && byteSize(e.arg(0).dtype()) < byteSize(e.dtype());
    if (period > 1 && !part && !widens) part = {e, e, e.dtype()};
    if (part && (period > 1 || readsOnlyCodes(e))) {
      part->period = period;
      form_.parts.push_back(std::move(*part));
      return true;
    }
    if (e.op() == Op::Reduce || e.op() == Op::Intrinsic || (e.op() == Op::Load && !isInRegisters(e))) return false;
    return std::ranges::all_of(e.args(), [&](const Expr& arg) { return cover(arg); });
  }

 private:
  /// As opposed to codes and what a block of them shares, or a table. Those are stored apart.
  bool readsOnlyCodes(const Expr& e) {
    std::set<int64_t> periods;
    for (const Expr& load : te::collect(e, Op::Load)) {
      if (!load.dependsOn(column_)) continue;
      if (looksUp(load)) return false;
      periods.insert(periodOf(load));
    }
    return periods.size() == 1;
  }

  bool isInRegisters(const Expr& load) const {
    constexpr int64_t kFewEntries = 16;
    return looksUp(load) &&
           plan::typicalCount(load.tensor()) <= std::max(loop::lookupEntries(machine_, load.dtype()), kFewEntries);
  }

  int64_t periodOf(const Expr& e) {
    const auto [entry, isNew] = periods_.try_emplace(e);
    if (isNew) entry->second = findPeriod(e);
    return entry->second;
  }

  int64_t findPeriod(const Expr& e) const {
    const Expr& term = form_.term;
    if (!e.dependsOn(term)) return term.extent();
    std::set<int64_t, std::greater<>> divisors;
    for (const Expr& division : te::collect(e, Op::FloorDiv)) {
      if (division.dependsOn(term) && division.arg(1).op() == Op::Const && division.arg(1).integer() > 1)
        divisors.insert(division.arg(1).integer());
    }
    for (const int64_t period : divisors) {
      const Expr block = te::axis("block", te::ceilDiv(term.extent(), period));
      const Expr within = te::axis("within", period);
      if (!te::substituteAndSimplify({e}, {term}, {block * period + within})[0].dependsOn(within)) return period;
    }
    return 1;
  }

  const Machine& machine_;
  NarrowForm& form_;
  Expr column_;
  te::ExprSet seen_;
  te::ExprMap<int64_t> periods_;
};

double countOperations(const NarrowForm& form) {
  te::ExprMap<Expr> decoded;
  for (const NarrowPart& part : form.parts) {
    const Expr element = te::Tensor("part", part.period > 1 ? part.value.dtype() : part.storage, {})({});
    decoded.emplace(part.value, part.period > 1 ? element : part.decode(element, 0));
  }
  const Expr decode = te::substitute(form.operand, decoded);
  // Loads have ports of their own.
  return plan::cost(decode) - static_cast<double>(te::collect(decode, Op::Load).size());
}

}  // namespace

Expr NarrowPart::encode(const Exprs& codes) const {
  Expr element = codes[0];
  for (int field = 1; field < fields; ++field)
    element = te::apply(Op::Or, element, codes[field] << (field * 8 / fields));
  return te::cast(storage, element);
}

Expr NarrowPart::decode(const Expr& element, const Expr& field) const {
  if (isFloat(storage) || (fields == 1 && storage == value.dtype() && offset == 0)) return element;
  Expr number = storage == value.dtype() && byteSize(storage) > 1 ? element : te::cast(DType::I32, element);
  if (fields > 1) {
    const int bits = 8 / fields;
    number =
        te::binary(Op::And, number >> te::cast(number.dtype(), field * bits), inEveryByte(storage, (1 << bits) - 1));
  }
  number = number + offset;
  // From 32 bits straight to 16, a conversion would go through float64.
  return te::cast(value.dtype(), isHalf(value.dtype()) ? te::cast(DType::F32, number) : number);
}

double NarrowForm::bytes() const {
  double total = 0;
  for (const NarrowPart& part : parts) total += part.bytes();
  return total;
}

NarrowForm wholeForm(const Expr& operand, const Exprs& summed) {
  const Exprs axes = te::axesUsed(operand, summed);
  const Expr term = te::axis("term", te::sizes(axes).product());
  const Expr value = te::substituteAndSimplify({operand}, axes, te::unflatten(term, te::sizes(axes)))[0];
  return {value, term, te::flatten(axes, te::sizes(axes)), {{value, value, value.dtype()}}};
}

std::optional<NarrowForm> findNarrowForm(const Machine& machine, const Expr& operand, const Expr& column,
                                         const Exprs& summed) {
  constexpr double kMostShare = 0.75;
  constexpr double kMostOperations = 20;
  NarrowForm form = wholeForm(operand, summed);
  form.parts.clear();
  if (!PartFinder(machine, form, column).cover(form.operand) || form.parts.empty()) return std::nullopt;
  std::ranges::rotate(form.parts, std::ranges::max_element(form.parts, {}, &NarrowPart::bytes));
  form.operations = countOperations(form);
  const bool pays = form.parts[0].period == 1 && form.bytes() <= kMostShare * byteSize(operand.dtype()) &&
                    form.operations <= kMostOperations;
  return pays ? std::optional(std::move(form)) : std::nullopt;
}

}  // namespace irc::schedule
