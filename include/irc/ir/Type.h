#pragma once

#include <string>
#include <vector>

#include "irc/support/Tensor.h"

namespace irc {

/// A tensor type, or a tuple of types.
class Type {
 public:
  /// The empty tuple.
  Type() = default;
  Type(DType dtype, Shape shape) : tensor_(true), dtype_(dtype), shape_(std::move(shape)) {}
  static Type of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
  static Type tuple(std::vector<Type> fields);

  bool isTensor() const { return tensor_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// A negative `axis` counts from the end.
  int64_t dim(int axis) const { return shape_.at(axis < 0 ? axis + rank() : axis); }
  int64_t size() const { return elementCount(shape_); }
  const std::vector<Type>& fields() const { return fields_; }
  /// The tensor types inside, depth first.
  std::vector<Type> leaves() const;

  /// As in Relay text.
  std::string str() const;
  bool operator==(const Type& other) const;

 private:
  bool tensor_ = false;
  DType dtype_ = DType::F32;
  Shape shape_;
  std::vector<Type> fields_;
};

}  // namespace irc

template <>
struct fmt::formatter<irc::Type> : fmt::formatter<std::string_view> {
  auto format(const irc::Type& t, fmt::format_context& out) const {
    return fmt::formatter<std::string_view>::format(t.str(), out);
  }
};
