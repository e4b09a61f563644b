#pragma once

#include "Guards.h"

/// A layout's inputs, outputs and states, in the order of these steps.
namespace irc::program {

/// Puts the states last in the layout's `inputOrder` and `outputOrder`. Throws `Error` if one cannot be carried.
void orderPorts(const loop::Program& program, const Signature& signature, Layout& layout);
/// Defines the names that the inputs' shapes decide, and holds those shapes to their ranges and to each other.
void bindInputs(const loop::Program& program, const Signature& signature, const Layout& layout, Formulas& formulas,
                Guards& guards);
/// Defines the capacities that states are laid out for.
void chooseCapacities(const loop::Program& program, const Signature& signature, Formulas& formulas);
/// Fills in the layout's `tensors`, `extents` and `states`.
void describePorts(const loop::Program& program, const Signature& signature, Layout& layout, Formulas& formulas,
                   Guards& guards);

}  // namespace irc::program
