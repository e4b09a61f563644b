// Runs each model on random inputs: try_models MODEL...

#include <irc/irc.h>

#include <exception>
#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) {
    const irc::Executable model = irc::Compiler().compileFile(argv[i]);
    std::vector<irc::Tensor> inputs;
    for (const auto& [name, type] : model.inputs())
      inputs.push_back(irc::randomTensor(type.dtype(), type.extents().typical(), i));
    for (const irc::Tensor& output : model.run(inputs))
      std::cout << argv[i] << ": " << irc::Type::of(output).str() << '\n';
  }
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
