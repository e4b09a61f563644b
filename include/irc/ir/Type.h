#pragma once

#include <string>
#include <vector>

#include "irc/support/Tensor.h"

namespace irc {

/// A tensor type, or a tuple of types. `shape`, `dim` and `size` throw `OpenExtent` where theirs is open.
class Type {
 public:
  /// The empty tuple.
  Type() = default;
  Type(DType dtype, Extents extents);
  static Type of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
  static Type tuple(std::vector<Type> fields);

  bool isTensor() const { return tensor_; }
  DType dtype() const { return dtype_; }
  /// Whether any extent in it is open.
  bool isOpen() const;
  int rank() const { return static_cast<int>(shape_.size()); }
  Extents extents() const { return open_.empty() ? Extents(shape_) : open_; }
  /// A negative `axis` counts from the end.
  Extent extent(int axis) const;
  Extent count() const { return open_.empty() ? Extent(elementCount(shape_)) : open_.product(); }
  const Shape& shape() const;
  int64_t dim(int axis) const { return extent(axis).value(); }
  int64_t size() const { return count().value(); }
  const std::vector<Type>& fields() const { return fields_; }
  /// The tensor types inside, depth first.
  std::vector<Type> leaves() const;
  Type with(const ExtentValues& values) const;

  /// As in Relay text.
  std::string str() const;
  bool operator==(const Type& other) const;

 private:
  bool tensor_ = false;
  DType dtype_ = DType::F32;
  /// Typical values, if `open_` has the extents.
  Shape shape_;
  Extents open_;
  std::vector<Type> fields_;
};

}  // namespace irc

template <>
struct fmt::formatter<irc::Type> : fmt::formatter<std::string_view> {
  auto format(const irc::Type& t, fmt::format_context& out) const {
    return fmt::formatter<std::string_view>::format(t.str(), out);
  }
};
