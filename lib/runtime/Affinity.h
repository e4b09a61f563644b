#pragma once

#include "System.h"

namespace irc::runtime {

/// The CPUs of the main thread, which are what `taskset` shows for the process, and those of this thread. So a caller
/// that has pinned itself does not confine the others. Empty if the system does not tell.
inline sys::BitSet processCpus() {
  sys::BitSet cpus{};
  sys::BitSet own{};
  sys::affinity(sys::processId(), sizeof(cpus), &cpus);
  sys::affinity(0, sizeof(own), &own);
  for (int i = 0; i < sys::BitSet::kWords; ++i) cpus.words[i] |= own.words[i];
  return cpus;
}

}  // namespace irc::runtime
