#pragma once

#include <optional>
#include <vector>

#include "irc/ir/Op.h"

/// Small tensors as one expression for each element. An operator's own definition says what it makes of them, so shape
/// arithmetic needs no second implementation.
namespace irc::onnx {

/// For each tensor of a value, its elements in row-major order.
using Elements = std::vector<te::Exprs>;

/// Whether each tensor in `type` has a fixed shape, and about as many elements as a shape has.
bool isSmall(const Type& type);

Elements constantElements(const Tensor& data);
/// Elements of which nothing is known but that each equals itself.
Elements unknownElements(const Type& type);

/// The value of `node`, given those of its operands, which lie in `graph`. All must be small. Nothing if expressions
/// cannot say all that the node does.
std::optional<Elements> applySymbolically(const irc::Node& node, const std::vector<irc::Node>& graph,
                                          const RegistryRef& registry, const std::vector<Elements>& operands);

}  // namespace irc::onnx
