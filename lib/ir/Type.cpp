#include "irc/ir/Type.h"

#include <utility>

namespace irc {
namespace {

void appendLeaves(const Type& type, std::vector<Type>& leaves) {
  if (type.isTensor()) leaves.push_back(type);
  for (const Type& field : type.fields()) appendLeaves(field, leaves);
}

}  // namespace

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
    return shape_.empty() ? std::string(dtypeName(dtype_)) : fmt::format("Tensor[{}, {}]", shapeText(shape_), dtype_);
  }
  std::string text = "(";
  for (const Type& field : fields_) text += (text.size() > 1 ? ", " : "") + field.str();
  return text + (fields_.size() == 1 ? ",)" : ")");
}

bool Type::operator==(const Type& other) const {
  if (tensor_ != other.tensor_) return false;
  return tensor_ ? dtype_ == other.dtype_ && shape_ == other.shape_ : fields_ == other.fields_;
}

}  // namespace irc
