#include "Library.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <utility>

#include "Fleet.h"
#include "LibraryParts.h"
#include "StoredWeights.h"
#include "codegen/Isa.h"
#include "codegen/llvm/KernelEmitter.h"
#include "codegen/llvm/MachineModule.h"
#include "ir/CallNumber.h"
#include "program/Layout.h"
#include "runtime/Library.h"
#include "support/Polling.h"

namespace irc::codegen {
namespace {

using Constants = std::vector<llvm::Constant*>;

constexpr llvm::StringLiteral kEntryPrefix = "irc_library";
/// Code reaches its data with 32-bit offsets.
constexpr size_t kMostEmbeddedBytes = size_t{3} << 29;

void refuseExternalCode(const loop::Program& program) {
  for (const loop::Launch& launch : program.launches) {
    if (launch.kernel >= 0 || launch.control != loop::Launch::Control::None || givesCallNumber(launch.external))
      continue;
    throw error(launch.origins.empty() ? SourceLoc() : launch.origins.front().loc,
                "{} runs external code, which a built library cannot carry", launch.name)
        .hint("leave out the back end's plug-in, or define the operator by `compute` or by other operators");
  }
}

/// Writes the tables of `runtime::Library`, field by field, and the functions of the C header.
class LibraryWriter {
 public:
  LibraryWriter(llvm::Module& module, std::span<const LibraryVariant> variants, const LibraryOptions& options)
      : module_(module), variants_(variants), options_(options), b_(module_.getContext()) {}

  void write(std::span<const program::Layout> layouts, const LibraryInterface& interface,
             const StoredWeights& weights) {
    linkRuntime();
    Constants variants;
    for (size_t i = 0; i < variants_.size(); ++i) {
      kernels_.clear();
      addModel(variants_[i], layouts[i], weights.variants[i], interface, variants);
      addPacking(variants_[i], weights.variants[i], variants);
      const Machine& target = variants_[i].target;
      variants.insert(variants.end(), {text(target.cpu), word(Isa(target).features()), word(amdFamilyOf(target))});
    }
    const bool embeds = options_.weightsFile.empty();
    const Constants fields = {table(variants),
                              word(variants_.size()),
                              tensors(interface),
                              word(options_.defaultThreads),
                              embeds ? bytes(weights.bytes) : null(),
                              embeds ? null() : text(options_.weightsFile),
                              word(weights.bytes.size()),
                              word(weights.checksum),
                              state()};
    if (fields.size() * 8 != sizeof(runtime::Library) ||
        variants.size() * 8 != variants_.size() * sizeof(runtime::Variant)) {
      throw std::logic_error("runtime::Library has other fields");
    }
    exportEntries(table(fields), interface);
    dropUnusedFunctions();
  }

 private:
  template <typename... Tables>
  void addTables(Constants& fields, const Tables&... tables) {
    (fields.insert(fields.end(), {rows(tables), word(tables.size())}), ...);
  }

  void addModel(const LibraryVariant& variant, const program::Layout& layout, const VariantWeights& weights,
                const LibraryInterface& interface, Constants& fields) {
    Constants launches;
    for (size_t i = 0; i < layout.launches.size(); ++i) {
      const runtime::Launch& launch = layout.launches[i];
      launches.insert(launches.end(), {kernel(variant, variant.program.launches[i].kernel), word(launch.action),
                                       word(launch.operand), word(launch.firstArgument)});
    }
    fields.insert(fields.end(), {table(launches), word(layout.launches.size())});
    addTables(fields, arguments(layout, weights), layout.checks, layout.formulas, layout.guards, layout.updates,
              layout.regions, layout.tensors, layout.extents, layout.states);
    fields.insert(fields.end(), {word(interface.passed.inputs.size()), word(interface.passed.outputs.size())});
  }

  void addPacking(const LibraryVariant& variant, const VariantWeights& weights, Constants& fields) {
    Constants launches;
    for (size_t i = 0; i < weights.launches.size(); ++i) {
      const runtime::Packing::Launch& launch = weights.launches[i];
      launches.insert(launches.end(),
                      {kernel(variant, variant.program.setup[i].kernel), word(launch.tasks), word(launch.scratchBytes),
                       word(launch.firstArgument), word(launch.argumentCount)});
    }
    addTables(fields, weights.buffers);
    fields.insert(fields.end(), {table(launches), word(weights.launches.size())});
    addTables(fields, weights.arguments);
    fields.push_back(word(weights.packedBytes));
  }

  llvm::Constant* kernel(const LibraryVariant& variant, int number) {
    if (number < 0) return null();
    llvm::Function*& function = kernels_[number];
    if (function) return function;
    pollForStop();
    std::string symbol = program::kernelSymbol(variant.program, number);
    if (variants_.size() > 1) symbol += "." + variant.target.cpu;
    function = emitKernel(module_, variant.program.kernels[number], symbol, variant.target);
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    return function;
  }

  void linkRuntime() {
    const bool isArm = Isa(variants_.front().target).isArm();
    const std::string_view bitcode = isArm ? kRuntimeBitcode_aarch64 : kRuntimeBitcode_x86_64;
    auto runtime = llvm::cantFail(llvm::parseBitcodeFile({bitcode, "runtime"}, module_.getContext()));
    runtime->setTargetTriple(module_.getTargetTriple());
    if (llvm::Linker::linkModules(module_, std::move(runtime))) throw std::logic_error("cannot link the runtime");
  }

  llvm::Constant* null() { return llvm::ConstantPointerNull::get(b_.getPtrTy()); }
  llvm::Constant* word(uint64_t value) { return b_.getInt64(value); }

  llvm::GlobalVariable* global(llvm::Constant* value, int64_t alignment) {
    auto* variable =
        new llvm::GlobalVariable(module_, value->getType(), true, llvm::GlobalValue::PrivateLinkage, value);
    variable->setAlignment(llvm::Align(alignment));
    return variable;
  }

  llvm::Constant* table(const Constants& fields) {
    return global(llvm::ConstantStruct::getAnon(b_.getContext(), fields), 8);
  }
  llvm::Constant* words(llvm::ArrayRef<int64_t> values) {
    return global(llvm::ConstantDataArray::get(b_.getContext(), values), 8);
  }
  template <typename Row>
  llvm::Constant* rows(const std::vector<Row>& table) {
    std::vector<int64_t> fields(table.size() * sizeof(Row) / sizeof(int64_t));
    if (!fields.empty()) std::memcpy(fields.data(), table.data(), fields.size() * sizeof(int64_t));
    return words(fields);
  }
  llvm::Constant* text(std::string_view value) {
    return global(llvm::ConstantDataArray::getString(b_.getContext(), value), 1);
  }
  llvm::Constant* bytes(std::string_view value) {
    return global(llvm::ConstantDataArray::getRaw(value, value.size(), b_.getInt8Ty()), program::kBufferAlignment);
  }

  llvm::Constant* state() {
    auto* type = llvm::ArrayType::get(b_.getInt8Ty(), sizeof(runtime::LibraryState));
    llvm::GlobalVariable* variable = global(llvm::Constant::getNullValue(type), program::kBufferAlignment);
    variable->setConstant(false);
    return variable;
  }

  static std::vector<runtime::Argument> arguments(const program::Layout& layout, const VariantWeights& weights) {
    std::vector<runtime::Argument> placed = layout.arguments;
    for (runtime::Argument& argument : placed) {
      if (argument.block == runtime::WeightsBlock) argument.position = weights.positions[argument.position];
    }
    return placed;
  }

  llvm::Constant* tensors(const LibraryInterface& interface) {
    const auto numberOf = [](const Extent& extent) { return extent.isOpen() ? -1 : extent.value(); };
    Constants fields;
    for (const auto* specs : {&interface.passed.inputs, &interface.states, &interface.passed.outputs}) {
      for (const auto& [name, type] : *specs) {
        Shape shape;
        for (const Extent& extent : type.extents()) shape.push_back(numberOf(extent));
        fields.insert(fields.end(), {text(name), text(dtypeName(type.dtype())), words(shape), word(type.rank()),
                                     word(numberOf(type.count() * byteSize(type.dtype())))});
      }
    }
    return table(fields);
  }

  /// No pass runs that would drop the parts of the runtime that only other libraries' entries reach.
  void dropUnusedFunctions() {
    for (bool dropped = true; dropped;) {
      dropped = false;
      for (llvm::Function& function : llvm::make_early_inc_range(module_)) {
        if (!function.hasLocalLinkage() || !function.use_empty()) continue;
        function.eraseFromParent();
        dropped = true;
      }
    }
  }

  /// Hides all that there is, so that two models link into one program, and exports a wrapper for each entry.
  void exportEntries(llvm::Constant* library, const LibraryInterface& interface) {
    std::vector<std::pair<std::string, llvm::Function*>> entries;
    for (llvm::GlobalValue& value : module_.global_values()) {
      if (value.isDeclaration() || value.hasLocalLinkage() || value.hasAppendingLinkage()) continue;
      value.setLinkage(llvm::GlobalValue::InternalLinkage);
      if (auto* object = llvm::dyn_cast<llvm::GlobalObject>(&value)) object->setComdat(nullptr);
      llvm::StringRef name = value.getName();
      if (!name.consume_front(kEntryPrefix)) continue;
      if (interface.declares(name.drop_front()))
        entries.emplace_back(options_.prefix + name.str(), llvm::cast<llvm::Function>(&value));
      value.setName("irc." + name.str());
    }
    for (const auto& [name, entry] : entries) {
      auto* type =
          llvm::FunctionType::get(entry->getReturnType(), entry->getFunctionType()->params().drop_front(), false);
      auto* wrapper = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_);
      wrapper->setDoesNotThrow();
      b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", wrapper));
      std::vector<llvm::Value*> args = {library};
      for (llvm::Argument& arg : wrapper->args()) args.push_back(&arg);
      llvm::CallInst* result = b_.CreateCall(entry, args);
      result->setTailCall();
      b_.CreateRet(type->getReturnType()->isVoidTy() ? nullptr : result);
    }
  }

  llvm::Module& module_;
  std::span<const LibraryVariant> variants_;
  const LibraryOptions& options_;
  /// Of the variant that is being written.
  std::map<int, llvm::Function*> kernels_;
  llvm::IRBuilder<> b_;
};

}  // namespace

LibraryFiles buildLibrary(std::vector<LibraryVariant> variants, const Signature& signature,
                          const LibraryOptions& options) {
  const Machine& target = variants.front().target;
  if (!Isa(target).isX86() && !Isa(target).isArm()) {
    throw error({}, "cannot build a library for {}", target.triple)
        .hint("the targets are x86_64-linux-gnu and aarch64-linux-gnu");
  }
  std::vector<program::Layout> layouts;
  for (const LibraryVariant& variant : variants) {
    refuseExternalCode(variant.program);
    layouts.push_back(program::layOut(variant.program, signature));
  }
  const LibraryInterface interface(signature, layouts.front());
  StoredWeights weights = storeWeights(variants, layouts);
  if (options.weightsFile.empty() && weights.bytes.size() > kMostEmbeddedBytes) {
    throw error({}, "the weights take {} bytes, and a library can hold {}", weights.bytes.size(), kMostEmbeddedBytes)
        .hint("keep them in a file of their own, with --separate-weights");
  }

  LibraryFiles files{.header = libraryHeader(interface, variants, options)};
  {
    MachineModule machine(target);
    LibraryWriter(machine.module(), variants, options).write(layouts, interface, weights);
    files.code = machine.object();
  }
  if (!options.soname.empty()) files.code = linkSharedLibrary(files.code, options.soname, target);
  if (!options.weightsFile.empty()) {
    const runtime::WeightsHeader header{.checksum = weights.checksum, .bytes = std::ssize(weights.bytes)};
    files.weights = std::move(weights.bytes.insert(0, reinterpret_cast<const char*>(&header), sizeof(header)));
  }
  return files;
}

}  // namespace irc::codegen
