#include "Course.h"

#include <algorithm>
#include <optional>

#include "Graphs.h"
#include "interp/MatchExtents.h"
#include "ir/SetExtents.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"

namespace irc::inspect {
namespace {

bool isIf(const Node& node) { return node.kind == NodeKind::If; }

}  // namespace

ExtentValues extentsOfInputs(const Function& fn, std::span<const Tensor> inputs) {
  const bool isOpen = std::ranges::any_of(fn.params(), [&](Value param) { return fn[param].type.isOpen(); });
  return isOpen ? matchExtents(Signature::of(fn).inputs, inputs) : ExtentValues();
}

Course::Course(const Function& fn, std::span<const Tensor> inputs)
    : extents(extentsOfInputs(fn, inputs)), runs(fn.nodes().size(), true), taken(fn.nodes().size()) {
  if (std::ranges::none_of(fn.nodes(), isIf) && extentsSetIn(fn).empty()) return;
  runs.assign(runs.size(), false);
  std::vector<std::vector<Tensor>> values(runs.size());
  interpret(fn, inputs, [&](Value value, std::span<const Tensor> tensors) {
    const Node& node = fn[value];
    runs[value.id] = true;
    values[value.id].assign(tensors.begin(), tensors.end());
    if (isIf(node)) taken[value.id] = node.operands[values[node.operands[0].id][0].integer(0) != 0 ? 1 : 2];
    if (!extentsSetBy(node).empty()) evaluate(node, fn.nodes(), fn.registry(), operandsOf(node, values), extents);
  });
}

FunctionRef settled(const FunctionRef& fn, std::span<const Tensor> inputs) {
  const Course course(*fn, inputs);
  const auto takeSide = [&](Builder&, const Node& node, Value old) -> std::optional<Value> {
    if (!isIf(node) || !course.runs[old.id]) return std::nullopt;
    return node.operands[course.taken[old.id] == (*fn)[old].operands[1] ? 1 : 2];
  };
  const FunctionRef straight = std::ranges::any_of(fn->nodes(), isIf) ? rewrite(*fn, takeSide) : fn;
  return course.extents.empty() ? straight : bindExtents(straight, course.extents);
}

}  // namespace irc::inspect
