#include "Arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "irc/support/Diagnostic.h"

namespace irc::program {
namespace {

/// A stretch of the arena that buffers take turns in.
struct Slot {
  /// Positions among all buffers.
  std::vector<size_t> buffers;
  /// The last step of each buffer, by its first.
  std::map<int, int> tenants;

  bool isFreeFor(const Lifetime& buffer) const {
    const auto later = tenants.upper_bound(buffer.last);
    return later == tenants.begin() || std::prev(later)->second < buffer.first;
  }
};

/// Bounds the time for a graph with thousands of tensors alive at once.
constexpr size_t kSlotsTried = 256;

std::vector<Slot> assignSlots(std::span<const Lifetime> buffers, const Formulas& formulas) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::tuple(formulas.typical(buffers[b].bytes), buffers[a].first, a) <
           std::tuple(formulas.typical(buffers[a].bytes), buffers[b].first, b);
  });

  std::vector<Slot> slots;
  for (const size_t i : order) {
    if (buffers[i].bytes == 0) continue;
    const auto tried = slots.begin() + static_cast<ptrdiff_t>(std::min(slots.size(), kSlotsTried));
    auto slot = std::find_if(slots.begin(), tried, [&](const Slot& each) { return each.isFreeFor(buffers[i]); });
    if (slot == tried) slot = slots.emplace(slots.end());
    slot->buffers.push_back(i);
    slot->tenants.emplace(buffers[i].first, buffers[i].last);
  }
  return slots;
}

}  // namespace

/// Each buffer lies in the middle of its slot. Threads divide every buffer alike, so each then keeps writing the same
/// side of the slot, whose cache lines it already owns.
ArenaPlan planArena(std::span<const Lifetime> buffers, Formulas& formulas) {
  using Op = Formulas::Op;
  const auto aligned = [&](Quantity bytes) { return formulas.apply(Op::RoundUp, bytes, kBufferAlignment); };
  // A clamped load reads the start of even an empty buffer.
  const auto sizeOf = [&](size_t i) { return aligned(formulas.apply(Op::Maximum, buffers[i].bytes, 1)); };

  ArenaPlan plan{std::vector<Quantity>(buffers.size())};
  for (const Slot& slot : assignSlots(buffers, formulas)) {
    std::set<Quantity> sizes;
    for (const size_t i : slot.buffers) sizes.insert(sizeOf(i));
    Quantity largest = *sizes.begin();
    for (const Quantity size : sizes) largest = formulas.apply(Op::Maximum, largest, size);
    for (const size_t i : slot.buffers) {
      const Quantity margin = formulas.apply(Op::Divide, formulas.apply(Op::Subtract, largest, sizeOf(i)), 2);
      plan.offsets[i] = formulas.apply(Op::Add, plan.bytes, aligned(margin));
    }
    plan.bytes = formulas.apply(Op::Add, plan.bytes, largest);
    if (plan.bytes == INT64_MAX) throw error({}, "the intermediate tensors' total size overflows");
  }
  return plan;
}

}  // namespace irc::program
