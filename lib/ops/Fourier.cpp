#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>

#include "Families.h"
#include "Formulas.h"
#include "Support.h"

// A complex number is its two parts along a last axis. A short transform is one matrix product, and a long one is made
// of short ones, so all of the arithmetic runs in the tiles of a contraction.
namespace irc::ops {
namespace {

using Complex = std::complex<double>;

/// Up to this length, one product is faster than two smaller ones with a transpose between them.
constexpr int64_t kLongestDirect = 256;
constexpr int64_t kLongestTransform = int64_t{1} << 22;

/// `exp(-2 pi i k / n)`, exact on the axes. So the imaginary parts that a real signal lacks are zeros, not noise.
Complex rootOfUnity(int64_t k, int64_t n) {
  k %= n;
  const int64_t quarters = 4 * k / n;
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  Complex root(std::cos(angle), -std::sin(angle));
  for (int64_t turn = 0; turn < quarters; ++turn) root = {root.imag(), -root.real()};
  return root;
}

/// A constant of `shape` and one more axis, from the number at each row-major position.
Term complexTable(const Term& like, const Shape& shape, const std::function<Complex(int64_t)>& at) {
  std::vector<double> parts;
  for (int64_t i = 0, count = elementCount(shape); i < count; ++i) {
    const Complex value = at(i);
    parts.insert(parts.end(), {value.real(), value.imag()});
  }
  return {like.builder(), like.builder().constant(Tensor::fromReals(like.dtype(), joined(shape, {2}), parts))};
}

/// `a` may be real.
Term times(const Term& a, const Term& b) {
  if (a.dim(-1) == 1) return a * b;
  const Term re = pick(a, -1, 0), im = pick(a, -1, 1);
  return stack({re * pick(b, -1, 0) - im * pick(b, -1, 1), re * pick(b, -1, 1) + im * pick(b, -1, 0)}, -1);
}

Term conjugate(const Term& x) {
  return x.dim(-1) == 1 ? x : x * complexTable(x, {}, [](int64_t) { return Complex(1, -1); });
}

/// `(rows, n, parts)` with zeros after its elements, or without its last ones.
Term withLength(const Term& x, int64_t n) {
  Term cut = x.slice(1, 0, minimum(x.extent(1), n));
  if (cut.extent(1) == n) return cut;
  const Attr::List widths{Ints{0, 0}, Extents{0, n - cut.extent(1)}, Ints{0, 0}};
  return call("nn.pad", {cut, x.scalar(0)}, {{"pad_width", widths}}).reshape({x.extent(0), n, x.dim(2)});
}

/// The first `bins` of the forward transform of `(rows, n, parts)`.
Term transform(const Term& x, int64_t bins);

Term transformDirectly(const Term& x, int64_t bins) {
  const int64_t n = x.dim(1), parts = x.dim(2);
  const Term matrix = complexTable(x, {n, parts, bins}, [&](int64_t at) {
    const Complex root = rootOfUnity(at / (parts * bins) * (at % bins), n);
    return at / bins % parts == 0 ? root : Complex(-root.imag(), root.real());
  });
  return matmul(x.reshape({x.extent(0), n * parts}), matrix.reshape({n * parts, bins * 2}))
      .reshape({x.extent(0), bins, 2});
}

/// Cooley and Tukey's step, for a length of `first` times `second`.
Term transformByFactors(const Term& x, int64_t first, int64_t second, int64_t bins) {
  const Extent rows = x.extent(0);
  const Term columns = transpose(x.reshape({rows, first, second, x.dim(2)}), {0, 2, 1, 3});
  const Term inner = transform(columns.reshape({rows * second, first, x.dim(2)}), first);
  const Term twiddles = complexTable(
      x, {second, first}, [&](int64_t at) { return rootOfUnity(at / first * (at % first), first * second); });
  const Term turned = transpose(times(inner.reshape({rows, second, first, 2}), twiddles), {0, 2, 1, 3});
  const int64_t needed = (bins + first - 1) / first;
  const Term outer = transform(turned.reshape({rows * first, second, 2}), needed).reshape({rows, first, needed, 2});
  return transpose(outer, {0, 2, 1, 3}).reshape({rows, needed * first, 2}).slice(1, 0, bins);
}

/// Bluestein's algorithm, for a prime length: a convolution with a chirp, by transforms of a power of two.
Term transformByChirp(const Term& x, int64_t bins) {
  const int64_t n = x.dim(1);
  const auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  const auto chirp = [&](int64_t k) { return rootOfUnity(k * k, 2 * n); };
  const Term filter = complexTable(x, {1, length}, [&](int64_t k) {
    const int64_t distance = std::min(k, length - k);
    return distance < n ? std::conj(chirp(distance)) / static_cast<double>(length) : Complex();
  });
  const Term signal = withLength(times(x, complexTable(x, {n}, chirp)), length);
  const Term product = times(transform(signal, length), transform(filter, length));
  return times(conjugate(transform(conjugate(product), bins)), complexTable(x, {bins}, chirp));
}

Term transform(const Term& x, int64_t bins) {
  const int64_t n = x.dim(1);
  if (n <= kLongestDirect) return transformDirectly(x, bins);
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return factor == 1 ? transformByChirp(x, bins) : transformByFactors(x, n / factor, factor, bins);
}

/// The whole spectrum of a real signal of `n` elements, from its first half.
Term mirrored(const Term& half, int64_t n) {
  Term front = withLength(half, n / 2 + 1);
  if (n < 3) return front;
  return concatenate({front, conjugate(front.slice(1, 1, (n + 1) / 2).call("reverse", {{"axis", 1}}))}, 1);
}

int64_t lengthOf(const Call& c) { return integerIn(c, "length", 1, kLongestTransform); }

Type inferDft(const Call& c) {
  requireDType(c, 0, kFloats);
  const Type& data = requireMinRank(c, 0, 2);
  if (data.dim(-1) != 1 && data.dim(-1) != 2)
    throw c.error("the last axis of {} must hold a real part, and perhaps an imaginary one", data);
  if (axisOf(c) == data.rank() - 1) throw c.error("axis {} of {} holds the parts of a number", axisOf(c), data);
  const bool isInverse = c.attr("inverse").flag(), isOneSided = c.attr("onesided").flag();
  Extents shape = replaced(data.extents(), axisOf(c), isOneSided && !isInverse ? lengthOf(c) / 2 + 1 : lengthOf(c));
  shape.back() = isOneSided && isInverse ? 1 : 2;
  return {data.dtype(), shape};
}

Value expandDft(Builder& b, const Call& c) {
  const int axis = axisOf(c);
  const int64_t n = lengthOf(c), bins = c.result().dim(axis), parts = c.result().dim(-1);
  const Term moved = moveAxis(widened(Term(b, c[0])), axis, -2);
  const Extents others = moved.extents(0, moved.rank() - 2);
  const Term x = moved.reshape({others.product(), moved.extent(-2), moved.dim(-1)});
  Term y;
  if (c.attr("inverse").flag()) {
    const Term spectrum = c.attr("onesided").flag() ? mirrored(x, n) : withLength(x, n);
    y = conjugate(transform(conjugate(spectrum), n).slice(2, 0, parts)) / static_cast<double>(n);
  } else {
    y = transform(withLength(x, n), bins);
  }
  return moveAxis(y.reshape(chained(others, {bins, parts})), -2, axis).cast(c.result().dtype());
}

Type inferFrames(const Call& c) {
  const int axis = axisOf(c);
  const Extent length = c.type(0).extent(axis);
  const int64_t size = integerIn(c, "size", 1);
  c.require(Condition::atMost(size, length), "axis {} of {} is shorter than a frame of {}", axis, c.type(0), size);
  Extents shape = replaced(c.type(0).extents(), axis, size);
  shape.insert(shape.begin() + axis, floorDiv(length - size, integerIn(c, "stride", 1)) + 1);
  return {c.type(0).dtype(), shape};
}

Expr computeFrames(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Extent length = c.type(0).extent(axis);
  Expr position = i[axis] * c.attr("stride").integer() + i[axis + 1];
  if (!liesWithin(position, 0, length)) position = te::clamp(position, 0, length - 1);
  return c.input(0)(joined(joined(slice(i, 0, axis), {position}), slice(i, axis + 2)));
}

}  // namespace

void defineFourier(Registry& ops) {
  define(ops, {.name = "frames",
               .summary = "Replaces `axis` by two: the runs of `size` elements that start `stride` apart, and their "
                          "elements. A `dft` of them is a short-time transform.",
               .inputs = {"data"},
               .attrs = {{"size", Kind::Int}, {"stride", Kind::Int, 1}, {"axis", Kind::Int, -1}},
               .infer = inferFrames,
               .compute = computeFrames});
  define(ops, {.name = "dft",
               .summary =
                   "The discrete Fourier transform along `axis`, which is first cut or filled with zeros to `length`. "
                   "The last axis holds a real part, and perhaps an imaginary one. With `onesided` the spectrum has "
                   "only its first `length / 2 + 1` bins, and the `inverse` is real.",
               .inputs = {"data"},
               .attrs = {{"length", Kind::Int},
                         {"axis", Kind::Int, -2},
                         {"inverse", Kind::Bool, false},
                         {"onesided", Kind::Bool, false}},
               .infer = inferDft,
               .expand = expandDft,
               .isInline = true});
}

}  // namespace irc::ops
