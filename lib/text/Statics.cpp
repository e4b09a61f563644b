#include "Statics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "Conditions.h"
#include "Spellings.h"
#include "StaticFunctions.h"

namespace irc::text {
namespace {

constexpr size_t kMaxComputedEntries = 100'000;
constexpr int kMaxListDepth = 64;

/// Takes `value` and all its entries out of `room`, and says whether that and `levels` were enough.
bool fitsInto(const Attr& value, size_t& room, int levels) {
  if (room == 0 || levels == 0) return false;
  --room;
  const auto fits = [&](const Attr& entry) { return fitsInto(entry, room, levels - 1); };
  return !value.is<Attr::List>() || std::all_of(value.list().begin(), value.list().end(), fits);
}

Error listTooLarge(const SourceLoc& loc) {
  return error(loc, "this list is past the limit of {} entries or {} levels", kMaxComputedEntries, kMaxListDepth);
}

bool isNumber(const Attr& value) { return value.is<int64_t>() || value.is<double>(); }

template <typename T>
std::optional<Attr> compare(std::string_view name, const T& a, const T& b) {
  if (name == "equal") return a == b;
  if (name == "not_equal") return a != b;
  if (name == "less") return a < b;
  if (name == "less_equal") return a <= b;
  if (name == "greater") return a > b;
  if (name == "greater_equal") return a >= b;
  return std::nullopt;
}

std::optional<Attr> foldReals(std::string_view name, double a, double b) {
  if (name == "add") return a + b;
  if (name == "subtract") return a - b;
  if (name == "multiply") return a * b;
  if (name == "divide") return a / b;
  if (name == "maximum") return a > b || std::isnan(a) ? a : b;
  if (name == "minimum") return a < b || std::isnan(a) ? a : b;
  return compare(name, a, b);
}

std::optional<Attr> foldUnary(std::string_view name, const Attr& a) {
  if (name == "logical_not" && a.is<bool>()) return !a.flag();
  if (name != "negative" && name != "abs") return std::nullopt;
  if (a.is<Extent>()) return name == "abs" ? maximum(a.extent(), -a.extent()) : -a.extent();
  if (a.is<double>()) return name == "abs" ? std::abs(a.real()) : -a.real();
  if (!a.is<int64_t>() || a.integer() == std::numeric_limits<int64_t>::min()) return std::nullopt;
  return name == "abs" ? std::abs(a.integer()) : -a.integer();
}

}  // namespace

std::string_view operatorOf(std::string_view symbol, size_t arity) {
  static constexpr std::pair<std::string_view, std::string_view> kOperators[] = {
      {"+", "add"},          {"-", "subtract"},    {"*", "multiply"},       {"/", "divide"},      {"<", "less"},
      {">", "greater"},      {"<=", "less_equal"}, {">=", "greater_equal"}, {"==", "equal"},      {"!=", "not_equal"},
      {"&&", "logical_and"}, {"||", "logical_or"}, {"!", "logical_not"},    {"<<", "left_shift"}, {">>", "right_shift"},
      {"&", "bitwise_and"},  {"|", "bitwise_or"},  {"^", "bitwise_xor"}};
  if (symbol == "-" && arity == 1) return "negative";
  for (const auto& [written, name] : kOperators) {
    if (symbol == written) return name;
  }
  return withoutBuiltinPrefix(symbol);
}

std::optional<Attr> Statics::fold(std::string_view name, std::span<const Attr> operands, Range where) const {
  const std::string_view op = operatorOf(name, operands.size());
  if (std::optional<Attr> value = applyStaticFunction(op, operands)) return value;
  if (operands.size() == 1) return foldUnary(op, operands[0]);
  if (operands.size() != 2) return std::nullopt;
  const Attr& a = operands[0];
  const Attr& b = operands[1];
  if (a.is<int64_t>() && b.is<int64_t>()) return foldIntegers(name == "/" ? name : op, a.integer(), b.integer(), where);
  if (a.isOpen() || b.isOpen()) {
    const bool bothWhole = isWhole(a) && isWhole(b);
    const std::optional<Attr> value =
        bothWhole ? foldExtents(name == "/" ? name : op, a.extent(), b.extent(), where) : std::nullopt;
    return value ? value : compareOpen(op, a, b);
  }
  if (isNumber(a) && isNumber(b)) return foldReals(op, a.real(), b.real());
  if (op == "equal" || op == "not_equal") return (a == b) == (op == "equal");
  if (!a.is<bool>() || !b.is<bool>()) return std::nullopt;
  if (op == "logical_and") return a.flag() && b.flag();
  if (op == "logical_or") return a.flag() || b.flag();
  return std::nullopt;
}

Error Statics::misfit(Range where, const std::string& message) const {
  if (call_ == nullptr) return error(tree_->loc(where), "{}", message);
  return call_->error("{}", message).note(tree_->loc(where), "in the definition");
}

std::optional<Attr> Statics::foldIntegers(std::string_view name, int64_t a, int64_t b, Range where) const {
  int64_t result = 0;
  bool overflows = false;
  if (name == "add") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "subtract") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "multiply") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (name == "left_shift" && b >= 0) {
    overflows = b > 62 || __builtin_mul_overflow(a, int64_t{1} << b, &result);
  } else if (name == "right_shift" && b >= 0) {
    result = a >> std::min<int64_t>(b, 63);
  } else if (name == "bitwise_and" || name == "bitwise_or" || name == "bitwise_xor") {
    result = name == "bitwise_and" ? a & b : name == "bitwise_or" ? a | b : a ^ b;
  } else if (name == "/" || name == "floor_divide" || name == "floor_mod") {
    if (b == 0) throw misfit(where, fmt::format("{} divides {} by 0", tree_->text(where), a));
    if (b == -1) return name == "floor_mod" ? Attr(0) : foldIntegers("subtract", 0, a, where);
    if (name == "/" && a % b != 0) {
      throw misfit(where,
                   fmt::format("{} must divide exactly, but {} is not a multiple of {}", tree_->text(where), a, b))
          .hint("where rounding down is meant, the definition says floor_divide(a, b)");
    }
    const bool roundedUp = a % b != 0 && (a < 0) != (b < 0);
    result = name == "floor_mod" ? a % b + (roundedUp ? b : 0) : a / b - roundedUp;
  } else if (name == "maximum" || name == "minimum") {
    result = name == "maximum" ? std::max(a, b) : std::min(a, b);
  } else {
    return compare(name, a, b);
  }
  if (overflows) throw misfit(where, fmt::format("{} overflows 64 bits with {} and {}", tree_->text(where), a, b));
  return result;
}

std::optional<Attr> Statics::foldExtents(std::string_view name, const Extent& a, const Extent& b, Range where) const {
  if (name == "add") return a + b;
  if (name == "subtract") return a - b;
  if (name == "multiply") return a * b;
  if (name == "minimum") return minimum(a, b);
  if (name == "maximum") return maximum(a, b);
  if (name == "left_shift" && !b.isOpen() && b >= 0 && b <= 62) return a * (int64_t{1} << b.value());
  if (name == "right_shift" && !b.isOpen() && b >= 0 && b <= 62) return floorDiv(a, int64_t{1} << b.value());
  if (name != "/" && name != "floor_divide" && name != "floor_mod") return std::nullopt;
  if (b == 0) throw misfit(where, fmt::format("{} divides {} by 0", tree_->text(where), a));
  if (b.isOpen() && call_ != nullptr) {
    const std::string message = fmt::format("{} divides by {}, which must be above 0", tree_->text(where), b);
    if (!demand(Condition::atMost(1, b), where, message)) throw OpenExtent(b);
  }
  if (name == "floor_mod") return floorMod(a, b);
  if (name == "/") {
    const std::string message =
        fmt::format("{} must divide exactly, but {} is not a multiple of {}", tree_->text(where), a, b);
    if (!demand(Condition::equal(floorMod(a, b), 0), where, message)) throw misfit(where, message);
  }
  return floorDiv(a, b);
}

std::optional<Attr> Statics::compareOpen(std::string_view name, const Attr& a, const Attr& b) const {
  const std::optional<Conditions> holds = a.is<double>() || b.is<double>() ? std::nullopt : comparison(name, a, b);
  if (!holds) return std::nullopt;
  if (std::ranges::all_of(*holds, [&](const Condition& each) { return isImplied(each); })) return true;
  const bool fails = std::ranges::any_of(*holds, &Condition::neverHolds) || isImplied(negation(*holds).front());
  return fails ? std::optional<Attr>(false) : std::nullopt;
}

bool Statics::isImplied(const Condition& condition) const {
  if (condition.alwaysHolds()) return true;
  const auto follows = [&](const Extent& gap) {
    return Condition::atMost(0, gap).alwaysHolds() || std::ranges::any_of(required_, [&](const Condition& fact) {
             const Extent known = fact.right() - fact.left();
             return Condition::atMost(known, gap).alwaysHolds() ||
                    (fact.isEquality() && Condition::atMost(-known, gap).alwaysHolds());
           });
  };
  const Extent gap = condition.right() - condition.left();
  return follows(gap) && (!condition.isEquality() || follows(-gap));
}

bool Statics::demand(const Condition& condition, Range where, std::string_view message) const {
  if (!condition.left().isOpen() && !condition.right().isOpen()) return condition.alwaysHolds();
  if (isImplied(condition)) return true;
  if (condition.neverHolds()) return false;
  if (!mayRequire_) throw OpenExtent(condition.right() - condition.left());
  call_->require(condition, "{}",
                 message.empty() ? fmt::format("{} needs {}", tree_->text(where), condition.str()) : message);
  required_.push_back(condition);
  return true;
}

bool Statics::demandEqual(const Attr& a, const Attr& b, Range where) const {
  if (!a.isOpen() && !b.isOpen()) return a == b;
  const Conditions all = *comparison("equal", a, b);
  return std::ranges::none_of(all, &Condition::neverHolds) &&
         std::ranges::all_of(all, [&](const Condition& each) { return demand(each, where); });
}

const Attr* Statics::find(std::string_view name) const {
  if (const Entry* entry = values_.find(name)) return &entry->value;
  return outer_ != nullptr ? outer_->find(name) : nullptr;
}

std::optional<size_t> Statics::pendingPlace(std::string_view name) const {
  const Entry* entry = values_.find(name);
  return entry != nullptr && entry->isPending ? std::optional(values_.placeOf(name)) : std::nullopt;
}

Attr Statics::mustFold(std::string_view name, std::span<const Attr> operands, Range where) const {
  if (std::optional<Attr> folded = fold(name, operands, where)) return *folded;
  if (const std::optional<Extent> open = firstOpen(operands)) throw OpenExtent(*open);
  std::string values;
  for (const Attr& operand : operands) values += (values.empty() ? "" : ", ") + operand.str();
  throw error(tree_->loc(where), "{}({}) cannot be worked out while compiling", operatorOf(name, operands.size()),
              values);
}

Attr Statics::evaluate(const Syntax& value) const {
  switch (value.form) {
    case Form::None:
    case Form::Opaque: return {};
    case Form::Bool: return value.integer != 0;
    case Form::Integer: return value.integer;
    case Form::Real: return value.real;
    case Form::String: return std::string(value.text);
    case Form::Unknown: return -1;
    case Form::Name: return evaluateName(value);
    case Form::Infix: return evaluateInfix(value, value.items.size());
    case Form::OpCall: return evaluateCall(value);
    case Form::Prefix: return mustFold(value.text, std::vector{evaluate(value[0])}, value.range);
    case Form::Tuple:
    case Form::List: return evaluateList(value);
    case Form::Listing: return evaluateListing(value);
    case Form::Subscript: {
      const Attr list = evaluate(value[0]);
      const Attr index = value.items.size() == 2 ? evaluate(value[1]) : Attr();
      const int64_t size = list.is<Attr::List>() ? static_cast<int64_t>(list.list().size()) : 0;
      if (index.is<Extent>()) throw OpenExtent(index.extent());
      if (!index.is<int64_t>() || index.integer() < -size || index.integer() >= size) {
        throw error(tree_->loc(value), "{} has no entry {}", list.str(), index.str());
      }
      return list.list()[index.integer() + (index.integer() < 0 ? size : 0)];
    }
    default: throw error(tree_->loc(value), "this must be known while compiling: a number, a string or a list of them");
  }
}

Attr Statics::evaluateList(const Syntax& written) const {
  // Only names can make a list larger than its text, as `let a = [a, a];` does each time.
  size_t room = std::max(kMaxComputedEntries, written.range.length);
  Attr::List list;
  for (const Syntax& item : written.items) {
    const bool spreads = item.form == Form::Spread;
    Attr value = spreads ? evaluateName(item) : evaluate(item);
    if (!fitsInto(value, room, kMaxListDepth)) throw listTooLarge(tree_->loc(written));
    if (!spreads) {
      list.push_back(std::move(value));
      continue;
    }
    if (!value.is<Attr::List>()) throw error(tree_->loc(item), "{} is {}, not a list", item.text, value.str());
    list.insert(list.end(), value.list().begin(), value.list().end());
  }
  return list;
}

Attr Statics::evaluateListing(const Syntax& listing) const {
  const Attr bound = evaluate(listing[1]);
  if (!isWhole(bound)) throw error(tree_->loc(listing[1]), "the bound is {}, not an integer", bound.str());
  const int64_t count = bound.integer();
  // Nested listings multiply their steps.
  const int64_t steps = count > 0 && count <= kMaxComputedEntries ? count * repeats_ : std::max<int64_t>(count, 0);
  if (steps > kMaxComputedEntries) throw listTooLarge(tree_->loc(listing));
  Statics inner = *this;
  inner.repeats_ = steps;
  size_t room = kMaxComputedEntries;
  Attr::List list;
  for (int64_t i = 0; i < count; ++i) {
    inner.truncate(size());
    inner.bind(listing.text, i);
    if (listing.items.size() > 2 && !inner.evaluateCondition(listing[2])) continue;
    list.push_back(inner.evaluate(listing[0]));
    if (!fitsInto(list.back(), room, kMaxListDepth)) throw listTooLarge(tree_->loc(listing));
  }
  return list;
}

bool Statics::evaluateCondition(const Syntax& test) const {
  const Attr condition = evaluate(test);
  if (!condition.is<bool>()) throw error(tree_->loc(test), "the condition is {}, not a bool", condition.str());
  return condition.flag();
}

Attr Statics::evaluateName(const Syntax& name) const {
  if (const Attr* value = find(name.text)) {
    if (value->is<Extent>() && pendingPlace(name.text)) throw OpenExtent(value->extent());
    return *value;
  }
  if (parseDType(name.text)) return std::string(name.text);
  if (name.text == "inf") return std::numeric_limits<double>::infinity();
  Error failure = error(tree_->loc(name), "{} is not defined", name.text);
  if (name.text == "true" || name.text == "false") throw std::move(failure).hint("write True or False");
  throw std::move(failure).hint(fmt::format("a string is written \"{0}\", and a tensor %{0}", name.text));
}

Attr Statics::evaluateInfix(const Syntax& infix, size_t count) const {
  Attr result = evaluate(infix[0]);
  for (const Syntax& step : std::span(infix.items).subspan(1, count - 1)) {
    if ((step.text == "&&" || step.text == "||") && result == Attr(step.text == "||")) continue;
    const Range soFar{infix[0].range.offset, step[0].range.end() - infix[0].range.offset};
    result = mustFold(step.text, std::vector{result, evaluate(step[0])}, soFar);
  }
  return result;
}

Attr Statics::evaluateCall(const Syntax& call) const {
  if (withoutBuiltinPrefix(call.text) == "where" && call.items.size() == 3) {
    return evaluate(call[evaluateCondition(call[0]) ? 1 : 2]);
  }
  std::vector<Attr> operands;
  for (const Syntax& item : call.items) operands.push_back(evaluate(item));
  return mustFold(call.text, operands, call.range);
}

Attrs Statics::evaluateAttrs(const Syntax& call) const {
  Attrs attrs;
  for (const Syntax& item : call.items) {
    if (item.form != Form::Attribute) continue;
    if (attrs.find(item.text)) throw error(tree_->loc(item), "the attribute {} is given twice", item.text);
    attrs.set(std::string(item.text), evaluate(item[0]));
  }
  return attrs;
}

DType Statics::evaluateDType(const Syntax& dtype) const {
  if (dtype.form == Form::Name && !decides(dtype)) {
    throw error(tree_->loc(dtype), "{} is not a dtype", dtype.text)
        .hint("the dtypes are bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32 and float64");
  }
  const Attr value = evaluate(dtype);
  if (const auto known = value.is<std::string>() ? parseDType(value.text()) : std::nullopt) return *known;
  throw error(tree_->loc(dtype), "{} is {}, not a dtype", tree_->text(dtype), value.str());
}

Extents Statics::evaluateExtents(const Syntax& item) const {
  if (item.form == Form::Unknown) throw error(tree_->loc(item), "this extent must be known");
  const Attr value = item.form == Form::Spread ? evaluateName(item) : evaluate(item);
  Extents extents;
  for (const Attr& extent : item.form == Form::Spread && value.is<Attr::List>() ? value.list() : Attr::List(1, value)) {
    // Only an operator answers for the sign. A function's types repeat what the operators in it have made sure of.
    const auto isNatural = [&] {
      return call_ != nullptr ? demand(Condition::atMost(0, extent.extent()), item.range) : extent.extent().max() >= 0;
    };
    if (!isWhole(extent) || !isNatural()) {
      const bool literal = item.form == Form::Integer || item.form == Form::Real;
      Error failure = misfit(item.range, fmt::format("an extent must be an integer that is not negative, but {} is {}",
                                                     literal ? "this" : tree_->text(item), value.str()));
      throw literal && value == Attr(-1) ? std::move(failure).hint("an unknown extent is written ?") : failure;
    }
    extents.push_back(extent.extent());
  }
  return extents;
}

Type Statics::evaluateType(const Syntax& type) const {
  if (type.form == Form::Opaque) throw error(tree_->loc(type), "functions cannot be passed or returned as values");
  if (type.form == Form::Tuple) {
    std::vector<Type> fields;
    for (const Syntax& field : type.items) fields.push_back(evaluateType(field));
    return Type::tuple(std::move(fields));
  }
  if (type.form != Form::TensorType) return {evaluateDType(type), {}};
  Extents shape;
  for (const Syntax& item : type[0].items) {
    const Extents extents = evaluateExtents(item);
    shape.insert(shape.end(), extents.begin(), extents.end());
  }
  return {evaluateDType(type[1]), std::move(shape)};
}

void Statics::checkWritten(const Syntax& type) const {
  if (type.form == Form::Tuple) {
    for (const Syntax& field : type.items) checkWritten(field);
  } else if (type.form == Form::TensorType) {
    evaluateDType(type[1]);
    for (const Syntax& extent : type[0].items) {
      if (decides(extent)) evaluateExtents(extent);
    }
  } else if (type) {
    evaluateType(type);
  }
}

bool Statics::decides(const Syntax& syntax) const {
  bool decided = true;
  forEachNode(syntax, [&](const Syntax& node) {
    if (node.form == Form::Unknown) decided = false;
    if ((node.form == Form::Name || node.form == Form::Spread) && !find(node.text) && !parseDType(node.text)) {
      decided = false;
    }
  });
  return decided;
}

std::string Statics::describe(const Syntax& syntax) const {
  std::string text;
  std::vector<std::string_view> seen;
  forEachNode(syntax, [&](const Syntax& node) {
    const Entry* entry = node.form == Form::Name || node.form == Form::Spread ? values_.find(node.text) : nullptr;
    const Attr* value = entry != nullptr && entry->value.str() != node.text ? &entry->value : nullptr;
    if (value == nullptr || std::find(seen.begin(), seen.end(), node.text) != seen.end()) return;
    seen.push_back(node.text);
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", node.text,
                        value->is<std::string>() && parseDType(value->text()) ? value->text() : value->str());
  });
  return text;
}

std::string Statics::describeType(const Syntax& type) const {
  const std::string values = describe(type);
  return fmt::format("{}{}{}", tree_->text(type), values.empty() ? "" : " with ", values);
}

}  // namespace irc::text
