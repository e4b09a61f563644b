#include "irc/support/Tensor.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "Limits.h"

namespace irc {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;

size_t roundUp(size_t value, size_t step) { return (value + step - 1) / step * step; }

/// Zeroed memory, or null. Large blocks start on a huge page, which spares kernels that stream them most TLB misses.
std::shared_ptr<void> allocate(size_t bytes) {
  if (bytes < kHugePage) {
    const size_t size = roundUp(std::max<size_t>(bytes, 1), kAlignment);
    void* memory = std::aligned_alloc(kAlignment, size);
    if (!memory) return nullptr;
    return {std::memset(memory, 0, size), std::free};
  }
  const size_t size = bytes + kHugePage;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  void* start = mapping;
  size_t space = size;
  std::align(kHugePage, bytes, start, space);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [mapping, size](void*) { munmap(mapping, size); }};
}

/// Calls `use` with a value of the C++ type that stores `dtype`; 16-bit floats are stored as their bits.
template <typename Use>
auto withStorage(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::I8: return use(int8_t{});
    case DType::I16: return use(int16_t{});
    case DType::I32: return use(int32_t{});
    case DType::I64: return use(int64_t{});
    case DType::Bool:
    case DType::U8: return use(uint8_t{});
    case DType::F16:
    case DType::BF16:
    case DType::U16: return use(uint16_t{});
    case DType::U32: return use(uint32_t{});
    case DType::U64: return use(uint64_t{});
    case DType::F32: return use(float{});
    default: return use(double{});
  }
}

/// A cast with no undefined case: a real saturates at an integer type's ends, and NaN gives 0.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Range = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Range::min())) return Range::min();
    if (value >= static_cast<From>(Range::max())) return Range::max();
  }
  return static_cast<To>(value);
}

template <typename From>
Tensor converted(DType dtype, Shape shape, std::span<const From> values) {
  Tensor tensor(dtype, std::move(shape));
  if (tensor.size() != static_cast<int64_t>(values.size())) {
    throw error({}, "a tensor of shape {} needs {} values, not {}", shapeText(tensor.shape()), tensor.size(),
                values.size());
  }
  withStorage(dtype, [&]<typename T>(T) {
    std::transform(values.begin(), values.end(), static_cast<T*>(tensor.data()), [dtype](From value) {
      if (dtype == DType::Bool) return static_cast<T>(value != 0);
      if (isHalf(dtype)) return static_cast<T>(halfBits(dtype, static_cast<double>(value)));
      return convert<T>(value);
    });
  });
  return tensor;
}

template <typename To>
To element(const Tensor& tensor, int64_t index) {
  return withStorage(tensor.dtype(), [&]<typename T>(T value) {
    std::memcpy(&value, static_cast<const char*>(tensor.data()) + index * sizeof(T), sizeof(T));
    if (isHalf(tensor.dtype())) return convert<To>(halfValue(tensor.dtype(), static_cast<uint16_t>(value)));
    return convert<To>(value);
  });
}

}  // namespace

int64_t elementCount(const Shape& shape) {
  // Operators may ask before the shape has been checked; an overflow then gives a count that no limit allows.
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) count = INT64_MAX;
  }
  return count;
}

Shape denseStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

std::string shapeText(const Shape& shape) { return fmt::format("({})", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, Shape shape) : defined_(true), dtype_(dtype), shape_(std::move(shape)) {
  checkShape(dtype_, shape_, {});
  std::shared_ptr<void> memory = allocate(bytes());
  if (!memory) {
    throw error({}, "out of memory: a {} tensor of shape {} needs {} bytes", dtype_, shapeText(shape_), bytes());
  }
  data_ = memory.get();
  owner_ = std::move(memory);
}

Tensor Tensor::view(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner) {
  checkShape(dtype, shape, {});
  Tensor tensor;
  tensor.defined_ = true;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::fromReals(DType dtype, Shape shape, std::span<const double> values) {
  return converted(dtype, std::move(shape), values);
}

Tensor Tensor::fromIntegers(DType dtype, Shape shape, std::span<const int64_t> values) {
  return converted(dtype, std::move(shape), values);
}

Tensor Tensor::scalar(DType dtype, double value) { return fromReals(dtype, {}, {&value, 1}); }

double Tensor::real(int64_t index) const { return element<double>(*this, index); }

int64_t Tensor::integer(int64_t index) const { return element<int64_t>(*this, index); }

Tensor Tensor::reshaped(Shape shape) const {
  if (elementCount(shape) != size()) {
    throw error({}, "cannot view a tensor of shape {} as {}", shapeText(shape_), shapeText(shape));
  }
  return view(dtype_, std::move(shape), data_, owner_);
}

bool Tensor::identical(const Tensor& other) const {
  if (defined_ != other.defined_ || dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  return data_ == other.data_ || bytes() == 0 || std::memcmp(data_, other.data_, bytes()) == 0;
}

}  // namespace irc
