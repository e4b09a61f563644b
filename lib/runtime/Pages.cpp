#include "Pages.h"

#include "System.h"

namespace irc::runtime {
namespace {

constexpr int64_t kHugePage = 2 << 20;
/// Memory of this size no longer fits the first-level TLB in small pages.
constexpr int64_t kHugePagesFrom = 256 << 10;

int64_t mappedBytes(int64_t bytes) { return bytes >= kHugePagesFrom ? roundUp(bytes, kHugePage) : bytes + 1; }

}  // namespace

void* allocatePages(int64_t bytes) {
  const int64_t size = mappedBytes(bytes);
  const int64_t slack = bytes >= kHugePagesFrom ? kHugePage : 0;
  void* mapped = sys::map(nullptr, size + slack, sys::kReadWrite, sys::kPrivateAnonymous, -1, 0);
  if (reinterpret_cast<intptr_t>(mapped) == -1) return nullptr;
  if (slack == 0) return mapped;
  char* pages = alignUp(mapped, kHugePage);
  const int64_t before = pages - static_cast<char*>(mapped);
  if (before > 0) sys::unmap(mapped, before);
  sys::unmap(pages + size, slack - before);
  sys::advise(pages, size, sys::kAdviseHugePages);
  return pages;
}

void releasePages(void* pages, int64_t bytes) { sys::unmap(pages, mappedBytes(bytes)); }

}  // namespace irc::runtime
