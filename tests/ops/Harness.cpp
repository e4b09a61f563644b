#include "ops/Harness.h"

#include <numeric>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"
#include "ops/Builtins.h"
#include "te/Bounds.h"
#include "text/Reader.h"

namespace irc::test {
namespace {

std::string paramsOf(const Tensors& inputs) {
  std::string params;
  char name = 'a';
  for (const Tensor& input : inputs) params += fmt::format("%{}: {}, ", name++, Type::of(input));
  return params;
}

testing::AssertionResult compare(const Tensors& got, const Tensors& expected, double relative) {
  if (got.size() != expected.size()) return testing::AssertionFailure() << got.size() << " results";
  for (size_t k = 0; k < got.size(); ++k) {
    const double allowed = isFloat(expected[k].dtype()) ? relative : 0;
    const std::string why = difference(got[k], expected[k], {allowed, allowed});
    if (!why.empty()) return testing::AssertionFailure() << "result " << k << ": " << why;
  }
  return testing::AssertionSuccess();
}

}  // namespace

Tensor tensor(DType dtype, const Shape& shape, const std::vector<double>& values) {
  return Tensor::fromReals(dtype, shape, values);
}

Tensor vec(DType dtype, const std::vector<double>& values) { return tensor(dtype, {std::ssize(values)}, values); }

Tensor ramp(DType dtype, const Shape& shape) {
  std::vector<double> values(elementCount(shape));
  std::iota(values.begin(), values.end(), 0);
  return tensor(dtype, shape, values);
}

const RegistryRef& builtins() {
  static const RegistryRef registry = std::make_shared<const Registry>(builtinOps());
  return registry;
}

FunctionRef function(const std::string& params, const std::string& body) {
  const Source source{"test.relay", fmt::format("def @main({}) {{\n  {}\n}}\n", params, body)};
  return readRelay(std::make_shared<const Source>(source), {.registry = builtins()}).entry();
}

Tensors run(const std::string& body, const Tensors& inputs) {
  const FunctionRef fn = function(paramsOf(inputs), body);
  const FunctionRef primitives = primitiveForm(*fn);
  for (const Node& node : primitives->nodes()) {
    if (node.kind == NodeKind::Op && node.type.size() > 0) te::checkReads(computeOf(node, primitives->nodes()).body);
  }
  return interpret(*fn, inputs);
}

testing::AssertionResult gives(const std::string& body, const Tensors& inputs, const Tensors& expected) {
  return compare(run(body, inputs), expected, 0);
}

testing::AssertionResult approximates(const std::string& body, const Tensors& inputs, const Tensors& expected) {
  return compare(run(body, inputs), expected, 2e-6);
}

testing::AssertionResult refuses(const std::string& body, const Tensors& inputs, const std::string& words) {
  try {
    function(paramsOf(inputs), body);
  } catch (const Error& failure) {
    const Diagnostic& d = failure.diagnostic();
    if (d.loc.line() == 2 && (d.message + "; " + d.hint).find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << failure.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

}  // namespace irc::test
