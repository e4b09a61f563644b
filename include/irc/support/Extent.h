#pragma once

#include <fmt/core.h>

#include <concepts>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "irc/support/Diagnostic.h"

namespace irc {

using Shape = std::vector<int64_t>;

class Extent;
/// What stands for some named extents: numbers, or other extents.
using ExtentValues = std::map<std::string, Extent>;

/// The length of an axis, or any number that follows from such lengths. It is fixed, or else open: a polynomial of
/// named extents, which get their values at each call, and of quotients, minima and maxima of those.
class Extent {
 public:
  /// The most that a named extent can be.
  static constexpr int64_t kLargest = INT32_MAX;

  enum class Kind : uint8_t { Fixed, Named, Sum, Product, Quotient, Minimum, Maximum };

  Extent() = default;
  template <std::integral T>
  Extent(T value) : constant_(static_cast<int64_t>(value)) {}
  /// Within a module, one name is one extent. Choices are costed at the `typical` value, which is clamped to the range.
  /// A range of one value gives a fixed extent.
  static Extent named(std::string name, int64_t min = 0, int64_t max = kLargest, int64_t typical = 128);

  bool isOpen() const { return open_ != nullptr; }
  /// Of a fixed extent. An open one throws `OpenExtent`.
  int64_t value() const { return open_ ? throwOpen() : constant_; }
  /// Bounds on all its values, which need not be tight.
  int64_t min() const;
  int64_t max() const;
  /// Its value where each name has its typical one.
  int64_t typical() const;

  Kind kind() const;
  /// Of a `Named` one.
  const std::string& name() const;
  /// Of the later kinds. A `Product` with a number has that first, and a `Sum` with one has it last.
  std::pair<Extent, Extent> operands() const;
  /// The named extents in it, sorted by name.
  std::vector<Extent> names() const;
  /// With these in place of the names that they are for.
  Extent with(const ExtentValues& values) const;

  /// Such as "past + tokens" or "floor_divide(height + 1, 2)".
  std::string str() const;

  // Fixed results saturate.
  friend Extent operator+(const Extent& a, const Extent& b);
  friend Extent operator*(const Extent& a, const Extent& b);
  friend Extent operator-(const Extent& a) { return a * -1; }
  friend Extent operator-(const Extent& a, const Extent& b) { return a + -b; }
  Extent& operator+=(const Extent& other) { return *this = *this + other; }
  Extent& operator-=(const Extent& other) { return *this = *this - other; }
  Extent& operator*=(const Extent& other) { return *this = *this * other; }
  /// An open divisor must not be negative. Dividing by 0 gives 0, unless the quotient is exact, as `a * b / b` is.
  friend Extent floorDiv(const Extent& a, const Extent& b) { return divide(a, b); }
  friend Extent ceilDiv(const Extent& a, const Extent& b) { return divide(a + b - 1, b); }
  friend Extent floorMod(const Extent& a, const Extent& b) { return a - divide(a, b) * b; }
  friend Extent minimum(const Extent& a, const Extent& b) { return pick(Kind::Minimum, a, b); }
  friend Extent maximum(const Extent& a, const Extent& b) { return pick(Kind::Maximum, a, b); }

  /// Whether they are the same formula. Two that differ may still be equal in some calls: see `Condition`.
  friend bool operator==(const Extent& a, const Extent& b);
  // These throw `OpenExtent` unless the answer is the same in every call.
  friend bool operator<=(const Extent& a, const Extent& b);
  friend bool operator>=(const Extent& a, const Extent& b) { return b <= a; }
  friend bool operator<(const Extent& a, const Extent& b) { return !(b <= a); }
  friend bool operator>(const Extent& a, const Extent& b) { return !(a <= b); }

 private:
  friend class Polynomial;
  struct Open;

  static Extent divide(const Extent& a, const Extent& b);
  static Extent pick(Kind kind, const Extent& a, const Extent& b);
  [[noreturn]] int64_t throwOpen() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Open> open_;
};

/// A shape whose extents may be open.
class Extents : public std::vector<Extent> {
 public:
  using vector::vector;
  Extents() = default;
  Extents(std::vector<Extent> extents) : vector(std::move(extents)) {}
  Extents(const Shape& shape) : vector(shape.begin(), shape.end()) {}

  bool isOpen() const;
  /// Throws `OpenExtent` if one is open.
  Shape values() const;
  Shape typical() const;
  /// The number of elements.
  Extent product() const;
  Extents with(const ExtentValues& values) const;
  /// "(batch, 3)".
  std::string str() const;

  friend bool operator==(const Extents& a, const Extents& b) {
    return static_cast<const vector&>(a) == static_cast<const vector&>(b);
  }
};

/// A statement about extents, which may hold in some calls only.
class Condition {
 public:
  static Condition atMost(Extent a, Extent b) { return {std::move(a), std::move(b), false}; }
  static Condition equal(Extent a, Extent b) { return {std::move(a), std::move(b), true}; }

  const Extent& left() const { return left_; }
  const Extent& right() const { return right_; }
  bool isEquality() const { return isEquality_; }
  /// What can be proved from the ranges. Both may be false.
  bool alwaysHolds() const;
  bool neverHolds() const;
  Condition with(const ExtentValues& values) const { return {left_.with(values), right_.with(values), isEquality_}; }
  /// "length <= 512".
  std::string str() const;
  bool operator==(const Condition&) const = default;

 private:
  Condition(Extent left, Extent right, bool isEquality)
      : left_(std::move(left)), right_(std::move(right)), isEquality_(isEquality) {}

  Extent left_;
  Extent right_;
  bool isEquality_;
};

/// Thrown where code needs a number but has an open extent. It is no `Error`, since the model may be sound: `Compiler`
/// catches it, and compiles for each value of `names` instead.
class OpenExtent : public std::exception {
 public:
  explicit OpenExtent(const Extent& extent);

  /// Says what needs the number, such as an operator's name, unless that has been said.
  void blame(const std::string& user, const SourceLoc& loc);
  const std::vector<std::string>& names() const { return names_; }
  /// Such as "my.op needs a fixed value for 'length'".
  const Note& reason() const { return reason_; }
  const char* what() const noexcept override { return reason_.message.c_str(); }

 private:
  std::vector<std::string> names_;
  Note reason_;
  bool isBlamed_ = false;
};

}  // namespace irc

template <>
struct fmt::formatter<irc::Extent> : fmt::formatter<std::string_view> {
  auto format(const irc::Extent& extent, fmt::format_context& out) const {
    return fmt::formatter<std::string_view>::format(extent.str(), out);
  }
};
