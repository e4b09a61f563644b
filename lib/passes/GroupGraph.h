#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace irc::passes {

/// An acyclic graph whose vertices can be merged. It keeps them in topological order, so that looking for a cycle
/// visits only what lies between the two (Pearce and Kelly's method).
class GroupGraph {
 public:
  enum class Merge : uint8_t { Done, Cycle, TooFar };

  static constexpr const char* kTooFarReason = "too much lies between the two to rule out a cycle";

  explicit GroupGraph(size_t vertices);

  /// `to` must have a higher number than every vertex that has been merged or given an edge so far, `to` apart.
  void addEdge(uint32_t from, uint32_t to);
  /// The vertex that stands for the group of `vertex`.
  uint32_t find(uint32_t vertex);
  /// Every edge leads to a higher position.
  uint32_t position(uint32_t vertex) { return position_[find(vertex)]; }
  /// Merges two groups; `kept` goes on standing for both. A search that grows long gives up, which keeps time linear.
  Merge merge(uint32_t kept, uint32_t absorbed);

 private:
  using Neighbours = std::vector<std::vector<uint32_t>>;

  /// Adds to `found` the groups between `start` and `end` that `start` reaches along `edges`.
  Merge search(uint32_t start, uint32_t end, Neighbours& edges, std::vector<uint32_t>& found);
  /// Moves `before` ahead of `after`, within the places that they and the merged pair hold. Gives the place in between.
  uint32_t reorder(std::vector<uint32_t> before, std::vector<uint32_t> after, uint32_t low, uint32_t high);

  std::vector<uint32_t> parent_;
  std::vector<uint32_t> position_;
  Neighbours successors_;
  Neighbours predecessors_;
  std::vector<uint32_t> visited_;
  uint32_t searches_ = 0;
};

}  // namespace irc::passes
