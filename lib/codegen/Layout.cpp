#include "irc/codegen/Layout.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <tuple>

#include "irc/codegen/Jit.h"

namespace irc::codegen {
namespace {

/// A stretch of the arena that buffers take turns in.
struct Slot {
  int64_t start;
  int64_t bytes;
  /// The last step of each buffer, by its first.
  std::map<int, int> tenants = {};

  bool isFreeFor(const Lifetime& buffer) const {
    const auto later = tenants.upper_bound(buffer.last);
    return later == tenants.begin() || std::prev(later)->second < buffer.first;
  }
};

/// Bounds the time for a graph with thousands of tensors alive at once.
constexpr size_t kSlotsTried = 256;

}  // namespace

/// Each buffer lies in the middle of its slot. Threads divide every buffer alike, so each then keeps writing the same
/// side of the slot, whose cache lines it already owns.
ArenaPlan planArena(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::tuple(-buffers[a].bytes, buffers[a].first, a) < std::tuple(-buffers[b].bytes, buffers[b].first, b);
  });

  ArenaPlan plan{std::vector<int64_t>(buffers.size())};
  std::vector<Slot> slots;
  for (const size_t i : order) {
    const int64_t bytes = alignedSize(buffers[i].bytes);
    if (bytes == 0) continue;
    const auto tried = slots.begin() + static_cast<ptrdiff_t>(std::min(slots.size(), kSlotsTried));
    auto slot = std::find_if(slots.begin(), tried, [&](const Slot& each) { return each.isFreeFor(buffers[i]); });
    if (slot == tried) {
      slot = slots.insert(slots.end(), {plan.bytes, bytes});
      if (__builtin_add_overflow(plan.bytes, bytes, &plan.bytes))
        throw error({}, "the intermediate tensors' total size overflows");
    }
    slot->tenants.emplace(buffers[i].first, buffers[i].last);
    plan.offsets[i] = slot->start + alignedSize((slot->bytes - bytes) / 2);
  }
  return plan;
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
      lifetimes.push_back({buffer.bytes, step, step});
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
    placed.tasks = program.kernels[launch.kernel].tasks;
    layout.scratchBytes = std::max(layout.scratchBytes, program.kernels[launch.kernel].scratchBytes);
  }

  for (const loop::Check& check : program.checks) {
    const Argument result = argumentFor(check.buffer, static_cast<int>(layout.launches.size()));
    layout.checks.push_back({result.position, check.range.count()});
  }

  const ArenaPlan arena = planArena(lifetimes);
  for (runtime::Check& check : layout.checks) check.position = arena.offsets[check.position];
  layout.arenaBytes = arena.bytes;
  for (Argument& argument : layout.arguments) {
    if (argument.space == Argument::Arena) argument.position = arena.offsets[argument.position];
  }
  return layout;
}

}  // namespace irc::codegen
