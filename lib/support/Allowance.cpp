#include "Allowance.h"

#include "Limits.h"

namespace irc {
namespace {

constexpr int64_t kMaxMadeBytes = int64_t{512} << 20;
/// A large model may need more, so each of its own calls adds to this.
constexpr int64_t kMaxInnerCalls = 20'000;
constexpr int64_t kInnerCallsPerCall = 100;

struct Counts {
  int allowances = 0;
  int64_t nodes = 0;
  int64_t bytes = 0;
  int64_t calls = 0;
  int64_t innerCalls = 0;
};
thread_local Counts counts;

/// Adds `amount` to `count` and says whether that is past `limit`. A count stays past it, so that retries fail at once.
bool passes(int64_t& count, int64_t amount, int64_t limit) {
  if (counts.allowances > 0 && count <= limit) count += amount;
  return count > limit;
}

}  // namespace

Allowance::Allowance() { ++counts.allowances; }

Allowance::~Allowance() {
  if (--counts.allowances == 0) counts = {};
}

void Allowance::spendNodes(int64_t nodes, const SourceLoc& loc) {
  if (!passes(counts.nodes, nodes, kMaxGraphNodes)) return;
  throw error(loc, "the model is past the limit of {} nodes", kMaxGraphNodes)
      .hint("that counts the nodes that operators expand to, and each field of each tuple");
}

void Allowance::spendBytes(int64_t bytes, const SourceLoc& loc) {
  if (!passes(counts.bytes, bytes, kMaxMadeBytes)) return;
  throw error(loc, "the constants that are computed while reading need {} bytes, past the limit of {}", counts.bytes,
              kMaxMadeBytes)
      .hint("data that a file stores has no such limit, nor has full(...)");
}

void Allowance::spendCall(bool inner, const SourceLoc& loc) {
  if (counts.allowances > 0 && !inner) ++counts.calls;
  const int64_t limit = kMaxInnerCalls + kInnerCallsPerCall * counts.calls;
  if (!inner || !passes(counts.innerCalls, 1, limit)) return;
  throw error(loc, "definitions call each other in more ways than the limit of {}", limit)
      .hint("calls differ by their operands' types and their attributes");
}

}  // namespace irc
