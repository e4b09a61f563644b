#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "irc/ir/Attr.h"
#include "irc/support/Diagnostic.h"
#include "irc/support/Tensor.h"
#include "support/FileSnapshot.h"

/// An ONNX file as plain data, so that only Model.cpp includes protobuf.
namespace irc::onnx {

struct Graph;

/// A `TensorProto.DataType`.
struct ElementType {
  DType dtype;
  /// Of an integer that is narrower than the byte in which irc holds it: 4 or 2. Otherwise 0.
  int narrowBits = 0;
};

/// Of a tensor of narrow integers, which a file stores as one line of bytes, lowest bits first.
struct Packing {
  ElementType type;
  Shape shape;
};

/// Holds one of `value`, `tensor`, `graph` and `reference`.
struct Attribute {
  Attr value;
  Tensor tensor;
  /// Of the elements of `tensor`, which have a byte each.
  int narrowBits = 0;
  std::shared_ptr<const Graph> graph;
  /// Inside a function: the name of the caller's attribute that this one stands for.
  std::string reference;
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  /// A node without a name is called by its type and position, as in `Conv#3`.
  std::string name;
  /// `FILE:NAME`.
  SourceLoc loc;
  /// Empty for the standard operators.
  std::string domain;
  std::string type;
  std::string overload;
  /// An empty name stands for an optional value that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;

  /// `Type`, or `domain::Type`.
  std::string qualifiedType() const { return domain.empty() ? type : domain + "::" + type; }
};

struct Dimension {
  std::optional<int64_t> extent;
  std::string name;
};

/// An input or output of a graph, as it is declared.
struct Port {
  std::string name;
  /// False for a sequence, a map, an optional or a sparse tensor.
  bool isTensor = true;
  /// A `TensorProto.DataType`; 0 if there is none.
  int elementType = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  NamedTensors initializers;
  /// For the initializers that are the bytes of narrow integers.
  std::map<std::string, Packing> packings;
  std::vector<Node> nodes;
};

struct LocalFunction {
  std::string name;
  int64_t opset = 0;
  Attributes defaults;
  Graph body;
};

struct Model {
  SourceLoc loc;
  /// The version of the standard operators.
  int64_t opset = 0;
  Graph graph;
  /// By qualified type and overload.
  std::map<std::pair<std::string, std::string>, LocalFunction> functions;

  /// The function that `node` calls, or null.
  const LocalFunction* calleeOf(const Node& node) const;
};

/// Tensors that are stored as raw bytes stay where `readFile` put them, each with an owner of its own.
Model readModel(const std::string& path, FileSnapshot& files);

/// Throws `Error` for a type that irc lacks.
ElementType elementTypeOf(int64_t elementType, const SourceLoc& loc);
/// The same where narrow integers have no place.
DType dtypeOf(int64_t elementType, const SourceLoc& loc);
/// Its `ElementType::narrowBits`; 0 for a type that irc lacks.
int narrowBitsOf(int64_t elementType);

/// The double that prints as `value` does, such as 1e-05, and narrows back to it.
double shortestReal(float value);

}  // namespace irc::onnx
