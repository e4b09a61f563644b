#include "irc/text/Printer.h"

#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "CarriedDefinitions.h"
#include "ExtentDeclaration.h"
#include "Literals.h"
#include "Metadata.h"
#include "Names.h"
#include "Spellings.h"
#include "ir/Loop.h"

namespace irc {
namespace text {
namespace {

constexpr int64_t kMaxSummarisedElements = 64;

/// Each function of the module once, local ones too.
std::vector<const Function*> allFunctions(const Module& module) {
  std::vector<const Function*> all;
  std::unordered_set<const Function*> seen;
  for (const FunctionRef& fn : module.functions) {
    if (seen.insert(fn.get()).second) all.push_back(fn.get());
  }
  for (size_t i = 0; i < all.size(); ++i) {
    for (const Node& node : all[i]->nodes()) {
      if (node.callee && seen.insert(node.callee.get()).second) all.push_back(node.callee.get());
    }
  }
  return all;
}

/// The declarations of the named extents that a reader could not make from the entries' parameters.
std::string extentDeclarations(const std::vector<const Function*>& functions) {
  ExtentValues names;
  std::unordered_set<const Function*> called;
  for (const Function* fn : functions) {
    for (const Node& node : fn->nodes()) {
      names.merge(namedExtents(node));
      if (node.callee) called.insert(node.callee.get());
    }
  }
  ExtentValues given;
  for (const Function* fn : functions) {
    if (called.contains(fn)) continue;
    for (const Value param : fn->params()) given.merge(namedExtents((*fn)[param]));
  }
  std::string text;
  for (const auto& [name, extent] : names) {
    if (!hasDefaultRange(extent) || !given.contains(name)) text += declarationText(extent) + '\n';
  }
  return text;
}

/// Spells constants, and numbers those that go to the metadata in the order of their first use.
class ConstantTable {
 public:
  ConstantTable(const std::vector<const Function*>& functions, bool summarise) : summarise_(summarise) {
    for (const Function* fn : functions) {
      for (const Node& node : fn->nodes()) {
        if (hasMetadata_) return;
        hasMetadata_ = node.kind == NodeKind::Constant && keeps(node) && !inPlace(node.constant);
      }
    }
  }

  std::string text(const Node& node, bool withType) {
    const bool kept = keeps(node);
    std::optional<std::string> text = kept ? inPlace(node.constant) : std::nullopt;
    if (!text) {
      const bool hasData = node.constant.defined();
      Numbers& numbers = kept ? stored_ : omitted_;
      const auto [entry, added] = numbers.emplace(
          Identity(node.constant.data(), hasData ? "" : node.name, node.type.dtype(), node.type.shape()),
          numbers.size());
      if (added && kept) data_.push_back(node.constant);
      text = fmt::format("meta[{}][{}]", kept || !hasMetadata_ ? kConstantKey : kMissingKey, entry->second);
    }
    return withType || !kept ? fmt::format("{} /* ty={} */", *text, node.type) : *text;
  }

  void finish(std::string& out) const {
    if (!omitted_.empty()) {
      out +=
          fmt::format("\n// The data of {} constant{} is left out.\n", omitted_.size(), omitted_.size() > 1 ? "s" : "");
    }
    if (!data_.empty()) appendMetadata(data_, out);
  }

 private:
  using Identity = std::tuple<const void*, std::string, DType, Shape>;
  using Numbers = std::map<Identity, size_t>;

  bool keeps(const Node& node) const {
    return node.constant.defined() && (!summarise_ || node.constant.size() <= kMaxSummarisedElements);
  }

  std::optional<std::string> inPlace(const Tensor& data) const {
    std::optional<std::string> literal = literalText(data);
    return literal || !summarise_ ? literal : inlineConstantText(data);
  }

  bool summarise_;
  bool hasMetadata_ = false;
  Numbers stored_;
  Numbers omitted_;
  std::vector<Tensor> data_;
};

class Printer {
 public:
  Printer(const Module& module, const PrintOptions& options)
      : module_(module),
        options_(options),
        functions_(allFunctions(module)),
        constants_(functions_, options.summarise) {}

  std::string print() && {
    out_ = "#[version = \"0.0.5\"]\n";
    const size_t header = out_.size();
    out_ += extentDeclarations(functions_);
    for (const std::string& definition : carriedDefinitions(module_, functions_))
      out_ += (out_.size() > header ? "\n" : "") + definition + '\n';
    for (const FunctionRef& fn : module_.functions) {
      out_ += fmt::format("{}def @{}", out_.size() > header ? "\n" : "", nameText(fn->name()));
      printFunction(*fn, "");
      out_ += '\n';
    }
    constants_.finish(out_);
    return std::move(out_);
  }

 private:
  /// One function's values as they are spelled; empty for a constant, which is written where it is used.
  using Spellings = std::vector<std::string>;

  /// From the parameters to the closing brace.
  void printFunction(const Function& fn, const std::string& indent) {
    Spellings names(fn.nodes().size());
    const std::vector<std::string> params = declareParams(fn);
    std::string_view separator;
    out_ += '(';
    for (size_t i = 0; i < params.size(); ++i) {
      const Value param = fn.params()[i];
      names[param.id] = '%' + nameText(params[i]);
      out_ += fmt::format("{}{}: {}", std::exchange(separator, ", "), names[param.id], fn[param].type);
    }
    for (const auto& [key, value] : fn.attrs()) {
      out_ += fmt::format("{}{}={}", std::exchange(separator, ", "), dottedNameText(key), value.str());
    }
    out_ += fmt::format(") -> {} {{\n", fn.resultType());

    const std::string inner = indent + "  ";
    std::vector<const Function*> locals;
    for (uint32_t id = 0; id < fn.nodes().size(); ++id) {
      const Node& node = fn.nodes()[id];
      const bool isResult = id == fn.result().id;
      if (node.kind == NodeKind::Param || node.kind == NodeKind::Constant) continue;
      if (node.callee && node.callee->name().empty() && !localNames_.contains(node.callee.get())) {
        printLocal(*node.callee, inner);
        locals.push_back(node.callee.get());
      }
      out_ += inner;
      if (!isResult) {
        names[id] = nextNumber();
        out_.append(names[id]).append(" = ");
      }
      printNode(node, fn, names);
      if (options_.types) out_ += fmt::format(" /* ty={} */", node.type);
      out_ += isResult ? "\n" : ";\n";
    }
    if (const NodeKind kind = fn[fn.result()].kind; kind == NodeKind::Param || kind == NodeKind::Constant) {
      out_ += inner;
      printOperand(fn.result(), fn, names);
      out_ += '\n';
    }
    out_ += indent + '}';
    for (const std::string& param : params) visible_.erase(param);
    for (const Function* local : locals) localNames_.erase(local);
  }

  /// The parameters' own names, with a suffix where one is already in scope.
  std::vector<std::string> declareParams(const Function& fn) {
    std::vector<std::string> names;
    std::vector<size_t> clashing;
    for (const Value param : fn.params()) {
      names.push_back(fn[param].name.empty() ? "p" : fn[param].name);
      if (!visible_.insert(names.back()).second) clashing.push_back(names.size() - 1);
    }
    std::unordered_map<std::string, int> suffixes;
    for (const size_t i : clashing) {
      const std::string base = names[i];
      while (!visible_.insert(names[i]).second) names[i] = fmt::format("{}_{}", base, ++suffixes[base]);
    }
    return names;
  }

  void printLocal(const Function& fn, const std::string& indent) {
    const std::string name = nextNumber();
    out_ += fmt::format("{}{} = fn ", indent, name);
    printFunction(fn, indent);
    out_ += ";\n";
    localNames_[&fn] = name;
  }

  void printNode(const Node& node, const Function& fn, const Spellings& names) {
    if (node.kind == NodeKind::Field) {
      // `%t.0` would read as a parameter of that name, if there is one.
      const std::string& tuple = names[node.operands[0].id];
      const std::string field = fmt::format("{}.{}", tuple, node.field);
      out_ += visible_.contains(field.substr(1)) ? fmt::format("({}).{}", tuple, node.field) : field;
      return;
    }
    if (node.kind == NodeKind::If) {
      constexpr std::string_view kBefore[] = {"if (", ") { ", " } else { "};
      for (size_t i = 0; i < 3; ++i) {
        out_ += kBefore[i];
        printOperand(node.operands[i], fn, names);
      }
      out_ += " }";
      return;
    }
    const OpDef* signature = node.kind == NodeKind::Loop ? &loopSignature() : node.op.get();
    std::string_view separator;
    if (node.kind == NodeKind::Loop) {
      out_ += fmt::format("{}({}", signature->name, calleeName(*node.callee));
      separator = ", ";
    } else {
      if (node.op) out_ += opName(*node.op);
      if (node.callee) out_ += calleeName(*node.callee);
      out_ += '(';
    }
    for (const Value operand : node.operands) {
      out_ += std::exchange(separator, ", ");
      printOperand(operand, fn, names);
    }
    for (size_t i = 0; signature != nullptr && i < signature->attrs.size(); ++i) {
      const AttrDef& attr = signature->attrs[i];
      const Attr& value = node.attrs[attr.name];
      if (attr.fallback && *attr.fallback == value) continue;
      out_.append(std::exchange(separator, ", ")).append(dottedNameText(attr.name)).append("=").append(value.str());
    }
    out_ += node.kind == NodeKind::Tuple && node.operands.size() == 1 ? ",)" : ")";
  }

  std::string calleeName(const Function& callee) const {
    return callee.name().empty() ? localNames_.at(&callee) : '@' + nameText(callee.name());
  }

  void printOperand(Value value, const Function& fn, const Spellings& names) {
    const Node& node = fn[value];
    out_ += node.kind == NodeKind::Constant ? constants_.text(node, options_.types) : names[value.id];
  }

  const std::string& opName(const OpDef& op) {
    std::string& name = opNames_[&op];
    if (!name.empty()) return name;
    const std::span<const OpRef> meant = module_.registry ? module_.registry->find(op.name) : std::span<const OpRef>();
    const bool shadowed = op.builtin && !meant.empty() && !meant.front()->builtin;
    return name = dottedNameText(shadowed ? std::string(kBuiltinPrefix) + op.name : op.name);
  }

  std::string nextNumber() { return '%' + std::to_string(counter_++); }

  const Module& module_;
  const PrintOptions& options_;
  std::vector<const Function*> functions_;
  ConstantTable constants_;
  std::string out_;
  size_t counter_ = 0;
  /// The parameters and the local functions that are in scope.
  std::unordered_set<std::string> visible_;
  std::unordered_map<const Function*, std::string> localNames_;
  std::unordered_map<const OpDef*, std::string> opNames_;
};

}  // namespace
}  // namespace text

std::string printRelay(const Module& module, const PrintOptions& options) {
  return text::Printer(module, options).print();
}

}  // namespace irc
