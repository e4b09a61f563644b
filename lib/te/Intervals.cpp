#include "Intervals.h"

#include <algorithm>
#include <bit>

namespace irc::te {
namespace {

__extension__ using Wide = __int128;

Interval spanning(std::initializer_list<Wide> values) {
  const auto [low, high] = std::minmax(values);
  if (low < INT64_MIN || high > INT64_MAX) return {};
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

}  // namespace

Interval rangeOf(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  const int bits = 8 * byteSize(dtype);
  if (bits == 64 || isFloat(dtype)) return {};
  if (isUnsigned(dtype)) return {0, (int64_t{1} << bits) - 1};
  return {-(int64_t{1} << (bits - 1)), (int64_t{1} << (bits - 1)) - 1};
}

Interval combine(Op op, Interval a, Interval b) {
  const Wide low = a.min;
  const Wide high = a.max;
  switch (op) {
    case Op::Add: return spanning({low + b.min, high + b.max});
    case Op::Sub: return spanning({low - b.max, high - b.min});
    case Op::Mul: return spanning({low * b.min, low * b.max, high * b.min, high * b.max});
    case Op::Min: return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max: return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::Div:
      if (b.min <= 0) return {};
      return spanning({a.min / b.min, a.min / b.max, a.max / b.min, a.max / b.max});
    case Op::FloorDiv:
      if (b.min <= 0) return {};
      return spanning(
          {divideDown(a.min, b.min), divideDown(a.min, b.max), divideDown(a.max, b.min), divideDown(a.max, b.max)});
    case Op::Mod:
    case Op::FloorMod:
      if (b.min <= 0) return {};
      if (a.min >= 0) return {0, std::min(a.max, b.max - 1)};
      return {op == Op::Mod ? 1 - b.max : 0, b.max - 1};
    case Op::ShiftRight:
      if (!b.within(0, 63)) return {};
      return spanning({a.min >> b.min, a.min >> b.max, a.max >> b.min, a.max >> b.max});
    case Op::And:
      if (a.min < 0 && b.min < 0) return {};
      return {0, std::min(a.min < 0 ? INT64_MAX : a.max, b.min < 0 ? INT64_MAX : b.max)};
    case Op::Or:
    case Op::Xor:
      if (a.min < 0 || b.min < 0) return {};
      return {0, static_cast<int64_t>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(a.max | b.max))) - 1)};
    default: return {};
  }
}

}  // namespace irc::te
