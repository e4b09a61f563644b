#include "CheckedIndices.h"

#include <string>
#include <vector>

#include "irc/ir/IndexCheck.h"

namespace irc::onnx {
namespace {

/// Constant indices stay one constant, which shapes and patterns can read.
Term checkedConstant(const Site& site, const Tensor& indices, const Extents& extents, bool fromEnd) {
  std::vector<IndexRange> ranges;
  for (const Extent& extent : extents) ranges.push_back({extent.min(), fromEnd, site.node().type, site.node().loc});
  Shape values(site.tableSize(indices.size()));
  for (size_t i = 0; i < values.size(); ++i) {
    const IndexRange& range = ranges[i % ranges.size()];
    const int64_t index = indices.integer(i);
    range.require(range.offsetOf(index));
    values[i] = index < 0 ? index + range.extent.value() : index;
  }
  return site.constant(Tensor::fromIntegers(indices.dtype(), indices.shape(), values));
}

/// Whether each of `indices` picks the same element in every call.
bool picksAlike(const Tensor& indices, const Extents& extents) {
  for (int64_t i = 0, size = extents.isOpen() ? indices.size() : 0; i < size; ++i) {
    const Extent& extent = extents[i % extents.size()];
    if (extent.isOpen() && (indices.integer(i) < 0 || indices.integer(i) >= extent.min())) return false;
  }
  return true;
}

}  // namespace

Term checkedIndices(const Site& site, const Term& indices, const Extents& extents, Negative negative) {
  if (!isInteger(indices.dtype())) throw site.error("the indices must be integers, but are {}", indices.type());
  const bool fromEnd = negative == Negative::CountsFromEnd;
  if (const Tensor data = indices.constant(); data.defined() && picksAlike(data, extents))
    return checkedConstant(site, data, extents, fromEnd);
  // Element-wise gathers and scatters mostly repeat each index along a row, and one look at it is enough.
  const irc::Node& producer = site.builder()[indices.value()];
  if (producer.is("broadcast_to") && extents.size() == 1 && indices.count() != 0) {
    return broadcast(checkedIndices(site, {site.builder(), producer.operands[0]}, extents, negative),
                     indices.extents());
  }
  // A printed module keeps attributes, but not the places of its nodes.
  const std::string node = fmt::format("{} '{}'", site.node().type, site.node().name);
  return call("check_indices", {indices}, {{"extents", extents}, {"from_end", fromEnd}, {"node", node}});
}

}  // namespace irc::onnx
