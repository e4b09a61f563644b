#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "Steps.h"
#include "control/ControlFlow.h"
#include "control/PlanBuilder.h"
#include "control/Sides.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"
#include "te/Recurrence.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;

/// Lowering recurses on the nesting of regions. Past this depth, an `if` runs both of its sides.
constexpr size_t kMaxBranchDepth = 256;

std::string identifier(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

/// Names such as `%12` say less than the operator does.
bool hasTellingName(const Node& node) { return node.name.find_first_not_of("0123456789") != std::string::npos; }

class StageBuilder {
 public:
  StageBuilder(const Function& fn, const Machine& target, const ExternalCode& external, Remarks* remarks)
      : external_(external), plan_(target, remarks), nodes_(fn.registry()) {
    Values params;
    for (const Value param : fn.params()) {
      Tensors inputs;
      for (const Type& type : fn[param].type.leaves())
        inputs.push_back(plan_.addInput(identifier(fn[param].name), type));
      params.push_back(addParam(fn[param], std::move(inputs)));
    }
    for (const Value param : fn.params()) require(fn[param]);
    for (const te::Tensor& leaf : lowerAdded([&] { return nodes_.inlineCall(fn, params); })) plan_.addOutput(leaf);
  }

  Plan take() { return plan_.take(); }

 private:
  Value addParam(const Node& param, Tensors leaves) {
    const Value value = nodes_.param(param.name, param.type);
    leaves_.resize(nodes_.nodes().size());
    leaves_[value.id] = std::move(leaves);
    return value;
  }

  Tensors lowerAdded(const std::function<Value()>& add) {
    const auto first = static_cast<uint32_t>(nodes_.nodes().size());
    const Value result = add();
    leaves_.resize(nodes_.nodes().size());
    Sides sides = findSides(nodes_.nodes(), first, result, kMaxBranchDepth - ifDepth_);
    sides_.merge(sides.ofIf);
    lowerAll(sides.always);
    return leaves_[result.id];
  }

  /// Lowering a node may append its expansion, which that call lowers itself.
  void lowerAll(const Values& values) {
    for (const Value value : values) {
      const Node node = nodes_[value];  // NOLINT(performance-unnecessary-copy-initialization)
      Tensors leaves = lower(node, value);
      leaves_[value.id] = std::move(leaves);
      require(node);
    }
  }

  void require(const Node& node) {
    for (const Requirement& requirement : node.requirements) plan_.require(requirement);
  }

  Tensors operandsOf(const Node& node) {
    Tensors all;
    for (const Value operand : node.operands)
      all.insert(all.end(), leaves_[operand.id].begin(), leaves_[operand.id].end());
    return all;
  }

  Tensors lower(const Node& node, Value value) {
    switch (node.kind) {
      case NodeKind::Param: throw error(node.loc, "an expansion cannot add a parameter");
      case NodeKind::Constant: return {lowerConstant(node)};
      case NodeKind::Tuple: return operandsOf(node);
      case NodeKind::Field: return lowerField(node);
      case NodeKind::If: return lowerIf(node, std::exchange(sides_[value.id], {}));
      case NodeKind::Loop: return lowerLoop(node);
      case NodeKind::Call: return lowerCall(node);
      case NodeKind::Op: break;
    }
    return within({node.op->name, node.loc}, [&] {
      if (node.op->expand) return lowerAdded([&] { return nodes_.expand(node); });
      if (node.op->setsExtent) lowerSetter(node);
      requireDecided(node);
      if (node.op->external) return lowerExternal(node, node.op->external(Call(node, nodes_.nodes())));
      return Tensors{lowerCompute(node)};
    });
  }

  /// The stages of an expansion belong to the operator that the user wrote.
  Tensors within(const Origin& origin, const std::function<Tensors()>& lowerIt) {
    std::vector<Origin>& origins = plan_.context.origins;
    if (!origins.empty()) return lowerIt();
    origins = {origin};
    try {
      Tensors leaves = lowerIt();
      origins.clear();
      return leaves;
    } catch (OpenExtent& open) {
      open.blame(origin.op, origin.loc);
      throw;
    }
  }

  void requireDecided(const Node& node) const {
    for (const auto& entry : namedExtents(node)) {
      if (!plan_.isDecided(entry.first))
        throw error(node.loc, "no input has the extent '{}', and nothing sets it", entry.first);
    }
  }

  te::Tensor lowerConstant(const Node& node) {
    if (!node.constant.defined()) throw error(node.loc, "the constant {} has no data", node.name);
    const std::string name = hasTellingName(node) ? identifier(node.name) : fmt::format("constant{}", constants_++);
    return plan_.addConstant(name, node.constant);
  }

  Tensors lowerField(const Node& node) {
    const Value tuple = node.operands[0];
    std::vector<ptrdiff_t>& starts = fieldStarts_[tuple.id];
    if (starts.empty()) {
      const Type type = nodes_.type(tuple);
      starts.push_back(0);
      for (const Type& field : type.fields()) starts.push_back(starts.back() + std::ssize(field.leaves()));
    }
    return {leaves_[tuple.id].begin() + starts[node.field], leaves_[tuple.id].begin() + starts[node.field + 1]};
  }

  Tensors lowerIf(const Node& node, const std::array<Values, 2>& sides) {
    const auto lowerSide = [&](size_t side) {
      const size_t outer = std::exchange(ifDepth_, std::min(ifDepth_ + 1, kMaxBranchDepth));
      lowerAll(sides[side]);
      ifDepth_ = outer;
      return leaves_[node.operands[1 + side].id];
    };
    const te::Tensor condition = leaves_[node.operands[0].id].front();
    const Expr holds = plan_.read(condition, {});
    if (holds.op() == te::Op::Const) return lowerSide(holds.integer() != 0 ? 0 : 1);
    const auto isCheap = [&](const Values& side) { return isTrivial(side, nodes_.nodes(), nodes_.registry()); };
    if (!std::ranges::all_of(sides, isCheap)) return addBranch(plan_, node, condition, lowerSide);

    const Tensors then = lowerSide(0);
    const Tensors otherwise = lowerSide(1);
    return within({"if", node.loc}, [&] {
      Tensors leaves;
      for (size_t i = 0; i < then.size(); ++i) {
        const te::Exprs axes = te::axes("i", then[i].extents());
        const Expr first = plan_.read(then[i], axes);
        leaves.push_back(plan_.define("if", axes, te::select(holds, first, plan_.read(otherwise[i], axes))));
      }
      return leaves;
    });
  }

  Tensors lowerLoop(const Node& node) {
    const Function& body = *node.callee;
    requireDecided(Node{.attrs = {{"steps", node.attrs["steps"]}}, .loc = node.loc});
    return addLoop(plan_, node, operandsOf(node), [&](const Tensors& parameters) {
      // Counted from the end, the operands match the parameters.
      const auto operands = node.operands.end();
      Values arguments;
      for (size_t i = 0; i < parameters.size(); ++i) {
        arguments.push_back(parameters[i] ? addParam(body[body.params()[i]], {parameters[i]})
                                          : *(operands - static_cast<ptrdiff_t>(parameters.size() - i)));
      }
      return lowerAdded([&] { return nodes_.inlineCall(body, arguments); });
    });
  }

  /// The callee, with new names for those that it sets for itself alone and an earlier call has set already.
  FunctionRef withOwnExtents(const Node& call) {
    ExtentValues renamed;
    for (const auto& [name, extent] : extentsSetBy(call)) {
      if (plan_.isDecided(name)) renamed.emplace(name, plan_.freshExtent(name, extent.min(), extent.max()));
    }
    if (renamed.empty()) return call.callee;
    for (const Value operand : call.operands) {
      for (const auto& entry : namedExtents(Node{.type = nodes_.type(operand)})) renamed.erase(entry.first);
    }
    for (const auto& entry : namedExtents(call)) renamed.erase(entry.first);
    return bindExtents(call.callee, renamed);
  }

  Tensors lowerCall(const Node& node) {
    const Function& callee = *node.callee;
    if (const ExternalKernel kernel = external_ ? external_(callee) : ExternalKernel()) {
      requireDecided(node);
      return within({"@" + callee.name(), node.loc}, [&] { return lowerExternal(node, kernel); });
    }
    int& group = plan_.context.group;
    const int outer = group;
    if (outer == 0 && callee.name().empty() && callee.attrs().find("Primitive") != nullptr) group = ++groups_;
    Tensors leaves = lowerAdded([&] { return nodes_.inlineCall(*withOwnExtents(node), node.operands); });
    group = outer;
    return leaves;
  }

  void lowerSetter(const Node& node) {
    const Attr* extent = node.attrs.find("extent");
    if (!extent || node.operands.empty() || nodes_.type(node.operands[0]) != Type(DType::I64, {}))
      throw error(node.loc, "{}: to set an extent, it needs an int64 scalar and the attribute 'extent'", node.op->name);
    plan_.setExtent(extent->extent(), leaves_[node.operands[0].id].front(), plan_.context.origins[0]);
  }

  Tensors lowerExternal(const Node& node, const ExternalKernel& kernel) {
    const Origin origin = plan_.context.origins[0];
    External call{kernel, {}, {}};
    for (const te::Tensor& operand : operandsOf(node)) call.inputs.push_back(plan_.whole(operand));
    for (const Type& type : node.type.leaves()) call.outputs.push_back(plan_.addPinned(identifier(origin.op), type));
    plan_.addExternal(call, origin);
    return call.outputs;
  }

  te::Tensor lowerCompute(const Node& node) {
    const te::Compute compute = computeOf(node, nodes_.nodes());
    Tensors operands = operandsOf(node);
    std::unordered_map<uint64_t, te::Tensor> actual;
    for (size_t i = 0; i < operands.size(); ++i) actual.emplace(compute.inputs[i].id(), operands[i]);
    const te::Tensor self = te::ownResult(compute);
    const auto onOperands = [&](const Expr& root) {
      return te::transform(root, [&](const Expr& e) {
        return e.op() == te::Op::Load && e.tensor() != self ? plan_.read(actual.at(e.tensor().id()), e.args()) : e;
      });
    };
    for (const IndexCheck& check : checksOf(node, nodes_.nodes(), compute.inputs)) {
      // No index at all gives the offset 0, which must pass even if the axis is empty too.
      IndexRange range = check.range;
      range.extent = maximum(range.extent, 1 - te::sizes(check.index.freeAxes()).product());
      plan_.check(onOperands(check.largestOffset()), range);
    }
    const Expr body = onOperands(compute.body);
    const std::string name = identifier(hasTellingName(node) ? node.name : node.op->name);
    if (self && !isEmpty(self.extents())) return defineRecurrence(name, self, compute.axes, body);
    Graph& graph = plan_.graph();
    const size_t before = graph.stages.size();
    te::Tensor result = plan_.define(name, compute.axes, body);
    if (node.op->schedule && graph.stages.size() > before) {
      for (te::Tensor& input : operands) {
        input = plan_.local(input);
        graph[input].pinned = true;
      }
      OwnSchedule own{node.op->schedule, {node.op->name, node.loc}, operands, compute.axes, {}};
      for (const Expr& each : te::collect(body, te::Op::Reduce)) {
        own.reducedAxes.insert(own.reducedAxes.end(), each.reducedAxes().begin(), each.reducedAxes().end());
      }
      graph.stages.back().own = std::make_shared<const OwnSchedule>(std::move(own));
    }
    return result;
  }

  te::Tensor defineRecurrence(const std::string& name, const te::Tensor& self, const te::Exprs& axes,
                              const Expr& body) {
    const te::Recurrence recurrence(self, axes, body);
    const bool isOrdered = !recurrence.serial.empty();
    te::Tensor result = plan_.addPinned(name, typeOf(self));
    plan_.graph()[result].pinned = false;
    const Expr value = te::transform(body, [&](const Expr& e) {
      if (e.op() != te::Op::Load || e.tensor() != self) return e;
      return isOrdered ? result(e.args()) : te::integer(e.dtype(), 0);
    });
    std::vector<Stage>& stages = plan_.graph().stages;
    addStage(stages, plan_.context, axes, {{result(axes), value}});
    if (isOrdered) stages.back().sequential = axes[recurrence.serial.back()];
    return result;
  }

  const ExternalCode& external_;
  PlanBuilder plan_;
  /// The function with its calls, bodies and expansions appended as they are met.
  Builder nodes_;
  std::vector<Tensors> leaves_;
  /// For each tuple: where each of its fields starts among its leaves.
  std::unordered_map<uint32_t, std::vector<ptrdiff_t>> fieldStarts_;
  /// For each `if` that is still to be lowered: the nodes that wait for it.
  std::unordered_map<uint32_t, std::array<Values, 2>> sides_;
  size_t ifDepth_ = 0;
  int groups_ = 0;
  int constants_ = 0;
};

}  // namespace

Plan buildStages(const Function& fn, const Machine& target, const ExternalCode& external, Remarks* remarks) {
  return StageBuilder(fn, target, external, remarks).take();
}

}  // namespace irc::plan
