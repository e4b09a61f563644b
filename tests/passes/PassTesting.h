#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>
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

namespace irc::testing_passes {

using PassFunction = Module (*)(const Module&, const PassContext&);

inline Module readText(const std::string& text) {
  static const RegistryRef kBuiltins = std::make_shared<Registry>(builtinOps());
  return readRelay(std::make_shared<Source>(Source{"test.relay", text}), {.registry = kBuiltins});
}

/// `main` with that body. "x:2x3 q:4:int8" declares parameters; those whose names start with `c` become constants.
inline Module graph(const std::string& params, const std::string& body, const std::string& definitions = "") {
  std::string list;
  std::istringstream words(params);
  for (std::string word; words >> word;) {
    std::istringstream parts(word);
    std::string name, shape, dtype;
    std::getline(parts, name, ':'), std::getline(parts, shape, ':'), std::getline(parts, dtype);
    std::replace(shape.begin(), shape.end(), 'x', ',');
    list += fmt::format("%{}: Tensor[({}), {}], ", name, shape, dtype.empty() ? "float32" : dtype);
  }
  Module module = readText(fmt::format("{}\ndef @main({}) {{ {} }}", definitions, list, body));
  return mapFunctions(module, [](const FunctionRef& fn) {
    if (fn->name() != "main") return fn;
    NamedTensors constants;
    for (const Value value : fn->params()) {
      const Node& param = (*fn)[value];
      if (param.name[0] == 'c')
        constants[param.name] = randomTensor(param.type.dtype(), param.type.shape(), value.id, 0.25, 2);
    }
    return bindParams(*fn, constants);
  });
}

/// Runs a pass, and checks that its output is valid, reads back, and computes the same.
inline Module checked(PassFunction pass, const Module& module, const PassContext& context = {}) {
  Module after = pass(module, context);
  verify(after);
  std::vector<Tensor> inputs;
  const Function& fn = *module.entry();
  for (const Value param : fn.params()) {
    inputs.push_back(randomTensor(fn[param].type.dtype(), fn[param].type.shape(), 100 + param.id));
  }
  const std::vector<Tensor> want = interpret(fn, inputs);
  const std::vector<Tensor> got = interpret(*readText(printRelay(after)).entry(), inputs);
  EXPECT_EQ(got.size(), want.size());
  for (size_t i = 0; i < std::min(got.size(), want.size()); ++i) EXPECT_EQ(difference(got[i], want[i]), "");
  return after;
}

/// The operators in order, with those of a called function in brackets.
inline std::string outline(const Function& fn) {
  std::string text;
  for (const Node& node : fn.nodes()) {
    std::string item;
    if (node.kind == NodeKind::Op) item = node.op->name;
    if (node.kind == NodeKind::If) item = "if";
    if (node.kind == NodeKind::Call) item = "[" + outline(*node.callee) + "]";
    text += (text.empty() || item.empty() ? "" : " ") + item;
  }
  return text;
}

inline std::string outlineAfter(PassFunction pass, const Module& module) {
  return outline(*checked(pass, module).entry());
}

/// All that a pass says about `module`, a line each.
inline std::string remarksOf(PassFunction pass, const Module& module) {
  Remarks remarks;
  pass(module, {.remarks = &remarks});
  std::string text;
  for (const Remark& remark : remarks) text += remark.message + "\n";
  return text;
}

}  // namespace irc::testing_passes
