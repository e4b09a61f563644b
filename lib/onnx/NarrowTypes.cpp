#include "NarrowTypes.h"

#include <algorithm>

#include "GraphImporter.h"
#include "NarrowFloats.h"

namespace irc::onnx {
namespace {

/// Their results have the element type of their first input.
constexpr std::string_view kMoves[] = {"Concat",  "Expand", "Flatten", "Gather",  "Identity",  "Pad",
                                       "Reshape", "Slice",  "Split",   "Squeeze", "Transpose", "Unsqueeze"};
constexpr std::string_view kReaders[] = {"DequantizeLinear", "Shape", "Size"};

Narrow narrowAt(const Site& site, size_t input) {
  return site.has(input) ? site.importer().narrowOf(site.node().inputs[input]) : Narrow();
}

double lowestOf(ElementType type) { return isSigned(type.dtype) ? -(1 << (type.narrow.bits - 1)) : 0; }

}  // namespace

Term unpacked(const Term& bytes, const Packing& packing) {
  const Shape& shape = packing.shape;
  if (packing.type.narrow.bits == 8) return bytes.reshape(shape);
  const int64_t perByte = 8 / packing.type.narrow.bits;
  Attrs attrs{{"bits", packing.type.narrow.bits}, {"signed", isSigned(packing.type.dtype)}};
  if (shape.empty() || shape.back() % perByte != 0)
    return call("qnn.unpack", {bytes}, attrs.set("count", elementCount(shape))).reshape(shape);
  Shape rows = shape;
  rows.back() /= perByte;
  return call("qnn.unpack", {bytes.reshape(rows)}, attrs);
}

ElementType elementTypeAt(Site& site, size_t input) { return {site[input].dtype(), narrowAt(site, input)}; }

ElementType elementTypeIn(Site& site, std::string_view name, std::optional<ElementType> fallback) {
  const int64_t number = site.integer(name, fallback ? std::optional<int64_t>(0) : std::nullopt);
  return fallback && number == 0 ? *fallback : elementTypeOf(number, site.node().loc);
}

ElementType quantizedTypeOf(Site& site) {
  return elementTypeIn(site, "output_dtype", site.has(2) ? elementTypeAt(site, 2) : ElementType{DType::U8});
}

Narrow narrowOfResults(Site& site) {
  const Node& node = site.node();
  const bool isStandard = node.domain.empty() || node.domain == "com.microsoft";
  const std::string_view type = isStandard ? node.type : std::string_view();
  if (type == "Cast") return elementTypeIn(site, "to").narrow;
  if (type == "CastLike") return narrowAt(site, 1);
  if (type == "QuantizeLinear") return quantizedTypeOf(site).narrow;
  if (type.starts_with("Constant") && site.has("value")) return site.attribute("value").narrow;
  if (std::ranges::count(kMoves, type) > 0) return narrowAt(site, 0);
  const bool isReader = std::ranges::count(kReaders, type) > 0;
  for (size_t i = 0; i < site.inputCount(); ++i) {
    const Narrow narrow = narrowAt(site, i);
    if (narrow.bits == 0 || isReader || (type == "GatherBlockQuantized" && !narrow.format)) continue;
    throw site.error("input {} ('{}') has {}, which is not supported here", i, node.inputs[i], narrow.str());
  }
  return {};
}

Term decodedAt(Site& site, size_t input) {
  const Narrow narrow = narrowAt(site, input);
  return narrow.format ? decodedFloats(site[input], narrow) : site[input];
}

Term castTo(Site& site, const Term& x, ElementType type) {
  site.ignore({"saturate", "round_mode"});
  if (type.narrow.bits == 0) return x.cast(type.dtype);
  if (type.narrow.format) {
    return encodedFloats(x, type.narrow, site.flag("saturate", true),
                         site.choice("round_mode", {"up", "down", "nearest"}));
  }
  const Term fromLowest = x.cast(DType::I32) - lowestOf(type);
  const Term field = call("bitwise_and", {fromLowest, fromLowest.scalar((1 << type.narrow.bits) - 1)});
  const Term wrapped = field + lowestOf(type);
  if (!isFloat(x.dtype())) return wrapped.cast(type.dtype);
  // ONNX leaves a float outside the range undefined, and its reference gives 0.
  return call("where", {call("equal", {field, fromLowest}), wrapped, wrapped.scalar(0)}).cast(type.dtype);
}

Term saturatedTo(const Term& x, ElementType type) {
  if (type.narrow.bits == 0) return x;
  return call("clip", {x}, {{"a_min", lowestOf(type)}, {"a_max", lowestOf(type) + (1 << type.narrow.bits) - 1}});
}

}  // namespace irc::onnx
