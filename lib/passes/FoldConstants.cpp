#include "FoldConstants.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "Common.h"
#include "Fuse.h"
#include "LoopConstants.h"
#include "Structure.h"
#include "interp/OpenNodes.h"
#include "ir/Branches.h"
#include "ir/Loop.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/ir/IndexCheck.h"

namespace irc {
namespace {

using passes::dataOf;
using passes::elementsOf;
using passes::OpClass;
using passes::Structure;

constexpr const char* kTopic = "fold-constants";

/// How many elements one node may add to those of its operands, and all the nodes of a module together.
constexpr double kMaxGrowth = 1 << 22;
constexpr double kMaxTotalGrowth = 1 << 26;
/// A broadcast or transpose of more elements stays a formula where its reader can look through it.
constexpr double kMaxStoredView = 4096;
/// Weights of more elements that are decoded from narrower constants stay a formula, for a kernel to decode.
constexpr double kMaxStoredDecoding = 8192;
/// Work is counted in additions. A node with less than this is not worth a kernel of its own.
constexpr double kLightWork = 1 << 16;
/// What the interpreter spends on a node before it computes any element.
constexpr double kWorkPerNode = 1 << 12;
/// About what the interpreter does in the time of one compile.
constexpr double kCompileWork = 1 << 21;
constexpr double kMaxInterpretedWork = 1 << 30;
constexpr double kMaxCompiledWork = 1e11;
/// An `if` is decided only once its condition has been computed, and may itself give the next condition.
constexpr int kMaxRounds = 8;

/// What computing one node takes.
struct Effort {
  double work = 0;
  /// Elements beyond those of the operands.
  double growth = 0;
  /// Why it must not be computed now; null if it may.
  const char* obstacle = nullptr;
};

/// Adds the constants of `type` from the front of `tensors`.
Value addConstants(Builder& b, const Type& type, std::span<const Tensor>& tensors) {
  if (type.isTensor()) {
    const Value value = b.constant(tensors.front());
    tensors = tensors.subspan(1);
    return value;
  }
  Values fields;
  for (const Type& field : type.fields()) fields.push_back(addConstants(b, field, tensors));
  return b.tuple(std::move(fields));
}

bool readsOnlyType(const Node& node) { return node.is("shape_of") || node.is("ndarray_size"); }

class Folder {
 public:
  Folder(const Module& module, const PassContext& context) : context_(context), structures_(module.registry) {}

  FunctionRef run(FunctionRef fn) {
    fn = fold(fn);
    if (context_.remarks != nullptr) report(*fn);
    return fn;
  }

 private:
  FunctionRef fold(FunctionRef fn) {
    fn = foldWithoutWork(fn);
    for (int round = 1;; ++round) {
      const FunctionRef before = fn;
      fn = foldBatch(foldBatch(fn, true), false);
      const bool hasIf = std::any_of(fn->nodes().begin(), fn->nodes().end(),
                                     [](const Node& node) { return node.kind == NodeKind::If; });
      if (fn == before || !hasIf) break;
      fn = foldWithoutWork(fn);
      if (round == kMaxRounds) break;
    }
    return passes::moveConstantsIntoLoops(fn, [&](const FunctionRef& body) { return fold(body); });
  }

  /// The nodes that depend on no input and may be computed, and of those the ones to replace.
  struct Selection {
    std::vector<bool> known;
    std::vector<bool> replaced;
    /// Why a node with known operands stays.
    std::vector<const char*> reasons;
    std::vector<double> work;
    double growth = 0;
  };

  /// A decided `if`, a shape, or a constant under another shape.
  FunctionRef foldWithoutWork(const FunctionRef& fn) {
    const auto isCandidate = [&](const Node& node) {
      const bool readsConstant = !node.operands.empty() && dataOf((*fn)[node.operands[0]]) != nullptr;
      return readsConstant || readsOnlyType(node);
    };
    if (std::none_of(fn->nodes().begin(), fn->nodes().end(), isCandidate)) return fn;
    return rewrite(*fn, [&](Builder& b, const Node& node, Value) -> std::optional<Value> {
      if (readsOnlyType(node)) return b.expand(node);
      const Tensor* first = node.operands.empty() ? nullptr : dataOf(b[node.operands[0]]);
      if (first == nullptr) return std::nullopt;
      if (node.kind == NodeKind::If) return node.operands[first->integer(0) != 0 ? 1 : 2];
      if (node.type.isOpen()) return std::nullopt;
      if (passes::isReshape(node, b.nodes(), structures_)) return b.constant(first->reshaped(node.type.shape()));
      return std::nullopt;
    });
  }

  Effort effortOf(const Node& node, const Function& fn) {
    if (node.kind == NodeKind::Constant && !dataOf(node)) return {.obstacle = "it needs a constant that is missing"};
    if (isOpen(node, fn.nodes())) return {.obstacle = "it depends on an open extent"};
    if (node.kind == NodeKind::Call) return effortOf(node.callee);
    if (node.kind == NodeKind::Loop) return effortOfLoop(node);
    if (node.kind != NodeKind::Op) return {};
    if (node.is("qnn.dequantize") || node.is("qnn.dequantize_blocks") || node.is("qnn.unpack"))
      return {.obstacle = "quantized weights stay integers"};
    const Structure& structure = structures_.of(node, fn.nodes());
    if (structure.kind == OpClass::Opaque) return {.obstacle = "it calls external code"};
    Values operands = node.operands;
    if (operands.size() == 1 && fn[operands[0]].kind == NodeKind::Tuple) operands = fn[operands[0]].operands;
    std::sort(operands.begin(), operands.end());
    operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
    const double elements = elementsOf(node.type);
    double growth = elements;
    for (const Value operand : operands) growth -= elementsOf(fn[operand].type);
    return {elements * (1 + structure.cost), std::max(0.0, growth)};
  }

  Effort effortOfLoop(const Node& loop) {
    const std::optional<Extent> steps = LoopParts(loop).steps;
    if (!steps) return {.obstacle = "its number of steps is not known"};
    const Effort step = effortOf(loop.callee);
    const double overhead = kWorkPerNode * static_cast<double>(loop.callee->nodes().size());
    return {(step.work + overhead) * static_cast<double>(steps->value()), step.growth + elementsOf(loop.type),
            step.obstacle};
  }

  /// Recurses on the depth of calls, which is limited.
  Effort effortOf(const FunctionRef& callee) {
    if (const auto found = calls_.find(callee); found != calls_.end()) return found->second;
    if (passes::isSealed(*callee)) return {.obstacle = "the function belongs to a pattern or a back end"};
    Effort total;
    for (const Node& node : callee->nodes()) {
      const Effort effort = effortOf(node, *callee);
      total = {total.work + effort.work, total.growth + effort.growth,
               total.obstacle != nullptr ? total.obstacle : effort.obstacle};
    }
    return calls_[callee] = total;
  }

  Selection select(const Function& fn, double maxWork) {
    const size_t count = fn.nodes().size();
    Selection chosen{std::vector<bool>(count), std::vector<bool>(count), std::vector<const char*>(count),
                     std::vector<double>(count)};
    const std::vector<uint32_t> branches = branchesOf(fn);
    for (size_t id = 0; id < count; ++id) {
      const Node& node = fn.nodes()[id];
      if (node.kind == NodeKind::Param || isOpen(node, fn.nodes()) ||
          !std::all_of(node.operands.begin(), node.operands.end(), [&](Value v) { return chosen.known[v.id]; })) {
        continue;
      }
      Effort effort = effortOf(node, fn);
      if (effort.growth > std::min(kMaxGrowth, growthLeft_ - chosen.growth)) {
        effort.obstacle = "the result would take far more memory than its operands";
      } else if (effort.work > maxWork) {
        effort.obstacle = "it would take too long to compute";
      } else if (branches[id] != 0 && hasChecks(node)) {
        effort.obstacle = "its indices are checked only if its side of the if is taken";
      }
      chosen.reasons[id] = effort.obstacle;
      if (effort.obstacle != nullptr) continue;
      chosen.known[id] = true;
      chosen.work[id] = effort.work;
      chosen.growth += effort.growth;
    }
    markReplaced(fn, chosen);
    return chosen;
  }

  /// Goes back from the result through the nodes that stay, and replaces the first known ones that it meets.
  void markReplaced(const Function& fn, Selection& chosen) {
    const size_t count = fn.nodes().size();
    const std::vector<bool> decodes = findDecodings(fn, chosen.known);
    std::vector<bool> read(count);
    std::vector<bool> onlyWeights(count, true);
    std::vector<bool> onlyContracted(count, true);
    read[fn.result().id] = true;
    onlyContracted[fn.result().id] = false;
    for (size_t id = count; id-- > 0;) {
      const Node& node = fn.nodes()[id];
      if (!read[id] || node.kind == NodeKind::Constant) continue;
      if (chosen.known[id] && node.kind != NodeKind::Tuple) {
        if (id != fn.result().id) chosen.reasons[id] = reasonToKeep(node, fn, onlyContracted[id]);
        if (id != fn.result().id && decodes[id] && onlyWeights[id]) chosen.reasons[id] = "narrow weights stay narrow";
        chosen.replaced[id] = chosen.reasons[id] == nullptr;
        if (chosen.replaced[id]) continue;
      }
      const auto isComputed = [&](Value v) { return chosen.known[v.id] && fn[v].kind == NodeKind::Op; };
      const bool contracts =
          node.kind == NodeKind::Op && std::any_of(node.operands.begin(), node.operands.end(), isComputed) &&
          (chosen.known[id] ? onlyContracted[id] : structures_.of(node, fn.nodes()).kind == OpClass::Anchor);
      for (const Value operand : node.operands) {
        read[operand.id] = true;
        if (!contracts) onlyContracted[operand.id] = false;
        if (decodes[operand.id] || fn[operand].kind == NodeKind::Tuple)
          onlyWeights[operand.id] =
              onlyWeights[operand.id] && (chosen.known[id] ? onlyWeights[id] : takesAsWeights(node, operand, fn));
      }
    }
  }

  /// The large known nodes that widen, element by element, constants that are integers or 16-bit floats.
  std::vector<bool> findDecodings(const Function& fn, const std::vector<bool>& known) {
    constexpr double kLeastGrowth = 1.5;
    const size_t count = fn.nodes().size();
    std::vector<bool> decodes(count);
    std::vector<bool> hasCodes(count);
    // Of the constants that a node is made from; infinite if that takes more than a formula for each element.
    std::vector<double> sourceBytes(count);
    for (size_t id = 0; id < count; ++id) {
      const Node& node = fn.nodes()[id];
      if (!known[id]) continue;
      const double elements = elementsOf(node.type);
      const double bytes = node.type.isTensor() ? elements * byteSize(node.type.dtype()) : 0;
      if (node.kind == NodeKind::Constant) {
        sourceBytes[id] = bytes;
        hasCodes[id] = elements > passes::kMaxTableSize && (isInteger(node.type.dtype()) || isHalf(node.type.dtype()));
        continue;
      }
      for (const Value operand : node.operands) {
        sourceBytes[id] += sourceBytes[operand.id];
        hasCodes[id] = hasCodes[id] || hasCodes[operand.id];
      }
      if (!hasCodes[id] || node.kind == NodeKind::Tuple) continue;
      if (node.kind != NodeKind::Op || structures_.of(node, fn.nodes()).kind > OpClass::Injective)
        sourceBytes[id] = INFINITY;
      decodes[id] = elements > kMaxStoredDecoding && bytes >= kLeastGrowth * sourceBytes[id];
    }
    return decodes;
  }

  /// Whether `node` multiplies by `operand` as by a matrix of floats, or takes rows from it. The filters of a window
  /// are folded, since its fast algorithms transform them anyway.
  bool takesAsWeights(const Node& node, Value operand, const Function& fn) {
    constexpr int kMostMatrixRank = 3;
    const Type& type = fn[operand].type;
    if (node.kind != NodeKind::Op || !type.isTensor() || !isFloat(type.dtype()) || type.rank() > kMostMatrixRank)
      return false;
    const Structure& structure = structures_.of(node, fn.nodes());
    const auto position = static_cast<size_t>(std::ranges::find(node.operands, operand) - node.operands.begin());
    return structure.kind == OpClass::Anchor ||
           (structure.kind == OpClass::Injective && structure.operands[position].kind == passes::Access::Other);
  }

  const char* reasonToKeep(const Node& node, const Function& fn, bool onlyContracted) {
    if (node.kind != NodeKind::Op || !node.type.isTensor() || elementsOf(node.type) <= kMaxStoredView) return nullptr;
    const Structure& structure = structures_.of(node, fn.nodes());
    if (structure.kind != OpClass::View) return nullptr;
    if (2 * effortOf(node, fn).growth >= elementsOf(node.type)) return "it only repeats a smaller constant";
    if (!onlyContracted || !structure.operands[0].isOneToOne()) return nullptr;
    // A reshape is kept only for the sake of a view before it.
    const Node& operand = fn[node.operands[0]];
    const bool followsView = operand.kind == NodeKind::Op && structures_.of(operand, fn.nodes()).kind == OpClass::View;
    return !structure.isReshape || followsView ? "a contraction packs its weights in any order" : nullptr;
  }

  /// Computes all the light nodes by the interpreter, or else all the rest, as one function.
  FunctionRef foldBatch(const FunctionRef& fn, bool light) {
    const Selection chosen = select(*fn, light ? kLightWork : maxWork());
    if (std::find(chosen.replaced.begin(), chosen.replaced.end(), true) == chosen.replaced.end()) return fn;
    growthLeft_ -= chosen.growth;
    const std::vector<Tensor> results = evaluate(*fn, chosen, light);
    std::span<const Tensor> rest = results;
    return rewrite(*fn, [&](Builder& b, const Node& node, Value old) -> std::optional<Value> {
      if (chosen.replaced[old.id]) return addConstants(b, node.type, rest);
      const Values& operands = (*fn)[old].operands;
      const auto mayBeNew = [&](Value v) { return chosen.replaced[v.id] || (*fn)[v].kind == NodeKind::Tuple; };
      if (!node.op || std::none_of(operands.begin(), operands.end(), mayBeNew)) return std::nullopt;
      // An operator may refuse a value once it is a constant, such as a scale that is not positive.
      return b.call({&node.op, 1}, node.operands, node.attrs);
    });
  }

  double maxWork() const { return context_.evaluateLarge ? kMaxCompiledWork : kMaxInterpretedWork; }

  std::vector<Tensor> evaluate(const Function& fn, const Selection& chosen, bool light) const {
    std::vector<bool> used = chosen.replaced;
    double work = 0;
    for (size_t id = used.size(); id-- > 0;) {
      if (!used[id]) continue;
      work += chosen.work[id];
      for (const Value operand : fn.nodes()[id].operands) used[operand.id] = true;
    }
    Builder b(fn.registry(), "constants", {}, fn.loc());
    Values renamed(used.size());
    Values results;
    std::vector<Tensor> inputs;
    for (size_t id = 0; id < used.size(); ++id) {
      if (!used[id]) continue;
      Node node = fn.nodes()[id];
      if (node.kind == NodeKind::Constant && node.constant.size() > passes::kMaxTableSize) {
        // As a constant it would tempt the compiler to prepare it for calls that never come.
        renamed[id] = b.param(fmt::format("c{}", inputs.size()), node.type);
        inputs.push_back(node.constant);
        continue;
      }
      for (Value& operand : node.operands) operand = renamed[operand.id];
      renamed[id] = b.append(std::move(node));
      if (chosen.replaced[id]) results.push_back(renamed[id]);
    }
    const FunctionRef batch = b.finish(b.tuple(std::move(results)));
    if (light || work <= kCompileWork || !context_.evaluateLarge) return interpret(*batch, inputs);
    return context_.evaluateLarge(*fuseOps({fn.registry(), {batch}, {}}, {}).functions[0], inputs);
  }

  void report(const Function& fn) {
    const Selection chosen = select(fn, maxWork());
    for (size_t id = 0; id < fn.nodes().size(); ++id) {
      const Node& node = fn.nodes()[id];
      if (chosen.reasons[id] == nullptr || node.kind == NodeKind::Constant) continue;
      passes::remark(context_, kTopic, node.loc, "{} of constants, giving {}, is not folded: {}",
                     node.kind == NodeKind::Op ? node.op->name : "a call", node.type, chosen.reasons[id]);
    }
  }

  const PassContext& context_;
  passes::StructureCache structures_;
  std::unordered_map<FunctionRef, Effort> calls_;
  double growthLeft_ = kMaxTotalGrowth;
};

}  // namespace

Module foldConstants(const Module& module, const PassContext& context) {
  Folder folder(module, context);
  return passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) { return folder.run(fn); });
}

}  // namespace irc
