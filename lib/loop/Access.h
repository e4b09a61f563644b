#pragma once

#include <bit>
#include <cstdint>

#include "irc/target/Machine.h"

/// Which vector accesses lowering does better than one element at a time. Schedules are chosen by the same rules.
namespace irc::loop {

/// What follows an open temporary, so that a vector that starts inside it can be loaded whole.
inline constexpr int64_t kSpareBytes = 256;

/// Up to this stride the lanes are picked from, or interleaved into, one wide access.
inline constexpr int64_t kWidestStride = 4;

/// Whether `width` accesses of consecutive elements, each with strided lanes, are done by rows and transposed.
inline bool transposes(int lanes, int width) {
  return std::has_single_bit(static_cast<unsigned>(lanes)) && lanes <= 16 && width >= 3 && 4 * width >= lanes;
}

/// The longest table that is looked up in registers.
inline int64_t lookupEntries(const Machine& target, DType dtype) {
  if (byteSize(dtype) == 4) return target.wordLookupEntries;
  return byteSize(dtype) == 1 && dtype != DType::Bool ? target.byteLookupEntries : 0;
}

}  // namespace irc::loop
