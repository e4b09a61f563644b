#include "MachineModule.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/CodeGen/MachineModuleInfo.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/CodeGen/TargetPassConfig.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>

#include <stdexcept>

#include "KernelEmitter.h"
#include "codegen/Emit.h"
#include "codegen/Isa.h"
#include "codegen/jit/Jit.h"
#include "program/Layout.h"

namespace irc::codegen {
namespace {

std::unique_ptr<llvm::LLVMTargetMachine> makeMachine(const Machine& target, MachineModule::Effort effort) {
  initializeBackEnd(target.triple);
  const Isa isa(target);
  // Functions name their own features, on top of the architecture's baseline.
  const std::string baseline = isa.isX86() ? "x86-64" : isa.isArm() ? "generic" : target.cpu;
  llvm::TargetOptions options;
  options.UseInitArray = true;
  options.MCOptions.AsmVerbose = true;
  const auto level =
      effort == MachineModule::Effort::Full ? llvm::CodeGenOptLevel::Default : llvm::CodeGenOptLevel::None;
  std::string problem;
  llvm::TargetMachine* machine =
      llvm::TargetRegistry::lookupTarget(target.triple, problem)
          ->createTargetMachine(target.triple, baseline, "", options, llvm::Reloc::PIC_, llvm::CodeModel::Small, level);
  return std::unique_ptr<llvm::LLVMTargetMachine>(static_cast<llvm::LLVMTargetMachine*>(machine));
}

/// The loop IR has put the instructions in an order that fits the registers and overlaps their latencies. These passes
/// would reorder, hoist or copy them, which takes time and can only add spills on a CPU that executes out of order.
void disableNeedlessPasses(llvm::TargetPassConfig& config) {
  for (const char* pass :
       {&llvm::EarlyMachineLICMID, &llvm::MachineSchedulerID, &llvm::PostMachineSchedulerID, &llvm::PostRASchedulerID,
        &llvm::MachineCombinerID, &llvm::EarlyIfConverterID, &llvm::EarlyTailDuplicateID, &llvm::TailDuplicateID,
        &llvm::ShrinkWrapID, &llvm::LiveRangeShrinkID, &llvm::PostRAMachineSinkingID, &llvm::LiveDebugValuesID,
        &llvm::StackColoringID}) {
    config.disablePass(pass);
  }
}

void addAllKernels(MachineModule& module, const loop::Program& program) {
  for (size_t kernel = 0; kernel < program.kernels.size(); ++kernel)
    module.addKernel(program, static_cast<int>(kernel));
}

}  // namespace

MachineModule::MachineModule(const Machine& target, Effort effort)
    : target_(target),
      context_(std::make_unique<llvm::LLVMContext>()),
      machine_(makeMachine(target, effort)),
      module_(std::make_unique<llvm::Module>("irc", *context_)) {
  module_->setTargetTriple(target.triple);
  module_->setDataLayout(machine_->createDataLayout());
}

MachineModule::~MachineModule() = default;

llvm::Function* MachineModule::addKernel(const loop::Program& program, int kernel) {
  return emitKernel(*module_, program.kernels[kernel], program::kernelSymbol(program, kernel), target_);
}

std::string MachineModule::llvmText() const {
  std::string text;
  llvm::raw_string_ostream(text) << *module_;
  return text;
}

std::string MachineModule::generate(bool asText) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  {
    llvm::legacy::PassManager passes;  // Owns the passes that it is given.
    passes.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    llvm::TargetPassConfig* config = machine_->createPassConfig(passes);
    auto* moduleInfo = new llvm::MachineModuleInfoWrapperPass(machine_.get());
    passes.add(config);
    passes.add(moduleInfo);
    config->setDisableVerify(true);
    disableNeedlessPasses(*config);
    const bool cannotSelect = config->addISelPasses();
    config->addMachinePasses();
    config->setInitialized();
    const auto kind = asText ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
    if (cannotSelect || machine_->addAsmPrinter(passes, out, nullptr, kind, moduleInfo->getMMI().getContext())) {
      throw std::logic_error("LLVM cannot generate code for " + target_.triple);
    }
    passes.add(llvm::createFreeMachineFunctionPass());
    passes.run(*module_);
  }
  return std::string(bytes);
}

std::string llvmText(const loop::Program& program, const Machine& target) {
  MachineModule module(target);
  addAllKernels(module, program);
  return module.llvmText();
}

std::string assemblyText(const loop::Program& program, const Machine& target) {
  MachineModule module(target);
  addAllKernels(module, program);
  return module.assembly();
}

}  // namespace irc::codegen
