#include "Literals.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "support/Allowance.h"
#include "support/Limits.h"

namespace irc::text {
namespace {

/// Appends the numbers of a nested list, which must have `shape` from `axis` on.
void flatten(const Attr& value, const Shape& shape, size_t axis, Attr::List& numbers, const SourceLoc& loc) {
  const bool isList = value.is<Attr::List>();
  if (isList != (axis < shape.size()) || (isList && static_cast<int64_t>(value.list().size()) != shape[axis])) {
    throw error(loc, "const: the rows of this {} tensor are not all of one length", shapeText(shape));
  }
  if (!isList) return numbers.push_back(value);
  for (const Attr& item : value.list()) flatten(item, shape, axis + 1, numbers, loc);
}

std::byte* elementAt(const Tensor& tensor, int64_t index) {
  return static_cast<std::byte*>(tensor.data()) + index * byteSize(tensor.dtype());
}

/// One element with no width; nothing for the few values, such as a NaN with a payload, that no text reads back as.
std::optional<std::string> elementLiteral(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::Bool) return tensor.integer(index) != 0 ? "True" : "False";
  if (dtype == DType::U64 && tensor.integer(index) < 0) return std::nullopt;
  if (!isFloat(dtype)) return std::to_string(tensor.integer(index));

  const auto readsBack = [&](const std::string& digits) {
    double read = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), read);
    return std::memcmp(Tensor::scalar(dtype, read).data(), elementAt(tensor, index), byteSize(dtype)) == 0;
  };
  // The shortest float32 text is read as a double first, and that second rounding very rarely lands elsewhere.
  const double value = tensor.real(index);
  std::string digits = dtype == DType::F64 ? "" : fmt::format("{}", static_cast<float>(value));
  if (digits.empty() || !readsBack(digits)) digits = fmt::format("{}", value);
  return readsBack(digits) ? std::optional(digits + 'f') : std::nullopt;
}

bool appendRows(const Tensor& tensor, size_t axis, int64_t& index, std::string& out) {
  if (axis == tensor.shape().size()) {
    const std::optional<std::string> element = elementLiteral(tensor, index++);
    out += element.value_or("");
    return element.has_value();
  }
  out += '[';
  for (int64_t i = 0; i < tensor.shape()[axis]; ++i) {
    if (i > 0) out += ", ";
    if (!appendRows(tensor, axis + 1, index, out)) return false;
  }
  out += ']';
  return true;
}

}  // namespace

DType naturalDType(const Attr& number) {
  if (number.is<bool>()) return DType::Bool;
  if (!isWhole(number)) return DType::F32;
  return representable(number, DType::I32) ? DType::I32 : DType::I64;
}

bool representable(const Attr& number, DType dtype) {
  if (number.is<bool>() || dtype == DType::Bool) return number.is<bool>() && dtype == DType::Bool;
  if (number.is<Extent>())
    return representable(number.extent().min(), dtype) && representable(number.extent().max(), dtype);
  if (!number.is<int64_t>() && !number.is<double>()) return false;
  if (isFloat(dtype)) return true;
  if (number.is<double>()) {
    const double real = number.real();
    return real == std::trunc(real) && std::abs(real) < 0x1p63 && representable(static_cast<int64_t>(real), dtype);
  }
  const int64_t value = number.integer();
  const int valueBits = 8 * byteSize(dtype) - (isSigned(dtype) ? 1 : 0);
  const int64_t above = value >> std::min(valueBits, 63);
  return above == 0 || (isSigned(dtype) && above == -1);
}

Tensor scalarOf(const Attr& number, DType dtype, const SourceLoc& loc) {
  if (number.is<Extent>()) throw OpenExtent(number.extent());
  if (!representable(number, dtype)) throw error(loc, "{} is not a value of {}", number.str(), dtype);
  if (number.is<double>()) return Tensor::scalar(dtype, number.real());
  const int64_t value = number.is<bool>() ? static_cast<int64_t>(number.flag()) : number.integer();
  return Tensor::fromIntegers(dtype, {}, {&value, 1});
}

Tensor literalTensor(const Syntax& literal, const Statics& statics) {
  const Attr number = statics.evaluate(literal);
  return scalarOf(number, literal.dtype.value_or(naturalDType(number)), statics.tree().loc(literal));
}

Tensor inlineConstant(const Syntax& call, const Statics& statics) {
  const SourceLoc loc = statics.tree().loc(call);
  if (call.items.empty() || call.items.size() > 2) {
    throw error(loc, "const takes values and perhaps a type").hint("for example const([[1, 2], [3, 4]], int8)");
  }
  const Attr values = statics.evaluate(call[0]);
  Shape shape;
  for (const Attr* row = &values; row->is<Attr::List>(); row = &row->list().front()) {
    shape.push_back(static_cast<int64_t>(row->list().size()));
    if (shape.back() == 0) break;
  }
  Attr::List numbers;
  flatten(values, shape, 0, numbers, loc);

  DType dtype = numbers.empty() ? DType::F32 : DType::Bool;
  for (const Attr& number : numbers) dtype = std::max(dtype, naturalDType(number));
  const Syntax* first = &call[0];
  while (first->form == Form::List && !first->items.empty()) first = &first->items.front();
  dtype = first->dtype.value_or(dtype);
  if (call.items.size() == 2 && call[1].form == Form::TensorType) {
    const Type type = statics.evaluateType(call[1]);
    checkShape(type.dtype(), type.shape(), loc);
    if (!shape.empty() && type.size() != std::ssize(numbers)) {
      throw error(loc, "const: {} values cannot fill {}", numbers.size(), type);
    }
    dtype = type.dtype();
    shape = type.shape();
  } else if (call.items.size() == 2) {
    dtype = statics.evaluateDType(call[1].form == Form::Attribute && call[1].text == "dtype" ? call[1][0] : call[1]);
  }

  checkShape(dtype, shape, loc);
  Allowance::spendBytes(elementCount(shape) * byteSize(dtype), loc);
  Tensor tensor(dtype, shape);
  const int64_t size = tensor.size();
  int64_t filled = 0;
  for (; filled < std::min(size, std::ssize(numbers)); ++filled) {
    std::memcpy(elementAt(tensor, filled), scalarOf(numbers[filled], dtype, loc).data(), byteSize(dtype));
  }
  for (; filled < size; filled *= 2) {
    std::memcpy(elementAt(tensor, filled), tensor.data(), std::min(filled, size - filled) * byteSize(dtype));
  }
  return tensor;
}

std::optional<std::string> literalText(const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  if (!scalar.shape().empty() || dtype == DType::I8 || dtype == DType::BF16 || isUnsigned(dtype)) return std::nullopt;
  std::optional<std::string> text = elementLiteral(scalar, 0);
  if (!text || dtype == DType::Bool || dtype == DType::I32 || dtype == DType::F32) return text;
  return fmt::format("{}{}{}", *text, isFloat(dtype) ? "" : "i", 8 * byteSize(dtype));
}

std::optional<std::string> inlineConstantText(const Tensor& tensor) {
  if (tensor.size() == 0) return fmt::format("const([], {})", Type::of(tensor));
  std::string text = "const(";
  int64_t index = 0;
  if (!appendRows(tensor, 0, index, text)) return std::nullopt;
  const DType dtype = tensor.dtype();
  const bool implied = dtype == DType::Bool || dtype == DType::I32 || dtype == DType::F32;
  return implied ? text + ')' : fmt::format("{}, {})", text, dtype);
}

}  // namespace irc::text
