#include <llvm/ADT/ScopeExit.h>
#include <llvm/BinaryFormat/ELF.h>
#include <llvm/InterfaceStub/ELFObjHandler.h>
#include <llvm/InterfaceStub/IFSStub.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>

#include <tuple>

#include "LibraryParts.h"
#include "codegen/Isa.h"
#include "support/Files.h"
#include "support/Process.h"

namespace irc::codegen {
namespace {

std::string findLinker() {
  for (const char* name : {"ld.lld-19", "ld.lld", "ld"}) {
    if (const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(name)) return *path;
  }
  throw error({}, "a shared library needs a linker, but ld.lld-19, ld.lld and ld are not on the PATH")
      .hint("install lld-19, or write an object file with -o NAME.o");
}

/// An empty library called `name`. Linking against it records the dependency, and needs nothing of the target's
/// system on this machine. Symbols stay unversioned, so the result loads with any glibc.
void writeStub(const std::string& path, const std::string& name, const Machine& target) {
  llvm::ifs::IFSStub stub;
  stub.SoName = name;
  stub.Target.Arch = Isa(target).isArm() ? llvm::ELF::EM_AARCH64 : llvm::ELF::EM_X86_64;
  stub.Target.BitWidth = llvm::ifs::IFSBitWidthType::IFS64;
  stub.Target.Endianness = llvm::ifs::IFSEndiannessType::Little;
  if (llvm::Error failure = llvm::ifs::writeBinaryStub(path, stub)) {
    throw error(SourceLoc::named(path), "cannot write the file: {}", llvm::toString(std::move(failure)));
  }
}

}  // namespace

std::string linkSharedLibrary(std::string_view object, const std::string& soname, const Machine& target) {
  const std::string linker = findLinker();
  const InterruptDelay delay;
  llvm::SmallString<128> folder;
  if (const std::error_code failure = llvm::sys::fs::createUniqueDirectory("irc-link", folder)) {
    throw error({}, "cannot make a temporary folder for the linker: {}", failure.message());
  }
  const auto cleanUp = llvm::make_scope_exit([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  const auto file = [&](const std::string& name) { return std::string(folder) + "/" + name; };

  writeFile(file("model.o"), object);
  std::vector<std::string> command = {linker, "-shared",        "--no-as-needed", "-soname=" + soname,
                                      "-o",   file("model.so"), file("model.o")};
  for (const char* library : {"libm.so.6", "libpthread.so.0", "libc.so.6"}) {
    writeStub(command.emplace_back(file(library)), library, target);
  }
  const std::vector<llvm::StringRef> arguments(command.begin(), command.end());
  const std::string log = file("log");
  writeFile(log, "");
  std::string problem;
  if (llvm::sys::ExecuteAndWait(linker, arguments, std::nullopt, {std::nullopt, log, log}, 0, 0, &problem) != 0) {
    throw error({}, "the linker {} failed: {}{}", linker, problem, readFile(log).bytes)
        .hint("lld-19 links for every target");
  }
  return std::string(readFile(file("model.so")).bytes);
}

}  // namespace irc::codegen
