#include "irc/support/Compare.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace irc {
namespace {

double defaultRelative(DType dtype) {
  if (dtype == DType::F16) return 2e-3;
  if (dtype == DType::BF16) return 1.6e-2;
  return isFloat(dtype) ? 1e-4 : 0;
}

/// The largest magnitude that is at most `kSpread` times a small one. In normally distributed values that is the
/// largest of all, since a twentieth of them lie within 0.06 standard deviations of zero.
double largestTypicalMagnitude(const Tensor& tensor) {
  constexpr size_t kSmallShare = 20;
  constexpr double kSpread = 100;
  std::vector<double> magnitudes;
  for (int64_t i = 0, size = tensor.size(); i < size; ++i) {
    if (const double value = tensor.real(i); std::isfinite(value)) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  // Each counts once, because a mask or the zeros of a ReLU may be most of the tensor.
  std::ranges::sort(magnitudes);
  magnitudes.erase(std::unique(magnitudes.begin(), magnitudes.end()), magnitudes.end());
  return *std::prev(std::ranges::upper_bound(magnitudes, kSpread * magnitudes[magnitudes.size() / kSmallShare]));
}

/// The elements that are further apart than `absolute + relative * |want|`, and the worst of them.
std::string elementDifference(const Tensor& got, const Tensor& want, double relative, double absolute) {
  int64_t wrong = 0;
  int64_t worst = 0;
  double largest = 0;
  for (int64_t i = 0, size = want.size(); i < size; ++i) {
    const double apart = distance(got, want, i);
    if (apart == 0 || (std::isfinite(apart) && apart <= absolute + relative * std::abs(want.real(i)))) continue;
    ++wrong;
    if (apart <= largest) continue;
    largest = apart;
    worst = i;
  }
  if (wrong == 0) return {};
  return fmt::format("{} of {} values differ; the worst, at {}, is {} where {} is expected", wrong, want.size(),
                     shapeText(positionOf(worst, want.shape())), elementText(got, worst), elementText(want, worst));
}

std::string normDifference(const Tensor& got, const Tensor& want, double tolerance) {
  if (std::string notFinite = elementDifference(got, want, 0, HUGE_VAL); !notFinite.empty()) return notFinite;
  // The square of a large double needs a wider exponent.
  long double squaredError = 0;
  long double squaredSize = 0;
  for (int64_t i = 0, size = want.size(); i < size; ++i) {
    const long double value = want.real(i);
    if (!std::isfinite(value)) continue;
    const long double apart = distance(got, want, i);
    squaredError += apart * apart;
    squaredSize += value * value;
  }
  const double ratio = squaredError == 0 ? 0 : static_cast<double>(std::sqrt(squaredError / squaredSize));
  if (ratio <= tolerance) return {};
  return fmt::format("norm(got - want) / norm(want) is {:.3g}, above the tolerance of {}", ratio, tolerance);
}

}  // namespace

double distance(const Tensor& got, const Tensor& want, int64_t index) {
  const double a = got.real(index);
  const double b = want.real(index);
  // Distinct 64-bit integers can be the same double.
  if (!isFloat(want.dtype())) return got.integer(index) == want.integer(index) ? 0 : std::max(1.0, std::abs(a - b));
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : HUGE_VAL;
}

Shape positionOf(int64_t index, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
  return position;
}

std::string elementText(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::Bool) return tensor.integer(index) != 0 ? "True" : "False";
  if (dtype == DType::F64) return fmt::format("{}", tensor.real(index));
  if (isFloat(dtype)) return fmt::format("{}", static_cast<float>(tensor.real(index)));
  if (dtype == DType::U64) return std::to_string(static_cast<uint64_t>(tensor.integer(index)));
  return std::to_string(tensor.integer(index));
}

std::string difference(const Tensor& got, const Tensor& want, const Tolerance& tolerance) {
  // NumPy has no bfloat16, so files often hold its bits as uint16.
  if (got.dtype() == DType::BF16 && want.dtype() == DType::U16) {
    return difference(got, Tensor::view(DType::BF16, want.shape(), want.data()), tolerance);
  }
  if (got.dtype() != want.dtype() || got.shape() != want.shape()) {
    return fmt::format("it is {} {}, but {} {} is expected", got.dtype(), shapeText(got.shape()), want.dtype(),
                       shapeText(want.shape()));
  }
  if (tolerance.norm) return normDifference(got, want, *tolerance.norm);
  const double relative = tolerance.relative.value_or(defaultRelative(want.dtype()));
  if (tolerance.absolute || !isFloat(want.dtype())) {
    return elementDifference(got, want, relative, tolerance.absolute.value_or(0));
  }
  constexpr double kAbsolute = 1e-5;
  // Finding the typical magnitude takes a sort, which most comparisons can do without.
  if (elementDifference(got, want, relative, kAbsolute).empty()) return {};
  return elementDifference(got, want, relative, kAbsolute * std::max(largestTypicalMagnitude(want), 1.0));
}

}  // namespace irc
