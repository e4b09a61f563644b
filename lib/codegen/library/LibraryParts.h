#pragma once

#include <span>
#include <string>
#include <string_view>

#include "Library.h"
#include "program/Layout.h"

namespace irc::codegen {

/// lib/runtime as LLVM bitcode, made when irc is built.
extern const std::string_view kRuntimeBitcode_x86_64;
extern const std::string_view kRuntimeBitcode_aarch64;

/// The tensors of a library, and the groups of calls that it has for them.
struct LibraryInterface : program::SignatureParts {
  LibraryInterface(const Signature& signature, const program::Layout& layout);

  /// Whether the header has the function of this name, which is without the prefix and its underscore.
  bool declares(std::string_view function) const;

  bool hasSessions;
  /// A model whose sizes vary only inside has both.
  bool hasFixedCalls;
  bool hasShapedCalls;
};

std::string libraryHeader(const LibraryInterface& interface, std::span<const LibraryVariant> variants,
                          const LibraryOptions& options);

/// Turns an object file into a shared library that names libc, libm and libpthread as its dependencies.
std::string linkSharedLibrary(std::string_view object, const std::string& soname, const Machine& target);

}  // namespace irc::codegen
