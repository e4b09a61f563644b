#include "Recurrence.h"

#include <fmt/format.h>

#include <algorithm>

#include "Facts.h"
#include "Intervals.h"
#include "Print.h"
#include "Walk.h"

namespace irc::te {
namespace {

/// How far `index` lies before `position`, where `facts` hold.
Interval distance(const Expr& position, const Expr& index, const Facts& facts) {
  Linear gap = Linear::of(position);
  gap.add(Linear::of(index), -1);
  const Interval plain = facts.bounds(gap);
  Interval byParts;
  if (index.op() == Op::Min || index.op() == Op::Max) {
    byParts = combine(index.op() == Op::Min ? Op::Max : Op::Min, distance(position, index.arg(0), facts),
                      distance(position, index.arg(1), facts));
  } else if (index.op() == Op::FloorDiv && index.arg(1).op() == Op::Const && index.arg(1).integer() > 0) {
    const int64_t least = distance(simplify(position * index.arg(1)), index.arg(0), facts).min;
    byParts.min = least >= 0 ? std::min<int64_t>(least, 1) : INT64_MIN;
  } else if (index.op() == Op::Select) {
    byParts = {INT64_MAX, INT64_MIN};
    for (const size_t side : {1, 2}) {
      for (const Facts& more : facts.given(index.arg(0), side == 1)) {
        const Interval each = more.contradict() ? byParts : distance(position, index.arg(side), more);
        byParts = {std::min(byParts.min, each.min), std::max(byParts.max, each.max)};
      }
    }
  }
  return {std::max(plain.min, byParts.min), std::min(plain.max, byParts.max)};
}

bool isEmpty(std::span<const Expr> axes) {
  return std::ranges::any_of(axes, [](const Expr& axis) { return axis.op() == Op::Axis && axis.size() == 0; });
}

/// Visits each read under the conditions of the selects around it.
class OrderProof {
 public:
  OrderProof(const Tensor& self, const Exprs& axes, const Expr& body, Recurrence& found)
      : self_(self), axes_(axes), found_(found) {
    visit(body, [&](const Expr& e) {
      const auto leads = [&](const Expr& arg) { return leadingToReads_.contains(arg); };
      if ((e.op() == Op::Load && e.tensor() == self) || std::ranges::any_of(e.args(), leads)) leadingToReads_.insert(e);
    });
    ExprSet seen;
    if (!isEmpty(axes)) walk(body, {}, seen);
  }

  /// How many of the first dimensions it took to show that all reads are earlier.
  size_t depth() const { return depth_; }

 private:
  /// Past this, the conditions are no longer taken apart, which proves less.
  static constexpr int kMostCases = 10'000;

  void walk(const Expr& e, const Facts& facts, ExprSet& seen) {
    if (!leadingToReads_.contains(e) || !seen.insert(e).second) return;
    if (e.op() == Op::Reduce && isEmpty(e.reducedAxes())) return;
    if (e.op() == Op::Load && e.tensor() == self_) prove(e, facts);
    const bool branches = e.op() == Op::Select && cases_ < kMostCases;
    for (const Expr& arg : std::span(e.args()).first(branches ? 1 : e.args().size())) walk(arg, facts, seen);
    for (size_t side = 1; branches && side <= 2; ++side) {
      for (const Facts& more : facts.given(simplify(e.arg(0)), side == 1)) {
        ++cases_;
        ExprSet inCase;
        if (!more.contradict()) walk(e.arg(side), more, inCase);
      }
    }
  }

  void prove(const Expr& read, Facts facts) {
    for (size_t d = 0; d < axes_.size(); ++d) {
      if (std::ranges::count(found_.independent, d) > 0) continue;
      const Expr position = simplify(axes_[d]);
      // An index that depends on data is clamped to its axis.
      const Expr index = simplify(read.arg(d).hasLoad() ? maximum(read.arg(d), 0) : read.arg(d));
      const Interval back = distance(position, index, facts);
      if (d == found_.serial.front()) found_.reach = std::max(found_.reach, back.max);
      depth_ = std::max(depth_, d + 1);
      if (back.min > 0) return;
      if (back.min < 0) break;
      const std::vector<Facts> level = facts.given(position <= index, true);
      if (level.empty() || level.front().contradict()) return;
      facts = level.front();
    }
    if (!found_.forwardRead.defined()) found_.forwardRead = read;
  }

  const Tensor& self_;
  const Exprs& axes_;
  Recurrence& found_;
  ExprSet leadingToReads_;
  size_t depth_ = 0;
  int cases_ = 0;
};

}  // namespace

Tensor ownResult(const Compute& compute) {
  for (const Expr& load : collect(compute.body, Op::Load)) {
    const Tensor& tensor = load.tensor();
    if (std::ranges::count(compute.inputs, tensor) == 0 && tensor.dtype() == compute.body.dtype() &&
        std::ranges::equal(tensor.extents(), compute.axes, {}, {}, &Expr::size))
      return tensor;
  }
  return {};
}

Exprs readsOf(const Expr& e, const Tensor& tensor) {
  Exprs loads = collect(e, Op::Load);
  std::erase_if(loads, [&](const Expr& load) { return load.tensor() != tensor; });
  return loads;
}

Recurrence::Recurrence(const Tensor& self, const Exprs& axes, const Expr& body) {
  const Exprs reads = readsOf(body, self);
  for (size_t d = 0; d < axes.size(); ++d) {
    const auto staysPut = [&](const Expr& read) { return simplify(read.arg(d)).same(simplify(axes[d])); };
    (std::ranges::all_of(reads, staysPut) ? independent : serial).push_back(d);
  }
  const size_t depth = OrderProof(self, axes, body, *this).depth();
  if (forwardRead.defined()) {
    reach = INT64_MAX;
  } else {
    std::erase_if(serial, [&](size_t d) { return d >= depth; });
  }
}

void Recurrence::requireOrder(const Exprs& axes) const {
  if (!forwardRead.defined()) return;
  std::vector<std::string> position;
  for (const Expr& axis : axes) position.push_back(axis.name());
  throw error({}, "{} is not provably earlier than the element at [{}], which reads it", print(forwardRead),
              fmt::join(position, ", "))
      .hint(
          "the first index that differs must be smaller. To run backwards, count from the end and reverse the result");
}

}  // namespace irc::te
