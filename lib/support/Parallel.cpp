#include "Parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "Polling.h"

namespace irc {

void inParallel(size_t count, int threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  const auto takeTurns = [&] {
    try {
      for (size_t i = next++; i < count; i = next++) {
        pollForStop();
        work(i);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  // With both policies, a helper that gets no thread runs in `get`, and finds nothing left.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(threads, count))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, takeTurns));
  takeTurns();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace irc
