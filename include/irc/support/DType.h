#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace irc {

enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

constexpr bool isFloat(DType t) { return t >= DType::F16; }
constexpr bool isSigned(DType t) { return t >= DType::I8 && t <= DType::I64; }
constexpr bool isUnsigned(DType t) { return t >= DType::U8 && t <= DType::U64; }
constexpr bool isInteger(DType t) { return isSigned(t) || isUnsigned(t); }
constexpr bool isHalf(DType t) { return t == DType::F16 || t == DType::BF16; }

/// A bool takes one byte, which holds 0 or 1.
constexpr int byteSize(DType t) {
  constexpr int kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(t)];
}

/// The name in Relay text, such as "float32".
std::string_view dtypeName(DType t);
std::optional<DType> parseDType(std::string_view name);

/// The bits of the `dtype` (F16 or BF16) nearest to `value`, ties to even, and the value of such bits.
uint16_t halfBits(DType dtype, double value);
float halfValue(DType dtype, uint16_t bits);

}  // namespace irc

template <>
struct fmt::formatter<irc::DType> : fmt::formatter<std::string_view> {
  auto format(irc::DType t, fmt::format_context& out) const {
    return fmt::formatter<std::string_view>::format(irc::dtypeName(t), out);
  }
};
