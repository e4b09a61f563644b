#include <algorithm>
#include <numeric>

#include "Activations.h"
#include "LoopBody.h"
#include "Site.h"
#include "ops/Recurrent.h"

namespace irc::onnx {
namespace {

using ops::Cell;

struct CellKind {
  /// How many gates each product with the recurrent weights feeds.
  Shape gatesPerProjection;
  size_t stateCount;
  std::vector<std::string> activations;
  ops::CellStep step;

  int64_t gateCount() const { return std::reduce(gatesPerProjection.begin(), gatesPerProjection.end()); }
};

std::vector<ops::Activation> activationsOf(Site& site, const CellKind& kind, int64_t direction) {
  const auto listed = [&](std::string_view name) {
    const std::vector<double> values = site.has(name) ? site.reals(name) : std::vector<double>();
    return std::deque(values.begin(), values.end());
  };
  ActivationParameters parameters{listed("activation_alpha"), listed("activation_beta")};
  const bool areGiven = site.has("activations");
  std::vector<ops::Activation> all;
  for (const std::string& name : areGiven ? site.texts("activations") : kind.activations)
    all.push_back(activationCalled(site, name, parameters));
  const int64_t count = std::ssize(kind.activations), first = areGiven ? direction * count : 0;
  if (first + count > std::ssize(all)) throw site.error("{} activations are too few", all.size());
  return {all.begin() + first, all.begin() + first + count};
}

/// `bias` is that of the recurrent weights, and may be absent.
Cell makeCell(Site& site, LoopBody& body, const CellKind& kind, int64_t direction, const Term& bias) {
  Cell cell{site[2].dim(-1), activationsOf(site, kind, direction)};
  if (site.has("clip")) cell.clip = site.real("clip");
  cell.couplesGates = kind.stateCount == 2 && site.flag("input_forget");
  const Term weights = pick(site[2], 0, direction);
  int64_t first = 0;
  for (const int64_t count : kind.gatesPerProjection) {
    const int64_t last = first + count;
    cell.projections.push_back({body.use(weights.slice(0, first * cell.hidden, last * cell.hidden)),
                                bias ? body.use(cell.gates(bias, first, last)) : Term()});
    first = last;
  }
  if (site.has(7)) {
    const Term peepholes = pick(site[7], 0, direction);
    for (const int64_t gate : {0, 1, 2}) cell.peepholes.push_back(body.use(cell.gate(peepholes, gate)));
  }
  return cell;
}

/// The outputs of all steps, then each last state. `x` and `state` have time and direction first.
Terms runDirection(Site& site, const CellKind& kind, const Term& x, Terms state, int64_t direction, bool backwards) {
  const int64_t width = site[2].dim(1);
  Term inputs = call("nn.dense", {x, pick(site[1], 0, direction)}, {{"units", width}});
  Term recurrentBias;
  if (site.has(3)) {
    const Term biases = pick(site[3], 0, direction);
    inputs = inputs + biases.slice(0, 0, width);
    recurrentBias = biases.slice(0, width, 2 * width);
  }
  LoopBody body(site);
  const Cell cell = makeCell(site, body, kind, direction, recurrentBias);
  const Extent steps = x.extent(0);
  for (Term& part : state) part = body.carry(part);
  Terms next = kind.step(cell, body.scan(inputs, backwards), state);
  Term output = next[0];
  if (site.has(4)) {
    const Term time = backwards ? number(body.builder(), steps - 1) - body.step() : body.step();
    const Term running = time < body.use(site[4].cast(DType::I64).along(0, 2));
    output = where(running, output, output.scalar(0));
    for (size_t k = 0; k < next.size(); ++k) next[k] = where(running, next[k], state[k]);
  }
  next.push_back(output);
  Terms results = body.finish(next, {.steps = steps});
  if (backwards) results.back() = call("reverse", {results.back()}, {{"axis", 0}});
  std::rotate(results.begin(), results.end() - 1, results.end());
  return results;
}

/// The state before the first step, with the extents that the steps give.
Term initialState(const Site& site, const Term& given, const Extents& shape) {
  if (differ(given.extents(), shape)) {
    throw site.error("an initial state is {} for each direction, but must have the shape {}", given.type(),
                     shape.str());
  }
  return given.reshape(shape);
}

Outputs convertLayer(Site& site, const CellKind& kind) {
  const bool batchFirst = site.flag("layout");
  const auto swapped = [&](const Term& y) { return transpose(y, batchFirst ? Shape{1, 0, 2} : Shape{0, 1, 2}); };
  if (site[0].rank() != 3) throw site.error("the input must have 3 axes, but is {}", site[0].type());
  const Term x = swapped(site[0]);
  const std::string order = site.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  const int64_t hidden = site.integer("hidden_size", site[2].dim(-1));
  if (hidden != site[2].dim(-1) || site[2].shape() != Shape{directions, kind.gateCount() * hidden, hidden}) {
    throw site.error("the recurrent weights {} do not fit {} directions of size {}", site[2].type(), directions,
                     hidden);
  }
  const Extents stateShape{x.extent(1), hidden};

  std::vector<Terms> results(1 + kind.stateCount);
  for (int64_t direction = 0; direction < directions; ++direction) {
    Terms state;
    for (size_t input = 5; state.size() < kind.stateCount; ++input) {
      state.push_back(site.has(input) ? initialState(site, pick(swapped(site[input]), 0, direction), stateShape)
                                      : full(x.scalar(0), stateShape));
    }
    const Terms parts = runDirection(site, kind, x, state, direction, direction == 1 || order == "reverse");
    for (size_t i = 0; i < parts.size(); ++i) results[i].push_back(parts[i]);
  }
  Terms outputs{transpose(stack(results[0], 1), batchFirst ? Shape{2, 0, 1, 3} : iota(4))};
  for (size_t i = 1; i < results.size(); ++i) outputs.push_back(swapped(stack(results[i], 0)));
  return outputs;
}

}  // namespace

void addRecurrent(Converters& table) {
  table["GRU"] = roundedOnce([](Site& site) {
    const Shape gatesPerProjection = site.flag("linear_before_reset") ? Shape{3} : Shape{2, 1};
    return convertLayer(site, {gatesPerProjection, 1, {"sigmoid", "tanh"}, ops::gruStep});
  });
  table["LSTM"] =
      roundedOnce([](Site& site) { return convertLayer(site, {{4}, 2, {"sigmoid", "tanh", "tanh"}, ops::lstmStep}); });
  table["RNN"] = roundedOnce([](Site& site) { return convertLayer(site, {{1}, 1, {"tanh"}, ops::rnnStep}); });
}

}  // namespace irc::onnx
