#include "Arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <tuple>

#include "irc/support/Diagnostic.h"

namespace irc::program {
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

}  // namespace irc::program
