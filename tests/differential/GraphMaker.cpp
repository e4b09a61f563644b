#include "GraphMaker.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace irc::differential {
namespace {

/// Keeps the interpreter quick.
constexpr int64_t kMaxElements = 40'000;
constexpr uint64_t kHostileSeedPeriod = 8;
constexpr size_t kMostInputNames = 3;

/// The operators whose type or formula depends on the value of some extent.
constexpr std::string_view kMaySpecialise[] = {"squeeze"};

Shape axesBelow(size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

GraphMaker::GraphMaker(uint64_t seed, RegistryRef registry, bool isOpen)
    : Dice(seed),
      builder_(std::move(registry), "main"),
      large_(chance(40)),
      hasEmptyExtents_(chance(6)),
      hasSpecials_(chance(15)),
      mixesDTypes_(chance(45)),
      isOpen_(isOpen) {}

Value GraphMaker::call(std::string_view op, Values operands, const Attrs& attrs) {
  Value value;
  try {
    value = builder_.call(op, std::move(operands), attrs);
    if (!largest_.empty()) checkOpen(value);
  } catch (const OpenExtent& open) {
    if (std::ranges::find(kMaySpecialise, op) != std::end(kMaySpecialise)) throw;
    throw std::runtime_error(fmt::format("{} specialises: {}", op, open.what()));
  }
  for (const Type& leaf : type(value).leaves()) {
    if (size(leaf) > 2 * kMaxElements) throw error({}, "{} is too large for a test", leaf);
  }
  return value;
}

/// Makes the node's formulas, and throws `Error` if it does not take the largest sizes.
void GraphMaker::checkOpen(Value value) {
  const FunctionRef primitives = primitiveForm(*isolate(builder_[value], builder_.nodes(), builder_.registry()));
  std::vector<Requirement> all = builder_[value].requirements;
  for (const Node& node : primitives->nodes()) {
    if (node.op && node.op->compute) computeOf(node, primitives->nodes());
    all.insert(all.end(), node.requirements.begin(), node.requirements.end());
  }
  for (const Requirement& each : all) {
    if (!each.condition.with(largest_).alwaysHolds()) throw error({}, "{}", each.message);
  }
}

Extent GraphMaker::mayOpen(int64_t most, int percent) {
  if (!isOpen_ || most < 2 || !chance(inputNames_.empty() ? std::max(percent, 80) : percent)) return most;
  const auto same = std::ranges::find_if(inputNames_, [&](const Extent& name) { return largest(name) == most; });
  if (same != inputNames_.end() && chance(70)) return *same;
  if (inputNames_.size() == kMostInputNames) return most;
  // What can be proved, and how wide an index is, depend on the range.
  const int64_t limit = chance(65) ? most : std::max(most, oneOf<int64_t>({1 << 12, 1 << 20, Extent::kLargest}));
  const int64_t typical = oneOf<int64_t>({1, most / 2, most, most, 128});
  const std::string name = fmt::format("n{}", inputNames_.size());
  largest_[name] = most;
  return inputNames_.emplace_back(Extent::named(name, chance(65) ? 0 : 1, limit, typical));
}

Extent GraphMaker::nameToSet(int64_t most) {
  const std::string name = fmt::format("found{}", largest_.size());
  largest_[name] = most;
  return Extent::named(name, 0, chance(50) ? std::max<int64_t>(most, 1) : Extent::kLargest,
                       oneOf<int64_t>({1, most, 128}));
}

Shape GraphMaker::largest(const Extents& extents) const { return extents.with(largest_).values(); }

Extents GraphMaker::opened(const Shape& shape, const Shape& axes) {
  Extents extents = shape;
  const int64_t first = isOpen_ && !axes.empty() ? below(axes.size()) : 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = axes[(first + i) % axes.size()];
    extents[axis] = mayOpen(shape[axis], 45);
  }
  return extents;
}

int64_t GraphMaker::extent() {
  if (hasEmptyExtents_ && chance(15)) return 0;
  if (!large_ || chance(25)) return chance(85) ? smallExtent() : oneOf({8, 9, 11, 13, 17});
  return chance(60) ? oneOf({16, 17, 24, 31, 32, 33, 48, 64, 67, 96, 127, 128}) : between(16, 200);
}

Shape GraphMaker::shape(int rank) {
  Shape extents(rank);
  for (int64_t& each : extents) each = extent();
  while (elementCount(extents) > kMaxElements / 2) extents[below(rank)] = smallExtent();
  return extents;
}

DType GraphMaker::anyDType() {
  return mixesDTypes_ && chance(75) ? static_cast<DType>(between(0, static_cast<int>(DType::F64))) : DType::F32;
}

DType GraphMaker::floatDType() {
  return mixesDTypes_ && chance(35) ? oneOf({DType::F16, DType::BF16, DType::F64}) : DType::F32;
}

int64_t GraphMaker::axisOf(Value value) {
  const int rank = std::max(1, type(value).rank());
  return below(rank) - (chance(20) ? rank : 0);
}

Value GraphMaker::pick(const Filter& filter, DType dtype, const Shape& shape, const Shape& openAxes) {
  Values fitting;
  std::copy_if(pool_.begin(), pool_.end(), std::back_inserter(fitting), [&](Value v) { return filter(type(v)); });
  if (!fitting.empty() && chance(92)) return chance(65) ? fitting.back() : oneOf(fitting);
  // A constant here gives constant folding something to do.
  const bool isConstant = !pool_.empty() && chance(15);
  pool_.push_back(isConstant ? builder_.constant(data({dtype, shape})) : input(data({dtype, shape}), openAxes));
  return pool_.back();
}

Value GraphMaker::anyTensor(int minRank) {
  const DType dtype = anyDType();
  const Shape extents = shape(between(minRank, 4));
  return pick([&](const Type& t) { return t.rank() >= minRank; }, dtype, extents, axesBelow(extents.size()));
}

Value GraphMaker::floatTensor(int minRank) {
  const DType dtype = floatDType();
  const Shape extents = shape(between(minRank, 4));
  return pick([&](const Type& t) { return isFloat(t.dtype()) && t.rank() >= minRank; }, dtype, extents,
              axesBelow(extents.size()));
}

Value GraphMaker::numberTensor(int minRank) {
  const Value value = anyTensor(minRank);
  return type(value).dtype() == DType::Bool ? call("cast", {value}, {{"dtype", DType::I32}}) : value;
}

Value GraphMaker::tensorOfRank(int rank, DType dtype) {
  Shape extents = shape(rank);
  for (int64_t& each : extents) each = std::max<int64_t>(each, 1);
  if (rank >= 4) {
    // Images: a small batch, and many channels rather than many pixels.
    extents[0] = oneOf({1, 1, 1, 2, 3});
    for (int axis = 2; axis < rank; ++axis) extents[axis] = between(1, large_ && rank == 4 ? 18 : 7);
    while (elementCount(extents) > kMaxElements / 2) extents[1] = (extents[1] + 1) / 2;
  }
  // Most layers need a fixed number of channels.
  Shape openAxes = axesBelow(rank);
  if (isOpen_ && rank >= 2 && chance(85)) openAxes.erase(rank >= 4 ? openAxes.begin() + 1 : openAxes.end() - 1);
  if (isOpen_ && rank == 4 && chance(25)) openAxes.pop_back();
  return pick([&](const Type& t) { return t.rank() == rank && t.dtype() == dtype && size(t) > 0; }, dtype, extents,
              openAxes);
}

Value GraphMaker::operand(const Type& wanted) {
  Values fitting;
  std::copy_if(pool_.begin(), pool_.end(), std::back_inserter(fitting), [&](Value v) { return type(v) == wanted; });
  if (!fitting.empty() && chance(75)) return oneOf(fitting);
  if (wanted.isOpen()) return param(data(wanted), wanted.extents());
  if (chance(10)) return builder_.constant(uniform(wanted.dtype(), wanted.shape(), 0, 0));
  return chance(55) ? builder_.constant(data(wanted)) : param(data(wanted));
}

Value GraphMaker::broadcastOperand(Value value, DType dtype) {
  Extents extents = type(value).extents();
  if (chance(50)) {
    for (Extent& each : extents) each = chance(55) ? 1 : each;
    extents.erase(extents.begin(), extents.begin() + (chance(50) ? between(0, extents.size()) : 0));
  }
  if (extents.empty() && chance(40)) return builder_.scalar(dtype, oneOf({0.0, -0.0, 1.0, 2.0}));
  return operand({dtype, extents});
}

Value GraphMaker::weights(Tensor tensor) {
  return chance(75) ? builder_.constant(std::move(tensor)) : param(std::move(tensor));
}

Value GraphMaker::weights(Tensor tensor, const Extents& extents) {
  return extents.isOpen() ? param(std::move(tensor), extents) : weights(std::move(tensor));
}

Value GraphMaker::weights(DType dtype, const Extents& extents, double low, double high) {
  return weights(uniform(dtype, largest(extents), low, high), extents);
}

Value GraphMaker::param(Tensor tensor) {
  const Extents extents = tensor.shape();
  return param(std::move(tensor), extents);
}

Value GraphMaker::param(Tensor tensor, const Extents& extents) {
  // No caller knows a size that the data decide, so there one element stands for all.
  Extents given = extents;
  for (Extent& extent : given) {
    const auto isSet = [&](const Extent& name) { return std::ranges::count(inputNames_, name) == 0; };
    if (std::ranges::any_of(extent.names(), isSet)) extent = 1;
  }
  if (given != extents)
    return call("broadcast_to", {param(corner(tensor, largest(given)), given)}, {{"shape", extents}});
  params_.push_back(builder_.param(fmt::format("in{}", inputs_.size()), {tensor.dtype(), extents}));
  inputs_.push_back(std::move(tensor));
  return params_.back();
}

Value GraphMaker::input(Tensor tensor, const Shape& axes) {
  const Extents extents = opened(tensor.shape(), axes);
  return param(std::move(tensor), extents);
}

Tensor GraphMaker::uniform(DType dtype, const Shape& extents, double low, double high) {
  std::vector<double> values(elementCount(extents));
  for (double& value : values) value = isFloat(dtype) ? real(low, high) : std::floor(real(low, high + 1));
  return Tensor::fromReals(dtype, extents, values);
}

Tensor GraphMaker::data(const Type& open) {
  const Type wanted = open.with(largest_);
  const DType dtype = wanted.dtype();
  if (dtype == DType::Bool) return uniform(dtype, wanted.shape(), 0, 1);
  if (isInteger(dtype)) {
    if (chance(50)) return uniform(dtype, wanted.shape(), isSigned(dtype) ? -9 : 0, 9);
    const int64_t lowest = static_cast<int64_t>(~uint64_t{0} << (8 * byteSize(dtype) - 1));
    std::vector<int64_t> values(wanted.size());
    for (int64_t& value : values) value = chance(15) ? oneOf<int64_t>({0, -1, 1, lowest, ~lowest}) : bits();
    return Tensor::fromIntegers(dtype, wanted.shape(), values);
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // Quarters meet ties in rounding and comparing.
  const bool quarters = chance(30);
  const int specialsIn = hasSpecials_ && chance(60) ? std::max<int>(6, wanted.size() / 4) : 0;
  std::vector<double> values(wanted.size());
  for (double& value : values) {
    value = quarters ? static_cast<double>(between(-12, 12)) / 4 : real(-2, 2);
    if (specialsIn > 0 && below(specialsIn) == 0) value = oneOf({std::nan(""), kInfinity, -kInfinity, -0.0});
  }
  return Tensor::fromReals(dtype, wanted.shape(), values);
}

void GraphMaker::offer(Value value) {
  const Type offered = type(value);
  if (offered.isTensor()) pool_.push_back(value);
  for (size_t i = 0; i < offered.fields().size(); ++i) offer(builder_.field(value, static_cast<int>(i)));
}

std::vector<bool> GraphMaker::connectedTo(Value value) const {
  const std::vector<Node>& nodes = builder_.nodes();
  std::vector<Values> neighbours(nodes.size());
  for (Value user{0}; user.id < nodes.size(); ++user.id) {
    for (const Value used : nodes[user.id].operands) {
      neighbours[user.id].push_back(used);
      neighbours[used.id].push_back(user);
    }
  }
  std::vector<bool> connected(nodes.size());
  for (Values pending = {value}; !pending.empty();) {
    const uint32_t id = pending.back().id;
    pending.pop_back();
    if (!connected[id]) pending.insert(pending.end(), neighbours[id].begin(), neighbours[id].end());
    connected[id] = true;
  }
  return connected;
}

Case GraphMaker::finish() {
  // Parts that share no value are as good as graphs of their own, so most cases keep just one.
  const bool keepsAll = chance(10);
  const std::vector<bool> connected = connectedTo(pool_.back());
  if (!keepsAll) std::erase_if(pool_, [&](Value value) { return !connected[value.id]; });

  std::vector<bool> live(builder_.nodes().size());
  std::vector<bool> offered(live.size());
  for (const Value value : pool_) offered[value.id] = !builder_[value].operands.empty() || value == pool_.back();
  Values outputs;
  for (size_t id = live.size(); id-- > 0;) {
    if (offered[id] && (!live[id] || chance(10))) {
      outputs.push_back({static_cast<uint32_t>(id)});
      live[id] = true;
    }
    if (!live[id]) continue;
    for (const Value used : builder_.nodes()[id].operands) live[used.id] = true;
  }
  if (chance(5)) outputs.push_back(oneOf(pool_));
  if (outputs.size() > 2 && chance(20)) {
    const Value inner = builder_.tuple({outputs.end() - 2, outputs.end()});
    outputs.pop_back();
    outputs.back() = inner;
  }
  const RegistryRef registry = builder_.registry();
  const FunctionRef fn = builder_.finish(outputs.size() == 1 ? outputs[0] : builder_.tuple(outputs));
  NamedTensors dropped;
  std::vector<Tensor> inputs;
  for (const Value param : fn->params()) {
    if (keepsAll || connected[params_[param.id].id] || (*fn)[param].type.isOpen()) {
      inputs.push_back(inputs_[param.id]);
    } else {
      dropped[(*fn)[param].name] = inputs_[param.id];
    }
  }
  return {{registry, {bindParams(*fn, dropped)}, {}}, std::move(inputs)};
}

std::vector<Recipe> allRecipes() {
  std::vector<Recipe> all;
  for (const auto& family : {tensorRecipes(), networkRecipes(), quantizedRecipes(), lowBitRecipes(), narrowRecipes(),
                             blockRecipes(), controlRecipes()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

Case generateCase(uint64_t seed, bool isOpen) {
  // These are too large to share a graph.
  if (seed % kHostileSeedPeriod == kHostileSeedPeriod - 1) return generateHostileCase(seed, isOpen);
  static const std::vector<Recipe> kRecipes = [] {
    std::vector<Recipe> weighted;
    for (const Recipe& recipe : allRecipes()) weighted.insert(weighted.end(), recipe.weight, recipe);
    return weighted;
  }();
  GraphMaker maker(seed, testRegistry(), isOpen);
  const int64_t longest = maker.chance(60) ? 3 : maker.isLarge() ? 7 : 12;
  for (int64_t left = maker.between(1, longest); left > 0;) {
    try {
      const Recipe recipe = maker.oneOf(kRecipes);
      maker.offer(recipe.make(maker));
      left -= recipe.steps;
    } catch (const Error&) {
      continue;  // The operands did not fit; `finish` drops what was built for them.
    } catch (const OpenExtent&) {
      continue;
    }
  }
  return maker.finish();
}

}  // namespace irc::differential
