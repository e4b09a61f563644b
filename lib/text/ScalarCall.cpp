#include "ScalarCall.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "Conditions.h"
#include "Literals.h"
#include "te/Recurrence.h"
#include "te/Simplify.h"
#include "te/Surrogate.h"
#include "te/Walk.h"

namespace irc::text {
namespace {

constexpr int64_t kMaxTableEntries = 4096;

te::Expr elementOf(const Tensor& data, int64_t i) {
  return isFloat(data.dtype()) ? te::constant(data.dtype(), data.real(i)) : te::integer(data.dtype(), data.integer(i));
}

te::Expr numberAs(const Attr& number, DType dtype) {
  if (number.is<Extent>() && representable(number, dtype)) return te::cast(dtype, number.extent());
  return elementOf(scalarOf(number, dtype, {}), 0);
}

/// Changes the constants that selects choose between, so that nothing is cast at run time.
te::Expr retyped(const te::Expr& e, DType dtype, te::ExprMap<te::Expr>& done) {
  if (e.op() == te::Op::Const) return numberAs(isFloat(e.dtype()) ? Attr(e.real()) : Attr(e.integer()), dtype);
  if (e.op() == te::Op::Extent) return numberAs(e.size(), dtype);
  if (e.op() != te::Op::Select) {
    if (isFloat(e.dtype()) && !isFloat(dtype))
      throw error({}, "a real number cannot be used as {} without a cast", dtype);
    return te::cast(dtype, e);
  }
  if (const auto found = done.find(e); found != done.end()) return found->second;
  return done[e] = te::select(e.arg(0), retyped(e.arg(1), dtype, done), retyped(e.arg(2), dtype, done));
}

/// The one element of the result of `fn`, which has only primitive operators, in terms of its scalar parameters.
ScalarFormula formulaOf(const Function& fn, const std::string& name, const SourceLoc& loc) {
  ScalarFormula formula;
  // For each node, the formulas of its tensors.
  std::vector<std::vector<te::Compute>> tensors;
  for (const Node& node : fn.nodes()) {
    if (!node.requirements.empty()) throw OpenExtent(marginOf({node.requirements.front().condition}));
    std::vector<te::Compute> inputs;
    for (const Value operand : node.operands)
      inputs.insert(inputs.end(), tensors[operand.id].begin(), tensors[operand.id].end());
    std::vector<te::Compute>& own = tensors.emplace_back();
    if (node.kind == NodeKind::Param) {
      formula.operands.push_back(te::Tensor(node.name, node.type.dtype(), {})({}));
      own.push_back({{}, {}, formula.operands.back()});
    } else if (node.kind == NodeKind::Constant && node.type.size() > 0 && node.type.size() <= kMaxTableEntries) {
      te::Exprs elements;
      for (int64_t i = 0; i < node.type.size(); ++i) elements.push_back(elementOf(node.constant, i));
      const te::Exprs axes = te::axes("i", node.type.shape());
      own.push_back({{}, axes, pick(elements, te::flatten(axes, node.type.shape()))});
    } else if (node.kind == NodeKind::Tuple) {
      own = std::move(inputs);
    } else if (node.kind == NodeKind::Field) {
      auto first = inputs.begin();
      for (int i = 0; i < node.field; ++i) first += fn[node.operands[0]].type.fields()[i].leaves().size();
      own.assign(first, first + node.type.leaves().size());
    } else if (node.kind == NodeKind::If && node.type.isTensor()) {
      const te::Expr otherwise = te::substitute(inputs[2].body, inputs[2].axes, inputs[1].axes);
      own.push_back({{}, inputs[1].axes, te::select(inputs[0].body, inputs[1].body, otherwise)});
    } else if (node.is("surrogate")) {
      const te::Exprs& axes = inputs[0].axes;
      const auto smooth = [&] {
        te::Exprs at(axes.end() - std::ssize(inputs[1].axes), axes.end());
        for (size_t d = 0; d < at.size(); ++d) at[d] = inputs[1].axes[d].size() == 1 ? te::Expr(0) : at[d];
        return te::substitute(inputs[1].body, inputs[1].axes, at);
      };
      own.push_back({{}, axes, te::surrogate(inputs[0].body, smooth)});
    } else if (node.op && node.op->compute) {
      te::Compute compute = computeOf(node, fn.nodes());
      if (te::ownResult(compute))
        throw error(loc, "{} holds a recurrence, so a compute cannot call it", name)
            .hint("call it on whole tensors, in a graph body");
      compute.body = te::transform(compute.body, [&](const te::Expr& e) {
        for (size_t i = 0; e.op() == te::Op::Load && i < inputs.size(); ++i) {
          if (e.tensor() == compute.inputs[i]) return te::substitute(inputs[i].body, inputs[i].axes, e.args());
        }
        return e;
      });
      own.push_back(std::move(compute));
    } else {
      throw error(loc, "{} is no tensor expression, so a compute cannot call it", name)
          .hint("call it on whole tensors, in a graph body");
    }
  }
  formula.value = tensors[fn.result().id].front().body;
  te::visit(formula.value, [&](const te::Expr&) { ++formula.size; });
  return formula;
}

ScalarFormula makeFormula(const OpScope& scope, std::span<const OpRef> overloads, std::span<const Scalar> operands,
                          const Attrs& attrs, DType real, const SourceLoc& loc) {
  Builder builder(scope.outer(), {}, {}, loc);
  std::vector<Term> terms;
  for (const Scalar& operand : operands) {
    terms.push_back({.known = operand.known, .flexible = operand.flexible});
    if (!operand.known) terms.back().value = builder.param("operand", {operand.expr.dtype(), {}});
  }
  const Term result = callAdapting(builder, overloads, terms, attrs, real);
  const std::string& name = overloads.front()->name;
  if (const Type type = builder.type(result.value); !type.isTensor() || type.rank() != 0) {
    throw error(loc, "{} gives {}, but a compute works on scalars", name, type);
  }
  ScalarFormula formula = formulaOf(*primitiveForm(*builder.finish(result.value)), name, loc);
  formula.flexible = result.flexible;
  return formula;
}

}  // namespace

DType Scalar::dtype(DType real) const {
  const DType own = known ? naturalDType(*known) : expr.dtype();
  if (!isLoose()) return own;
  if (isFloat(own)) return real;
  return flexible && own == DType::I64 && expr.bounds().within(INT32_MIN, INT32_MAX) ? DType::I32 : own;
}

te::Expr Scalar::as(DType dtype) const {
  if (known) return numberAs(*known, known->is<bool>() || dtype == DType::Bool ? naturalDType(*known) : dtype);
  if (!flexible || expr.dtype() == dtype || dtype == DType::Bool) return expr;
  te::ExprMap<te::Expr> done;
  return retyped(expr, dtype, done);
}

Scalar callOnScalars(const OpScope& scope, std::span<const OpRef> overloads, std::span<const Scalar> operands,
                     const Attrs& attrs, DType real, const SourceLoc& loc) {
  std::string key =
      fmt::format("{} {} {}", static_cast<const void*>(overloads.front().get()), real, te::KeepSurrogates::isActive());
  te::Exprs arguments;
  for (const Scalar& operand : operands) {
    key += operand.known ? ";" + operand.known->str() : fmt::format(";{} {}", operand.expr.dtype(), operand.flexible);
    if (!operand.known) arguments.push_back(operand.expr);
  }
  key += keyOf({.attrs = attrs});

  std::optional<ScalarFormula> formula = scope.formula(key);
  if (!formula) {
    formula = makeFormula(scope, overloads, operands, attrs, real, loc);
    // Each use of a reduction needs axes of its own.
    if (!formula->value.hasReduce()) scope.remember(key, *formula);
  }
  OpenDefinition::spendOperations(formula->size, loc);
  return {.expr = te::substitute(formula->value, formula->operands, arguments), .flexible = formula->flexible};
}

te::Expr pick(std::span<const te::Expr> values, const te::Expr& index, int64_t first) {
  if (values.size() == 1) return values[0];
  const size_t half = values.size() / 2;
  const int64_t middle = first + static_cast<int64_t>(half);
  return te::select(index < middle, pick(values.first(half), index, first), pick(values.subspan(half), index, middle));
}

}  // namespace irc::text
