#include "UpdateKernel.h"

#include <algorithm>
#include <bit>
#include <utility>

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

}  // namespace

UpdateKernel::UpdateKernel(plan::Graph& graph, const plan::Stage& user, te::Updates updates, Exprs axes, size_t outer)
    : graph_(graph), user_(user), updates_(std::move(updates)), outer_(std::move(axes)), dtype_(updates_.term.dtype()) {
  inner_.assign(outer_.begin() + static_cast<ptrdiff_t>(outer), outer_.end());
  outer_.resize(outer);
  row_ = inner_;
  std::erase_if(row_, [&](const Expr& axis) { return te::contains(updates_.targets, axis); });
  part_ = te::axis("part", countParts());
  // All terms may meet in one total, which cannot add them in blocks.
  if (updates_.combiner == te::Op::Add && isFloat(dtype_) && te::sizes(updates_.steps).product().max() > te::kSumBlock)
    dtype_ = DType::F64;
  if (part_.extent() == 1) shareColumns();
}

/// It follows the shapes alone, since it decides how a sum is rounded.
int64_t UpdateKernel::countParts() const {
  // Each part sets its totals, and they are read again.
  constexpr double kTermsPerTotal = 16;
  if (!updates_.combiner || updates_.targets.empty()) return 1;
  const double steps = points(updates_.steps);
  const double parts = std::min({kEnoughTasks / points(outer_), steps * points(row_) / kTaskUpdates,
                                 steps / points(updates_.targets) / kTermsPerTotal});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(parts, 1.0))));
}

void UpdateKernel::shareColumns() {
  if (row_.empty() || row_[0].isOpen() || updates_.targets.empty()) return;
  const double lines = points(row_) * byteSize(updates_.term.dtype()) / Machine::kCacheLineBytes;
  auto shares = static_cast<int64_t>(
      std::min({graph_.target.threads / points(outer_), lines, points(updates_.steps) * points(row_) / kTaskUpdates}));
  while (shares > 1 && row_[0].extent() % shares != 0) --shares;
  if (shares <= 1) return;
  cut_ = {row_[0]};
  share_ = te::axis("share", shares);
  row_[0] = te::axis(cut_[0].name(), cut_[0].extent() / shares);
  column_ = {share_ * row_[0].extent() + row_[0]};
  std::ranges::replace_if(inner_, [&](const Expr& axis) { return axis.same(cut_[0]); }, row_[0]);
}

Expr UpdateKernel::addTotals() {
  // Every thread has scratch memory, which would be a waste for a few large tasks.
  const bool isScratch = points(outer_) > graph_.target.threads || updates_.targets.empty();
  const Exprs axes = isScratch ? inner_ : te::joined(kernel_.axes, inner_);
  const plan::Role role = isScratch ? plan::Role::Scratch : plan::Role::Temporary;
  return graph_.add("totals", dtype_, te::sizes(axes), {.role = role})(axes);
}

void UpdateKernel::addStage(const Exprs& axes, plan::Store store) {
  plan::addStage(kernel_.stages, user_, axes, {std::move(store)});
  plan::Stage& stage = kernel_.stages.back();
  stage.substitute(cut_, column_);
  if (Expr& guard = stage.stores[0].guard; guard.defined() && guard.same(te::integer(DType::Bool, 1))) guard = {};
}

void UpdateKernel::addUpdates(const Expr& totals) {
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
  const Expr total = te::substitute(totals, updates_.targets, updates_.places);
  const size_t first = kernel_.stages.size();
  addStage(row_, {atStep(total), atStep(updates_.combine(total, te::cast(dtype_, updates_.term))), guard});
  kernel_.innerLoop = {step, first, first + 1, te::simplify(condition)};
}

plan::Kernel UpdateKernel::build(const plan::Store& store, const Expr& total) {
  kernel_.axes = te::joined(outer_, {part_, share_});
  std::erase_if(kernel_.axes, [](const Expr& axis) { return axis.size() == 1; });
  // Threads that shared the columns of one tensor would also share cache lines.
  const bool isInPlace =
      store.value.same(total) && total.dtype() == dtype_ && cut_.empty() && !updates_.targets.empty();
  const Expr totals = isInPlace ? store.target : addTotals();
  addStage(inner_, {totals, te::cast(dtype_, updates_.initial)});
  addUpdates(totals);
  if (!isInPlace)
    addStage(inner_, {store.target, te::substitute(store.value, {{total, te::cast(total.dtype(), totals)}})});
  return std::move(kernel_);
}

}  // namespace irc::schedule
