#include "irc/ir/Type.h"

#include <algorithm>
#include <utility>

namespace irc {
namespace {

void appendLeaves(const Type& type, std::vector<Type>& leaves) {
  if (type.isTensor()) leaves.push_back(type);
  for (const Type& field : type.fields()) appendLeaves(field, leaves);
}

}  // namespace

Type::Type(DType dtype, Extents extents) : tensor_(true), dtype_(dtype), shape_(extents.typical()) {
  if (extents.isOpen()) open_ = std::move(extents);
}

bool Type::isOpen() const { return !open_.empty() || std::ranges::any_of(fields_, &Type::isOpen); }

Extent Type::extent(int axis) const {
  const size_t position = axis < 0 ? axis + rank() : axis;
  return open_.empty() ? Extent(shape_.at(position)) : open_.at(position);
}

const Shape& Type::shape() const {
  for (const Extent& each : open_) each.value();
  return shape_;
}

Type Type::with(const ExtentValues& values) const {
  if (tensor_) return open_.empty() ? *this : Type(dtype_, open_.with(values));
  Type result = *this;
  for (Type& field : result.fields_) field = field.with(values);
  return result;
}

Type Type::tuple(std::vector<Type> fields) {
  Type type;
  type.fields_ = std::move(fields);
  return type;
}

std::vector<Type> Type::leaves() const {
  std::vector<Type> found;
  appendLeaves(*this, found);
  return found;
}

std::string Type::str() const {
  if (tensor_) {
    return shape_.empty() ? std::string(dtypeName(dtype_)) : fmt::format("Tensor[{}, {}]", extents().str(), dtype_);
  }
  std::string text = "(";
  for (const Type& field : fields_) text += (text.size() > 1 ? ", " : "") + field.str();
  return text + (fields_.size() == 1 ? ",)" : ")");
}

bool Type::operator==(const Type& other) const {
  if (tensor_ != other.tensor_) return false;
  if (!tensor_) return fields_ == other.fields_;
  return dtype_ == other.dtype_ && open_ == other.open_ && (!open_.empty() || shape_ == other.shape_);
}

}  // namespace irc
