#include "irc/codegen/Layout.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "irc/codegen/Jit.h"

namespace irc::codegen {
namespace {

/// The free gaps of an arena that grows on demand.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    auto gap = warmGap(bytes);
    if (gap == gaps_.end()) {
      const auto smallest = bySize_.lower_bound({bytes, 0});
      if (smallest == bySize_.end()) return grow(bytes);
      gap = gaps_.find(smallest->second);
    }
    const auto [start, length] = *gap;
    removeGap(gap);
    addGap(start + bytes, length - bytes);
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    recent_.push_front(start);
    if (recent_.size() > kRecent) recent_.pop_back();
    if (const auto after = gaps_.find(start + bytes); after != gaps_.end()) bytes += removeGap(after);
    if (const auto before = gapAt(start - 1); before != gaps_.end()) {
      start = before->first;
      bytes += removeGap(before);
    }
    addGap(start, bytes);
  }

 private:
  using Gaps = std::map<int64_t, int64_t>;
  static constexpr size_t kRecent = 4;

  Gaps::iterator gapAt(int64_t offset) {
    auto gap = gaps_.upper_bound(offset);
    if (gap == gaps_.begin()) return gaps_.end();
    --gap;
    return offset < gap->first + gap->second ? gap : gaps_.end();
  }

  /// A recently freed gap that `bytes` fills at least half: a small buffer would spoil a large gap for the next one.
  Gaps::iterator warmGap(int64_t bytes) {
    for (const int64_t offset : recent_) {
      const auto gap = gapAt(offset);
      if (gap != gaps_.end() && gap->second >= bytes && gap->second / 2 <= bytes) return gap;
    }
    return gaps_.end();
  }

  int64_t grow(int64_t bytes) {
    if (const auto last = gapAt(size_ - 1); last != gaps_.end()) size_ -= removeGap(last);
    const int64_t start = size_;
    if (__builtin_add_overflow(start, bytes, &size_)) throw error({}, "the intermediate tensors' total size overflows");
    return start;
  }

  void addGap(int64_t start, int64_t length) {
    if (length == 0) return;
    gaps_.emplace(start, length);
    bySize_.emplace(length, start);
  }

  int64_t removeGap(Gaps::iterator gap) {
    const int64_t length = gap->second;
    bySize_.erase({length, gap->first});
    gaps_.erase(gap);
    return length;
  }

  Gaps gaps_;
  std::set<std::pair<int64_t, int64_t>> bySize_;
  std::deque<int64_t> recent_;
  int64_t size_ = 0;
};

}  // namespace

ArenaPlan planArena(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::tuple(buffers[a].first, -buffers[a].bytes, a) < std::tuple(buffers[b].first, -buffers[b].bytes, b);
  });

  Arena arena;
  ArenaPlan plan{std::vector<int64_t>(buffers.size())};
  std::multimap<int, size_t> liveByLast;
  for (const size_t i : order) {
    if (buffers[i].bytes == 0) continue;
    while (!liveByLast.empty() && liveByLast.begin()->first < buffers[i].first) {
      const size_t dead = liveByLast.extract(liveByLast.begin()).mapped();
      arena.release(plan.offsets[dead], alignedSize(buffers[dead].bytes));
    }
    plan.offsets[i] = arena.allocate(alignedSize(buffers[i].bytes));
    liveByLast.emplace(buffers[i].last, i);
  }
  plan.bytes = arena.size();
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
    for (const int id : launch.buffers) layout.arguments.push_back(argumentFor(id, step));
    Layout::Launch& placed = layout.launches.emplace_back();
    placed.argumentCount = std::ssize(launch.buffers);
    if (launch.kernel < 0) continue;
    placed.symbol = kernelSymbol(program, launch.kernel);
    placed.tasks = program.kernels[launch.kernel].tasks;
    layout.scratchBytes = std::max(layout.scratchBytes, program.kernels[launch.kernel].scratchBytes);
  }

  const ArenaPlan arena = planArena(lifetimes);
  layout.arenaBytes = arena.bytes;
  for (Argument& argument : layout.arguments) {
    if (argument.space == Argument::Arena) argument.position = arena.offsets[argument.position];
  }
  return layout;
}

}  // namespace irc::codegen
