#include "Stages.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_set>

#include "Accesses.h"
#include "DeferredConstants.h"
#include "IntrinsicCalls.h"
#include "Work.h"
#include "irc/interp/Interpreter.h"
#include "support/Polling.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

/// Up to here the interpreter is quicker than compiling a kernel.
constexpr double kInterpretedWork = 300'000;
/// Up to here a constant takes no more room than the code of a kernel that computes it.
constexpr double kSmallConstantBytes = 2048;

/// How many `DeferredConstants` live.
thread_local int deferrals = 0;

std::vector<te::Tensor> distinctTensors(const te::Exprs& accesses) {
  std::vector<te::Tensor> tensors;
  std::unordered_set<uint64_t> listed;
  for (const te::Expr& access : accesses) {
    if (listed.insert(access.tensor().id()).second) tensors.push_back(access.tensor());
  }
  return tensors;
}

bool isClosed(const te::Expr& e, const te::Exprs& axes) { return axesUsed(e, axes).size() == e.freeAxes().size(); }

}  // namespace

DeferredConstants::DeferredConstants() { ++deferrals; }
DeferredConstants::~DeferredConstants() { --deferrals; }

Shape typicalShape(std::span<const te::Expr> axes) {
  Shape shape(axes.size());
  std::ranges::transform(axes, shape.begin(), typicalSteps);
  return shape;
}

bool anyOpen(std::span<const te::Expr> list) { return std::ranges::any_of(list, &te::Expr::isOpen); }

bool Stage::isFallback() const {
  return !stores.empty() && stores[0].guard.defined() && isIntrinsic(stores[0].guard, Intrinsic::AnyInTile);
}

te::Exprs Stage::values() const {
  te::Exprs all;
  for (const Store& store : stores) all.push_back(store.value);
  return all;
}

te::Exprs Stage::expressions() const {
  te::Exprs all = values();
  for (const Store& store : stores) {
    all.push_back(store.target);
    if (store.guard.defined()) all.push_back(store.guard);
  }
  return all;
}

te::Exprs Stage::loads() const {
  te::Exprs roots = values();
  for (const Store& store : stores) {
    if (store.guard.defined()) roots.push_back(store.guard);
    if (store.target.defined())
      std::ranges::copy_if(store.target.args(), std::back_inserter(roots), &te::Expr::hasLoad);
  }
  return te::collect(roots, te::Op::Load);
}

std::vector<te::Tensor> Stage::reads() const { return external ? external->inputs : distinctTensors(loads()); }

std::vector<te::Tensor> Stage::writes() const {
  if (external) return external->outputs;
  te::Exprs targets;
  for (const Store& store : stores) targets.push_back(store.target);
  return distinctTensors(targets);
}

void Stage::update(const std::function<te::Expr(const te::Expr&)>& change) {
  std::vector<te::Expr*> places;
  te::Exprs parts;
  for (Store& store : stores) {
    for (te::Expr* e : {&store.target, &store.value, &store.guard}) {
      if (e->defined()) parts.push_back(*places.emplace_back(e));
    }
  }
  // Under one root, what the stores share is changed once.
  const te::Expr changed = te::simplify(change(te::intrinsic(-1, DType::F32, std::move(parts))));
  for (size_t i = 0; i < places.size(); ++i) *places[i] = changed.arg(i);
}

void Stage::substitute(const te::Exprs& from, const te::Exprs& to) {
  update([&](const te::Expr& e) { return te::substitute(e, from, to); });
}

void Stage::addOrigins(const std::vector<Origin>& more) {
  const auto byPlace = [](const Origin& a, const Origin& b) {
    return std::tie(a.loc.offset, a.loc.source, a.op) < std::tie(b.loc.offset, b.loc.source, b.op);
  };
  std::set<Origin, decltype(byPlace)> listed(origins.begin(), origins.end(), byPlace);
  for (const Origin& origin : more) {
    if (listed.insert(origin).second) origins.push_back(origin);
  }
}

void addStage(std::vector<Stage>& into, const Stage& user, te::Exprs axes, std::vector<Store> stores) {
  Stage stage{std::move(axes), std::move(stores), user.origins, user.group};
  stage.update([](const te::Expr& e) { return e; });
  into.push_back(std::move(stage));
}

te::Tensor Graph::add(std::string name, DType dtype, Extents shape, TensorInfo info) {
  te::Tensor tensor(std::move(name), dtype, std::move(shape));
  tensors_.emplace(tensor.id(), std::move(info));
  return tensor;
}

te::Tensor Graph::addConstant(std::string name, const Tensor& data) {
  return add(std::move(name), data.dtype(), data.shape(), {.role = Role::Constant, .data = data});
}

te::Tensor Graph::addTable(std::string name, const Tensor& data) {
  te::Tensor& table = tables_[{data.dtype(), data.shape(), {static_cast<const char*>(data.data()), data.bytes()}}];
  if (!table) table = addConstant(std::move(name), data);
  return table;
}

te::Tensor Graph::flatView(const te::Tensor& tensor) {
  if (tensor.isOpen() ? storage(tensor) != tensor : tensor.rank() == 1) return tensor;
  te::Tensor& view = flatViews_[tensor.id()];
  if (!view) {
    const TensorInfo& info = (*this)[tensor];
    const Extent count = tensor.extents().product();
    const Tensor data = info.data.defined() ? info.data.reshaped({count.value()}) : Tensor();
    view = add(tensor.name(), tensor.dtype(), {count}, {.role = info.role, .data = data, .base = tensor});
  }
  return view;
}

const te::Tensor& Graph::storage(const te::Tensor& tensor) const {
  const te::Tensor& base = (*this)[tensor].base;
  return base ? base : tensor;
}

bool Graph::isKnown(const te::Tensor& tensor) const {
  const Role role = (*this)[tensor].role;
  return role == Role::Constant || role == Role::Prepared;
}

bool Graph::readsCache(const te::Expr& e) const {
  return e.isOpen() && std::ranges::any_of(te::collect(e, te::Op::Load), [&](const te::Expr& load) {
           return load.tensor().isOpen() && (*this)[load.tensor()].role == Role::Output;
         });
}

bool Graph::isKnown(const te::Expr& e) const {
  if (e.isOpen()) return false;
  const te::Exprs loads = te::collect(e, te::Op::Load);
  return std::all_of(loads.begin(), loads.end(), [&](const te::Expr& load) { return isKnown(load.tensor()); });
}

bool Graph::isKnown(const Stage& stage) const { return !stage.external && isKnown(stage.stores.front().tensor()); }

Tensor Graph::valueOf(const te::Exprs& axes, const te::Expr& value, std::span<const Stage> earlier) const {
  const auto isWhole = [](const te::Expr& access, const te::Exprs& order) {
    return access.op() == te::Op::Load && elementCount(access.tensor().shape()) == elementCount(extents(order)) &&
           offsetOf(access).expr().same(te::simplify(te::flatten(order, extents(order))));
  };
  te::Compute compute{distinctTensors(te::collect(value, te::Op::Load)), axes, value};
  std::vector<Tensor> data;
  for (const te::Tensor& input : compute.inputs) {
    Tensor& each = data.emplace_back((*this)[input].data);
    for (size_t i = 0; i < earlier.size() && !each.defined(); ++i) {
      for (const Store& store : earlier[i].stores) {
        if (store.tensor() == input && !earlier[i].sequential.defined() && isWhole(store.target, earlier[i].axes))
          each = valueOf(earlier[i].axes, store.value, earlier.first(i));
      }
    }
    if (!each.defined()) return {};
    each = each.reshaped(input.shape());
  }
  return isWhole(value, axes) ? data[0].reshaped(extents(axes)) : evaluate(compute, data, target.threads);
}

te::Fingerprint Graph::keyOf(const te::Exprs& axes, const te::Expr& value) {
  te::Exprs all = axes;
  for (const te::Expr& axis : te::collect(value, te::Op::Axis)) {
    if (!contains(axes, axis)) all.push_back(axis);
  }
  te::Exprs standard;
  for (const te::Expr& axis : all) {
    te::Expr& each = standardAxes_[{standard.size(), axis.extent()}];
    if (!each.defined()) each = te::axis("standard", axis.extent());
    standard.push_back(each);
  }
  te::Exprs parts(standard.begin(), standard.begin() + std::ssize(axes));
  parts.push_back(te::substitute(value, all, standard));
  return te::intrinsic(0, value.dtype(), std::move(parts)).fingerprint();
}

te::Expr Graph::materialise(const std::string& name, const te::Exprs& axes, const te::Expr& value, const Stage& user,
                            std::vector<Stage>& into) {
  Stage stage{axes, {{{}, te::simplify(value)}}, user.origins, user.group};
  const te::Expr& simplified = stage.stores[0].value;
  if (anyOpen(axes) || !isKnown(simplified) || !isClosed(simplified, axes))
    return storeAnew(name, std::move(stage), into);
  te::Tensor& stored = stored_[keyOf(axes, simplified)];
  if (!stored) stored = storeAnew(name, std::move(stage), into).tensor();
  return stored(axes);
}

te::Expr Graph::storeAnew(const std::string& name, Stage stage, std::vector<Stage>& into) {
  const int earlier = names_[name]++;
  const std::string unique = earlier == 0 ? name : fmt::format("{}_{}", name, earlier);
  const te::Exprs& axes = stage.axes;
  te::Compute compute{stage.reads(), axes, stage.stores[0].value};
  std::vector<Tensor> data;
  for (const te::Tensor& input : compute.inputs) {
    if ((*this)[input].role == Role::Constant) data.push_back((*this)[input].data);
  }
  // An expression that was taken from under a select may read outside its tensors, which only generated code allows.
  const te::Exprs loads = stage.loads();
  const bool isConstant = !anyOpen(axes) && isKnown(compute.body);
  if (isConstant && data.size() == compute.inputs.size() && isClosed(compute.body, axes) &&
      points(axes) * (1 + cost(compute.body)) <= kInterpretedWork &&
      (deferrals == 0 || points(axes) * byteSize(compute.body.dtype()) <= kSmallConstantBytes) &&
      std::all_of(loads.begin(), loads.end(), isInside)) {
    return addConstant(unique, evaluate(compute, data))(axes);
  }
  const Role role = isConstant ? Role::Prepared : Role::Temporary;
  const te::Expr load = add(unique, compute.body.dtype(), sizes(axes), {.role = role})(axes);
  stage.stores[0].target = te::simplify(load);
  into.push_back(std::move(stage));
  return load;
}

void Graph::forEachStage(const std::function<void(Stage&, std::vector<Stage>&)>& change) {
  std::vector<Stage> result;
  for (Stage& stage : stages) {
    pollForStop();
    if (!stage.external) change(stage, result);
    result.push_back(std::move(stage));
  }
  stages = std::move(result);
}

void Graph::remark(const Stage& stage, const std::string& topic, const std::string& message) const {
  if (remarks != nullptr && !stage.origins.empty()) remarks->push_back({stage.origins.front().loc, topic, message});
}

}  // namespace irc::plan
