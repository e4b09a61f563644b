#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <vector>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/passes/Pass.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "irc/text/Printer.h"
#include "ops/Builtins.h"
#include "text/Reader.h"

namespace irc::test {

inline Module read(const std::string& text) {
  static const RegistryRef registry = std::make_shared<const Registry>(builtinOps());
  return readRelay(std::make_shared<const Source>(Source{"test.relay", text}), {.registry = registry});
}

/// A module after some passes, and what they had to say.
struct Outcome {
  Module module;
  std::string remarks;

  /// The entry's operators and composites in order, such as "add [be.relu] @be_0".
  std::string outline() const { return outlineOf(*module.entry()); }

  static std::string outlineOf(const Function& fn) {
    std::string text;
    for (const Node& node : fn.nodes()) {
      if (!node.op && !node.callee) continue;
      const Attr* composite = node.callee ? node.callee->attrs().find("Composite") : nullptr;
      text += text.empty() ? "" : " ";
      text += node.op ? node.op->name : composite ? "[" + composite->text() + "]" : "@" + node.callee->name();
    }
    return text;
  }

  int count(std::string_view op) const {
    int calls = 0;
    for (const Node& node : module.entry()->nodes()) calls += node.op && node.op->name == op;
    return calls;
  }

  testing::AssertionResult says(std::string_view words) const {
    if (remarks.find(words) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "no remark says \"" << words << "\" among:\n" << remarks;
  }
};

using PassFunction = Module (*)(const Module&, const PassContext&);

/// Also checks that each result is well formed and reads back, and that asking for remarks changes nothing.
inline Outcome runPasses(const Module& module, std::initializer_list<PassFunction> passes) {
  Outcome outcome{module};
  Remarks remarks;
  for (const PassFunction pass : passes) {
    const std::string silent = printRelay(pass(outcome.module, {}));
    outcome.module = pass(outcome.module, {.remarks = &remarks});
    verify(outcome.module);
    EXPECT_EQ(printRelay(outcome.module), silent);
    EXPECT_EQ(printRelay(read(silent)), silent);
  }
  for (const Remark& remark : remarks) outcome.remarks += fmt::format("{}: {}\n", remark.loc.line(), remark.message);
  return outcome;
}

inline std::vector<Tensor> randomInputs(const Module& module) {
  const FunctionRef entry = module.entry();
  std::vector<Tensor> inputs;
  for (Value param : entry->params()) {
    for (const Type& type : (*entry)[param].type.leaves()) {
      inputs.push_back(randomTensor(type.dtype(), type.shape(), inputs.size() + 1));
    }
  }
  return inputs;
}

inline constexpr Tolerance kExact{0.0, 0.0};

inline void expectSameResults(const Module& before, const Module& after, const Tolerance& tolerance,
                              std::vector<Tensor> inputs = {}) {
  if (inputs.empty()) inputs = randomInputs(before);
  const std::vector<Tensor> want = interpret(*before.entry(), inputs), got = interpret(*after.entry(), inputs);
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(got[i], want[i], tolerance), "") << printRelay(after);
}

/// Runs `passes` on `text`, and checks that they keep its results.
inline Outcome transform(const std::string& text, std::initializer_list<PassFunction> passes,
                         const Tolerance& tolerance = kExact) {
  SCOPED_TRACE(text);
  const Module module = read(text);
  Outcome outcome = runPasses(module, passes);
  expectSameResults(module, outcome.module, tolerance);
  return outcome;
}

}  // namespace irc::test
