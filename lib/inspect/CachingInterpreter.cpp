#include "CachingInterpreter.h"

#include <llvm/Support/xxhash.h>

#include "Course.h"
#include "Graphs.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "te/Walk.h"

namespace irc::inspect {
namespace {

/// Less work than this is not worth a thread.
constexpr double kThreadedWork = 100'000;
/// Nor is less than this worth a place in the cache.
constexpr double kRememberedWork = 10'000;

double pointsOf(std::span<const te::Expr> axes) {
  double points = 1;
  for (const te::Expr& axis : axes) points *= axis.op() == te::Op::Axis ? static_cast<double>(axis.extent()) : 1;
  return points;
}

double workOf(const te::Compute& compute) {
  double perElement = 1;
  for (const te::Expr& sum : te::collect(compute.body, te::Op::Reduce)) perElement += pointsOf(sum.reducedAxes());
  return perElement * pointsOf(compute.axes);
}

std::string cacheKey(const Node& node, std::string_view part, const Tensors& operands) {
  std::string key = fmt::format("{} {} {}", static_cast<const void*>(node.op.get()), node.op->name, part);
  for (const auto& [name, value] : node.attrs) key += " " + value.str();
  for (const Tensor& operand : operands) {
    const llvm::XXH128_hash_t hash = llvm::xxh3_128bits({static_cast<const uint8_t*>(operand.data()), operand.bytes()});
    key += fmt::format(" {} {:x} {:x}", Type::of(operand), hash.high64, hash.low64);
  }
  return key;
}

}  // namespace

std::vector<Tensors> valuesOf(const Function& fn, std::span<const Tensor> inputs,
                              const std::function<Tensors(Value, const Tensors& operands)>& step) {
  std::vector<Tensors> values;
  for (const Node& node : fn.nodes()) {
    if (node.kind == NodeKind::Param) {
      const size_t count = node.type.leaves().size();
      if (count > inputs.size()) throw error(node.loc, "the input for %{} is missing", node.name);
      values.emplace_back(inputs.begin(), inputs.begin() + count);
      inputs = inputs.subspan(count);
      continue;
    }
    values.push_back(step(Value{static_cast<uint32_t>(values.size())}, operandsOf(node, values)));
  }
  return values;
}

std::vector<Tensors> CachingInterpreter::run(const Function& fn, std::span<const Tensor> inputs) {
  const auto step = [&](Value value, const Tensors& operands) { return evaluate(fn, value, operands); };
  return valuesOf(fn, inputs, step);
}

Tensors CachingInterpreter::evaluate(const Function& fn, Value value, const Tensors& operands, bool remember) {
  const Node& node = fn[value];
  if (node.kind == NodeKind::Call || (node.op && node.op->expand)) {
    const FunctionRef primitives = settled(primitiveForm(*isolate(node, fn.nodes(), fn.registry())), operands);
    return run(*primitives, operands)[primitives->result().id];
  }
  if (!node.op || !node.op->compute) return irc::evaluate(node, fn.nodes(), fn.registry(), operands);
  return {evaluatePart(node, "", computeOf(node, fn.nodes()), operands, remember)};
}

Tensor CachingInterpreter::evaluatePart(const Node& node, std::string_view part, const te::Compute& compute,
                                        const Tensors& operands, bool remember) {
  const double work = workOf(compute);
  work_ += work;
  const int threads = work < kThreadedWork ? 1 : threads_;
  if (!remember || work < kRememberedWork || !compute.body.hasReduce())
    return irc::evaluate(compute, operands, threads);
  Tensor& result = results_[cacheKey(node, part, operands)];
  if (!result.defined()) result = irc::evaluate(compute, operands, threads);
  return result;
}

}  // namespace irc::inspect
