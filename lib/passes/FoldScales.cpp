#include "FoldScales.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <unordered_map>

#include "Common.h"
#include "irc/ir/Builder.h"

namespace irc::passes {
namespace {

/// Outside these bounds, folded weights could overflow or turn subnormal.
constexpr double kMinScale = 0x1p-40;
constexpr double kMaxScale = 0x1p40;
/// A larger shift is there to round, as in (x + 2^23) - 2^23.
constexpr double kMaxShift = 0x1p20;

/// The axis of the output channels in a contraction's result and in its weights.
struct Channels {
  int resultAxis;
  int weightAxis;
};

std::optional<Channels> channelsOf(const Node& node, const Function& fn) {
  if (node.kind != NodeKind::Op || node.operands.size() != 2 || !node.op->builtin) return std::nullopt;
  const Type& weights = fn[node.operands[1]].type;
  Channels channels{node.type.rank() - 1, 0};
  if (node.is("nn.conv1d") || node.is("nn.conv2d") || node.is("nn.conv3d") || node.is("nn.conv2d_transpose")) {
    const std::string& out = node.attrs["out_layout"].text();
    const std::string& layout = out.empty() ? node.attrs["data_layout"].text() : out;
    const std::string& kernel = node.attrs["kernel_layout"].text();
    if (layout.size() != node.type.rank() || kernel.size() != weights.rank()) return std::nullopt;
    channels = {static_cast<int>(layout.find('C')), static_cast<int>(kernel.find('O'))};
  } else if (node.is("nn.matmul") && weights.rank() == 2) {
    channels.weightAxis = node.attrs["transpose_b"].flag() ? 0 : 1;
  } else if (!node.is("nn.dense") || weights.rank() != 2) {
    return std::nullopt;
  }
  // With a depthwise multiplier or transposed groups, no one axis of the weights counts the channels.
  const Extent count = node.type.extent(channels.resultAxis);
  if (count.isOpen() || weights.extent(channels.weightAxis) != count) return std::nullopt;
  return channels;
}

/// A contraction and the steps after it, which give `contraction * scale + shift` per channel.
struct Chain {
  Value contraction;
  Channels channels;
  Value last;
  std::vector<double> scale;
  std::vector<double> shift;
  int scales = 0;
  int shifts = 0;
};

/// A constant operand of one value per channel, or of one in all.
struct Step {
  enum Kind : uint8_t { Add, Subtract, Multiply, Divide } kind;
  const Tensor* values;
};

std::optional<Step> stepOf(const Function& fn, const Node& node, Value data, int axis) {
  if (node.operands.size() != 2 || node.type != fn[data].type) return std::nullopt;
  const bool dataFirst = node.operands[0] == data;
  const Tensor* values = dataOf(fn[node.operands[dataFirst ? 1 : 0]]);
  if (values == nullptr) return std::nullopt;
  const int rank = node.type.rank();
  if (node.is("nn.bias_add")) {
    if (!dataFirst || (node.attrs["axis"].integer() + rank) % rank != axis) return std::nullopt;
    return Step{Step::Add, values};
  }
  const int place = axis - (rank - static_cast<int>(values->shape().size()));
  if (values->size() != 1 && (place < 0 || values->shape()[place] != values->size())) return std::nullopt;
  if (node.is("add")) return Step{Step::Add, values};
  if (node.is("multiply")) return Step{Step::Multiply, values};
  if (node.is("subtract") && dataFirst) return Step{Step::Subtract, values};
  if (node.is("divide") && dataFirst) return Step{Step::Divide, values};
  return std::nullopt;
}

bool isScale(const Step& step) { return step.kind == Step::Multiply || step.kind == Step::Divide; }

/// `chain` and one more step; nothing if its numbers get out of bounds.
std::optional<Chain> extended(Chain chain, const Step& step, Value last) {
  for (size_t c = 0; c < chain.scale.size(); ++c) {
    const double value = step.values->real(step.values->size() == 1 ? 0 : static_cast<int64_t>(c));
    if (isScale(step)) {
      const double factor = step.kind == Step::Multiply ? value : 1 / value;
      chain.scale[c] *= factor;
      chain.shift[c] *= factor;
    } else {
      chain.shift[c] += step.kind == Step::Add ? value : -value;
    }
    const double size = std::abs(chain.scale[c]);
    const bool inBounds =
        (size == 0 || (size >= kMinScale && size <= kMaxScale)) && std::abs(chain.shift[c]) <= kMaxShift;
    if (!inBounds) return std::nullopt;
  }
  ++(isScale(step) ? chain.scales : chain.shifts);
  chain.last = last;
  return chain;
}

bool isComparison(const Node& node) {
  return node.is("greater") || node.is("greater_equal") || node.is("less") || node.is("less_equal") ||
         node.is("equal") || node.is("not_equal");
}

class ChainFinder {
 public:
  ChainFinder(const Function& fn, const PassContext& context) : fn_(fn), context_(context), users_(usersOf(fn)) {}

  /// The longest chain that starts at `contraction`, if folding it saves anything.
  std::optional<Chain> find(Value contraction, Channels channels) const {
    const Node& start = fn_[contraction];
    const size_t count = start.type.dim(channels.resultAxis);
    Chain chain{contraction, channels, contraction};
    while (users_[chain.last.id].size() == 1 && chain.last != fn_.result()) {
      const Value next = users_[chain.last.id][0];
      const std::optional<Step> step = stepOf(fn_, fn_[next], chain.last, channels.resultAxis);
      if (!step) break;
      const char* refusal = refusalOf(start, *step, next);
      chain.scale.resize(count, 1);
      chain.shift.resize(count, 0);
      std::optional<Chain> longer = refusal == nullptr ? extended(chain, *step, next) : std::nullopt;
      if (longer) {
        chain = std::move(*longer);
        continue;
      }
      if (isScale(*step) || chain.shifts > 0) {
        remark(context_, "simplify", fn_[next].loc, "{} is not folded into the {} before it: {}", fn_[next].op->name,
               start.op->name, refusal != nullptr ? refusal : "its constant is too large, too small or not finite");
      }
      break;
    }
    if (chain.scales == 0 && chain.shifts < 2) return std::nullopt;
    return chain;
  }

 private:
  const char* refusalOf(const Node& contraction, const Step& step, Value next) const {
    const Node& weights = fn_[contraction.operands[1]];
    if (isHalf(weights.type.dtype()) || isHalf(contraction.type.dtype())) return "16-bit floats would lose too much";
    if (weights.type.dtype() != contraction.type.dtype()) return "the weights have another dtype";
    if (std::any_of(users_[next.id].begin(), users_[next.id].end(), [&](Value v) { return isComparison(fn_[v]); })) {
      return "its result is compared, and rounding it differently could move a value across a threshold";
    }
    if (!isScale(step)) return nullptr;
    if (dataOf(weights) == nullptr) return "the weights are not a constant with data";
    if (users_[contraction.operands[1].id].size() > 1) return "the weights are shared, and would be stored twice";
    return nullptr;
  }

  const Function& fn_;
  const PassContext& context_;
  std::vector<Values> users_;
};

template <typename T>
Tensor scaledWeights(const Tensor& weights, int axis, const std::vector<double>& scale) {
  Tensor result(weights.dtype(), weights.shape());
  const std::vector<T> factors(scale.begin(), scale.end());
  const int64_t run = denseStrides(weights.shape())[axis];
  // Weights that are mapped from a file may lie at any alignment.
  const auto* from = static_cast<const char*>(weights.data());
  const std::span<T> to = result.elements<T>();
  for (size_t at = 0; at < to.size();) {
    for (const T factor : factors) {
      for (const size_t end = at + run; at < end; ++at) {
        T weight;
        std::memcpy(&weight, from + at * sizeof(T), sizeof(T));
        to[at] = weight * factor;
      }
    }
  }
  return result;
}

/// `contraction` is the chain's first node, on values of `b`.
Value addFolded(Builder& b, Node contraction, const Chain& chain) {
  const DType dtype = contraction.type.dtype();
  if (chain.scales > 0) {
    const auto scaled = dtype == DType::F32 ? scaledWeights<float> : scaledWeights<double>;
    const Node& weights = b[contraction.operands[1]];
    std::string name = weights.name;
    contraction.operands[1] = b.constant(scaled(weights.constant, chain.channels.weightAxis, chain.scale));
    b.setName(contraction.operands[1], std::move(name));
  }
  const Value product = b.append(std::move(contraction));
  if (chain.shifts == 0) return product;
  const Value bias = b.constant(Tensor::fromReals(dtype, {static_cast<int64_t>(chain.shift.size())}, chain.shift));
  return b.call("nn.bias_add", {product, bias}, {{"axis", chain.channels.resultAxis}});
}

}  // namespace

FunctionRef foldScales(const FunctionRef& fn, const PassContext& context) {
  std::optional<ChainFinder> finder;
  std::unordered_map<uint32_t, Chain> byLast;
  std::unordered_map<uint32_t, Node> contractions;
  for (Value value{0}; value.id < fn->nodes().size(); ++value.id) {
    const std::optional<Channels> channels = channelsOf((*fn)[value], *fn);
    if (!channels || !isFloat((*fn)[value].type.dtype())) continue;
    if (!finder) finder.emplace(*fn, context);
    if (std::optional<Chain> chain = finder->find(value, *channels)) {
      contractions[value.id] = {};
      byLast.emplace(chain->last.id, std::move(*chain));
    }
  }
  if (byLast.empty()) return fn;
  return rewrite(*fn, [&](Builder& b, const Node& node, Value old) -> std::optional<Value> {
    if (const auto first = contractions.find(old.id); first != contractions.end()) first->second = node;
    const auto found = byLast.find(old.id);
    if (found == byLast.end()) return std::nullopt;
    const Chain& chain = found->second;
    const Node& contraction = contractions.at(chain.contraction.id);
    remark(context, "simplify", contraction.loc, "{} takes {} scale{} into its weights and {} shift{} into one bias",
           contraction.op->name, chain.scales, chain.scales == 1 ? "" : "s", chain.shifts,
           chain.shifts == 1 ? "" : "s");
    return addFolded(b, contraction, chain);
  });
}

}  // namespace irc::passes
