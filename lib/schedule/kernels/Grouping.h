#pragma once

#include <cmath>
#include <optional>

#include "schedule/Decider.h"
#include "schedule/search/Blocks.h"
#include "stage/Axes.h"

/// Stages that may share a kernel, and what that kernel would cost.
namespace irc::schedule {

/// A stage of a kernel that is being formed.
struct Member {
  size_t position;
  /// Its own axis for each of the kernel's shared axes.
  te::Exprs shared;
  /// Whether it comes before the kernel's window, and so computes the steps that the window covers.
  bool feedsWindow = false;
};

/// A tensor that one member writes and later members read.
struct Link {
  te::Tensor tensor;
  /// Its dimension for each shared axis.
  std::vector<int> dimensions;
  /// Nothing outside the kernel reads it.
  bool isPrivate;
  /// In `Grouping::members`.
  size_t writer;
};

/// Along the last shared axis, step i of the later members reads the steps from `stride * i + reach.min` to
/// `stride * i + reach.max` of the earlier ones. Neighbouring blocks each compute the steps that they have in common.
struct Window {
  int64_t stride;
  te::Interval reach;
  /// Of the axis, for the later members and for the earlier ones.
  int64_t extent;
  int64_t sourceExtent;

  /// The most steps of the earlier members that any block of `size` steps needs.
  int64_t sourceSize(int64_t size) const;
};

struct Grouping {
  /// Last stage first.
  std::vector<Member> members;
  std::vector<Link> links = {};
  std::optional<Window> window = {};
  Blocking blocking = {};
  /// With each member in a kernel of its own.
  double cyclesApart = 0;

  /// Of the tensors from outside that several members read.
  double rereadBytes = 0;

  double gain() const { return cyclesApart - blocking.cycles; }
  size_t sharedCount() const { return members[0].shared.size(); }
  void dropShared(size_t slot);
  /// The steps of each shared axis that `member` takes in one task, where the last stage takes `block`.
  Shape blockOf(const Member& member, Shape block) const;
};

/// A stage's way through a tensor that is not in the cache: the contiguous axis, and the number of elements.
struct Walk {
  te::Tensor tensor;
  te::Expr along;
  double elements;
};

class GroupingCosts {
 public:
  GroupingCosts(const Graph& graph, const std::vector<Stage>& stages);

  /// The axes of a stage that vectors would run along, so that small blocks of them waste lanes.
  const te::Exprs& contiguousAxes(size_t position) const { return estimates_[position].contiguous; }
  double cyclesAlone(size_t position) const;
  /// Of writing a tensor out and reading it back.
  double trafficCycles(const te::Tensor& tensor) const;
  /// The part of that which arithmetic cannot hide, where both kernels split the rows alike.
  double spillCycles(const te::Tensor& tensor) const;
  /// The best few, best first; none if every block needs too much scratch memory.
  std::vector<Blocking> blockings(const Grouping& kernel) const;

 private:
  struct Estimate {
    /// On one core, with its operands in cache.
    double cycles = 0;
    /// Of a contraction: its operands, which must stay in cache if blocks of rows are to share them.
    te::Exprs operands;
    te::Exprs contiguous;
    te::Exprs axes;
    std::vector<Walk> walks = {};
  };

  Estimate estimate(const Stage& stage) const;
  double blockCycles(const Grouping& kernel, const Shape& block) const;
  /// The bytes of the operands that every block loads again, and of those among them that it may have to pack.
  struct Reloads {
    double bytes = 0;
    double packedBytes = 0;
  };
  double memberCycles(const Grouping& kernel, const Member& member, const Shape& block, Reloads& reloads) const;

  const Graph& graph_;
  std::vector<Estimate> estimates_;
};

/// A shared axis in blocks, and the axis of the kernel that counts those.
struct Cut {
  size_t slot;
  plan::AxisBlocks blocks;
  te::Expr number;
};
std::vector<Cut> cutsOf(const te::Exprs& shared, const Blocking& blocking);

/// Cuts the members into blocks, and moves the private links into scratch memory.
Kernel buildKernel(Graph& graph, const Grouping& grouping, const std::vector<Stage>& stages,
                   const std::vector<Cut>& cuts);

/// Appends the stages that write the border of `tensor`.
void addFills(const te::Tensor& tensor, const Border& border, std::vector<Stage>& into);

}  // namespace irc::schedule
