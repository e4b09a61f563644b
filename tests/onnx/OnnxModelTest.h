#pragma once

#include <gtest/gtest.h>
#include <onnx/defs/parser.h>

#include <filesystem>

#include "irc/interp/Interpreter.h"
#include "irc/support/Compare.h"
#include "irc/text/Printer.h"
#include "onnx/Importer.h"
#include "ops/Builtins.h"
#include "support/Files.h"
#include "text/Reader.h"

namespace irc {

inline Tensor floats(const Shape& shape, const std::vector<double>& values) {
  return Tensor::fromReals(DType::F32, shape, values);
}
inline Tensor integers(const Shape& shape, const Shape& values, DType dtype = DType::I64) {
  return Tensor::fromIntegers(dtype, shape, values);
}

/// Models are written in ONNX's own text syntax.
class OnnxModelTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = ::testing::TempDir() + "irc-onnx-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
    std::filesystem::create_directory(root / "model");
    path = root / "model" / "m.onnx";
    options.registry = std::make_shared<const Registry>(builtinOps());
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void parse(const std::string& graph, int opset = 17) {
    const std::string text = fmt::format(R"(<ir_version: 8, opset_import: ["" : {}]> {})", opset, graph);
    proto.Clear();
    const auto status = ::onnx::OnnxParser::Parse(proto, text.c_str());
    ASSERT_TRUE(status.IsOK()) << status.ErrorMessage();
    clearAbsentInputs(*proto.mutable_graph());
  }

  /// ONNX's syntax has no empty name, so `none` stands for an optional input that is left out.
  static void clearAbsentInputs(::onnx::GraphProto& graph) {
    for (::onnx::NodeProto& node : *graph.mutable_node()) {
      for (std::string& name : *node.mutable_input()) {
        if (name == "none") name.clear();
      }
      for (::onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) clearAbsentInputs(*attribute.mutable_g());
      }
    }
  }

  Module import() {
    writeFile(path, proto.SerializeAsString());
    Module module = readOnnx(path, options);
    verify(module);
    return module;
  }

  std::string printed() { return printRelay(import()); }

  std::string refusal() {
    try {
      import();
    } catch (const Error& failure) {
      return failure.what();
    }
    return "no error";
  }

  /// Interprets the model on `options.inputs`.
  std::vector<Tensor> results() {
    const FunctionRef main = import().entry();
    std::vector<Tensor> inputs;
    for (const Value param : main->params()) inputs.push_back(options.inputs.at((*main)[param].name));
    return interpret(*main, inputs);
  }

  void expectResult(const Tensor& want) { EXPECT_EQ(difference(results().at(0), want), ""); }

  /// A model of one node, such as "Pow(a, b)", whose inputs are called a, b, c and so on.
  void parseNode(const std::string& node, const std::vector<Tensor>& inputs, int opset = 23) {
    parse("g () => (float y) { y = " + node + " }", opset);
    options.inputs.clear();
    for (const Tensor& input : inputs) {
      const std::string name(1, static_cast<char>('a' + options.inputs.size()));
      // An input that declares no type takes that of its value.
      ::onnx::ValueInfoProto& port = *proto.mutable_graph()->add_input();
      port.set_name(name);
      port.mutable_type()->mutable_tensor_type();
      options.inputs[name] = input;
    }
  }

  Tensor resultOf(const std::string& node, const std::vector<Tensor>& inputs, int opset = 23) {
    parseNode(node, inputs, opset);
    return results().at(0);
  }

  void addLibrary(const std::string& text) {
    options.registry = readRelay(std::make_shared<const Source>(Source{"lib.relay", text}), options).registry;
  }

  std::filesystem::path root;
  std::string path;
  ::onnx::ModelProto proto;
  ReadOptions options;
};

}  // namespace irc
