// ONNX Runtime's operators on weights of a few bits. The weights stay the bytes that the file has.

#include <algorithm>

#include "CheckedIndices.h"
#include "NarrowTypes.h"

namespace irc::onnx {
namespace {

int bitsOf(Site& site) {
  const int64_t bits = site.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) throw site.error("bits must be 2, 4 or 8, not {}", bits);
  return static_cast<int>(bits);
}

int64_t positive(Site& site, std::string_view name, std::optional<int64_t> fallback = std::nullopt) {
  const int64_t value = site.integer(name, fallback);
  if (value < 1) throw site.error("{} must be at least 1, not {}", name, value);
  return site.extent(static_cast<double>(value));
}

/// Exporters have written these inputs both flat and with their axes.
Term shapedAs(Site& site, size_t input, const Extents& shape) {
  if (!differ(site[input].count(), shape.product())) return site[input].reshape(shape);
  throw site.error("input {} ('{}') is {}, but the attributes call for the shape {}", input, site.node().inputs[input],
                   site[input].type(), shape.str());
}

/// The first `count` values in each row of `bytes`.
Term unpackRows(const Term& bytes, int bits, const Extent& count) {
  return bits == 8 ? bytes : call("qnn.unpack", {bytes}, {{"bits", bits}, {"count", count}});
}

bool listsBlocksInOrder(const Tensor& blocks, int64_t blockSize) {
  for (int64_t k = 0, size = blocks.defined() ? blocks.size() : 0; k < size; ++k) {
    if (blocks.integer(k) != k / blockSize) return false;
  }
  return blocks.defined();
}

Term productWithBlocks(Site& site, const Term& x, int64_t columns) {
  constexpr int64_t kInt8Accuracy = 4;
  const int bits = bitsOf(site);
  const int64_t blockSize = positive(site, "block_size");
  if (blockSize * bits % 8 != 0) throw site.error("a block of {} values of {} bits is no whole bytes", blockSize, bits);
  const Extent blocks = ceilDiv(x.extent(-1), blockSize);
  const bool roundsData = site.integer("accuracy_level", 0) == kInt8Accuracy;
  // A weight without elements stands for a projection that is left out.
  if (site[1].count() == 0) {
    site.inputsFrom(2);
    return full(x.scalar(0), chained(x.extents(0, x.rank() - 1), {columns}));
  }
  Terms operands{x, shapedAs(site, 1, {columns, blocks, blockSize * bits / 8}), shapedAs(site, 2, {columns, blocks})};
  if (!site.has(3)) {
    operands.push_back(site.scalar(DType::I32, 1 << (bits - 1)));
  } else if (site[3].dtype() == DType::U8) {
    operands.push_back(unpackRows(shapedAs(site, 3, {columns, ceilDiv(blocks * bits, 8)}), bits, blocks));
  } else {
    operands.push_back(shapedAs(site, 3, {columns, blocks}));
  }
  if (site.has(4) && !listsBlocksInOrder(site[4].constant(), blockSize)) {
    // The list may run to the end of the last block.
    const Term listed = section(site.withRank(4, 1), 0, 0, x.extent(-1));
    operands.push_back(checkedIndices(site, listed, {blocks}, Negative::IsError));
  } else if (roundsData) {
    operands[0] = call("qnn.round_blocks", {x}, {{"block_size", blockSize}});
  }
  return call("qnn.dense_blocks", operands, {{"bits", bits}});
}

Term convertMatMulNBits(Site& site) {
  if (site.flag("weight_prepacked")) throw site.error("its weights are packed for a GPU, which is not supported");
  const Term x = site.withRank(0, 1);
  const int64_t depth = positive(site, "K");
  const int64_t columns = positive(site, "N");
  if (differ(x.extent(-1), depth)) throw site.error("K is {}, but input 0 is {}", depth, x.type());
  const Term rows = widened(x).reshape(chained(x.extents(0, x.rank() - 1), {depth}));
  const Term product = productWithBlocks(site, rows, columns);
  return (site.has(5) ? product + widened(shapedAs(site, 5, {columns})) : product).cast(x.dtype());
}

Term convertGatherBlockQuantized(Site& site) {
  Term data = site.withRank(0, 1);
  Term zero = site.has(3) ? site[3] : site.scalar(DType::I32, 0);
  const int bits = bitsOf(site);
  if (data.dtype() == DType::U8 && elementTypeAt(site, 0).narrow.bits == 0) {
    data = unpackRows(data, bits, data.extent(-1) * (8 / bits));
    zero = site.has(3) ? unpackRows(zero, bits, site.withRank(2, 1).extent(-1)) : zero.scalar(1 << (bits - 1));
  }
  const Attrs attrs{{"block_size", positive(site, "block_size", 128)},
                    {"axis", site.integer("gather_axis", 0)},
                    {"block_axis", site.integer("quantize_axis", 1)}};
  return call("qnn.gather_blocks", {data, site[1], site[2], zero}, attrs).cast(site[2].dtype());
}

}  // namespace

void addBlockQuantized(Converters& table) {
  table["com.microsoft::GatherBlockQuantized"] = convertGatherBlockQuantized;
  table["com.microsoft::MatMulNBits"] = convertMatMulNBits;
}

}  // namespace irc::onnx
