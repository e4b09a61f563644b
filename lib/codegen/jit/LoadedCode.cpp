#include <dlfcn.h>
#include <llvm/ExecutionEngine/JITEventListener.h>
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/Memory.h>

#include <stdexcept>

#include "Jit.h"
#include "support/Process.h"

namespace irc::codegen {
namespace {

namespace orc = llvm::orc;
using llvm::sys::Memory;

void check(llvm::Error problem) {
  if (problem) throw std::logic_error("cannot link generated code: " + llvm::toString(std::move(problem)));
}

/// Puts an object's code and constants into one mapping. LLVM's own manager maps each separately, and so cannot promise
/// that 32-bit offsets reach from one to the other. Kernels have no writable data.
class OneMapping final : public llvm::RuntimeDyld::MemoryManager {
 public:
  bool needsToReserveAllocationSpace() override { return true; }

  void reserveAllocationSpace(uintptr_t code, llvm::Align codeAlignment, uintptr_t constants,
                              llvm::Align constantAlignment, uintptr_t data, llvm::Align dataAlignment) override {
    const size_t padding = codeAlignment.value() + constantAlignment.value() + dataAlignment.value();
    std::error_code failure;
    block_ = llvm::sys::OwningMemoryBlock(Memory::allocateMappedMemory(code + constants + data + padding, nullptr,
                                                                       Memory::MF_READ | Memory::MF_WRITE, failure));
  }

  uint8_t* allocateCodeSection(uintptr_t size, unsigned alignment, unsigned, llvm::StringRef) override {
    const size_t start = llvm::alignTo(used_, std::max(alignment, 1U));
    used_ = start + size;
    return used_ <= block_.allocatedSize() ? static_cast<uint8_t*>(block_.base()) + start : nullptr;
  }

  uint8_t* allocateDataSection(uintptr_t size, unsigned alignment, unsigned id, llvm::StringRef name, bool) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  // Nothing unwinds through a kernel.
  void registerEHFrames(uint8_t*, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}

  bool finalizeMemory(std::string* problem) override {
    const std::error_code failure =
        Memory::protectMappedMemory(block_.getMemoryBlock(), Memory::MF_READ | Memory::MF_EXEC);
    if (failure && problem) *problem = failure.message();
    return static_cast<bool>(failure);
  }

 private:
  llvm::sys::OwningMemoryBlock block_;
  size_t used_ = 0;
};

/// Finds libm's functions as irc itself sees them, also if the program that loaded irc does not.
class LibraryFunctions final : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState&, orc::LookupKind, orc::JITDylib& library, orc::JITDylibLookupFlags,
                            const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = dlsym(RTLD_DEFAULT, (*name).str().c_str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    return found.empty() ? llvm::Error::success() : library.define(orc::absoluteSymbols(std::move(found)));
  }
};

}  // namespace

struct LoadedCode::Impl {
  orc::ExecutionSession session{std::make_unique<orc::UnsupportedExecutorProcessControl>()};
  orc::RTDyldObjectLinkingLayer linker{session, [] { return std::make_unique<OneMapping>(); }};
  orc::JITDylib& library = session.createBareJITDylib("kernels");
  std::string perfMap;

  ~Impl() { llvm::consumeError(session.endSession()); }

  void describe(const llvm::object::ObjectFile& object, const llvm::RuntimeDyld::LoadedObjectInfo& loaded) {
    for (const llvm::object::ELFSymbolRef symbol : object.symbols()) {
      if (symbol.getELFType() != llvm::ELF::STT_FUNC || symbol.getSize() == 0) continue;
      const uint64_t section = loaded.getSectionLoadAddress(*llvm::cantFail(symbol.getSection()));
      perfMap += fmt::format("{:x} {:x} {}\n", section + llvm::cantFail(symbol.getValue()), symbol.getSize(),
                             llvm::cantFail(symbol.getName()).str());
    }
  }
};

LoadedCode::LoadedCode(std::span<const std::string> objects) {
  // Linking and unlinking lock the list of objects that gdb reads.
  const ForkDelay delay;
  impl_ = std::make_unique<Impl>();
  impl_->library.addGenerator(std::make_unique<LibraryFunctions>());
  impl_->linker.registerJITEventListener(*llvm::JITEventListener::createGDBRegistrationListener());
  impl_->linker.setNotifyLoaded(
      [impl = impl_.get()](auto&, auto& object, auto& loaded) { impl->describe(object, loaded); });
  for (const std::string& object : objects) {
    check(impl_->linker.add(impl_->library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  }
}

LoadedCode::~LoadedCode() {
  const ForkDelay delay;
  impl_.reset();
}

runtime::KernelFunction LoadedCode::kernel(const std::string& symbol) const {
  const ForkDelay delay;
  llvm::Expected<orc::ExecutorSymbolDef> found = impl_->session.lookup({&impl_->library}, symbol);
  check(found.takeError());
  return found->getAddress().toPtr<runtime::KernelFunction>();
}

std::string LoadedCode::perfMap() const { return impl_->perfMap; }

}  // namespace irc::codegen
