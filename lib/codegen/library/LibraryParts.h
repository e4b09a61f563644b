#pragma once

#include <string>
#include <string_view>

#include "Library.h"

namespace irc::codegen {

/// lib/runtime as LLVM bitcode, made when irc is built.
extern const std::string_view kRuntimeBitcode_x86_64;
extern const std::string_view kRuntimeBitcode_aarch64;

std::string libraryHeader(const Signature& signature, const Machine& target, const LibraryOptions& options);

/// Turns an object file into a shared library that names libc, libm and libpthread as its dependencies.
std::string linkSharedLibrary(std::string_view object, const std::string& soname, const Machine& target);

}  // namespace irc::codegen
