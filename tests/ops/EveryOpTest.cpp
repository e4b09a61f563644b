// Properties that hold for every built-in operator.

#include <algorithm>
#include <set>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Random.h"
#include "ops/Calls.h"
#include "ops/Harness.h"
#include "ops/Reference.h"
#include "te/Bounds.h"

namespace irc::test {
namespace {

/// Lowers `fn` and proves its reads, which `checkReads` would otherwise change. Returns the operators that it met.
std::set<std::string> proveReads(const Function& fn) {
  std::set<std::string> names;
  const FunctionRef primitives = primitiveForm(fn);
  for (const Node& node : primitives->nodes()) {
    if (node.kind != NodeKind::Op || node.op->external) continue;
    const te::Compute compute = computeOf(node, primitives->nodes());
    if (node.type.size() == 0) continue;
    EXPECT_TRUE(te::checkReads(compute.body).same(compute.body)) << node.op->name << " trusts an index";
    names.insert(node.op->name);
  }
  return names;
}

TEST(EveryOp, ReadsInRangeAndRuns) {
  std::set<std::string> checked;
  for (const FunctionRef& fn : allCalls()) {
    checked.merge(proveReads(*fn));
    Tensors inputs;
    for (const Value param : fn->params()) {
      inputs.push_back(randomTensor((*fn)[param].type.dtype(), (*fn)[param].type.shape(), param.id));
    }
    std::vector<Type> types;
    for (const Tensor& result : interpret(*fn, inputs)) types.push_back(Type::of(result));
    EXPECT_EQ(types, fn->resultType().leaves());
  }
  for (const std::string& name : builtins()->names()) {
    for (const OpRef& op : builtins()->find(name)) EXPECT_TRUE(!op->compute || checked.contains(name)) << name;
  }
}

/// `value` with each of its integers in turn replaced by `number`.
std::vector<Attr> variants(const Attr& value, int64_t number) {
  if (value.is<int64_t>() || value.isNone()) return {number};
  std::vector<Attr> found;
  for (size_t k = 0; value.is<Attr::List>() && k < value.list().size(); ++k) {
    for (const Attr& item : variants(value.list()[k], number)) {
      Attr::List list = value.list();
      list[k] = item;
      found.emplace_back(list);
    }
  }
  return found;
}

/// Whatever `infer` accepts must lower without an error.
void tryCall(const Node& node, const Function& from, const Attrs& attrs, int emptyAxis = -1) {
  Builder b(builtins());
  Values operands;
  for (const Value operand : node.operands) {
    const Node& source = from[operand];
    Shape shape = source.type.shape();
    if (operands.empty() && emptyAxis >= 0) {
      shape[emptyAxis] = 0;
      operands.push_back(b.param("empty", {source.type.dtype(), shape}));
    } else {
      operands.push_back(source.kind == NodeKind::Constant ? b.append(source) : b.param("x", source.type));
    }
  }
  FunctionRef fn;
  try {
    fn = b.finish(b.call(node.op->name, operands, attrs));
  } catch (const Error&) {
    return;
  }
  EXPECT_NO_THROW(proveReads(*fn)) << node.op->name << " gives " << fn->resultType().str();
}

TEST(EveryOp, SurvivesExtremeAttributesAndEmptyTensors) {
  std::set<const OpDef*> seen;
  for (auto fn = allCalls().rbegin(); fn != allCalls().rend(); ++fn) {
    for (const Node& node : (*fn)->nodes()) {
      if (node.kind != NodeKind::Op || !seen.insert(node.op.get()).second) continue;
      const int rank = node.operands.empty() ? 0 : (**fn)[node.operands[0]].type.rank();
      for (int axis = 0; axis < rank; ++axis) tryCall(node, **fn, node.attrs, axis);
      for (const auto& [name, value] : node.attrs) {
        for (const int64_t number : {INT64_MIN, int64_t{-1}, int64_t{0}, int64_t{1} << 33, INT64_MAX}) {
          for (const Attr& variant : variants(value, number)) tryCall(node, **fn, Attrs(node.attrs).set(name, variant));
        }
      }
    }
  }
}

TEST(EveryOp, IsInTheReference) {
  const std::string page = operatorReference(*builtins());
  for (const std::string& name : builtins()->names()) {
    EXPECT_NE(page.find("\n## " + name + "\n"), std::string::npos) << name;
    for (const OpRef& op : builtins()->find(name)) EXPECT_TRUE(op->summary.ends_with('.')) << name;
  }
  EXPECT_EQ(signatureOf(*builtins()->find("expand_dims").front()),
            "expand_dims(%data, axis: int, num_newaxis: int = 1)");
}

}  // namespace
}  // namespace irc::test
