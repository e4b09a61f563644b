#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "Definition.h"
#include "Spellings.h"
#include "StaticFunctions.h"
#include "ir/Signature.h"

namespace irc::text {
namespace {

using Variables = std::vector<std::pair<std::string_view, Form>>;

std::string_view roleOf(Form form) {
  return form == Form::TensorType ? "a dtype" : form == Form::Spread ? "a shape" : "an extent";
}

/// As a variable, such a name would match any dtype without a word.
bool looksLikeDType(std::string_view name) {
  constexpr std::string_view kStems[] = {"float", "int", "uint", "bfloat", "double", "half",
                                         "long",  "fp",  "bf",   "f",      "i",      "u"};
  const std::string_view stem = name.substr(0, name.find_first_of("0123456789"));
  return name.size() > 2 && std::find(std::begin(kStems), std::end(kStems), stem) != std::end(kStems);
}

/// Calls `each(name, role)` for the names in a type; the role is as in `signatureVariables`.
template <typename Each>
void forEachVariable(const Syntax& type, const Each& each) {
  if (type.form == Form::Tuple) {
    for (const Syntax& field : type.items) forEachVariable(field, each);
    return;
  }
  if (type.form == Form::TensorType) {
    for (const Syntax& extent : type[0].items) {
      // In `S[0]` and `len(S)` the name is a list, whatever the extent is.
      std::vector<const Syntax*> lists;
      forEachNode(extent, [&](const Syntax& node) {
        const bool takesList = node.form == Form::Subscript || (node.form == Form::OpCall && node.text == "len");
        if (takesList && !node.items.empty()) lists.push_back(&node[0]);
        const bool isList = std::find(lists.begin(), lists.end(), &node) != lists.end();
        if (node.form == Form::Name || node.form == Form::Spread) each(node, isList ? Form::Spread : node.form);
      });
    }
  }
  const Syntax& dtype = type.form == Form::TensorType ? type[1] : type;
  if (dtype.form == Form::Name && !isAuto(type) && !parseDType(dtype.text)) each(dtype, Form::TensorType);
}

/// A call in a definition that can mean only one operator.
struct SureCall {
  const OpDef* callee;
  const Syntax* call;
};

class DefinitionChecker {
 public:
  DefinitionChecker(const SyntaxTree& tree, const OpSyntax& op, const Registry& registry)
      : tree_(tree), op_(op), registry_(registry) {}

  std::vector<SureCall> check() && {
    const Variables variables = signatureVariables(tree_, op_);
    for (const auto& variable : variables) names_.push(variable.first);
    for (const AttrSyntax& attr : op_.attrs) names_.push(attr.name);
    if (op_.raisable && op_.body.form == Form::Compute) {
      throw error(tree_.loc(op_.range), "{} cannot be raisable: its body is not a graph", op_.name);
    }
    if (op_.isInline && (op_.body.form == Form::Compute || op_.raisable)) {
      throw error(tree_.loc(op_.range), "{} cannot be inline: {}", op_.name,
                  op_.raisable ? "it is raisable" : "its body is not a graph");
    }
    if (!op_.inRule) checkResultType(variables);
    for (const Syntax& requirement : op_.requirements) visit(requirement);
    visit(op_.body);
    return std::move(calls_);
  }

 private:
  void checkResultType(const Variables& variables) {
    const Syntax& type = op_.resultType;
    const bool computes = op_.body.form == Form::Compute;
    const auto isTuple = [&](const Binding* operand) {
      return !op_.isStage && (operand->takesTuple() || operand->isOptional);
    };
    if (computes && (type.form == Form::Tuple || std::any_of(op_.operands.begin(), op_.operands.end(), isTuple))) {
      throw error(tree_.loc(op_.body), "{}: a compute reads tensors and gives one, but the signature has a tuple",
                  op_.name)
          .hint("take a tuple apart with %a = %t.0; before the compute, and give several results as (a, b)");
    }
    if (isAuto(type)) return;
    forEachNode(type, [&](const Syntax& node) {
      if (node.form == Form::Unknown) throw error(tree_.loc(node), "{}: the result's extents must be known", op_.name);
    });
    visit(type);
    forEachVariable(type, [&](const Syntax& name, Form role) {
      for (const auto& [variable, declared] : variables) {
        if (variable != name.text || declared == role) continue;
        throw error(tree_.loc(name), "{}: {} is {}, not {}", op_.name, variable, roleOf(declared), roleOf(role));
      }
    });
  }

  void visit(const Syntax& node) {
    switch (node.form) {
      case Form::Name:
      case Form::Spread: return checkName(node);
      case Form::Compute:
      case Form::Reduce: return visitLoop(node);
      case Form::Listing: return visitListing(node);
      case Form::Bind:
        if (node.binding->type) visit(node.binding->type);
        return visit(node.binding->value);
      case Form::Define: visit(node[0]); return names_.push(node.text);
      case Form::Subscript: checkSubscript(node); break;
      case Form::OpCall: checkCall(node); break;
      default: break;
    }
    const size_t outer = names_.size();
    for (const Syntax& item : node.items) visit(item);
    names_.truncate(outer);
  }

  void visitListing(const Syntax& listing) {
    visit(listing[1]);
    const size_t outer = names_.size();
    names_.push(listing.text);
    visit(listing[0]);
    if (listing.items.size() > 2) visit(listing[2]);
    names_.truncate(outer);
  }

  void checkName(const Syntax& name) const {
    if (names_.find(name.text)) return;
    if (parseDType(name.text) || name.text == "inf") return;
    Error failure = error(tree_.loc(name), "{}: {} is unbound: no operand's type, attribute, index or let defines it",
                          op_.name, name.text);
    const auto sameName = [&](const Binding* operand) { return operand->name == name.text; };
    if (std::any_of(op_.operands.begin(), op_.operands.end(), sameName)) {
      throw std::move(failure).hint(fmt::format("the operand is written %{}", name.text));
    }
    std::vector<std::string> visible;
    for (size_t i = 0; i < names_.size(); ++i) visible.emplace_back(names_.name(i));
    const auto nearest = nearestName(name.text, visible);
    throw nearest && name.text.size() > 1 ? std::move(failure).hint(fmt::format("did you mean {}?", *nearest))
                                          : failure;
  }

  void visitLoop(const Syntax& loop) {
    const bool reduces = loop.form == Form::Reduce;
    if (reduces != inCompute_) {
      throw error(tree_.loc(loop), "{}: {}", op_.name,
                  reduces ? "a reduction over indices belongs in a compute" : "a compute cannot stand inside another")
          .hint(reduces ? "a graph says sum(%x, axis=[1])" : "bind it before this one: %t = compute [i < N] { ... };");
    }
    const size_t outer = names_.size();
    for (const Syntax& item : std::span(loop.items).subspan(1)) {
      const bool bounded = item.form == Form::Infix && item.items.size() == 2 && item[1].text == "<";
      const Syntax& index = bounded ? item[0] : item;
      if (index.form != Form::Name && index.form != Form::Spread) {
        throw error(tree_.loc(item), "{}: expected an index, such as i, b... or k < K", op_.name);
      }
      if (!bounded && (reduces || isAuto(op_.resultType))) {
        throw error(tree_.loc(item), "{}: the index {} needs an extent", op_.name, index.text)
            .hint(fmt::format("write {} < {}", tree_.text(index), index.form == Form::Spread ? "S" : "N"));
      }
      if (names_.find(index.text, outer)) {
        throw error(tree_.loc(index), "{}: two indices are called {}", op_.name, index.text);
      }
      if (bounded) visit(item[1]);
      names_.push(index.text);
    }
    const bool wasInCompute = std::exchange(inCompute_, true);
    visit(loop[0]);
    inCompute_ = wasInCompute;
    names_.truncate(outer);
  }

  void checkSubscript(const Syntax& node) const {
    if (node[0].form != Form::Local) return;
    const Binding& tensor = *node[0].binding;
    if (!inCompute_) {
      throw error(tree_.loc(node), "{}: only a compute can read the elements of %{}", op_.name, tensor.name);
    }
    const auto isSpread = [](const Syntax& item) { return item.form == Form::Spread; };
    if (tensor.type.form != Form::TensorType || std::any_of(node.items.begin(), node.items.end(), isSpread)) return;
    const std::vector<Syntax>& extents = tensor.type[0].items;
    if (extents.size() + 1 == node.items.size() || std::any_of(extents.begin(), extents.end(), isSpread)) return;
    throw error(tree_.loc(node), "{}: %{} is {} and takes {} indices, not {}", op_.name, tensor.name,
                tree_.text(tensor.type), extents.size(), node.items.size() - 1);
  }

  void checkCall(const Syntax& call) {
    if (call.text == "const") return;
    const SourceLoc loc = tree_.loc(Range{call.range.offset, std::min(call.text.size(), call.range.length)});
    const std::span<const OpRef> overloads = lookUp(registry_, call.text);
    if (overloads.empty() && staticFunctionOperands(call.text)) return;
    if (overloads.empty()) throw registry_.unknown(call.text, loc);
    const auto isOperand = [](const Syntax& item) { return item.form != Form::Attribute; };
    const size_t arity = std::count_if(call.items.begin(), call.items.end(), isOperand);
    std::vector<const OpDef*> fitting;
    for (const OpRef& op : overloads) {
      if (op->inputs.size() == arity) fitting.push_back(op.get());
    }
    if (fitting.empty()) {
      Error failure = arityError(overloads, arity, loc);
      const bool pairwise = arity == 2 && (call.text == "max" || call.text == "min");
      throw pairwise ? std::move(failure).hint(fmt::format("for two values, write {}imum(a, b)", call.text)) : failure;
    }
    for (const Syntax& item : call.items) {
      const auto declares = [&](const OpDef* op) {
        return std::any_of(op->attrs.begin(), op->attrs.end(), [&](auto& attr) { return attr.name == item.text; });
      };
      if (isOperand(item) || std::any_of(fitting.begin(), fitting.end(), declares)) continue;
      completeAttrs(*fitting.front(), {{std::string(item.text), Attr()}}, tree_.loc(item));  // Throws, with a hint.
    }
    if (fitting.size() == 1) calls_.push_back({fitting.front(), &call});
  }

  const SyntaxTree& tree_;
  const OpSyntax& op_;
  const Registry& registry_;
  NameStack<> names_;
  bool inCompute_ = false;
  std::vector<SureCall> calls_;
};

struct Checked {
  const OpSyntax* op;
  std::vector<SureCall> calls;
  enum : uint8_t { Unseen, Open, Done } state = Unseen;
  size_t nextCall = 0;
};

}  // namespace

Variables signatureVariables(const SyntaxTree& tree, const OpSyntax& op) {
  Variables variables;
  for (const Binding* operand : op.operands) {
    if (op.isStage) break;
    const Syntax* spread = nullptr;
    forEachVariable(operand->type, [&](const Syntax& name, Form role) {
      if (std::any_of(op.attrs.begin(), op.attrs.end(), [&](auto& attr) { return attr.name == name.text; })) return;
      const auto known =
          std::find_if(variables.begin(), variables.end(), [&](auto& v) { return v.first == name.text; });
      if (known != variables.end() && known->second != role) {
        throw error(tree.loc(name), "{}: {} is {}, not {}", op.name, name.text, roleOf(known->second), roleOf(role));
      }
      if (known != variables.end()) return;
      if (role == Form::TensorType && looksLikeDType(name.text)) {
        throw error(tree.loc(name), "{}: {} is not a dtype", op.name, name.text)
            .hint("write a dtype in full, as float32 or int64, or a variable such as T for any");
      }
      if (role == Form::Spread && spread != nullptr && operand->type.form == Form::TensorType) {
        throw error(tree.loc(name), "{}: nothing says where {}... ends and {}... starts", op.name, spread->text,
                    name.text);
      }
      if (role == Form::Spread) spread = &name;
      variables.emplace_back(name.text, role);
    });
  }
  return variables;
}

void checkDefinitions(const SyntaxTree& tree, std::span<const OpSyntax* const> ops, const Registry& registry) {
  // By where each is defined, which the registry's operators know too.
  std::unordered_multimap<size_t, Checked> checked;
  std::vector<Checked*> inOrder;
  for (const OpSyntax* op : ops) {
    inOrder.push_back(
        &checked.emplace(op->range.offset, Checked{op, DefinitionChecker(tree, *op, registry).check()})->second);
  }
  for (Checked* root : inOrder) {
    std::vector<Checked*> path;
    if (root->state == Checked::Unseen) path.push_back(root);
    while (!path.empty()) {
      Checked& caller = *path.back();
      caller.state = caller.nextCall == caller.calls.size() ? Checked::Done : Checked::Open;
      if (caller.state == Checked::Done) {
        path.pop_back();
        continue;
      }
      const auto [op, call] = caller.calls[caller.nextCall++];
      const auto callee = op->loc.source == tree.source ? checked.find(op->loc.offset) : checked.end();
      if (callee == checked.end() || callee->second.state == Checked::Done) continue;
      if (callee->second.state == Checked::Unseen) {
        path.push_back(&callee->second);
        continue;
      }
      std::string cycle;
      for (auto step = std::find(path.begin(), path.end(), &callee->second); step != path.end(); ++step) {
        cycle += (*step)->op->name + " -> ";
      }
      Error failure = error(tree.loc(*call), "{} expands to itself: {}{}", op->name, cycle, op->name);
      const bool shadows = registry.findBuiltin(op->name).front()->builtin;
      throw shadows ? std::move(failure).hint(fmt::format("the built-in is {}{}", kBuiltinPrefix, op->name)) : failure;
    }
  }
}

}  // namespace irc::text
