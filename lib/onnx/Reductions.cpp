#include <algorithm>

#include "CheckedIndices.h"
#include "Site.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

constexpr int64_t kOpsetOfSingleAxes = 13;

using Reduction = std::function<Term(const Term& x, const Shape& axes, bool keepDims)>;

Converter reducing(Reduction reduction) {
  return [reduction = std::move(reduction)](Site& site) {
    const Term x = site[0];
    Shape axes = site.distinctAxes(site.integersOf(1, "axes").value_or(Shape()), x.rank());
    if (!site.flag("noop_with_empty_axes") && axes.empty()) axes = iota(x.rank());
    return reduction(x, axes, site.flag("keepdims", true));
  };
}

Reduction plain(const char* op, const char* onFlags = nullptr) {
  return [=](const Term& x, const Shape& axes, bool keepDims) {
    return reduce(onFlags != nullptr && x.dtype() == DType::Bool ? onFlags : op, x, axes, keepDims);
  };
}

/// For a reduction that takes roots or logarithms, which integers lack.
Reduction inFloats(Reduction reduction) {
  return [reduction = std::move(reduction)](const Term& x, const Shape& axes, bool keepDims) {
    return reduction(isFloat(x.dtype()) ? x : x.cast(DType::F64), axes, keepDims).cast(x.dtype());
  };
}

Term sumOfMagnitudes(const Term& x, const Shape& axes, bool keepDims) {
  return reduce("sum", call("abs", {x}), axes, keepDims);
}

Term sumOfSquares(const Term& x, const Shape& axes, bool keepDims) { return reduce("sum", x * x, axes, keepDims); }

Term length(const Term& x, const Shape& axes, bool keepDims) { return call("sqrt", {sumOfSquares(x, axes, keepDims)}); }

Term logSum(const Term& x, const Shape& axes, bool keepDims) { return call("log", {reduce("sum", x, axes, keepDims)}); }

Term logSumExp(const Term& x, const Shape& axes, bool keepDims) {
  const Term largest = reduce("max", x, axes, true);
  const Term shift = call("where", {call("isinf", {largest}), x.scalar(0), largest});
  const Term shifted = logSum(call("exp", {x - shift}), axes, keepDims);
  return shifted + shift.reshape(shifted.extents());
}

Term argExtreme(Site& site, std::string_view op) {
  const Term x = site[0];
  const Attrs attrs{{"axis", Shape{x.axis(site.integer("axis", 0))}},
                    {"keepdims", site.flag("keepdims", true)},
                    {"select_last_index", site.flag("select_last_index")}};
  return call(op, {x}, attrs).cast(DType::I64);
}

Converter onRows(AlongAxis apply) {
  return [apply = std::move(apply)](Site& site) {
    return alongRows(site[0], site.integer("axis", site.opset() < kOpsetOfSingleAxes ? 1 : -1), site.opset(), apply);
  };
}

Term hardmax(const Term& x, int axis) {
  return call("one_hot", {call("argmax", {x}, {{"axis", Shape{axis}}}), x.scalar(1), x.scalar(0)},
              {{"depth", x.extent(axis)}, {"axis", axis}, {"dtype", x.dtype()}});
}

Term convertCumSum(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integerOf(1));
  const bool backwards = site.flag("reverse");
  const auto oriented = [&](const Term& y) { return backwards ? call("reverse", {y}, {{"axis", axis}}) : y; };
  return oriented(call("cumsum", {oriented(x)}, {{"axis", axis}, {"exclusive", site.flag("exclusive")}}));
}

Outputs convertTopK(Site& site) {
  const Term x = site[0];
  const int axis = x.axis(site.integer("axis", -1));
  const Extent n = x.extent(axis);
  if (site.opset() >= 10 && site[1].count() != 1) throw site.error("k must be one number, but is {}", site[1].type());
  const Extent k = site.opset() < 10 ? site.integer("k") : sizeOf(site, site[1], n);
  const bool ascending = !site.flag("largest", true);
  site.ignore({"sorted"});
  if (k.max() < 0 || k.min() > n.max())
    throw site.error("cannot take {} elements from axis {} of {}", k, axis, x.type());
  const Attrs attrs{{"axis", axis}, {"is_ascend", ascending}, {"dtype", DType::I64}};
  if (!k.isOpen() && k != 0) return call("topk", {x}, Attrs(attrs).set("k", k)).fields();
  // To `topk`, a k of 0 means all.
  const Term positions = call("argsort", {x}, Attrs(attrs).set("count", k));
  return Terms{call("gather", {x, positions}, {{"axis", axis}}), positions};
}

/// Takes the classes from input 1 and their weights from input 2.
Term likelihoodLoss(Site& site, const Term& logProbabilities) {
  const Term target = site[1].cast(DType::I64);
  const Extents onePerPlace =
      chained({logProbabilities.extent(0), 1}, logProbabilities.extents(2, logProbabilities.rank()));
  const Term zero = logProbabilities.scalar(0);
  std::optional<Term> ignored;
  if (site.has("ignore_index")) ignored = call("equal", {target, site.constant({}, {site.integer("ignore_index")})});
  const Term classes = checkedIndices(site, ignored ? call("where", {*ignored, target.scalar(0), target}) : target,
                                      {logProbabilities.extent(1)}, Negative::IsError);
  Term weight = site.has(2) ? call("take", {site[2], classes}) : full(zero.scalar(1), target.extents());
  const Term picked = call("gather", {logProbabilities, classes.reshape(onePerPlace)}, {{"axis", 1}});
  Term loss = call("negative", {picked.reshape(target.extents())}) * weight;
  if (ignored) {
    weight = call("where", {*ignored, zero, weight});
    loss = call("where", {*ignored, zero, loss});
  }
  const std::string reduction = site.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return loss;
  return reduction == "sum" ? call("sum", {loss}) : call("sum", {loss}) / call("sum", {weight});
}

}  // namespace

Term alongRows(const Term& x, int64_t axis, int64_t opset, const AlongAxis& apply) {
  const int first = x.axis(axis);
  if (opset >= kOpsetOfSingleAxes) return apply(x, first);
  const Term rows = x.reshape(chained(x.extents(0, first), {x.extents(first, x.rank()).product()}));
  return apply(rows, first).reshape(x.extents());
}

void addReductions(Converters& table) {
  table["ReduceL1"] = reducing(sumOfMagnitudes);
  table["ReduceL2"] = roundedOnce(reducing(inFloats(length)));
  table["ReduceLogSum"] = roundedOnce(reducing(inFloats(logSum)));
  table["ReduceLogSumExp"] = roundedOnce(reducing(inFloats(logSumExp)));
  table["ReduceMax"] = reducing(plain("max", "any"));
  table["ReduceMean"] = reducing(plain("mean"));
  table["ReduceMin"] = reducing(plain("min", "all"));
  table["ReduceProd"] = reducing(plain("prod"));
  table["ReduceSum"] = reducing(plain("sum"));
  table["ReduceSumSquare"] = roundedOnce(reducing(sumOfSquares));
  table["ArgMax"] = [](Site& site) { return argExtreme(site, "argmax"); };
  table["ArgMin"] = [](Site& site) { return argExtreme(site, "argmin"); };
  table["CumSum"] = convertCumSum;
  table["TopK"] = convertTopK;

  table["Hardmax"] = onRows(hardmax);
  table["LogSoftmax"] = onRows([](const Term& x, int axis) { return call("nn.log_softmax", {x}, {{"axis", axis}}); });
  table["Softmax"] = onRows([](const Term& x, int axis) { return call("nn.softmax", {x}, {{"axis", axis}}); });
  table["NegativeLogLikelihoodLoss"] =
      roundedOnce([](Site& site) { return likelihoodLoss(site, site.withRank(0, 2)); });
  table["SoftmaxCrossEntropyLoss"] = roundedOnce([](Site& site) {
    const Term logProbabilities = call("nn.log_softmax", {site.withRank(0, 2)}, {{"axis", 1}});
    return Terms{likelihoodLoss(site, logProbabilities), logProbabilities};
  });
}

}  // namespace irc::onnx
