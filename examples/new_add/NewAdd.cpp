// An operator and a pass in C++. Main.cpp links this file into a program; built alone, it is a plug-in.

#include "NewAdd.h"

#include <optional>

using namespace irc;

namespace {

OpDef newAdd() {
  return {
      .name = "new_add",
      .summary = "The sum of two tensors of one type.",
      .inputs = {"a", "b"},
      .infer =
          [](const Call& c) {
            if (c.type(0) != c.type(1)) throw c.error("the operands differ: {} and {}", c.type(0), c.type(1));
            return c.type(0);
          },
      .compute = [](const Call& c, const te::Exprs& i) { return c.input(0)(i) + c.input(1)(i); },
  };
}

std::optional<Value> swapAdd(Builder& b, const Node& node, Value /*old*/) {
  if (!node.is("add") || b.type(node.operands[0]) != b.type(node.operands[1])) return std::nullopt;
  return b.call("new_add", node.operands);
}

Module useNewAdd(const Module& module, const PassContext& /*context*/) {
  return mapFunctions(module, [](const FunctionRef& fn) { return rewrite(*fn, swapAdd); });
}

}  // namespace

void addNewAdd(Compiler& compiler) {
  compiler.addOp(newAdd());
  compiler.insertPass({"use-new-add", useNewAdd});
}

IRC_PLUGIN(compiler) { addNewAdd(compiler); }
