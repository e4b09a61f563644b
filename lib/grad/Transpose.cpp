#include "Transpose.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "irc/interp/Interpreter.h"
#include "te/Guarded.h"
#include "te/OpenBounds.h"
#include "te/Surrogate.h"
#include "te/Walk.h"

namespace irc::grad {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;
using Term = te::OpenLinear::Term;

/// Solving one quotient may put another into the next equation. Past this many, the rest become guards.
constexpr int kMostQuotients = 64;
/// The interpreter evaluates an index at this many points in about a tenth of a second.
constexpr int64_t kMostTableEntries = 1 << 20;

struct Equation {
  Expr left;
  Expr right;
};

/// An index as `base / stride % modulus`, where either may be left out.
struct Digit {
  explicit Digit(Expr index) : base(std::move(index)) {
    modulus = peel(Op::FloorMod);
    stride = peel(Op::FloorDiv).value_or(1);
  }

  std::optional<Extent> peel(Op op) {
    std::optional<Extent> divisor = base.op() == op ? te::asExtent(base.arg(1)) : std::nullopt;
    if (!divisor || divisor->min() < 1) return std::nullopt;
    base = Expr(base.arg(0));
    return divisor;
  }

  Expr base;
  Extent stride;
  std::optional<Extent> modulus;
};

// The simplifier leaves these alone where open extents could overflow.
Expr quotientOf(const Expr& index, const Extent& divisor) {
  return divisor == 1 ? index : te::floorDiv(index, divisor);
}
Expr remainderOf(const Expr& index, const Extent& divisor) {
  return divisor == 1 ? Expr(0) : te::floorMod(index, divisor);
}

/// The same value as an int32, if all of its steps fit one.
std::optional<Expr> narrowed(const Expr& index) {
  if (!index.bounds().within(INT32_MIN, INT32_MAX)) return std::nullopt;
  if (index.op() == Op::Min || index.op() == Op::Max) {
    const std::optional<Expr> a = narrowed(index.arg(0));
    const std::optional<Expr> b = narrowed(index.arg(1));
    return a && b ? std::optional(te::apply(index.op(), *a, *b)) : std::nullopt;
  }
  return te::cast(DType::I32, index);
}

/// Vectors hold twice as many comparisons of int32 values.
Expr holds(const Equation& equation) {
  const std::optional<Expr> left = equation.left.hasLoad() ? narrowed(equation.left) : std::nullopt;
  const std::optional<Expr> right = narrowed(equation.right);
  return left && right ? te::eq(*left, *right) : te::eq(equation.left, equation.right);
}

/// An index that reads no data, without the cast that `narrowed` gives it. Undefined for anything else.
Expr widenedIndex(const Expr& e) {
  if (e.hasLoad()) return {};
  if (e.dtype() == DType::I64) return e;
  const bool isExact = e.op() == Op::Cast && e.dtype() == DType::I32 && e.arg(0).dtype() == DType::I64 &&
                       e.arg(0).bounds().within(INT32_MIN, INT32_MAX);
  return isExact ? e.arg(0) : Expr();
}

bool isAffineWithQuotients(const Expr& index) {
  bool isSo = true;
  te::visit(index, [&](const Expr& e) {
    const bool scales = (e.op() == Op::Mul && e.arg(0).freeAxes().empty()) ||
                        (e.op() >= Op::Mul && e.op() <= Op::FloorMod && e.arg(1).freeAxes().empty());
    isSo &= e.freeAxes().empty() || scales || e.op() == Op::Axis || e.op() == Op::Add || e.op() == Op::Sub ||
            e.op() == Op::Neg;
  });
  return isSo;
}

/// Holds a sum over `unknown_` of `value_`, at the points where all guards and equations hold. Each step keeps that
/// sum.
class Solver {
 public:
  Solver(const ReadAdjoint& read, const Exprs& axes, const Exprs& element)
      : element_(element), value_(plain(read.adjoint.value)) {
    for (const Expr& axis : axes) {
      if (axis.size() != 1) unknown_.push_back(axis);
    }
    for (const Expr& guard : read.adjoint.guards) require(te::withoutSurrogates(guard));
    for (size_t d = 0; d < element.size(); ++d) equations_.push_back({read.load.arg(d), element[d]});
    while (joinDigits()) {
    }
    for (const Equation& each : std::exchange(equations_, {})) {
      // An axis that one index is must not be solved for in another, such as one that reads data along it.
      const Expr left = plain(each.left);
      equations_.insert(left.op() == Op::Axis ? equations_.begin() : equations_.end(),
                        {left, te::simplify(each.right)});
    }
  }

  Transposed solve() && {
    while (!equations_.empty()) {
      const Equation next = equations_.front();
      if (splitQuotient(next.left)) continue;
      equations_.pop_front();
      if (!solveLinear(next) && !solveByTable(next)) require(holds(next));
    }
    while (solveGuard()) {
    }
    padFactor();
    return {te::sum(unknown_, guarded(guards_, value_)), std::move(tables_)};
  }

 private:
  static Expr plain(const Expr& e) { return te::simplify(te::withoutSurrogates(e)); }

  bool isUnknown(const Expr& e) const {
    return std::ranges::any_of(unknown_, [&](const Expr& axis) { return e.dependsOn(axis); });
  }

  Expr newAxis(const Extent& size) {
    return size == 1 ? Expr(0) : unknown_.emplace_back(te::axis("t", maximum(size, 0)));
  }

  void require(const Expr& condition) {
    const Expr simple = te::simplify(condition);
    if (simple.op() == Op::And && !simple.hasLoad()) {
      for (const Expr& side : simple.args()) require(side);
      return;
    }
    const bool isKnown = std::ranges::any_of(guards_, [&](const Expr& guard) { return guard.same(simple); });
    if (!isKnown && (simple.op() != Op::Const || simple.integer() == 0)) guards_.push_back(simple);
  }

  void replace(const Exprs& from, const Exprs& to) {
    const auto replaced = [&](const Expr& e) { return te::substituteAndSimplify({e}, from, to).front(); };
    value_ = replaced(value_);
    for (Equation& each : equations_) each = {replaced(each.left), replaced(each.right)};
    for (const Expr& guard : std::exchange(guards_, {})) require(replaced(guard));
  }

  /// Takes `axis` out of the sum: only its step number `index` can count.
  void assign(const Expr& axis, const Expr& index) {
    std::erase_if(unknown_, [&](const Expr& each) { return each.same(axis); });
    replace({axis}, {index});
    require(index >= 0 && index < axis.size());
  }

  /// Where a guard says that data equals some axes of the sum, just one of their points counts. So the gradient of a
  /// scatter is a gather.
  bool solveGuard() {
    Exprs conditions;
    for (const Expr& guard : guards_) std::ranges::copy(te::conjuncts(guard), std::back_inserter(conditions));
    for (const Expr& condition : conditions) {
      for (size_t side = 0; side < 2 && condition.op() == Op::Eq; ++side) {
        const Expr index = widenedIndex(condition.arg(side));
        const Expr& data = condition.arg(1 - side);
        if (!index.defined() || !data.hasLoad() || !isUnknown(index)) continue;
        // The guard stays, and rules out the data that the clamp has changed.
        const te::Interval range = index.bounds();
        const Expr clamped = te::clamp(te::cast(DType::I64, data), range.min, range.max);
        const size_t before = unknown_.size();
        if (solveLinear({index, clamped})) return unknown_.size() < before;
      }
    }
    return false;
  }

  /// Moves the guards that keep a window inside the first factor to that factor: the form of a padded convolution.
  void padFactor() {
    if (value_.op() != Op::Mul || value_.arg(0).op() != Op::Load) return;
    const Expr load = value_.arg(0);
    te::ExprSet bounds;
    for (size_t d = 0; d < load.args().size(); ++d) {
      const Expr& index = load.arg(d);
      if (isUnknown(index) && !index.hasLoad())
        bounds.insert({te::simplify(index >= 0), te::simplify(index < load.tensor().extents()[d])});
    }
    Exprs padding;
    for (const Expr& guard : std::exchange(guards_, {})) (bounds.contains(guard) ? padding : guards_).push_back(guard);
    value_ = guarded(padding, load) * value_.arg(1);
  }

  /// `p / 4 % 3 == a` and `p % 4 == b` become `p % 12 == 4 * a + b`, which undoes the indices of a reshape.
  bool joinDigits() {
    for (auto low = equations_.begin(); low != equations_.end(); ++low) {
      const Digit lower(low->left);
      for (auto high = equations_.begin(); lower.modulus && high != equations_.end(); ++high) {
        const Digit upper(high->left);
        if (high == low || !upper.base.same(lower.base) || upper.stride != lower.stride * *lower.modulus) continue;
        require(low->right < *lower.modulus);
        const Expr whole = quotientOf(lower.base, lower.stride);
        *low = {upper.modulus ? te::floorMod(whole, *upper.modulus * *lower.modulus) : whole,
                high->right * *lower.modulus + low->right};
        equations_.erase(high);
        return true;
      }
    }
    return false;
  }

  /// Gives a quotient in `index` and its remainder axes of their own, and adds the equation that defines them.
  bool splitQuotient(const Expr& index) {
    if (quotients_ == kMostQuotients || !isAffineWithQuotients(index)) return false;
    for (const Term& term : te::OpenLinear::of(te::Linear::of(index)).terms) {
      if ((term.atom.op() != Op::FloorDiv && term.atom.op() != Op::FloorMod) || !isUnknown(term.atom)) continue;
      const Expr& dividend = term.atom.arg(0);
      const std::optional<Extent> divisor = te::asExtent(term.atom.arg(1));
      const std::optional<Extent> most = te::upperBound(dividend);
      const std::optional<Extent> belowZero = te::isAtLeast(dividend, 0) ? Extent(0) : te::upperBound(-dividend);
      if (!divisor || divisor->min() < 1 || !most || !belowZero) continue;
      const Extent first = floorDiv(-*belowZero, *divisor);
      const Expr quotient = newAxis(floorDiv(*most, *divisor) - first + 1) + first;
      const Expr remainder = newAxis(*divisor);
      replace({te::floorDiv(dividend, term.atom.arg(1)), te::floorMod(dividend, term.atom.arg(1))},
              {quotient, remainder});
      equations_.push_back({te::simplify(dividend - quotient * *divisor - remainder), 0});
      ++quotients_;
      return true;
    }
    return false;
  }

  bool solveLinear(const Equation& equation) {
    const te::OpenLinear sum = te::OpenLinear::of(te::Linear::of(equation.left));
    std::vector<Term> terms;
    Expr rest = equation.right - sum.constant;
    for (const auto& [atom, coefficient] : sum.terms) {
      const auto uses = std::ranges::count_if(sum.terms, [&, &axis = atom](const Term& other) {
        return axis.op() == Op::Axis && other.atom.dependsOn(axis);
      });
      const bool isFree = uses == 1 && isUnknown(atom) && !equation.right.dependsOn(atom);
      if (isFree && coefficient.min() >= 0) {
        terms.push_back({atom, coefficient});
      } else if (isFree && coefficient.max() <= 0) {
        // Counted from its end, the axis has a positive coefficient.
        terms.push_back({newAxis(atom.size()), -coefficient});
        assign(atom, atom.size() - 1 - terms.back().atom);
        rest = rest - (atom.size() - 1) * coefficient;
      } else {
        rest = rest - atom * coefficient;
      }
    }
    if (terms.empty()) return false;
    // Of like axes the oldest is solved for, since a new one counts from its end and would read backwards.
    std::ranges::sort(terms, std::greater(), [](const Term& term) {
      return std::tuple(term.coefficient.typical(), term.atom.size().typical(), ~term.atom.id());
    });
    solveDigits(terms, rest);
    return true;
  }

  /// Solves `sum(terms) == total`. Their coefficients fall, and are not negative.
  void solveDigits(std::span<const Term> terms, Expr total) {
    for (; terms.size() > 1; terms = terms.subspan(1)) {
      const auto& [axis, step] = terms.front();
      Extent reach = 0;
      for (const Term& lower : terms.subspan(1)) reach += lower.coefficient * (lower.atom.size() - 1);
      const Extent divisor = maximum(step, 1);
      if (Condition::atMost(reach + 1, step).alwaysHolds()) {
        assign(axis, quotientOf(total, divisor));
        total = remainderOf(total, divisor);
        continue;
      }
      // Windows that overlap: just a few of them reach each element. They are taken in rising order.
      const Extent windows = floorDiv(reach, divisor) + 1;
      if (terms.size() > 2 || terms[1].coefficient != 1 || step.min() < 1 || windows.typical() > axis.size().typical())
        break;
      const Expr back = windows - 1 - newAxis(windows);
      assign(axis, quotientOf(total, step) - back);
      assign(terms[1].atom, remainderOf(total, step) + back * step);
      return;
    }
    const Term& longest = *std::ranges::max_element(
        terms, {}, [](const Term& term) { return term.coefficient.min() < 1 ? -1 : term.atom.size().typical(); });
    for (const Term& other : terms) {
      if (&other != &longest) total = total - other.atom * other.coefficient;
    }
    if (longest.coefficient.min() < 1) return require(te::eq(longest.atom * longest.coefficient, total));
    require(te::eq(remainderOf(total, longest.coefficient), 0));
    assign(longest.atom, quotientOf(total, longest.coefficient));
  }

  /// For any other index that reads no data, as a clamp or a reflection: lists the points that give each of its values.
  bool solveByTable(const Equation& equation) {
    const Exprs axes(equation.left.freeAxes().begin(), equation.left.freeAxes().end());
    const Expr& target = equation.right;
    const bool isElement = std::ranges::any_of(element_, [&](const Expr& each) { return each.same(target); });
    if (!isElement || axes.empty() || equation.left.hasLoad() || equation.left.isOpen() || target.isOpen())
      return false;
    Extents shape;
    for (const Expr& axis : axes) shape.push_back(axis.size());
    const int64_t count = shape.product().value();
    const int64_t rows = target.extent();
    if (std::max(count, rows) > kMostTableEntries) return false;
    if (!std::ranges::all_of(axes, [&](const Expr& axis) { return isUnknown(axis); })) return false;

    const Tensor values = evaluate(te::Compute{{}, axes, equation.left}, {});
    std::vector<std::vector<int64_t>> points(rows);
    int64_t width = 1;
    for (int64_t point = 0; point < count; ++point) {
      const int64_t row = values.integer(point);
      if (row < 0 || row >= rows) continue;
      points[row].push_back(point);
      width = std::max(width, std::ssize(points[row]));
    }
    if (width * 2 > count || rows * width > kMostTableEntries) return false;
    std::vector<int64_t> entries;
    for (std::vector<int64_t>& row : points) {
      row.resize(width, -1);
      entries.insert(entries.end(), row.begin(), row.end());
    }
    const te::Tensor table("sources", DType::I32, {rows, width});
    tables_.emplace_back(table, Tensor::fromIntegers(DType::I32, {rows, width}, entries));
    const Expr point = table({target, newAxis(width)});
    guards_.insert(guards_.begin(), point >= 0);
    const Exprs indices = te::unflatten(te::clamp(te::cast(DType::I64, point), 0, count - 1), shape);
    for (size_t d = 0; d < axes.size(); ++d) assign(axes[d], indices[d]);
    return true;
  }

  Exprs element_;
  Exprs unknown_;
  std::deque<Equation> equations_;
  Exprs guards_;
  Expr value_;
  std::vector<std::pair<te::Tensor, Tensor>> tables_;
  int quotients_ = 0;
};

}  // namespace

Transposed transposeRead(const ReadAdjoint& read, const Exprs& axes, const Exprs& element) {
  return Solver(read, axes, element).solve();
}

}  // namespace irc::grad
