#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "Definition.h"
#include "Names.h"

namespace irc::text {
namespace {

Syntax leaf(Form form, Range range, std::string_view text = {}) {
  Syntax syntax;
  syntax.form = form;
  syntax.range = range;
  syntax.text = text;
  return syntax;
}

/// Whether the value of `binding` is a `compute` that reads it.
bool readsItself(const Binding& binding) {
  bool found = false;
  if (binding.value.form != Form::Compute) return false;
  forEachNode(binding.value,
              [&](const Syntax& node) { found |= node.form == Form::Local && node.binding == &binding; });
  return found;
}

class StageExtractor {
 public:
  using IsFree = std::function<bool(const std::string&, const std::string&)>;

  StageExtractor(SyntaxTree& tree, OpSyntax& op, const IsFree& isFree) : tree_(tree), op_(op), isFree_(isFree) {
    for (const auto& variable : signatureVariables(tree, op)) statics_.push(variable.first);
    for (const AttrSyntax& attr : op.attrs) statics_.push(attr.name);
  }

  std::vector<Stage> extract() && {
    if (isOneRecurrence()) {
      op_.self = op_.body[0].binding;
      op_.body = op_.self->value;
    } else if (op_.body.form != Form::Compute || resultOf(op_.body[0]).form == Form::Tuple) {
      visit(op_.body, isAuto(op_.resultType) ? nullptr : &op_.resultType);
    }
    return std::move(stages_);
  }

 private:
  /// Whether the body is `let %h: RESULT = compute ...; %h`, which is how such a stage is printed.
  bool isOneRecurrence() const {
    const Syntax& body = op_.body;
    if (body.form != Form::Block || body.items.size() != 2 || body[0].form != Form::Bind) return false;
    const Binding& bound = *body[0].binding;
    const auto isTensor = [](const Binding* operand) { return !operand->takesTuple() && !operand->isOptional; };
    return body[1].form == Form::Local && body[1].binding == &bound && bound.type.form == Form::TensorType &&
           tree_.text(bound.type) == tree_.text(op_.resultType) && readsItself(bound) && !op_.isInline &&
           !op_.raisable && std::ranges::all_of(op_.operands, isTensor);
  }

  void visitBinding(Binding& binding) {
    if (!readsItself(binding)) return visit(binding.value, binding.type ? &binding.type : nullptr);
    if (binding.type.form != Form::TensorType) {
      throw error(tree_.loc(binding.range), "{}: %{} reads itself, so it needs the type of one tensor", op_.name,
                  binding.name)
          .hint(fmt::format("write let %{}: Tensor[(L, D), T] = compute ...; several states share it along an axis",
                            binding.name));
    }
    binding.value = callOf(binding.value, &binding.type, &binding);
  }

  /// `type` is the type that the signature or a declaration gives this value; it may be null.
  void visit(Syntax& node, const Syntax* type) {
    const size_t outer = statics_.size();
    switch (node.form) {
      case Form::Compute: node = resultOf(node[0]).form == Form::Tuple ? split(node, type) : callOf(node, type); return;
      case Form::Define: statics_.push(node.text); return;
      case Form::Bind: return visitBinding(*node.binding);
      default: break;
    }
    for (size_t i = 0; i < node.items.size(); ++i) {
      const bool isResult =
          (node.form == Form::Block && i + 1 == node.items.size()) || (node.form == Form::If && i > 0);
      visit(node.items[i], isResult ? type : node.form == Form::Tuple ? fieldType(type, node, i) : nullptr);
    }
    statics_.truncate(outer);
  }

  const Syntax* fieldType(const Syntax* type, const Syntax& tuple, size_t field) const {
    if (type == nullptr) return nullptr;
    if (type->form != Form::Tuple || type->items.size() != tuple.items.size()) {
      throw error(tree_.loc(tuple), "{}: this is a tuple of {}, but its type is declared as {}", op_.name,
                  tuple.items.size(), tree_.text(*type));
    }
    return &type->items[field];
  }

  /// One `compute` for each field of a tuple.
  Syntax split(const Syntax& compute, const Syntax* type) {
    const Syntax& tuple = resultOf(compute[0]);
    Syntax calls = leaf(Form::Tuple, tuple.range);
    Syntax single = compute;
    Syntax& element = single[0].form == Form::Block ? single.items[0].items.back() : single.items[0];
    for (size_t i = 0; i < tuple.items.size(); ++i) {
      element = tuple[i];
      visit(calls.items.emplace_back(single), fieldType(type, tuple, i));
    }
    return calls;
  }

  Syntax callOf(const Syntax& compute, const Syntax* type, const Binding* self = nullptr) {
    OpSyntax& stage = tree_.ops.emplace_back();
    stage.range = {compute.range.offset, std::string_view("compute").size()};
    stage.doc = tree_.strings.emplace_back(fmt::format("/// A stage of {}.", dottedNameText(op_.name)));
    stage.isStage = true;
    stage.body = compute;
    stage.self = self;
    stage.resultType = type != nullptr ? *type : leaf(Form::Name, stage.range, kAutoType);

    // What the `compute` takes from around it becomes the stage's operands and attributes.
    Syntax call = leaf(Form::OpCall, stage.range);
    std::vector<Syntax> attrs;
    std::set<const Binding*> seen{self};
    std::set<std::string_view> seenNames;
    const auto capture = [&](const Syntax& node) {
      if (node.form == Form::Bind) seen.insert(node.binding);
      if (node.form == Form::Local && seen.insert(node.binding).second) {
        stage.operands.push_back(node.binding);
        call.items.push_back(node);
      }
      if (node.form != Form::Name && node.form != Form::Spread) return;
      if (!statics_.find(node.text) || !seenNames.insert(node.text).second) return;
      stage.attrs.push_back({node.text, node.range, AttrKind::Any, {}});
      attrs.push_back(leaf(Form::Attribute, node.range, node.text));
      attrs.back().items.push_back(leaf(Form::Name, node.range, node.text));
    };
    forEachNode(std::as_const(stage.resultType), capture);
    forEachNode(compute, capture);
    call.items.insert(call.items.end(), attrs.begin(), attrs.end());

    std::string text;
    do {
      stage.name = fmt::format("{}.stage{}", op_.name, ++count_);
      text = textOf(stage);
    } while (!isFree_(stage.name, text));
    call.text = stage.name;
    stages_.push_back({&stage, std::move(text)});
    return call;
  }

  std::string textOf(const OpSyntax& stage) const {
    std::vector<std::string> params;
    for (const Binding* operand : stage.operands) {
      params.push_back(fmt::format("{}: {}", tree_.text(operand->range), kAutoType));
    }
    for (const AttrSyntax& attr : stage.attrs) params.push_back(fmt::format("{}: any", attr.name));
    std::vector<std::string_view> indices;
    for (const Syntax& index : std::span(stage.body.items).subspan(1)) indices.push_back(tree_.text(index));
    const Syntax& body = stage.body[0];
    std::vector<std::string_view> lines;
    for (const Syntax& line : body.form == Form::Block ? std::span(body.items) : std::span(&body, 1)) {
      lines.push_back(tree_.text(line));
    }
    const std::string_view type = isAuto(stage.resultType) ? kAutoType : tree_.text(stage.resultType);
    std::string compute =
        fmt::format("compute [{}] {{\n    {}\n  }}", fmt::join(indices, ", "), fmt::join(lines, ";\n    "));
    if (stage.self != nullptr)
      compute = fmt::format("let {0}: {1} = {2};\n  {0}", tree_.text(stage.self->range), type, compute);
    std::string text = fmt::format("{}\nop {}({}) -> {} {{\n  {}\n}}", stage.doc, dottedNameText(stage.name),
                                   fmt::join(params, ", "), type, compute);
    std::erase(text, '\r');
    return text;
  }

  SyntaxTree& tree_;
  OpSyntax& op_;
  const IsFree& isFree_;
  /// The names in scope that have a value while compiling.
  NameStack<> statics_;
  std::vector<Stage> stages_;
  int count_ = 0;
};

}  // namespace

std::vector<Stage> extractStages(SyntaxTree& tree, OpSyntax& op, const StageExtractor::IsFree& isFree) {
  return StageExtractor(tree, op, isFree).extract();
}

}  // namespace irc::text
