#include "Symbolic.h"

#include <algorithm>
#include <utility>

#include "ExactArithmetic.h"
#include "irc/ir/Builder.h"
#include "support/Allowance.h"
#include "te/Recurrence.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::onnx {
namespace {

using te::Expr;
using te::Exprs;

constexpr int64_t kSmallSize = 64;
/// Walks over an expression recurse, and a long chain of nodes would nest without end.
constexpr int kMaxDepth = 96;

Extents sizesOf(std::span<const Expr> axes) {
  Extents sizes;
  for (const Expr& axis : axes) sizes.push_back(axis.size());
  return sizes;
}

/// `body` at each point of `axes`, in row-major order.
Exprs instances(const Expr& body, std::span<const Expr> axes) {
  const Shape shape = sizesOf(axes).values();
  const Shape strides = denseStrides(shape);
  Exprs all;
  for (int64_t position = 0, count = elementCount(shape); position < count; ++position) {
    Exprs index;
    for (size_t d = 0; d < shape.size(); ++d) index.emplace_back(position / strides[d] % shape[d]);
    all.push_back(te::substitute(body, axes, index));
  }
  return all;
}

/// Spells out short reductions of integers, as in the product of a shape. The order of a float sum is not ours to pick.
Expr withoutReductions(const Expr& body) {
  if (!body.hasReduce()) return body;
  return te::transform(body, [](const Expr& e) {
    if (e.op() != te::Op::Reduce || isFloat(e.dtype()) || e.arg(0).hasReduce() || e.depth() > kSmallSize) return e;
    if (sizesOf(e.reducedAxes()).product().max() > kSmallSize) return e;
    Expr total = te::identity(e.combiner(), e.dtype());
    for (const Expr& term : instances(e.arg(0), e.reducedAxes())) total = te::apply(e.combiner(), total, term);
    return total;
  });
}

/// Simplified, and as one extent if it is one. A condition that the ranges decide becomes a constant.
Expr settled(const Expr& given) {
  Expr e = te::simplify(given);
  const std::optional<Extent> formula = e.op() == te::Op::Const ? std::nullopt : formulaOf(e);
  if (!formula) return e;
  if (!formula->isOpen()) return te::integer(e.dtype(), formula->value());
  return e.dtype() == DType::Bool ? e : te::cast(e.dtype(), *formula);
}

std::optional<Elements> instantiate(const te::Compute& compute, const Elements& inputs) {
  const Expr body = withoutReductions(compute.body);
  if (body.hasReduce() || te::ownResult(compute)) return std::nullopt;
  bool isResolved = true;
  const auto resolve = [&](const Expr& e) {
    if (e.op() != te::Op::Load) return e;
    const Exprs& elements = inputs[std::ranges::find(compute.inputs, e.tensor()) - compute.inputs.begin()];
    const Expr position = te::simplify(te::flatten(e.args(), e.tensor().extents()));
    const bool isInside = position.op() == te::Op::Const && position.bounds().within(0, std::ssize(elements) - 1);
    isResolved = isResolved && isInside;
    return isInside ? elements[position.integer()] : e;
  };
  Exprs results = instances(body, compute.axes);
  for (Expr& element : results) {
    // Simplifying first drops the loads on the sides that these indices do not select.
    element = te::transform(te::simplify(element), resolve);
    if (!isResolved || element.depth() > kMaxDepth) return std::nullopt;
    element = settled(element);
  }
  return Elements{std::move(results)};
}

Elements flattened(const std::vector<Elements>& values) {
  Elements all;
  for (const Elements& value : values) all.insert(all.end(), value.begin(), value.end());
  return all;
}

Elements fieldOf(const Elements& tuple, const Type& type, int field) {
  auto first = tuple.begin();
  for (int i = 0; i < field; ++i) first += std::ssize(type.fields()[i].leaves());
  return {first, first + std::ssize(type.fields()[field].leaves())};
}

Elements selected(const Expr& condition, Elements then, const Elements& otherwise) {
  for (size_t i = 0; i < then.size(); ++i) {
    for (size_t k = 0; k < then[i].size(); ++k) then[i][k] = te::select(condition, then[i][k], otherwise[i][k]);
  }
  return then;
}

/// `fn` is in primitive form.
std::optional<Elements> applyFunction(const Function& fn, std::vector<Elements> values) {
  for (const irc::Node& node : std::span(fn.nodes()).subspan(values.size())) {
    std::vector<Elements> operands;
    for (const Value operand : node.operands) operands.push_back(values[operand.id]);
    std::optional<Elements> value =
        isSmall(node.type) ? applySymbolically(node, fn.nodes(), fn.registry(), operands) : std::nullopt;
    if (!value) return std::nullopt;
    values.push_back(*std::move(value));
  }
  return values[fn.result().id];
}

bool isShallow(const Elements& value) {
  const auto isDeep = [](const Expr& e) { return e.depth() > kMaxDepth; };
  return std::ranges::none_of(value, [&](const Exprs& elements) { return std::ranges::any_of(elements, isDeep); });
}

}  // namespace

bool isSmall(const Type& type) {
  if (type.isTensor()) return !type.isOpen() && type.size() <= kSmallSize;
  return std::ssize(type.fields()) <= kSmallSize && std::ranges::all_of(type.fields(), isSmall);
}

Elements constantElements(const Tensor& data) {
  const DType dtype = data.dtype();
  Exprs elements;
  for (int64_t i = 0, size = data.size(); i < size; ++i) {
    elements.push_back(isFloat(dtype) ? te::constant(dtype, data.real(i)) : te::integer(dtype, data.integer(i)));
  }
  return Elements{std::move(elements)};
}

Elements unknownElements(const Type& type) {
  Elements value;
  for (const Type& leaf : type.leaves()) {
    const te::Tensor unknown("unknown", leaf.dtype(), {leaf.count()});
    Exprs& elements = value.emplace_back();
    for (int64_t i = 0, size = leaf.size(); i < size; ++i) elements.push_back(unknown({Expr(i)}));
  }
  return value;
}

std::optional<Elements> applySymbolically(const irc::Node& node, const std::vector<irc::Node>& graph,
                                          const RegistryRef& registry, const std::vector<Elements>& operands) {
  Allowance::spendNodes(node.type.isTensor() ? node.type.size() : 1, node.loc);
  switch (node.kind) {
    case NodeKind::Constant: return constantElements(node.constant);
    case NodeKind::Tuple: return flattened(operands);
    case NodeKind::Field: return fieldOf(operands[0], graph[node.operands[0].id].type, node.field);
    case NodeKind::If: {
      Elements value = selected(operands[0][0][0], operands[1], operands[2]);
      return isShallow(value) ? std::optional(std::move(value)) : std::nullopt;
    }
    case NodeKind::Param:
    case NodeKind::Loop: return std::nullopt;
    default: break;
  }
  if (node.op && (node.op->external || node.op->checks || node.op->setsExtent)) return std::nullopt;
  if (node.op && node.op->compute) return instantiate(computeOf(node, graph), flattened(operands));
  return applyFunction(*primitiveForm(*isolate(node, graph, registry)), operands);
}

}  // namespace irc::onnx
