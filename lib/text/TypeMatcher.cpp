#include "TypeMatcher.h"

#include <string>

namespace irc::text {

std::optional<size_t> TypeMatcher::solve() {
  const NameStack<Attr>* outer = statics_.outer();
  if (outer == nullptr || outer->size() == 0) return firstMisfit();
  if (fitsOuterNames()) return std::nullopt;
  statics_.setOuter(nullptr);
  const std::optional<size_t> misfit = firstMisfit();
  statics_.setOuter(outer);
  return misfit;
}

bool TypeMatcher::fitsOuterNames() {
  const size_t before = statics_.size();
  bool fits = false;
  try {
    fits = !firstMisfit();
  } catch (const Error&) {
    fits = false;  // Arithmetic that fails on the module's extents may work on the variables' own values.
  } catch (const OpenExtent&) {
    fits = false;
  }
  if (!fits) {
    statics_.truncate(before);
    return false;
  }
  // A later type in this function must not take them for variables.
  for (const auto& pair : pairs_) {
    forEachNode(*pair.first, [&](const Syntax& node) {
      const Attr* value = node.form == Form::Name ? statics_.find(node.text) : nullptr;
      if (value != nullptr) statics_.bind(node.text, *value);
    });
  }
  return true;
}

std::optional<size_t> TypeMatcher::firstMisfit() {
  equations_.clear();
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const size_t before = statics_.size();
    if (match(*pairs_[pair].first, pairs_[pair].second, pair)) continue;
    statics_.truncate(before);  // What a type that does not fit has bound would only mislead in the message.
    return pair;
  }
  // Solving one equation may decide a variable of another.
  for (size_t known = SIZE_MAX; known != statics_.size();) {
    known = statics_.size();
    for (const Equation& equation : equations_) solveFor(*equation.extent, equation.value);
  }
  for (const Equation& equation : equations_) {
    if (!statics_.decides(*equation.extent) ||
        !statics_.demandEqual(statics_.evaluate(*equation.extent), equation.value, equation.extent->range)) {
      return equation.pair;
    }
  }
  return std::nullopt;
}

bool TypeMatcher::unify(const Syntax& name, const Attr& value) {
  if (parseDType(name.text)) return value == Attr(std::string(name.text));
  const Attr* earlier = statics_.find(name.text);
  if (earlier == nullptr) statics_.bind(name.text, value);
  return earlier == nullptr || statics_.demandEqual(*earlier, value, name.range);
}

bool TypeMatcher::match(const Syntax& written, const Type& actual, size_t pair) {
  if (written.form == Form::Tuple) {
    if (actual.isTensor() || actual.fields().size() != written.items.size()) return false;
    for (size_t i = 0; i < written.items.size(); ++i) {
      if (!match(written[i], actual.fields()[i], pair)) return false;
    }
    return true;
  }
  if (!actual.isTensor() || written.form == Form::Opaque) return false;
  if (written.form != Form::TensorType) return actual.rank() == 0 && unify(written, actual.dtype());
  return unify(written[1], actual.dtype()) && matchShape(written[0], actual.extents(), pair);
}

bool TypeMatcher::matchShape(const Syntax& written, const Extents& actual, size_t pair) {
  // A `B...` that has no value yet takes the extents that the others leave.
  const auto widthOf = [&](const Syntax& item, int64_t unbound) -> int64_t {
    if (item.form != Form::Spread) return 1;
    const Attr* value = statics_.find(item.text);
    return value != nullptr && value->is<Attr::List>() ? static_cast<int64_t>(value->list().size()) : unbound;
  };
  auto spare = static_cast<int64_t>(actual.size());
  for (const Syntax& item : written.items) spare -= widthOf(item, 0);
  if (spare < 0) return false;

  auto next = actual.begin();
  for (const Syntax& item : written.items) {
    const int64_t width = widthOf(item, spare);
    if (width > actual.end() - next) return false;
    if (item.form == Form::Spread) {
      if (!unify(item, Extents(next, next + width))) return false;
    } else if (item.form == Form::Name) {
      if (!unify(item, *next)) return false;
    } else if (item.form == Form::Integer) {
      if (!statics_.demandEqual(item.integer, *next, item.range)) return false;
    } else if (item.form != Form::Unknown) {
      equations_.push_back({&item, *next, pair});
    }
    next += width;
  }
  return next == actual.end();
}

/// Binds the one unknown in `extent` so that it comes to `value`.
bool TypeMatcher::solveFor(const Syntax& extent, Extent value) {
  if (statics_.decides(extent)) return false;
  if (extent.form == Form::Name)
    return statics_.demand(Condition::atMost(0, value), extent.range) && unify(extent, value);
  if (extent.form != Form::Infix) return false;

  // Undoes the steps from the last one, until the unknown is on a step's right or nothing but it is left.
  for (Syntax left = extent; left.items.size() > 1;) {
    const Syntax& step = extent[left.items.size() - 1];
    left.items.pop_back();
    const bool onRight = !statics_.decides(step);
    if (onRight && !statics_.decides(left)) return false;
    const Attr other = statics_.evaluate(onRight ? left : step[0]);
    if (!isWhole(other)) return false;
    const Extent known = other.extent();
    if (step.text == "+") {
      value -= known;
    } else if (step.text == "-") {
      value = onRight ? known - value : value + known;
    } else if (step.text == "*" && known.max() > 0 && known.min() >= 0) {
      // `firstMisfit` demands that the product is the value again.
      if (Condition::equal(floorMod(value, known), 0).neverHolds()) return false;
      value = floorDiv(value, known);
    } else if (step.text == "/" && !onRight) {
      value *= known;
    } else {
      return false;
    }
    const bool overflows = value == INT64_MAX || value == INT64_MIN;
    if (overflows) return false;
    if (onRight) return solveFor(step[0], value);
  }
  return solveFor(extent[0], value);
}

}  // namespace irc::text
