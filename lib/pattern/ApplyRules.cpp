#include "ApplyRules.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "ConstantValues.h"
#include "GraphEdit.h"
#include "irc/pattern/Matcher.h"

namespace irc {
namespace {

// Rules that have not settled within these limits count as endless. A large graph gets fewer rounds, so that the
// refusal comes quickly, and the limit on matches stops rules that make the graph grow.
constexpr size_t kMinRounds = 32;
constexpr size_t kMaxRounds = 1'000;
constexpr size_t kNodesOverAllRounds = 2'000'000;
constexpr size_t kMatchesPerNode = 16;
constexpr size_t kSpareMatches = 10'000;

// Raising rules start at common operators, and a lone `add` is no near miss of a layer norm.
constexpr size_t kRaiseNearMiss = 4;

/// What can be said of all the matches of a pattern, so that most nodes need no search. "" stands for tuples and
/// fields.
struct Outline {
  std::set<std::string> roots;
  std::set<std::string> needed;
};

const Outline& outlineOf(const Pattern& pattern, std::map<const Pattern::Data*, Outline>& known) {
  if (const auto found = known.find(&*pattern); found != known.end()) return found->second;
  Outline outline;
  if (pattern->kind == Pattern::Kind::Either) {
    for (const Pattern& alternative : pattern->operands) {
      const Outline& other = outlineOf(alternative, known);
      if (&alternative == &pattern->operands.front()) outline.needed = other.needed;
      std::erase_if(outline.needed, [&](const std::string& op) { return !other.needed.contains(op); });
      outline.roots.insert(other.roots.begin(), other.roots.end());
    }
  } else if (pattern->kind == Pattern::Kind::Op || pattern->kind == Pattern::Kind::Tuple ||
             pattern->kind == Pattern::Kind::Field) {
    outline = {{pattern->op}, {pattern->op}};
    for (const Pattern& operand : pattern->operands) {
      const Outline& other = outlineOf(operand, known);
      outline.needed.insert(other.needed.begin(), other.needed.end());
    }
  }
  return known[&*pattern] = std::move(outline);
}

bool contains(const Values& sorted, Value value) { return std::binary_search(sorted.begin(), sorted.end(), value); }

/// A call of a new function that holds the match. Its parameters come in the order of their first use.
Value callComposite(Builder& outer, const Match& match, const std::string& name) {
  const Function& fn = *match.function;
  Builder b(fn.registry(), {}, {}, fn[match.root].loc);
  std::map<Value, Value> renamed;
  Values arguments;
  const auto bringIn = [&](Value value) {
    if (renamed.contains(value)) return;
    if (std::find(match.constants.begin(), match.constants.end(), value) != match.constants.end()) {
      renamed[value] = b.append(fn[value]);
      return;
    }
    const auto named = std::find_if(match.values.begin(), match.values.end(),
                                    [&](const auto& entry) { return entry.second == value; });
    renamed[value] =
        b.param(named != match.values.end() ? named->first : fmt::format("p{}", arguments.size()), fn[value].type);
    arguments.push_back(value);
  };
  std::string origin;
  for (Value value : match.inner) {
    Node node = fn[value];
    b.setLoc(node.loc);
    origin += node.kind == NodeKind::Op      ? node.op->name + "_"
              : node.kind == NodeKind::Tuple ? "Tuple_"
                                             : fmt::format("TupleGetItem{}_", node.field);
    for (Value& operand : node.operands) {
      bringIn(operand);
      operand = renamed[operand];
    }
    renamed[value] = b.append(std::move(node));
  }
  b.setAttrs({{"PartitionedFromPattern", origin}, {"Composite", name}});
  return outer.call(b.finish(renamed[match.root]), std::move(arguments));
}

/// A pattern for just the graph of `fn`, on `arguments`. Its constant parts match by value, folded or not.
Pattern exactPattern(const Function& fn, const Values& arguments, ConstantValues& searched) {
  ConstantValues own(fn);
  std::vector<Pattern> parts;
  for (const Node& node : fn.nodes()) {
    const Value value{static_cast<uint32_t>(parts.size())};
    Pattern::Data part{.field = node.field};
    if (node.kind == NodeKind::Param) {
      part.guard = [wanted = arguments[value.id]](const Match&, Value found) {
        return found == wanted ? Objection() : "an operand is in another place";
      };
    } else if (const Tensor* constant = own.tensor(value)) {
      part.guard = [&searched, wanted = *constant](const Match&, Value found) {
        const Tensor* actual = searched.tensor(found);
        const bool scalars = actual && actual->size() == 1 && wanted.size() == 1;
        const bool same = actual && wanted.identical(scalars ? actual->reshaped(wanted.shape()) : *actual);
        return same ? Objection() : "a constant has another value";
      };
    } else {
      for (Value operand : node.operands) part.operands.push_back(parts[operand.id]);
      part.kind = node.kind == NodeKind::Tuple   ? Pattern::Kind::Tuple
                  : node.kind == NodeKind::Field ? Pattern::Kind::Field
                                                 : Pattern::Kind::Op;
      part.op = node.op ? node.op->name : "";
      part.userOp = node.op && !node.op->builtin;
      part.attrs.assign(node.attrs.begin(), node.attrs.end());
    }
    parts.emplace_back(std::move(part));
  }
  return parts[fn.result().id];
}

/// Whether the call that `rule` makes of `match` expands to the very graph that was matched.
Objection checkExpansion(const Rule& rule, const Match& match, ConstantValues& constants) {
  const Function& fn = *match.function;
  Builder b(fn.registry());
  Match standalone = match;
  Values arguments;
  for (auto& entry : standalone.values) {
    arguments.push_back(std::exchange(entry.second, b.param(entry.first, fn[entry.second].type)));
  }
  try {
    const Node call = b[rule.replace(b, standalone)];
    NearMiss miss;
    if (matchAt(fn, match.root, exactPattern(*b.finish(b.expand(call)), arguments, constants), {}, &miss)) return {};
    return "the graph differs from its expansion: " + miss.reason;
  } catch (const Error& failure) {
    return "the call does not type-check: " + failure.diagnostic().message;
  }
}

Remark remarkOn(const Rule& rule, const SourceLoc& loc, const Objection& objection) {
  switch (rule.kind) {
    case Rule::Kind::Composite:
      return {loc, "merge-composites",
              objection ? fmt::format("pattern \"{}\" does not match: {}", rule.name, *objection)
                        : fmt::format("matched pattern \"{}\"", rule.name)};
    case Rule::Kind::Rewrite:
      return {loc, "rewrite",
              objection ? fmt::format("rewrite {} is skipped: {}", rule.name, *objection)
                        : fmt::format("applied rewrite {}", rule.name)};
    case Rule::Kind::Raise: break;
  }
  return {
      loc, "raise",
      objection ? fmt::format("not raised to {}: {}", rule.name, *objection) : fmt::format("raised to {}", rule.name)};
}

/// One search of a function by all the rules.
class Round {
 public:
  Round(const FunctionRef& fn, Remarks* remarks) : fn_(*fn), edit_(fn), remarks_(remarks) {
    for (uint32_t id = 0; id < fn_.nodes().size(); ++id) {
      const Node& node = fn_[{id}];
      if (node.kind == NodeKind::Op) byOp_[node.op->name].push_back({id});
      if (node.kind == NodeKind::Tuple || node.kind == NodeKind::Field) byOp_[""].push_back({id});
    }
  }

  void apply(const Rule& rule) {
    std::map<const Pattern::Data*, Outline> known;
    const Outline& outline = outlineOf(rule.pattern, known);
    const auto present = [&](const std::string& op) { return byOp_.contains(op); };
    const bool explain = remarks_ && rule.kind != Rule::Kind::Raise;
    if (!explain && !std::all_of(outline.needed.begin(), outline.needed.end(), present)) return;

    Values roots;
    for (const std::string& op : outline.roots) {
      if (present(op)) roots.insert(roots.end(), byOp_[op].begin(), byOp_[op].end());
    }
    std::sort(roots.rbegin(), roots.rend());
    const MatchOptions options{rule.kind == Rule::Kind::Rewrite, [&](const Match& match) { return take(rule, match); }};
    for (Value root : roots) {
      if (owners_.contains(root.id)) continue;
      NearMiss miss;
      if (matchAt(fn_, root, rule.pattern, options, remarks_ ? &miss : nullptr)) continue;
      if (miss.matched >= (rule.kind == Rule::Kind::Raise && !miss.complete ? kRaiseNearMiss : 1)) {
        misses.push_back(remarkOn(rule, fn_[root].loc, miss.reason));
      }
    }
  }

  FunctionRef finish() const { return edit_.finish(); }

  size_t matches = 0;
  Remarks misses;
  /// The last match that was taken, if any.
  const Rule* lastRule = nullptr;
  SourceLoc lastLoc;

 private:
  struct Owner {
    const Rule* rule;
    bool root;
  };

  Objection take(const Rule& rule, const Match& match) {
    // A rewrite leaves its inner nodes in place for their other users, so rewrites may share them.
    const bool hidesInner = rule.kind != Rule::Kind::Rewrite;
    for (Value value : match.inner) {
      if (fn_[value].op && fn_[value].op->setsExtent) return fmt::format("{} sets an extent", nameOf(value));
      const auto owner = owners_.find(value.id);
      if (owner != owners_.end() && (hidesInner || owner->second.root)) {
        return fmt::format("{} belongs to a match of {}", nameOf(value), owner->second.rule->name);
      }
      if (!hidesInner || value == match.root) continue;
      if (users_.empty()) users_ = usersOf(fn_);
      for (Value user : users_[value.id]) {
        if (!contains(match.inner, user)) return fmt::format("{} is also used by {}", nameOf(value), nameOf(user));
      }
    }
    if (rule.raises && !constants_) constants_.emplace(fn_);
    Objection objection = rule.raises ? checkExpansion(rule, match, *constants_) : std::nullopt;
    if (objection) return objection;
    objection = edit_.replace(match.root, [&](Builder& b) {
      return rule.kind == Rule::Kind::Composite ? callComposite(b, match, rule.name) : rule.replace(b, match);
    });
    if (objection) return objection;

    for (Value value : match.inner) owners_[value.id] = {&rule, value == match.root};
    ++matches;
    lastRule = &rule;
    lastLoc = fn_[match.root].loc;
    if (remarks_) remarks_->push_back(remarkOn(rule, lastLoc, std::nullopt));
    return std::nullopt;
  }

  std::string nameOf(Value value) const {
    const Node& node = fn_[value];
    const std::string what = node.kind == NodeKind::Op ? "the " + node.op->name : "the value";
    return node.loc ? fmt::format("{} at {}", what, node.loc.str()) : what;
  }

  const Function& fn_;
  GraphEdit edit_;
  Remarks* remarks_;
  std::unordered_map<std::string_view, Values> byOp_;
  std::unordered_map<uint32_t, Owner> owners_;
  std::vector<Values> users_;
  std::optional<ConstantValues> constants_;
};

}  // namespace

std::vector<RuleRef> rulesOf(const Module& module, Rule::Kind kind) {
  std::vector<RuleRef> rules = module.rules;
  std::erase_if(rules, [&](const RuleRef& rule) { return rule->kind != kind; });
  return rules;
}

FunctionRef applyRules(FunctionRef fn, std::span<const RuleRef> rules, Remarks* remarks) {
  const size_t maxMatches = kMatchesPerNode * fn->nodes().size() + kSpareMatches;
  size_t matches = 0;
  for (size_t count = 1;; ++count) {
    Round round(fn, remarks);
    for (const RuleRef& rule : rules) round.apply(*rule);
    if (!round.lastRule || round.lastRule->kind == Rule::Kind::Composite) {
      if (remarks) remarks->insert(remarks->end(), round.misses.begin(), round.misses.end());
      return round.finish();
    }
    matches += round.matches;
    if (matches > maxMatches || count >= std::clamp(kNodesOverAllRounds / fn->nodes().size(), kMinRounds, kMaxRounds)) {
      const Rule& rule = *round.lastRule;
      throw error(rule.loc, "rewrite {} never ends: it still matches after {} rounds", rule.name, count)
          .hint("no replacement may hold what a rewrite looks for; narrow the pattern by a type or a guard")
          .note(round.lastLoc, "it last matched here");
    }
    fn = round.finish();
  }
}

}  // namespace irc
