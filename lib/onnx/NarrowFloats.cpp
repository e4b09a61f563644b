#include "NarrowFloats.h"

#include <cmath>
#include <limits>
#include <vector>

namespace irc::onnx {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

int signBitOf(Narrow narrow) { return 1 << (narrow.bits - 1); }

double valueOf(int code, Narrow narrow) {
  const FloatFormat& format = *narrow.format;
  if (format.specials == FloatFormat::PowersOfTwo)
    return code > format.largest ? kNan : std::ldexp(1, code - format.bias);
  if (format.specials == FloatFormat::NanForMinusZero && code == signBitOf(narrow)) return kNan;
  const int size = code % signBitOf(narrow);
  const int one = 1 << format.mantissaBits;
  const int exponent = size / one;
  double value = std::ldexp(exponent == 0 ? size : one + size % one,
                            (exponent == 0 ? 1 : exponent) - format.bias - format.mantissaBits);
  if (size > format.largest) {
    const bool isInfinite = format.specials == FloatFormat::Ieee && size == format.largest + 1;
    value = isInfinite ? std::numeric_limits<double>::infinity() : kNan;
  }
  return code == size ? value : -value;
}

/// A float32 or float64, and the integer of its magnitude's bits.
struct WideFloat {
  explicit WideFloat(const Term& x)
      : isDouble(x.dtype() == DType::F64 || (!isFloat(x.dtype()) && byteSize(x.dtype()) > 2)),
        value(x.cast(isDouble ? DType::F64 : DType::F32)),
        mantissaBits(isDouble ? 52 : 23),
        bias(isDouble ? 1023 : 127),
        magnitude(bitsOf(value.call("abs"))) {}

  Term bitsOf(const Term& x) const { return x.call("reinterpret", {{"dtype", isDouble ? DType::I64 : DType::I32}}); }

  bool isDouble;
  Term value;
  int mantissaBits;
  int bias;
  Term magnitude;
};

Term shiftedRight(const Term& x, int bits) { return call("right_shift", {x, x.scalar(bits)}); }

Term encodedPowerOfTwo(const WideFloat& x, const FloatFormat& format, bool saturates, std::string_view rounding) {
  const double unit = std::ldexp(1, x.mantissaBits);
  const double carry = rounding == "up" ? unit - 1 : rounding == "nearest" ? unit / 2 : 0;
  const Term code = shiftedRight(x.magnitude + carry, x.mantissaBits) - (x.bias - format.bias);
  const Term nan = code.scalar(format.largest + 1);
  const Term inRange = where(code > format.largest, saturates ? code.scalar(format.largest) : nan,
                             call("maximum", {code, code.scalar(0)}));
  return where(x.value.call("isnan"), nan, inRange);
}

Term encodedNumber(const WideFloat& x, Narrow narrow, bool saturates) {
  const FloatFormat& format = *narrow.format;
  const int dropped = x.mantissaBits - format.mantissaBits;
  // Just under half a step is added, and the lowest bit that stays decides a tie. A carry goes on into the exponent.
  const Term isOdd = call("bitwise_and", {shiftedRight(x.magnitude, dropped), x.magnitude.scalar(1)});
  const Term normal = shiftedRight(x.magnitude + isOdd + (std::ldexp(1, dropped - 1) - 1), dropped) -
                      std::ldexp(x.bias - format.bias, format.mantissaBits);
  const Term size = x.value.call("abs");
  const Term subnormal = (size * std::ldexp(1, format.bias - 1 + format.mantissaBits))
                             .call("round", {{"rounding", "TOEVEN"}})
                             .cast(normal.dtype());
  Term code = where(size < std::ldexp(1, 1 - format.bias), subnormal, normal);

  // The code after the largest is infinity or NaN. A format that has neither always saturates, and takes NaN for -0.
  const int signBit = signBitOf(narrow);
  const bool hasMinusZero = format.specials != FloatFormat::NanForMinusZero;
  const bool isFinite = hasMinusZero && format.largest + 1 == signBit;
  code = call("minimum", {code, code.scalar(format.largest + (saturates || isFinite ? 0 : 1))});
  const int nan = format.specials == FloatFormat::Ieee ? signBit - 2
                  : isFinite || !hasMinusZero          ? signBit
                                                       : signBit - 1;
  code = where(x.value.call("isnan"), code.scalar(nan), code);
  Term isNegative = x.bitsOf(x.value) < 0;
  if (!hasMinusZero) isNegative = call("logical_and", {isNegative, code > 0});
  return where(isNegative, call("bitwise_or", {code, code.scalar(signBit)}), code);
}

}  // namespace

Term decodedFloats(const Term& codes, Narrow narrow) {
  std::vector<double> values;
  for (int code = 0; code < 1 << narrow.bits; ++code) values.push_back(valueOf(code, narrow));
  Builder& builder = codes.builder();
  return call("take",
              {{builder, builder.constant(Tensor::fromReals(DType::F32, {std::ssize(values)}, values))}, codes});
}

Term encodedFloats(const Term& x, Narrow narrow, bool saturates, std::string_view rounding) {
  const WideFloat wide(x);
  const Term codes = narrow.format->specials == FloatFormat::PowersOfTwo
                         ? encodedPowerOfTwo(wide, *narrow.format, saturates, rounding)
                         : encodedNumber(wide, narrow, saturates);
  return codes.cast(DType::U8);
}

}  // namespace irc::onnx
