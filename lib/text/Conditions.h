#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "Statics.h"

/// Truth values that depend on open extents.
namespace irc::text {

/// True where all of them hold.
using Conditions = std::vector<Condition>;

/// For an operator such as "less" on two whole numbers, or "equal" on any values. Nothing for any other.
std::optional<Conditions> comparison(std::string_view op, const Attr& a, const Attr& b);
Conditions negation(const Conditions& conditions);
/// An extent that is at least 0 just where they hold.
Extent marginOf(const Conditions& conditions);
/// Those under which `test` is true. Throws `Error` if it is no bool.
Conditions conditionsOf(const Syntax& test, const Statics& statics);

/// One of the open extents in `values`, if there is any.
std::optional<Extent> firstOpen(std::span<const Attr> values);

}  // namespace irc::text
