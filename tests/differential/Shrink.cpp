#include "Shrink.h"

#include <optional>
#include <utility>

#include "inspect/Course.h"
#include "ir/SetExtents.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"

namespace irc::differential {
namespace {

/// One change to a case.
struct Edit {
  Value result;
  /// This node gives way to `standIn`, an operand of its type, or else to a new parameter with its value.
  std::optional<Value> removed;
  std::optional<Value> standIn;
};

Case edited(const Case& test, const Edit& edit) {
  const Function& fn = test.main();
  std::vector<bool> live(fn.nodes().size());
  live[edit.result.id] = true;
  for (size_t id = live.size(); id-- > 0;) {
    if (!live[id]) continue;
    if (edit.removed != Value{static_cast<uint32_t>(id)}) {
      for (const Value operand : fn.nodes()[id].operands) live[operand.id] = true;
    } else if (edit.standIn) {
      live[edit.standIn->id] = true;
    }
  }

  Builder b(fn.registry(), fn.name());
  Values renamed(live.size());
  std::vector<Tensor> inputs;
  const auto addParam = [&](Tensor data, const Type& type) {
    inputs.push_back(std::move(data));
    return b.param(fmt::format("in{}", inputs.size() - 1), type);
  };
  for (Value value{0}; value.id < live.size(); ++value.id) {
    if (!live[value.id]) continue;
    Node node = fn[value];
    if (value == edit.removed && edit.standIn) {
      renamed[value.id] = renamed[edit.standIn->id];
    } else if (value == edit.removed) {
      const Case before = edited(test, {.result = value});
      renamed[value.id] = addParam(interpret(before.main(), before.inputs)[0], node.type);
    } else if (node.kind == NodeKind::Param) {
      renamed[value.id] = addParam(test.inputs[value.id], node.type);
    } else {
      for (Value& operand : node.operands) operand = renamed[operand.id];
      renamed[value.id] = b.append(std::move(node));
    }
  }
  return {{fn.registry(), {b.finish(renamed[edit.result.id])}, {}}, std::move(inputs)};
}

/// Nothing if the edit takes away what gives a named extent its value.
std::optional<Case> tryEdit(const Case& test, const Edit& edit) {
  try {
    Case smaller = edited(test, edit);
    ExtentValues known = inspect::extentsOfInputs(smaller.main(), smaller.inputs);
    const size_t given = known.size();
    const ExtentValues set = extentsSetIn(smaller.main());
    known.insert(set.begin(), set.end());
    if (known.size() < given + set.size()) return std::nullopt;
    for (const Node& node : smaller.main().nodes()) {
      for (const auto& entry : namedExtents(node)) {
        if (!known.contains(entry.first)) return std::nullopt;
      }
    }
    return smaller;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The boldest first.
std::vector<Edit> editsOf(const Function& fn) {
  std::vector<Edit> edits;
  const auto count = static_cast<uint32_t>(fn.nodes().size());
  for (Value value{0}; value.id < count; ++value.id) {
    if (!fn[value].operands.empty() && value != fn.result()) edits.push_back({.result = value});
  }
  for (uint32_t id = count; id-- > 0;) {
    const Node& node = fn.nodes()[id];
    if (node.operands.empty() || !node.type.isTensor() || id == fn.result().id) continue;
    edits.push_back({fn.result(), Value{id}, std::nullopt});
    for (const Value operand : node.operands) {
      if (fn[operand].type == node.type) edits.push_back({fn.result(), Value{id}, operand});
    }
  }
  return edits;
}

}  // namespace

Case shrink(Case test, const std::function<bool(const Case&)>& fails) {
  // Each edit takes away an operator, so this ends. After one that works, the next starts from about the same place,
  // since most of those before it would fail again.
  for (bool shrunk = true; std::exchange(shrunk, false);) {
    std::vector<Edit> edits = editsOf(test.main());
    for (size_t next = 0; next < edits.size();) {
      std::optional<Case> smaller = tryEdit(test, edits[next]);
      if (!smaller || !fails(*smaller)) {
        ++next;
        continue;
      }
      test = std::move(*smaller);
      edits = editsOf(test.main());
      shrunk = true;
    }
  }
  return test;
}

}  // namespace irc::differential
