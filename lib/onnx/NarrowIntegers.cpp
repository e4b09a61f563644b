#include "NarrowIntegers.h"

#include <algorithm>

#include "GraphImporter.h"

namespace irc::onnx {
namespace {

/// Their results have the element type of their first input.
constexpr std::string_view kMoves[] = {"Concat",  "Expand", "Flatten", "Gather",  "Identity",  "Pad",
                                       "Reshape", "Slice",  "Split",   "Squeeze", "Transpose", "Unsqueeze"};
constexpr std::string_view kReaders[] = {"DequantizeLinear", "GatherBlockQuantized", "Shape", "Size"};

int narrowBitsAt(const Site& site, size_t input) {
  return site.has(input) ? site.importer().narrowBitsOf(site.node().inputs[input]) : 0;
}

double lowestOf(ElementType type) { return isSigned(type.dtype) ? -(1 << (type.narrowBits - 1)) : 0; }

}  // namespace

Term unpacked(const Term& bytes, const Packing& packing) {
  const Shape& shape = packing.shape;
  const int64_t perByte = 8 / packing.type.narrowBits;
  Attrs attrs{{"bits", packing.type.narrowBits}, {"signed", isSigned(packing.type.dtype)}};
  if (shape.empty() || shape.back() % perByte != 0)
    return call("qnn.unpack", {bytes}, attrs.set("count", elementCount(shape))).reshape(shape);
  Shape rows = shape;
  rows.back() /= perByte;
  return call("qnn.unpack", {bytes.reshape(rows)}, attrs);
}

ElementType elementTypeAt(Site& site, size_t input) { return {site[input].dtype(), narrowBitsAt(site, input)}; }

ElementType elementTypeIn(Site& site, std::string_view name, std::optional<ElementType> fallback) {
  const int64_t number = site.integer(name, fallback ? std::optional<int64_t>(0) : std::nullopt);
  return fallback && number == 0 ? *fallback : elementTypeOf(number, site.node().loc);
}

ElementType quantizedTypeOf(Site& site) {
  return elementTypeIn(site, "output_dtype", site.has(2) ? elementTypeAt(site, 2) : ElementType{DType::U8});
}

int narrowBitsOfResults(Site& site) {
  const Node& node = site.node();
  const bool isStandard = node.domain.empty() || node.domain == "com.microsoft";
  const std::string_view type = isStandard ? node.type : std::string_view();
  if (type == "Cast") return elementTypeIn(site, "to").narrowBits;
  if (type == "CastLike") return narrowBitsAt(site, 1);
  if (type == "QuantizeLinear") return quantizedTypeOf(site).narrowBits;
  if (type.starts_with("Constant") && site.has("value")) return site.attribute("value").narrowBits;
  if (std::ranges::count(kMoves, type) > 0) return narrowBitsAt(site, 0);
  if (std::ranges::count(kReaders, type) > 0) return 0;
  for (size_t i = 0; i < site.inputCount(); ++i) {
    if (const int bits = narrowBitsAt(site, i); bits != 0)
      throw site.error("input {} ('{}') has integers of {} bits, which is not supported here", i, node.inputs[i], bits);
  }
  return 0;
}

Term castTo(const Term& x, ElementType type) {
  if (type.narrowBits == 0) return x.cast(type.dtype);
  const Term fromLowest = x.cast(DType::I32) - lowestOf(type);
  const Term field = call("bitwise_and", {fromLowest, fromLowest.scalar((1 << type.narrowBits) - 1)});
  const Term wrapped = field + lowestOf(type);
  if (!isFloat(x.dtype())) return wrapped.cast(type.dtype);
  // ONNX leaves a float outside the range undefined, and its reference gives 0.
  return call("where", {call("equal", {field, fromLowest}), wrapped, wrapped.scalar(0)}).cast(type.dtype);
}

Term saturatedTo(const Term& x, ElementType type) {
  if (type.narrowBits == 0) return x;
  return call("clip", {x}, {{"a_min", lowestOf(type)}, {"a_max", lowestOf(type) + (1 << type.narrowBits) - 1}});
}

}  // namespace irc::onnx
