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

/// A float of 8 bits or fewer: a sign, an exponent and a mantissa.
struct FloatFormat {
  enum Specials : uint8_t {
    Ieee,             ///< The codes after the largest number are infinity, then NaNs.
    NanOnly,          ///< They are NaN, if there are any.
    NanForMinusZero,  ///< The code of -0 is the one NaN.
    PowersOfTwo,      ///< There is no sign and no zero, and the last code is NaN.
  };

  int mantissaBits;
  int bias;
  /// The code of the largest finite number.
  int largest;
  Specials specials;
};

/// How the bytes of a tensor stand for elements of a type that irc has no dtype for.
struct Narrow {
  /// 0 for an ordinary tensor.
  int bits = 0;
  /// With one, a byte is a float's code. Otherwise it is the integer itself.
  const FloatFormat* format = nullptr;

  std::string str() const { return (format ? "floats of " : "integers of ") + std::to_string(bits) + " bits"; }
};

/// A `TensorProto.DataType`.
struct ElementType {
  DType dtype;
  Narrow narrow = {};
};

/// Of a tensor of narrow elements, which a file stores as one line of bytes, lowest bits first.
struct Packing {
  ElementType type;
  Shape shape;
};

/// Holds one of `value`, `tensor`, `graph` and `reference`.
struct Attribute {
  Attr value;
  Tensor tensor;
  /// Of the elements of `tensor`, which have a byte each.
  Narrow narrow = {};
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
  /// For the initializers that are the bytes of narrow elements.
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
/// The same where narrow elements have no place.
DType dtypeOf(int64_t elementType, const SourceLoc& loc);
/// Nothing narrow for a type that irc lacks.
Narrow narrowOf(int64_t elementType);

/// The double that prints as `value` does, such as 1e-05, and narrows back to it.
double shortestReal(float value);

}  // namespace irc::onnx
