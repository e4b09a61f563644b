#pragma once

#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "Decider.h"
#include "KernelChoice.h"
#include "irc/loop/Program.h"
#include "irc/loop/Schedule.h"

namespace irc::loop {
struct Routine;
}

namespace irc::schedule {

/// A kernel with a schedule for each stage. Schedules refer to the stages, so it never moves.
struct ScheduledKernel {
  explicit ScheduledKernel(ChosenKernel planned)
      : kernel(std::move(planned.kernel)), choice(std::move(planned.choice)) {}
  ScheduledKernel(const ScheduledKernel&) = delete;
  ScheduledKernel& operator=(const ScheduledKernel&) = delete;

  Kernel kernel;
  KernelChoice choice;
  /// For each schedule, the stages that pack its operands.
  std::deque<std::vector<Stage>> packs;
  /// In order, with the packs that run in each task.
  std::vector<loop::StageSchedule> stages;
  std::vector<loop::StageSchedule> fills;
  /// The kernel's, counted in `stages`.
  std::optional<Kernel::InnerLoop> innerLoop;
  /// If set, this is the code, and the one stage only stands for it.
  std::shared_ptr<const loop::Routine> routine;
  /// Its description; the kernel and the buffers are still to come.
  loop::Launch launch;

  /// The stages as they are lowered, with the text of the choice.
  Kernel lowered() const;
};

/// Chooses and applies the loops of each stage. A kernel comes after those that pack its operands ahead.
std::list<ScheduledKernel> scheduleKernels(Graph& graph, std::vector<ChosenKernel> kernels, Decider& decider,
                                           bool printsStages);

}  // namespace irc::schedule
