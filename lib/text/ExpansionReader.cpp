#include <algorithm>
#include <unordered_map>
#include <utility>

#include "Conditions.h"
#include "Definition.h"
#include "Literals.h"
#include "Spellings.h"
#include "StaticFunctions.h"
#include "ir/Branches.h"
#include "te/Surrogate.h"

namespace irc::text {
namespace {

bool isLoose(const Term& term) { return term.known || term.flexible; }

DType dtypeOf(const Builder& builder, const Term& term) {
  return term.known ? naturalDType(*term.known) : builder[term.value].type.dtype();
}

/// An open extent as a scalar.
Value extentAs(Builder& builder, const Attr& extent, DType dtype) {
  if (dtype == DType::Bool) throw error(builder.loc(), "{} is not a value of bool", extent.str());
  if (!representable(extent, dtype)) throw OpenExtent(extent.extent());
  const Value value =
      builder.call("extents", {}, {{"values", Attr::List(1, extent)}, {"shape", Shape()}, {"dtype", DType::I64}});
  return dtype == DType::I64 ? value : builder.call("cast", {value}, {{"dtype", dtype}});
}

Value valueAs(Builder& builder, const Term& term, DType dtype) {
  if (term.known && term.known->is<Extent>()) return extentAs(builder, *term.known, dtype);
  if (term.known) return builder.constant(scalarOf(*term.known, dtype, builder.loc()));
  if (!term.flexible || dtypeOf(builder, term) == dtype) return term.value;
  if (isFloat(dtypeOf(builder, term)) && !isFloat(dtype)) return term.value;
  return builder.call("cast", {term.value}, {{"dtype", dtype}});
}

class ExpansionReader final : public GraphReader {
 public:
  ExpansionReader(const Definition& definition, Builder& builder, Statics& statics)
      : GraphReader(builder, statics), definition_(definition) {}

  Value read(const Values& operands, const Type& result) {
    const OpSyntax& op = *definition_.syntax;
    if (!isAuto(op.resultType) && result.isTensor() && result.dtype() == DType::F64) real_ = DType::F64;
    for (size_t i = 0; i < operands.size(); ++i) bound_[op.operands[i]] = {operands[i]};
    const Syntax& last = resultOf(op.body);
    const Value value = settle(evaluate(op.body), last, isAuto(op.resultType) ? nullptr : &result);
    if (op.inRule || isAuto(op.resultType) || builder_[value].type == result) return value;
    if (const std::optional<Value> retyped = withType(value, result, last)) return *retyped;
    throw error(tree_.loc(last), "{}: the body gives {}, but the signature says {}", op.name, builder_[value].type,
                result);
  }

 private:
  /// For a value whose open extents are those of `wanted`, but are written as other formulas.
  std::optional<Value> withType(Value value, const Type& wanted, const Syntax& where) {
    const Type type = builder_.type(value);
    if (type == wanted) return value;
    if (type.isTensor() != wanted.isTensor() || type.fields().size() != wanted.fields().size()) return std::nullopt;
    if (type.isTensor()) {
      if (type.dtype() != wanted.dtype() || !statics_.demandEqual(type.extents(), wanted.extents(), where.range))
        return std::nullopt;
      return builder_.call("broadcast_to", {value}, {{"shape", wanted.extents()}});
    }
    Values fields;
    for (const Type& field : wanted.fields()) {
      const std::optional<Value> each = withType(builder_.field(value, static_cast<int>(fields.size())), field, where);
      if (!each) return std::nullopt;
      fields.push_back(*each);
    }
    return builder_.tuple(std::move(fields));
  }

  Term evaluateOther(const Syntax& syntax) override {
    if (syntax.form == Form::Local) throw error(tree_.loc(syntax), "%{} has no value here", syntax.binding->name);
    if (syntax.dtype) return {constant(literalTensor(syntax, statics_), syntax)};
    if (const auto place = syntax.form == Form::Name ? statics_.pendingPlace(syntax.text) : std::nullopt)
      return pending_.at(*place);
    if (syntax.form != Form::Define) return {.known = statics_.evaluate(syntax)};
    Term term = evaluate(syntax[0]);
    if (term.pending) {
      statics_.bindPending(syntax.text, *term.pending);
      return pending_[statics_.size() - 1] = term;
    }
    if (!term.known) {
      throw error(tree_.loc(syntax), "{} is not known while compiling", syntax.text)
          .hint(fmt::format("a tensor's name is written %{}", syntax.text));
    }
    statics_.bind(syntax.text, *term.known);
    return term;
  }

  Term call(const Syntax& where, std::vector<Term> operands) override {
    const bool named = where.form == Form::OpCall;
    const std::vector<OpRef> overloads = definition_.scope->find(
        named ? std::string(where.text) : fmt::format("{}{}", kBuiltinPrefix, operatorOf(where.text, operands.size())));
    std::vector<Attr> known;
    for (const Term& operand : operands) {
      if (operand.known) known.push_back(*operand.known);
    }
    const bool builtin = overloads.empty() || overloads.front()->builtin;
    if (known.size() == operands.size() && builtin) {
      if (withoutBuiltinPrefix(where.text) == "where" && known[0].is<bool>()) return operands[known[0].flag() ? 1 : 2];
      if (auto folded = statics_.fold(where.text, known, where.range)) return {.known = std::move(folded)};
    }
    if (overloads.empty() && where.text == kGiven && operands.size() == 1 && known.empty()) {
      return {.known = builder_[operands[0].value].type != Type()};
    }
    if (overloads.empty()) {
      throw error(tree_.loc(where), "{} takes {}", where.text, staticFunctionOperands(where.text).value_or(""));
    }
    builder_.setLoc(tree_.loc(where));
    const Attrs attrs = named ? statics_.evaluateAttrs(where) : Attrs();
    Term result = callAdapting(builder_, overloads, operands, attrs, real_);
    if (builtin && attrs.empty()) result.pending = openCause(operands, known);
    return result;
  }

  /// The open extent that keeps an operation on numbers from being folded.
  static std::optional<Extent> openCause(std::span<const Term> operands, std::span<const Attr> known) {
    std::optional<Extent> cause = firstOpen(known);
    for (const Term& operand : operands) {
      if (!operand.known && !operand.pending) return std::nullopt;
      if (!cause) cause = operand.pending;
    }
    return cause;
  }

  Value settle(const Term& term, const Syntax& where, const Type* wanted) override {
    builder_.setLoc(tree_.loc(where));
    return valueAs(builder_, term, wanted != nullptr && wanted->isTensor() ? wanted->dtype() : dtypeOf(builder_, term));
  }

  const Definition& definition_;
  DType real_ = DType::F32;
  /// By their place among the statics.
  std::unordered_map<size_t, Term> pending_;
};

BodyType tryGraphBody(const Definition& definition, Statics& statics, const std::vector<Type>& operandTypes,
                      const SourceLoc& loc) {
  const OpenDefinition open(loc);
  statics.stopRequiring();
  Builder trial(definition.scope->outer(), {}, {}, loc);
  Values operands;
  for (const Type& type : operandTypes) operands.push_back(trial.param({}, type));
  const FunctionRef fn = trial.finish(readGraphBody(definition, trial, statics, operands, {}));
  BodyType body{fn->resultType(), {}};
  const std::vector<uint32_t> branches = branchesOf(*fn);
  for (size_t id = 0; id < branches.size(); ++id) {
    for (const Requirement& each : fn->nodes()[id].requirements) {
      const bool isNew = std::ranges::count(body.requirements, each.condition, &Requirement::condition) == 0;
      if (branches[id] == 0 && isNew) body.requirements.push_back({each.condition, each.message, {}});
    }
  }
  return body;
}

}  // namespace

Value readExpansion(const Definition& definition, Builder& builder, const Call& call) {
  const OpenDefinition open(call.loc());
  Statics statics = definition.bind(call);
  // The body may rely on what the result's type requires.
  if (isOpen(call) && !isAuto(definition.syntax->resultType)) statics.evaluateType(definition.syntax->resultType);
  statics.stopRequiring();
  return readGraphBody(definition, builder, statics, call.operands(), call.result());
}

Type typeOfGraphBody(const Definition& definition, Statics& statics, const Call& call) {
  std::vector<Type> types;
  for (size_t i = 0; i < call.size(); ++i) types.push_back(call.type(i));
  const Node use{.type = Type::tuple(types), .attrs = call.attrs()};
  const std::string key = fmt::format("{} {}{}", static_cast<const void*>(definition.syntax), use.type, keyOf(use));
  std::optional<BodyType> body = definition.scope->bodyType(key);
  if (!body) {
    body = tryGraphBody(definition, statics, types, call.loc());
    definition.scope->remember(key, *body);
  }
  for (const Requirement& each : body->requirements) call.require(each.condition, "{}", each.message);
  return body->result;
}

Value readGraphBody(const Definition& definition, Builder& builder, Statics& statics, const Values& operands,
                    const Type& wanted) {
  return ExpansionReader(definition, builder, statics).read(operands, wanted);
}

Term callAdapting(Builder& builder, std::span<const OpRef> overloads, std::span<const Term> operands,
                  const Attrs& attrs, DType real) {
  // By way of float32, `cast(0.1f, dtype=T)` would lose digits.
  const Attr* castTo = overloads.front()->builtin && overloads.front()->name == "cast" ? attrs.find("dtype") : nullptr;
  if (castTo != nullptr && castTo->is<std::string>() && operands.size() == 1 && operands[0].known) {
    const std::optional<DType> dtype = parseDType(castTo->text());
    if (dtype && representable(*operands[0].known, *dtype)) return {valueAs(builder, operands[0], *dtype)};
  }

  const auto decides = [&](const Term& term) {
    return !isLoose(term) && builder[term.value].type.isTensor() && dtypeOf(builder, term) != DType::Bool;
  };
  const auto decider = std::find_if(operands.begin(), operands.end(), decides);
  const bool alone = decider == operands.end();
  std::vector<DType> own;
  std::vector<DType> adapted;
  for (const Term& term : operands) {
    const DType dtype = dtypeOf(builder, term);
    own.push_back(alone && term.known && isFloat(dtype) ? real : dtype);
    adapted.push_back(!isLoose(term) || dtype == DType::Bool ? dtype : alone ? real : dtypeOf(builder, *decider));
  }
  const auto attempt = [&](const std::vector<DType>& dtypes) {
    Values values;
    for (size_t i = 0; i < operands.size(); ++i) values.push_back(valueAs(builder, operands[i], dtypes[i]));
    Value result = builder.call(overloads, std::move(values), attrs);
    if (!te::KeepSurrogates::isActive() && builder[result].is("surrogate")) result = builder[result].operands[0];
    const Type& type = builder[result].type;
    const bool flexible = alone && attrs.empty() && overloads.front()->builtin && type.isTensor() &&
                          type.dtype() != DType::Bool && std::any_of(operands.begin(), operands.end(), isLoose);
    return Term{.value = result, .flexible = flexible};
  };
  if (own == adapted) return attempt(own);
  try {
    return attempt(own);
  } catch (const Error& failure) {
    // A fault inside the operator's own definition is not one of these dtypes.
    const SourceLoc& at = failure.diagnostic().loc;
    if (at.source != builder.loc().source || at.offset != builder.loc().offset) throw;
  }
  return attempt(adapted);
}

}  // namespace irc::text
