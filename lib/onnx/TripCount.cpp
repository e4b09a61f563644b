#include "TripCount.h"

#include <algorithm>
#include <set>
#include <vector>

#include "GraphImporter.h"
#include "interp/Operations.h"
#include "irc/interp/Interpreter.h"

namespace irc::onnx {
namespace {

/// Past these, reading the model would be slow, so the calls do the counting.
constexpr int64_t kMostInterpretedNodes = 1 << 16;
constexpr double kMostOperationsPerStep = 1 << 10;

/// The positions of the operands that the condition depends on, over any number of steps. It is the first of them.
std::set<size_t> operandsOfCondition(const Function& body, size_t carried) {
  const Values& results = body[body.result()].operands;
  std::set<size_t> positions{0};
  std::set<Value> seen;
  for (Values pending{results[0]}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    pending.insert(pending.end(), body[value].operands.begin(), body[value].operands.end());
    // Parameter 0 is the number of the step.
    if (body[value].kind != NodeKind::Param || value.id == 0) continue;
    positions.insert(value.id - 1);
    if (value.id <= carried) pending.push_back(results[value.id - 1]);
  }
  return positions;
}

/// The body on the step's number and the operands at `positions`. It gives the next values of those that are carried.
FunctionRef partOf(const Function& body, const std::set<size_t>& positions, size_t carried) {
  Builder builder(body.registry(), {}, {}, body.loc());
  Values arguments;
  for (const Value param : body.params()) {
    const bool isKept = param.id == 0 || positions.contains(param.id - 1);
    arguments.push_back(isKept ? builder.append(body[param]) : builder.missingConstant("unused", body[param].type));
  }
  const Value results = builder.inlineCall(body, arguments);
  Values next;
  for (const size_t position : positions) {
    if (position < carried) next.push_back(builder.field(results, static_cast<int>(position)));
  }
  return builder.finish(builder.tuple(next));
}

}  // namespace

std::optional<int64_t> countSteps(const Site& site, const Function& body, const Terms& operands, size_t carried,
                                  int64_t most) {
  Evaluator& evaluator = site.importer().evaluator();
  const std::set<size_t> positions = operandsOfCondition(body, carried);
  const auto isKnown = [&](size_t i) {
    return isSmall(operands[i].type()) && evaluator.dependenceOf(operands[i].value()).isKnown();
  };
  if (!std::ranges::all_of(positions, isKnown)) return std::nullopt;
  const FunctionRef part = primitiveForm(*partOf(body, positions, carried));
  if (!namedExtents(*part).empty() || interpretedOperations(*part) > kMostOperationsPerStep) return std::nullopt;

  std::vector<Tensor> inputs(1);
  for (const size_t i : positions) inputs.push_back(evaluator.evaluate(operands[i].value(), "the condition of Loop"));
  const int64_t nodes = std::ssize(part->nodes());
  for (int64_t step = 0; step * nodes < kMostInterpretedNodes; ++step) {
    if (step == most || inputs[1].integer(0) == 0) return step;
    site.spend(nodes);
    inputs[0] = Tensor::scalar(DType::I64, static_cast<double>(step));
    std::ranges::copy(interpret(*part, inputs), inputs.begin() + 1);
  }
  return std::nullopt;
}

}  // namespace irc::onnx
