#include "Layout.h"

#include <algorithm>
#include <cctype>

namespace irc::program {

std::string kernelSymbol(const loop::Program& program, int kernel) {
  constexpr size_t kLongestName = 80;
  std::string name = program.kernels[kernel].name.substr(0, kLongestName);
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return fmt::format("irc_{}_k{}", name, kernel);
}

Layout layOut(const loop::Program& program) {
  using Kind = loop::Buffer::Kind;
  using runtime::Argument;
  Layout layout;
  std::vector<Lifetime> lifetimes;
  std::vector<int64_t> numbers(program.buffers.size(), -1);  // In `lifetimes` or in `layout.weights`.
  const auto argumentFor = [&](int id, int step) -> Argument {
    const loop::Buffer& buffer = program.buffers[id];
    if (buffer.kind == Kind::Input) return {Argument::Input, buffer.index};
    if (buffer.kind == Kind::Output) return {Argument::Output, buffer.index};
    int64_t& number = numbers[id];
    if (buffer.kind != Kind::Temporary) {
      if (number < 0) {
        number = std::ssize(layout.weights);
        layout.weights.push_back(id);
      }
      return {Argument::Weights, number};
    }
    if (number < 0) {
      number = std::ssize(lifetimes);
      lifetimes.push_back({buffer.bytes.value(), step, step});
    }
    lifetimes[number].last = step;
    return {Argument::Arena, number};
  };

  for (const loop::Launch& launch : program.launches) {
    const int step = static_cast<int>(layout.launches.size());
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      layout.arguments.emplace_back(argumentFor(launch.buffers[i], step)).offset = launch.offsetOf(i);
    }
    Layout::Launch& placed = layout.launches.emplace_back();
    placed.argumentCount = std::ssize(launch.buffers);
    if (launch.kernel < 0) continue;
    placed.symbol = kernelSymbol(program, launch.kernel);
    placed.tasks = program.kernels[launch.kernel].tasks.value();
    layout.scratchBytes = std::max(layout.scratchBytes, program.kernels[launch.kernel].scratchBytes.value());
  }

  for (const loop::Check& check : program.checks) {
    const Argument result = argumentFor(check.buffer, static_cast<int>(layout.launches.size()));
    layout.checks.push_back({result.position, static_cast<uint64_t>(check.range.count().value())});
  }

  const ArenaPlan arena = planArena(lifetimes);
  for (runtime::Check& check : layout.checks) check.position = arena.offsets[check.position];
  layout.arenaBytes = arena.bytes;
  for (Argument& argument : layout.arguments) {
    if (argument.space == Argument::Arena) argument.position = arena.offsets[argument.position];
  }
  return layout;
}

}  // namespace irc::program
