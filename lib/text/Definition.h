#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "GraphReader.h"
#include "ir/ReadOptions.h"
#include "support/Allowance.h"

/// Operators that are defined in text.
namespace irc::text {

/// An operator's call on scalars, as a formula of its operands.
struct ScalarFormula {
  /// A load for each operand that is not a number.
  te::Exprs operands;
  te::Expr value;
  bool flexible = false;
  /// How many operations `value` has.
  int64_t size = 0;
};

/// What a graph body gives in one call, and what its operators require of open extents.
struct BodyType {
  Type result;
  std::vector<Requirement> requirements;
};

/// Counts one call of a definition against the limits, for as long as its body is being read on this thread.
class OpenDefinition {
 public:
  explicit OpenDefinition(const SourceLoc& loc);
  OpenDefinition(const OpenDefinition&) = delete;
  ~OpenDefinition();

  /// Counts operations that are copied into a `compute`, against the limit of the outermost open definition.
  static void spendOperations(int64_t operations, const SourceLoc& loc);

 private:
  /// Passes read bodies too, when no reader's allowance is left.
  Allowance allowance_;
};

/// What the operators' names in one file's definitions mean.
class OpScope {
 public:
  explicit OpScope(RegistryRef outer) : outer_(std::move(outer)) {}

  /// The operators from before this file.
  const RegistryRef& outer() const { return outer_; }
  void define(const std::string& name, std::span<const OpRef> overloads);
  std::vector<OpRef> find(std::string_view name) const;

  /// Without this memory, operators that each call the one before would take exponential time.
  std::optional<ScalarFormula> formula(const std::string& key) const;
  void remember(const std::string& key, const ScalarFormula& formula) const;
  std::optional<BodyType> bodyType(const std::string& key) const;
  void remember(const std::string& key, const BodyType& type) const;

 private:
  RegistryRef outer_;
  /// Weak, because these operators own this scope. Their registry keeps them alive.
  std::map<std::string, std::vector<std::weak_ptr<const OpDef>>, std::less<>> own_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, ScalarFormula> formulas_;
  mutable std::map<std::string, BodyType> bodyTypes_;
};

/// For those keys: the attributes of `node`, and the ranges of its named extents, which differ between modules.
std::string keyOf(const Node& node);

struct Definition {
  std::shared_ptr<const SyntaxTree> tree;
  const OpSyntax* syntax = nullptr;
  std::shared_ptr<const OpScope> scope;

  /// The attributes and the signature's variables. Throws `Error` if the call does not fit the signature.
  Statics bind(const Call& call) const;
  Type infer(const Call& call) const;

 private:
  bool fitsLaterOverload(const Call& call) const;
};

/// `options.registry` with the file's operators added and checked.
RegistryRef defineOps(const std::shared_ptr<SyntaxTree>& tree, const ReadOptions& options);

/// Checks what needs no types: that every name means something, and that no operator is sure to reach itself.
void checkDefinitions(const SyntaxTree& tree, std::span<const OpSyntax* const> ops, const Registry& registry);
/// The variables of the operands' types, each with the form of its first use: Name, Spread, or TensorType for a dtype.
std::vector<std::pair<std::string_view, Form>> signatureVariables(const SyntaxTree& tree, const OpSyntax& op);

/// Whether an operand's type or an attribute has an open extent.
bool isOpen(const Call& call);
/// Why a `require` does not hold, if it never does. One that depends on open extents is demanded of them.
std::optional<std::string> unmetRequirement(const Syntax& requirement, const Statics& statics);
std::string withoutCarriageReturns(std::string_view written);

/// The file's `pattern` and `rewrite` definitions, and a rule for each of its `raisable` operators.
std::vector<std::shared_ptr<const Rule>> readRules(const std::shared_ptr<const SyntaxTree>& tree,
                                                   const RegistryRef& registry);

/// A `compute` inside a graph body, as an operator of its own.
struct Stage {
  const OpSyntax* syntax;
  /// A definition that reads back to the same operator.
  std::string text;
};
/// Replaces each such `compute` in `op` by a call. `isFree` tells whether a name may stand for a stage's text.
std::vector<Stage> extractStages(SyntaxTree& tree, OpSyntax& op,
                                 const std::function<bool(const std::string& name, const std::string& text)>& isFree);

/// Adds the graph body of a definition.
Value readExpansion(const Definition& definition, Builder& builder, const Call& call);

/// The type that it gives, for a definition whose result is `auto`.
Type typeOfGraphBody(const Definition& definition, Statics& statics, const Call& call);

/// Adds it on these operands, one per parameter. A number for a result takes the dtype of `wanted`.
Value readGraphBody(const Definition& definition, Builder& builder, Statics& statics, const Values& operands,
                    const Type& wanted);

/// Calls an operator on terms of which some may be numbers: with their own dtypes if the operator takes that, as
/// `qnn.quantize(%x, 0.5f, 3)` does, and otherwise with that of the other operands. Where all are numbers, reals have
/// the dtype `real`.
Term callAdapting(Builder& builder, std::span<const OpRef> overloads, std::span<const Term> operands,
                  const Attrs& attrs, DType real);

/// One element of a `compute` body. `index` and `dtype` are the result's; for an `auto` result, `index` is filled in.
te::Expr readCompute(const Definition& definition, Statics& statics, std::span<const te::Tensor> inputs,
                     te::Exprs& index, std::optional<DType> dtype);

}  // namespace irc::text
