#pragma once

#include <span>

#include "Stages.h"

/// How much arithmetic an expression or a stage does, on any machine.
namespace irc::plan {

/// Roughly how many simple vector instructions one evaluation takes. Index arithmetic is free.
double cost(std::span<const te::Expr> roots);
inline double cost(const te::Expr& e) { return cost({&e, 1}); }
/// `cost` for the whole stage.
double work(const Stage& stage);

}  // namespace irc::plan
