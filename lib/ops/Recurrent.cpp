#include "Recurrent.h"

#include "Families.h"
#include "Support.h"

namespace irc::ops {
namespace {

/// The operands of `nn.recurrent`.
struct Stack {
  explicit Stack(const Call& c)
      : cell(oneOf(c, "cell", {"lstm", "gru", "tanh", "relu"})),
        gateCount(cell == "lstm"  ? 4
                  : cell == "gru" ? 3
                                  : 1),
        layers(integerIn(c, "layers", 1, kMaxTupleFields)),
        directions(c.attr("bidirectional").flag() ? 2 : 1),
        hasBias(c.attr("bias").flag()),
        weightsPerCell(std::ssize(c.type(2).fields()) / (layers * directions)) {}

  bool projectsOutput() const { return weightsPerCell % 2 == 1; }

  std::string cell;
  int64_t gateCount;
  int64_t layers;
  int64_t directions;
  bool hasBias;
  int64_t weightsPerCell;
};

Type inferRecurrent(const Call& c) {
  const Stack stack(c);
  requireDType(c, 0, kFloats);
  const Type& data = requireRank(c, 0, 3);
  const std::vector<Type>&states = c.type(1).fields(), &weights = c.type(2).fields();
  const int64_t cells = stack.layers * stack.directions, plain = stack.hasBias ? 4 : 2;
  const bool isLstm = stack.cell == "lstm";
  if (states.size() != (isLstm ? 2 : 1) || std::ssize(weights) != cells * stack.weightsPerCell ||
      stack.weightsPerCell != plain + (isLstm && stack.projectsOutput() ? 1 : 0)) {
    throw c.error("{} states and {} weights do not fit {} {} cells", states.size(), weights.size(), cells, stack.cell);
  }
  const auto require = [&](const Type& type, const Extents& shape) {
    const auto message = [&] { return fmt::format("it has {} where it needs {}", type, Type(data.dtype(), shape)); };
    if (!type.isTensor() || type.dtype() != data.dtype()) throw c.error("{}", message());
    requireEqual(c, type.extents(), shape, message);
  };
  std::vector<Type> results(1);
  for (const Type& state : states) {
    const Extents shape{cells, data.extent(1), state.isTensor() && state.rank() > 0 ? state.dim(-1) : 0};
    require(state, shape);
    results.emplace_back(data.dtype(), shape);
  }
  const int64_t hidden = states.back().dim(-1), output = stack.projectsOutput() ? states[0].dim(-1) : hidden;
  require(states[0], {cells, data.extent(1), output});
  const int64_t rows = stack.gateCount * hidden;
  for (int64_t i = 0; i < cells; ++i) {
    const std::span own = std::span(weights).subspan(i * stack.weightsPerCell, stack.weightsPerCell);
    require(own[0], {rows, i < stack.directions ? data.extent(2) : stack.directions * output});
    require(own[1], {rows, output});
    for (int64_t bias = 2; bias < plain; ++bias) require(own[bias], {rows});
    if (stack.projectsOutput()) require(own.back(), {output, hidden});
  }
  results[0] = {data.dtype(), {data.extent(0), data.extent(1), stack.directions * output}};
  return Type::tuple(std::move(results));
}

/// Takes the step's number, the state, a row of `inputs` and then `invariants`.
FunctionRef stepFunction(const Stack& stack, const Terms& initial, const Term& inputs, const Terms& invariants) {
  Builder body(inputs.builder().registry(), {}, {}, inputs.builder().loc());
  const auto param = [&](Type type) {
    return Term(body, body.param(fmt::format("p{}", body.nodes().size()), std::move(type)));
  };
  param({DType::I64, {}});
  Terms state, weights;
  for (const Term& part : initial) state.push_back(param(part.type()));
  const Term row = param({inputs.dtype(), inputs.extents(1, 3)});
  for (const Term& each : invariants) weights.push_back(param(each.type()));

  Cell cell{state.back().dim(-1),
            {activationBy("sigmoid"), activationBy("tanh"), activationBy("tanh")},
            {{weights[0], stack.hasBias ? weights[1] : Term()}}};
  CellStep step = rnnStep;
  if (stack.cell == "lstm") {
    step = lstmStep;
    cell.places = {0, 3, 1, 2};
  } else if (stack.cell == "gru") {
    step = gruStep;
    cell.places = {1, 0, 2};
  } else {
    cell.activations = {activationBy(stack.cell == "relu" ? "nn.relu" : "tanh")};
  }
  Terms next = step(cell, row, state);
  if (stack.projectsOutput()) next[0] = Projection{weights.back(), {}}(next[0]);
  next.push_back(next[0]);
  return body.finish(tuple(body, next));
}

/// Each last state, then the outputs of all steps.
Terms runDirection(const Stack& stack, const Term& x, const Terms& state, const Terms& weights, bool backwards) {
  const Term inputs = Projection{weights[0], stack.hasBias ? weights[2] : Term()}(x);
  Terms invariants{weights[1]};
  if (weights.size() > 2) invariants = joined(invariants, slice(weights, stack.hasBias ? 3 : 2));
  const Attrs attrs{
      {"steps", x.extent(0)}, {"carried", state.size()}, {"scanned", 1}, {"backwards", backwards ? Ints{0} : Ints{}}};
  const FunctionRef body = stepFunction(stack, state, inputs, invariants);
  const Values operands = valuesOf(joined(joined(state, {inputs}), invariants));
  Terms results = Term(x.builder(), x.builder().loop(body, operands, attrs)).fields();
  if (backwards) results.back() = results.back().call("reverse", {{"axis", 0}});
  return results;
}

Value expandRecurrent(Builder& b, const Call& c) {
  const Stack layers(c);
  Terms weights = Term(b, c[2]).fields();
  for (Term& each : weights) each = widened(each);
  const Terms initial = Term(b, c[1]).fields();
  Term x = widened(Term(b, c[0]));
  std::vector<Terms> last(initial.size());
  for (int64_t layer = 0, cell = 0; layer < layers.layers; ++layer) {
    Terms outputs;
    for (int64_t direction = 0; direction < layers.directions; ++direction, ++cell) {
      Terms state;
      for (const Term& all : initial) state.push_back(widened(pick(all, 0, cell)).reshape({x.extent(1), all.dim(2)}));
      const Terms own = slice(weights, cell * layers.weightsPerCell, (cell + 1) * layers.weightsPerCell);
      const Terms results = runDirection(layers, x, state, own, direction == 1);
      for (size_t i = 0; i < last.size(); ++i) last[i].push_back(results[i]);
      outputs.push_back(results.back());
    }
    x = concatenate(outputs, 2);
  }
  Terms results{x};
  for (const Terms& each : last) results.push_back(stack(each, 0));
  for (Term& each : results) each = each.cast(c.type(0).dtype());
  return tuple(b, results);
}

}  // namespace

Term Projection::operator()(const Term& state) const {
  const Term product = call("nn.dense", {state, weights}, {{"units", Attr()}});
  return bias ? product + bias : product;
}

Term Cell::activate(size_t which, const Term& x) const {
  return activations[which](clip ? x.call("clip", {{"a_min", -*clip}, {"a_max", *clip}}) : x);
}

Terms rnnStep(const Cell& cell, const Term& input, const Terms& state) {
  return {cell.activate(0, input + cell.projections[0](state[0]))};
}

Terms gruStep(const Cell& cell, const Term& input, const Terms& state) {
  const Term& h = state[0];
  const Term projected = cell.projections[0](h);
  const auto opening = [&](size_t gate) {
    return cell.activate(0, cell.gate(input, gate) + cell.gate(projected, gate));
  };
  const Term update = opening(0);
  const Term reset = opening(1);
  const Term recurrent =
      cell.projections.size() == 1 ? reset * cell.gate(projected, 2) : cell.projections[1](reset * h);
  return {(1 - update) * cell.activate(1, cell.gate(input, 2) + recurrent) + update * h};
}

Terms lstmStep(const Cell& cell, const Term& input, const Terms& state) {
  enum Gate : uint8_t { Input, Output, Forget, Candidate };
  const Term sums = input + cell.projections[0](state[0]);
  const auto opening = [&](Gate gate, const Term& memory) {
    if (cell.peepholes.empty()) return cell.activate(0, cell.gate(sums, gate));
    return cell.activate(0, cell.gate(sums, gate) + cell.peepholes[gate] * memory);
  };
  const Term admit = opening(Input, state[1]);
  const Term retain = cell.couplesGates ? 1 - admit : opening(Forget, state[1]);
  const Term memory = retain * state[1] + admit * cell.activate(1, cell.gate(sums, Candidate));
  return {opening(Output, memory) * cell.activations[2](memory), memory};
}

void defineRecurrent(Registry& ops) {
  define(
      ops,
      {.name = "nn.recurrent",
       .summary = "Layers of `lstm`, `gru`, `tanh` or `relu` cells over `data` `(steps, batch, width)`, with PyTorch's "
                  "order of gates. A state is `(layers * directions, batch, width)`, and an LSTM has two. Each cell "
                  "has input and recurrent weights, their biases if `bias`, and in an LSTM perhaps a projection. "
                  "Gives the last layer's outputs, then the last states.",
       .inputs = {"data", "states...", "weights..."},
       .attrs = {{"cell", Kind::String},
                 {"layers", Kind::Int, 1},
                 {"bidirectional", Kind::Bool, false},
                 {"bias", Kind::Bool, true}},
       .infer = inferRecurrent,
       .expand = expandRecurrent,
       .isInline = true});
}

}  // namespace irc::ops
