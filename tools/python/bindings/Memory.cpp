// What it takes to notice that a parameter has changed.

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "Bindings.h"

namespace irc::python {
namespace {

/// An address and a number of bytes.
using Range = std::pair<uintptr_t, size_t>;

uint64_t checksum(const Range& range) {
  return XXH3_64bits(reinterpret_cast<const void*>(range.first), range.second);  // NOLINT(performance-no-int-to-ptr)
}

/// The first write to a page of a private file mapping turns it into anonymous memory, which the page map shows.
bool isUnwritten(int pageMap, const Range& range) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kSwapped = uint64_t{1} << 62;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  const auto pageBytes = static_cast<size_t>(getpagesize());
  const size_t first = range.first / pageBytes;
  std::vector<uint64_t> pages((range.first + range.second + pageBytes - 1) / pageBytes - first);
  const size_t bytes = pages.size() * sizeof(uint64_t);
  if (pread(pageMap, pages.data(), bytes, static_cast<off_t>(first * sizeof(uint64_t))) != bytes) return false;
  return std::ranges::all_of(
      pages, [](uint64_t page) { return (page & kOfFile) != 0 || (page & (kPresent | kSwapped)) == 0; });
}

bool areUnwritten(const std::vector<Range>& ranges) {
  const int pageMap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (pageMap < 0) return false;
  const bool all = std::ranges::all_of(ranges, [&](const Range& range) { return isUnwritten(pageMap, range); });
  close(pageMap);
  return all;
}

}  // namespace

void bindMemory(nb::module_& core) {
  core.def("checksum", checksum, nb::call_guard<nb::gil_scoped_release>());
  core.def("are_unwritten", areUnwritten, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace irc::python
