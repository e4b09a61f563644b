#include "QuantizedValues.h"

#include <algorithm>
#include <array>
#include <set>

namespace irc::passes {
namespace {

/// A window that lies wholly in the padding gives the lowest float, which no integer stands for.
bool windowsTouchInput(const Node& pool, const Type& input) {
  if (pool.attrs["pool_size"].isOpen() || pool.attrs["padding"].isOpen()) return false;
  const Shape window = pool.attrs["pool_size"].integers(), padding = pool.attrs["padding"].integers();
  const Shape strides = pool.attrs["strides"].integers(), dilation = pool.attrs["dilation"].integers();
  const auto most = [](const Shape& values) {
    return values.empty() ? 0 : *std::max_element(values.begin(), values.end());
  };
  const int64_t overhang = most(padding) + (pool.attrs["ceil_mode"].flag() ? most(strides) - 1 : 0);
  return input.count() != 0 && !mayCombineNone(pool, input) &&
         (overhang == 0 || (most(dilation) == 1 && overhang < *std::min_element(window.begin(), window.end())));
}

/// Whether each element of the result is the largest or the smallest of some elements of the first operand.
bool picksByRank(const Node& node) {
  constexpr std::array kPicks{"max",           "min",           "nn.adaptive_max_pool2d", "nn.global_max_pool2d",
                              "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"};
  return std::ranges::any_of(kPicks, [&](const char* name) { return node.is(name); });
}

}  // namespace

bool mayCombineNone(const Node& node, const Type& input) {
  return std::ranges::any_of(input.extents(), [&](const Extent& own) {
    const auto vanishesWithIt = [&](const Extent& other) {
      return Condition::atMost(minimum(other, 1), own).alwaysHolds();
    };
    return own.min() < 1 && std::ranges::none_of(node.type.extents(), vanishesWithIt);
  });
}

bool movesElements(const Node& node, const Function& fn) {
  // clang-format off
  static const std::set<std::string_view> kMoves = {
      "broadcast_to", "copy", "expand_dims", "gather", "nn.batch_flatten", "nn.depth_to_space", "nn.space_to_depth",
      "repeat", "reshape", "reverse", "split", "squeeze", "strided_slice", "take", "tile", "transpose"};
  // clang-format on
  if (node.kind == NodeKind::Field) return fn[node.operands[0]].is("split");
  if (node.kind != NodeKind::Op || !node.op->builtin || node.operands.empty()) return false;
  const Type& input = fn[node.operands[0]].type;
  if (node.is("nn.max_pool1d") || node.is("nn.max_pool2d") || node.is("nn.max_pool3d")) {
    return windowsTouchInput(node, input);
  }
  if (node.is("nn.upsampling")) return node.attrs["method"] == "nearest_neighbor";
  if (node.is("image.resize2d")) return node.attrs["method"] == "nearest_neighbor" && node.attrs["out_dtype"] == "";
  // The zeros that fill up a last block would not be the zero point.
  if (node.is("layout_transform")) return node.type.count() == input.count();
  return (kMoves.contains(node.op->name) || (picksByRank(node) && !mayCombineNone(node, input))) && input.count() != 0;
}

std::optional<Dequantized> QuantizedValues::find(Value value) {
  Dequantized found;
  for (; !fn_[value].is("qnn.dequantize"); value = fn_[value].operands[0]) {
    const Node& node = fn_[value];
    const bool padsZeros = node.is("nn.pad") && constants_.scalar(node.operands[1]) == 0.0;
    if (found.moves.size() == kMaxMoves || (!padsZeros && !movesElements(node, fn_))) return std::nullopt;
    found.moves.insert(found.moves.begin(), value);
  }
  found.dequantize = value;
  const Node& node = fn_[value];
  if (!isByte(dtype(found)) || node.type.dtype() != DType::F32) return std::nullopt;
  if (fn_[node.operands[1]].type.count() == 1 && fn_[node.operands[2]].type.count() == 1) return found;

  const int rank = node.type.rank();
  const auto positive = [&](int64_t axis) { return static_cast<int>(axis < 0 ? axis + rank : axis); };
  int axis = positive(node.attrs["axis"].integer());
  for (Value move : found.moves) {
    if (!fn_[move].is("transpose")) return std::nullopt;
    const Shape axes = fn_[move].attrs["axes"].integers();
    const auto place = std::find_if(axes.begin(), axes.end(), [&](int64_t from) { return positive(from) == axis; });
    axis = axes.empty() ? rank - 1 - axis : static_cast<int>(place - axes.begin());
  }
  found.axis = axis;
  return found;
}

Grid QuantizedValues::gridOf(Value conversion) {
  constexpr double kLeastScale = 0x1p-40, kGreatestScale = 0x1p40;
  const Node& node = fn_[conversion];
  const DType dtype = node.is("qnn.quantize") ? node.type.dtype() : fn_[node.operands[0]].type.dtype();
  const auto numbers = [&](size_t operand, std::string_view what, double least, double greatest) {
    const Tensor* data = constants_.tensor(node.operands[operand]);
    if (!data || data->size() == 0)
      throw StaysInFloat{fmt::format("the {} of {} is not a constant", what, node.op->name)};
    std::vector<double> values;
    for (int64_t i = 0; i < data->size(); ++i) {
      values.push_back(data->real(i));
      if (values.back() >= least && values.back() <= greatest) continue;
      throw StaysInFloat{fmt::format("the {} {} is outside [{}, {}]", what, values.back(), least, greatest)};
    }
    if (std::count(values.begin(), values.end(), values.front()) == std::ssize(values)) values.resize(1);
    return values;
  };
  return {numbers(1, "scale", kLeastScale, kGreatestScale),
          numbers(2, "zero point", lowestByte(dtype), highestByte(dtype))};
}

Value QuantizedValues::integers(Builder& b, const Dequantized& value) {
  Value result = source(value);
  for (Value move : value.moves) {
    const Node& node = fn_[move];
    if (picksByRank(node) && !(constants_.scalar(fn_[value.dequantize].operands[1]) > 0.0)) {
      throw StaysInFloat{fmt::format("{} needs a scale that is known to be positive", node.op->name)};
    }
    result = node.is("nn.pad")
                 ? b.call("nn.pad", {result, b.scalar(DType::I32, gridOf(value.dequantize).zero())}, node.attrs)
                 : repeatOn(b, node, result);
  }
  return result;
}

Value repeatOn(Builder& b, const Node& node, Value first) {
  if (node.kind == NodeKind::Field) return b.field(first, node.field);
  Values operands = node.operands;
  operands.front() = first;
  return b.call({&node.op, 1}, std::move(operands), node.attrs);
}

}  // namespace irc::passes
