#pragma once

#include "irc/target/Machine.h"

/// What arithmetic costs on one core, with its operands in cache. search/Tiles.cpp refines this for each tile.
namespace irc::schedule {

/// Of so many multiply-adds of 32-bit values, in full vectors.
inline double fmaCycles(const Machine& machine, double count) {
  return count / machine.lanes(DType::F32) / machine.fmaPorts;
}

/// Of so many simple operations on 32-bit values, in full vectors.
inline double vectorCycles(const Machine& machine, double count) {
  return count / machine.lanes(DType::F32) / machine.vectorPorts;
}

}  // namespace irc::schedule
