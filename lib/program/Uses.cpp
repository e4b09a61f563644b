#include "Uses.h"

#include <algorithm>

namespace irc::program {
namespace {

using Control = loop::Launch::Control;

bool writes(const loop::Program& program, const loop::Launch& launch, int parameter) {
  if (launch.kernel >= 0) return program.kernels[launch.kernel].params[parameter].written;
  return launch.control == Control::None && parameter >= launch.externalInputs;
}

/// Until it covers each loop that it meets, but for those within one trip of which it is written and then read.
void extendOverLoops(Use& use, bool startsWithRead, const std::vector<Use>& loops) {
  for (bool grew = true; grew;) {
    grew = false;
    for (const Use& loop : loops) {
      const bool isApart = use.last < loop.first || use.first > loop.last;
      const bool isLocal = use.first >= loop.first && use.last <= loop.last && !startsWithRead;
      const bool covers = use.first <= loop.first && use.last >= loop.last;
      if (isApart || isLocal || covers) continue;
      use = {std::min(use.first, loop.first), std::max(use.last, loop.last)};
      grew = true;
    }
  }
}

}  // namespace

std::vector<Use> usesOf(const loop::Program& program) {
  std::vector<Use> uses(program.buffers.size());
  std::vector<bool> startsWithRead(uses.size());
  std::vector<Use> loops;
  const auto note = [&](int buffer, int step, bool isRead) {
    Use& use = uses[buffer];
    use = {use.first < 0 ? step : use.first, step};
    if (isRead && use.first == step) startsWithRead[buffer] = true;
  };
  const int end = static_cast<int>(program.launches.size());
  for (int step = 0; step < end; ++step) {
    const loop::Launch& launch = program.launches[step];
    for (int i = 0; i < std::ssize(launch.buffers); ++i) note(launch.buffers[i], step, !writes(program, launch, i));
    const bool jumps = launch.control == Control::Jump || launch.control == Control::JumpUnless;
    if (jumps && launch.target <= step) loops.push_back({launch.target, step});
  }
  for (const loop::Check& check : program.checks) note(check.buffer, end, true);
  for (size_t i = 0; i < uses.size(); ++i) extendOverLoops(uses[i], startsWithRead[i], loops);
  return uses;
}

}  // namespace irc::program
