#include <algorithm>
#include <span>
#include <unordered_set>

#include "FunctionTable.h"
#include "GraphReader.h"
#include "Literals.h"
#include "Parser.h"
#include "Spellings.h"
#include "TypeMatcher.h"
#include "ir/Loop.h"
#include "ir/Signature.h"

namespace irc::text {
namespace {

bool mentions(const Syntax& syntax, Form form) {
  bool found = false;
  forEachNode(syntax, [&](const Syntax& node) { found |= node.form == form; });
  return found;
}

bool isFunction(const Syntax* value) {
  return value != nullptr && (value->form == Form::Function || value->form == Form::Global);
}

/// What a loop's body gets from these operands. `Builder::loop` reports counts that do not add up.
std::vector<Type> stepTypes(std::span<const Type> operands, const Attrs& attrs) {
  if (attrs["steps"].isNone() && !operands.empty()) operands = operands.subspan(1);
  std::vector<Type> types{Type(DType::I64, {})};
  const int64_t carried = std::max<int64_t>(attrs["carried"].integer(), 0);
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    const Extents extents = operands[i].extents();
    const bool isScanned = i >= carried && i - carried < attrs["scanned"].integer() && !extents.empty();
    types.push_back(isScanned ? Type(operands[i].dtype(), Extents(extents.begin() + 1, extents.end())) : operands[i]);
  }
  return types;
}

}  // namespace

/// Makes one function from its text.
class FunctionReader final : public GraphReader {
 public:
  FunctionReader(FunctionTable& table, const FunctionSyntax& function, Builder& builder, Statics& statics)
      : GraphReader(builder, statics), table_(table), function_(function) {}

  FunctionRef read(const std::vector<Type>* arguments, const SourceLoc& call) {
    const Statics none(tree_);
    for (const Binding* param : function_.params) none.checkWritten(param->type);
    none.checkWritten(function_.resultType);
    builder_.setAttrs(functionAttrs());
    if (arguments != nullptr) {
      declareFromCall(*arguments, call);
    } else {
      declareAsEntry(table_.entries_.at(&function_).types);
    }
    const Value result = settle(evaluate(function_.body), resultOf(function_.body), nullptr);
    checkType(function_.resultType, builder_[result].type, "the result");
    for (const Binding* param : function_.params) {
      if (!bound_.contains(param)) throw untypedError(*param, param->range);
    }
    const FunctionRef made = builder_.finish(result);
    return untyped_.empty() ? made : withParamsInOrder(*made);
  }

 private:
  Attrs functionAttrs() {
    Attrs attrs;
    for (const Syntax& attr : function_.attrs) {
      const bool placement =
          mentions(attr, Form::Opaque) || (attr[0].form == Form::Meta && !attr[0].text.starts_with("runtime.Box"));
      if (placement) continue;
      attrs.set(std::string(attr.text), attr[0].form == Form::Name ? std::string(attr[0].text) : attrValue(attr[0]));
    }
    return attrs;
  }

  Value declare(const Binding& param, Type type) {
    builder_.setLoc(tree_.loc(param.range));
    declared_.push_back(&param);
    return (bound_[&param] = {builder_.param(std::string(param.name), std::move(type))}).value;
  }

  void declareFromCall(const std::vector<Type>& arguments, const SourceLoc& call) {
    if (arguments.size() != function_.params.size()) {
      throw error(call, "the function takes {} arguments, but got {}", function_.params.size(), arguments.size());
    }
    TypeMatcher matcher(statics_);
    std::vector<size_t> typed;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!function_.params[i]->type) continue;
      matcher.add(function_.params[i]->type, arguments[i]);
      typed.push_back(i);
    }
    if (const std::optional<size_t> misfit = matcher.solve()) {
      const size_t i = typed[*misfit];
      const Binding& param = *function_.params[i];
      throw error(call, "argument {} is {}, but the parameter %{} is {}", i + 1, arguments[i], param.name,
                  statics_.describeType(param.type))
          .note(tree_.loc(param.range), "the parameter is declared here");
    }
    for (size_t i = 0; i < arguments.size(); ++i) declare(*function_.params[i], arguments[i]);
  }

  void declareAsEntry(const std::vector<std::optional<Type>>& types) {
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i]) {
        declare(*function_.params[i], *types[i]);
      } else {
        untyped_.insert(function_.params[i]);
      }
    }
  }

  Error untypedError(const Binding& param, Range where) const {
    return error(tree_.loc(where), "%{} has no type, and none follows from its use", param.name)
        .hint(fmt::format("declare it as %{0}: Tensor[(2, 3), float32], or give --shape {0}=2x3", param.name));
  }

  /// Parameters without a type were added at their first use.
  FunctionRef withParamsInOrder(const Function& made) const {
    std::unordered_map<const Binding*, size_t> position;
    for (size_t i = 0; i < declared_.size(); ++i) position[declared_[i]] = i;
    Builder ordered(made.registry(), made.name(), made.attrs(), made.loc());
    Values params(declared_.size());
    for (const Binding* param : function_.params) {
      params[position[param]] = ordered.append(made[made.params()[position[param]]]);
    }
    return ordered.finish(ordered.inlineCall(made, params));
  }

  Term evaluateOther(const Syntax& syntax) override {
    switch (syntax.form) {
      case Form::Bool:
      case Form::Integer:
      case Form::Real: return {constant(literalTensor(syntax, statics_), syntax)};
      case Form::Function:
      case Form::Global: return {.deferred = &syntax};
      case Form::Local: return evaluateOutsider(syntax);
      case Form::Meta: return evaluateConstant(syntax);
      case Form::Apply: return {apply(syntax)};
      case Form::Name:
        throw error(tree_.loc(syntax), "{} is not a value", syntax.text)
            .hint(fmt::format("a variable is written %{0}, and a call {0}(...)", syntax.text));
      case Form::List:
        throw error(tree_.loc(syntax), "a list is not a value")
            .hint("a tensor is const([1f, 2f]), and an attribute has a name, as in axis=[1]");
      default: throw error(tree_.loc(syntax), "{} is not a value", tree_.text(syntax));
    }
  }

  /// A name that this function has not bound: an untyped parameter, or a node that was printed in another function.
  Term evaluateOutsider(const Syntax& local) {
    const Binding& binding = *local.binding;
    if (untyped_.contains(&binding)) return {.deferred = &local};
    const Syntax* first = outsider_ != nullptr ? outsider_ : &local;
    if (!binding.value) {
      throw error(tree_.loc(*first), "%{} belongs to another function: closures are not supported",
                  first->binding->name)
          .hint("pass it as a parameter");
    }
    const Syntax* outer = std::exchange(outsider_, first);
    const Term term = evaluate(binding.value);
    outsider_ = outer;
    return bound_[&binding] = term;
  }

  std::optional<Type> commentedType(const Syntax& syntax) const {
    if (syntax.typeComment == 0) return std::nullopt;
    Lexer lexer(tree_.source, syntax.typeComment);
    SyntaxTree scratch;
    scratch.source = tree_.source;
    const Syntax type = Parser(lexer, scratch).parseType();
    return statics_.decides(type) ? std::optional(statics_.evaluateType(type)) : std::nullopt;
  }

  static std::string spelling(const Syntax& meta) { return fmt::format("meta[{}][{}]", meta.text, meta.integer); }

  Term evaluateConstant(const Syntax& meta) {
    if (!meta.text.ends_with("Constant") && meta.text != kMissingKey) {
      throw error(tree_.loc(meta), "{} is not a tensor", tree_.text(meta));
    }
    const std::string name = spelling(meta);
    if (const auto found = constants_.find(name); found != constants_.end()) return {found->second};
    if (table_.metadata_ && meta.text != kMissingKey) {
      return {constants_[name] = constant(table_.metadata_->constant(meta), meta)};
    }
    const std::optional<Type> type = commentedType(meta);
    if (type || table_.missing_.contains(name)) return {missingConstant(meta, type ? *type : table_.missing_[name])};
    return {.deferred = &meta};
  }

  Value missingConstant(const Syntax& meta, const Type& type) {
    const std::string name = spelling(meta);
    if (!type.isTensor()) throw error(tree_.loc(meta), "a constant is a tensor, not {}", type);
    table_.missing_.emplace(name, type);
    builder_.setLoc(tree_.loc(meta));
    return constants_[name] = builder_.missingConstant(name, type);
  }

  Value settle(const Term& term, const Syntax& where, const Type* wanted) override {
    if (term.deferred == nullptr) return term.value;
    const Syntax& open = *term.deferred;
    if (isFunction(&open)) {
      throw error(tree_.loc(where), "a function can only be called, not passed or returned");
    }
    if (const Term now = evaluate(open); now.deferred == nullptr) return now.value;
    if (open.form == Form::Local) {
      if (wanted == nullptr) throw untypedError(*open.binding, open.range);
      return declare(*open.binding, *wanted);
    }
    if (wanted != nullptr) return missingConstant(open, *wanted);
    throw error(tree_.loc(open), "the type of {} is not known: it has neither metadata nor a ty= comment",
                spelling(open))
        .hint("print the module with astext(show_meta_data=True), or after InferType");
  }

  const FunctionSyntax& functionOf(const Syntax& value) const {
    return value.form == Form::Global ? table_.global(value) : *value.function;
  }

  /// `loop(%body, operands, attributes)`.
  Value loop(const Syntax& where, std::span<const Term> terms, const SourceLoc& loc) {
    if (terms.empty() || !isFunction(terms[0].deferred)) {
      throw error(loc, "loop: its first operand must be a function, the body")
          .hint("for example loop(fn (%step, %total) { (%total + %total,) }, %x, steps=3, carried=1)");
    }
    WrittenCall written{where.text, terms.size()};
    readAttrs(where, loopSignature(), written);
    Values operands;
    std::vector<Type> types;
    for (const Term& term : terms.subspan(1)) {
      operands.push_back(settle(term, where, nullptr));
      types.push_back(builder_.type(operands.back()));
    }
    types = stepTypes(types, completeAttrs(loopSignature(), written.attrs, loc));
    FunctionRef body = table_.instance(functionOf(*terms[0].deferred), &types, loc);
    builder_.setLoc(loc);
    return builder_.loop(std::move(body), std::move(operands), written.attrs);
  }

  Value apply(const Syntax& syntax) {
    const Syntax* callee = evaluate(syntax[0]).deferred;
    const SourceLoc loc = tree_.loc(syntax[0].form == Form::Function ? syntax[0].function->range : syntax[0].range);
    if (!isFunction(callee)) {
      throw error(loc, "{} is not a function", syntax[0].form == Form::Local ? tree_.text(syntax[0]) : "this");
    }
    const FunctionSyntax& function = functionOf(*callee);
    Values operands;
    std::vector<Type> types;
    for (const Syntax& item : std::span(syntax.items).subspan(1)) {
      if (item.form == Form::Attribute) throw error(tree_.loc(item), "a function takes no attribute {}", item.text);
      const Term term = evaluate(item);
      std::optional<Type> wanted;
      if (term.deferred != nullptr && operands.size() < function.params.size()) {
        const Syntax& written = function.params[operands.size()]->type;
        if (written && statics_.decides(written)) wanted = statics_.evaluateType(written);
      }
      operands.push_back(settle(term, item, wanted ? &*wanted : nullptr));
      types.push_back(builder_.type(operands.back()));
    }
    FunctionRef made = table_.instance(function, &types, loc);
    builder_.setLoc(loc);
    return builder_.call(std::move(made), std::move(operands));
  }

  /// None where the value is in metadata that was left out.
  Attr attrValue(const Syntax& value) {
    if (value.form == Form::Meta) return table_.metadata_ ? table_.metadata_->value(value) : Attr();
    if (value.form != Form::List || !mentions(value, Form::Meta)) return statics_.evaluate(value);
    Attr::List items;
    for (const Syntax& item : value.items) items.push_back(attrValue(item));
    return items;
  }

  void readAttrs(const Syntax& where, const OpDef& op, WrittenCall& call) {
    bool lostSections = false;
    for (const Syntax& item : where.items) {
      if (item.form == Form::Attribute) {
        if (call.attrs.find(item.text)) throw error(tree_.loc(item), "the attribute {} is given twice", item.text);
        const bool setsExtent = (op.setsExtent || &op == &loopSignature()) && item.text == "extent";
        if (setsExtent && item[0].form == Form::Name && !statics_.decides(item[0]))
          table_.extents_.introduce(item[0].text, item[0].range);
        call.attrs.set(std::string(item.text), attrValue(item[0]));
        lostSections |= item.text == "indices_or_sections" && !table_.metadata_ && mentions(item, Form::Meta);
      } else if (item.form == Form::Meta && item.text.ends_with("Attrs")) {
        call.attrsInMetadata = true;
        call.attrs = table_.metadata_ ? table_.metadata_->attrs(item, op) : guessAttrs(item, op);
      }
    }
    if (!lostSections) return;
    const std::optional<Type> result = commentedType(where);
    if (!result) throw error(tree_.loc(where), "split: its sections are in the metadata, which was left out");
    const Attr* axis = call.attrs.find("axis");
    call.attrs.set("indices_or_sections", splitSections(*result, axis && axis->is<int64_t>() ? axis->integer() : 0));
  }

  Attrs guessAttrs(const Syntax& meta, const OpDef& op) const {
    Attrs attrs;
    for (const AttrDef& attr : op.attrs) {
      if (!attr.fallback && attr.kind == AttrKind::String) attrs.set(attr.name, "");
    }
    const bool matters = !op.attrs.empty() && !op.name.starts_with("annotation.");
    if (matters && table_.options_.notes != nullptr) {
      table_.options_.notes->push_back(
          {tree_.loc(meta),
           fmt::format("the attributes of {} were left out with the metadata; assuming the usual ones", op.name)});
    }
    return attrs;
  }

  Term call(const Syntax& where, std::vector<Term> terms) override {
    const Registry& registry = *table_.registry_;
    const bool named = where.form == Form::OpCall;
    const SourceLoc loc = tree_.loc(Range{where.range.offset, std::min(where.text.size(), where.range.length)});
    std::span<const OpRef> overloads =
        named ? lookUp(registry, where.text) : registry.findBuiltin(operatorOf(where.text, terms.size()));
    // A user's operator may be called `loop` too, but cannot take a function.
    if (where.text == loopSignature().name && (overloads.empty() || (!terms.empty() && isFunction(terms[0].deferred))))
      return {loop(where, terms, loc)};
    if (overloads.empty()) overloads = registry.find(currentName(where.text));
    if (overloads.empty()) throw registry.unknown(where.text, loc);

    WrittenCall written{overloads.front()->name, terms.size()};
    if (named) readAttrs(where, *overloads.front(), written);
    if (overloads.front()->builtin) modernise(written);
    if (written.op != overloads.front()->name) overloads = registry.findBuiltin(written.op);

    builder_.setLoc(loc);
    Values operands;
    operands.reserve(written.operands);
    for (const Term& term : std::span(terms).first(written.operands)) {
      const auto wanted = term.deferred != nullptr ? operandType(overloads, operands, written.attrs) : std::nullopt;
      operands.push_back(settle(term, where, wanted ? &*wanted : nullptr));
    }
    if (const std::optional<Attr>& last = written.lastOperand) {
      operands.push_back(constant(scalarOf(*last, naturalDType(*last), loc), where));
    }
    builder_.setLoc(loc);
    return {builder_.call(overloads, std::move(operands), written.attrs)};
  }

  std::optional<Type> operandType(std::span<const OpRef> overloads, const Values& earlier, const Attrs& given) const {
    std::vector<Type> types;
    for (const Value operand : earlier) types.push_back(builder_.type(operand));
    for (const OpRef& op : overloads) {
      if (!op->operandType || earlier.size() >= op->inputs.size()) continue;
      if (auto type = op->operandType(types, completeAttrs(*op, given, builder_.loc()))) return type;
    }
    return std::nullopt;
  }

  FunctionTable& table_;
  const FunctionSyntax& function_;
  std::unordered_set<const Binding*> untyped_;
  /// The parameters, in the order in which they got their nodes.
  std::vector<const Binding*> declared_;
  std::unordered_map<std::string, Value> constants_;
  /// The use that led into another function's nodes.
  const Syntax* outsider_ = nullptr;
};

FunctionRef FunctionTable::read(const FunctionSyntax& function, const std::vector<Type>* arguments,
                                const SourceLoc& call) {
  Statics statics = arguments == nullptr ? entries_.at(&function).statics : Statics(tree_);
  statics.setOuter(&extents_.values());
  Builder builder(registry_, unusedName(function), {}, tree_.loc(function.range));
  try {
    return FunctionReader(*this, function, builder, statics).read(arguments, call);
  } catch (OpenExtent& open) {
    open.blame(function.name.empty() ? "this function" : fmt::format("@{}", function.name), tree_.loc(function.range));
    throw;
  }
}

}  // namespace irc::text
