#include "FusionPlan.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "Common.h"
#include "GroupGraph.h"
#include "ir/Branches.h"
#include "ir/SetExtents.h"

namespace irc::passes {
namespace {

/// The arithmetic, in additions, that may be repeated for each read rather than stored.
constexpr double kMaxRepeatedCost = 3;
/// Reads per element above which a value counts as recomputed; a border adds a few.
constexpr double kMaxReads = 1.5;
/// The most places in a group's formula at which one value may be spelled out.
constexpr size_t kMaxSites = 8;

/// Why two operators are kept apart; null if they need not be.
using Refusal = const char*;

/// A member's read of another node, through any copied nodes in between.
struct Edge {
  uint32_t from;
  uint32_t to;
  Access access;
  Refusal refusal = nullptr;
};

/// One index at which a group evaluates a value. Site 0 is the index of the group's own loop.
struct Site {
  size_t id = 0;
  double reads = 1;
};

struct Vertex {
  std::vector<uint32_t> in;
  std::vector<uint32_t> out;
  /// It is an anchor or a reduction, or was fused behind one.
  bool follows = false;
  /// Followers of one order have their elements at the same positions. Order 0 is the anchor's or the reduction's.
  uint32_t order = 0;
  /// All that becomes of it is reduced.
  bool onlyReduced = false;
  std::vector<Site> sites;
  /// The arithmetic that is repeated from here to the group's result.
  double repeatedCost = 0;
};

struct Group {
  std::vector<uint32_t> members;
  int weight = 0;
  size_t edges = 0;
  std::optional<uint32_t> anchor;
  /// Of its reductions, if it has any.
  const Rows* rows = nullptr;
};

/// Three sweeps: anchors take their consumers, then reductions do, and then the rest joins its consumers.
class Planner {
 public:
  Planner(const Function& fn, StructureCache& structures)
      : fn_(fn),
        users_(usersOf(fn)),
        setters_(extentSetters(fn.nodes(), fn.result())),
        branches_(branchesOf(fn)),
        places_(placeNodes(fn, users_, structures)),
        vertices_(places_.size()),
        groups_(places_.size()),
        graph_(places_.size()) {}

  FusionPlan run(const PassContext& context) {
    const auto count = static_cast<uint32_t>(places_.size());
    markOnlyReduced();
    for (uint32_t id = 0; id < count; ++id) {
      if (trailsAnchor(id)) keepView(id);
      if (!isStep(id)) continue;
      addVertex(id);
      if (isMember(id)) followAnchor(id);
    }
    for (uint32_t id = 0; id < count; ++id) {
      if (isMember(id) && !groupOf(id).anchor) followReductions(id);
    }
    for (uint32_t id = count; id-- > 0;) {
      if (isMember(id) && !vertices_[id].follows) joinConsumers(id);
    }
    if (context.remarks != nullptr) report(context);
    std::vector<Values> ordered = steps();
    return {std::move(places_), std::move(ordered)};
  }

 private:
  bool isMember(uint32_t id) const { return places_[id].role == Role::Member; }
  bool isStep(uint32_t id) const {
    const Placement& place = places_[id];
    return place.role == Role::Outside || place.role == Role::Member || (place.role == Role::Copied && place.needed);
  }
  const Structure& structure(uint32_t id) const { return *places_[id].structure; }
  OpClass kind(uint32_t id) const { return structure(id).kind; }
  Group& groupOf(uint32_t id) { return groups_[graph_.find(id)]; }
  uint32_t producerOf(Value value) const {
    return places_[value.id].role == Role::Field ? fn_[value].operands[0].id : value.id;
  }

  void markOnlyReduced() {
    for (size_t id = places_.size(); id-- > 0;) {
      vertices_[id].onlyReduced =
          !places_[id].needed && std::all_of(users_[id].begin(), users_[id].end(), [&](Value v) {
            const Structure* user = places_[v.id].structure;
            const OpClass userKind = user != nullptr ? user->kind : OpClass::View;
            return userKind == OpClass::Reduction || (userKind < OpClass::Reduction && vertices_[v.id].onlyReduced);
          });
    }
  }

  /// Whether a view only rearranges an anchor's result, so that the anchor can store it in that form at once.
  bool trailsAnchor(uint32_t id) {
    const Node& node = fn_.nodes()[id];
    if (places_[id].role != Role::Copied || node.kind != NodeKind::Op || node.operands.empty()) return false;
    const Value operand = node.operands[0];
    return kind(id) == OpClass::View && structure(id).operands[0].isOneToOne() && users_[operand.id].size() == 1 &&
           !places_[operand.id].needed && groupOf(producerOf(operand)).anchor;
  }

  void keepView(uint32_t id) {
    places_[id].role = Role::Member;
    for (const Value user : users_[id]) {
      if (fn_[user].kind == NodeKind::Field) places_[user.id].role = Role::Field;
    }
  }

  void addVertex(uint32_t id) {
    const Node& node = fn_.nodes()[id];
    groups_[id].members = {id};
    groups_[id].weight = places_[id].weight;
    followSetters(id, {id});
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (isMember(id)) {
        addReads(id, node.operands[i], structure(id).operands[i]);
      } else {
        graph_.addEdge(producerOf(node.operands[i]), id);
      }
    }
  }

  /// `step` runs after the nodes that set the extents of `value`.
  void followSetters(uint32_t step, Value value) {
    if (setters_.empty()) return;
    for (const Value setter : setters_[value.id]) graph_.addEdge(setter.id, step);
  }

  /// Recurses only through copied nodes, whose chains are short.
  void addReads(uint32_t reader, Value value, const Access& access) {
    const Node& node = fn_[value];
    if (places_[value.id].role == Role::Copied) {
      followSetters(reader, value);
      const Structure* copied = places_[value.id].structure;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        addReads(reader, node.operands[i], copied != nullptr ? access.through(copied->operands[i]) : access);
      }
      return;
    }
    // Parameters and constants are ready before any step.
    if (node.kind == NodeKind::Param || node.kind == NodeKind::Constant) return;
    const uint32_t producer = producerOf(value);
    graph_.addEdge(producer, reader);
    if (!isMember(producer)) return;
    vertices_[producer].out.push_back(edges_.size());
    vertices_[reader].in.push_back(edges_.size());
    ++groupOf(producer).edges;
    ++groups_[reader].edges;
    edges_.push_back({producer, reader, access});
  }

  /// The first refusal on any edge between two groups.
  Refusal refusalBetween(uint32_t a, uint32_t b) {
    if (groups_[a].edges > groups_[b].edges) std::swap(a, b);
    for (const uint32_t member : groups_[a].members) {
      for (const uint32_t e : vertices_[member].in) {
        if (edges_[e].refusal != nullptr && graph_.find(edges_[e].from) == b) return edges_[e].refusal;
      }
      for (const uint32_t e : vertices_[member].out) {
        if (edges_[e].refusal != nullptr && graph_.find(edges_[e].to) == b) return edges_[e].refusal;
      }
    }
    return nullptr;
  }

  Refusal merge(uint32_t a, uint32_t b) {
    if (a == b) return nullptr;
    if (branches_[a] != branches_[b]) return "only one side of an if needs the consumer";
    if (groups_[a].members.size() < groups_[b].members.size()) std::swap(a, b);
    Group& kept = groups_[a];
    Group& absorbed = groups_[b];
    if (kept.weight + absorbed.weight > kMaxGroupSize) return "the group would have more than 256 operators";
    if (kept.rows != nullptr && absorbed.rows != nullptr && *kept.rows != *absorbed.rows) {
      return "their groups reduce different rows";
    }
    if (const Refusal refusal = refusalBetween(a, b)) return refusal;
    switch (graph_.merge(a, b)) {
      case GroupGraph::Merge::Cycle: return "another group has to run between the two";
      case GroupGraph::Merge::TooFar: return GroupGraph::kTooFarReason;
      case GroupGraph::Merge::Done: break;
    }
    kept.members.insert(kept.members.end(), absorbed.members.begin(), absorbed.members.end());
    kept.weight += absorbed.weight;
    kept.edges += absorbed.edges;
    if (!kept.anchor) kept.anchor = absorbed.anchor;
    if (kept.rows == nullptr) kept.rows = absorbed.rows;
    absorbed = {};
    return nullptr;
  }

  /// Merges along `edge` unless it is refused, and remembers a failure.
  bool fuse(Edge& edge) {
    if (edge.refusal == nullptr) edge.refusal = merge(graph_.find(edge.from), graph_.find(edge.to));
    return edge.refusal == nullptr;
  }

  /// Records that `edge.to` now follows `edge.from`.
  void follow(const Edge& edge) {
    vertices_[edge.to].follows = true;
    vertices_[edge.to].order = edge.access.kind == Access::Permuted ? edge.to : vertices_[edge.from].order;
  }

  Refusal refusalAsEpilogue(const Edge& edge) const {
    const OpClass consumer = kind(edge.to);
    if (consumer == OpClass::Anchor) return "a group holds one contraction, pool or stencil, and both have one";
    if (consumer == OpClass::Reduction) return "a reduction needs whole rows, and its operand is made in tiles";
    if (consumer == OpClass::Opaque) return "the consumer is external code";
    if (consumer == OpClass::Injective || !edge.access.isOneToOne() ||
        (edge.access.kind == Access::Permuted && consumer != OpClass::View)) {
      return "the consumer does not read the result element by element";
    }
    if (vertices_[edge.to].onlyReduced && !vertices_[edge.from].onlyReduced) {
      return "the operand is stored anyway, and the consumer fuses into its reduction";
    }
    return nullptr;
  }

  void followAnchor(uint32_t id) {
    std::vector<Edge*> candidates;
    for (const uint32_t e : vertices_[id].in) {
      if (!groupOf(edges_[e].from).anchor) continue;
      edges_[e].refusal = refusalAsEpilogue(edges_[e]);
      if (edges_[e].refusal == nullptr) candidates.push_back(&edges_[e]);
    }
    if (kind(id) == OpClass::Anchor) {
      groups_[id].anchor = id;
      vertices_[id].follows = true;
    }
    const auto anchorOf = [&](const Edge* edge) { return *groupOf(edge->from).anchor; };
    std::sort(candidates.begin(), candidates.end(),
              [&](Edge* a, Edge* b) { return std::pair(anchorOf(a), a) > std::pair(anchorOf(b), b); });
    for (size_t i = 1; i < candidates.size(); ++i) {
      if (anchorOf(candidates[i]) == anchorOf(candidates[i - 1]) &&
          vertices_[candidates[i]->from].order != vertices_[candidates[i - 1]->from].order) {
        candidates[i]->refusal = "the consumer reads one result in two orders";
      }
    }
    for (Edge* edge : candidates) {
      if (vertices_[id].follows) {
        if (graph_.find(edge->from) != graph_.find(id)) edge->refusal = "the consumer went to the later producer";
      } else if (fuse(*edge)) {
        follow(*edge);
      }
    }
  }

  Refusal refusalAfterReduction(const Edge& edge) {
    const OpClass consumer = kind(edge.to);
    if (consumer == OpClass::View && edge.access.isOneToOne()) return nullptr;
    if (consumer == OpClass::Opaque) return "the consumer is external code";
    const bool keepsRows = edge.access.kind == Access::InOrder ||
                           (edge.access.kind == Access::Broadcast && edge.access.rows == *groupOf(edge.from).rows);
    if (consumer == OpClass::Injective || !keepsRows || vertices_[edge.from].order != 0) {
      return "the consumer does not read the reduction's result row by row";
    }
    return nullptr;
  }

  void followReductions(uint32_t id) {
    if (kind(id) == OpClass::Reduction) {
      groups_[id].rows = &structure(id).rows;
      vertices_[id].follows = true;
    }
    const auto isCandidate = [&](const Edge& edge) { return groupOf(edge.from).rows != nullptr; };
    for (const uint32_t e : vertices_[id].in) {
      if (isCandidate(edges_[e])) edges_[e].refusal = refusalAfterReduction(edges_[e]);
    }
    for (const uint32_t e : vertices_[id].in) {
      if (isCandidate(edges_[e]) && fuse(edges_[e])) follow(edges_[e]);
    }
  }

  Refusal refusalAsProducer(const Edge& edge) {
    if (kind(edge.from) == OpClass::Opaque) return "the producer is external code";
    if (kind(edge.to) == OpClass::Opaque) return "the consumer is external code";
    if (kind(edge.to) == OpClass::Anchor) return "the consumer reads each element several times, so it is stored";
    if (edge.access.kind == Access::Table) return "the consumer reads it as a table";
    const bool isPointwise = edge.access.kind == Access::InOrder || edge.access.kind == Access::Broadcast;
    if (groupOf(edge.to).anchor && (kind(edge.from) != OpClass::Elementwise || !isPointwise)) {
      return "only elementwise work is fused into a contraction's last steps";
    }
    return nullptr;
  }

  const std::vector<Site>& sitesOf(uint32_t id) const {
    static const std::vector<Site> kOwnLoop = {Site{}};
    return vertices_[id].sites.empty() ? kOwnLoop : vertices_[id].sites;
  }

  /// Tries to compute `id` where it is read and never store it. All its readers are in one group.
  Refusal inlineIntoReaders(uint32_t id) {
    std::vector<Site> sites;
    double repeatedCost = 0;
    for (const uint32_t e : vertices_[id].out) {
      const Edge& edge = edges_[e];
      repeatedCost = std::max(repeatedCost, vertices_[edge.to].repeatedCost);
      for (Site site : sitesOf(edge.to)) {
        if (edge.access.kind != Access::InOrder) mix(site.id, e + 1);
        site.reads *= edge.access.reads;
        if (std::none_of(sites.begin(), sites.end(), [&](const Site& s) { return s.id == site.id; })) {
          sites.push_back(site);
        }
      }
      if (sites.size() > kMaxSites) return "its formula would be repeated in too many places";
    }
    double reads = 0;
    for (const Site& site : sites) reads += site.reads;
    if (reads > kMaxReads) {
      // Selecting or gathering an element is work too.
      repeatedCost += structure(id).cost + (kind(id) == OpClass::Injective ? 2 : 0);
      if (repeatedCost > kMaxRepeatedCost) return "it is too costly to compute again for each read";
    }
    if (const Refusal refusal = merge(graph_.find(id), graph_.find(edges_[vertices_[id].out[0]].to))) return refusal;
    vertices_[id].sites = std::move(sites);
    vertices_[id].repeatedCost = repeatedCost;
    return nullptr;
  }

  bool isNeeded(uint32_t id) const {
    return places_[id].needed || std::any_of(users_[id].begin(), users_[id].end(), [&](Value user) {
             return places_[user.id].role == Role::Field && places_[user.id].needed;
           });
  }

  void joinConsumers(uint32_t id) {
    std::vector<uint32_t>& out = vertices_[id].out;
    if (out.empty()) return;
    bool inlinable = !isNeeded(id);
    for (const uint32_t e : out) {
      Edge& edge = edges_[e];
      edge.refusal = refusalAsProducer(edge);
      inlinable = inlinable && edge.refusal == nullptr && graph_.find(edge.to) == graph_.find(edges_[out[0]].to);
    }
    const Refusal stored = inlinable ? inlineIntoReaders(id) : "it is stored anyway, for another reader";
    if (stored == nullptr) return;

    // A stored value can still share one loop with the readers that go through it in order.
    for (const uint32_t e : out) {
      Edge& edge = edges_[e];
      const std::vector<Site>& sites = sitesOf(edge.to);
      const bool sharesLoop = edge.access.kind == Access::InOrder && sites.size() == 1 && sites[0].id == 0;
      if (edge.refusal == nullptr && (!sharesLoop || groupOf(edge.to).anchor)) edge.refusal = stored;
    }
    std::sort(out.begin(), out.end(), [&](uint32_t a, uint32_t b) {
      return std::pair(graph_.position(edges_[a].to), a) < std::pair(graph_.position(edges_[b].to), b);
    });
    for (const uint32_t e : out) fuse(edges_[e]);
  }

  void report(const PassContext& context) {
    std::set<std::pair<uint32_t, uint32_t>> reported;
    for (const Edge& edge : edges_) {
      if (graph_.find(edge.from) == graph_.find(edge.to) || !reported.emplace(edge.from, edge.to).second) continue;
      const Node& consumer = fn_.nodes()[edge.to];
      remark(context, "fuse", consumer.loc, "{} is not fused with the {} before it: {}", consumer.op->name,
             fn_.nodes()[edge.from].op->name,
             edge.refusal != nullptr ? edge.refusal : "a reduction does not fuse into a contraction, pool or stencil");
    }
    for (const Node& node : fn_.nodes()) {
      if (isFusionBarrier(node)) remark(context, "fuse", node.loc, "nothing is fused across {}", node.op->name);
    }
  }

  std::vector<Values> steps() {
    std::vector<Values> byPosition(places_.size());
    for (uint32_t id = 0; id < places_.size(); ++id) {
      if (isStep(id)) byPosition[graph_.position(id)].push_back({id});
    }
    std::erase_if(byPosition, [](const Values& step) { return step.empty(); });
    return byPosition;
  }

  const Function& fn_;
  std::vector<Values> users_;
  std::vector<Values> setters_;
  std::vector<uint32_t> branches_;
  std::vector<Placement> places_;
  std::vector<Vertex> vertices_;
  std::vector<Edge> edges_;
  /// By the vertex that stands for each.
  std::vector<Group> groups_;
  GroupGraph graph_;
};

}  // namespace

FusionPlan planFusion(const Function& fn, StructureCache& structures, const PassContext& context) {
  return Planner(fn, structures).run(context);
}

}  // namespace irc::passes
