#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "Formulas.h"
#include "Model.h"

namespace irc::onnx {

class GraphImporter;

/// One node, as its converter sees it. Every accessor throws `Error` at the node if the node does not fit.
class Site {
 public:
  Site(GraphImporter& importer, const Node& node, Terms inputs, Attributes attributes);

  const Node& node() const { return node_; }
  GraphImporter& importer() const { return importer_; }
  Builder& builder() const;
  int64_t opset() const;
  size_t outputCount() const { return node_.outputs.size(); }

  size_t inputCount() const { return inputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  /// An input that must be there and be a tensor.
  Term operator[](size_t input);
  /// The same with at least `rank` axes.
  Term withRank(size_t input, int rank);
  /// An optional tensor input, which may be absent.
  Term optional(size_t input) { return has(input) ? (*this)[input] : Term(); }
  /// The tensor inputs, of which there is at least one.
  Terms tensors();
  /// An input that is a sequence.
  Terms sequence(size_t input);
  /// The inputs from `first` on, whatever they are.
  Terms inputsFrom(size_t first);
  /// From here on, the inputs that are 16-bit floats are seen as float32.
  void widenInputs();

  /// The data of an input that must be known now. If it depends on the model's inputs, the model is specialised on
  /// them. If it depends on open extents, this throws `OpenExtent`. Sizes.h reads what need not be known.
  Tensor valueOf(size_t input);
  Shape integersOf(size_t input);
  int64_t integerOf(size_t input);
  /// A list that older opsets have as the attribute `name`, and newer ones as an input.
  std::optional<Shape> integersOf(size_t input, std::string_view name);

  const Attributes& attributes() const { return attributes_; }
  bool has(std::string_view name) const { return attributes_.contains(name); }
  // With no fallback, the attribute must be there.
  const Attribute& attribute(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);
  std::string text(std::string_view name, const char* fallback = nullptr);
  /// A string that must be one of `choices`, the first of which is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  Shape integers(std::string_view name, const std::optional<Shape>& fallback = std::nullopt);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  DType dtype(std::string_view name, std::optional<DType> fallback = std::nullopt);
  const Graph& graph(std::string_view name);
  /// Accepts attributes that do not change the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// Refuses an attribute or input that the converter never looked at: it may change the meaning.
  void checkAllRead() const;

  /// `axes` of a tensor of `rank`, counted from the front. None may be repeated.
  Shape distinctAxes(Shape axes, int64_t rank) const;
  /// Counts the nodes that unrolling is about to add against the model's limit.
  void spend(int64_t nodes) const;
  /// `count`, if an axis may be that long.
  int64_t extent(double count) const;
  /// `count`, once a table of so many entries has been counted against the model's limit.
  int64_t tableSize(double count) const;

  Term constant(const Tensor& data) const { return {builder(), builder().constant(data)}; }
  Term constant(const Shape& shape, const Shape& integers) const;
  Term scalar(DType dtype, double value) const { return constant(Tensor::scalar(dtype, value)); }
  /// `x` as one constant, or as one tensor of extents, if it is one; otherwise `x`.
  Term folded(const Term& x) const;

  /// An error at this node that starts with its type.
  template <typename... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return irc::error(node_.loc, "{}: {}", node_.qualifiedType(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  Term read(size_t input);
  template <typename T>
  T element(std::string_view name, const Attr& value) const;
  template <typename T>
  std::vector<T> list(std::string_view name);

  GraphImporter& importer_;
  const Node& node_;
  Terms inputs_;
  Attributes attributes_;
  std::vector<bool> inputsRead_;
  std::set<std::string, std::less<>> attributesRead_;
};

/// A node's results. Later ones may be left out; using one of those is then an error.
struct Outputs {
  Outputs(const Term& only) : terms{only} {}
  Outputs(Terms all) : terms(std::move(all)) {}

  Terms terms;
};

using Converter = std::function<Outputs(Site&)>;
/// By qualified type.
using Converters = std::map<std::string, Converter, std::less<>>;

const Converters& converters();

/// For a node that takes several steps or has real attributes. On 16-bit floats it then computes in float32, and rounds
/// each output once, to the dtype of input 0. Otherwise a step could overflow, or an attribute lose its digits.
Converter roundedOnce(Converter convert);

void addAttention(Converters& table);
void addBlockQuantized(Converters& table);
void addControlFlow(Converters& table);
void addDetection(Converters& table);
void addElementwise(Converters& table);
void addFusedAttention(Converters& table);
void addGridSample(Converters& table);
void addIndexing(Converters& table);
void addLayers(Converters& table);
void addLoops(Converters& table);
void addQonnx(Converters& table);
void addQuantized(Converters& table);
void addRandom(Converters& table);
void addRecurrent(Converters& table);
void addReductions(Converters& table);
void addResize(Converters& table);
void addShapes(Converters& table);
void addSignals(Converters& table);
void addSlicing(Converters& table);
void addWindows(Converters& table);

/// The attributes of Relay's convolution for a node with those of `Conv`.
Attrs convolutionAttrs(Site& site, const Term& x, const Term& w);
/// Of `x`, for a node with the attributes of `AveragePool`.
Term averagePool(Site& site, const Term& x);
using AlongAxis = std::function<Term(const Term& x, int axis)>;
/// Applies a softmax or its like. Before opset 13, the axes from `axis` on count as one.
Term alongRows(const Term& x, int64_t axis, int64_t opset, const AlongAxis& apply);
/// The name of Relay's operator for the spatial axes of `x`: "nn.conv" gives "nn.conv2d".
std::string spatialOp(const Site& site, std::string_view stem, const Term& x);

}  // namespace irc::onnx
