#include <algorithm>
#include <span>
#include <unordered_set>

#include "FunctionTable.h"
#include "GraphReader.h"
#include "Literals.h"
#include "Parser.h"
#include "Spellings.h"
#include "ir/Signature.h"

namespace irc::text {
namespace {

/// The entry for a parameter, whose name may have gained a `v` from TVM's printer.
template <typename T>
const T* entryFor(const std::map<std::string, T>& entries, std::string_view param) {
  auto found = entries.find(std::string(param));
  if (found == entries.end() && param.starts_with('v')) found = entries.find(std::string(param.substr(1)));
  return found == entries.end() ? nullptr : &found->second;
}

bool mentions(const Syntax& syntax, Form form) {
  bool found = false;
  forEachNode(syntax, [&](const Syntax& node) { found |= node.form == form; });
  return found;
}

}  // namespace

/// Makes one function from its text.
class FunctionReader final : public GraphReader {
 public:
  FunctionReader(FunctionTable& table, const FunctionSyntax& function, Builder& builder, Statics& statics)
      : GraphReader(builder, statics), table_(table), function_(function) {}

  FunctionRef read(const std::vector<Type>* arguments, const SourceLoc& call) {
    for (const Binding* param : function_.params) checkWritten(param->type);
    checkWritten(function_.resultType);
    builder_.setAttrs(functionAttrs());
    if (arguments != nullptr) {
      declareFromCall(*arguments, call);
    } else {
      declareFromOptions();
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
  /// Refuses what no value of a type's variables could mend.
  void checkWritten(const Syntax& type) const {
    if (type.form == Form::Tuple) {
      for (const Syntax& field : type.items) checkWritten(field);
    } else if (type.form == Form::TensorType) {
      statics_.evaluateDType(type[1]);
      for (const Syntax& extent : type[0].items) {
        if (statics_.decides(extent)) statics_.evaluateExtents(extent);
      }
    } else if (type) {
      statics_.evaluateType(type);
    }
  }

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
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Binding& param = *function_.params[i];
      if (param.type && !fits(param.type, arguments[i])) {
        throw error(call, "argument {} is {}, but the parameter %{} is {}", i + 1, arguments[i], param.name,
                    described(param.type))
            .note(tree_.loc(param.range), "the parameter is declared here");
      }
      declare(param, arguments[i]);
    }
  }

  void declareFromOptions() {
    const ReadOptions& options = table_.options_;
    for (const Binding* param : function_.params) {
      forEachNode(param->type, [&](const Syntax& node) {
        const auto given = node.form == Form::Name ? options.shapes.find(std::string(node.text)) : options.shapes.end();
        const auto isParam = [&](const Binding* other) { return other->name == node.text; };
        if (given == options.shapes.end() || given->second.size() != 1 || parseDType(node.text)) return;
        if (std::none_of(function_.params.begin(), function_.params.end(), isParam)) {
          statics_.bind(node.text, given->second[0]);
        }
      });
    }
    // All that is given comes first, because one parameter's shape may name another's extents.
    std::vector<std::optional<Type>> given;
    for (const Binding* param : function_.params) given.push_back(givenType(*param));
    for (size_t i = 0; i < given.size(); ++i) {
      const Binding& param = *function_.params[i];
      if (given[i]) {
        declare(param, *given[i]);
      } else if (!param.type) {
        untyped_.insert(&param);
      } else if (statics_.decides(param.type)) {
        declare(param, statics_.evaluateType(param.type));
      } else {
        std::vector<std::string> names;
        for (const Binding* each : function_.params) names.emplace_back(each->name);
        if (options.openShapes) options.openShapes(names);
        throw error(tree_.loc(param.type), "the shape of %{} is not known: {}", param.name, described(param.type))
            .hint(fmt::format("give it as --shape {}={}, or give the input itself", param.name,
                              exampleShape(param.type)));
      }
    }
  }

  std::optional<Type> givenType(const Binding& param) {
    const Shape* shape = entryFor(table_.options_.shapes, param.name);
    const Tensor* input = entryFor(table_.options_.inputs, param.name);
    if (!param.type && input != nullptr) return Type::of(*input);
    if (!param.type) return shape != nullptr ? std::optional(Type(DType::F32, *shape)) : std::nullopt;
    if (param.type.form != Form::TensorType) return std::nullopt;
    if (shape == nullptr && input != nullptr && !statics_.decides(param.type)) shape = &input->shape();
    if (shape == nullptr) return std::nullopt;
    Type type(statics_.evaluateDType(param.type[1]), *shape);
    if (fits(param.type, type)) return type;
    throw error(tree_.loc(param.type), "the shape given for %{} is {}, which does not fit {}", param.name,
                shapeText(*shape), described(param.type));
  }

  bool fits(const Syntax& written, const Type& actual) {
    TypeMatcher matcher(statics_);
    matcher.add(written, actual);
    return !matcher.solve();
  }

  std::string described(const Syntax& type) const {
    const std::string values = statics_.describe(type);
    return fmt::format("{}{}{}", tree_.text(type), values.empty() ? "" : " with ", values);
  }

  std::string exampleShape(const Syntax& type) const {
    if (type.form != Form::TensorType) return "1x3";
    std::string text;
    for (const Syntax& extent : type[0].items) {
      text += (text.empty() ? "" : "x") + (statics_.decides(extent) ? statics_.evaluate(extent).str() : "1");
    }
    return text;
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
    if (open.form == Form::Function || open.form == Form::Global) {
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

  Value apply(const Syntax& syntax) {
    const Syntax* callee = evaluate(syntax[0]).deferred;
    const SourceLoc loc = tree_.loc(syntax[0].form == Form::Function ? syntax[0].function->range : syntax[0].range);
    if (callee == nullptr || (callee->form != Form::Function && callee->form != Form::Global)) {
      throw error(loc, "{} is not a function", syntax[0].form == Form::Local ? tree_.text(syntax[0]) : "this");
    }
    const FunctionSyntax& function = callee->form == Form::Global ? table_.global(*callee) : *callee->function;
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
  Statics statics(tree_);
  Builder builder(registry_, unusedName(function), {}, tree_.loc(function.range));
  return FunctionReader(*this, function, builder, statics).read(arguments, call);
}

}  // namespace irc::text
