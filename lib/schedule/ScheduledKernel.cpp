#include "ScheduledKernel.h"

#include <algorithm>
#include <cmath>

#include "Apply.h"
#include "narrow/NarrowStorage.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "stage/Printer.h"
#include "stage/Work.h"

namespace irc::schedule {
namespace {

using loop::StageSchedule;
using Position = std::list<ScheduledKernel>::iterator;

/// Adds the multiplications and additions of a stage's contractions, or else its elementwise operations.
void countOperations(const Graph& graph, const Stage& stage, const Extent& runs, loop::Launch& launch) {
  Extent perPoint;
  for (const Reduction& sum : reductionsOf(graph, stage)) {
    const int terms = sum.step != nullptr ? sum.step->terms / sum.step->axisSteps() : 1;
    if (terms > 1) launch.operandType = sum.step->operand;
    perPoint += sizes(sum.axes).product() * (terms > 1 || sum.body.op() == te::Op::Mul ? 2 * terms : 1);
  }
  launch.reduces |= perPoint != 0;
  if (perPoint == 0) perPoint = std::max<int64_t>(std::llround(cost(stage.values())) - std::ssize(stage.loads()), 0);
  launch.operations += runs * sizes(stage.axes).product() * perPoint;
}

/// Of a ragged loop or a grouped product. Data decides how many of its steps run, so they are not counted.
bool isPlannedByData(const Stage& stage) { return stage.own && !stage.algorithm.empty(); }

class KernelScheduler {
 public:
  KernelScheduler(Graph& graph, Decider& decider, bool printsStages, std::list<ScheduledKernel>& kernels)
      : graph_(graph), decider_(decider), printsStages_(printsStages), kernels_(kernels) {}

  void add(Position before, ChosenKernel planned, const std::string& prefix) {
    const Position position = kernels_.emplace(before, std::move(planned));
    Kernel& kernel = position->kernel;
    loop::Launch& launch = position->launch;
    Stage all;
    for (const Stage& stage : kernel.stages) all.addOrigins(stage.origins);
    launch = {.name = prefix + kernelName(all.origins), .origins = all.origins};
    if (kernel.stages[0].external) {
      launch.schedule = "external";
      return;
    }
    if (printsStages_) launch.stages = print(kernel);
    const std::optional<Kernel::InnerLoop>& inner = kernel.innerLoop;
    for (size_t i = 0; i < kernel.stages.size(); ++i) {
      const Extent steps = inner && i >= inner->begin && i < inner->end ? inner->axis.size() : 1;
      if (!kernel.stages[i].isFallback() && !isPlannedByData(kernel.stages[i]))
        countOperations(graph_, kernel.stages[i], sizes(kernel.axes).product() * steps, launch);
    }

    const int threads = kernel.isOneLoopNest() ? graph_.target.threads : 1;
    std::vector<size_t> starts{0};
    for (Stage& stage : kernel.stages) {
      scheduleStage(position, stage, threads, position->stages);
      starts.push_back(position->stages.size());
    }
    if (inner) position->innerLoop = {inner->axis, starts[inner->begin], starts[inner->end], inner->condition};
    for (Stage& fill : kernel.fills) {
      scheduleStage(position, fill, 1, position->fills);
      StageSchedule& schedule = position->fills.back();
      if (!schedule.levels().empty()) schedule.parallel({schedule.levels()[0].id});
    }
    if (points(kernel.axes) > 1 || anyOpen(kernel.axes))
      launch.schedule = fmt::format("parallel({}{} blocks): ", anyOpen(kernel.axes) ? "~" : "", points(kernel.axes));
    for (const StageSchedule& stage : position->stages)
      launch.schedule += (&stage == position->stages.data() ? "" : "; ") + stage.describe();
  }

 private:
  /// Appends the stage's schedule to `into`, after those of the packs that run in each task. Other packs are launched.
  void scheduleStage(Position position, Stage& stage, int threads, std::vector<StageSchedule>& into) {
    flattenStage(graph_, stage);
    std::vector<Stage>& packs = position->packs.emplace_back();
    std::optional<LoopChoice> choice;
    if (!stage.own) {
      const Widening widening = &stage == &position->kernel.stages.back() ? position->choice.widening : Widening::Ahead;
      std::vector<LoopChoice> options = searchLoops(graph_, position->kernel, stage, threads, widening);
      if (stage.origins.empty() || stage.isFallback()) options.resize(1);
      choice = decider_.pick(widening == Widening::InRegisters ? "widening tile" : "tile", graph_, {&stage, 1},
                             std::move(options));
      if (!stage.origins.empty()) position->choice.loops.push_back(*choice);
      if (widening != Widening::Ahead) storeNarrowWeights(graph_, position->kernel, *choice, packs);
      stage = choice->stage;
    }
    StageSchedule schedule(graph_, position->kernel, stage, packs);
    if (choice) {
      applyLoops(graph_, *choice, schedule);
    } else {
      stage.own->apply(schedule);
    }
    schedule.check();
    for (Stage& pack : packs) {
      if (graph_[pack.stores[0].tensor()].role == Role::Scratch) {
        scheduleStage(position, pack, 1, into);
      } else {
        add(position, {{{}, {pack}}, {}}, "pack_");
      }
    }
    into.push_back(std::move(schedule));
  }

  Graph& graph_;
  Decider& decider_;
  bool printsStages_;
  std::list<ScheduledKernel>& kernels_;
};

}  // namespace

Kernel ScheduledKernel::lowered() const {
  if (kernel.stages[0].external) return kernel;
  Kernel result{kernel.axes, {}, {}, kernel.isBlocked, innerLoop, choice.text()};
  for (const StageSchedule& schedule : stages) result.stages.push_back(schedule.stage());
  for (const StageSchedule& schedule : fills) result.fills.push_back(schedule.stage());
  return result;
}

std::list<ScheduledKernel> scheduleKernels(Graph& graph, std::vector<ChosenKernel> kernels, Decider& decider,
                                           bool printsStages) {
  std::list<ScheduledKernel> scheduled;
  KernelScheduler scheduler(graph, decider, printsStages, scheduled);
  for (ChosenKernel& kernel : kernels) scheduler.add(scheduled.end(), std::move(kernel), "");
  return scheduled;
}

}  // namespace irc::schedule
