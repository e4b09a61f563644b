#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The lower median of `count` values; NaN if one of them is.
float medianOf(const float* values, int64_t count);

#ifdef __cplusplus
}
#endif
