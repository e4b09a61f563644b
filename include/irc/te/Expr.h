#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "irc/support/Tensor.h"

/// Tensor expressions: the scalar formula for one element of a result. docs/numerics.md defines each operation.
namespace irc::te {

// clang-format off
enum class Op : uint8_t {
  Const,        ///< `integer()` or `real()`.
  Axis,         ///< An int64 index that runs from 0 to `size()` - 1.
  Extent,       ///< The open extent `size()`, as an int64.
  Load,         ///< `tensor()` at the indices `args()`.
  Reduce,       ///< Combines `args()[0]` by `combiner()` over the axes that follow it.
  Select,       ///< (condition, then, otherwise). Only the side that is picked reads memory.
  Cast, Reinterpret,
  // Two operands of one dtype. Div and Mod truncate on integers. And, Or and Xor are bitwise, and logical on bool.
  Add, Sub, Mul, Div, Mod, FloorDiv, FloorMod, Min, Max, Pow, ShiftLeft, ShiftRight, And, Or, Xor,
  Eq, Ne, Lt, Le,
  Neg, Abs, Not,
  // One float operand. Round sends ties away from zero.
  Sqrt, Exp, Log, Erf, Tanh, Sigmoid, Sin, Cos, Floor, Ceil, Trunc, Round, RoundEven,
  Intrinsic,    ///< A machine-level operation, numbered by `integer()`. Only the planner makes these.
};
// clang-format on

/// Inclusive bounds.
struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool within(int64_t low, int64_t high) const { return min >= low && max <= high; }
};

class Expr;
using Exprs = std::vector<Expr>;

/// A tensor that expressions read. Each construction makes a distinct tensor; copies are the same one.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::string name, DType dtype, Extents extents);

  const std::string& name() const { return info_->name; }
  DType dtype() const { return info_->dtype; }
  const Extents& extents() const { return info_->extents; }
  bool isOpen() const { return info_->isOpen; }
  /// Throws `OpenExtent` if it is open.
  const Shape& shape() const;
  int rank() const { return static_cast<int>(extents().size()); }
  uint64_t id() const { return info_->id; }
  explicit operator bool() const { return info_ != nullptr; }
  bool operator==(const Tensor&) const = default;

  /// The element at one index per axis. Indices of any integer dtype are widened to int64.
  Expr operator()(Exprs indices) const;

 private:
  struct Info {
    std::string name;
    DType dtype;
    Extents extents;
    bool isOpen;
    Shape shape;
    uint64_t id;
  };
  std::shared_ptr<const Info> info_;
};

/// Stands for an expression's whole structure, so that comparing two takes constant time.
struct Fingerprint {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Fingerprint&) const = default;
};

/// An immutable scalar expression. Shared subexpressions are common: walk with `visit` or `transform`.
class Expr {
 public:
  struct Node;

  Expr() = default;
  /// An int64 constant, so that indices can be written as numbers.
  template <std::integral T>
  Expr(T value) : Expr(index(static_cast<int64_t>(value))) {}
  Expr(const Extent& value);
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}

  bool defined() const { return node_ != nullptr; }
  Op op() const;
  DType dtype() const;
  const Exprs& args() const;
  const Expr& arg(size_t i) const { return args()[i]; }

  /// Of a Const of an integer dtype or bool; uint64 keeps its bits.
  int64_t integer() const;
  /// Of a Const of any dtype.
  double real() const;
  /// Of an Axis.
  const std::string& name() const;
  /// Of an Axis or an Extent. `extent` throws `OpenExtent` if it is open.
  const Extent& size() const;
  int64_t extent() const { return size().value(); }
  /// Of an Axis: unique, and rising in order of creation.
  uint64_t id() const;
  /// Of a Load.
  const Tensor& tensor() const;
  /// Of a Reduce: Add, Mul, Min, Max, And or Or.
  Op combiner() const;
  std::span<const Expr> reducedAxes() const { return std::span(args()).subspan(1); }

  /// Every value of an integer or bool expression lies in this interval.
  Interval bounds() const;
  /// The axes on which the value depends, ordered by `id`. A Reduce does not depend on the axes that it reduces.
  std::span<const Expr> freeAxes() const;
  bool dependsOn(const Expr& axis) const;
  bool hasLoad() const;
  bool hasReduce() const;
  /// Whether it has an open extent, an axis of one or a load from an open tensor.
  bool isOpen() const;
  /// The length of the longest chain of operands.
  int depth() const;

  const Fingerprint& fingerprint() const;
  /// Same structure over the same axes and tensors. `==` is not overloaded: `eq` builds a comparison.
  bool same(const Expr& other) const { return fingerprint() == other.fingerprint(); }
  /// The same operation on other operands.
  Expr with(Exprs args) const;

 private:
  static Expr index(int64_t value);
  std::shared_ptr<const Node> node_;
};

struct ExprHash {
  size_t operator()(const Expr& e) const { return e.fingerprint().low; }
};
struct ExprSame {
  bool operator()(const Expr& a, const Expr& b) const { return a.same(b); }
};

// Constructors throw `Error`, with no location, on operands of the wrong dtype.

/// The `dtype` value that a cast of `value` gives.
Expr constant(DType dtype, double value);
Expr integer(DType dtype, int64_t value);
/// The lowest and highest finite values.
Expr lowest(DType dtype);
Expr highest(DType dtype);
/// A new axis, distinct from every other whatever its name.
Expr axis(std::string name, Extent extent);
/// One new axis per extent, named `prefix0`, `prefix1` and so on.
Exprs axes(const std::string& prefix, const Extents& shape);

Expr apply(Op op, Expr a);
Expr apply(Op op, Expr a, Expr b);
Expr select(Expr condition, Expr then, Expr otherwise);
Expr cast(DType dtype, Expr value);
Expr reinterpret(DType dtype, Expr value);
Expr intrinsic(int code, DType dtype, Exprs args);
/// Over no elements the result is `identity(combiner, dtype)`. 16-bit floats are summed and multiplied in float32.
Expr reduce(Op combiner, const Exprs& axes, Expr body);
Expr identity(Op combiner, DType dtype);
inline Expr sum(const Exprs& axes, Expr body) { return reduce(Op::Add, axes, std::move(body)); }

/// An operand that is an expression, an extent or a C++ number. Those two take the dtype of the other operand.
template <typename T>
concept Operand = std::same_as<T, Expr> || std::same_as<T, Extent> || std::is_arithmetic_v<T>;
template <typename A, typename B>
concept Operands = Operand<A> && Operand<B> && (std::same_as<A, Expr> || std::same_as<B, Expr>);

template <Operand T>
Expr like(const Expr& other, const T& value) {
  if constexpr (std::same_as<T, Expr>) {
    return value;
  } else if constexpr (std::same_as<T, Extent>) {
    return value.isOpen() ? cast(other.dtype(), value) : integer(other.dtype(), value.value());
  } else if constexpr (std::integral<T>) {
    return integer(other.dtype(), static_cast<int64_t>(value));
  } else {
    return constant(other.dtype(), value);
  }
}

template <typename A, typename B>
  requires Operands<A, B>
Expr binary(Op op, const A& a, const B& b) {
  if constexpr (std::same_as<A, Expr>) {
    return apply(op, a, like(a, b));
  } else {
    return apply(op, like(b, a), b);
  }
}

#define IRC_TE_BINARY(name, op, first, second) \
  template <typename A, typename B>            \
    requires Operands<A, B>                    \
  Expr name(const A& a, const B& b) {          \
    return binary(Op::op, first, second);      \
  }
IRC_TE_BINARY(operator+, Add, a, b)
IRC_TE_BINARY(operator-, Sub, a, b)
IRC_TE_BINARY(operator*, Mul, a, b)
IRC_TE_BINARY(operator/, Div, a, b)
IRC_TE_BINARY(operator<, Lt, a, b)
IRC_TE_BINARY(operator<=, Le, a, b)
IRC_TE_BINARY(operator>, Lt, b, a)
IRC_TE_BINARY(operator>=, Le, b, a)
IRC_TE_BINARY(operator&&, And, a, b)
IRC_TE_BINARY(operator||, Or, a, b)
IRC_TE_BINARY(operator<<, ShiftLeft, a, b)
IRC_TE_BINARY(operator>>, ShiftRight, a, b)
IRC_TE_BINARY(eq, Eq, a, b)
IRC_TE_BINARY(ne, Ne, a, b)
IRC_TE_BINARY(floorDiv, FloorDiv, a, b)
IRC_TE_BINARY(floorMod, FloorMod, a, b)
IRC_TE_BINARY(minimum, Min, a, b)
IRC_TE_BINARY(maximum, Max, a, b)
#undef IRC_TE_BINARY

inline Expr operator-(const Expr& a) { return apply(Op::Neg, a); }
inline Expr operator!(const Expr& a) { return apply(Op::Not, a); }

template <Operand Low, Operand High>
Expr clamp(const Expr& value, const Low& low, const High& high) {
  return maximum(minimum(value, high), low);
}

/// `tensor(indices)` where that is inside the tensor, and `fill` elsewhere: the padding of a convolution or a pool.
Expr padded(const Tensor& tensor, const Exprs& indices, Expr fill);

/// The row-major position of `indices` in `shape`, and back.
Expr flatten(const Exprs& indices, const Extents& shape);
Exprs unflatten(const Expr& position, const Extents& shape);

/// A whole tensor: `body` at every point of `axes`, as a function of `inputs`.
struct Compute {
  std::vector<Tensor> inputs;
  Exprs axes;
  Expr body;
};

}  // namespace irc::te
