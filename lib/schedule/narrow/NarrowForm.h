#pragma once

#include <optional>
#include <vector>

#include "irc/target/Machine.h"
#include "irc/te/Expr.h"

/// A constant operand as {storage, decode expression}, found from its structure alone:
///
///   (float32((w[n, k / 2] >> k % 2 * 4) & 15) - float32(z[n, k / 32])) * s[n, k / 32]
///
/// stores 4 bits for each term, and `z` and `s` for each 32, and decodes them as  (float32(code) - float32(z)) * s.
namespace irc::schedule {

/// Of a tile that widens in registers, if the number of rows is open. It gets only the calls with few, and most of
/// those have one.
inline constexpr int kMostOpenWideningRows = 2;

/// A subexpression whose values are stored.
struct NarrowPart {
  te::Expr value;
  /// What is stored of it: an unsigned field, or a whole element of `storage`.
  te::Expr code;
  DType storage;
  /// How many neighbouring vectors of columns share each stored byte.
  int fields = 1;
  /// The code is the value minus this.
  int64_t offset = 0;
  /// It is the same for so many terms in a row.
  int64_t period = 1;

  /// For each weight.
  double bytes() const { return static_cast<double>(byteSize(storage)) / fields / static_cast<double>(period); }
  /// The element that holds these codes, one for each field.
  te::Expr encode(const te::Exprs& codes) const;
  /// The value in that field of a stored element.
  te::Expr decode(const te::Expr& element, const te::Expr& field) const;
};

struct NarrowForm {
  /// The operand, with one axis for all that are summed, and that axis in terms of those.
  te::Expr operand;
  te::Expr term;
  te::Expr position;
  /// The largest first.
  std::vector<NarrowPart> parts;
  /// That decode one weight.
  double operations = 0;

  /// For each weight.
  double bytes() const;
};

/// Nothing unless `operand` is a cheap function of parts that take clearly fewer bytes than it does.
std::optional<NarrowForm> findNarrowForm(const Machine& machine, const te::Expr& operand, const te::Expr& column,
                                         const te::Exprs& summed);
/// The form that stores the operand as it is.
NarrowForm wholeForm(const te::Expr& operand, const te::Exprs& summed);

}  // namespace irc::schedule
