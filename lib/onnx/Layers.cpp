#include <algorithm>
#include <cmath>
#include <limits>

#include "Activations.h"
#include "CheckedIndices.h"
#include "Site.h"

namespace irc::onnx {
namespace {

Term convertGemm(Site& site) {
  const Term a = site[0];
  const Term b = site[1];
  site.ignore({"broadcast"});
  if (b.rank() != 2) throw site.error("the second input must be a matrix, but is {}", b.type());
  Shape order = iota(a.rank());
  if (site.flag("transA") && a.rank() > 1) std::swap(order[a.rank() - 2], order.back());
  const Term left = transpose(a, order);
  const Term product = site.flag("transB") ? unroundedProduct("nn.dense", left, b, {{"units", unitsOf(b, 0)}})
                                           : unroundedProduct("nn.matmul", left, b, {{"units", unitsOf(b, 1)}});
  const Term y = scaled(product, site.real("alpha", 1));
  const double beta = site.real("beta", 1);
  const Term c = site.optional(2);
  if (!c || beta == 0) return y.cast(a.dtype());
  const Term bias = scaled(widened(c), beta);
  const Term sum =
      c.extents() == Extents{y.extent(-1)} ? call("nn.bias_add", {y, bias}, {{"axis", y.rank() - 1}}) : y + bias;
  if (differ(sum.extents(), y.extents()))
    throw site.error("{} does not broadcast to the product, {}", c.type(), y.type());
  return sum.cast(a.dtype());
}

Term convertFusedGemm(Site& site) {
  Term y = convertGemm(site);
  if (!site.has("activation")) return y;
  ActivationParameters parameters;
  if (site.has("activation_alpha")) parameters.alphas = {site.real("activation_alpha")};
  if (site.has("activation_beta")) parameters.betas = {site.real("activation_beta")};
  return activationCalled(site, site.text("activation"), parameters)(y);
}

Term convertFusedMatMul(Site& site) {
  const auto operand = [&](size_t input, std::string_view swapsBatch, std::string_view swapsMatrix) {
    const Term x = site.flag(swapsBatch) ? moveAxis(site[input], 0, -2) : site[input];
    return site.flag(swapsMatrix) && x.rank() > 1 ? moveAxis(x, -1, -2) : x;
  };
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                site.real("alpha", 1));
}

Shape axesFrom(int first, const Term& x) {
  Shape axes = iota(x.rank());
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

Term meanSquare(const Term& x, const Shape& axes) { return reduce("mean", x * x, axes, true); }

/// `x` in a dtype that is as wide as those of the `parameters` and as `stash_type`, and no narrower than float32.
Term inStatisticsType(Site& site, const Term& x, Terms parameters) {
  if (!isFloat(x.dtype())) throw site.error("the data must be floats, but is {}", x.type());
  parameters.push_back(x);
  return x.cast(site.dtype("stash_type", DType::F32) == DType::F64 ? DType::F64 : widestFloat(parameters));
}

Outputs convertBatchNormalization(Site& site) {
  const Term x = inStatisticsType(site, site.withRank(0, 2), {site[1], site[2], site[3], site[4]});
  const auto vector = [&](size_t input) { return site[input].cast(x.dtype()); };
  const auto normalised = [&, epsilon = site.real("epsilon", 1e-5)](const Term& mean, const Term& variance) {
    const Term y = call("nn.batch_norm", {x, vector(1), vector(2), mean, variance}, {{"epsilon", epsilon}}).field(0);
    return y.cast(site[0].dtype());
  };
  site.ignore({"is_test", "momentum"});
  if (!site.flag("spatial", true)) throw site.error("spatial=0 is not supported");
  if (!site.flag("training_mode")) return normalised(vector(3), vector(4));

  const Shape axes = joined({0}, axesFrom(2, x));
  const Term centre = reduce("mean", x, axes, true);
  const Term mean = centre.reshape({x.extent(1)});
  const Term variance = meanSquare(x - centre, axes).reshape({x.extent(1)});
  const auto running = [&, momentum = site.real("momentum", 0.9)](size_t input, const Term& now) {
    return (vector(input) * momentum + now * (1 - momentum)).cast(site[input].dtype());
  };
  return Terms{normalised(mean, variance), running(3, mean), running(4, variance)};
}

/// `beta` may be absent.
Term layerNorm(const Term& x, int axis, Term gamma, Term beta, double epsilon) {
  gamma = gamma.cast(x.dtype());
  if (beta) beta = beta.cast(x.dtype());
  // Relay normalises along one axis, and its gamma and beta are vectors.
  const Extents row = x.extents(axis, x.rank());
  const Extents flat{row.product()};
  const bool fitsRow = gamma.extents() == row && (!beta || beta.extents() == row);
  Term y = call("nn.layer_norm",
                {x.reshape(chained(x.extents(0, axis), flat)), fitsRow ? gamma.reshape(flat) : full(x.scalar(1), flat),
                 fitsRow && beta ? beta.reshape(flat) : full(x.scalar(0), flat)},
                {{"epsilon", epsilon}});
  y = y.reshape(x.extents());
  if (fitsRow) return y;
  return beta ? y * gamma + beta : y * gamma;
}

Term inverseRootMeanSquare(const Term& x, int axis, double epsilon) {
  return call("rsqrt", {meanSquare(x, axesFrom(axis, x)) + epsilon});
}

/// The mean and the inverse of the standard deviation.
Terms layerStatistics(const Term& x, int axis, double epsilon, DType dtype) {
  const Term mean = reduce("mean", x, axesFrom(axis, x), true);
  return {mean.cast(dtype), inverseRootMeanSquare(x - mean, axis, epsilon).cast(dtype)};
}

Outputs convertLayerNormalization(Site& site) {
  const Term x = inStatisticsType(site, site[0], {site[1], site.optional(2)});
  const int axis = x.axis(site.integer("axis", -1));
  const double epsilon = site.real("epsilon", 1e-5);
  const Term y = layerNorm(x, axis, site[1], site.optional(2), epsilon).cast(site[0].dtype());
  if (site.outputCount() == 1) return y;
  const Terms statistics = layerStatistics(x, axis, epsilon, site.dtype("stash_type", DType::F32));
  return Terms{y, statistics[0], statistics[1]};
}

/// Also ONNX Runtime's SimplifiedLayerNormalization, which has the second output.
Outputs convertRmsNormalization(Site& site) {
  const Term x = inStatisticsType(site, site[0], {site[1]});
  const Term factor = inverseRootMeanSquare(x, x.axis(site.integer("axis", -1)), site.real("epsilon", 1e-5));
  return Terms{(x * factor * site[1].cast(x.dtype())).cast(site[1].dtype()),
               factor.cast(site.dtype("stash_type", DType::F32))};
}

constexpr double kFusedNormEpsilon = 1e-12;

/// The sum of a skip connection: the first two inputs, and the optional input `bias`.
Term skipSum(Site& site, size_t bias) {
  const Term x = widened(site.withRank(0, 1));
  return (site.has(bias) ? x + site[bias].cast(x.dtype()) : x) + site[1].cast(x.dtype());
}

Outputs convertSkipLayerNormalization(Site& site) {
  const Term sum = skipSum(site, 4);
  const double epsilon = site.real("epsilon", kFusedNormEpsilon);
  const Term y = layerNorm(sum, sum.rank() - 1, site[2], site.optional(3), epsilon);
  const Terms statistics = layerStatistics(sum, sum.rank() - 1, epsilon, DType::F32);
  return Terms{y.cast(site[0].dtype()), statistics[0], statistics[1], sum.cast(site[0].dtype())};
}

Outputs convertSkipSimplifiedLayerNormalization(Site& site) {
  const Term sum = skipSum(site, 3);
  const Term factor = inverseRootMeanSquare(sum, sum.rank() - 1, site.real("epsilon", kFusedNormEpsilon));
  const Term y = sum * factor * site[2].cast(sum.dtype());
  return Terms{y.cast(site[0].dtype()), Term(), factor.cast(DType::F32), sum.cast(site[0].dtype())};
}

Outputs convertEmbedLayerNormalization(Site& site) {
  const Term ids = site[0];
  if (ids.rank() != 2) throw site.error("input_ids must be (batch, tokens), but is {}", ids.type());
  const auto rows = [&](size_t input, const Term& numbers) {
    const Term table = site.withRank(input, 2);
    const Term checked = checkedIndices(site, numbers, {table.extent(0)}, Negative::IsError);
    return widened(call("take", {table, checked}, {{"axis", 0}}));
  };
  Term sum = rows(2, ids) + (site.has(8) ? rows(3, site[8]) : widened(section(site[3], 0, 0, ids.extent(1))));
  if (site.has(1)) sum = sum + rows(4, site[1]);
  site.ignore({"mask_index_type"});
  const Term y = layerNorm(sum, sum.rank() - 1, site[5], site[6], site.real("epsilon", kFusedNormEpsilon));
  const Term lengths = site.has(7) ? reduce("sum", equals(site[7], 1).cast(DType::I32), {1}, false)
                                   : full(site.scalar(DType::I32, 0), {ids.extent(0)});
  return Terms{y.cast(site[2].dtype()), lengths, sum.cast(site[2].dtype())};
}

Term convertGroupNormalization(Site& site) {
  const Term x = inStatisticsType(site, site.withRank(0, 2), {site[1], site[2]});
  const int64_t groups = site.integer("num_groups");
  // Until opset 21 there was one scale and one bias per group.
  const auto perChannel = [&](size_t input) {
    Term vector = site[input].cast(x.dtype());
    if (groups < 1 || groups >= x.dim(1) || vector.shape() != Shape{groups}) return vector;
    return call("repeat", {vector}, {{"repeats", x.dim(1) / groups}, {"axis", 0}});
  };
  const Attrs attrs{{"num_groups", groups}, {"epsilon", site.real("epsilon", 1e-5)}};
  return call("nn.group_norm", {x, perChannel(1), perChannel(2)}, attrs).cast(site[0].dtype());
}

Term convertInstanceNormalization(Site& site) {
  return call("nn.instance_norm", {site[0], site[1], site[2]}, {{"epsilon", site.real("epsilon", 1e-5)}});
}

Term convertLrn(Site& site) {
  const Term x = site.withRank(0, 2);
  const int64_t size = site.integer("size");
  const Attrs attrs{{"size", size},
                    {"bias", site.real("bias", 1)},
                    {"alpha", site.real("alpha", 1e-4)},
                    {"beta", site.real("beta", 0.75)}};
  if (size % 2 != 0) return call("nn.lrn", {x}, attrs);
  // A window of even size reaches further forward in ONNX, and further back in Relay.
  const auto reversed = [](const Term& y) { return call("reverse", {y}, {{"axis", 1}}); };
  return reversed(call("nn.lrn", {reversed(x)}, attrs));
}

Term convertLpNormalization(Site& site) {
  const Term x = site[0];
  const int64_t p = site.integer("p", 2);
  if (p != 1 && p != 2) throw site.error("p must be 1 or 2, but is {}", p);
  const Term sum = reduce("sum", p == 1 ? call("abs", {x}) : x * x, {x.axis(site.integer("axis", -1))}, true);
  return call("where", {call("equal", {sum, x.scalar(0)}), x.scalar(0), x / (p == 1 ? sum : call("sqrt", {sum}))});
}

Term convertMeanVarianceNormalization(Site& site) {
  const Term x = site[0];
  Shape axes = site.distinctAxes(site.integers("axes", Shape{0, 2, 3}), x.rank());
  if (axes.empty()) axes = iota(x.rank());
  const Term centred = x - reduce("mean", x, axes, true);
  return centred / (call("sqrt", {meanSquare(centred, axes)}) + site.real("epsilon", 1e-9));
}

}  // namespace

void addLayers(Converters& table) {
  table["Det"] = [](Site& site) { return call("determinant", {site[0]}); };
  table["Einsum"] = [](Site& site) {
    return call("einsum", {tuple(site.builder(), site.tensors())}, {{"equation", site.text("equation")}});
  };
  table["Gemm"] = convertGemm;
  table["MatMul"] = [](Site& site) { return matmul(site[0], site[1]); };

  table["BatchNormalization"] = convertBatchNormalization;
  table["GroupNormalization"] = convertGroupNormalization;
  table["InstanceNormalization"] = roundedOnce(convertInstanceNormalization);
  table["LRN"] = convertLrn;
  table["LayerNormalization"] = convertLayerNormalization;
  table["LpNormalization"] = roundedOnce(convertLpNormalization);
  table["MeanVarianceNormalization"] = roundedOnce(convertMeanVarianceNormalization);
  table["RMSNormalization"] = table["SimplifiedLayerNormalization"] = convertRmsNormalization;

  table["com.microsoft::EmbedLayerNormalization"] = convertEmbedLayerNormalization;
  table["com.microsoft::FusedGemm"] = roundedOnce(convertFusedGemm);
  table["com.microsoft::FusedMatMul"] = roundedOnce(convertFusedMatMul);
  table["com.microsoft::SimplifiedLayerNormalization"] = convertRmsNormalization;
  table["com.microsoft::SkipLayerNormalization"] = convertSkipLayerNormalization;
  table["com.microsoft::SkipSimplifiedLayerNormalization"] = convertSkipSimplifiedLayerNormalization;
}

}  // namespace irc::onnx
