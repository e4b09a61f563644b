// Weights of a few bits, packed into bytes, with a scale and a zero point for each block along an axis.

#include "Families.h"
#include "Support.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

constexpr DTypes kPacked{[](DType t) { return t == DType::U8; }, "uint8"};

constexpr int64_t kLongestRoundedBlock = 1 << 16;

/// How many values of the attribute `bits` one byte holds.
int64_t valuesPerByte(const Call& c) {
  const int64_t bits = integerIn(c, "bits", 1, 8);
  if (8 % bits != 0) throw c.error("bits must be 1, 2, 4 or 8, not {}", bits);
  return 8 / bits;
}

Type inferUnpack(const Call& c) {
  requireDType(c, 0, kPacked);
  Extents shape = requireMinRank(c, 0, 1).extents();
  const Extent room = checkedProduct(c, shape.back(), valuesPerByte(c));
  shape.back() = c.attr("count").isNone() ? room : extentIn(c, "count", 0);
  c.require(Condition::atMost(shape.back(), room), "count={}, but a row of data holds {} values", shape.back(), room);
  return {c.attr("signed").flag() ? DType::I8 : DType::U8, shape};
}

Expr computeUnpack(const Call& c, const Exprs& i) {
  const int64_t bits = c.attr("bits").integer();
  const Expr byte = c.input(0)(replaced(i, i.size() - 1, te::floorDiv(i.back(), 8 / bits)));
  const Expr shift = te::cast(DType::U8, te::floorMod(i.back(), 8 / bits) * bits);
  Expr field = bits == 8 ? byte : te::binary(te::Op::And, byte >> shift, (1 << bits) - 1);
  if (!c.attr("signed").flag()) return field;
  const int sign = 1 << (bits - 1);
  return te::cast(DType::I8, te::binary(te::Op::Xor, field, sign)) - sign;
}

/// Checks the operand `scale` and the zero point after it, each of which has one element or the shape `blocks`.
void checkBlockParameters(const Call& c, size_t scale, const Extents& blocks) {
  requireDType(c, scale, kFloats);
  requireDType(c, scale + 1, kNumbers);
  for (const size_t operand : {scale, scale + 1}) {
    if (c.type(operand).count() == 1) continue;
    requireEqual(c, c.type(operand).extents(), blocks, [&] {
      return fmt::format("{} must have one element, or one for each of {} blocks, but has shape {}",
                         c.op().inputs[operand], blocks.str(), c.type(operand).extents().str());
    });
  }
}

/// The shape of the first operand, counted in blocks along `axis`.
Extents blocksOf(const Call& c, int axis) {
  Extents shape = requireDType(c, 0, kNumbers).extents();
  shape[axis] = ceilDiv(shape[axis], integerIn(c, "block_size", 1));
  return shape;
}

Type inferDequantizeBlocks(const Call& c) {
  checkBlockParameters(c, 1, blocksOf(c, axisOf(c)));
  return {DType::F32, c.type(0).extents()};
}

Expr computeDequantizeBlocks(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Exprs block = replaced(i, axis, te::floorDiv(i[axis], c.attr("block_size").integer()));
  const auto parameter = [&](size_t operand) {
    return c.type(operand).count() == 1 ? scalarInput(c, operand) : c.input(operand)(block);
  };
  const DType dtype = isFloat(c.type(0).dtype()) || isFloat(c.type(2).dtype()) ? DType::F32 : DType::I32;
  const Expr steps = te::cast(dtype, c.input(0)(i)) - te::cast(dtype, parameter(2));
  return te::cast(DType::F32, steps) * te::cast(DType::F32, parameter(1));
}

Type inferGatherBlocks(const Call& c) {
  const Extents data = c.type(0).extents();
  checkBlockParameters(c, 2, blocksOf(c, checkedAxis(c, c.attr("block_axis").integer(), c.type(0).rank())));
  const int axis = axisOf(c);
  const Extents indices = requireDType(c, 1, kIntegers).extents();
  const Extents shape = joined(joined(slice(data, 0, axis), indices), slice(data, axis + 1));
  c.require(canPick(shape.product(), data[axis]), "axis {} of data is empty", axis);
  return {DType::F32, shape};
}

Value expandGatherBlocks(Builder& b, const Call& c) {
  const int axis = axisOf(c);
  const Term table = Term(b, c[0]).with("qnn.dequantize_blocks", {c[2], c[3]},
                                        {{"axis", c.attr("block_axis")}, {"block_size", c.attr("block_size")}});
  const Term given = Term(b, c[1]).cast(DType::I64);
  const Term extent = tensorOfExtents(b, DType::I64, {}, {table.extent(axis)});
  const Term indices = (given < 0).with("where", {given + extent, given});
  const Term isInside = (indices > -1).with("logical_and", {indices < extent});
  const Extents spread = joined(given.extents(), Extents(table.rank() - axis - 1, 1));
  return isInside.reshape(spread).with("where", {table.with("take", {indices}, {{"axis", axis}}), table.scalar(0)});
}

Type inferDenseBlocks(const Call& c) {
  requireDType(c, 0, kFloats);
  requireDType(c, 1, kPacked);
  Extents shape = requireMinRank(c, 0, 1).extents();
  const Shape weight = requireRank(c, 1, 3).shape();
  const int64_t blockSize = checkedProduct(c, weight[2], valuesPerByte(c)).value();
  if (blockSize == 0 || ceilDiv(shape.back(), blockSize).value() != weight[1]) {
    throw c.error("weight has {} blocks of {} values, which do not just cover the {} features of data", weight[1],
                  blockSize, shape.back());
  }
  checkBlockParameters(c, 2, {weight[0], weight[1]});
  if (c.size() > 4) {
    requireEqual(c, requireDType(c, 4, kIntegers).extents(), {shape.back()}, [&] {
      return fmt::format("blocks must have an entry for each of {} features, but is {}", shape.back(), c.type(4));
    });
  }
  shape.back() = weight[0];
  return {c.type(0).dtype(), shape};
}

/// The whole numbers of the packed weight, in a row for each unit.
Term unpackedWeight(Builder& b, const Call& c) {
  const Term bytes(b, c[1]);
  return bytes.reshape({bytes.dim(0), bytes.dim(1) * bytes.dim(2)})
      .call("qnn.unpack", {{"bits", c.attr("bits")}, {"count", c.type(0).extent(-1)}});
}

Value denseWith(const Call& c, const Term& weight) {
  const Term data = Term(weight.builder(), c[0]).cast(workingDType(c.result().dtype()));
  return data.with("nn.dense", {weight.cast(data.dtype())}).cast(c.result().dtype());
}

Value expandDenseBlocks(Builder& b, const Call& c) {
  const int64_t blockSize = c.type(1).dim(2) * valuesPerByte(c);
  return denseWith(c, unpackedWeight(b, c).with("qnn.dequantize_blocks", {c[2], c[3]}, {{"block_size", blockSize}}));
}

Value expandDenseByListedBlocks(Builder& b, const Call& c) {
  const auto ofEachFeature = [&](size_t operand) {
    const Term parameter(b, c[operand]);
    return parameter.count() == 1 ? parameter : parameter.with("take", {c[4]}, {{"axis", 1}});
  };
  const Term steps = unpackedWeight(b, c);
  const Term weight = steps.with("qnn.dequantize_blocks", {ofEachFeature(2), ofEachFeature(3)}, {{"block_size", 1}});
  return denseWith(c, weight);
}

Type inferRoundBlocks(const Call& c) {
  requireDType(c, 0, kFloats);
  const Type& data = requireMinRank(c, 0, 1);
  integerIn(c, "block_size", 1, kLongestRoundedBlock);
  return {DType::F32, data.extents()};
}

Value expandRoundBlocks(Builder& b, const Call& c) {
  Term x = Term(b, c[0]).cast(DType::F32);
  const int64_t size = c.attr("block_size").integer();
  const Extent blocks = ceilDiv(x.extent(-1), size);
  const Extents rows = x.extents(0, x.rank() - 1);
  Attr::List widths(rows.size(), Shape{0, 0});
  widths.emplace_back(Extents{0, blocks * size - x.extent(-1)});
  const Term filled = blocks * size == x.extent(-1) ? x : x.with("nn.pad", {x.scalar(0)}, {{"pad_width", widths}});
  const Term largest = filled.reshape(joined(rows, {blocks, size})).call("abs").call("max", {{"axis", Shape{-1}}});
  const auto times = [&](const Term& values, const Term& factors) {
    return values.with("qnn.dequantize_blocks", {factors, b.scalar(DType::I32, 0)}, {{"block_size", size}});
  };
  // A block of zeros gives NaN here, which the cast takes to 0.
  const Term steps = times(x, 127 / largest).call("round", {{"rounding", "TOEVEN"}}).cast(DType::I8);
  return surrogate(times(steps, largest / 127), [&] { return x; });
}

}  // namespace

void defineBlocks(Registry& ops) {
  const AttrDef bits{"bits", Kind::Int};
  const AttrDef blockSize{"block_size", Kind::Int};
  define(ops, {.name = "qnn.unpack",
               .summary = "The first `count` values of 1, 2, 4 or 8 `bits` in the bytes along the last axis, lowest "
                          "bits first, as uint8, or as int8 if they are `signed`.",
               .inputs = {"data"},
               .attrs = {bits, {"signed", Kind::Bool, false}, {"count", Kind::Int, Attr()}},
               .infer = inferUnpack,
               .compute = computeUnpack});
  define(ops, {.name = "qnn.dequantize_blocks",
               .summary = "`float32(data - zero_point) * scale`. Each parameter has one element, or one for every "
                          "`block_size` elements along `axis`; the last block may be shorter.",
               .inputs = {"data", "scale", "zero_point"},
               .attrs = {blockSize, {"axis", Kind::Int, -1}},
               .infer = inferDequantizeBlocks,
               .compute = computeDequantizeBlocks});
  define(ops, {.name = "qnn.gather_blocks",
               .summary = "`take` along `axis` from `qnn.dequantize_blocks` along `block_axis`. Negative indices count "
                          "from the end, and one outside the axis gives zeros.",
               .inputs = {"data", "indices", "scale", "zero_point"},
               .attrs = {blockSize, {"axis", Kind::Int, 0}, {"block_axis", Kind::Int, -1}},
               .infer = inferGatherBlocks,
               .expand = expandGatherBlocks});
  define(ops, {.name = "qnn.dense_blocks",
               .summary = "`nn.dense` with a `weight` of `(N, blocks, bytes)` that holds unsigned values of `bits`, "
                          "with a `scale` and a `zero_point` for each block.",
               .inputs = {"data", "weight", "scale", "zero_point"},
               .attrs = {bits},
               .infer = inferDenseBlocks,
               .expand = expandDenseBlocks});
  define(ops, {.name = "qnn.dense_blocks",
               .summary = "The same where `blocks` lists, for each feature, the block whose parameters it takes.",
               .inputs = {"data", "weight", "scale", "zero_point", "blocks"},
               .attrs = {bits},
               .infer = inferDenseBlocks,
               .expand = expandDenseByListedBlocks});
  define(ops,
         {.name = "qnn.round_blocks",
          .summary = "Rounds each `block_size` elements of the last axis to whole multiples of their largest magnitude "
                     "over 127, in float32. A contraction of the result with quantized weights runs in integers.",
          .inputs = {"data"},
          .attrs = {blockSize},
          .infer = inferRoundBlocks,
          .expand = expandRoundBlocks});
}

}  // namespace irc::ops
