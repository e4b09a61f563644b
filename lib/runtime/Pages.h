#pragma once

#include <stdint.h>

namespace irc::runtime {

/// Zero-filled pages, huge ones where that pays and the system has them. Null if there is no memory.
void* allocatePages(int64_t bytes);
void releasePages(void* pages, int64_t bytes);

inline int64_t roundUp(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

/// `step` is a power of two.
inline char* alignUp(void* pointer, int64_t step) {
  return static_cast<char*>(pointer) + (-reinterpret_cast<uintptr_t>(pointer) & (step - 1));
}

}  // namespace irc::runtime
