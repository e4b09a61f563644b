#include "UpdateKernel.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "stage/IntrinsicCalls.h"
#include "te/Simplify.h"
#include "te/Summation.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::points;

/// Fewer updates than this are not worth a task.
constexpr double kTaskUpdates = 16384;
/// With so many tasks already, nothing more is cut.
constexpr double kEnoughTasks = 16;
/// From here on, counting a row's terms costs less than adding them in float64.
constexpr double kShortestCountedRow = 64;

/// An open number of steps is taken to be large, so that a long call has tasks to share.
double expectedSteps(const te::Updates& updates) {
  constexpr int64_t kManySteps = 1 << 16;
  return std::max(points(updates.steps),
                  static_cast<double>(std::min(te::sizes(updates.steps).product().max(), kManySteps)));
}

/// Lets a tile skip what is seldom needed.
Expr inTile(const Expr& condition) { return plan::intrinsic(Intrinsic::AnyInTile, DType::Bool, {condition}); }

}  // namespace

UpdateKernel::UpdateKernel(plan::Graph& graph, const plan::Stage& user, te::Updates updates, Exprs axes, size_t outer)
    : graph_(graph), user_(user), updates_(std::move(updates)), outer_(std::move(axes)), dtype_(updates_.term.dtype()) {
  inner_.assign(outer_.begin() + static_cast<ptrdiff_t>(outer), outer_.end());
  outer_.resize(outer);
  row_ = inner_;
  std::erase_if(row_, [&](const Expr& axis) { return te::contains(updates_.targets, axis); });
  part_ = te::axis("part", countParts());
  const Extent steps = te::sizes(updates_.steps).product();
  if (updates_.combiner == te::Op::Add && updates_.term.same(te::integer(dtype_, 1)) && steps.max() <= INT32_MAX) {
    dtype_ = DType::I32;
  } else if (updates_.combiner == te::Op::Add && isFloat(dtype_) && steps.max() > te::kSumBlock * part_.extent()) {
    // All terms may meet in one total, which must then be wide or be emptied in time.
    const auto isUniform = [&](const Expr& place) { return te::axesUsed(place, row_).empty(); };
    countsTerms_ =
        dtype_ == DType::F32 && points(row_) >= kShortestCountedRow && std::ranges::all_of(updates_.places, isUniform);
    if (!countsTerms_) dtype_ = DType::F64;
  }
  if (part_.extent() == 1) shareColumns();
}

/// It follows the shapes alone, since it decides how a sum is rounded.
int64_t UpdateKernel::countParts() const {
  // Each part sets its totals, and they are read again. That is in vectors, and so are the updates only of rows.
  const double termsPerTotal = row_.empty() ? 4 : 16;
  // Parts would start in the middle of ragged rows, most of whose steps are never taken.
  const bool isRagged = updates_.steps.size() > 1 && te::rangeOf(updates_.guard, updates_.steps.back()).end.hasLoad();
  if (!updates_.combiner || isRagged) return 1;
  constexpr double kFewTotals = 4096;
  const double steps = points(inner_) <= kFewTotals ? expectedSteps(updates_) : points(updates_.steps);
  const double parts = std::min({kEnoughTasks / points(outer_), steps * points(row_) / kTaskUpdates,
                                 steps / points(updates_.targets) / termsPerTotal});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(parts, 1.0))));
}

void UpdateKernel::shareColumns() {
  if (row_.empty() || row_[0].isOpen()) return;
  const double lines = points(row_) * byteSize(updates_.term.dtype()) / Machine::kCacheLineBytes;
  auto shares = static_cast<int64_t>(
      std::min({graph_.target.threads / points(outer_), lines, expectedSteps(updates_) * points(row_) / kTaskUpdates}));
  while (shares > 1 && row_[0].extent() % shares != 0) --shares;
  if (shares <= 1) return;
  cut_ = {row_[0]};
  share_ = te::axis("share", shares);
  row_[0] = te::axis(cut_[0].name(), cut_[0].extent() / shares);
  column_ = {share_ * row_[0].extent() + row_[0]};
  std::ranges::replace_if(inner_, [&](const Expr& axis) { return axis.same(cut_[0]); }, row_[0]);
}

Expr UpdateKernel::addTensor(const char* name, DType dtype, const Exprs& inner) {
  // Every thread has scratch memory, which would be a waste for a few large tasks.
  const bool isScratch = points(outer_) > graph_.target.threads;
  const Exprs axes = isScratch ? inner : te::joined(kernel_.axes, inner);
  const plan::Role role = isScratch ? plan::Role::Scratch : plan::Role::Temporary;
  return graph_.add(name, dtype, te::sizes(axes), {.role = role})(axes);
}

void UpdateKernel::addStage(const Exprs& axes, std::vector<plan::Store> stores) {
  plan::addStage(kernel_.stages, user_, axes, std::move(stores));
  plan::Stage& stage = kernel_.stages.back();
  stage.substitute(cut_, column_);
  if (Expr& guard = stage.stores[0].guard; guard.defined() && guard.same(te::integer(DType::Bool, 1))) guard = {};
}

void UpdateKernel::addUpdates(const Expr& totals, const Overflow& overflow) {
  const Extent count = te::sizes(updates_.steps).product();
  const Expr step = te::axis("step", ceilDiv(count, Extent(part_.extent())));
  const Expr position = part_ * step.size() + step;
  const Exprs indices =
      te::unflatten(part_.extent() > 1 ? te::minimum(position, count - 1) : step, te::sizes(updates_.steps));
  const auto atStep = [&](const Expr& e) { return te::simplify(te::substitute(e, updates_.steps, indices)); };

  // What all of a row has in common decides whether the step runs at all.
  Expr condition = part_.extent() > 1 ? position < count : te::integer(DType::Bool, 1);
  Expr guard = te::integer(DType::Bool, 1);
  for (const Expr& each : te::conjuncts(atStep(updates_.guard))) {
    Expr& joined = te::axesUsed(each, te::joined(row_, cut_)).empty() ? condition : guard;
    joined = joined && each;
  }
  const auto aimedAt = [&](const Expr& e) { return atStep(te::substitute(e, updates_.targets, updates_.places)); };
  const Expr total = aimedAt(totals);
  const size_t first = kernel_.stages.size();
  addStage(row_, {{total, updates_.combine(total, atStep(te::cast(dtype_, updates_.term))), guard}});
  if (countsTerms_) {
    const Expr terms = aimedAt(overflow.terms);
    const Expr wide = aimedAt(overflow.totals);
    addStage({}, {{terms, terms + 1}});
    const Expr isFull = inTile(te::eq(te::floorMod(terms, te::kSumBlock), 0));
    const Expr earlier = te::select(terms > te::kSumBlock, wide, te::like(wide, 0));
    addStage(row_, {{wide, earlier + te::cast(DType::F64, total), isFull}, {total, te::like(total, 0), isFull}});
  }
  kernel_.innerLoop = {step, first, kernel_.stages.size(), te::simplify(condition)};
}

plan::Kernel UpdateKernel::build(const plan::Store& store, const Expr& total) {
  kernel_.axes = te::joined(outer_, {part_, share_});
  std::erase_if(kernel_.axes, [](const Expr& axis) { return axis.size() == 1; });
  // Threads that shared the columns of one tensor would also share cache lines.
  const bool isInPlace = store.value.same(total) && total.dtype() == dtype_ && cut_.empty() && !countsTerms_;
  const Expr totals = isInPlace ? store.target : addTensor("totals", dtype_, inner_);
  addStage(inner_, {{totals, te::cast(dtype_, updates_.initial)}});
  Expr result = totals;
  Overflow overflow;
  if (countsTerms_) {
    overflow = {addTensor("terms", DType::I64, updates_.targets), addTensor("wide_totals", DType::F64, inner_)};
    addStage(updates_.targets, {{overflow.terms, 0}});
    const Expr hasOverflowed = overflow.terms >= te::kSumBlock;
    const Expr both = te::cast(dtype_, overflow.totals + te::cast(DType::F64, totals));
    result = te::select(inTile(hasOverflowed), te::select(hasOverflowed, both, totals), totals);
  }
  addUpdates(totals, overflow);
  if (!isInPlace)
    addStage(inner_, {{store.target, te::substitute(store.value, {{total, te::cast(total.dtype(), result)}})}});
  return std::move(kernel_);
}

}  // namespace irc::schedule
