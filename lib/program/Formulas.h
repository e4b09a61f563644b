#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "irc/support/Extent.h"
#include "runtime/Formula.h"

namespace irc::program {

using runtime::Quantity;

/// Builds the table of formulas that the runtime evaluates for each call. Each is there once, and numbers are folded,
/// so a model of fixed extents has none.
class Formulas {
 public:
  using Op = runtime::Formula::Op;
  /// Values that launches set.
  using LateSources = std::set<Quantity>;

  /// The next open extent of the inputs. These must come before all else.
  Quantity given(int64_t typical);
  /// A value that launches set, and that is `initial` until then.
  Quantity late(int64_t initial, int64_t typical);
  void define(const std::string& name, Quantity value);
  const std::map<std::string, Quantity>& names() const { return names_; }

  /// Throws `OpenExtent` for a name that is not defined.
  Quantity of(const Extent& extent);
  Quantity apply(Op op, Quantity a, Quantity b);
  /// The same value, with a place in the table even if it is a number.
  Quantity stored(Quantity quantity);

  int64_t typical(Quantity quantity) const { return runtime::isNumber(quantity) ? quantity : typical_[~quantity]; }
  const LateSources& lateSources(Quantity quantity) const;
  const std::vector<runtime::Formula>& table() const { return table_; }

 private:
  Quantity number(int64_t value) { return value >= 0 ? value : constant(value); }
  Quantity constant(int64_t value);
  Quantity append(Op op, Quantity a, Quantity b, int64_t typical, LateSources sources);

  std::vector<runtime::Formula> table_;
  std::vector<int64_t> typical_;
  std::vector<LateSources> lateSources_;
  std::map<std::string, Quantity> names_;
  std::unordered_map<std::string, Quantity> byText_;
  std::map<std::tuple<Op, Quantity, Quantity>, Quantity> byOperands_;
};

}  // namespace irc::program
