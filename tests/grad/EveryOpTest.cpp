// The gradient of every built-in operator, against finite differences in float64.

#include <algorithm>
#include <set>

#include "grad/Differences.h"
#include "irc/ir/Builder.h"
#include "irc/text/Printer.h"
#include "ops/Calls.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

bool hasFloats(const Type& type) { return std::ranges::any_of(type.leaves(), isFloat, &Type::dtype); }

/// Their gradients are by design not those of their values, or they round to float32. GradientTest has their cases.
bool isQuantizer(const std::string& name) {
  return name == "ltq" || name == "surrogate" || name.starts_with("qonnx.") || name.starts_with("qnn.");
}

/// A determinant expands to a loop, which has no gradient.
bool isLeftOut(const std::string& name) { return isQuantizer(name) || name == "determinant"; }

/// A random operand, moved to where `op` is finite.
Value inDomain(Builder& b, const std::string& op, size_t operand, Value x) {
  const std::set<std::string> positive{"sqrt", "rsqrt", "log", "log2", "acosh", "power"};
  const bool isPositive = positive.contains(op) || (op == "nn.batch_norm" && operand == 4);
  return isPositive ? b.call("add", {x, b.scalar(F64, 2.5)}) : x;
}

/// `node` alone, with a float64 parameter for each float operand, and `isOpen` extents. Null if it takes no such call.
FunctionRef inFloat64(const Node& node, const Function& from, bool isOpen, ExtentValues& extents) {
  Builder b(builtins(), "main");
  bool readsFloats = false;
  const auto parameter = [&](const Type& type) {
    Extents shape = type.extents();
    for (Extent& extent : shape) {
      if (!isOpen || extent == 1) continue;
      const std::string name = "n" + extent.str();
      extents[name] = extent;
      extent = Extent::named(name);
    }
    readsFloats |= isFloat(type.dtype());
    return b.param(fmt::format("p{}", b.nodes().size()), {isFloat(type.dtype()) ? F64 : type.dtype(), shape});
  };
  Values operands;
  for (const Value operand : node.operands) {
    const Node& source = from[operand];
    if (source.kind == NodeKind::Constant && !isFloat(source.type.dtype())) {
      operands.push_back(b.append(source));
      continue;
    }
    Values leaves;
    for (const Type& leaf : source.type.leaves()) leaves.push_back(parameter(leaf));
    if (!source.type.isTensor()) leaves = {b.tuple(leaves)};
    operands.push_back(b.type(leaves[0]).dtype() == F64 ? inDomain(b, node.op->name, operands.size(), leaves[0])
                                                        : leaves[0]);
  }
  try {
    const FunctionRef fn = b.finish(b.call({&node.op, 1}, operands, node.attrs));
    primitiveForm(*fn);
    const bool narrows =
        std::ranges::any_of(fn->resultType().leaves(), [](const Type& leaf) { return leaf.dtype() == F32; });
    return readsFloats && hasFloats(fn->resultType()) && !narrows ? fn : nullptr;
  } catch (const Error&) {
    return nullptr;
  } catch (const OpenExtent&) {
    return nullptr;
  }
}

/// Gives the operators that it has checked.
std::set<std::string> checkAllCalls(bool isOpen) {
  std::set<std::string> checked;
  std::set<std::string> seen;
  for (const FunctionRef& call : allCalls()) {
    for (const Node& node : call->nodes()) {
      if (!node.op || isLeftOut(node.op->name)) continue;
      ExtentValues extents;
      const FunctionRef fn = inFloat64(node, *call, isOpen, extents);
      if (!fn) continue;
      const Module module{builtins(), {fn}, {}};
      if (!seen.insert(printRelay(module)).second) continue;
      EXPECT_NO_THROW(EXPECT_TRUE(agreesWithDifferences(module, seen.size(), extents))) << printRelay(module);
      checked.insert(node.op->name);
    }
  }
  return checked;
}

TEST(EveryOp, AgreesWithFiniteDifferences) {
  const std::set<std::string> checked = checkAllCalls(false);
  for (const FunctionRef& call : allCalls()) {
    for (const Node& node : call->nodes()) {
      const auto isFloats = [&](Value operand) { return hasFloats((*call)[operand].type); };
      if (!node.op || !hasFloats(node.type) || std::ranges::none_of(node.operands, isFloats)) continue;
      EXPECT_TRUE(isLeftOut(node.op->name) || checked.contains(node.op->name)) << node.op->name;
    }
  }
}

TEST(EveryOp, AgreesOnOpenExtents) {
  const std::set<std::string> checked = checkAllCalls(true);
  for (const char* name :
       {"reshape", "nn.dense", "nn.softmax", "concatenate", "take", "nn.max_pool2d", "nn.pad", "mean"})
    EXPECT_TRUE(checked.contains(name)) << name;
}

}  // namespace
}  // namespace irc::test
