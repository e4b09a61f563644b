#include "irc/schedule/Lower.h"

#include "Planner.h"
#include "ProgramBuilder.h"

namespace irc::schedule {

loop::Program lower(const Function& fn, const LowerOptions& options) {
  Plan plan = buildStages(fn, options.target, options.external, options.remarks);
  if (options.bfloat16 && !options.target.dotBfloats && options.remarks != nullptr) {
    options.remarks->push_back(
        {fn.loc(), "plan",
         fmt::format("contractions stay in float32: {} has no bfloat16 dot products", options.target.cpu)});
  }

  Decider decider(options.choices);
  Planner planner(plan.graph, options, decider);
  for (const Step& step : planner.steps()) planner.run(step);
  loop::Program program =
      buildProgram(plan, scheduleKernels(plan.graph, planner.makeKernels(), decider, bool(options.dump)));
  program.decisions = decider.takeDecisions();
  return program;
}

}  // namespace irc::schedule
