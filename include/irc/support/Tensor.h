#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/support/DType.h"
#include "irc/support/Extent.h"

namespace irc {

int64_t elementCount(const Shape& shape);
/// Row-major strides, in elements.
Shape denseStrides(const Shape& shape);
/// "(2, 3)".
std::string shapeText(const Shape& shape);

/// Dense row-major data. Copies share the data, so write only to a tensor that you have just made.
class Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;
  /// Zero-filled and 64-byte aligned.
  Tensor(DType dtype, Shape shape);
  /// Over memory at any alignment. `owner` keeps it alive; with none, the caller does.
  static Tensor view(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner = nullptr);
  /// Converts each value to `dtype`.
  static Tensor fromReals(DType dtype, Shape shape, std::span<const double> values);
  static Tensor fromIntegers(DType dtype, Shape shape, std::span<const int64_t> values);
  static Tensor scalar(DType dtype, double value);

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return elementCount(shape_); }
  size_t bytes() const { return static_cast<size_t>(size()) * byteSize(dtype_); }
  void* data() const { return data_; }
  template <typename T>
  std::span<T> elements() const {
    return {static_cast<T*>(data_), bytes() / sizeof(T)};
  }

  /// One element by its flat index, converted from any dtype.
  double real(int64_t index) const;
  int64_t integer(int64_t index) const;
  /// The same data under a shape of as many elements.
  Tensor reshaped(Shape shape) const;
  /// Same dtype, shape and bits.
  bool identical(const Tensor& other) const;

 private:
  bool defined_ = false;
  DType dtype_ = DType::F32;
  Shape shape_;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace irc
