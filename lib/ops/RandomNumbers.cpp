#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "Families.h"
#include "Support.h"
#include "ir/CallNumber.h"

// Random numbers are a hash of a key and a position, so threads may compute them in any order.
namespace irc::ops {
namespace {

using te::Op;
using Words = std::array<Expr, 2>;

constexpr int kWordBits = 32;

Words wordsOf(const Expr& x) {
  const Expr bits = te::cast(DType::U64, x);
  return {te::cast(DType::U32, bits), te::cast(DType::U32, bits >> kWordBits)};
}

Expr joinedWords(const Words& words) {
  return te::cast(DType::U64, words[0]) || (te::cast(DType::U64, words[1]) << kWordBits);
}

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". It needs no wide
/// multiplication, so it runs in vectors of 32-bit lanes.
Words threefry(const Expr& key, const Expr& counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int64_t kParity = 0x1BD11BDA;
  constexpr int kRounds = 20;
  const auto [low, high] = wordsOf(key);
  const std::array keys{low, high, te::binary(Op::Xor, te::apply(Op::Xor, low, high), kParity)};
  auto [a, b] = wordsOf(counter);
  a = a + low;
  b = b + high;
  for (int round = 0; round < kRounds; ++round) {
    const int by = kRotations[round % kRotations.size()];
    a = a + b;
    b = te::apply(Op::Xor, (b << by) || (b >> (kWordBits - by)), a);
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    a = a + keys[injection % 3];
    b = b + (keys[(injection + 1) % 3] + injection);
  }
  return {a, b};
}

/// A number from 0 up to 1, made of the highest `digits` bits of `bits`.
Expr fraction(const Expr& bits, int digits, DType dtype) {
  const Expr kept = bits >> (static_cast<int>(byteSize(bits.dtype())) * 8 - digits);
  return te::cast(dtype, te::cast(bitsDType(dtype), kept)) * std::ldexp(1.0, -digits);
}

constexpr int digitsOf(DType dtype) {
  return dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
}

void requireKey(const Call& c) {
  if (c.type(0) != Type(DType::U64, {})) throw c.error("key must be a uint64 scalar, but is {}", c.type(0));
}

Type inferDraw(const Call& c) {
  requireKey(c);
  return {dtypeIn(c, "dtype", kFloats, DType::F32), extentsIn(c, "shape", 0)};
}

Words bitsAt(const Call& c, const Exprs& i) {
  return threefry(scalarInput(c, 0), te::flatten(i, c.result().extents()));
}

Expr computeUniform(const Call& c, const Exprs& i) {
  const DType dtype = c.result().dtype();
  const Words bits = bitsAt(c, i);
  // No more digits than the dtype holds, or the largest numbers would round up to 1.
  return te::cast(dtype,
                  fraction(dtype == DType::F64 ? joinedWords(bits) : bits[0], digitsOf(dtype), workingDType(dtype)));
}

/// Box and Muller's transform.
Expr computeNormal(const Call& c, const Exprs& i) {
  const DType working = workingDType(c.result().dtype());
  const int digits = std::min(digitsOf(working), kWordBits);
  const Words bits = bitsAt(c, i);
  const Expr radius = te::apply(Op::Sqrt, -2 * te::apply(Op::Log, 1 - fraction(bits[0], digits, working)));
  const Expr angle = (fraction(bits[1], digits, working) - 0.5) * (2 * std::numbers::pi);
  return te::cast(c.result().dtype(), radius * te::apply(Op::Cos, angle));
}

}  // namespace

void defineRandomNumbers(Registry& ops) {
  define(ops, {.name = "random.call_number",
               .summary = "How many calls of the compiled model came before this one, as a uint64 scalar. A key that "
                          "is made from it gives new numbers in each call. The interpreter always gives 0.",
               .infer = [](const Call&) { return Type(DType::U64, {}); },
               .external = [](const Call&) { return CallNumber(); }});
  define(ops, {.name = "random.threefry",
               .summary = "The uint64 hash Threefry-2x32 of each `counter` under the uint64 scalar `key`. It makes "
                          "independent keys from one.",
               .inputs = {"key", "counter"},
               .infer =
                   [](const Call& c) {
                     requireKey(c);
                     return Type(DType::U64, requireDType(c, 1, kIntegers).extents());
                   },
               .compute = [](const Call& c,
                             const Exprs& i) { return joinedWords(threefry(scalarInput(c, 0), c.input(1)(i))); }});
  const std::vector<AttrDef> attrs{{"shape", Kind::Ints}, {"dtype", Kind::DType, ""}};
  define(ops, {.name = "random.uniform",
               .summary = "Numbers from 0 up to 1 that the uint64 scalar `key` decides; float32 unless `dtype` says "
                          "otherwise.",
               .inputs = {"key"},
               .attrs = attrs,
               .infer = inferDraw,
               .compute = computeUniform});
  define(ops, {.name = "random.normal",
               .summary = "Normal numbers of mean 0 and variance 1 that the uint64 scalar `key` decides; float32 "
                          "unless `dtype` says otherwise.",
               .inputs = {"key"},
               .attrs = attrs,
               .infer = inferDraw,
               .compute = computeNormal});
}

}  // namespace irc::ops
