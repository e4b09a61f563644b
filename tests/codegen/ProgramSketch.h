#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "codegen/Target.h"
#include "driver/LoadedModel.h"

namespace irc::testing {

using Numbers = std::vector<int64_t>;

inline Tensor tensorOf(Shape shape, const Numbers& values) {
  return Tensor::fromIntegers(DType::I64, std::move(shape), values);
}
inline Tensor vectorOf(const Numbers& values) { return tensorOf({std::ssize(values)}, values); }
inline Numbers numbersOf(const Tensor& tensor) {
  return {tensor.elements<int64_t>().begin(), tensor.elements<int64_t>().end()};
}

/// Writes a program over int64 tensors by hand, with C++ for its launches, so that the runtime is tested on its own.
class ProgramSketch {
 public:
  using Kind = loop::Buffer::Kind;
  using Control = loop::Launch::Control;
  /// It gets the buffers that it reads, then those that it writes.
  using Step = std::function<void(int64_t* const* buffers)>;

  int input(const std::string& name, const Extents& shape) { return port(Kind::Input, signature.inputs, name, shape); }
  int output(const std::string& name, const Extents& shape) {
    return port(Kind::Output, signature.outputs, name, shape);
  }
  int temporary(const Extent& count) { return add({"temporary", Kind::Temporary, count * 8}); }
  int extent(const Extent& name) { return add({name.name(), Kind::Extent, 8}); }

  void step(std::vector<int> reads, const std::vector<int>& writes, const Step& body) {
    const int inputs = static_cast<int>(reads.size());
    reads.insert(reads.end(), writes.begin(), writes.end());
    const auto external = [body](const void* const* buffers, void* const*) {
      body(reinterpret_cast<int64_t* const*>(const_cast<void* const*>(buffers)));
    };
    program.launches.push_back({.buffers = std::move(reads), .external = external, .externalInputs = inputs});
  }
  void set(const Extent& name, int buffer) {
    program.launches.push_back({.buffers = {buffer}, .control = Control::SetExtent, .extent = name});
  }
  /// Repeats `body` while the low byte of `condition` is not 0.
  void repeatWhile(int condition, const std::function<void()>& body) {
    const int head = static_cast<int>(program.launches.size());
    program.launches.push_back({.buffers = {condition}, .control = Control::JumpUnless});
    body();
    program.launches.push_back({.control = Control::Jump, .target = head});
    program.launches[head].target = static_cast<int>(program.launches.size());
  }

  std::shared_ptr<const LoadedModel> load() const {
    CompiledModel compiled = compileModel(program, signature, codegen::describeTarget("", 2));
    compiled.prepareWeights();
    return std::make_shared<LoadedModel>(std::move(compiled));
  }

  loop::Program program;
  Signature signature;

 private:
  int add(loop::Buffer buffer) {
    program.buffers.push_back(std::move(buffer));
    return static_cast<int>(program.buffers.size()) - 1;
  }
  int port(Kind kind, std::vector<TensorSpec>& specs, const std::string& name, const Extents& shape) {
    specs.push_back({name, Type(DType::I64, shape)});
    return add({name, kind, shape.product() * 8, static_cast<int>(specs.size()) - 1});
  }
};

}  // namespace irc::testing
