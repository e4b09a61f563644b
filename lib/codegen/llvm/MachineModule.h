#pragma once

#include <memory>
#include <string>

#include "irc/loop/Program.h"
#include "irc/target/Machine.h"

namespace llvm {
class Function;
class LLVMContext;
class LLVMTargetMachine;
class Module;
}  // namespace llvm

namespace irc::codegen {

/// An LLVM module with a context of its own, so that each thread can compile one.
class MachineModule {
 public:
  enum class Effort : uint8_t { Quick, Full };

  explicit MachineModule(const Machine& target, Effort effort = Effort::Full);
  ~MachineModule();

  llvm::Module& module() { return *module_; }
  llvm::Function* addKernel(const loop::Program& program, int kernel);

  std::string llvmText() const;
  /// Each of these uses the module up.
  std::string assembly() { return generate(true); }
  std::string object() { return generate(false); }

 private:
  std::string generate(bool asText);

  Machine target_;
  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::LLVMTargetMachine> machine_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace irc::codegen
