#pragma once

#include <functional>
#include <optional>
#include <string>

#include "irc/ir/Rule.h"

namespace irc {

struct MatchOptions {
  /// An attribute that the pattern leaves out must have its default.
  bool defaultsOnly = false;
  /// Has the last word on each way in which the pattern fits. The first that it accepts is the match.
  std::function<Objection(const Match&)> accept;
};

/// How far the best attempt got, and what stopped it.
struct NearMiss {
  /// How many nodes had matched; 0 if not even the root's operator did.
  size_t matched = 0;
  std::string reason;
  /// All the structure fitted, and a guard refused.
  bool complete = false;
};

/// A tensor of one element as an attribute. A float32 becomes the shortest decimal that gives it back: 0.1, not
/// 0.10000000149011612.
Attr scalarAttr(const Tensor& tensor);

/// Matches `pattern` with its root at `root`. Alternatives are tried in order, and commutative operators both ways.
/// A match covers at least one node. On failure `miss`, unless null, says why.
std::optional<Match> matchAt(const Function& fn, Value root, const Pattern& pattern, const MatchOptions& options = {},
                             NearMiss* miss = nullptr);

}  // namespace irc
