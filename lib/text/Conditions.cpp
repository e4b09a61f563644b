#include "Conditions.h"

#include <algorithm>
#include <utility>

#include "GraphReader.h"

namespace irc::text {
namespace {

Conditions truth(bool holds) { return holds ? Conditions() : Conditions{Condition::atMost(1, 0)}; }

void append(Conditions& conditions, const Conditions& more) {
  conditions.insert(conditions.end(), more.begin(), more.end());
}

Conditions equality(const Attr& a, const Attr& b) {
  if (!a.isOpen() && !b.isOpen()) return truth(a == b);
  if (isWhole(a) && isWhole(b)) return {Condition::equal(a.extent(), b.extent())};
  if (a.is<double>() || b.is<double>()) throw OpenExtent(*firstOpen(std::vector{a, b}));
  if (!a.is<Attr::List>() || !b.is<Attr::List>() || a.list().size() != b.list().size()) return truth(false);
  Conditions all;
  for (size_t i = 0; i < a.list().size(); ++i) append(all, equality(a.list()[i], b.list()[i]));
  return all;
}

bool isLogical(const Syntax& step) { return step.text == "&&" || step.text == "||"; }

/// Of the first `count` items of an Infix, among which is no `&&` or `||`.
Conditions conditionsOfHead(const Syntax& infix, size_t count, const Statics& statics) {
  if (count == 1) return conditionsOf(infix[0], statics);
  const Syntax& step = infix[count - 1];
  const Attr both[] = {statics.evaluateInfix(infix, count - 1), statics.evaluate(step[0])};
  if (firstOpen(both)) {
    if (auto conditions = comparison(operatorOf(step.text, 2), both[0], both[1])) return std::move(*conditions);
  }
  const Attr value = statics.evaluateInfix(infix, count);
  if (!value.is<bool>()) throw error(statics.tree().loc(infix), "a requirement must be a bool, not {}", value.str());
  return truth(value.flag());
}

Conditions conditionsOfInfix(const Syntax& infix, const Statics& statics) {
  // Tighter operators come first among the steps.
  const auto logic = std::find_if(infix.items.begin() + 1, infix.items.end(), isLogical);
  Conditions all = conditionsOfHead(infix, logic - infix.items.begin(), statics);
  for (const Syntax& step : std::span(logic, infix.items.end())) {
    const bool isFalse = std::ranges::any_of(all, &Condition::neverHolds);
    if (step.text == "&&") {
      if (!isFalse) append(all, conditionsOf(step[0], statics));
    } else if (!std::ranges::all_of(all, &Condition::alwaysHolds)) {
      Conditions other = conditionsOf(step[0], statics);
      all = isFalse ? std::move(other) : Conditions{Condition::atMost(0, maximum(marginOf(all), marginOf(other)))};
    }
  }
  return all;
}

}  // namespace

std::optional<Conditions> comparison(std::string_view op, const Attr& a, const Attr& b) {
  if (op == "equal") return equality(a, b);
  if (op == "not_equal") return negation(equality(a, b));
  if (!isWhole(a) || !isWhole(b)) return std::nullopt;
  if (op == "less") return Conditions{Condition::atMost(a.extent() + 1, b.extent())};
  if (op == "less_equal") return Conditions{Condition::atMost(a.extent(), b.extent())};
  if (op == "greater") return Conditions{Condition::atMost(b.extent() + 1, a.extent())};
  if (op == "greater_equal") return Conditions{Condition::atMost(b.extent(), a.extent())};
  return std::nullopt;
}

Conditions negation(const Conditions& conditions) { return {Condition::atMost(marginOf(conditions), -1)}; }

Extent marginOf(const Conditions& conditions) {
  std::optional<Extent> least;
  for (const Condition& each : conditions) {
    if (each.alwaysHolds()) continue;
    const Extent gap = each.right() - each.left();
    const Extent margin = each.isEquality() ? minimum(gap, -gap) : gap;
    least = least ? minimum(*least, margin) : margin;
  }
  return least.value_or(0);
}

Conditions conditionsOf(const Syntax& test, const Statics& statics) {
  const Descent deeper(statics.tree(), test);
  if (test.form == Form::Infix) return conditionsOfInfix(test, statics);
  if (test.form == Form::Prefix && test.text == "!") return negation(conditionsOf(test[0], statics));
  const Attr value = statics.evaluate(test);
  if (!value.is<bool>()) throw error(statics.tree().loc(test), "a requirement must be a bool, not {}", value.str());
  return truth(value.flag());
}

std::optional<Extent> firstOpen(std::span<const Attr> values) {
  const auto found = std::ranges::find_if(values, &Attr::isOpen);
  if (found == values.end()) return std::nullopt;
  return found->is<Extent>() ? found->extent() : firstOpen(found->list());
}

}  // namespace irc::text
