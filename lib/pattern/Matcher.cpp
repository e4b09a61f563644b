#include "irc/pattern/Matcher.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <tuple>

#include "irc/ir/Op.h"

namespace irc {
namespace {

// Each commutative operator doubles the ways to try, and the search recurses once per edge of the pattern.
constexpr int kMaxSteps = 20'000;
constexpr int kMaxEdges = 1'000;

bool isNumber(const Attr& attr) { return attr.is<int64_t>() || attr.is<double>(); }

/// Equality as a reader sees it: `1` is `1f` and `[1]`, and `1e-5f` is the same whether or not it went through float32.
bool sameAttr(const Attr& a, const Attr& b) {
  if (a == b) return true;
  if (a.is<Attr::List>() && b.is<Attr::List>()) {
    return std::equal(a.list().begin(), a.list().end(), b.list().begin(), b.list().end(), sameAttr);
  }
  if (a.is<Attr::List>()) return a.list().size() == 1 && sameAttr(a.list().front(), b);
  if (b.is<Attr::List>()) return sameAttr(b, a);
  if (!isNumber(a) || !isNumber(b) || (a.is<int64_t>() && b.is<int64_t>())) return false;
  return a.real() == b.real() || static_cast<float>(a.real()) == b.real() || a.real() == static_cast<float>(b.real());
}

/// The short forms of `padding` repeat themselves: `[h, w]` is `[h, w, h, w]`.
bool samePadding(const Attr& a, const Attr& b) {
  if (!a.is<Attr::List>() || !b.is<Attr::List>() || a.list().empty() || b.list().empty()) return false;
  for (size_t i = 0; i < std::max(a.list().size(), b.list().size()); ++i) {
    if (!sameAttr(a.list()[i % a.list().size()], b.list()[i % b.list().size()])) return false;
  }
  return true;
}

bool hasValue(const Node& node, const std::string& name, const Attr& wanted) {
  const Attr& actual = node.attrs[name];
  return sameAttr(actual, wanted) || (node.op->builtin && name == "padding" && samePadding(actual, wanted));
}

bool holdsNumber(const Tensor& tensor, const Attr& wanted, double tolerance) {
  if (!isFloat(tensor.dtype()) || !isNumber(wanted)) return sameAttr(scalarAttr(tensor), wanted);
  const double actual = tensor.real(0);
  if (tolerance > 0) return std::abs(actual - wanted.real()) <= tolerance * std::abs(wanted.real());
  const double rounded = Tensor::scalar(tensor.dtype(), wanted.real()).real(0);
  return actual == rounded && std::signbit(actual) == std::signbit(rounded);
}

std::string describe(const AttrPattern& pattern, const Attrs& variables) {
  switch (pattern.kind) {
    case AttrPattern::Kind::Any: return "_";
    case AttrPattern::Kind::Exact: return pattern.value.str();
    case AttrPattern::Kind::Variable: {
      const Attr* bound = variables.find(pattern.name);
      return bound ? fmt::format("{} = {}", pattern.name, bound->str()) : pattern.name;
    }
    case AttrPattern::Kind::List: break;
  }
  std::string text;
  for (const AttrPattern& item : pattern.items) text += (text.empty() ? "" : ", ") + describe(item, variables);
  return "[" + text + "]";
}

std::string describe(const Node& node) {
  switch (node.kind) {
    case NodeKind::Param: return "the parameter %" + node.name;
    case NodeKind::Op: return node.op->name;
    case NodeKind::Call: return "a function call";
    case NodeKind::Tuple: return fmt::format("a tuple of {}", node.operands.size());
    case NodeKind::Field: return fmt::format("field {} of a tuple", node.field);
    case NodeKind::If: return "an if";
    case NodeKind::Loop: return "a loop";
    case NodeKind::Constant: break;
  }
  if (node.constant.defined() && node.constant.size() == 1) return scalarAttr(node.constant).str();
  return fmt::format("a constant {}", node.type);
}

/// A backtracking search. What is left to match is a list of goals on the call stack.
class Search {
 public:
  Search(const Function& fn, Value root, const MatchOptions& options, NearMiss* miss)
      : fn_(fn), root_(root), options_(options), miss_(miss) {}

  std::optional<Match> run(const Pattern& pattern) {
    const Goal goal{&*pattern, root_, nullptr, 0, nullptr};
    if (!solve(&goal, 0)) return std::nullopt;
    return std::move(match_);
  }

 private:
  struct Goal {
    const Pattern::Data* pattern;
    Value value;
    /// The node that has `value` as its operand number `operand`; null at the root.
    const Node* user;
    size_t operand;
    const Goal* next;
  };

  /// Matches `goal` and all that follow it. On failure the bindings are as before.
  bool solve(const Goal* goal, int depth) {
    if (!goal) return finish();
    if (depth > kMaxEdges) throw error(fn_[root_].loc, "a pattern may have at most {} parts", kMaxEdges);
    if (++steps_ > kMaxSteps) {
      if (miss_) *miss_ = {SIZE_MAX, fmt::format("the search gave up after {} steps", kMaxSteps)};
      return false;
    }
    for (const auto& [pattern, value] : visited_) {
      if (pattern != goal->pattern) continue;
      if (same(value, goal->value)) return solve(goal->next, depth + 1);
      return fail([&] { return fmt::format("{} is not the value that the pattern uses elsewhere", place(*goal)); });
    }

    const size_t visited = visited_.size(), names = match_.values.size(), variables = variables_.size();
    const size_t covered = covered_;
    visited_.emplace_back(goal->pattern, goal->value);
    if (bindName(*goal) && descend(*goal, depth + 1)) return true;
    visited_.resize(visited);
    match_.values.resize(names);
    variables_.resize(variables);
    covered_ = covered;
    return false;
  }

  bool descend(const Goal& goal, int depth) {
    const Pattern::Data& pattern = *goal.pattern;
    const Node& node = fn_[goal.value];
    switch (pattern.kind) {
      case Pattern::Kind::Wildcard: return solve(goal.next, depth);
      case Pattern::Kind::Constant:
        if (node.kind != NodeKind::Constant) return mismatch(goal, [] { return "a constant"; });
        return solve(goal.next, depth);
      case Pattern::Kind::Number:
        if (!matchNumber(pattern, node)) return mismatch(goal, [&] { return describe(pattern.number, variables()); });
        return solve(goal.next, depth);
      case Pattern::Kind::Either:
        return std::any_of(pattern.operands.begin(), pattern.operands.end(), [&](const Pattern& alternative) {
          const Goal chosen{&*alternative, goal.value, goal.user, goal.operand, goal.next};
          return solve(&chosen, depth);
        });
      case Pattern::Kind::Tuple:
        if (node.kind != NodeKind::Tuple || node.operands.size() != pattern.operands.size()) {
          return mismatch(goal, [&] { return fmt::format("a tuple of {}", pattern.operands.size()); });
        }
        break;
      case Pattern::Kind::Field:
        if (node.kind != NodeKind::Field || node.field != pattern.field) {
          return mismatch(goal, [&] { return fmt::format("field {} of a tuple", pattern.field); });
        }
        break;
      case Pattern::Kind::Op:
        if (!callsOp(node, pattern)) return mismatch(goal, [&] { return pattern.op; });
        break;
    }
    ++covered_;
    if (node.operands.size() != pattern.operands.size()) {
      return fail([&] {
        return fmt::format("{} has {} operands, not {}", pattern.op, node.operands.size(), pattern.operands.size());
      });
    }
    if (node.kind == NodeKind::Op && !matchAttrs(pattern, node)) return false;
    if (solveOperands(goal, false, depth)) return true;
    const bool swappable = node.kind == NodeKind::Op && node.op->commutative && node.operands.size() >= 2;
    return swappable && node.operands[0] != node.operands[1] && solveOperands(goal, true, depth);
  }

  bool solveOperands(const Goal& goal, bool swapped, int depth) {
    const Node& node = fn_[goal.value];
    std::vector<Goal> goals(node.operands.size());
    const Goal* next = goal.next;
    for (size_t i = goals.size(); i-- > 0;) {
      const size_t operand = swapped && i < 2 ? 1 - i : i;
      goals[i] = {&*goal.pattern->operands[i], node.operands[operand], &node, operand, next};
      next = &goals[i];
    }
    return solve(next, depth);
  }

  bool callsOp(const Node& node, const Pattern::Data& pattern) const {
    if (node.kind != NodeKind::Op || node.op->name != pattern.op) return false;
    if (pattern.userOp || node.op->builtin) return pattern.userOp != node.op->builtin;
    const std::span<const OpRef> meant = fn_.registry()->findBuiltin(pattern.op);
    return meant.empty() || !meant.front()->builtin;
  }

  bool same(Value a, Value b) const {
    if (a == b) return true;
    const Tensor &first = fn_[a].constant, &second = fn_[b].constant;
    return first.defined() && second.defined() && first.identical(second);
  }

  bool bindName(const Goal& goal) {
    const std::string& name = goal.pattern->name;
    if (name.empty()) return true;
    if (!match_.has(name)) {
      match_.values.emplace_back(name, goal.value);
      return true;
    }
    if (same(match_[name], goal.value)) return true;
    return fail([&] { return fmt::format("{} is not the value that %{} has elsewhere", place(goal), name); });
  }

  bool matchNumber(const Pattern::Data& pattern, const Node& node) {
    if (!node.constant.defined() || node.constant.size() != 1) return false;
    if (pattern.number.kind != AttrPattern::Kind::Exact) return matchAttr(pattern.number, scalarAttr(node.constant));
    return holdsNumber(node.constant, pattern.number.value, pattern.tolerance);
  }

  bool matchAttr(const AttrPattern& pattern, const Attr& value) {
    switch (pattern.kind) {
      case AttrPattern::Kind::Any: return true;
      case AttrPattern::Kind::Exact: return sameAttr(pattern.value, value);
      case AttrPattern::Kind::Variable:
        for (const auto& [name, bound] : variables_) {
          if (name == pattern.name) return sameAttr(bound, value);
        }
        variables_.emplace_back(pattern.name, value);
        return true;
      case AttrPattern::Kind::List: break;
    }
    if (!value.is<Attr::List>()) return pattern.items.size() == 1 && matchAttr(pattern.items.front(), value);
    return std::equal(pattern.items.begin(), pattern.items.end(), value.list().begin(), value.list().end(),
                      [&](const AttrPattern& item, const Attr& element) { return matchAttr(item, element); });
  }

  bool matchAttrs(const Pattern::Data& pattern, const Node& node) {
    for (const auto& entry : pattern.attrs) {
      const std::string& name = entry.first;
      const AttrPattern& wanted = entry.second;
      const Attr* actual = node.attrs.find(name);
      if (!actual) return fail([&] { return fmt::format("{} has no attribute {}", pattern.op, name); });
      if (wanted.kind == AttrPattern::Kind::Exact ? hasValue(node, name, wanted.value) : matchAttr(wanted, *actual)) {
        continue;
      }
      return fail([&] {
        return fmt::format("{} has {}={}, not {}", pattern.op, name, actual->str(), describe(wanted, variables()));
      });
    }
    if (!options_.defaultsOnly) return true;
    for (const AttrDef& def : node.op->attrs) {
      const bool written = std::any_of(pattern.attrs.begin(), pattern.attrs.end(),
                                       [&](const auto& entry) { return entry.first == def.name; });
      if (written || (def.fallback && hasValue(node, def.name, *def.fallback))) continue;
      return fail([&] {
        return fmt::format("{0} has {1}={2}, which the rewrite would drop; bind it, or write {1}=_", pattern.op,
                           def.name, node.attrs[def.name].str());
      });
    }
    return true;
  }

  /// All of the structure fits: asks the guards.
  bool finish() {
    if (covered_ == 0) return false;
    match_.function = &fn_;
    match_.root = root_;
    match_.variables = variables();
    match_.inner.clear();
    match_.constants.clear();
    for (const auto& [pattern, value] : visited_) {
      if (pattern->kind == Pattern::Kind::Constant || pattern->kind == Pattern::Kind::Number) {
        match_.constants.push_back(value);
      } else if (pattern->kind != Pattern::Kind::Wildcard && pattern->kind != Pattern::Kind::Either) {
        match_.inner.push_back(value);
      }
    }
    std::sort(match_.inner.begin(), match_.inner.end());
    match_.inner.erase(std::unique(match_.inner.begin(), match_.inner.end()), match_.inner.end());

    const Objection objection = askGuards();
    return !objection || fail([&] { return *objection; }, true);
  }

  Objection askGuards() {
    try {
      // Inner guards go first, so that an outer one may rely on them.
      for (auto it = visited_.rbegin(); it != visited_.rend(); ++it) {
        if (!it->first->guard) continue;
        if (Objection objection = it->first->guard(match_, it->second)) return objection;
      }
      return options_.accept ? options_.accept(match_) : std::nullopt;
    } catch (OpenExtent& open) {
      open.blame("the rule", fn_[root_].loc);
      return open.what();
    }
  }

  Attrs variables() const {
    Attrs attrs;
    for (const auto& [name, value] : variables_) attrs.set(name, value);
    return attrs;
  }

  static std::string place(const Goal& goal) {
    return goal.user ? fmt::format("operand {} of {}", goal.operand + 1, describe(*goal.user)) : "the result";
  }

  template <typename Wanted>
  bool mismatch(const Goal& goal, const Wanted& wanted) {
    return fail([&] { return fmt::format("{} is {}, not {}", place(goal), describe(fn_[goal.value]), wanted()); });
  }

  /// Keeps the reason if no attempt got as far. Always false.
  template <typename Reason>
  bool fail(const Reason& reason, bool complete = false) {
    const std::tuple progress(covered_, complete, visited_.size());
    if (miss_ && covered_ > 0 && steps_ <= kMaxSteps && progress > furthest_) {
      furthest_ = progress;
      *miss_ = {covered_, reason(), complete};
    }
    return false;
  }

  const Function& fn_;
  Value root_;
  const MatchOptions& options_;
  NearMiss* miss_;
  Match match_;
  std::vector<std::pair<const Pattern::Data*, Value>> visited_;
  std::vector<std::pair<std::string, Attr>> variables_;
  size_t covered_ = 0;
  std::tuple<size_t, bool, size_t> furthest_;
  int steps_ = 0;
};

}  // namespace

Attr scalarAttr(const Tensor& tensor) {
  if (tensor.dtype() == DType::Bool) return tensor.integer(0) != 0;
  if (!isFloat(tensor.dtype())) return tensor.integer(0);
  double value = tensor.real(0);
  if (tensor.dtype() != DType::F32) return value;
  const std::string text = fmt::format("{}", static_cast<float>(value));
  std::from_chars(text.data(), text.data() + text.size(), value);
  return static_cast<float>(value) == tensor.real(0) ? value : tensor.real(0);
}

std::optional<Match> matchAt(const Function& fn, Value root, const Pattern& pattern, const MatchOptions& options,
                             NearMiss* miss) {
  if (miss) *miss = {};
  return Search(fn, root, options, miss).run(pattern);
}

}  // namespace irc
