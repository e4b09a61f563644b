#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "OnnxModelTest.h"
#include "irc/driver/Compiler.h"
#include "irc/support/Random.h"

namespace irc {

/// A model is imported once, with nothing given, and then run on several inputs.
class OpenModelTest : public OnnxModelTest {
 protected:
  using Tensors = std::vector<Tensor>;

  /// In `graph`, `$[1, 2]` and `$3` stand for int64 constants, and `$0.5` for a float.
  void open(const std::string& graph, int opset = 18) {
    parseWithLiterals(graph, opset);
    reopen();
  }

  void parseWithLiterals(std::string graph, int opset = 18) {
    std::string constants;
    for (size_t at = 0; (at = graph.find('$', at)) != std::string::npos;) {
      const bool isList = graph[at + 1] == '[';
      const size_t end = isList ? graph.find(']', at) + 1 : graph.find_first_of(",)", at);
      const std::string values = isList ? graph.substr(at + 2, end - at - 3) : graph.substr(at + 1, end - at - 1);
      const std::string shape = isList ? fmt::format("[{}]", std::ranges::count(values, ',') + 1) : "";
      const std::string name = fmt::format("literal{}", at);
      constants += fmt::format(" {} = Constant<value = {}{} {{{}}}>()", name,
                               values.find('.') == std::string::npos ? "int64" : "float", shape, values);
      graph.replace(at, end - at, name);
    }
    parse(graph.insert(graph.find('{') + 1, constants), opset);
  }

  void reopen() {
    options.inputs.clear();
    options.fixedInputs.clear();
    general = import();
    text = printRelay(general);
    compiled.reset();
  }

  std::string resultType() const { return general.entry()->resultType().str(); }

  /// Interpreted, printed and read back, and compiled.
  void expectResults(const Tensors& inputs, const Tensors& want) {
    const Compiler compiler({.threads = 1});
    if (!compiled) compiled = compiler.compile(general);
    int way = 0;
    for (const Tensors& got : {interpret(*general.entry(), inputs), interpret(*compiler.parse(text).entry(), inputs),
                               compiled->run(inputs)}) {
      ASSERT_EQ(got.size(), want.size());
      for (size_t i = 0; i < want.size(); ++i)
        EXPECT_EQ(difference(got[i], want[i]), "") << "way " << way << ", output " << i << " of\n" << text;
      ++way;
    }
  }

  /// Compares with an import that is specialised on the shapes and the values of `inputs`.
  void expectLikeFixed(const Tensors& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = proto.graph().input(static_cast<int>(i)).name();
      options.inputs[name] = inputs[i];
      options.fixedInputs.insert(name);
    }
    expectResults(inputs, results());
  }

  /// The same on random inputs, for each set of values of the named extents.
  void expectLikeFixedAt(const std::vector<ExtentValues>& calls) {
    const FunctionRef main = general.entry();
    for (const ExtentValues& call : calls) {
      Tensors inputs;
      for (const Value param : main->params()) {
        const Type type = (*main)[param].type.with(call);
        inputs.push_back(randomTensor(type.dtype(), type.shape(), param.id));
      }
      expectLikeFixed(inputs);
    }
  }

  void expectLikeFixedForN(const Shape& sizes) {
    for (const int64_t n : sizes) {
      SCOPED_TRACE(fmt::format("N = {}", n));
      expectLikeFixedAt({{{"N", n}}});
    }
  }

  Module general;
  std::string text;
  std::optional<Executable> compiled;
};

}  // namespace irc
