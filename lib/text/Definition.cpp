#include "Definition.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "CarriedDefinitions.h"
#include "Conditions.h"
#include "Parser.h"
#include "Spellings.h"
#include "TypeMatcher.h"
#include "ir/Signature.h"

namespace irc::text {
namespace {

/// A call tries each in turn.
constexpr size_t kMaxOverloads = 256;
constexpr int64_t kMaxCopiedOperations = 1'000'000;

thread_local int openDefinitions = 0;
thread_local int64_t copiedOperations = 0;

/// `message` with each `{K}` replaced by the value of K.
std::string interpolate(std::string_view message, const Statics& statics) {
  std::string text;
  for (size_t open = 0; (open = message.find('{')) != std::string_view::npos;) {
    const size_t close = message.find('}', open);
    const Attr* value =
        close == std::string_view::npos ? nullptr : statics.find(message.substr(open + 1, close - open - 1));
    text += message.substr(0, value != nullptr ? open : open + 1);
    if (value != nullptr) text += value->is<std::string>() ? value->text() : value->str();
    message.remove_prefix((value != nullptr ? close : open) + 1);
  }
  return text += message;
}

std::vector<te::Tensor> inputTensors(const OpSyntax& op, const std::function<Type(size_t)>& typeOf) {
  std::vector<te::Tensor> inputs;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    const Type type = typeOf(i);
    inputs.emplace_back(std::string(op.operands[i]->name), type.dtype(), type.extents());
  }
  return inputs;
}

/// The lines of a `///` comment without their marks.
std::string docText(std::string_view doc) {
  std::string text;
  for (size_t mark = 0; (mark = doc.find("///")) != std::string_view::npos;) {
    doc.remove_prefix(mark + (doc.substr(mark).starts_with("/// ") ? 4 : 3));
    const std::string_view line = doc.substr(0, doc.find_first_of("\r\n"));
    text.append(text.empty() ? "" : "\n").append(line);
    doc.remove_prefix(line.size());
  }
  return text;
}

/// Equal for two definitions that take the same calls, whatever they name their variables.
std::string acceptedCalls(const OpSyntax& op, const SyntaxTree& tree) {
  std::string key;
  std::vector<std::string_view> variables;
  const auto append = [&](const Syntax& node) {
    key += fmt::format("{},{}:", static_cast<int>(node.form), node.items.size());
    if ((node.form == Form::Name || node.form == Form::Spread) && !parseDType(node.text)) {
      const size_t number = std::find(variables.begin(), variables.end(), node.text) - variables.begin();
      if (number == variables.size()) variables.push_back(node.text);
      key += std::to_string(number);
    } else if (node.form != Form::Require) {
      key += node.items.empty() ? tree.text(node) : node.text;
    }
    key += ';';
  };
  for (const Binding* operand : op.operands) {
    forEachNode(operand->type, append);
    if (operand->isVariadic) key += "...";
  }
  for (const Syntax& requirement : op.requirements) forEachNode(requirement, append);
  return key;
}

OpDef makeOpDef(const Definition& definition, std::string text) {
  const OpSyntax& op = *definition.syntax;
  OpDef def;
  def.name = op.name;
  def.summary = docText(op.doc);
  for (const Binding* operand : op.operands) {
    const char* mark = op.isStage ? "" : operand->takesTuple() ? "..." : operand->isOptional ? "?" : "";
    def.inputs.push_back(std::string(operand->name) + mark);
  }
  const Statics none(*definition.tree);
  for (const AttrSyntax& attr : op.attrs) {
    def.attrs.push_back({std::string(attr.name), attr.kind});
    if (attr.fallback) def.attrs.back().fallback = none.evaluate(attr.fallback);
  }
  def.infer = [definition](const Call& call) { return definition.infer(call); };
  if (op.body.form == Form::Compute) {
    def.compute = [definition](const Call& call, te::Exprs index) {
      Statics statics = definition.bind(call);
      std::vector<te::Tensor> inputs;
      for (size_t i = 0; i < call.size(); ++i) inputs.push_back(call.input(i));
      const bool declared = !isAuto(definition.syntax->resultType);
      // The body may rely on what the result's type requires.
      if (declared && isOpen(call)) statics.evaluateType(definition.syntax->resultType);
      return readCompute(definition, statics, inputs, index,
                         declared ? std::optional(call.result().dtype()) : std::nullopt);
    };
  } else {
    def.expand = [definition](Builder& builder, const Call& call) { return readExpansion(definition, builder, call); };
  }
  def.commutative = op.commutative;
  def.raisable = op.raisable;
  def.isInline = op.isInline;
  def.loc = definition.tree->loc(op.range);
  def.text = std::move(text);
  return def;
}

/// Adds one file's operators to a copy of the registry.
class OpLoader {
 public:
  OpLoader(const std::shared_ptr<SyntaxTree>& tree, const ReadOptions& options)
      : tree_(tree),
        notes_(options.notes),
        registry_(std::make_shared<Registry>(*options.registry)),
        scope_(std::make_shared<OpScope>(options.registry)) {}

  RegistryRef load() {
    // Stages join the tree's operators as they are made.
    std::vector<OpSyntax*> written;
    for (OpSyntax& op : tree_->ops) written.push_back(&op);
    for (const OpSyntax* op : written) writtenTexts_.emplace(op->name, textOf(*op));

    std::vector<const OpSyntax*> checked;
    std::vector<std::pair<Definition, OpRef>> added;
    for (OpSyntax* op : written) {
      std::string text = textOf(*op);
      if (isKnown(*op, text)) continue;
      for (Stage& stage : extractStages(*tree_, *op, [this](auto& name, auto& body) { return isFree(name, body); })) {
        checked.push_back(stage.syntax);
        const bool listed = writtenTexts_.contains(stage.syntax->name) || !registry_->find(stage.syntax->name).empty();
        if (!listed) add({tree_, stage.syntax, scope_}, std::move(stage.text));
      }
      checked.push_back(op);
      const Definition definition{tree_, op, scope_};
      added.emplace_back(definition, add(definition, std::move(text)));
    }
    checkDefinitions(*tree_, checked, *registry_);
    for (const auto& [definition, op] : added) tryOut(definition, op);
    return registry_;
  }

 private:
  std::string textOf(const OpSyntax& op) const { return withoutCarriageReturns(tree_->text(op.whole)); }

  OpRef add(const Definition& definition, std::string text) {
    const std::string& name = definition.syntax->name;
    const std::span<const OpRef> earlier = registry_->find(name);
    if (notes_ != nullptr && !earlier.empty() && earlier.front()->builtin) {
      notes_->push_back({tree_->loc(definition.syntax->range),
                         fmt::format("this definition shadows the built-in {0}, which stays available as {1}{0}", name,
                                     kBuiltinPrefix)});
    }
    if (earlier.size() == kMaxOverloads) {
      throw error(tree_->loc(definition.syntax->range), "{} has more definitions than the limit of {}", name,
                  kMaxOverloads);
    }
    OpRef op = registry_->add(makeOpDef(definition, std::move(text)));
    scope_->define(name, registry_->find(name));
    return op;
  }

  bool isFree(const std::string& name, const std::string& text) const {
    if (const auto found = writtenTexts_.find(name); found != writtenTexts_.end()) return found->second == text;
    const std::span<const OpRef> taken = registry_->find(name);
    return taken.empty() || taken.front()->text == text;
  }

  /// Whether a library has brought this very definition already. Throws `Error` if it clashes with another.
  bool isKnown(const OpSyntax& op, const std::string& text) {
    const auto isShadowedHere = [&](std::string_view name) {
      const std::span<const OpRef> before = scope_->outer()->find(name);
      return !before.empty() && before.front()->builtin && writtenTexts_.contains(std::string(name));
    };
    for (const OpRef& earlier : scope_->outer()->find(op.name)) {
      const bool isReplaced = std::ranges::count(registry_->find(op.name), earlier) == 0;
      if (earlier->text.empty() || isReplaced) continue;
      if (earlier->text == text || withBuiltinPrefixes(earlier->text, isShadowedHere) == text) return true;
      const auto library = parseFile(std::make_shared<const Source>(Source{"", earlier->text}));
      signatures_.emplace(std::pair(op.name, acceptedCalls(library->ops.at(0), *library)), earlier->loc);
    }
    const auto [first, added] =
        signatures_.emplace(std::pair(op.name, acceptedCalls(op, *tree_)), tree_->loc(op.range));
    if (added) return false;
    throw error(tree_->loc(op.range), "duplicate definition: {} is already defined for the same operands", op.name)
        .note(first->second, "the first definition is here")
        .hint("definitions of one name must differ in arity, rank or dtype");
  }

  /// Checks what does not have to wait for a call.
  void tryOut(const Definition& definition, const OpRef& op) const {
    const OpSyntax& syntax = *definition.syntax;
    const auto isOpen = [](const Binding* operand) {
      bool open = isAuto(operand->type);
      forEachNode(operand->type, [&](const Syntax& node) { open |= node.form == Form::Unknown; });
      return open;
    };
    if (std::any_of(syntax.operands.begin(), syntax.operands.end(), isOpen)) return;
    const auto variables = signatureVariables(*tree_, syntax);
    Statics statics(*tree_);
    if (variables.empty() && syntax.attrs.empty()) {
      Builder builder(registry_, {}, {}, op->loc);
      Values operands;
      for (const Binding* operand : syntax.operands) {
        operands.push_back(builder.param(std::string(operand->name), statics.evaluateType(operand->type)));
      }
      builder.call({&op, 1}, std::move(operands));
      return;
    }

    // The dtype of a `compute` does not depend on extents or on numeric attributes, so any values show it.
    constexpr int64_t kSampleExtent = 48;
    for (const auto& [name, form] : variables) {
      if (form == Form::TensorType) return;
      statics.bind(name, form == Form::Spread ? Attr(Shape{kSampleExtent}) : Attr(kSampleExtent));
    }
    for (const AttrDef& attr : op->attrs) {
      if (attr.kind != AttrKind::Int && attr.kind != AttrKind::Real) return;
      statics.bind(attr.name, attr.fallback.value_or(attr.kind == AttrKind::Int ? Attr(1) : Attr(1.0)));
    }
    if (op->compute && !isAuto(syntax.resultType)) checkDType(definition, statics);
  }

  void checkDType(const Definition& definition, Statics& statics) const {
    const OpSyntax& op = *definition.syntax;
    DType declared{};
    DType computed{};
    try {
      const Type result = statics.evaluateType(op.resultType);
      te::Exprs index = te::axes("i", result.shape());
      const auto inputs = inputTensors(op, [&](size_t i) { return statics.evaluateType(op.operands[i]->type); });
      declared = result.dtype();
      computed = readCompute(definition, statics, inputs, index, declared).dtype();
    } catch (const Error&) {
      return;  // The sample's extents may be at fault; a call will tell.
    }
    if (computed == declared) return;
    throw error(tree_->loc(op.body), "{}: the body computes {}, but the signature says {}", op.name, computed, declared)
        .hint(fmt::format("cast the value to {}, or change the result's type", declared));
  }

  std::shared_ptr<SyntaxTree> tree_;
  std::vector<Note>* notes_;
  std::shared_ptr<Registry> registry_;
  std::shared_ptr<OpScope> scope_;
  std::map<std::string, std::string> writtenTexts_;
  std::map<std::pair<std::string, std::string>, SourceLoc> signatures_;
};

}  // namespace

std::string withoutCarriageReturns(std::string_view written) {
  std::string text;
  for (size_t i = 0; i < written.size(); ++i) {
    if (!written.substr(i).starts_with("\r\n")) text += written[i] == '\r' ? '\n' : written[i];
  }
  return text;
}

bool isOpen(const Call& call) {
  for (size_t i = 0; i < call.size(); ++i) {
    if (call.type(i).isOpen()) return true;
  }
  return std::any_of(call.attrs().begin(), call.attrs().end(), [](const auto& attr) { return attr.second.isOpen(); });
}

std::optional<std::string> unmetRequirement(const Syntax& requirement, const Statics& statics) {
  const Conditions conditions = conditionsOf(requirement[0], statics);
  if (std::ranges::all_of(conditions, &Condition::alwaysHolds)) return std::nullopt;
  const std::string values = statics.describe(requirement);
  std::string reason = (requirement.text.empty() ? fmt::format("it requires {}", statics.tree().text(requirement))
                                                 : interpolate(requirement.text, statics)) +
                       (values.empty() ? "" : " (" + values + ")");
  const auto mayHold = [&](const Condition& each) { return statics.demand(each, requirement.range, reason); };
  if (std::ranges::none_of(conditions, &Condition::neverHolds) && std::ranges::all_of(conditions, mayHold))
    return std::nullopt;
  return reason;
}

OpenDefinition::OpenDefinition(const SourceLoc& loc) {
  Allowance::spendCall(openDefinitions > 0, loc);
  if (openDefinitions++ == 0) copiedOperations = 0;
}

OpenDefinition::~OpenDefinition() { --openDefinitions; }

void OpenDefinition::spendOperations(int64_t operations, const SourceLoc& loc) {
  copiedOperations += operations;
  if (copiedOperations > kMaxCopiedOperations) {
    throw error(loc, "the calls in computes expand to more operations than the limit of {}", kMaxCopiedOperations);
  }
}

void OpScope::define(const std::string& name, std::span<const OpRef> overloads) {
  own_[name].assign(overloads.begin(), overloads.end());
}

std::vector<OpRef> OpScope::find(std::string_view name) const {
  const auto found = own_.find(name);
  if (found != own_.end()) return {found->second.begin(), found->second.end()};
  const std::span<const OpRef> overloads = lookUp(*outer_, name);
  return {overloads.begin(), overloads.end()};
}

std::optional<ScalarFormula> OpScope::formula(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = formulas_.find(key);
  return found == formulas_.end() ? std::nullopt : std::optional(found->second);
}

void OpScope::remember(const std::string& key, const ScalarFormula& formula) const {
  const std::lock_guard lock(mutex_);
  formulas_.emplace(key, formula);
}

std::optional<BodyType> OpScope::bodyType(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = bodyTypes_.find(key);
  return found == bodyTypes_.end() ? std::nullopt : std::optional(found->second);
}

void OpScope::remember(const std::string& key, const BodyType& type) const {
  // A library serves a process for as long as it runs.
  constexpr size_t kMostRemembered = 1 << 14;
  const std::lock_guard lock(mutex_);
  if (bodyTypes_.size() == kMostRemembered) bodyTypes_.clear();
  bodyTypes_.emplace(key, type);
}

std::string keyOf(const Node& node) {
  std::string key;
  for (const auto& [name, value] : node.attrs) key += fmt::format(";{}={}", name, value.str());
  for (const auto& [name, extent] : namedExtents(node))
    key += fmt::format(";{} {} {} {}", name, extent.min(), extent.max(), extent.typical());
  return key;
}

Statics Definition::bind(const Call& call) const {
  Statics statics(*tree, &call);
  for (const AttrSyntax& attr : syntax->attrs) statics.bind(attr.name, call.attr(attr.name));
  TypeMatcher matcher(statics);
  std::vector<size_t> matched;
  for (size_t i = 0; i < call.size(); ++i) {
    if (syntax->isStage || isAuto(syntax->operands[i]->type)) continue;
    if (syntax->operands[i]->isOptional && call.type(i) == Type()) continue;
    matcher.add(syntax->operands[i]->type, call.type(i));
    matched.push_back(i);
  }
  if (const std::optional<size_t> misfit = matcher.solve()) {
    const Binding& operand = *syntax->operands[matched[*misfit]];
    throw call
        .error("%{} is {}, which does not fit {}", operand.name, call.type(matched[*misfit]),
               statics.describeType(operand.type))
        .note(tree->loc(operand.range), "the operand is declared here");
  }
  for (const Syntax& requirement : syntax->requirements) {
    if (const std::optional<std::string> reason = unmetRequirement(requirement, statics)) {
      throw call.error("{}", *reason).note(tree->loc(requirement), "the requirement is here");
    }
  }
  return statics;
}

bool Definition::fitsLaterOverload(const Call& call) const {
  const std::vector<OpRef> overloads = scope->find(syntax->name);
  const auto own = std::ranges::find(overloads, &call.op(), &OpRef::get);
  if (own == overloads.end()) return false;
  Node node{.loc = call.loc()};
  std::vector<Node> operands;
  for (uint32_t i = 0; i < call.size(); ++i) {
    operands.push_back({.kind = NodeKind::Param, .type = call.type(i)});
    node.operands.push_back({i});
  }
  return std::any_of(own + 1, overloads.end(), [&](const OpRef& later) {
    if (later->inputs.size() != call.size()) return false;
    Attrs shared;
    for (const AttrDef& attr : later->attrs) {
      if (const Attr* value = call.attrs().find(attr.name)) shared.set(attr.name, *value);
    }
    try {
      node.op = later;
      node.attrs = completeAttrs(*later, shared, node.loc);
      later->infer(Call(node, operands));
      return true;
    } catch (const Error&) {
      return false;
    }
  });
}

Type Definition::infer(const Call& call) const {
  Statics statics = bind(call);
  // Which definition a call means cannot be left to run time.
  if (!statics.required().empty() && fitsLaterOverload(call)) throw OpenExtent(marginOf(statics.required()));
  const auto readBody = [&](te::Exprs& index, std::optional<DType> dtype) {
    return readCompute(*this, statics, inputTensors(*syntax, [&](size_t i) { return call.type(i); }), index, dtype);
  };
  if (isAuto(syntax->resultType)) {
    if (syntax->body.form != Form::Compute) return typeOfGraphBody(*this, statics, call);
    te::Exprs index;
    const te::Expr element = readBody(index, std::nullopt);
    Extents shape;
    for (const te::Expr& axis : index) shape.push_back(axis.size());
    return {element.dtype(), std::move(shape)};
  }
  Type result = statics.evaluateType(syntax->resultType);
  if (syntax->body.form == Form::Compute && result.isTensor() && isOpen(call)) {
    // Only the type rule can add requirements, and the body's arithmetic and reads may have some.
    checkType(result, call.loc());
    te::Exprs index = te::axes("i", result.extents());
    readBody(index, result.dtype());
  }
  return result;
}

RegistryRef defineOps(const std::shared_ptr<SyntaxTree>& tree, const ReadOptions& options) {
  if (tree->ops.empty()) return options.registry;
  auto kept = std::make_shared<Registry>(*options.registry);
  for (const OpSyntax& op : tree->ops) kept->dropDefault(op.name);
  return OpLoader(tree, {.registry = kept, .notes = options.notes}).load();
}

}  // namespace irc::text
