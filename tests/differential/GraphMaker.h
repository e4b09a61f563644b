#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "Case.h"
#include "Dice.h"
#include "irc/ir/Builder.h"

namespace irc::differential {

/// A graph under construction, and the values in it that further operators may use.
class GraphMaker : public Dice {
 public:
  using Filter = std::function<bool(const Type&)>;

  GraphMaker(uint64_t seed, RegistryRef registry, bool isOpen = false);

  /// Throws `Error` if the operands do not fit, or the result would be too large. An operator that needs a fixed
  /// extent is a fault, unless it is known to.
  Value call(std::string_view op, Values operands, const Attrs& attrs = {});
  Builder& builder() { return builder_; }
  Type type(Value value) const { return builder_.type(value); }

  /// Whether this graph has extents that fill vector tiles and threads.
  bool isLarge() const { return large_; }
  int64_t extent();
  /// Never 0.
  int64_t smallExtent() { return oneOf({1, 2, 3, 4, 5, 7}); }
  Shape shape(int rank);
  /// Now and then an open extent that is tried up to `largest`, if this graph may have one; otherwise that number.
  Extent mayOpen(int64_t largest, int percent = 60);
  /// A new name for a node to set, to at most `most`.
  Extent nameToSet(int64_t most);
  /// With each name at the largest value that is tried.
  Shape largest(const Extents& extents) const;
  int64_t largest(const Extent& extent) const { return largest(Extents{extent})[0]; }
  int64_t size(const Type& type) const { return elementCount(largest(type.extents())); }
  DType anyDType();
  DType floatDType();
  int64_t axisOf(Value value);

  Value anyTensor(int minRank = 0);
  Value floatTensor(int minRank = 0);
  Value numberTensor(int minRank = 0);
  /// Of that rank and dtype, with no extent of 0.
  Value tensorOfRank(int rank, DType dtype);
  /// An earlier value, a constant or a new parameter.
  Value operand(const Type& type);
  /// An operand that broadcasts to the shape of `value`.
  Value broadcastOperand(Value value, DType dtype);
  /// A constant, or now and then a parameter, with that data.
  Value weights(Tensor data);
  /// For `extents` that may be open, of which `data` has the largest.
  Value weights(Tensor data, const Extents& extents);
  /// Weights with reals between `low` and `high`, rounded to `dtype`.
  Value weights(DType dtype, const Extents& extents, double low, double high);
  Value param(Tensor data);
  Value param(Tensor data, const Extents& extents);
  /// A parameter of which some of `axes` may be open.
  Value input(Tensor data, const Shape& axes);
  /// At the largest sizes.
  Tensor data(const Type& open);
  Tensor uniform(DType dtype, const Shape& shape, double low, double high);

  /// Makes `value`, or its fields, available to later operators.
  void offer(Value value);
  /// The outputs are the values that nothing uses, and a few that something does.
  Case finish();

 private:
  /// For each node, whether a path of operands and users leads to `value`.
  std::vector<bool> connectedTo(Value value) const;

  Extents opened(const Shape& shape, const Shape& axes);
  /// An earlier value that passes `filter`, most often the latest; otherwise a new parameter.
  Value pick(const Filter& filter, DType dtype, const Shape& shape, const Shape& openAxes);
  void checkOpen(Value value);

  Builder builder_;
  Values pool_;
  Values params_;
  std::vector<Tensor> inputs_;
  bool large_;
  bool hasEmptyExtents_;
  bool hasSpecials_;
  /// Whether dtypes other than float32 are common.
  bool mixesDTypes_;
  bool isOpen_;
  /// The names that inputs have, and the largest values of those and of the names that nodes set.
  std::vector<Extent> inputNames_;
  ExtentValues largest_;
};

/// Adds a few operators and gives their result. It may throw `Error` or `OpenExtent` on operands that turn out not to
/// fit.
struct Recipe {
  const char* name;
  int weight;
  Value (*make)(GraphMaker&);
  /// How much of a graph's length it takes up.
  int steps = 1;
};

std::vector<Recipe> tensorRecipes();
std::vector<Recipe> networkRecipes();
std::vector<Recipe> quantizedRecipes();
std::vector<Recipe> narrowRecipes();
std::vector<Recipe> lowBitRecipes();
std::vector<Recipe> blockRecipes();
std::vector<Recipe> controlRecipes();
std::vector<Recipe> allRecipes();
/// The built-in operators, and the user's that the recipes call.
RegistryRef testRegistry();

}  // namespace irc::differential
