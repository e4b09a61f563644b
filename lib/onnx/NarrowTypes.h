#pragma once

#include "Site.h"

/// irc has no integers of 4 or 2 bits and no floats of 8 or 4. Such a value is an int8 or uint8 tensor, and the reader
/// remembers its type.
namespace irc::onnx {

/// The elements of an initializer, as a decode of its `bytes`.
Term unpacked(const Term& bytes, const Packing& packing);

ElementType elementTypeAt(Site& site, size_t input);
/// The type that the attribute `name` gives.
ElementType elementTypeIn(Site& site, std::string_view name, std::optional<ElementType> fallback = std::nullopt);
/// What QuantizeLinear gives.
ElementType quantizedTypeOf(Site& site);

/// What is narrow about a node's results. Throws `Error` if it has such an input and is not defined on one.
Narrow narrowOfResults(Site& site);

/// An input's values, in float32 if it has the codes of narrow floats.
Term decodedAt(Site& site, size_t input);
/// As a `Cast` with the attributes of `site` converts, which keeps the lowest bits of an integer.
Term castTo(Site& site, const Term& x, ElementType type);
/// The bytes `x`, clamped to the range of `type`.
Term saturatedTo(const Term& x, ElementType type);

}  // namespace irc::onnx
