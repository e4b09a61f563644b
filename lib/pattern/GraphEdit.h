#pragma once

#include <functional>
#include <map>
#include <optional>

#include "irc/ir/Builder.h"
#include "irc/ir/Rule.h"

namespace irc {

/// Collects replacements for values of one function, in any order, and applies them in one pass.
class GraphEdit {
 public:
  explicit GraphEdit(FunctionRef fn) : fn_(std::move(fn)) {}

  /// Plans to replace `old` by what `build` makes. Its builder holds the function under the same values, of which it
  /// may use those before `old`. If it throws `Error` or `OpenExtent`, or gives another type, nothing is planned and
  /// the reason returned.
  Objection replace(Value old, const std::function<Value(Builder&)>& build);

  /// The function with its replacements; the same one if there are none.
  FunctionRef finish() const;

 private:
  /// The nodes from `begin` up to `end` of the draft make `result`.
  struct Planned {
    uint32_t begin;
    uint32_t end;
    Value result;
  };

  FunctionRef fn_;
  std::optional<Builder> draft_;
  std::map<Value, Planned> planned_;
};

}  // namespace irc
