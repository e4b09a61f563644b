#include "grad/Differences.h"

#include <cmath>
#include <random>
#include <vector>

#include "irc/driver/Compiler.h"
#include "irc/grad/Gradient.h"
#include "irc/interp/Interpreter.h"
#include "irc/support/Compare.h"
#include "irc/text/Printer.h"
#include "ops/Harness.h"
#include "text/Reader.h"

namespace irc::test {
namespace {

/// Floats lie between -1 and 1, and integers from 0 to 3.
Tensor randomOf(const Type& type, std::mt19937_64& dice) {
  std::vector<double> values(type.size());
  for (double& value : values) {
    value = isFloat(type.dtype()) ? std::ldexp(static_cast<double>(dice() >> 11), -52) - 1
                                  : static_cast<double>(dice() % (type.dtype() == Bool ? 2 : 4));
  }
  return tensor(type.dtype(), type.shape(), values);
}

Tensor moved(const Tensor& from, const Tensor& direction, double distance) {
  std::vector<double> values(from.size());
  for (int64_t i = 0; i < from.size(); ++i) values[i] = from.real(i) + distance * direction.real(i);
  return tensor(from.dtype(), from.shape(), values);
}

Tensors floatsOf(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& each) { return !isFloat(each.dtype()); });
  return tensors;
}

/// That of the results' products with `weights`.
double slope(const Function& fn, Tensors inputs, size_t input, const Tensor& direction, const Tensors& weights,
             double step) {
  const Tensor centre = inputs[input];
  inputs[input] = moved(centre, direction, step);
  const Tensors above = floatsOf(interpret(fn, inputs));
  inputs[input] = moved(centre, direction, -step);
  const Tensors below = floatsOf(interpret(fn, inputs));
  double rise = 0;
  for (size_t k = 0; k < weights.size(); ++k) {
    for (int64_t i = 0; i < weights[k].size(); ++i) {
      if (above[k].real(i) != below[k].real(i)) rise += weights[k].real(i) * (above[k].real(i) - below[k].real(i));
    }
  }
  return rise / (2 * step);
}

}  // namespace

Module moduleOf(const std::string& text) {
  return readRelay(std::make_shared<const Source>(Source{"test.relay", text}), {.registry = builtins()});
}

Module gradientOfAll(const Module& module) {
  std::vector<std::string> names;
  for (const TensorSpec& input : Signature::of(*module.entry()).inputs) {
    if (isFloat(input.type.dtype())) names.push_back(input.name);
  }
  const std::string text = printRelay(gradient(module, names));
  Module read = moduleOf(text);
  EXPECT_EQ(printRelay(read), text);
  return read;
}

testing::AssertionResult agreesWithDifferences(const Module& module, uint64_t seed, const ExtentValues& extents,
                                               bool compiles) {
  const FunctionRef fn = module.entry();
  const Module backward = gradientOfAll(module);
  const auto failure = [&] { return testing::AssertionFailure() << printRelay(module) << printRelay(backward); };
  std::mt19937_64 dice(seed);
  Tensors arguments;
  for (const TensorSpec& input : Signature::of(*backward.entry()).inputs)
    arguments.push_back(randomOf(input.type.with(extents), dice));
  const auto firstWeight = arguments.begin() + std::ssize(Signature::of(*fn).inputs);
  const Tensors inputs(arguments.begin(), firstWeight);
  const Tensors weights(firstWeight, arguments.end());
  const Tensors gradients = interpret(*backward.entry(), arguments);

  auto gradient = gradients.begin();
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!isFloat(inputs[k].dtype())) continue;
    const Tensor direction = randomOf(Type::of(inputs[k]), dice);
    double derived = 0;
    double size = 1;
    for (int64_t i = 0; i < direction.size(); ++i) {
      derived += gradient->real(i) * direction.real(i);
      size += std::abs(gradient->real(i) * direction.real(i));
    }
    ++gradient;
    // The shorter step is for a kink within the longer one.
    double measured = slope(*fn, inputs, k, direction, weights, 1e-6);
    const auto agrees = [&] { return std::abs(derived - measured) <= 1e-6 * size; };
    if (!agrees()) measured = slope(*fn, inputs, k, direction, weights, 1e-8);
    if (!agrees()) return failure() << "input " << k << ": the gradient gives " << derived << ", not " << measured;
  }
  if (!compiles) return testing::AssertionSuccess();
  const Tensors compiled = Compiler().compile(backward).run(arguments);
  for (size_t k = 0; k < gradients.size(); ++k) {
    const std::string why = difference(compiled[k], gradients[k], {1e-9, 1e-9});
    if (!why.empty()) return failure() << "compiled gradient " << k << ": " << why;
  }
  return testing::AssertionSuccess();
}

}  // namespace irc::test
