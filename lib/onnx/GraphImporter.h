#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "Evaluator.h"
#include "ExtentNames.h"
#include "Model.h"
#include "Site.h"
#include "ir/ReadOptions.h"
#include "te/Walk.h"

namespace irc::onnx {

/// A model-local function, imported for one set of operand types and attributes.
struct Instance {
  FunctionRef function;
  Attributes attributes;
  /// By position: the operands whose values the body relies on.
  std::map<size_t, Tensor> fixedOperands;
};

/// What the functions of one import share.
struct ModelImport {
  const Model& model;
  const ReadOptions& options;
  /// A size that depends on data is computed from the inputs that were given, and does not become an extent.
  bool specialisesOnData = false;
  /// Callees first.
  std::vector<FunctionRef> functions;
  /// By function, and by the text of the operands' types and of what else is known about the call.
  std::map<std::pair<const LocalFunction*, std::string>, std::vector<Instance>> instances;
  /// The `registeredName` of each domain and type.
  std::map<std::pair<std::string, std::string>, std::optional<std::string>> registeredNames;
  /// How often each name has been given to a function.
  std::map<std::string, int> functionNames = {{"main", 0}};
  ExtentNames extentNames;
  std::set<std::string> extentsSetByData;
  /// The local functions that are being imported, outermost first.
  std::vector<const LocalFunction*> callers;
  /// The graphs that are being imported, through both calls and control flow.
  int depth = 0;
  int64_t importedNodes = 0;
  double evaluatedOperations = 0;
  uint32_t randomKeys = 0;

  /// Throws `Error` once too many nodes have been imported.
  void spend(int64_t nodes, const SourceLoc& loc);
  /// The `registeredName` of `node`. The first node of each type that binds to a built-in operator gets a note.
  const std::optional<std::string>& operatorOf(const Node& node);
};

/// Builds one function from a graph and the graphs nested in it.
class GraphImporter {
 public:
  /// Gives what stands for a value of the function around a loop's body.
  using Capture = std::function<Term(const Term&)>;
  /// Gives a key that differs each time that the function runs. It is asked once, and only if a node is random.
  using KeySource = std::function<Term()>;

  /// `callerAttributes` are those of the node that calls a local function.
  GraphImporter(ModelImport& shared, Builder& builder, int64_t opset, Attributes callerAttributes, Arguments arguments,
                KeySource keySource);
  /// For the body of a loop in `outer`.
  GraphImporter(const GraphImporter& outer, Builder& builder, Arguments arguments, KeySource keySource,
                Capture capture);

  /// Adds the nodes of `graph`, which sees the values of the graphs around it, and returns its outputs.
  /// An input that is absent from `inputs` takes its initializer, if there is one.
  Terms import(const Graph& graph, const Terms& inputs);

  ModelImport& shared() const { return shared_; }
  Builder& builder() const { return builder_; }
  Evaluator& evaluator() { return evaluator_; }
  int64_t opset() const { return opset_; }
  /// Of the value of that name.
  Narrow narrowOf(const std::string& name) const;
  /// A key for `random.uniform` that no other node, step of a loop or call of the model has.
  Term freshRandomKey(uint32_t seed = 0);
  /// The extent that has been set to each run-time number.
  te::ExprMap<Extent>& countedNumbers() { return countedNumbers_; }
  /// The `argwhere` of each mask. Exporters repeat it for every use, and the results must have one extent.
  std::map<Value, Term>& listedMasks() { return listedMasks_; }

 private:
  struct Binding {
    Term term;
    Narrow narrow = {};
    /// Set for an output that its node's converter did not give.
    const Node* withheldBy = nullptr;
  };
  using Scope = std::unordered_map<std::string, Binding>;
  class Nesting;

  void importNode(const Node& node);
  Terms convert(Site& site);
  /// Null if this function does not define it.
  const Binding* find(const std::string& name) const;
  Term lookUp(const std::string& name, const SourceLoc& loc) const;
  void define(const std::string& name, Binding binding, const SourceLoc& loc);
  Attributes resolve(const Attributes& attributes) const;

  ModelImport& shared_;
  Builder& builder_;
  int64_t opset_;
  Attributes callerAttributes_;
  Evaluator evaluator_;
  std::vector<Scope> scopes_;
  te::ExprMap<Extent> countedNumbers_;
  std::map<Value, Term> listedMasks_;
  KeySource keySource_;
  Term key_;
  const GraphImporter* outer_ = nullptr;
  Capture capture_;
};

/// Whether `x` is a constant of about the size of a shape.
bool isSmallConstant(const Term& x);
/// Whether `x` is a constant or a tensor of extents, which any function can hold a copy of.
bool isLiteral(const Term& x);

/// One named call of a model-local function.
Terms callLocalFunction(Site& site, const LocalFunction& callee);

}  // namespace irc::onnx
