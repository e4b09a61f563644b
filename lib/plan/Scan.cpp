#include "Steps.h"
#include "stage/Accesses.h"
#include "te/Summation.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;

/// A reduction over the terms up to the position along `axis`, with or without the term there. One over the terms from
/// that position on runs backwards: `axis` then counts from the end in `term`.
struct Scan {
  Expr axis;
  Expr term;
  bool inclusive;
  bool backwards;

  Expr position(const Expr& step) const { return backwards ? axis.size() - 1 - step : step; }
};

std::optional<Scan> asScan(const Expr& e, const Stage& stage) {
  if (e.op() != te::Op::Reduce || e.reducedAxes().size() != 1 || e.arg(0).op() != te::Op::Select) return std::nullopt;
  const Expr& k = e.reducedAxes()[0];
  const Expr& body = e.arg(0);
  std::optional<te::Linear> slack = slackOf(body.arg(0));
  if (!slack || !body.arg(2).same(te::identity(e.combiner(), e.dtype()))) return std::nullopt;
  const bool backwards = slack->stride(k) == 1;
  const int64_t sign = backwards ? -1 : 1;
  slack->add(te::Linear::of(k), sign);
  if (slack->terms.size() != 1 || slack->terms[0].coefficient != sign || slack->constant > 0 || slack->constant < -1) {
    return std::nullopt;
  }
  const Expr axis = slack->terms[0].atom;
  const bool closed = axesUsed(e, stage.axes).size() == e.freeAxes().size();
  if (!closed || !contains(stage.axes, axis) || axis.size() != k.size() || body.arg(1).dependsOn(axis))
    return std::nullopt;
  Scan scan{axis, {}, slack->constant == 0, backwards};
  scan.term = te::substitute(body.arg(1), {{k, scan.position(scan.inclusive ? axis : axis - 1)}});
  return scan;
}

}  // namespace

void findScans(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid() || !stage.stores[0].value.hasReduce()) return;
    for (const Expr& whole : te::collect(stage.stores[0].value, te::Op::Reduce)) {
      const std::optional<Scan> scan = asScan(whole, stage);
      if (!scan) continue;
      const te::Exprs axes = axesUsed(whole, stage.axes);
      const Role role = graph.isKnown(whole) ? Role::Prepared : Role::Temporary;
      // A running sum cannot add in blocks, so a long one is carried in float64.
      const bool isLongSum = whole.combiner() == te::Op::Add && scan->axis.size().max() > te::kSumBlock;
      const DType dtype = isLongSum && isFloat(whole.dtype()) ? DType::F64 : whole.dtype();
      const Expr running = graph.add("running", dtype, sizes(axes), {.role = role})(axes);
      const Expr previous = te::substitute(running, {{scan->axis, scan->axis - 1}});
      const auto afterFirst = [&](const Expr& value) {
        return te::select(scan->axis > 0, value, te::identity(whole.combiner(), dtype));
      };
      // Later steps are free to rearrange a stage that has a reduction, so a sequential one has none.
      const Expr term = te::cast(dtype, scan->term.hasReduce() ? graph.materialise("terms", axesUsed(scan->term, axes),
                                                                                   scan->term, stage, before)
                                                               : scan->term);
      const Expr value = scan->inclusive ? te::apply(whole.combiner(), afterFirst(previous), term)
                                         : afterFirst(te::apply(whole.combiner(), previous, term));
      before.push_back({axes, {{running, te::simplify(value)}}, stage.origins, stage.group, scan->axis});
      stage.substitute({whole},
                       {te::cast(whole.dtype(), te::substitute(running, {{scan->axis, scan->position(scan->axis)}}))});
    }
  });
}

}  // namespace irc::plan
