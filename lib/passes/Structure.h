#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include "irc/ir/Op.h"

/// What an operator does with memory, read off its tensor expressions.
namespace irc::passes {

/// A tensor's extents in row-major order, negative where they are reduced or broadcast. Neighbours of one sign are
/// multiplied and extents of 1 left out, so a reshape changes nothing: the rows of a softmax on (2, 3, 8) are {6, -8}.
using Rows = std::vector<int64_t>;

/// How a consumer reads one operand.
struct Access {
  enum Kind : uint8_t {
    None,
    InOrder,    ///< Each element once, at its own row-major position in the consumer's result or reduction.
    Permuted,   ///< Each element once, in another order.
    Broadcast,  ///< In order, repeated along the negative extents of `rows`.
    Table,      ///< A small tensor that each element of the result searches or indexes.
    Other,
  };
  Kind kind = None;
  /// How often each element is read, on average.
  double reads = 0;
  Rows rows;

  static Access inOrder() { return {InOrder, 1, {}}; }
  bool isOneToOne() const { return kind == InOrder || kind == Permuted; }
  /// The access to `inner`'s operand, when this one reads the result that `inner` gives.
  Access through(const Access& inner) const;
  /// Adds another read of the same operand.
  void join(const Access& other);
};

enum class OpClass : uint8_t {
  View,         ///< Moves the elements of one tensor, perhaps with a border, and computes nothing.
  Elementwise,  ///< With broadcasts and small tables.
  Injective,    ///< Anything else without a reduction.
  Reduction,    ///< Reads each element into one result; row-wise operators such as softmax too.
  Anchor,       ///< A reduction that reuses its operands: a contraction, a pool or a stencil.
  Opaque,       ///< External code.
};

struct Structure {
  OpClass kind = OpClass::Opaque;
  /// One per operand.
  std::vector<Access> operands;
  /// Of a reduction.
  Rows rows;
  /// The arithmetic for one element of the result, in additions.
  double cost = 0;
  /// The result is the first operand's data under another shape.
  bool isReshape = false;
};

/// Finds the structure of operator nodes, once per operator, attributes and operand types. An open node has that
/// of its sample: see Sample.h.
class StructureCache {
 public:
  explicit StructureCache(RegistryRef registry) : registry_(std::move(registry)) {}

  /// Of a node that gives a tuple, only `fields` count, or all if there are none. The reference lives as long as this.
  const Structure& of(const Node& node, const std::vector<Node>& graph, const std::vector<int>& fields = {});

 private:
  struct Entry {
    OpRef op;
    Attrs attrs;
    Type result;
    std::vector<Type> types;
    std::vector<bool> constants;
    std::vector<int> fields;
    Structure structure;
  };
  const Structure& ofOpen(const Node& node, const std::vector<Node>& graph, const std::vector<int>& fields);
  Structure ofExpansion(const Node& node, const std::vector<Node>& graph, const std::vector<int>& fields);

  RegistryRef registry_;
  std::unordered_multimap<size_t, Entry> entries_;
  /// By the number of operands: what stands for a structure that cannot be found.
  std::unordered_map<size_t, Structure> unknown_;
};

/// Whether a pass may replace `node` by any other way to give its first operand's data the node's shape.
bool isReshape(const Node& node, const std::vector<Node>& graph, StructureCache& structures);

/// The most entries in a `Table`: enough for every value of a byte.
constexpr int64_t kMaxTableSize = 256;

/// Of a node whose operator has `compute`.
Structure structureOfCompute(const Node& node, const std::vector<Node>& graph);

}  // namespace irc::passes
