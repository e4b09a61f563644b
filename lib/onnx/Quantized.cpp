#include <algorithm>

#include "NarrowTypes.h"

namespace irc::onnx {
namespace {

/// One element as a scalar; anything else as it is.
Term squeezed(const Term& x) { return x.count() == 1 ? x.reshape({}) : x; }

Term scaleAt(Site& site, size_t input) { return site.folded(squeezed(decodedAt(site, input)).cast(DType::F32)); }

/// The scale at `input`, for a converter that divides by it in place of `qnn.quantize`, which has this check itself.
Term divisorAt(Site& site, size_t input) {
  Term scale = scaleAt(site, input);
  const Tensor data = scale.constant();
  for (int64_t i = 0, size = data.defined() ? data.size() : 0; i < size; ++i) {
    if (data.real(i) != 0) continue;
    throw site.error("input {} ('{}') holds a scale of 0, and quantizing divides by it", input,
                     site.node().inputs[input]);
  }
  return scale;
}

/// As Relay wants it: int32, and a scalar where all channels agree.
Term zeroPointAt(Site& site, size_t input) {
  if (!site.has(input)) return site.scalar(DType::I32, 0);
  Term zero = site.folded(squeezed(site[input]).cast(DType::I32));
  const Tensor data = zero.constant();
  if (!data.defined() || data.size() < 2) return zero;
  for (int64_t i = 1, size = data.size(); i < size; ++i) {
    if (data.integer(i) != data.integer(0)) return zero;
  }
  return site.scalar(DType::I32, data.real(0));
}

Term quantize(const Term& x, const Term& scale, const Term& zero, DType dtype, int64_t axis = -1) {
  return call("qnn.quantize", {x, scale, zero}, {{"out_dtype", dtype}, {"axis", axis}, {"rounding", "TOEVEN"}});
}

/// Inputs 1 and 2 of QuantizeLinear and DequantizeLinear: scalars, vectors along `axis`, or blocks.
struct Quantization {
  Term scale;
  Term zero;
  int axis = -1;
  /// There is a scale for each element, which Relay's operators do not take.
  bool blocked = false;

  /// The scale or the zero point, shaped to broadcast to `x`.
  Term spread(const Term& part, const Term& x) const { return blocked ? part : part.along(axis, x.rank()); }
};

Quantization quantizationOf(Site& site, const Term& scale, const Term& zero) {
  const Term x = site[0];
  Quantization q{scale, zero};
  const int64_t axis = site.integer("axis", 1);
  const int64_t block = site.integer("block_size", 0);
  if (q.scale.rank() == 0 && q.zero.rank() == 0) return q;
  q.axis = x.axis(axis);
  q.blocked = block != 0;
  for (Term* term : {&q.scale, &q.zero}) {
    if (!q.blocked || term->rank() == 0) continue;
    *term = call("repeat", {*term}, {{"repeats", block}, {"axis", q.axis}}).slice(q.axis, 0, x.extent(q.axis));
    if (differ(term->extents(), x.extents()))
      throw site.error("scales {} do not fit {} in blocks of {}", site[1].type(), x.type(), block);
  }
  return q;
}

/// Since opset 23, ONNX asks for a division in the dtype of the scale, however narrow.
DType precisionOfDivision(Site& site) {
  return site.dtype("precision", site.opset() < 23 ? DType::F32 : decodedAt(site, 1).dtype());
}

/// Of narrow floats, whose zero point is such a float too.
Quantization floatQuantizationOf(Site& site, const Term& scale) {
  return quantizationOf(site, scale, site.has(2) ? scaleAt(site, 2) : scale.scalar(0));
}

Term quantizeToFloats(Site& site, ElementType type) {
  const Term x = site[0].cast(precisionOfDivision(site));
  const Quantization q = floatQuantizationOf(site, divisorAt(site, 1));
  const Term scaled = widened(x / q.spread(q.scale, x).cast(x.dtype()));
  return castTo(site, site.has(2) ? scaled + q.spread(q.zero, x).cast(scaled.dtype()) : scaled, type);
}

Term dequantizeFloats(Site& site) {
  const Term x = decodedAt(site, 0);
  const Quantization q = floatQuantizationOf(site, scaleAt(site, 1));
  return (x - q.spread(q.zero, x)) * q.spread(q.scale, x);
}

Term quantizeLinear(Site& site, DType dtype) {
  const Quantization q = quantizationOf(site, divisorAt(site, 1), zeroPointAt(site, 2));
  site.ignore({"saturate"});
  const DType precision = precisionOfDivision(site);
  if (!q.blocked && precision == DType::F32) return quantize(site[0].cast(DType::F32), q.scale, q.zero, dtype, q.axis);
  const Term steps =
      call("round", {site[0].cast(precision) / q.spread(q.scale, site[0]).cast(precision)}, {{"rounding", "TOEVEN"}});
  const Term shifted = steps.cast(DType::F32) + q.spread(q.zero, site[0]).cast(DType::F32);
  return quantize(shifted, shifted.scalar(1), q.zero.scalar(0), dtype);
}

Term convertQuantizeLinear(Site& site) {
  const ElementType type = quantizedTypeOf(site);
  return type.narrow.format ? quantizeToFloats(site, type) : saturatedTo(quantizeLinear(site, type.dtype), type);
}

Term convertDequantizeLinear(Site& site) {
  const DType dtype = site.dtype("output_dtype", decodedAt(site, 1).dtype());
  if (elementTypeAt(site, 0).narrow.format) return dequantizeFloats(site).cast(dtype);
  if (const int64_t block = site.integer("block_size", 0); block != 0 && site[1].count() != 1) {
    const Term zero = site.has(2) ? site[2] : site.scalar(DType::I32, 0);
    const Attrs attrs{{"axis", site.integer("axis", 1)}, {"block_size", block}};
    return call("qnn.dequantize_blocks", {site[0], decodedAt(site, 1), zero}, attrs).cast(dtype);
  }
  const Quantization q = quantizationOf(site, scaleAt(site, 1), zeroPointAt(site, 2));
  return call("qnn.dequantize", {site[0], q.scale, q.zero}, {{"axis", q.axis}}).cast(dtype);
}

/// The bytes, their scale and their zero point.
Terms quantizeDynamically(const Term& x) {
  const Term zero = x.scalar(0);
  const Term low = call("minimum", {call("min", {x}), zero});
  const Term range = call("maximum", {call("max", {x}), zero}) - low;
  const Term scale = call("where", {range > 0, range / 255, x.scalar(1)});
  const Term zeroPoint = quantize(zero - low, scale, {x.builder(), x.builder().scalar(DType::I32, 0)}, DType::U8);
  return {quantize(x, scale, zeroPoint.cast(DType::I32), DType::U8), scale, zeroPoint};
}

/// The exact product of `a - aZero` and `b - bZero`. A vector of zero points goes with the rows of `a` or the
/// columns of `b`.
Term integerMatMul(const Term& a, const Term& aZero, const Term& b, const Term& bZero) {
  if (a.rank() >= 2 && b.rank() == 2 && aZero.rank() == 0 && bZero.rank() <= 1) {
    const Term one(a.builder(), a.builder().scalar(DType::F32, 1));
    return call("qnn.dense", {a, transpose(b, {1, 0}), aZero, bZero, one, one},
                {{"units", unitsOf(b, 1)}, {"out_dtype", DType::I32}});
  }
  return matmul(a.cast(DType::I32) - (aZero.rank() == 1 ? aZero.along(0, 2) : aZero), b.cast(DType::I32) - bZero);
}

Term integerConv(Site& site, const Term& x, const Term& xZero, const Term& w, const Term& wZero) {
  const std::string op = spatialOp(site, "nn.conv", x);
  Attrs attrs = convolutionAttrs(site, x, w);
  if (x.rank() != 4)
    return call(op, {x.cast(DType::I32) - xZero, w.cast(DType::I32) - wZero.along(0, w.rank())}, attrs);
  const Term one = site.scalar(DType::F32, 1);
  return call("qnn.conv2d", {x, w, xZero, wZero, one, one}, attrs.set("out_dtype", DType::I32));
}

/// Takes int32 sums of products to the scale at input `output` and the zero point after it. It rounds as ONNX Runtime
/// does, in float32 and to even, which `qnn.requantize` cannot.
Term requantize(Site& site, const Term& sums, const Term& sumScale, size_t output) {
  const Term steps = sums.cast(DType::F32) * site.folded(sumScale / divisorAt(site, output));
  return quantize(steps, steps.scalar(1), zeroPointAt(site, output + 1), site[output + 1].dtype());
}

Term convertQLinearMatMul(Site& site) {
  const Term sums = integerMatMul(site[0], zeroPointAt(site, 2), site[3], zeroPointAt(site, 5));
  const Term aScale = scaleAt(site, 1);
  return requantize(site, sums, (aScale.rank() == 1 ? aScale.along(0, 2) : aScale) * scaleAt(site, 4), 6);
}

Term convertQLinearConv(Site& site) {
  Term sums = integerConv(site, site[0], zeroPointAt(site, 2), site[3], zeroPointAt(site, 5));
  if (site.has(8)) sums = call("nn.bias_add", {sums, site[8]});
  return requantize(site, sums, scaleAt(site, 1) * scaleAt(site, 4).along(1, sums.rank()), 6);
}

Term convertQGemm(Site& site) {
  const auto matrix = [&](size_t input, std::string_view flag) {
    return transpose(site[input], site.flag(flag) ? Shape{1, 0} : Shape{0, 1});
  };
  Term sums = integerMatMul(matrix(0, "transA"), zeroPointAt(site, 2), matrix(3, "transB"), zeroPointAt(site, 5));
  if (site.has(6)) sums = sums + site[6];
  const Term scale = scaled(scaleAt(site, 1), site.real("alpha", 1)) * scaleAt(site, 4);
  return site.has(7) ? requantize(site, sums, scale, 7) : sums.cast(DType::F32) * site.folded(scale);
}

/// The int32 `sums` times `scale`, plus the optional input `bias`.
Term inFloats(Site& site, const Term& sums, const Term& scale, size_t bias) {
  const Term real = sums.cast(DType::F32) * scale;
  return site.has(bias) ? real + site[bias].cast(DType::F32) : real;
}

Term convertDynamicQuantizeMatMul(Site& site) {
  const Terms a = quantizeDynamically(site[0]);
  const Term sums = integerMatMul(a[0], a[2].cast(DType::I32), site[1], zeroPointAt(site, 3));
  return inFloats(site, sums, a[1] * scaleAt(site, 2), 4);
}

Term convertMatMulIntegerToFloat(Site& site) {
  const Term sums = integerMatMul(site[0], zeroPointAt(site, 4), site[1], zeroPointAt(site, 5));
  return inFloats(site, sums, scaleAt(site, 2) * scaleAt(site, 3), 6).cast(site[2].dtype());
}

/// The input at `first`, by the scale and the zero point that follow it.
Term realAt(Site& site, size_t first) {
  return call("qnn.dequantize", {site[first], scaleAt(site, first + 1), zeroPointAt(site, first + 2)});
}

/// A node that computes in floats between quantized tensors. Its last two inputs, from `output`, describe the result.
Converter inReals(size_t output, Term (*compute)(Site&)) {
  return [=](Site& site) {
    return quantize(compute(site), scaleAt(site, output), zeroPointAt(site, output + 1), site[0].dtype());
  };
}

/// What ONNX Runtime's quantizer writes beside the standard operators.
void addRuntimeExtensions(Converters& table) {
  table["com.microsoft::DequantizeLinear"] = convertDequantizeLinear;
  table["com.microsoft::QuantizeLinear"] = convertQuantizeLinear;
  table["com.microsoft::DynamicQuantizeMatMul"] = convertDynamicQuantizeMatMul;
  table["com.microsoft::MatMulIntegerToFloat"] = convertMatMulIntegerToFloat;
  table["com.microsoft::QGemm"] = convertQGemm;
  table["com.microsoft::QLinearAdd"] = inReals(6, [](Site& site) { return realAt(site, 0) + realAt(site, 3); });
  table["com.microsoft::QLinearMul"] = inReals(6, [](Site& site) { return realAt(site, 0) * realAt(site, 3); });
  table["com.microsoft::QLinearSigmoid"] = inReals(3, [](Site& site) { return call("sigmoid", {realAt(site, 0)}); });
  table["com.microsoft::QLinearLeakyRelu"] = inReals(
      3, [](Site& site) { return call("nn.leaky_relu", {realAt(site, 0)}, {{"alpha", site.real("alpha", 0.01)}}); });
  table["com.microsoft::QLinearGlobalAveragePool"] = inReals(3, [](Site& site) {
    return call("nn.global_avg_pool2d", {realAt(site, 0)}, {{"layout", site.flag("channels_last") ? "NHWC" : "NCHW"}});
  });
  table["com.microsoft::QLinearAveragePool"] = inReals(3, [](Site& site) {
    const bool channelsLast = site.flag("channels_last");
    const Term y = averagePool(site, channelsLast ? moveAxis(realAt(site, 0), -1, 1) : realAt(site, 0));
    return channelsLast ? moveAxis(y, 1, -1) : y;
  });
  table["com.microsoft::QLinearSoftmax"] = inReals(3, [](Site& site) {
    return alongRows(realAt(site, 0), site.integer("axis", -1), site.integer("opset"),
                     [](const Term& x, int axis) { return call("nn.softmax", {x}, {{"axis", axis}}); });
  });
  table["com.microsoft::QLinearConcat"] = [](Site& site) {
    Terms parts{realAt(site, 2)};
    for (size_t first = 5; first < site.inputCount(); first += 3) parts.push_back(realAt(site, first));
    return quantize(concatenate(parts, site.integer("axis")), scaleAt(site, 0), zeroPointAt(site, 1), site[1].dtype());
  };
}

}  // namespace

void addQuantized(Converters& table) {
  table["ConvInteger"] = [](Site& site) {
    return integerConv(site, site[0], zeroPointAt(site, 2), site[1], zeroPointAt(site, 3));
  };
  table["DequantizeLinear"] = convertDequantizeLinear;
  table["DynamicQuantizeLinear"] = [](Site& site) { return quantizeDynamically(site[0]); };
  table["MatMulInteger"] = [](Site& site) {
    return integerMatMul(site[0], zeroPointAt(site, 2), site[1], zeroPointAt(site, 3));
  };
  table["QLinearConv"] = convertQLinearConv;
  table["QLinearMatMul"] = convertQLinearMatMul;
  table["QuantizeLinear"] = convertQuantizeLinear;
  addRuntimeExtensions(table);
}

}  // namespace irc::onnx
