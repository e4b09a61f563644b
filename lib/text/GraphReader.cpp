#include "GraphReader.h"

#include <span>
#include <string>
#include <utility>

#include "Literals.h"
#include "TypeMatcher.h"

namespace irc::text {
namespace {

constexpr int kMaxDescent = 600;
thread_local int descent = 0;

bool isFloatTensor(const Type& type) { return type.isTensor() && isFloat(type.dtype()); }

}  // namespace

Descent::Descent(const SyntaxTree& tree, const Syntax& where) {
  if (descent == kMaxDescent) {
    throw error(tree.loc(where), "with the definitions that it uses, this nests more than {} levels deep", kMaxDescent);
  }
  ++descent;
}

Descent::~Descent() { --descent; }

Term GraphReader::evaluate(const Syntax& syntax) {
  const Descent deeper(tree_, syntax);
  switch (syntax.form) {
    case Form::Local: {
      const auto found = bound_.find(syntax.binding);
      return found != bound_.end() ? found->second : evaluateOther(syntax);
    }
    case Form::Bind: return bind(*syntax.binding);
    case Form::Block: {
      const size_t outer = statics_.size();
      Term last;
      for (const Syntax& item : syntax.items) last = evaluate(item);
      statics_.truncate(outer);
      return last;
    }
    case Form::Tuple: {
      Values fields;
      for (const Syntax& item : syntax.items) fields.push_back(valueOf(item));
      builder_.setLoc(tree_.loc(syntax));
      return {builder_.tuple(std::move(fields))};
    }
    case Form::Field: {
      const Value tuple = valueOf(syntax[0]);
      builder_.setLoc(tree_.loc(syntax));
      return {builder_.field(tuple, static_cast<int>(syntax.integer))};
    }
    case Form::Infix: {
      Term result = evaluate(syntax[0]);
      for (const Syntax& step : std::span(syntax.items).subspan(1)) {
        if ((step.text == "&&" || step.text == "||") && result.known == Attr(step.text == "||")) continue;
        if (step.text == "^" && !result.known && result.deferred == nullptr &&
            isFloatTensor(builder_[result.value].type))
          throw error(tree_.loc(step), "^ takes integers, not {}", builder_[result.value].type.dtype())
              .hint(std::string(kPowerHint));
        result = call(step, {result, evaluate(step[0])});
      }
      return result;
    }
    case Form::Prefix: return call(syntax, {evaluate(syntax[0])});
    case Form::OpCall: return evaluateCall(syntax);
    case Form::If: return evaluateIf(syntax);
    default: return evaluateOther(syntax);
  }
}

Value GraphReader::evaluateConst(const Syntax& syntax) {
  const bool isTyped = syntax.items.size() == 2 && syntax[1].form == Form::TensorType;
  const Type type = isTyped ? statics_.evaluateType(syntax[1]) : Type();
  if (!type.isOpen() || statics_.evaluate(syntax[0]).is<Attr::List>())
    return constant(inlineConstant(syntax, statics_), syntax);
  const Value fill = constant(scalarOf(statics_.evaluate(syntax[0]), type.dtype(), tree_.loc(syntax)), syntax);
  return builder_.call("broadcast_to", {fill}, {{"shape", type.extents()}});
}

Term GraphReader::evaluateCall(const Syntax& syntax) {
  if (syntax.text == "const") return {evaluateConst(syntax)};
  std::vector<Term> operands;
  operands.reserve(syntax.items.size());
  for (const Syntax& item : syntax.items) {
    const bool holdsAttrs = item.form == Form::Meta && item.text.ends_with("Attrs");
    if (item.form != Form::Attribute && !holdsAttrs) operands.push_back(evaluate(item));
  }
  return call(syntax, std::move(operands));
}

Term GraphReader::evaluateIf(const Syntax& syntax) {
  const Term test = evaluate(syntax[0]);
  if (test.known && test.known->is<bool>()) return evaluate(syntax[test.known->flag() ? 1 : 2]);
  if (test.pending) throw OpenExtent(*test.pending);  // The arm that is not picked need not even have a type.
  const Value condition = settle(test, syntax[0], nullptr);
  const Value then = valueOf(syntax[1]);
  const Value otherwise = valueOf(syntax[2]);
  builder_.setLoc(tree_.loc(Range{syntax.range.offset, 2}));
  return {builder_.ifElse(condition, then, otherwise)};
}

Term GraphReader::bind(const Binding& binding) {
  Term term = evaluate(binding.value);
  if (binding.type && binding.type.form != Form::Opaque) {
    const bool isLoose = term.known || term.flexible || term.deferred != nullptr;
    const std::optional<Type> wanted =
        isLoose && statics_.decides(binding.type) ? std::optional(statics_.evaluateType(binding.type)) : std::nullopt;
    term = {settle(term, binding.value, wanted ? &*wanted : nullptr)};
    checkType(binding.type, builder_[term.value].type, fmt::format("%{}", binding.name));
  }
  if (!term.known && term.deferred == nullptr && builder_[term.value].name.empty()) {
    builder_.setName(term.value, std::string(binding.name));
  }
  return bound_[&binding] = term;
}

void GraphReader::checkType(const Syntax& written, const Type& actual, std::string_view what) {
  if (!written) return;
  const bool mayBeVariables = statics_.outer() != nullptr && statics_.outer()->size() > 0;
  if (!mayBeVariables && statics_.decides(written) && statics_.evaluateType(written) == actual) return;
  TypeMatcher matcher(statics_);
  matcher.add(written, actual);
  if (matcher.solve()) {
    throw error(tree_.loc(written), "{} is declared as {}, but is {}", what, tree_.text(written), actual);
  }
}

Value GraphReader::constant(Tensor data, const Syntax& where) {
  builder_.setLoc(tree_.loc(where));
  return builder_.constant(std::move(data));
}

}  // namespace irc::text
