#pragma once

#include <optional>

#include "irc/support/Extent.h"

namespace irc {

/// A factor that is no sum or product: a name, or the quotient, minimum or maximum of `a` and `b`.
struct Atom {
  Extent::Kind kind;
  /// Tells atoms apart, and orders them: a name, or a digest of the operands.
  std::string text;
  int64_t min;
  int64_t max;
  int64_t typical;
  Extent a = {};
  Extent b = {};
  /// How many atoms it prints as.
  int64_t weight = 1;
};
using AtomRef = std::shared_ptr<const Atom>;

/// The canonical form of an `Extent`.
class Polynomial {
 public:
  struct Term {
    int64_t coefficient;
    /// Sorted, with repeats for powers. The constant has none.
    std::vector<AtomRef> factors;
  };

  /// Those of the highest degree first, and none with a coefficient of 0.
  static std::vector<Term> termsOf(const Extent& extent);
  /// Of terms in any order. Throws `OpenExtent` if a coefficient overflows, or the formula grows too long to be of use.
  static Extent sum(std::vector<Term> terms);
  static Extent of(Atom atom) { return sum({{1, {std::make_shared<const Atom>(std::move(atom))}}}); }
  /// The quotient, minimum or maximum of `a` and `b`, as it stands.
  static Extent compound(Extent::Kind kind, const Extent& a, const Extent& b, int64_t min, int64_t max,
                         int64_t typical);
  /// Of an open extent: a short text that only equal formulas share.
  static const std::string& keyOf(const Extent& extent);
  static std::string spell(const Extent& extent);
  /// Whether `extent` is a product of atoms, with no number.
  static bool isMonomial(const Extent& extent);
  /// Null unless `extent` is one atom.
  static const Atom* atomOf(const Extent& extent);

  /// Long division: a quotient, for which `dividend - quotient * divisor` has no multiple of the divisor's first term.
  static Extent quotient(const Extent& dividend, const Extent& divisor);
};

/// Whether the ranges of its names prove it.
bool isNeverNegative(const Extent& extent);

int64_t saturatingAdd(int64_t a, int64_t b);
int64_t saturatingMultiply(int64_t a, int64_t b);

struct Extent::Open {
  std::vector<Polynomial::Term> terms;
  std::string text;
  int64_t weight = 0;
  int64_t min = 0;
  int64_t max = 0;
  int64_t typical = 0;
};

}  // namespace irc
