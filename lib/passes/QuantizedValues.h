#pragma once

#include <optional>
#include <string>
#include <vector>

#include "irc/ir/Builder.h"
#include "pattern/ConstantValues.h"

namespace irc::passes {

/// Thrown with the reason why a region stays in float.
struct StaysInFloat {
  std::string reason;
};

/// A float tensor that is the `qnn.dequantize` of 8-bit data, perhaps with its elements moved since.
struct Dequantized {
  Value dequantize;
  /// What has moved the elements, in order.
  Values moves;
  /// The axis along which the parameters vary, after the moves; nothing if they are scalars.
  std::optional<int> axis;
};

/// Scales and zero points, one of each per channel or one in all.
struct Grid {
  std::vector<double> scales;
  std::vector<double> zeros;

  double scale(size_t channel = 0) const { return scales[scales.size() == 1 ? 0 : channel]; }
  double zero(size_t channel = 0) const { return zeros[zeros.size() == 1 ? 0 : channel]; }
};

constexpr bool isByte(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }
constexpr int lowestByte(DType dtype) { return dtype == DType::I8 ? -128 : 0; }
constexpr int highestByte(DType dtype) { return lowestByte(dtype) + 255; }

/// The longest run of operators that is followed on either side of a region's arithmetic.
constexpr size_t kMaxMoves = 32;

/// Whether each element of the result is an element of the first operand, chosen by its place or by its rank among the
/// others. Such an operator does the same to integers as to the reals that they stand for, if the scale is positive.
bool movesElements(const Node& node, const Function& fn);

/// Whether in some call the pool or reduction `node` may have a result though `input`, its operand, is empty.
bool mayCombineNone(const Node& node, const Type& input);

/// Finds the integers behind the float values of one function.
class QuantizedValues {
 public:
  explicit QuantizedValues(const Function& fn) : fn_(fn), constants_(fn) {}

  ConstantValues& constants() { return constants_; }
  std::optional<Dequantized> find(Value value);
  /// The data before any move.
  Value source(const Dequantized& value) const { return fn_[value.dequantize].operands[0]; }
  DType dtype(const Dequantized& value) const { return fn_[source(value)].type.dtype(); }
  /// Of a `qnn.quantize` or `qnn.dequantize`. Throws `StaysInFloat` unless the parameters are constants with which no
  /// float overflows, and the scales are positive.
  Grid gridOf(Value conversion);
  /// Adds the moves on the integers to `b`, which holds the function under the same values. Throws `StaysInFloat` if
  /// one compares elements and the scale is not known to be positive.
  Value integers(Builder& b, const Dequantized& value);

 private:
  const Function& fn_;
  ConstantValues constants_;
};

/// Adds `node`, an operator or a field, with `first` as its first operand.
Value repeatOn(Builder& b, const Node& node, Value first);

}  // namespace irc::passes
