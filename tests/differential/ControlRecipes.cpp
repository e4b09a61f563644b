// Loops, branches that do real work, and sizes that the data decide.

#include <utility>

#include "Layers.h"

namespace irc::differential {
namespace {

/// One step of a recurrent layer. It stays near 1, so that rounding does not grow from step to step.
Value cell(GraphMaker& g, Builder& body, Value state, Value input) {
  const Type type = body.type(state);
  Value mixed = body.call("multiply", {state, body.scalar(type.dtype(), 0.5)});
  if (type.rank() == 2 && !type.extent(1).isOpen() && type.dim(1) > 0 && type.dim(1) < 70 && g.chance(60)) {
    const double bound = weightBound(type.dim(1)) / 2;
    mixed = body.call("nn.dense",
                      {state, body.constant(g.uniform(type.dtype(), {type.dim(1), type.dim(1)}, -bound, bound))});
  } else if (type.rank() > 0 && g.chance(30)) {
    mixed = body.call("subtract", {mixed, body.call("mean", {mixed}, {{"axis", Shape{-1}}, {"keepdims", true}})});
  }
  return body.call("tanh", {body.call("add", {mixed, input})});
}

/// Over the rows of a tensor.
Value scan(GraphMaker& g) {
  const Value x = g.chance(50) ? g.tensorOfRank(3, DType::F32) : g.floatTensor(1);
  const Extents extents = g.type(x).extents();
  const Type row(g.type(x).dtype(), Extents(extents.begin() + 1, extents.end()));
  Builder body(g.builder().registry());
  body.param("step", {DType::I64, {}});
  const bool swaps = g.chance(25);
  const Value state = body.param("state", row);
  const Value earlier = swaps ? body.param("earlier", row) : state;
  Value input = body.param("row", row);
  Values operands(swaps ? 2 : 1, g.operand(row));
  operands.push_back(x);
  if (g.chance(40)) {
    operands.push_back(g.broadcastOperand(operands[0], row.dtype()));
    input = body.call("add", {input, body.param("bias", g.type(operands.back()))});
  }
  const Value next = cell(g, body, earlier, input);
  Values results = swaps ? Values{next, state} : Values{next};
  for (int64_t left = g.between(0, 2); left > 0; --left) results.push_back(g.oneOf({next, next, state, input}));
  const Attrs attrs{{"steps", extents[0]},
                    {"carried", swaps ? 2 : 1},
                    {"scanned", 1},
                    {"backwards", g.chance(30) ? Shape{0} : Shape{}}};
  return g.builder().loop(body.finish(body.tuple(std::move(results))), std::move(operands), attrs);
}

/// For a count that is an operand, perhaps with a condition that ends it earlier.
Value repeat(GraphMaker& g) {
  constexpr int64_t kMostSteps = 5;
  const Value x = g.floatTensor();
  const Type type = g.type(x);
  if (type.rank() > 3 || g.size(type) > 8000) throw error({}, "too large to stack");
  const bool isConditional = g.chance(50);
  Builder body(g.builder().registry());
  const Value step = body.param("step", {DType::I64, {}});
  Values operands{g.weights(DType::I64, {}, -1, kMostSteps)};
  Values results;
  if (isConditional) {
    body.param("goes", {DType::Bool, {}});
    operands.push_back(g.weights(DType::Bool, {}, g.chance(85) ? 1 : 0, 1));
    results.push_back(body.call("less", {step, body.scalar(DType::I64, static_cast<double>(g.between(0, 3)))}));
  }
  operands.push_back(x);
  const Value state = body.param("state", type);
  Value next = cell(g, body, state, body.call("cast", {step}, {{"dtype", type.dtype()}}));
  if (g.chance(30))
    next = body.ifElse(body.call("equal", {step, body.scalar(DType::I64, 1)}), body.call("negative", {state}), next);
  results.push_back(next);
  Attrs attrs{{"carried", results.size()}, {"conditional", isConditional}};
  if (g.chance(60)) {
    results.push_back(next);
    attrs.set("extent", g.nameToSet(kMostSteps));
  }
  return g.builder().loop(body.finish(body.tuple(std::move(results))), std::move(operands), attrs);
}

/// Each side has kernels of its own, and they may share one.
Value branch(GraphMaker& g) {
  const Value x = g.floatTensor(1);
  const Value shared = g.chance(50) ? g.call("sigmoid", {x}) : x;
  const auto side = [&] {
    if (g.chance(15)) return shared;
    const Value y = g.call("nn.softmax", {shared}, {{"axis", g.axisOf(x)}});
    return g.chance(30) ? g.builder().ifElse(g.param(g.data({DType::Bool, {}})), y, x) : y;
  };
  const Value then = side();
  const Value otherwise = g.call("add", {side(), g.broadcastOperand(x, g.type(x).dtype())});
  if (g.chance(20)) g.offer(shared);
  const Value condition = g.param(g.data({DType::Bool, {}}));
  if (g.chance(70)) return g.builder().ifElse(condition, then, otherwise);
  return g.builder().ifElse(condition, g.builder().tuple({then, x}), g.builder().tuple({otherwise, then}));
}

/// The rows that a mask picks, or as many as an input says. No rounding can change their number.
Value selection(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  const int64_t axis = g.below(g.type(x).rank());
  const Extent extent = g.type(x).extents()[axis];
  Value positions;
  if (g.chance(60)) {
    const Value mask = g.param(g.uniform(DType::Bool, {g.largest(extent)}, 0, g.chance(90) ? 1 : 0), {extent});
    const Value found = g.call("argwhere", {mask}, {{"extent", g.nameToSet(g.largest(extent))}});
    positions = g.call("squeeze", {found}, {{"axis", Shape{1}}});
  } else {
    const int64_t most = g.between(1, 20);
    const Value count = g.param(g.uniform(DType::I64, {}, 0, static_cast<double>(most)));
    positions = g.call("counted", {count}, {{"extent", g.nameToSet(most)}});
  }
  return g.call("take", {x, positions}, {{"axis", axis}, {"mode", "clip"}});
}

}  // namespace

std::vector<Recipe> controlRecipes() {
  return {{"scan", 2, scan}, {"repeat", 1, repeat}, {"branch", 1, branch}, {"selection", 2, selection}};
}

}  // namespace irc::differential
