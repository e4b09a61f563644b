#include <algorithm>
#include <map>
#include <utility>

#include "Grouping.h"
#include "stage/Axes.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

class KernelBuilder {
 public:
  KernelBuilder(Graph& graph, const Grouping& grouping, const std::vector<Cut>& cuts)
      : graph_(graph), grouping_(grouping), block_(sizes(grouping.members[0].shared)), starts_(block_.size(), 0) {
    for (const auto& [slot, blocks, number] : cuts) {
      block_[slot] = blocks.size;
      kernel_.axes.push_back(number);
      starts_[slot] = blocks.start(number);
    }
    for (const Link& link : grouping.links) {
      if (link.isPrivate) addScratch(link);
    }
  }

  Kernel build(const std::vector<Stage>& stages) {
    for (auto member = grouping_.members.rbegin(); member != grouping_.members.rend(); ++member) {
      Stage& stage = kernel_.stages.emplace_back(stages[member->position]);
      const Extents block = blockOf(*member);
      const Exprs starts = startsOf(*member);
      for (size_t slot = 0; slot < block.size(); ++slot) {
        const Expr& axis = member->shared[slot];
        if (block[slot] != axis.size()) restrictAxis(stage, axis, starts[slot], block[slot]);
      }
      if (scratch_.empty()) continue;
      stage.update([&](const Expr& root) {
        return te::transform(root, [&](const Expr& e) { return e.op() == te::Op::Load ? localise(e, *member) : e; });
      });
    }
    return std::move(kernel_);
  }

 private:
  Extents blockOf(const Member& member) const {
    Extents block = block_;
    if (grouping_.window && member.feedsWindow) block.back() = grouping_.window->sourceSize(block.back().value());
    return block;
  }

  /// The steps that feed a window stay inside their axis, so at its ends the window reads the scratch's border.
  Exprs startsOf(const Member& member) const {
    Exprs starts = starts_;
    if (const std::optional<Window>& window = grouping_.window; window && member.feedsWindow) {
      const int64_t last = window->sourceExtent - window->sourceSize(block_.back().value());
      starts.back() = te::simplify(te::clamp(starts.back() * window->stride + window->reach.min, 0, last));
    }
    return starts;
  }

  void addScratch(const Link& link) {
    const Member& writer = grouping_.members[link.writer];
    const Extents block = blockOf(writer);
    Extents shape = link.tensor.extents();
    for (size_t slot = 0; slot < block.size(); ++slot) {
      shape[link.dimensions[slot]] -= writer.shared[slot].size() - block[slot];
    }
    const te::Tensor scratch = graph_.add(link.tensor.name(), link.tensor.dtype(), shape, {.role = Role::Scratch});
    scratch_[link.tensor.id()] = {&link, scratch};
    if (const std::optional<Border>& border = graph_[link.tensor].border) addFills(scratch, *border, kernel_.stages);
  }

  Expr localise(const Expr& access, const Member& user) const {
    const auto found = scratch_.find(access.tensor().id());
    if (found == scratch_.end()) return access;
    const auto& [link, scratch] = found->second;
    const Member& writer = grouping_.members[link->writer];
    const Exprs starts = startsOf(writer);
    Exprs indices = access.args();
    for (size_t slot = 0; slot < starts.size(); ++slot) {
      const int d = link->dimensions[slot];
      if (slot + 1 < starts.size() || !grouping_.window || user.feedsWindow == writer.feedsWindow) {
        indices[d] = indices[d] - starts[slot];
        continue;
      }
      // The clamp changes nothing, but it shows that the read is inside.
      const Expr moved = starts_[slot] * grouping_.window->stride;
      const Expr within = te::simplify(indices[d] - moved);
      const te::Interval range = within.bounds();
      indices[d] = within + te::clamp(moved - starts[slot], -range.min, scratch.extents()[d] - 1 - range.max);
    }
    return scratch(indices);
  }

  Graph& graph_;
  const Grouping& grouping_;
  /// Of the last stage, along each shared axis.
  Extents block_;
  Exprs starts_;
  std::unordered_map<uint64_t, std::pair<const Link*, te::Tensor>> scratch_;
  Kernel kernel_;
};

}  // namespace

void addFills(const te::Tensor& tensor, const Border& border, std::vector<Stage>& into) {
  for (size_t d = 0; d < tensor.extents().size(); ++d) {
    std::map<int64_t, Extents> startsByWidth;
    startsByWidth[border.before[d]].emplace_back(0);
    startsByWidth[border.after[d]].push_back(tensor.extents()[d] - border.after[d]);
    startsByWidth.erase(0);
    for (const auto& [width, starts] : startsByWidth) {
      Extents strip = tensor.extents();
      strip[d] = width;
      Exprs axes = te::axes("b", strip);
      Exprs indices = axes;
      const Expr side = te::axis("side", std::ssize(starts));
      indices[d] = indices[d] + starts.front() + side * (starts.back() - starts.front());
      axes.insert(axes.begin() + static_cast<ptrdiff_t>(d), side);
      into.push_back({axes, {{te::simplify(tensor(indices)), border.fill}}, {}});
    }
  }
}

std::vector<Cut> cutsOf(const Exprs& shared, const Blocking& blocking) {
  std::vector<Cut> cuts;
  const Shape most = blocking.blockOf(typicalShape(shared));
  for (size_t slot = 0; slot < shared.size(); ++slot) {
    // An open axis is cut even where a typical one would be whole, which bounds the scratch memory.
    if (slot > blocking.axis && !shared[slot].isOpen()) continue;
    const AxisBlocks blocks = AxisBlocks::ofSize(shared[slot].size(), most[slot]);
    cuts.push_back({slot, blocks, te::axis(shared[slot].name() + "_block", blocks.count)});
  }
  return cuts;
}

Kernel buildKernel(Graph& graph, const Grouping& grouping, const std::vector<Stage>& stages,
                   const std::vector<Cut>& cuts) {
  return KernelBuilder(graph, grouping, cuts).build(stages);
}

}  // namespace irc::schedule
