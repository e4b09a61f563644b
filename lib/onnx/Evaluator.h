#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "Symbolic.h"
#include "irc/ir/Builder.h"

namespace irc::onnx {

/// What a value follows from, beside constants.
struct Dependence {
  enum Inputs : uint8_t {
    None,
    /// Inputs that will have no other value than the one that was given.
    Fixed,
    /// Inputs of which one value was given.
    Given,
    Unknown,
  };
  /// The least known of them.
  Inputs inputs = None;
  bool onExtents = false;

  /// Whether the value can be computed now, from inputs that are at least that well known.
  bool isKnown(Inputs least = Fixed) const { return inputs <= least && !onExtents; }
};

/// What the parameters of a function stand for.
struct Arguments {
  std::function<Dependence(Value param)> dependence;
  /// Gives the value, on which the function is then specialised, or throws `Error`. `purpose` says what needs it.
  std::function<Tensor(Value param, const std::string& purpose, const SourceLoc& loc)> value;
};

Error dependsOnRandomNumbers(const std::string& purpose, const SourceLoc& loc);

/// Computes values of a function while it is being built, for the shapes that depend on them.
class Evaluator {
 public:
  /// `operations` counts the work of all of one model's evaluators.
  Evaluator(const Builder& builder, Arguments arguments, double& operations)
      : builder_(builder), arguments_(std::move(arguments)), operations_(operations) {}

  Dependence dependenceOf(Value value);
  /// `value` must be a tensor. If it depends on open extents, this throws `OpenExtent`.
  Tensor evaluate(Value value, const std::string& purpose);
  /// The elements of a small tensor, in terms of extents and of numbers that only a call knows.
  const te::Exprs& elementsOf(Value value);
  /// Says what the scalar parameter `param` is.
  void assume(Value param, const te::Expr& element) { elements_[param.id] = {{element}}; }

 private:
  bool mentionsExtents(const irc::Node& node);
  /// The nodes that `root` needs, in order, down to those that are a leaf.
  Values neededFor(Value root, const std::function<bool(Value)>& isLeaf) const;
  void requireFixedExtents(const Values& needed) const;
  /// Whether the elements of `value` are worth working out from those of its operands.
  bool isTransparent(Value value);
  Elements computeElements(Value value);

  const Builder& builder_;
  Arguments arguments_;
  double& operations_;
  std::vector<Dependence> dependences_;
  std::unordered_map<FunctionRef, bool> calleeMentionsExtents_;
  std::unordered_map<uint32_t, Tensor> known_;
  std::unordered_map<uint32_t, Elements> elements_;
};

}  // namespace irc::onnx
