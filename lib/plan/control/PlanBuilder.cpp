#include "PlanBuilder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "stage/ExactHalves.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;

/// Whether `body` makes a matrix of floats from narrower constants. It then stays a formula, however small it is.
bool widensWeights(const Graph& graph, const te::Exprs& axes, const Expr& body) {
  if (body.dtype() != DType::F32 || std::ssize(axes) > kMostMatrixRank || anyOpen(axes) || body.hasReduce())
    return false;
  const auto isNarrow = [&](const Expr& load) { return isInteger(load.dtype()) || isHalf(load.dtype()); };
  return points(axes) * sizeof(float) >= kLeastWideBytes && graph.isKnown(body) &&
         std::ranges::any_of(te::collect(body, te::Op::Load), isNarrow);
}

/// The one value that all elements of a small constant have, such as a scale or a vector of equal zero points.
std::optional<Expr> uniformValue(const Tensor& data) {
  constexpr int64_t kMostElements = 1 << 16;
  if (data.size() == 0 || data.size() > kMostElements) return std::nullopt;
  const auto* bytes = static_cast<const char*>(data.data());
  const size_t width = byteSize(data.dtype());
  if (std::memcmp(bytes, bytes + width, data.bytes() - width) != 0) return std::nullopt;
  if (!isFloat(data.dtype())) return te::integer(data.dtype(), data.integer(0));
  // An expression does not keep the payload of a NaN.
  if (std::isnan(data.real(0))) return std::nullopt;
  return te::constant(data.dtype(), data.real(0));
}

/// A condition that holds where `flag` is 0, and is `condition` where it is 1.
Condition onlyIf(const Extent& flag, const Condition& condition) {
  return (condition.isEquality() ? Condition::equal : Condition::atMost)(flag * condition.left(),
                                                                         flag * condition.right());
}

}  // namespace

bool isEmpty(const Extents& extents) { return std::ranges::count(extents, Extent(0)) > 0; }

PlanBuilder::PlanBuilder(const Machine& target, Remarks* remarks) {
  plan_.regions.emplace_back();
  frames_.push_back({0, 1});
  graph().target = target;
  graph().remarks = remarks;
}

te::Tensor PlanBuilder::addAt(size_t level, const std::string& name, const Type& type, TensorInfo info) {
  te::Tensor tensor = graphAt(level).add(name, type.dtype(), type.extents(), std::move(info));
  depths_.emplace(tensor.id(), level);
  return tensor;
}

te::Tensor PlanBuilder::addInput(const std::string& name, const Type& type) {
  const int index = static_cast<int>(plan_.inputs.size());
  plan_.inputs.push_back(addAt(0, name, type, {.role = Role::Input, .index = index, .pinned = true}));
  for (const auto& entry : namedExtents(Node{.type = type})) {
    plan_.inputExtents.insert(entry.first);
    decided_.try_emplace(entry.first);
  }
  return plan_.inputs.back();
}

void PlanBuilder::addOutput(const te::Tensor& value) {
  const int index = static_cast<int>(plan_.outputs.size());
  plan_.outputs.push_back(
      addAt(0, fmt::format("out{}", index), typeOf(value), {.role = Role::Output, .index = index, .pinned = true}));
  copy(value, plan_.outputs.back());
}

te::Tensor PlanBuilder::addConstant(const std::string& name, const Tensor& data) {
  graph().constantBytes += static_cast<int64_t>(data.bytes());
  return addAt(depth(), name, Type::of(data), {.role = Role::Constant, .data = data});
}

te::Tensor PlanBuilder::addPinned(const std::string& name, const Type& type) {
  return addAt(depth(), name, type, {.pinned = true});
}

te::Tensor PlanBuilder::addWithin(const te::Tensor& home, const Type& type, Role role, const Extent& offset) {
  return addWithinAt(depth(), home, type, {.role = role, .pinned = true, .offset = offset});
}

te::Tensor PlanBuilder::addWithinAt(size_t level, const te::Tensor& home, const Type& type, TensorInfo info) {
  const size_t outer = depths_.at(home.id());
  info.offset += graphAt(outer)[home].offset;
  if (info.role == Role::Input || info.role == Role::Output) info.index = frames_[level].counts[info.role]++;
  te::Tensor tensor = addAt(level, home.name(), type, std::move(info));
  const auto further = plan_.homes.find(home.id());
  plan_.homes.emplace(tensor.id(),
                      further == plan_.homes.end() ? RegionTensor{frames_[outer].region, home} : further->second);
  return tensor;
}

te::Tensor PlanBuilder::define(const std::string& name, const te::Exprs& axes, const Expr& body) {
  if (const Type type(body.dtype(), te::sizes(axes)); isEmpty(type.extents()))
    return addAt(depth(), name, type, {.role = Role::Constant, .data = Tensor(type.dtype(), type.extents().typical())});
  if (widensWeights(graph(), axes, body)) {
    te::Tensor weights = addAt(depth(), name, {body.dtype(), te::sizes(axes)}, {.role = Role::Prepared});
    addStage(graph().stages, context, axes, {{weights(axes), body}});
    return weights;
  }
  te::Tensor tensor = graph().materialise(name, axes, body, context, graph().stages).tensor();
  depths_.emplace(tensor.id(), depth());
  return tensor;
}

void PlanBuilder::copy(const te::Tensor& from, const te::Tensor& to) {
  if (isEmpty(to.extents())) return;
  const te::Exprs axes = te::axes("i", to.extents());
  const Expr value = te::simplify(local(from)(axes));
  graph().stages.push_back({axes, {{te::simplify(to(axes)), value}}, {}});
}

te::Tensor PlanBuilder::localAt(size_t level, const te::Tensor& tensor) {
  if (depths_.at(tensor.id()) == level) return tensor;
  const te::Tensor outer = localAt(level - 1, tensor);
  te::Tensor& inner = frames_[level].imported[outer.id()];
  if (inner) return inner;
  TensorInfo& info = graphAt(level - 1)[outer];
  if (info.role == Role::Constant) {
    graphAt(level).constantBytes += static_cast<int64_t>(info.data.bytes());
    return inner = addWithinAt(level, outer, typeOf(outer), {.role = Role::Constant, .data = info.data});
  }
  frames_[level].reads.push_back(outer);
  // What is the same in every call stays so, and is packed once.
  const Role role = info.role == Role::Prepared ? Role::Prepared : Role::Input;
  return inner = addWithinAt(level, outer, typeOf(outer), {.role = role, .pinned = true});
}

te::Tensor PlanBuilder::whole(const te::Tensor& tensor) {
  te::Tensor inner = local(tensor);
  if (graph()[inner].offset == 0 || isEmpty(inner.extents())) return inner;
  te::Tensor moved = addPinned(inner.name(), typeOf(inner));
  copy(inner, moved);
  return moved;
}

Expr PlanBuilder::read(const te::Tensor& tensor, const te::Exprs& indices) {
  // A read of an empty tensor is never picked.
  if (isEmpty(tensor.extents())) return te::integer(tensor.dtype(), 0);
  const te::Tensor inner = local(tensor);
  const TensorInfo& info = graph()[inner];
  if (info.role == Role::Constant) {
    if (const std::optional<Expr> value = uniformValue(info.data)) return *value;
  }
  return inner(indices);
}

size_t PlanBuilder::addRegion(Region region, const std::optional<Extent>& runs, Tensors& reads,
                              const std::function<void()>& fill) {
  region.graph.target = graph().target;
  region.graph.remarks = graph().remarks;
  const size_t number = plan_.regions.size();
  plan_.regions.push_back(std::move(region));
  frames_.push_back({number, runs});
  fill();
  reads.insert(reads.end(), frames_.back().reads.begin(), frames_.back().reads.end());
  frames_.pop_back();
  std::erase_if(decided_, [&](const auto& entry) { return entry.second.depth > depth(); });
  return number;
}

void PlanBuilder::addExternal(External call, const Origin& origin) {
  for (const te::Tensor& input : call.inputs) graph()[input].pinned = true;
  Stage& stage = graph().stages.emplace_back(context);
  if (stage.origins.empty()) stage.origins = {origin};
  stage.external = std::make_shared<const External>(std::move(call));
}

void PlanBuilder::addControl(std::vector<Action> actions, Tensors inputs, Tensors outputs, const Origin& origin) {
  std::set<uint64_t> listed;
  // No stage writes an empty tensor.
  std::erase_if(inputs, [&](const te::Tensor& t) { return isEmpty(t.extents()) || !listed.insert(t.id()).second; });
  addExternal({{}, std::move(inputs), std::move(outputs)}, origin);
  plan_.controls.emplace(graph().stages.back().external, std::move(actions));
}

Extent PlanBuilder::freshExtent(const std::string& purpose, int64_t min, int64_t max) {
  return Extent::named(fmt::format("{}.{}", purpose, freshExtents_++), min, max);
}

Extent PlanBuilder::nameToSet(const Extent& extent) {
  return extent.kind() == Extent::Kind::Named && !isDecided(extent.name()) ? extent : freshExtent("count");
}

void PlanBuilder::decide(const Extent& name, const Extent& extent, const Origin& origin) {
  decided_[name.name()] = {depth(), graph().stages.back().external, plan_.controls.size()};
  for (const Extent& each : extent.names()) {
    if (!isDecided(each.name())) throw error(origin.loc, "{}: it can set a name, but not {}", origin.op, extent);
  }
  require({Condition::equal(name, extent), fmt::format("{}: the count is not {}", origin.op, extent), origin.loc});
}

void PlanBuilder::setExtent(const Extent& extent, const te::Tensor& value, const Origin& origin) {
  const Extent name = nameToSet(extent);
  const te::Tensor operand = whole(value);
  addControl({{Action::Kind::SetExtent, 0, operand, name}}, {operand}, {}, origin);
  decide(name, extent, origin);
}

Extent PlanBuilder::addCounter(const te::Tensor& counter) {
  Extent name = freshExtent("step");
  plan_.counters.emplace(name.name(), RegionTensor{frames_.back().region, counter});
  return name;
}

PlanBuilder::Decided PlanBuilder::lastDecided(const Extents& extents) const {
  Decided last;
  for (const Extent& extent : extents) {
    for (const Extent& name : extent.names()) {
      const auto found = decided_.find(name.name());
      if (found != decided_.end() && found->second.order > last.order) last = found->second;
    }
  }
  return last;
}

/// A region runs all of its stages, so a requirement is tested as soon as its names have their values there.
void PlanBuilder::require(Requirement requirement) {
  Condition& condition = requirement.condition;
  for (size_t level = depth(); !condition.alwaysHolds(); --level) {
    const Decided last = lastDecided({condition.left(), condition.right()});
    if (last.control && last.depth == level) return guard(level, last.control, std::move(requirement));
    if (level == 0) {
      if (required_.insert(condition.str()).second) plan_.requirements.push_back(std::move(requirement));
      return;
    }
    Frame& frame = frames_[level];
    if (frame.runs) {
      condition = onlyIf(minimum(*frame.runs, 1), condition);
      continue;
    }
    if (!frame.entry) {
      frame.entry = std::make_shared<const External>();
      std::vector<Stage>& stages = graphAt(level).stages;
      stages.insert(stages.begin(), Stage{.origins = context.origins, .external = frame.entry});
    }
    return guard(level, frame.entry, std::move(requirement));
  }
}

/// The runtime tests a requirement whenever a name in it is set. This one can fail only while its guard is raised.
void PlanBuilder::guard(size_t level, const Control& control, Requirement requirement) {
  const auto [entry, isNew] = guards_.try_emplace(control);
  if (isNew) {
    entry->second = freshExtent("guard", 0, 1);
    for (const double value : {1, 0}) {
      const te::Tensor operand = graphAt(level).addTable("guard", Tensor::scalar(DType::I64, value));
      plan_.controls[control].push_back({Action::Kind::SetExtent, 0, operand, entry->second});
    }
  }
  requirement.condition = onlyIf(entry->second, requirement.condition);
  if (required_.insert(requirement.condition.str()).second) plan_.requirements.push_back(std::move(requirement));
}

te::Tensor PlanBuilder::addCheckResult(const IndexRange& range) {
  const std::string name = fmt::format("check{}", plan_.checks.size());
  plan_.checks.push_back({addAt(0, name, {DType::U64, {}}, {.role = Role::Output, .pinned = true}), range});
  return plan_.checks.back().largestOffset;
}

void PlanBuilder::check(const Expr& largestOffset, const IndexRange& range) {
  if (depth() == 0) return addStage(graph().stages, context, {}, {{addCheckResult(range)({}), largestOffset}});
  if (range.extent.min() > 0 && lastDecided({range.extent}).depth == 0) {
    // The offset 0 passes, so the largest of all the times that the region ran tells whether any failed.
    const te::Tensor largest = addCheckResult(range);
    std::vector<Stage>& outermost = graphAt(0).stages;
    outermost.insert(outermost.begin(), Stage{{}, {{largest({}), te::integer(DType::U64, 0)}}, context.origins});
    const Expr value = te::maximum(local(largest)({}), largestOffset);
    return addStage(graph().stages, context, {}, {{addWithin(largest, typeOf(largest), Role::Output)({}), value}});
  }
  // The axis may be empty, or have another extent by the end of the call, so this is tested at once.
  const Origin origin{range.user, range.loc};
  const Extent isOutside = freshExtent("outside", 0, 1);
  setExtent(isOutside, define("outside", {}, te::cast(DType::I64, largestOffset >= range.count())), origin);
  require({Condition::equal(isOutside, 0), range.user + ": an index is outside its axis", range.loc});
}

}  // namespace irc::plan
