#pragma once

#include <optional>
#include <span>

#include "te/Simplify.h"

namespace irc::plan {

/// Runs of elements that would not fill their vectors, and lie side by side, as groups of channels do in a pixel.
struct Runs {
  te::Expr across;
  te::Expr within;
};

/// The runs of an access at `offset`, along one of `within`, that one of `across` counts.
std::optional<Runs> findRuns(const te::Linear& offset, std::span<const te::Expr> across,
                             std::span<const te::Expr> within);

}  // namespace irc::plan
