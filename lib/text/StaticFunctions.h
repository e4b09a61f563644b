#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "irc/ir/Attr.h"

/// The functions of a definition that are no operators, and take only what is known while compiling.
namespace irc::text {

/// Tells whether a call has an optional operand.
constexpr std::string_view kGiven = "given";

/// What the function `name` takes, such as "a list"; nothing if there is no such function.
std::optional<std::string_view> staticFunctionOperands(std::string_view name);

/// Nothing unless `name` is such a function, and `operands` fit it.
std::optional<Attr> applyStaticFunction(std::string_view name, std::span<const Attr> operands);

}  // namespace irc::text
