#include "Bounds.h"

#include <algorithm>
#include <utility>

#include "Facts.h"
#include "OpenBounds.h"
#include "OpenProof.h"
#include "Print.h"
#include "Simplify.h"
#include "Walk.h"
#include "irc/support/Diagnostic.h"

namespace irc::te {
namespace {

bool isInside(const Expr& index, const Extent& extent) { return isAtLeast(index, 0) && isBelow(index, extent); }

class ReadChecker {
 public:
  /// With `needed`, a proof may assume more than is `given`, and lists that there.
  ReadChecker(std::span<const Condition> given, std::vector<ReadCondition>* needed)
      : given_(given.begin(), given.end()), needed_(needed) {}

  void check(const Expr& body) {
    ExprSet seen;
    if (std::ranges::none_of(body.freeAxes(), isEmpty)) check(body, {}, seen);
  }

 private:
  /// Conditions nested so deeply that their cases multiply are refused rather than waited for.
  static constexpr int kMaxSteps = 100'000;

  void check(const Expr& e, const Facts& facts, ExprSet& seen) {
    if (!isDoubtful(e) || !seen.insert(e).second) return;
    if (e.op() == Op::Select) {
      check(e.arg(0), facts, seen);
      for (const size_t side : {1, 2}) checkSide(e, side, facts);
      return;
    }
    if (e.op() == Op::Reduce && std::any_of(e.reducedAxes().begin(), e.reducedAxes().end(), isEmpty)) return;
    for (const Expr& arg : e.args()) check(arg, facts, seen);
    if (e.op() != Op::Load) return;
    for (size_t d = 0; d < e.args().size(); ++d) checkIndex(e, d, facts);
  }

  static bool isEmpty(const Expr& axis) { return axis.size() == 0; }

  /// Whether `e` holds a read that its axes' extents alone do not prove.
  bool isDoubtful(const Expr& e) {
    if (!e.hasLoad()) return false;
    if (const auto found = doubtful_.find(e); found != doubtful_.end()) return found->second;
    bool doubtful = false;
    for (size_t i = 0; i < e.args().size(); ++i) {
      doubtful |= isDoubtful(e.arg(i));
      doubtful |= e.op() == Op::Load && !isInside(e.arg(i), e.tensor().extents()[i]);
    }
    return doubtful_[e] = doubtful;
  }

  void checkSide(const Expr& select, size_t side, const Facts& facts) {
    if (!isDoubtful(select.arg(side))) return;
    for (const Facts& more : facts.given(simplify(select.arg(0)), side == 1)) {
      if (++steps_ > kMaxSteps) throw error({}, "too many nested conditions to prove that the reads are in range");
      ExprSet seen;
      if (!more.contradict()) check(select.arg(side), more, seen);
    }
  }

  void checkIndex(const Expr& load, size_t d, const Facts& facts) {
    const Extent& extent = load.tensor().extents()[d];
    if (isInside(load.arg(d), extent)) return;
    const Expr index = simplify(load.arg(d));
    const Interval range = facts.bounds(Linear::of(index));
    if (range.within(0, extent.min() - 1) || range.min > range.max) return;
    if (!index.isOpen() && !extent.isOpen() && !isUnderOpenGuard(facts))
      throw outOfRange(load, d, fmt::format("runs from {} to {}", range.min, range.max));

    OpenProof proof(simplify(load), facts, given_);
    if (proof.provesInside(index, extent, needed_ != nullptr)) {
      for (const Condition& condition : proof.assumed()) {
        given_.push_back(condition);
        needed_->push_back(
            {condition, fmt::format("a read of %{} stays inside axis {} of its shape {} only if {}",
                                    load.tensor().name(), d, load.tensor().extents().str(), condition.str())});
      }
      return;
    }
    // The bounds of a plain sum of axes are reached, so then the read is sure to be out of range.
    const OpenLinear sum = OpenLinear::of(Linear::of(index));
    const bool isTight = facts.sums().empty() && std::ranges::all_of(sum.terms, [](const OpenLinear::Term& term) {
                           return term.atom.op() == Op::Axis;
                         });
    const std::optional<Extent> last = upperBound(index);
    const std::optional<Extent> first = upperBound(-index);
    if (isTight && first && last &&
        (Condition::atMost(*first, 0).neverHolds() || Condition::atMost(*last + 1, extent).neverHolds()))
      throw outOfRange(load, d, fmt::format("runs from {} to {}", -*first, *last));
    Expr involved = index + extent;
    for (const Linear& fact : facts.sums()) involved = involved + fact.expr();
    throw needsFixedExtents(involved);
  }

  static bool isUnderOpenGuard(const Facts& facts) {
    return std::ranges::any_of(facts.sums(), [](const Linear& fact) { return fact.expr().isOpen(); });
  }

  static Error outOfRange(const Expr& load, size_t d, const std::string& range) {
    const Tensor& tensor = load.tensor();
    return error({}, "index {} of %{} {}, but axis {} of its shape {} has {} elements", print(load.arg(d)),
                 tensor.name(), range, d, tensor.extents().str(), tensor.extents()[d])
        .hint("guard the read with where(...), or bound the index with minimum and maximum");
  }

  std::vector<Condition> given_;
  std::vector<ReadCondition>* needed_;
  ExprMap<bool> doubtful_;
  int steps_ = 0;
};

Expr clampDataIndices(const Expr& e) {
  if (e.op() != Op::Load) return e;
  Exprs indices = e.args();
  for (size_t d = 0; d < indices.size(); ++d) {
    const Extent& extent = e.tensor().extents()[d];
    if (indices[d].hasLoad() && !isInside(indices[d], extent)) indices[d] = clamp(indices[d], 0, extent - 1);
  }
  return e.with(std::move(indices));
}

}  // namespace

Expr checkReads(const Expr& body, std::span<const Condition> given) {
  Expr safe = transform(body, clampDataIndices);
  ReadChecker(given, nullptr).check(safe);
  return safe;
}

std::vector<ReadCondition> conditionsOfReads(const Expr& body, std::span<const Condition> given) {
  std::vector<ReadCondition> needed;
  ReadChecker(given, &needed).check(transform(body, clampDataIndices));
  return needed;
}

OpenExtent needsFixedExtents(const Expr& e) {
  ExtentValues names;
  const auto add = [&](const Extent& extent) {
    for (const Extent& each : extent.names()) names.emplace(each.name(), each);
  };
  visit(e, [&](const Expr& part) {
    if (part.op() == Op::Axis || part.op() == Op::Extent) add(part.size());
    if (part.op() == Op::Load) std::ranges::for_each(part.tensor().extents(), add);
  });
  Extent all;
  for (const auto& entry : names) all += entry.second;
  return OpenExtent(all);
}

}  // namespace irc::te
