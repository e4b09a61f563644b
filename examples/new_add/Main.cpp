// Builds a small convolutional graph, prints it after the pipeline has swapped in `new_add`, and checks the result.

#include <exception>
#include <iostream>
#include <vector>

#include "NewAdd.h"

using namespace irc;

int main() try {
  Compiler compiler;
  addNewAdd(compiler);

  const Shape image = {1, 8, 14, 14};
  Builder b(compiler.registry(), "main");
  const Value x = b.param("x", {DType::F32, image});
  const Value weight = b.constant(randomTensor(DType::F32, {8, 8, 3, 3}, 1));
  const Value conv = b.call("nn.conv2d", {x, weight}, {{"padding", Shape{1, 1}}});
  const Value residual = b.call("nn.relu", {b.call("add", {conv, x})});
  const Module module = compiler.moduleOf(b.finish(b.call("add", {residual, x})));
  std::cout << printRelay(compiler.optimise(module), {.summarise = true});

  const std::vector<Tensor> inputs = {randomTensor(DType::F32, image, 2)};
  const std::string apart = difference(compiler.compile(module).run(inputs)[0], compiler.interpret(module, inputs)[0]);
  std::cout << (apart.empty() ? "The compiled graph agrees with the original." : apart) << '\n';
  return apart.empty() ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
