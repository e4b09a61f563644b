// Loads a model, compiles it and runs it: run_model MODEL INPUTS.npz

#include <irc/irc.h>

#include <exception>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw irc::error({}, "usage: run_model MODEL INPUTS.npz");
  const irc::Compiler compiler;
  const irc::NamedTensors inputs = irc::readTensors(argv[2]);
  const irc::Executable model = compiler.compile(compiler.load(argv[1], {.inputs = inputs}));
  for (const irc::Tensor& output : model.run(inputs)) {
    std::cout << irc::Type::of(output).str();
    if (output.size() > 0) std::cout << " starts with " << output.real(0);
    std::cout << '\n';
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
