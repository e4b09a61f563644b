#include "RaiseLtq.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

#include "Common.h"
#include "irc/pattern/Matcher.h"
#include "pattern/ConstantValues.h"
#include "pattern/GraphEdit.h"

namespace irc::passes {
namespace {

using P = Pattern;

// A level may move by 1e-5 of the top level. Uneven levels take 8e-6 of that. Adding and subtracting a ramp of at most
// 8 times the top level rounds by 1.1e-6, and the rest covers the rounding of the step.
constexpr double kLevelTolerance = 8e-6;
constexpr double kMaxRampHeight = 8;
constexpr size_t kMaxLevelsByWidths = 255;
constexpr int kMaxFormulaDepth = 8;

P above(const P& value, const P& threshold) {
  return P::call("greater", {value, threshold}) | P::call("less", {threshold, value});
}

P half(const P& value) {
  return P::call("divide", {value, P::number(2)}) | P::call("multiply", {value, P::number(0.5)});
}

/// `where(x > thresholds[i], arms[i], ...)`, from the innermost outward, around `base`.
struct Chain {
  Value x;
  Values thresholds;
  Values arms;
  Value base;
};

/// The longest chains of `fn`, by their outermost `where`.
std::map<Value, Chain> findChains(const Function& fn) {
  static const P link = P::call("where", {above(P::any("x"), P::any("threshold")), P::any(), P::any()});
  std::map<Value, std::pair<Value, Value>> links;
  for (Value value{0}; value.id < fn.nodes().size(); ++value.id) {
    if (!fn[value].is("where") || fn[value].type.dtype() != DType::F32) continue;
    const std::optional<Match> match = matchAt(fn, value, link);
    if (!match || match->type("threshold").count() != 1 || match->type("x") != fn[value].type) continue;
    links[value] = {(*match)["x"], (*match)["threshold"]};
  }
  std::map<Value, Chain> chains;
  // Each link goes to one chain, which keeps this linear. Another chain that shares it ends there, on no constant.
  while (!links.empty()) {
    const Value top = links.rbegin()->first;
    Chain chain{.x = links.rbegin()->second.first, .base = top};
    for (auto at = links.find(top); at != links.end() && at->second.first == chain.x; at = links.find(chain.base)) {
      chain.thresholds.push_back(at->second.second);
      chain.arms.push_back(fn[chain.base].operands[1]);
      chain.base = fn[chain.base].operands[2];
      links.erase(at);
    }
    std::reverse(chain.thresholds.begin(), chain.thresholds.end());
    std::reverse(chain.arms.begin(), chain.arms.end());
    chains[top] = std::move(chain);
  }
  return chains;
}

class Raiser {
 public:
  Raiser(const FunctionRef& fn, std::map<Value, Chain> chains, const PassContext& context)
      : fn_(*fn), chains_(std::move(chains)), context_(context), users_(usersOf(*fn)), constants_(*fn), edit_(fn) {}

  /// Replaces `stairs + ramp - ramp` by `stairs`.
  FunctionRef dropRamps() {
    const P stairs = P::any("stairs"), ramp = P::any("ramp");
    const auto add = [](const P& a, const P& b) { return P::call("add", {a, b}); };
    const auto subtract = [](const P& a, const P& b) { return P::call("subtract", {a, b}); };
    const P sum =
        subtract(add(stairs, ramp), ramp) | add(subtract(stairs, ramp), ramp) | add(stairs, subtract(ramp, ramp));
    const MatchOptions options{.accept = [&](const Match& match) -> Objection {
      const auto steps = chains_.find(match["stairs"]), slopes = chains_.find(match["ramp"]);
      const std::optional<double> step = steps != chains_.end() ? stepOf(steps->second) : std::nullopt;
      if (!step) return "";
      const double limit = kMaxRampHeight * *step * static_cast<double>(steps->second.arms.size());
      if (slopes == chains_.end() || !(heightOf(slopes->second) <= limit)) {
        remark(context_, "raise", fn_[match.root].loc,
               "the term that is added to an ltq and subtracted again stays: it may be NaN or above {}", limit);
        return "";
      }
      return edit_.replace(match.root, [&](Builder&) { return match["stairs"]; });
    }};
    for (Value value{0}; value.id < fn_.nodes().size(); ++value.id) {
      if (fn_[value].is("add") || fn_[value].is("subtract")) matchAt(fn_, value, sum, options);
    }
    return edit_.finish();
  }

  FunctionRef raiseChains() {
    for (const auto& [top, chain] : chains_) {
      if (constants_.tensor(chain.x)) continue;
      const Objection objection = raiseChain(top, chain);
      if (!objection) {
        remark(context_, "raise", fn_[top].loc, "raised a chain of {} thresholds to ltq", chain.arms.size());
      } else if (chain.arms.size() > 1 && fn_[chain.arms.front()].type.count() == 1) {
        remark(context_, "raise", fn_[top].loc, "not raised to ltq: {}", *objection);
      }
    }
    return edit_.finish();
  }

 private:
  /// The parameters from which `ltq` computes its thresholds.
  struct Widths {
    Value a, eps, start;
  };
  /// A value is at most `factor` times the segment's width to the power `power` in size.
  struct Bound {
    double factor = std::numeric_limits<double>::infinity();
    int power = 0;
  };
  /// The part of a ramp on which `x - edge` is positive and within `span`.
  struct Segment {
    Value x, edge;
    std::optional<Value> width;
    Bound span;
  };

  bool isZero(Value value) {
    // An open tensor of one value is not folded.
    while (fn_[value].is("broadcast_to") || fn_[value].is("broadcast_to_like") || fn_[value].is("full")) {
      value = fn_[value].operands[0];
    }
    if (fn_[value].is("full_like")) value = fn_[value].operands[1];
    if (fn_[value].is("zeros") || fn_[value].is("zeros_like")) return true;
    const Tensor* data = constants_.tensor(value);
    for (int64_t i = 0; data && i < data->size(); ++i) {
      if (data->real(i) != 0 || std::signbit(data->real(i))) return false;
    }
    return data != nullptr;
  }

  /// The step of a chain whose levels are 0, step, 2 * step and so on.
  std::optional<double> stepOf(const Chain& chain) {
    const auto [entry, isNew] = steps_.try_emplace(&chain);
    if (!isNew) return entry->second;
    std::vector<double> levels;
    for (Value arm : chain.arms) {
      const std::optional<double> level = constants_.scalar(arm);
      if (!level) return std::nullopt;
      levels.push_back(*level);
    }
    const double top = levels.back(), count = static_cast<double>(levels.size());
    if (!std::isnormal(static_cast<float>(top / count)) || top < 0 || !isZero(chain.base)) return std::nullopt;
    for (const double step : {2 / count, levels.front(), top / count}) {
      bool fits = true;
      for (size_t i = 0; i < levels.size(); ++i) {
        fits = fits && std::abs(levels[i] - step * static_cast<double>(i + 1)) <= kLevelTolerance * top;
      }
      if (fits) return entry->second = step;
    }
    return std::nullopt;
  }

  /// Equal values, even where a trace computes them again at each use.
  bool same(Value a, Value b, int depth = 3) {
    if (a == b) return true;
    const Tensor *first = constants_.tensor(a), *second = constants_.tensor(b);
    if (first || second) return first && second && first->identical(*second);
    const Node &left = fn_[a], &right = fn_[b];
    return depth > 0 && left.op && left.op == right.op && left.attrs == right.attrs &&
           std::equal(left.operands.begin(), left.operands.end(), right.operands.begin(), right.operands.end(),
                      [&](Value l, Value r) { return same(l, r, depth - 1); });
  }

  /// The other operand, if `sum` adds something to `term`.
  std::optional<Value> increment(Value sum, Value term) {
    const Node& node = fn_[sum];
    if (node.is("add") && same(node.operands[0], term)) return node.operands[1];
    if (node.is("add") && same(node.operands[1], term)) return node.operands[0];
    return std::nullopt;
  }

  /// A bound on the size of a ramp for every input. NaN and the infinities only reach its two constant ends.
  double heightOf(const Chain& ramp) {
    const auto [entry, isNew] = heights_.try_emplace(&ramp, Bound().factor);
    const std::optional<double> top = constants_.scalar(ramp.arms.back());
    const std::optional<double> base = isZero(ramp.base) ? 0.0 : constants_.scalar(ramp.base);
    if (!isNew || !top || !base || !std::isfinite(*top + *base)) return entry->second;
    double height = std::max(std::abs(*top), std::abs(*base));
    for (size_t i = 0; i + 1 < ramp.arms.size(); ++i) {
      Segment segment{ramp.x, ramp.thresholds[i], increment(ramp.thresholds[i + 1], ramp.thresholds[i]), {}};
      const std::optional<double> low = constants_.scalar(segment.edge);
      const std::optional<double> high = constants_.scalar(ramp.thresholds[i + 1]);
      if (low && high) {
        segment.span = {std::abs(*high - *low), 0};
      } else if (segment.width) {
        // Rounding `edge + width` moves it by at most `width`.
        const std::optional<double> width = constants_.scalar(*segment.width);
        segment.span = width ? Bound{2 * std::abs(*width), 0} : Bound{2, 1};
      }
      const Bound bound = boundOf(ramp.arms[i], segment, kMaxFormulaDepth);
      if (bound.power != 0) return entry->second;
      height = std::max(height, bound.factor);
    }
    return entry->second = height;
  }

  Bound boundOf(Value value, const Segment& segment, int depth) {
    const Node& node = fn_[value];
    Bound bound;
    if (const std::optional<double> constant = constants_.scalar(value)) {
      bound.factor = std::abs(*constant);
    } else if (depth == 0 || node.operands.size() != 2) {
      return {};
    } else if (node.is("subtract") && node.operands[0] == segment.x && same(node.operands[1], segment.edge)) {
      bound = segment.span;
    } else if (node.is("divide")) {
      const Bound left = boundOf(node.operands[0], segment, depth - 1);
      if (const std::optional<double> divisor = constants_.scalar(node.operands[1])) {
        bound = {left.factor / std::abs(*divisor), left.power};
      } else if (segment.width && same(node.operands[1], *segment.width)) {
        bound = {left.factor, left.power - 1};
      }
    } else if (node.is("multiply") || node.is("add") || node.is("subtract")) {
      const Bound left = boundOf(node.operands[0], segment, depth - 1);
      const Bound right = boundOf(node.operands[1], segment, depth - 1);
      if (node.is("multiply")) {
        bound = {left.factor * right.factor, left.power + right.power};
      } else if (left.power == right.power) {
        bound = {left.factor + right.factor, left.power};
      }
    }
    return bound.factor < std::numeric_limits<float>::max() / 2 ? bound : Bound();
  }

  /// The vector of which `value` is element number `index`.
  std::optional<Value> vectorOf(Value value, int64_t index) {
    for (int i = 0; i < 2 && (fn_[value].is("reshape") || fn_[value].is("squeeze")); ++i)
      value = fn_[value].operands[0];
    const Node& node = fn_[value];
    const bool picks = node.is("take") ? constants_.scalar(node.operands[1]) == static_cast<double>(index)
                                       : node.is("strided_slice") && node.attrs["begin"].extents() == Extents{index};
    if (!picks || node.type.count() != 1) return std::nullopt;
    const Type& source = fn_[node.operands[0]].type;
    return source.rank() == 1 && index < source.count().min() ? std::optional(node.operands[0]) : std::nullopt;
  }

  /// If `thresholds` are computed exactly as `ltq` does it, from what.
  std::optional<Widths> widthsOf(const Values& thresholds) {
    static const P first = P::call("add", {P::any("start"), half(P::any("this"))});
    static const P gap = P::call("add", {half(P::any("previous")), half(P::any("this"))}) |
                         half(P::call("add", {P::any("previous"), P::any("this")}));
    static const P clamped = P::call("where", {above(P::any("a"), P::any("eps")), P::any("a"), P::any("eps")});
    const auto expect = [](bool holds) { return holds ? Objection() : ""; };

    const std::optional<Match> start = matchAt(
        fn_, thresholds[0], first, {.accept = [&](const Match& m) { return expect(!!vectorOf(m["this"], 0)); }});
    if (!start) return std::nullopt;
    const Value widths = *vectorOf((*start)["this"], 0);
    for (int64_t i = 1; i < std::ssize(thresholds); ++i) {
      const std::optional<Value> added = increment(thresholds[i], thresholds[i - 1]);
      const MatchOptions neighbours{.accept = [&](const Match& m) {
        return expect(vectorOf(m["previous"], i - 1) == widths && vectorOf(m["this"], i) == widths);
      }};
      if (!added || !matchAt(fn_, *added, gap, neighbours)) return std::nullopt;
    }
    const std::optional<Match> clamp = matchAt(fn_, widths, clamped);
    if (!clamp || clamp->type("eps").count() != 1 || clamp->type("a") != fn_[widths].type) return std::nullopt;
    return Widths{(*clamp)["a"], (*clamp)["eps"], (*start)["start"]};
  }

  /// Splits a product into a tensor of the product's type and a factor of one element.
  std::optional<std::pair<Value, Value>> scaled(Value product) const {
    const Node& node = fn_[product];
    for (size_t i = 0; i < 2 && node.is("multiply"); ++i) {
      const Value tensor = node.operands[i], factor = node.operands[1 - i];
      if (fn_[tensor].type == node.type && fn_[factor].type.count() == 1) return std::pair(tensor, factor);
    }
    return std::nullopt;
  }

  /// `factor` times `scale`, if there is one.
  Value scaleBy(Builder& b, std::optional<Value> scale, double factor) {
    if (scale && factor == 1) return *scale;
    const std::optional<double> constant = scale ? constants_.scalar(*scale) : 1.0;
    if (constant) return b.scalar(DType::F32, *constant * factor);
    return b.call("multiply", {*scale, b.scalar(DType::F32, factor)});
  }

  Value callWithWidths(Builder& b, const Chain& chain, const Widths& widths, double step, std::optional<Value> scale2) {
    const int64_t count = std::ssize(chain.arms);
    const int bits = std::bit_width(chain.arms.size());
    const int64_t levels = (int64_t{1} << bits) - 1;
    Value a = widths.a;
    if (b.type(a).size() > count) {
      a = b.call("strided_slice", {a}, {{"begin", Shape{0}}, {"end", Shape{count}}, {"strides", Shape{1}}});
    }
    if (levels > count) {
      // Nothing is above the thresholds that these widths give.
      const std::vector<double> endless(levels - count, std::numeric_limits<double>::infinity());
      a = b.call("concatenate", {b.tuple({a, b.constant(Tensor::fromReals(DType::F32, {levels - count}, endless))})});
    }
    const auto input = scaled(chain.x);
    Values operands{input ? input->first : chain.x, a, widths.start, input ? input->second : b.scalar(DType::F32, 1),
                    scaleBy(b, scale2, step / (2 / static_cast<double>(levels)))};
    Attrs attrs{{"num_bits", bits}};
    const std::optional<double> eps = constants_.scalar(widths.eps);
    if (eps > 0.0) {
      attrs.set("eps", scalarAttr(*constants_.tensor(widths.eps)));
    } else {
      operands.push_back(widths.eps);
    }
    return b.call("ltq", std::move(operands), attrs);
  }

  Objection raiseChain(Value top, const Chain& chain) {
    const std::optional<double> step = stepOf(chain);
    if (!step) return "the levels are not constants that rise from 0 in even steps";
    Value root = top;
    std::optional<Value> scale2;
    if (const auto product = users_[top.id].size() == 1 ? scaled(users_[top.id][0]) : std::nullopt) {
      // One product of two chains of one element must not be claimed by both.
      if (product->first == top) std::tie(root, scale2) = std::pair(users_[top.id][0], product->second);
    }
    const Values& thresholds = chain.thresholds;
    if (const auto widths = thresholds.size() <= kMaxLevelsByWidths ? widthsOf(thresholds) : std::nullopt) {
      return edit_.replace(root, [&](Builder& b) { return callWithWidths(b, chain, *widths, *step, scale2); });
    }

    // Either all thresholds are constants, or the gaps between them are.
    const bool fixed = constants_.scalar(thresholds[0]).has_value();
    std::vector<double> numbers;
    for (size_t i = fixed ? 0 : 1; i < thresholds.size(); ++i) {
      const std::optional<Value> source = fixed ? thresholds[i] : increment(thresholds[i], thresholds[i - 1]);
      const std::optional<double> number = source ? constants_.scalar(*source) : std::nullopt;
      if (!number) return fmt::format("threshold {} is not known to be above the one before", i + 1);
      const double least = !fixed ? 0 : i == 0 ? *number : numbers.back();
      if (!(*number >= least)) return fmt::format("the thresholds do not rise at number {}", i + 1);
      numbers.push_back(*number);
    }
    return edit_.replace(root, [&](Builder& b) {
      Value table = b.constant(Tensor::fromReals(DType::F32, {std::ssize(numbers)}, numbers));
      if (!fixed) {
        const Value first = b.call("reshape", {thresholds[0]}, {{"newshape", Shape{1}}});
        table = numbers.empty() ? first : b.call("cumsum", {b.call("concatenate", {b.tuple({first, table})})});
      }
      return b.call("ltq", {chain.x, table, scaleBy(b, scale2, *step)});
    });
  }

  const Function& fn_;
  std::map<Value, Chain> chains_;
  const PassContext& context_;
  std::vector<Values> users_;
  ConstantValues constants_;
  GraphEdit edit_;
  std::map<const Chain*, std::optional<double>> steps_;
  std::map<const Chain*, double> heights_;
};

}  // namespace

FunctionRef raiseLtq(const FunctionRef& fn, const PassContext& context) {
  std::map<Value, Chain> chains = findChains(*fn);
  if (chains.empty()) return fn;
  const FunctionRef plain = Raiser(fn, std::move(chains), context).dropRamps();
  return Raiser(plain, findChains(*plain), context).raiseChains();
}

}  // namespace irc::passes
