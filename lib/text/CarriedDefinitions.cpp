#include "CarriedDefinitions.h"

#include <memory>
#include <set>
#include <unordered_map>
#include <utility>

#include "Parser.h"
#include "Spellings.h"
#include "Statics.h"
#include "irc/ir/Rule.h"

namespace irc::text {
namespace {

class Carrier {
 public:
  explicit Carrier(const Registry& registry) : registry_(registry) {
    const std::vector<OpRef>& ops = registry.userOps();
    for (size_t i = 0; i < ops.size(); ++i) {
      firstDefinitions_.emplace(ops[i]->name, i);
      opsThroughFile_[ops[i]->loc.source.get()] = i + 1;
    }
  }

  /// `name` must be that of a user's operator.
  void need(std::string_view name) {
    if (!needed_.emplace(name).second) return;
    for (const OpRef& op : registry_.find(name)) {
      if (!op->text.empty()) unread_.push_back(op.get());
    }
  }

  /// The text of a definition that was read when the first `knownOps` of the user's operators existed.
  std::string carry(const std::string& definition, size_t knownOps) {
    return withBuiltinPrefixes(definition, [&](std::string_view name) {
      const auto first = firstDefinitions_.find(name);
      if (first == firstDefinitions_.end()) return false;
      if (first->second < knownOps) need(name);
      return first->second >= knownOps && registry_.findBuiltin(name).front()->builtin;
    });
  }

  std::vector<std::string> neededOps() && {
    std::unordered_map<const OpDef*, std::string> carried;
    while (!unread_.empty()) {
      const OpDef* op = unread_.back();
      unread_.pop_back();
      carried[op] = carry(op->text, opsThroughFile_.at(op->loc.source.get()));
    }
    std::vector<std::string> texts;
    for (const OpRef& op : registry_.userOps()) {
      if (const auto found = carried.find(op.get()); found != carried.end()) texts.push_back(std::move(found->second));
    }
    return texts;
  }

 private:
  const Registry& registry_;
  /// Positions among the user's operators.
  std::unordered_map<std::string_view, size_t> firstDefinitions_;
  std::unordered_map<const Source*, size_t> opsThroughFile_;
  std::set<std::string> needed_;
  std::vector<const OpDef*> unread_;
};

}  // namespace

std::vector<std::string> carriedDefinitions(const Module& module, const std::vector<const Function*>& functions) {
  if (!module.registry) return {};
  Carrier carrier(*module.registry);
  for (const Function* fn : functions) {
    for (const Node& node : fn->nodes()) {
      if (node.op && !node.op->builtin) carrier.need(node.op->name);
    }
  }
  for (const OpRef& op : module.registry->userOps()) {
    if (op->raisable || module.functions.empty()) carrier.need(op->name);
  }
  std::vector<std::string> rules;
  std::set<std::string> seen;
  for (const RuleRef& rule : module.rules) {
    if (rule->text.empty()) continue;
    std::string text = carrier.carry(rule->text, rule->knownOps);
    // A library may repeat the rules that a printed module carries.
    if (seen.insert(text).second) rules.push_back(std::move(text));
  }
  std::vector<std::string> texts = std::move(carrier).neededOps();
  texts.insert(texts.end(), rules.begin(), rules.end());
  return texts;
}

std::string withBuiltinPrefixes(const std::string& definition, const std::function<bool(std::string_view)>& qualify) {
  const auto tree = parseFile(std::make_shared<const Source>(Source{"", definition}));
  std::set<size_t> places;
  const auto visit = [&](const Syntax& node) {
    if (node.form != Form::OpCall || !qualify(node.text)) return;
    places.insert(node.range.offset + (definition[node.range.offset] == '"' ? 1 : 0));
  };
  for (const OpSyntax& op : tree->ops) {
    forEachNode(op.resultType, visit);
    forEachNode(op.body, visit);
  }
  for (const RuleSyntax& rule : tree->rules) {
    forEachNode(rule.pattern.body, visit);
    forEachNode(rule.replacement.body, visit);
  }
  std::string text;
  size_t copied = 0;
  for (const size_t place : places) {
    text.append(definition, copied, place - copied).append(kBuiltinPrefix);
    copied = place;
  }
  return text.append(definition, copied);
}

}  // namespace irc::text
