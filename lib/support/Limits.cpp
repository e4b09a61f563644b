#include "Limits.h"

#include <algorithm>

namespace irc {

void checkShape(DType dtype, const Shape& shape, const SourceLoc& loc) {
  if (shape.size() > kMaxRank) throw error(loc, "a tensor of rank {} is past the limit of {}", shape.size(), kMaxRank);
  int64_t bytes = byteSize(dtype);
  for (const int64_t extent : shape) {
    if (extent < 0) throw error(loc, "the shape {} has a negative extent", shapeText(shape));
    if (extent == 0) continue;
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxTensorBytes) {
      throw error(loc, "a {} tensor of shape {} is too large: its size overflows the limit of {} bytes", dtype,
                  shapeText(shape), kMaxTensorBytes);
    }
  }
}

void checkExtents(DType dtype, const Extents& extents, const SourceLoc& loc) {
  Shape least;
  for (const Extent& extent : extents) least.push_back(std::max(extent.min(), std::min<int64_t>(extent.max(), 0)));
  checkShape(dtype, least, loc);
}

}  // namespace irc
