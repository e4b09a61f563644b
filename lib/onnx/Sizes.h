#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "Evaluator.h"
#include "Site.h"

/// The operands that decide sizes. Each is a number, a formula of extents, or known only when the model runs.
namespace irc::onnx {

/// Whether a size that depends on the data of `x` is to be computed now.
bool isComputedNow(const Site& site, const Term& x);

/// What an integer or bool of one element is in every call, if no data decide that.
std::optional<Extent> formulaOf(const Site& site, const Term& number);

/// The same, or else an extent that each call sets to `number`. Such a call fails unless it is from 0 to `most.max()`.
Extent sizeOf(const Site& site, const Term& number, const Extent& most = Extent::kLargest);

/// A new name, for an operator that sets it from its data.
Extent extentSetByData(const Site& site, const Extent& most);

/// The numbers from 0 to `count` - 1.
Term positions(const Site& site, const Extent& count);

/// An input that is a list of integers.
class IntegerList {
 public:
  /// Inputs that are known as well as `least` are specialised on. Older opsets have the list as the attribute `name`.
  /// With neither, it is empty.
  IntegerList(Site& site, size_t input, std::string_view name = {}, Dependence::Inputs least = Dependence::Fixed);

  size_t size() const { return formulas_.size(); }
  /// Nothing for an entry that depends on data.
  const std::optional<Extent>& formula(size_t i) const { return formulas_[i]; }
  /// As an int64 scalar.
  Term term(size_t i) const;
  /// Entries that depend on data go through `sizeOf`.
  Extent sizeAt(size_t i) const { return formulas_[i] ? *formulas_[i] : sizeOf(site_, term(i)); }
  Extents sizes() const;
  /// "(batch, ?, -1)".
  std::string str() const;

 private:
  const Site& site_;
  Term list_;
  std::vector<std::optional<Extent>> formulas_;
};

}  // namespace irc::onnx
