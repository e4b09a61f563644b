#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "Library.h"
#include "program/Layout.h"
#include "runtime/Packing.h"

namespace irc::codegen {

/// How one variant of a library gets at its weights.
struct VariantWeights {
  /// Of each of its layout's `weights`, in the block that calls read.
  std::vector<int64_t> positions;

  /// The tables of a `runtime::Packing`. The launches are the program's `setup`, and have no kernels yet.
  std::vector<runtime::Packing::Buffer> buffers;
  std::vector<runtime::Packing::Launch> launches;
  std::vector<runtime::Packing::Argument> arguments;
  int64_t packedBytes = 0;
};

/// The weights that a library carries, in one block.
struct StoredWeights {
  std::string bytes;
  uint64_t checksum = 0;
  std::vector<VariantWeights> variants;
};

/// Moves the constants out of the programs. A single variant's weights are packed here and now. Several would each
/// need a copy, so they share the unpacked constants, and the one that runs packs them.
StoredWeights storeWeights(std::span<LibraryVariant> variants, std::span<const program::Layout> layouts);

}  // namespace irc::codegen
