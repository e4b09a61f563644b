#include "Lanes.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "te/Print.h"

namespace irc::interp {
namespace {

using te::Op;

[[noreturn]] void unsupported(Op op) {
  throw std::logic_error(fmt::format("the interpreter cannot apply {} here", te::opName(op)));
}

template <typename T>
T get(const Lane& lane) {
  if constexpr (std::is_same_v<T, float>) {
    return lane.f;
  } else if constexpr (std::is_same_v<T, double>) {
    return lane.d;
  } else {
    return static_cast<T>(lane.i);
  }
}

template <typename T>
void set(Lane& lane, T value) {
  if constexpr (std::is_same_v<T, float>) {
    lane.f = value;
  } else if constexpr (std::is_same_v<T, double>) {
    lane.d = value;
  } else {
    lane.i = static_cast<int64_t>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
  }
}

/// The operands and the result of one operation, whose operands are read as T.
template <typename T>
struct Row {
  const Lane* a;
  const Lane* b;
  Lane* out;
  int count;

  template <typename Function>
  void each(Function function) const {
    for (int n = 0, end = count; n < end; ++n) {
      if constexpr (std::is_invocable_v<Function, T>) {
        set(out[n], function(get<T>(a[n])));
      } else {
        set(out[n], function(get<T>(a[n]), get<T>(b[n])));
      }
    }
  }
};

/// Calls `function` with a zero of the type in which lanes of `dtype` are read.
template <typename Function>
void withLaneType(DType dtype, Function function) {
  if (dtype == DType::F32) return function(0.0F);
  if (dtype == DType::F64) return function(0.0);
  if (dtype == DType::U64) return function(uint64_t{0});
  return function(int64_t{0});
}

/// Calls `function` with a zero of the type in which a tensor holds `dtype`.
template <typename Function>
void withStoredType(DType dtype, Function function) {
  switch (dtype) {
    case DType::I8: return function(int8_t{0});
    case DType::I16: return function(int16_t{0});
    case DType::I32: return function(int32_t{0});
    case DType::Bool:
    case DType::U8: return function(uint8_t{0});
    case DType::F16:
    case DType::BF16:
    case DType::U16: return function(uint16_t{0});
    case DType::U32: return function(uint32_t{0});
    default: return withLaneType(dtype, function);
  }
}

/// Brings 64-bit results back into the range of `dtype`.
void wrap(DType dtype, Lane* out, int count) {
  const int spare = dtype == DType::Bool ? 63 : 64 - 8 * byteSize(dtype);
  if (spare == 0 || dtype == DType::F32) return;
  if (isSigned(dtype)) {
    for (int n = 0; n < count; ++n) out[n].i = (out[n].i << spare) >> spare;
  } else {
    for (int n = 0; n < count; ++n) out[n].i &= static_cast<int64_t>(UINT64_MAX >> spare);
  }
}

template <typename T>
T quotient(T x, T y, bool floored) {
  if (y == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (y == -1) return static_cast<T>(0 - static_cast<uint64_t>(x));
    if (floored && x % y != 0 && (x < 0) != (y < 0)) return x / y - 1;
  }
  return x / y;
}

/// Sums and products are taken unsigned, where overflow is defined.
template <typename T>
void integerOp(Op op, uint64_t width, const Row<T>& row) {
  using U = uint64_t;
  const bool floored = op == Op::FloorDiv || op == Op::FloorMod;
  switch (op) {
    case Op::Add: return row.each([](U x, U y) { return x + y; });
    case Op::Sub: return row.each([](U x, U y) { return x - y; });
    case Op::Mul: return row.each([](U x, U y) { return x * y; });
    case Op::Div:
    case Op::FloorDiv: return row.each([=](T x, T y) { return quotient(x, y, floored); });
    case Op::Mod:
    case Op::FloorMod: return row.each([=](T x, T y) { return U(x) - U(quotient(x, y, floored)) * U(y); });
    case Op::Min: return row.each([](T x, T y) { return x < y ? x : y; });
    case Op::Max: return row.each([](T x, T y) { return x > y ? x : y; });
    case Op::ShiftLeft: return row.each([=](U x, U by) { return by < width ? x << by : 0; });
    case Op::ShiftRight: return row.each([=](T x, U by) { return by < width ? x >> by : x >> 63 >> 1; });
    case Op::And: return row.each([](T x, T y) { return x & y; });
    case Op::Or: return row.each([](T x, T y) { return x | y; });
    case Op::Xor: return row.each([](T x, T y) { return x ^ y; });
    case Op::Neg: return row.each([](U x) { return 0 - x; });
    case Op::Abs: return row.each([](T x) { return x > 0 ? U(x) : 0 - U(x); });
    case Op::Not: return row.each([](T x) { return ~x; });
    default: unsupported(op);
  }
}

/// Math functions are taken in float64, so that their float32 results are as good as rounding allows.
template <typename T>
void floatOp(Op op, const Row<T>& row) {
  switch (op) {
    case Op::Add: return row.each([](T x, T y) { return x + y; });
    case Op::Sub: return row.each([](T x, T y) { return x - y; });
    case Op::Mul: return row.each([](T x, T y) { return x * y; });
    case Op::Div: return row.each([](T x, T y) { return x / y; });
    case Op::Mod: return row.each([](T x, T y) { return std::fmod(x, y); });
    case Op::FloorDiv: return row.each([](T x, T y) { return std::floor(x / y); });
    case Op::FloorMod: return row.each([](T x, T y) { return x - std::floor(x / y) * y; });
    case Op::Min: return row.each([](T x, T y) { return x < y || std::isnan(x) ? x : y; });
    case Op::Max: return row.each([](T x, T y) { return x > y || std::isnan(x) ? x : y; });
    case Op::Pow: return row.each([](double x, double y) { return T(std::pow(x, y)); });
    case Op::Neg: return row.each([](T x) { return -x; });
    case Op::Abs: return row.each([](T x) { return std::abs(x); });
    case Op::Sqrt: return row.each([](T x) { return std::sqrt(x); });
    case Op::Exp: return row.each([](double x) { return T(std::exp(x)); });
    case Op::Log: return row.each([](double x) { return T(std::log(x)); });
    case Op::Erf: return row.each([](double x) { return T(std::erf(x)); });
    case Op::Tanh: return row.each([](double x) { return T(std::tanh(x)); });
    case Op::Sigmoid: return row.each([](double x) { return T(1 / (1 + std::exp(-x))); });
    case Op::Sin: return row.each([](double x) { return T(std::sin(x)); });
    case Op::Cos: return row.each([](double x) { return T(std::cos(x)); });
    case Op::Floor: return row.each([](T x) { return std::floor(x); });
    case Op::Ceil: return row.each([](T x) { return std::ceil(x); });
    case Op::Trunc: return row.each([](T x) { return std::trunc(x); });
    case Op::Round: return row.each([](T x) { return std::round(x); });
    case Op::RoundEven: return row.each([](T x) { return std::nearbyint(x); });
    default: unsupported(op);
  }
}

template <typename T>
void applyAs(Op op, DType dtype, const Row<T>& row) {
  switch (op) {
    case Op::Eq: return row.each([](T x, T y) { return x == y; });
    case Op::Ne: return row.each([](T x, T y) { return x != y; });
    case Op::Lt: return row.each([](T x, T y) { return x < y; });
    case Op::Le: return row.each([](T x, T y) { return x <= y; });
    default: break;
  }
  if constexpr (std::is_floating_point_v<T>) {
    floatOp(op, row);
  } else {
    integerOp(op, 8 * byteSize(dtype), row);
    wrap(dtype, row.out, row.count);
  }
}

void saturate(DType to, const Row<double>& row) {
  const int bits = 8 * byteSize(to) - (isSigned(to) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  const uint64_t highest = UINT64_MAX >> (64 - bits);
  const uint64_t lowest = isSigned(to) ? ~highest : 0;
  row.each([=](double x) -> uint64_t {
    if (std::isnan(x)) return 0;
    if (x >= limit) return highest;
    if (x <= static_cast<double>(static_cast<int64_t>(lowest))) return lowest;
    return x < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x)) : static_cast<uint64_t>(x);
  });
}

template <typename T>
void convertAs(DType to, const Row<T>& row) {
  if (to == DType::Bool) return row.each([](T x) { return x != 0; });
  if (to == DType::F32) return row.each([](T x) { return static_cast<float>(x); });
  if (isHalf(to)) return row.each([=](T x) { return halfBits(to, static_cast<double>(x)); });
  if (to == DType::F64 || std::is_floating_point_v<T>) {
    row.each([](T x) { return static_cast<double>(x); });
    if (to != DType::F64) saturate(to, {row.out, nullptr, row.out, row.count});
    return;
  }
  row.each([](T x) { return x; });
  wrap(to, row.out, row.count);
}

}  // namespace

Lane constantLane(const te::Expr& constant) {
  Lane lane;
  if (!isFloat(constant.dtype())) {
    lane.i = constant.integer();
    return lane;
  }
  lane.d = constant.real();
  convert(DType::F64, constant.dtype(), &lane, &lane, 1);
  return lane;
}

void apply(Op op, DType dtype, const Lane* a, const Lane* b, Lane* out, int count) {
  withLaneType(dtype, [&]<typename T>(T) { applyAs<T>(op, dtype, {a, b, out, count}); });
}

void convert(DType from, DType to, const Lane* a, Lane* out, int count) {
  if (isHalf(from)) {
    Row<uint16_t>{a, nullptr, out, count}.each([=](uint16_t bits) { return halfValue(from, bits); });
    a = out;
    from = DType::F32;
  }
  withLaneType(from, [&]<typename T>(T) { convertAs<T>(to, {a, nullptr, out, count}); });
}

void reinterpret(DType from, DType to, const Lane* a, Lane* out, int count) {
  for (int n = 0; n < count; ++n) {
    int64_t bits = 0;
    if (from == DType::F32) {
      bits = std::bit_cast<uint32_t>(a[n].f);
    } else {
      bits = from == DType::F64 ? std::bit_cast<int64_t>(a[n].d) : a[n].i;
    }
    if (to == DType::F32) {
      out[n].f = std::bit_cast<float>(static_cast<uint32_t>(bits));
    } else if (to == DType::F64) {
      out[n].d = std::bit_cast<double>(bits);
    } else {
      out[n].i = bits;
    }
  }
  wrap(to, out, count);
}

void load(const Tensor& tensor, int64_t base, const Lane* offsets, Lane* out, int count) {
  const auto size = static_cast<uint64_t>(tensor.size());
  const auto* data = static_cast<const char*>(tensor.data());
  withStoredType(tensor.dtype(), [=]<typename T>(T) {
    for (int n = 0; n < count; ++n) {
      const uint64_t offset = static_cast<uint64_t>(base) + static_cast<uint64_t>(offsets[n].i);
      T value = 0;
      if (offset < size) std::memcpy(&value, data + offset * sizeof(T), sizeof(T));
      set(out[n], value);
    }
  });
}

void store(const Lane* a, int count, const Tensor& tensor, int64_t offset) {
  withStoredType(tensor.dtype(), [&]<typename T>(T) {
    T* data = static_cast<T*>(tensor.data()) + offset;
    for (int n = 0; n < count; ++n) data[n] = get<T>(a[n]);
  });
}

}  // namespace irc::interp
