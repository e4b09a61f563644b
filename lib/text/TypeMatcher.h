#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "Statics.h"

namespace irc::text {

/// Matches written types against actual ones, and binds the variables in them.
class TypeMatcher {
 public:
  explicit TypeMatcher(Statics& statics) : statics_(statics) {}

  /// `written` must outlive the matcher.
  void add(const Syntax& written, const Type& actual) { pairs_.emplace_back(&written, actual); }
  /// The number of the first pair that does not fit, if any. Extents such as `2 * N` are solved for their variable.
  /// A name means the module's extent if the types fit that way, and is otherwise a variable.
  std::optional<size_t> solve();

 private:
  struct Equation {
    const Syntax* extent;
    Extent value;
    size_t pair;
  };

  bool fitsOuterNames();
  std::optional<size_t> firstMisfit();
  bool match(const Syntax& written, const Type& actual, size_t pair);
  bool matchShape(const Syntax& written, const Extents& actual, size_t pair);
  bool unify(const Syntax& name, const Attr& value);
  bool solveFor(const Syntax& extent, Extent value);

  Statics& statics_;
  std::vector<std::pair<const Syntax*, Type>> pairs_;
  std::vector<Equation> equations_;
};

}  // namespace irc::text
