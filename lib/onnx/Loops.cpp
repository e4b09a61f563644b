#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "GraphImporter.h"
#include "LoopBody.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

/// Imports the node's graph into `body`. `steps` bounds the step's number, which shows many slices to be whole.
Terms importBody(Site& site, LoopBody& body, const Terms& inputs, const std::optional<Extent>& steps) {
  Evaluator& outside = site.importer().evaluator();
  const Arguments arguments{.dependence =
                                [&](Value param) {
                                  const Term outer = body.usedAs(param);
                                  return outer ? outside.dependenceOf(outer.value()) : Dependence{Dependence::Unknown};
                                },
                            .value =
                                [&](Value param, const std::string& purpose, const SourceLoc& loc) {
                                  const Term outer = body.usedAs(param);
                                  if (!outer) throw error(loc, "{} changes from step to step", purpose);
                                  return outside.evaluate(outer.value(), purpose);
                                }};
  const auto keyOfStep = [&] {
    return call("random.threefry", {body.use(site.importer().freshRandomKey()), body.step()});
  };
  GraphImporter importer(site.importer(), body.builder(), arguments, keyOfStep,
                         [&](const Term& x) { return body.use(x); });
  if (steps && steps->max() > 0 && steps->max() <= Extent::kLargest) {
    importer.evaluator().assume(body.step().value(), te::axis("step", *steps));
  }
  return importer.import(site.graph("body"), inputs);
}

/// A body whose types change from step to step, or that needs a step's values while it is read, is imported for each.
Terms loopOrUnroll(const Site& site, const std::function<Terms()>& loop, const std::function<Terms()>& unroll) {
  Diagnostic obstacle;
  try {
    return loop();
  } catch (const Error& failure) {
    obstacle = failure.diagnostic();
  }
  try {
    return unroll();
  } catch (Error& failure) {
    if (failure.diagnostic().message == obstacle.message) throw;
    throw std::move(failure).note(obstacle.loc,
                                  fmt::format("this {} had to be unrolled: {}", site.node().type, obstacle.message));
  }
}

/// The passes through the body of a Loop or a Scan. Its outputs are the next state, then values to collect.
class Unrolling {
 public:
  Unrolling(Site& site, Terms state) : site_(site), body_(site.graph("body")), state_(std::move(state)) {
    collected_.resize(body_.outputs.size() - state_.size());
  }

  const Terms& state() const { return state_; }

  void pass(Terms before, const Terms& after) {
    before.insert(before.end(), state_.begin(), state_.end());
    before.insert(before.end(), after.begin(), after.end());
    const Terms outputs = site_.importer().import(body_, before);
    std::copy_n(outputs.begin(), state_.size(), state_.begin());
    for (size_t i = 0; i < collected_.size(); ++i) collected_[i].push_back(outputs[state_.size() + i]);
  }

  /// The state, then each stack.
  Terms results() const {
    Terms all = state_;
    for (const Terms& rows : collected_) {
      if (rows.empty()) throw site_.error("the body never runs, so the type of what it collects is unknown");
      all.push_back(stack(rows, 0));
    }
    return all;
  }

 private:
  Site& site_;
  const Graph& body_;
  Terms state_;
  std::vector<Terms> collected_;
};

void checkCarried(Site& site, size_t count) {
  const size_t outputs = site.graph("body").outputs.size();
  if (outputs < count) throw site.error("the body has {} outputs for {} carried values", outputs, count);
}

Term conditionOf(const Site& site, const Term& x) {
  if (!x.type().isTensor() || x.size() != 1) throw site.error("the condition is {}", x.type());
  return x.reshape({}).cast(DType::Bool);
}

bool isAlwaysTrue(const Term& condition) { return condition.constant().defined() && condition.constant().real(0) != 0; }

Terms repeatLoop(Site& site) {
  Trips trips{.steps = site.has(0) ? formulaOf(site, site[0]) : Extent(INT64_MAX)};
  if (trips.steps) {
    trips.steps = maximum(*trips.steps, 0);
  } else {
    trips.count = site[0].reshape({}).cast(DType::I64);
  }
  LoopBody body(site);
  // A step runs only while the condition holds.
  const Term holds(body.builder(), body.builder().scalar(DType::Bool, 1));
  Terms inputs{body.step(), site.has(1) ? holds.reshape(site[1].extents()) : holds};
  for (const Term& initial : site.inputsFrom(2)) inputs.push_back(body.carry(initial));
  const Terms outputs = importBody(site, body, inputs, trips.steps);
  if (site.has(1)) {
    const Term starts = conditionOf(site, site[1]);
    const Term goesOn = conditionOf(site, outputs[0]);
    if (!isAlwaysTrue(starts) || !isAlwaysTrue(goesOn))
      std::tie(trips.starts, trips.goesOn) = std::pair(starts, goesOn);
  }
  if (!trips.starts && trips.steps == Extent(INT64_MAX)) throw site.error("it never ends");
  if ((trips.starts || trips.count) && site.importer().shared().specialisesOnData) {
    throw site.error("a later node needs to know what it gives");
  }
  return body.finish({outputs.begin() + 1, outputs.end()}, trips);
}

Terms unrollLoop(Site& site) {
  const int64_t trips = site.has(0) ? site.integerOf(0) : INT64_MAX;
  if (!site.has(1)) site.spend(trips);
  Terms state = site.inputsFrom(2);
  state.insert(state.begin(), site.has(1) ? site[1] : site.scalar(DType::Bool, 1));
  Unrolling loop(site, state);
  const auto goesOn = [&] {
    const Term condition = conditionOf(site, loop.state().front());
    return site.importer().evaluator().evaluate(condition.value(), "the condition of Loop").integer(0) != 0;
  };
  for (int64_t trip = 0; trip < trips && (!site.has(1) || goesOn()); ++trip) loop.pass({site.constant({}, {trip})}, {});
  const Terms results = loop.results();
  return {results.begin() + 1, results.end()};
}

Outputs convertLoop(Site& site) {
  checkCarried(site, 1 + site.inputsFrom(2).size());
  return loopOrUnroll(site, [&] { return repeatLoop(site); }, [&] { return unrollLoop(site); });
}

/// The operands of a Scan. Those that it scans have their steps along axis 0.
struct Scan {
  Terms state;
  Terms scanned;
  Shape backwards;

  Extent steps() const { return scanned[0].extent(0); }
};

Terms repeatScan(Site& site, const Scan& scan) {
  LoopBody body(site);
  Terms inputs;
  for (const Term& initial : scan.state) inputs.push_back(body.carry(initial));
  for (size_t i = 0; i < scan.scanned.size(); ++i) inputs.push_back(body.scan(scan.scanned[i], scan.backwards[i] != 0));
  return body.finish(importBody(site, body, inputs, std::nullopt), {.steps = scan.steps()});
}

Terms unrollScan(Site& site, const Scan& scan) {
  Unrolling passes(site, scan.state);
  const int64_t steps = scan.steps().value();
  site.spend(steps);
  for (int64_t step = 0; step < steps; ++step) {
    Terms slices;
    for (size_t i = 0; i < scan.scanned.size(); ++i) {
      slices.push_back(pick(scan.scanned[i], 0, scan.backwards[i] != 0 ? steps - 1 - step : step));
    }
    passes.pass({}, slices);
  }
  return passes.results();
}

Outputs convertScan(Site& site) {
  if (site.opset() < 9) throw site.error("the batched form of opset 8 is not supported");
  const Terms inputs = site.tensors();
  const int64_t count = site.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs)) throw site.error("cannot scan {} of {} inputs", count, inputs.size());
  const auto perValue = [&](std::string_view name, size_t size) {
    Shape values = site.integers(name, Shape(size, 0));
    if (values.size() != size) throw site.error("{} must have {} entries, but is {}", name, size, shapeText(values));
    return values;
  };
  Scan scan{{inputs.begin(), inputs.end() - count},
            {inputs.end() - count, inputs.end()},
            perValue("scan_input_directions", count)};
  checkCarried(site, scan.state.size());
  const Shape axes = perValue("scan_input_axes", count);
  for (int64_t i = 0; i < count; ++i) scan.scanned[i] = moveAxis(scan.scanned[i], axes[i], 0);

  Terms outputs = loopOrUnroll(site, [&] { return repeatScan(site, scan); }, [&] { return unrollScan(site, scan); });
  const std::span stacks = std::span(outputs).subspan(scan.state.size());
  const Shape stackAxes = perValue("scan_output_axes", stacks.size());
  const Shape stackBackwards = perValue("scan_output_directions", stacks.size());
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (stackBackwards[i] != 0) stacks[i] = call("reverse", {stacks[i]}, {{"axis", 0}});
    stacks[i] = moveAxis(stacks[i], 0, stackAxes[i]);
  }
  return outputs;
}

}  // namespace

void addLoops(Converters& table) {
  table["Loop"] = convertLoop;
  table["Scan"] = convertScan;
}

}  // namespace irc::onnx
