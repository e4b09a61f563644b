#pragma once

#include <cstdint>
#include <span>

#include "irc/ir/Type.h"

namespace irc::interp {

/// Number `index` along axis 0. It shares the data.
Tensor rowOf(const Tensor& tensor, int64_t index);

/// A tensor of the fixed `type` that has `rows` along axis 0.
Tensor stacked(const Type& type, std::span<const Tensor> rows);

}  // namespace irc::interp
