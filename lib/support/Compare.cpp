#include "irc/support/Compare.h"

#include <algorithm>
#include <cmath>

namespace irc {
namespace {

double defaultRelative(DType dtype) {
  if (dtype == DType::F16) return 2e-3;
  if (dtype == DType::BF16) return 1.6e-2;
  return isFloat(dtype) ? 1e-4 : 0;
}

double defaultAbsolute(const Tensor& want) {
  if (!isFloat(want.dtype())) return 0;
  double largest = 1;
  for (int64_t i = 0, size = want.size(); i < size; ++i) {
    if (const double value = want.real(i); std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return 1e-5 * largest;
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
  const double relative = tolerance.relative.value_or(defaultRelative(want.dtype()));
  const double absolute = tolerance.absolute ? *tolerance.absolute : defaultAbsolute(want);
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

}  // namespace irc
