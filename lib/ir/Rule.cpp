#include "irc/ir/Rule.h"

#include <algorithm>

#include "irc/ir/Builder.h"

namespace irc {

bool Match::has(std::string_view name) const {
  return std::any_of(values.begin(), values.end(), [&](const auto& entry) { return entry.first == name; });
}

Value Match::operator[](std::string_view name) const {
  for (const auto& [key, value] : values) {
    if (key == name) return value;
  }
  throw error((*function)[root].loc, "%{} has no value in this match", name);
}

AttrPattern AttrPattern::variable(std::string name) {
  AttrPattern pattern;
  pattern.kind = Kind::Variable;
  pattern.name = std::move(name);
  return pattern;
}

AttrPattern AttrPattern::list(std::vector<AttrPattern> items) {
  AttrPattern pattern;
  pattern.kind = Kind::List;
  pattern.items = std::move(items);
  return pattern;
}

Pattern::Pattern(Data data) {
  for (const Pattern& operand : data.operands) depth_ = std::max(depth_, operand.depth_ + 1);
  if (depth_ > kMaxDepth) throw error({}, "a pattern may be at most {} levels deep", kMaxDepth);
  data_ = std::make_shared<const Data>(std::move(data));
}

Pattern Pattern::any(std::string name) { return Pattern({.kind = Kind::Wildcard, .name = std::move(name)}); }

Pattern Pattern::constant(std::string name) { return Pattern({.kind = Kind::Constant, .name = std::move(name)}); }

Pattern Pattern::number(AttrPattern value, double tolerance) {
  return Pattern({.kind = Kind::Number, .number = std::move(value), .tolerance = tolerance});
}

Pattern Pattern::call(std::string op, std::vector<Pattern> operands, AttrPatterns attrs) {
  return Pattern({.kind = Kind::Op, .operands = std::move(operands), .op = std::move(op), .attrs = std::move(attrs)});
}

Pattern Pattern::optional(std::string op, std::vector<Pattern> operands, AttrPatterns attrs) {
  if (operands.empty()) throw error({}, "{} cannot be optional: it has no operand to stand in its place", op);
  const Pattern first = operands.front();
  return call(std::move(op), std::move(operands), std::move(attrs)) | first;
}

Pattern Pattern::tuple(std::vector<Pattern> fields) {
  return Pattern({.kind = Kind::Tuple, .operands = std::move(fields)});
}

Pattern Pattern::field(int index) const { return Pattern({.kind = Kind::Field, .operands = {*this}, .field = index}); }

Pattern Pattern::operator|(const Pattern& other) const {
  return Pattern({.kind = Kind::Either, .operands = {*this, other}});
}

// A name or a guard goes on a choice of one around the pattern. A changed copy would no longer be shared.
Pattern Pattern::named(std::string name) const {
  return Pattern({.kind = Kind::Either, .operands = {*this}, .name = std::move(name)});
}

Pattern Pattern::where(Guard guard) const {
  return Pattern({.kind = Kind::Either, .operands = {*this}, .guard = std::move(guard)});
}

Pattern Pattern::ofType(const Type& type) const {
  return where([type](const Match& match, Value value) -> Objection {
    const Type& actual = (*match.function)[value].type;
    if (actual == type) return std::nullopt;
    return fmt::format("a value has type {}, not {}", actual, type);
  });
}

Pattern Pattern::ofDType(DType dtype) const {
  return where([dtype](const Match& match, Value value) -> Objection {
    const Type& actual = (*match.function)[value].type;
    if (actual.isTensor() && actual.dtype() == dtype) return std::nullopt;
    return fmt::format("a value has type {}, not a tensor of {}", actual, dtype);
  });
}

RuleRef Rule::composite(std::string name, Pattern pattern) {
  return std::make_shared<const Rule>(Rule{Kind::Composite, std::move(name), std::move(pattern)});
}

RuleRef Rule::rewrite(std::string name, Pattern pattern, Replacement replace) {
  return std::make_shared<const Rule>(Rule{Kind::Rewrite, std::move(name), std::move(pattern), std::move(replace)});
}

RuleRef Rule::raising(OpRef op, Pattern spelling) {
  if (!op->expand) throw error(op->loc, "{} cannot be raised: its body is not a graph", op->name);
  Replacement call = [op](Builder& b, const Match& match) {
    Values operands;
    for (const std::string& input : op->inputs) operands.push_back(match[input.substr(0, input.find("..."))]);
    Attrs attrs;
    for (const AttrDef& attr : op->attrs) {
      if (const Attr* value = match.variables.find(attr.name)) attrs.set(attr.name, *value);
    }
    return b.call({&op, 1}, std::move(operands), attrs);
  };
  Rule rule{Kind::Raise, op->name, std::move(spelling), std::move(call)};
  rule.loc = op->loc;
  rule.raises = std::move(op);
  return std::make_shared<const Rule>(std::move(rule));
}

}  // namespace irc
