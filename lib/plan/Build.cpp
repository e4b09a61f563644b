#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <set>

#include "Steps.h"
#include "irc/ir/Builder.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using Leaves = std::vector<te::Tensor>;

std::string identifier(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

/// Names such as `%12` say less than the operator does.
bool hasTellingName(const Node& node) { return node.name.find_first_not_of("0123456789") != std::string::npos; }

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

bool isEmpty(const Extents& extents) { return std::ranges::count(extents, Extent(0)) > 0; }

class StageBuilder {
 public:
  StageBuilder(const Function& fn, const Machine& target, const ExternalCode& external, Remarks* remarks)
      : external_(external), nodes_(fn.registry()) {
    graph().target = target;
    graph().remarks = remarks;
    Values params;
    for (const Value param : fn.params()) params.push_back(nodes_.param(fn[param].name, fn[param].type));
    const Value result = nodes_.inlineCall(fn, params);
    lowerFrom(0);
    context_ = {};
    for (const te::Tensor& leaf : leaves_[result.id]) addOutput(leaf);
  }

  Plan take() { return std::move(plan_); }

 private:
  Graph& graph() { return plan_.graph; }

  te::Tensor add(std::string name, const Type& type, TensorInfo info) {
    return graph().add(std::move(name), type.dtype(), type.extents(), std::move(info));
  }

  void require(const Requirement& requirement) {
    if (required_.insert(requirement.condition.str()).second) plan_.requirements.push_back(requirement);
  }

  /// Lowering a node may append its expansion, which that call lowers itself.
  void lowerFrom(size_t first) {
    const size_t end = nodes_.nodes().size();
    leaves_.resize(end);
    for (size_t id = first; id < end; ++id) {
      Leaves leaves = lower(Node(nodes_.nodes()[id]));
      leaves_[id] = std::move(leaves);
    }
  }

  Leaves lowerAdded(const std::function<Value()>& add) {
    const size_t first = nodes_.nodes().size();
    const Value result = add();
    lowerFrom(first);
    return leaves_[result.id];
  }

  Leaves operandsOf(const Node& node) {
    Leaves all;
    for (const Value operand : node.operands)
      all.insert(all.end(), leaves_[operand.id].begin(), leaves_[operand.id].end());
    return all;
  }

  Leaves lower(const Node& node) {
    for (const auto& [name, extent] : namedExtents(node)) {
      if (node.kind == NodeKind::Param) decided_.insert(name);
      if (!decided_.contains(name)) throw error(node.loc, "no input has the extent '{}', and nothing sets it", name);
    }
    for (const Requirement& requirement : node.requirements) require(requirement);
    switch (node.kind) {
      case NodeKind::Param: return lowerParam(node);
      case NodeKind::Constant: return {lowerConstant(node)};
      case NodeKind::Tuple: return operandsOf(node);
      case NodeKind::Field: return lowerField(node);
      case NodeKind::If: return within({"if", node.loc}, [&] { return lowerIf(node); });
      case NodeKind::Call: return lowerCall(node);
      case NodeKind::Loop: throw error(node.loc, "a loop cannot be compiled");
      case NodeKind::Op: break;
    }
    return within({node.op->name, node.loc}, [&] {
      if (node.op->expand) return lowerAdded([&] { return nodes_.expand(node); });
      if (node.op->external) return lowerExternal(node, node.op->external(Call(node, nodes_.nodes())));
      return Leaves{lowerCompute(node)};
    });
  }

  /// The stages of an expansion belong to the operator that the user wrote.
  Leaves within(Origin origin, const std::function<Leaves()>& lowerIt) {
    if (!context_.origins.empty()) return lowerIt();
    context_.origins = {std::move(origin)};
    try {
      Leaves leaves = lowerIt();
      context_.origins.clear();
      return leaves;
    } catch (OpenExtent& open) {
      open.blame(context_.origins[0].op, context_.origins[0].loc);
      throw;
    }
  }

  Leaves lowerParam(const Node& node) {
    Leaves leaves;
    for (const Type& type : node.type.leaves()) {
      const TensorInfo info{.role = Role::Input, .index = static_cast<int>(plan_.inputs.size()), .pinned = true};
      leaves.push_back(add(identifier(node.name), type, info));
      plan_.inputs.push_back(leaves.back());
    }
    return leaves;
  }

  te::Tensor lowerConstant(const Node& node) {
    if (!node.constant.defined()) throw error(node.loc, "the constant {} has no data", node.name);
    const std::string name = hasTellingName(node) ? identifier(node.name) : fmt::format("constant{}", constants_++);
    graph().constantBytes += static_cast<int64_t>(node.constant.bytes());
    return graph().addConstant(name, node.constant);
  }

  Leaves lowerField(const Node& node) {
    const Value tuple = node.operands[0];
    std::vector<ptrdiff_t>& starts = fieldStarts_[tuple.id];
    if (starts.empty()) {
      const Type type = nodes_.type(tuple);
      starts.push_back(0);
      for (const Type& field : type.fields()) starts.push_back(starts.back() + std::ssize(field.leaves()));
    }
    return {leaves_[tuple.id].begin() + starts[node.field], leaves_[tuple.id].begin() + starts[node.field + 1]};
  }

  Leaves lowerIf(const Node& node) {
    const Leaves operands = operandsOf(node);
    const size_t count = operands.size() / 2;
    Leaves leaves;
    for (size_t i = 1; i <= count; ++i) {
      const te::Exprs axes = te::axes("i", operands[i].extents());
      leaves.push_back(define("if", axes, te::select(operands[0]({}), operands[i](axes), operands[i + count](axes))));
    }
    return leaves;
  }

  Leaves lowerCall(const Node& node) {
    const Function& callee = *node.callee;
    if (const ExternalKernel kernel = external_ ? external_(callee) : ExternalKernel()) {
      return within({"@" + callee.name(), node.loc}, [&] { return lowerExternal(node, kernel); });
    }
    const int outer = context_.group;
    if (outer == 0 && callee.name().empty() && callee.attrs().find("Primitive") != nullptr) context_.group = ++groups_;
    Leaves leaves = lowerAdded([&] { return nodes_.inlineCall(callee, node.operands); });
    context_.group = outer;
    return leaves;
  }

  Leaves lowerExternal(const Node& node, const ExternalKernel& kernel) {
    External call{kernel, operandsOf(node), {}};
    for (const te::Tensor& input : call.inputs) graph()[input].pinned = true;
    for (const Type& type : node.type.leaves()) {
      call.outputs.push_back(add(identifier(context_.origins[0].op), type, {.pinned = true}));
    }
    Stage& stage = graph().stages.emplace_back(context_);
    stage.external = std::make_shared<const External>(call);
    return call.outputs;
  }

  te::Tensor lowerCompute(const Node& node) {
    const te::Compute compute = computeOf(node, nodes_.nodes());
    const Leaves operands = operandsOf(node);
    std::unordered_map<uint64_t, te::Tensor> actual;
    for (size_t i = 0; i < operands.size(); ++i) actual.emplace(compute.inputs[i].id(), operands[i]);
    const auto onOperands = [&](const Expr& root) {
      return te::transform(
          root, [&](const Expr& e) { return e.op() == te::Op::Load ? read(actual.at(e.tensor().id()), e.args()) : e; });
    };
    for (const IndexCheck& check : checksOf(node, nodes_.nodes(), compute.inputs)) {
      // No index at all gives the offset 0, which must pass even if the axis is empty too.
      IndexRange range = check.range;
      range.extent = maximum(range.extent, 1 - te::sizes(check.index.freeAxes()).product());
      addCheck(onOperands(check.largestOffset()), range);
    }
    const Expr body = onOperands(compute.body);
    const size_t before = graph().stages.size();
    te::Tensor result = define(identifier(hasTellingName(node) ? node.name : node.op->name), compute.axes, body);
    if (node.op->schedule && graph().stages.size() > before) {
      OwnSchedule own{node.op->schedule, {node.op->name, node.loc}, operands, compute.axes, {}};
      for (const Expr& each : te::collect(body, te::Op::Reduce)) {
        own.reducedAxes.insert(own.reducedAxes.end(), each.reducedAxes().begin(), each.reducedAxes().end());
      }
      for (const te::Tensor& input : operands) graph()[input].pinned = true;
      graph().stages.back().own = std::make_shared<const OwnSchedule>(std::move(own));
    }
    return result;
  }

  Expr read(const te::Tensor& tensor, const te::Exprs& indices) {
    // A read of an empty tensor is never picked.
    if (isEmpty(tensor.extents())) return te::integer(tensor.dtype(), 0);
    const TensorInfo& info = graph()[tensor];
    if (info.role == Role::Constant) {
      if (const std::optional<Expr> value = uniformValue(info.data)) return *value;
    }
    return tensor(indices);
  }

  te::Tensor define(const std::string& name, const te::Exprs& axes, const Expr& body) {
    if (const Type type(body.dtype(), te::sizes(axes)); isEmpty(type.extents()))
      return add(name, type, {.role = Role::Constant, .data = Tensor(type.dtype(), type.extents().typical())});
    return graph().materialise(name, axes, body, context_, graph().stages).tensor();
  }

  void addCheck(const Expr& largestOffset, const IndexRange& range) {
    const te::Tensor result = graph().add(fmt::format("check{}", plan_.checks.size()), DType::U64, {},
                                          {.role = Role::Output, .pinned = true});
    plan_.checks.push_back({result, range});
    graph().stages.emplace_back(context_).stores = {{result({}), te::simplify(largestOffset)}};
  }

  void addOutput(const te::Tensor& value) {
    const int index = static_cast<int>(plan_.outputs.size());
    const te::Tensor output = add(fmt::format("out{}", index), {value.dtype(), value.extents()},
                                  {.role = Role::Output, .index = index, .pinned = true});
    plan_.outputs.push_back(output);
    const te::Exprs axes = te::axes("i", value.extents());
    if (isEmpty(value.extents())) return;
    graph().stages.push_back({axes, {{te::simplify(output(axes)), te::simplify(value(axes))}}, {}});
  }

  const ExternalCode& external_;
  Plan plan_;
  /// The function with its calls and expansions appended as they are met.
  Builder nodes_;
  std::vector<Leaves> leaves_;
  /// For each tuple: where each of its fields starts among its leaves.
  std::unordered_map<uint32_t, std::vector<ptrdiff_t>> fieldStarts_;
  /// The origin and group of the stages being made.
  Stage context_{.group = 0};
  /// The named extents that have their values.
  std::set<std::string> decided_;
  /// The conditions of the plan's requirements.
  std::set<std::string> required_;
  int groups_ = 0;
  int constants_ = 0;
};

}  // namespace

Plan buildStages(const Function& fn, const Machine& target, const ExternalCode& external, Remarks* remarks) {
  return StageBuilder(fn, target, external, remarks).take();
}

}  // namespace irc::plan
