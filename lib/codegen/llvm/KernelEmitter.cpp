#include "KernelEmitter.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <bit>
#include <stdexcept>
#include <vector>

#include "Operations.h"
#include "Strands.h"

namespace irc::codegen {
namespace {

using loop::Instr;
using loop::Opcode;

enum Parameter : uint8_t { Buffers, TaskBegin, TaskEnd, Scratch };

llvm::Function* declareKernel(llvm::Module& module, const std::string& symbol, const Machine& target) {
  llvm::IRBuilder<> b(module.getContext());
  auto* type =
      llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty(), b.getPtrTy()}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->getArg(Buffers)->setName("buffers");
  function->getArg(TaskBegin)->setName("taskBegin");
  function->getArg(TaskEnd)->setName("taskEnd");
  function->getArg(Scratch)->setName("scratch");
  function->addParamAttr(Scratch, llvm::Attribute::getWithAlignment(b.getContext(), llvm::Align(64)));
  function->setDoesNotThrow();
  // Only with a frame pointer can LLVM align the stack for spilled vectors, which otherwise straddle cache lines.
  function->addFnAttr("frame-pointer", "all");
  function->setAlignment(llvm::Align(64));

  // The CPU's name only tunes: the features alone say which instructions may be used.
  const Isa isa(target);
  function->addFnAttr("tune-cpu", target.cpu);
  function->addFnAttr("target-features", target.features + (isa.has("avx512f") ? ",+evex512" : ""));
  if (isa.isX86()) {
    function->addFnAttr("prefer-vector-width", "512");
    function->addFnAttr("min-legal-vector-width", "512");
  }
  return function;
}

class KernelEmitter {
 public:
  KernelEmitter(llvm::Function& function, const loop::Kernel& kernel, const Machine& target)
      : function_(function), kernel_(kernel), b_(function.getContext(), target), values_(kernel.instrs.size()) {}

  void emit() {
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "entry", &function_));
    loadBuffers();
    emitBlock(kernel_.body);
    if (streams_) emitStreamFence(b_);
    b_.CreateRetVoid();

    std::string problems;
    llvm::raw_string_ostream out(problems);
    if (llvm::verifyFunction(function_, &out)) fault(problems);
    llvm::DominatorTree dominators(function_);
    llvm::PromoteMemToReg(variables_, dominators);
    widenCarriedMasks(b_, function_);
    if (b_.broadcastTakesPort) repeatBroadcasts(b_, function_);
  }

 private:
  [[noreturn]] void fault(const std::string& problem) const {
    throw std::logic_error(fmt::format("kernel {} is malformed: {}", kernel_.name, problem));
  }

  /// Each written buffer gets a type of its own in LLVM's type-based alias analysis. Unlike alias scopes, that takes
  /// constant space per buffer.
  void loadBuffers() {
    llvm::MDBuilder metadata(b_.getContext());
    llvm::MDNode* root = metadata.createTBAARoot("buffers");
    const auto tag = [&](const std::string& name) {
      llvm::MDNode* type = metadata.createTBAAScalarTypeNode(name, root);
      return metadata.createTBAAStructTagNode(type, type, 0);
    };
    scratch_ = {function_.getArg(Scratch), tag("scratch")};
    for (const loop::Kernel::Param& param : kernel_.params) {
      LlvmValue entry = b_.CreateConstGEP1_64(b_.getPtrTy(), function_.getArg(Buffers), buffers_.size());
      buffers_.push_back({b_.CreateLoad(b_.getPtrTy(), entry, param.name),
                          tag(param.written ? fmt::format("written {}", buffers_.size()) : "read")});
    }
  }

  void emitBlock(const loop::Block& block) {
    Strands strands(b_);
    for (const loop::Id id : block) {
      strands.switchTo(kernel_.instrs[id].strand);
      values_[id] = emitInstr(id, kernel_.instrs[id]);
    }
    strands.switchTo(0);
  }

  loop::Type argType(const Instr& instr, size_t i) const { return kernel_.instrs[instr.args[i]].type; }

  /// LLVM lets a multiply-add overwrite whichever dead operand was defined last, so such a sum would move from register
  /// to register and spill. A fence, which costs no instruction, makes the sum the latest.
  bool accumulatesComputedFactors(const Instr& instr) const {
    const auto opcode = [&](size_t i) { return kernel_.instrs[instr.args[i]].opcode; };
    return instr.bits == static_cast<int>(Intrinsic::MulAdd) && opcode(0) == Opcode::Read &&
           opcode(1) == Opcode::Apply && opcode(2) == Opcode::Apply;
  }

  LlvmValue emitInstr(loop::Id id, const Instr& instr) {
    LlvmValues args;
    for (const loop::Id arg : instr.args) {
      if (!values_.at(arg)) fault(fmt::format("instruction {} uses {}, which has no value there", id, arg));
      args.push_back(values_[arg]);
    }
    llvm::Type* type = b_.typeOf(instr.type);
    switch (instr.opcode) {
      case Opcode::Const: return constant(instr, type);
      case Opcode::Iota: return b_.sequence(type, [](int i) { return i; });
      case Opcode::Apply: return apply(instr, args);
      case Opcode::Intrinsic:
        if (accumulatesComputedFactors(instr)) args[0] = b_.CreateArithmeticFence(args[0], type);
        return emitIntrinsic(b_, static_cast<Intrinsic>(instr.bits), instr.type.dtype, args);
      case Opcode::Splat: return b_.splat(args[0], lanesOf(type));
      case Opcode::Shuffle: return shuffle(instr, args);
      case Opcode::Bitcast: return reinterpret(instr, args[0]);
      case Opcode::Fold: return emitFold(b_, instr.op, argType(instr, 0), args[0]);
      case Opcode::Lookup: return lookups_.lookup(args[0], args[1]);
      case Opcode::Load:
        return fromMemory(instr, emitLoad(b_, address(instr, args[0]), memoryType(instr), instr.active,
                                          args.size() > 1 ? args[1] : nullptr));
      case Opcode::Gather:
        return fromMemory(
            instr, emitGather(b_, address(instr, args[0]), memoryType(instr)->getScalarType(), args[1], instr.active));
      case Opcode::Variable: return variable(instr, args[0]);
      case Opcode::Read: return b_.CreateLoad(type, args[0]);
      case Opcode::TaskBegin: return function_.getArg(TaskBegin);
      case Opcode::TaskEnd: return function_.getArg(TaskEnd);
      default: emitStatement(id, instr, args); return nullptr;
    }
  }

  void emitStatement(loop::Id id, const Instr& instr, LlvmArgs args) {
    switch (instr.opcode) {
      case Opcode::Store:
        if (args.size() > 2) return emitMaskedStore(b_, address(instr, args[0]), b_.boolsToBytes(args[1]), args[2]);
        return store(instr, address(instr, args[0]), b_.boolsToBytes(args[1]));
      case Opcode::Scatter:
        return emitScatter(b_, address(instr, args[0]), args[1], b_.boolsToBytes(args[2]), instr.active);
      case Opcode::Prefetch: return prefetch(address(instr, args[0]), instr.bits);
      case Opcode::Write: b_.CreateStore(args[1], args[0]); return;
      case Opcode::For:
        return b_.forRange(args[0], args[1], instr.name, [&](LlvmValue index) {
          values_[id] = index;
          emitBlock(instr.body);
        });
      case Opcode::If: return b_.ifElse(args[0], [&] { emitBlock(instr.body); }, [&] { emitBlock(instr.otherwise); });
      default: fault(fmt::format("instruction {} has an unknown opcode", id));
    }
  }

  static LlvmValue constant(const Instr& instr, llvm::Type* type) {
    const DType dtype = instr.type.dtype;
    const auto real = std::bit_cast<double>(instr.bits);
    if (isHalf(dtype)) return llvm::ConstantInt::get(type, halfBits(dtype, real));
    return isFloat(dtype) ? llvm::ConstantFP::get(type, real) : llvm::ConstantInt::get(type, instr.bits);
  }

  LlvmValue apply(const Instr& instr, LlvmArgs args) {
    switch (instr.op) {
      case te::Op::Select: return emitSelect(b_, args[0], args[1], args[2]);
      case te::Op::Cast: return emitCast(b_, argType(instr, 0).dtype, instr.type.dtype, args[0]);
      case te::Op::Reinterpret: return reinterpret(instr, args[0]);
      default: break;
    }
    LlvmValue result = emitApply(b_, instr.op, argType(instr, 0).dtype, args);
    // Strength reduction gains nothing from seeing into a quotient or a clamp, and nested ones take it seconds.
    const bool isClosed = instr.op >= te::Op::Div && instr.op <= te::Op::Max;
    return isClosed && instr.type.lanes == 1 && isInteger(instr.type.dtype) ? b_.CreateFreeze(result) : result;
  }

  LlvmValue reinterpret(const Instr& instr, LlvmValue value) {
    return fromMemory(instr, b_.CreateBitCast(b_.boolsToBytes(value), memoryType(instr)));
  }

  LlvmValue shuffle(const Instr& instr, LlvmArgs args) {
    const int lanes = argType(instr, 0).lanes;
    llvm::SmallVector<int, 64> pattern;
    for (const int lane : instr.pattern) pattern.push_back(lane < lanes ? lane : lane - lanes + lanesOf(args[0]));
    pattern.resize(std::bit_ceil(pattern.size()), -1);
    return b_.shuffle(args[0], args.size() > 1 ? args[1] : nullptr, pattern);
  }

  LlvmValue variable(const Instr& instr, LlvmValue initial) {
    llvm::AllocaInst* slot = b_.stackSlot(initial->getType());
    slot->setName(instr.name);
    variables_.push_back(slot);
    b_.CreateStore(initial, slot);
    return slot;
  }

  Address address(const Instr& instr, LlvmValue offset) {
    const Address& start = instr.buffer == loop::kScratch ? scratch_ : buffers_.at(instr.buffer);
    return {b_.CreatePtrAdd(start.pointer, offset), start.tag};
  }

  llvm::Type* memoryType(const Instr& instr) {
    return b_.typeOf({instr.type.dtype == DType::Bool ? DType::U8 : instr.type.dtype, instr.type.lanes});
  }

  LlvmValue fromMemory(const Instr& instr, LlvmValue value) {
    return instr.type.dtype == DType::Bool ? b_.CreateIsNotNull(value) : value;
  }

  void store(const Instr& instr, Address to, LlvmValue value) {
    if (instr.bits != 1 || instr.active != lanesOf(value)) return emitStore(b_, to, value, instr.active);
    emitStreamingStore(b_, to, value);
    streams_ = true;
  }

  void prefetch(Address at, int64_t level) {
    LlvmValue forReading = b_.getInt32(0);
    LlvmValue locality = b_.getInt32(level == 2 ? 2 : 3);
    LlvmValue dataCache = b_.getInt32(1);
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()}, {at.pointer, forReading, locality, dataCache});
  }

  llvm::Function& function_;
  const loop::Kernel& kernel_;
  VectorBuilder b_;
  LookupEmitter lookups_{b_};
  std::vector<LlvmValue> values_;
  std::vector<Address> buffers_;
  Address scratch_{};
  std::vector<llvm::AllocaInst*> variables_;
  bool streams_ = false;
};

}  // namespace

llvm::Function* emitKernel(llvm::Module& module, const loop::Kernel& kernel, const std::string& symbol,
                           const Machine& target) {
  llvm::Function* function = declareKernel(module, symbol, target);
  KernelEmitter(*function, kernel, target).emit();
  return function;
}

}  // namespace irc::codegen
