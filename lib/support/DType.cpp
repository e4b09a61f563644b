#include "irc/support/DType.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

// The public headers format dtypes and types with only the light fmt/core.h, which declares this but does not define
// it.
#if FMT_VERSION < 100000
template auto fmt::formatter<fmt::string_view>::format(const fmt::string_view&, fmt::format_context& out) const
    -> decltype(out.out());
#endif

namespace irc {
namespace {

constexpr std::array<std::string_view, 13> kNames = {"bool",     "int8",    "int16",  "int32",  "int64",
                                                     "uint8",    "uint16",  "uint32", "uint64", "float16",
                                                     "bfloat16", "float32", "float64"};

struct HalfFormat {
  int fractionBits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fractionBits; }
};

HalfFormat formatOf(DType dtype) { return dtype == DType::F16 ? HalfFormat{10, 15} : HalfFormat{7, 127}; }

}  // namespace

std::string_view dtypeName(DType t) { return kNames[static_cast<int>(t)]; }

std::optional<DType> parseDType(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

uint16_t halfBits(DType dtype, double value) {
  const HalfFormat format = formatOf(dtype);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | format.infinity() | (1 << (format.fractionBits - 1));
  if (std::isinf(value)) return sign | format.infinity();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fractionBits - exponent)));
  // `steps` holds the leading one, so a fraction that rounds up carries into the exponent by itself.
  return sign | std::min(((exponent + format.bias - 1) << format.fractionBits) + steps, format.infinity());
}

float halfValue(DType dtype, uint16_t bits) {
  if (dtype == DType::BF16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const uint32_t sign = (uint32_t{bits} & 0x8000) << 16;
  const uint32_t rest = (uint32_t{bits} & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112f;
}

}  // namespace irc
