#pragma once

#include <cstdint>

#include "irc/support/Diagnostic.h"
#include "irc/support/Tensor.h"

/// The stated limits. Each is far above real use; past one, irc refuses at once instead of running out of time or
/// memory.
namespace irc {

inline constexpr int kMaxRank = 32;
/// Counted without the extents that are 0, so that no stride overflows either.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 46;
inline constexpr int kMaxTupleDepth = 64;
/// The fields of a tuple type, those of nested tuples included.
inline constexpr int64_t kMaxTupleFields = 200'000;
/// Functions that call functions.
inline constexpr int kMaxCallDepth = 512;
/// Operators that expand into operators.
inline constexpr int kMaxExpansionDepth = 128;
/// What one call of a user's operator expands to, all the way down.
inline constexpr int64_t kMaxExpansionNodes = 200'000;
/// The nodes of a file, and those of a function with its calls inlined. So many fit in 2 GB of memory.
inline constexpr int64_t kMaxGraphNodes = int64_t{1} << 21;

/// Throws `Error` at `loc` if an extent is negative, or the rank or size is past its limit.
void checkShape(DType dtype, const Shape& shape, const SourceLoc& loc);
/// The same for what open extents are at least. Their calls are held to the limit when they come.
void checkExtents(DType dtype, const Extents& extents, const SourceLoc& loc);

}  // namespace irc
