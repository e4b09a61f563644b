#include "median.h"

#include <math.h>

// Bisects on the value, so it needs no memory and leaves its input as it is.
float medianOf(const float* values, int64_t count) {
  float low = -INFINITY;
  float high = INFINITY;
  for (int64_t i = 0; i < count; ++i) {
    const float pivot = values[i];
    if (isnan(pivot)) return pivot;
    if (pivot <= low || pivot >= high) continue;
    int64_t atMost = 0;
    for (int64_t j = 0; j < count; ++j) atMost += values[j] <= pivot;
    if (2 * atMost >= count) {
      high = pivot;
    } else {
      low = pivot;
    }
  }
  int64_t lowest = 0;
  for (int64_t i = 0; i < count; ++i) lowest += values[i] == -INFINITY;
  return 2 * lowest >= count ? -INFINITY : high;
}
