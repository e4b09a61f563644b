#include "GroupGraph.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace irc::passes {
namespace {

constexpr size_t kMaxEdgesSearched = 2048;

void absorb(std::vector<uint32_t>& into, std::vector<uint32_t>& from) {
  if (into.size() < from.size()) into.swap(from);
  into.insert(into.end(), from.begin(), from.end());
  from = {};
}

}  // namespace

GroupGraph::GroupGraph(size_t vertices)
    : parent_(vertices), position_(vertices), successors_(vertices), predecessors_(vertices), visited_(vertices) {
  std::iota(parent_.begin(), parent_.end(), 0);
  std::iota(position_.begin(), position_.end(), 0);
}

void GroupGraph::addEdge(uint32_t from, uint32_t to) {
  successors_[find(from)].push_back(to);
  predecessors_[to].push_back(from);
}

uint32_t GroupGraph::find(uint32_t vertex) {
  while (parent_[vertex] != vertex) {
    parent_[vertex] = parent_[parent_[vertex]];
    vertex = parent_[vertex];
  }
  return vertex;
}

GroupGraph::Merge GroupGraph::search(uint32_t start, uint32_t end, Neighbours& edges, std::vector<uint32_t>& found) {
  const uint32_t low = std::min(position_[start], position_[end]);
  const uint32_t high = std::max(position_[start], position_[end]);
  ++searches_;
  size_t searched = 0;
  for (size_t next = 0; next <= found.size(); ++next) {
    const uint32_t group = next == 0 ? start : found[next - 1];
    std::vector<uint32_t>& neighbours = edges[group];
    for (size_t i = 0; i < neighbours.size();) {
      const uint32_t other = find(neighbours[i]);
      // An edge that a merge has swallowed is dropped once, and so does not count.
      if (other == group) {
        neighbours[i] = neighbours.back();
        neighbours.pop_back();
        continue;
      }
      ++i;
      if (++searched > kMaxEdgesSearched) return Merge::TooFar;
      if (other == end && group != start) return Merge::Cycle;
      if (position_[other] <= low || position_[other] >= high || visited_[other] == searches_) continue;
      visited_[other] = searches_;
      found.push_back(other);
    }
  }
  return Merge::Done;
}

uint32_t GroupGraph::reorder(std::vector<uint32_t> before, std::vector<uint32_t> after, uint32_t low, uint32_t high) {
  std::vector<uint32_t> places = {low, high};
  for (std::vector<uint32_t>* groups : {&before, &after}) {
    std::sort(groups->begin(), groups->end(), [&](uint32_t a, uint32_t b) { return position_[a] < position_[b]; });
    for (const uint32_t group : *groups) places.push_back(position_[group]);
  }
  std::sort(places.begin(), places.end());
  for (size_t i = 0; i < before.size(); ++i) position_[before[i]] = places[i];
  for (size_t i = 0; i < after.size(); ++i) position_[after[i]] = places[before.size() + 2 + i];
  return places[before.size()];
}

GroupGraph::Merge GroupGraph::merge(uint32_t kept, uint32_t absorbed) {
  const uint32_t first = position_[kept] < position_[absorbed] ? kept : absorbed;
  const uint32_t second = first == kept ? absorbed : kept;
  std::vector<uint32_t> after;
  const Merge forward = search(first, second, successors_, after);
  if (forward == Merge::Cycle) return forward;
  if (forward == Merge::Done && after.empty()) {
    position_[kept] = position_[second];
  } else {
    std::vector<uint32_t> before;
    if (const Merge backward = search(second, first, predecessors_, before); backward != Merge::Done) return backward;
    if (before.empty()) {
      position_[kept] = position_[first];
    } else if (forward == Merge::Done) {
      position_[kept] = reorder(std::move(before), std::move(after), position_[first], position_[second]);
    } else {
      return forward;
    }
  }
  parent_[absorbed] = kept;
  absorb(successors_[kept], successors_[absorbed]);
  absorb(predecessors_[kept], predecessors_[absorbed]);
  return Merge::Done;
}

}  // namespace irc::passes
