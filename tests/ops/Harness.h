#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <vector>

#include "irc/ir/Graph.h"

/// Tests name an operator as Relay text, in which `%a`, `%b` and so on are the inputs.
namespace irc::test {

using Tensors = std::vector<Tensor>;
using enum DType;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

Tensor tensor(DType dtype, const Shape& shape, const std::vector<double>& values);
Tensor vec(DType dtype, const std::vector<double>& values);
/// 0, 1, 2 and so on in row-major order.
Tensor ramp(DType dtype, const Shape& shape);

const RegistryRef& builtins();
/// `def @main(params) { body }`.
FunctionRef function(const std::string& params, const std::string& body);
/// Interprets `body`, after proving that all its reads are in range.
Tensors run(const std::string& body, const Tensors& inputs);

/// Exactly these values; NaN counts as equal to NaN.
testing::AssertionResult gives(const std::string& body, const Tensors& inputs, const Tensors& expected);
/// These values to six digits.
testing::AssertionResult approximates(const std::string& body, const Tensors& inputs, const Tensors& expected);
/// Type checking fails with `words` in its message.
testing::AssertionResult refuses(const std::string& body, const Tensors& inputs, const std::string& words);

}  // namespace irc::test
