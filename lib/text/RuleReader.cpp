#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "Definition.h"
#include "Parser.h"
#include "Spellings.h"
#include "TypeMatcher.h"
#include "ir/Signature.h"
#include "irc/ir/Rule.h"

namespace irc::text {

void Parser::parseRule() {
  RuleSyntax& rule = tree_.rules.emplace_back();
  OpSyntax& pattern = rule.pattern;
  const Token keyword = in_.take();
  const Token name = in_.at(TokenKind::String) ? in_.take() : in_.expect(TokenKind::Word, "a name");
  pattern.name = in_.contents(name);
  pattern.range = name.range();
  pattern.inRule = true;

  Names outer = std::exchange(numbered_, {});
  inOp_ = true;
  openScope();
  in_.expect("(");
  parseList(")", [&] {
    checkCount(pattern.operands.size() + pattern.attrs.size(), "parameters");
    parseRuleParam(rule);
  });
  rule.replacement = pattern;
  in_.expect("{");
  parseRequirements(pattern);
  openScope();
  inPattern_ = true;
  pattern.body = parseBlock();
  inPattern_ = false;
  closeScope();
  in_.expect("}");
  if (keyword.text == "rewrite") {
    numbered_.clear();
    in_.expect("=>");
    rule.replacement.body = parseBraced();
  } else if (in_.at("=>")) {
    throw error(in_.loc(in_.peek()), "a pattern has no replacement").hint("start the definition with rewrite");
  }
  closeScope();
  inOp_ = false;
  numbered_ = std::move(outer);
  pattern.whole = in_.since(keyword.offset);
}

void Parser::parseRuleParam(RuleSyntax& rule) {
  if (!in_.at(TokenKind::Local)) return parseOpParam(rule.pattern);
  Binding* param = parseParam();
  if (param->type.form == Form::Name && param->type.text == "const") {
    rule.constants.push_back(param);
    param->type = in_.at(",") || in_.at(")") ? Syntax() : parseType();
  }
  rule.pattern.operands.push_back(param);
}

namespace {

using NameSet = std::set<std::string>;

std::string keyOf(const Binding& binding) { return fmt::format("%{}", binding.name); }

/// Turns the body of a rule's left side into a pattern, or that of a raisable operator into a loose one: there,
/// whatever is computed while compiling matches anything, and `raise` compares the expansion afterwards.
class PatternReader {
 public:
  struct Part {
    /// Nothing for a number that depends on the call.
    std::optional<Pattern> pattern;
    bool isNumber = false;
    /// The wildcards, with their `%`, and the variables that have a value in every alternative.
    NameSet bound;
  };

  PatternReader(const SyntaxTree& tree, const OpSyntax& op, const Registry& registry, bool dropsNothing)
      : tree_(tree), op_(op), registry_(registry), dropsNothing_(dropsNothing), literals_(tree) {}

  Part read(std::span<const Binding* const> constants) {
    for (const Binding* operand : op_.operands) {
      const bool constant = std::find(constants.begin(), constants.end(), operand) != constants.end();
      const std::string name(operand->name);
      parts_[operand] = {constant ? Pattern::constant(name) : Pattern::any(name), false, {keyOf(*operand)}};
      if (operand->type && !isAuto(operand->type)) typed.emplace_back(name, operand);
    }
    try {
      Part result = part(op_.body);
      const Pattern root = patternOf(result);
      if (root->kind == Pattern::Kind::Op || !root->operands.empty()) return result;
    } catch (const Error& failure) {
      if (failure.diagnostic().loc) throw;
      throw error(tree_.loc(op_.range), "{}: {}", op_.name, failure.diagnostic().message);
    }
    throw error(tree_.loc(op_.body), "{}: there is no operator here to look for", op_.name);
  }

  /// The values with a written type, by their name in the pattern.
  std::vector<std::pair<std::string, const Binding*>> typed;
  /// As in `Part::bound`, but in any alternative.
  NameSet used;

 private:
  Part part(const Syntax& syntax) {
    const Descent deeper(tree_, syntax);
    switch (syntax.form) {
      case Form::Local: used.insert(keyOf(*syntax.binding)); return parts_.at(syntax.binding);
      case Form::Unknown: return {Pattern::any()};
      case Form::Bind: return bind(*syntax.binding);
      case Form::Block: {
        Part last;
        for (const Syntax& item : syntax.items) last = part(item);
        return last;
      }
      case Form::Tuple: return combine(syntax.items, {.kind = Pattern::Kind::Tuple});
      case Form::Field:
        return combine(syntax.items, {.kind = Pattern::Kind::Field, .field = static_cast<int>(syntax.integer)});
      case Form::Infix: {
        Part result = part(syntax[0]);
        for (const Syntax& step : std::span(syntax.items).subspan(1)) {
          result = step.text == "|" ? either(result, part(step[0])) : call(step, {result, part(step[0])});
        }
        return result;
      }
      case Form::Prefix: return call(syntax, {part(syntax[0])});
      case Form::OpCall: {
        if (syntax.text == "const") break;
        std::vector<Part> operands;
        for (const Syntax& item : syntax.items) {
          if (item.form != Form::Attribute) operands.push_back(part(item));
        }
        return call(syntax, operands);
      }
      case Form::Bool:
      case Form::Integer:
      case Form::Real:
      case Form::Name: {
        Part number{.isNumber = true};
        const AttrPattern value = attrPattern(syntax, number.bound);
        if (value.kind != AttrPattern::Kind::Any) number.pattern = Pattern::number(value);
        return number;
      }
      case Form::If:
        if (!op_.inRule) return either(part(syntax[1]), part(syntax[2]));
        break;
      default: break;
    }
    if (!op_.inRule) return {.isNumber = true};
    throw error(tree_.loc(syntax), "{}: this cannot be part of a pattern", op_.name)
        .hint("a pattern holds operators, tuples, fields, numbers and its parameters");
  }

  Part bind(const Binding& binding) {
    Part result = part(binding.value);
    if (binding.type && op_.inRule) {
      typed.emplace_back(fmt::format("{}@{}", binding.name, binding.range.offset), &binding);
      result.pattern = patternOf(result).named(typed.back().first);
    }
    return parts_[&binding] = result;
  }

  static Pattern patternOf(const Part& part) { return part.pattern.value_or(Pattern::any()); }

  static Part either(const Part& first, const Part& second) {
    Part result{patternOf(first) | patternOf(second), first.isNumber && second.isNumber, first.bound};
    std::erase_if(result.bound, [&](const std::string& name) { return !second.bound.contains(name); });
    return result;
  }

  static Part combine(const std::vector<Part>& operands, Pattern::Data data, NameSet bound) {
    for (const Part& operand : operands) {
      data.operands.push_back(patternOf(operand));
      bound.insert(operand.bound.begin(), operand.bound.end());
    }
    return {Pattern(std::move(data)), false, std::move(bound)};
  }

  Part combine(const std::vector<Syntax>& items, Pattern::Data data) {
    std::vector<Part> operands;
    for (const Syntax& item : items) operands.push_back(part(item));
    return combine(operands, std::move(data), {});
  }

  /// `where` is an OpCall, a Step or a Prefix.
  Part call(const Syntax& where, const std::vector<Part>& operands) {
    const bool named = where.form == Form::OpCall;
    const bool onNumbers = std::all_of(operands.begin(), operands.end(), [](const Part& p) { return p.isNumber; });
    if (onNumbers && !op_.inRule) return {.isNumber = true};
    const std::span<const OpRef> overloads =
        named ? lookUp(registry_, where.text) : registry_.findBuiltin(operatorOf(where.text, operands.size()));
    if (overloads.empty()) throw registry_.unknown(where.text, tree_.loc(where));
    const OpDef& op = *overloads.front();

    Pattern::Data data{.kind = Pattern::Kind::Op, .op = op.name, .userOp = !op.builtin};
    NameSet bound;
    for (const Syntax& item : where.items) {
      if (item.form == Form::Attribute) data.attrs.emplace_back(item.text, attrPattern(item[0], bound));
    }
    for (const AttrDef& attr : op.attrs) {
      const auto writes = [&](const auto& entry) { return entry.first == attr.name; };
      if (!dropsNothing_ || overloads.size() > 1 || attr.fallback) continue;
      if (std::any_of(data.attrs.begin(), data.attrs.end(), writes)) continue;
      throw error(tree_.loc(where), "{}: {} has no default for {}, which a rewrite cannot leave out", op_.name, op.name,
                  attr.name)
          .hint(fmt::format("give it a value, bind it to a parameter, or write {}=_ to drop it", attr.name));
    }
    Part result = combine(operands, std::move(data), std::move(bound));
    if (!named || where.integer == 0) return result;
    if (operands.empty()) throw error(tree_.loc(where), "{} cannot be optional: it has no operand", op.name);
    return either(result, operands.front());
  }

  AttrPattern attrPattern(const Syntax& value, NameSet& bound) {
    const auto isIt = [&](const AttrSyntax& attr) { return attr.name == value.text; };
    if (value.form == Form::Unknown) return {};
    if (value.form == Form::Name && std::any_of(op_.attrs.begin(), op_.attrs.end(), isIt)) {
      used.emplace(value.text);
      return AttrPattern::variable(*bound.emplace(value.text).first);
    }
    if (literals_.decides(value) || (value.form == Form::Name && value.text == "inf")) return literals_.evaluate(value);
    const auto isSpread = [](const Syntax& item) { return item.form == Form::Spread; };
    if (value.form == Form::List && std::none_of(value.items.begin(), value.items.end(), isSpread)) {
      std::vector<AttrPattern> items;
      for (const Syntax& item : value.items) items.push_back(attrPattern(item, bound));
      return AttrPattern::list(std::move(items));
    }
    if (!op_.inRule) return {};
    throw error(tree_.loc(value), "{}: a pattern cannot compute with its variables", op_.name)
        .hint(
            fmt::format("bind this to a parameter n, and start the pattern with: require n == {};", tree_.text(value)));
  }

  const SyntaxTree& tree_;
  const OpSyntax& op_;
  const Registry& registry_;
  bool dropsNothing_;
  Statics literals_;
  std::map<const Binding*, Part> parts_;
};

/// What a rule in text does with a match.
struct TextRule {
  std::shared_ptr<const SyntaxTree> tree;
  const RuleSyntax* syntax;
  std::shared_ptr<const OpScope> scope;
  std::vector<std::pair<std::string, const Binding*>> typed;

  /// Gives the variables their values, and checks the types and the requirements.
  Objection bind(const Match& match, Statics& statics) const {
    statics.bind("inf", std::numeric_limits<double>::infinity());  // Or `decides` would take it for a variable.
    for (const AttrSyntax& attr : syntax->pattern.attrs) {
      const Attr* value = match.variables.find(attr.name);
      if (!value && attr.fallback) statics.bind(attr.name, statics.evaluate(attr.fallback));
      if (!value) continue;
      std::optional<Attr> converted = value->isNone() ? *value : normalisedAttr(attr.kind, *value);
      if (!converted && value->is<Attr::List>() && value->list().size() == 1) {
        converted = normalisedAttr(attr.kind, value->list().front());
      }
      if (!converted) return fmt::format("{} is {}, which is not of the kind declared", attr.name, value->str());
      statics.bind(attr.name, *converted);
    }
    TypeMatcher types(statics);
    std::vector<std::pair<std::string, const Binding*>> present = typed;
    std::erase_if(present, [&](const auto& entry) { return !match.has(entry.first); });
    for (const auto& [name, binding] : present) types.add(binding->type, match.type(name));
    if (const std::optional<size_t> misfit = types.solve()) {
      const auto& [name, binding] = present[*misfit];
      return fmt::format("%{} is {}, which does not fit {}", binding->name, match.type(name),
                         statics.describeType(binding->type));
    }
    for (const Syntax& requirement : syntax->pattern.requirements) {
      // Nothing is required of an alternative that was not taken.
      Objection objection = statics.decides(requirement) ? unmetRequirement(requirement, statics) : std::nullopt;
      if (objection) return objection;
    }
    return std::nullopt;
  }

  Objection guard(const Match& match) const {
    Statics statics(*tree);
    try {
      return bind(match, statics);
    } catch (const Error& failure) {
      return failure.diagnostic().message;
    } catch (const OpenExtent& open) {
      return fmt::format("it holds only for some values of '{}'", fmt::join(open.names(), "' and '"));
    }
  }

  Value replace(Builder& builder, const Match& match) const {
    Statics statics(*tree);
    bind(match, statics);
    Values operands;
    for (const Binding* operand : syntax->pattern.operands) {
      operands.push_back(match.has(operand->name) ? match[operand->name] : Value());
    }
    return readGraphBody({tree, &syntax->replacement, scope}, builder, statics, operands,
                         (*match.function)[match.root].type);
  }
};

/// Throws `Error` if the replacement uses what some alternative leaves without a value.
void checkReplacement(const SyntaxTree& tree, const OpSyntax& replacement, const NameSet& bound) {
  NameSet missing;
  for (const Binding* operand : replacement.operands) {
    if (!bound.contains(keyOf(*operand))) missing.insert(keyOf(*operand));
  }
  for (const AttrSyntax& attr : replacement.attrs) {
    if (!attr.fallback && !bound.contains(std::string(attr.name))) missing.emplace(attr.name);
  }
  forEachNode(replacement.body, [&](const Syntax& node) {
    if (node.form == Form::Compute) {
      throw error(tree.loc(node), "{}: a replacement is a graph", replacement.name).hint("put the compute in an op");
    }
    const bool isParam = node.form == Form::Local && !node.binding->value;
    const std::string name = isParam ? keyOf(*node.binding) : std::string(node.form == Form::Name ? node.text : "");
    if (!missing.contains(name)) return;
    throw error(tree.loc(node), "{}: {} has no value in some of the pattern's alternatives", replacement.name, name)
        .hint("write a rewrite for each case");
  });
}

RuleRef readRule(const std::shared_ptr<const SyntaxTree>& tree, const RuleSyntax& syntax, const RegistryRef& registry) {
  const OpSyntax& left = syntax.pattern;
  const bool isRewrite = static_cast<bool>(syntax.replacement.body);
  const SourceLoc loc = tree->loc(left.range);
  if (!isRewrite && (left.name.empty() || left.name.front() == '.')) {
    throw error(loc, "a pattern's name starts with its back end").hint("for example \"dnnl.dense_relu\"");
  }
  checkDefinitions(*tree, std::vector{&left, &syntax.replacement}, *registry);
  PatternReader reader(*tree, left, *registry, isRewrite);
  const PatternReader::Part part = reader.read(syntax.constants);
  for (const Binding* operand : left.operands) {
    if (reader.used.contains(keyOf(*operand))) continue;
    throw error(tree->loc(operand->range), "{}: %{} is not used in the pattern", left.name, operand->name);
  }
  for (const AttrSyntax& attr : left.attrs) {
    if (attr.fallback || reader.used.contains(std::string(attr.name))) continue;
    throw error(tree->loc(attr.range), "{}: {} is not used in the pattern", left.name, attr.name);
  }
  checkReplacement(*tree, syntax.replacement, part.bound);

  const auto text =
      std::make_shared<const TextRule>(TextRule{tree, &syntax, std::make_shared<OpScope>(registry), reader.typed});
  Rule rule{isRewrite ? Rule::Kind::Rewrite : Rule::Kind::Composite, left.name,
            part.pattern->where([text](const Match& match, Value) { return text->guard(match); })};
  if (isRewrite) rule.replace = [text](Builder& builder, const Match& match) { return text->replace(builder, match); };
  rule.loc = loc;
  rule.knownOps = registry->userOps().size();
  rule.text = withoutCarriageReturns(tree->text(left.whole));
  return std::make_shared<const Rule>(std::move(rule));
}

}  // namespace

std::vector<RuleRef> readRules(const std::shared_ptr<const SyntaxTree>& tree, const RegistryRef& registry) {
  std::vector<RuleRef> rules;
  for (const RuleSyntax& rule : tree->rules) rules.push_back(readRule(tree, rule, registry));
  for (const OpSyntax& syntax : tree->ops) {
    if (!syntax.raisable) continue;
    for (const OpRef& op : registry->find(syntax.name)) {
      // A library that has brought this very definition has brought its rule too.
      if (op->loc.source != tree->source || op->loc.offset != syntax.range.offset) continue;
      rules.push_back(Rule::raising(op, *PatternReader(*tree, syntax, *registry, false).read({}).pattern));
    }
  }
  return rules;
}

}  // namespace irc::text
