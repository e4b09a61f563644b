/* Memory that ends where an unmapped page starts. */
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

static void* guarded(size_t bytes) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t usable = (bytes + page - 1) / page * page;
  char* start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start + usable, page, PROT_NONE);
  return start + usable - bytes;
}
