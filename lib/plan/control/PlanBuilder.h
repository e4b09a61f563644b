#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "plan/Plan.h"

namespace irc::plan {

using Tensors = std::vector<te::Tensor>;

inline Type typeOf(const te::Tensor& tensor) { return {tensor.dtype(), tensor.extents()}; }
/// Whether there is no element in any call.
bool isEmpty(const Extents& extents);

/// Adds tensors, stages and tests to the innermost of the regions that are being built.
class PlanBuilder {
 public:
  PlanBuilder(const Machine& target, Remarks* remarks);

  Plan take() { return std::move(plan_); }
  Graph& graph() { return graphAt(depth()); }

  /// The origin and group of the stages being made.
  Stage context{.group = 0};

  te::Tensor addInput(const std::string& name, const Type& type);
  void addOutput(const te::Tensor& value);
  te::Tensor addConstant(const std::string& name, const Tensor& data);
  /// A temporary whose layout stays as it is.
  te::Tensor addPinned(const std::string& name, const Type& type);
  /// A tensor that lies `offset` bytes into `home`, which may be of an enclosing region.
  te::Tensor addWithin(const te::Tensor& home, const Type& type, Role role, const Extent& offset = 0);
  /// Stores `body` over `axes`.
  te::Tensor define(const std::string& name, const te::Exprs& axes, const te::Expr& body);
  void copy(const te::Tensor& from, const te::Tensor& to);

  /// What stands in the current region for a tensor of any region that is being built.
  te::Tensor local(const te::Tensor& tensor) { return localAt(depth(), tensor); }
  /// The same at the start of a buffer, as external code and actions need it.
  te::Tensor whole(const te::Tensor& tensor);
  te::Expr read(const te::Tensor& tensor, const te::Exprs& indices);

  /// Lets `fill` build a region inside the current one, and gives its number. It adds what that reads to `reads`.
  /// If known, `runs` is how often it runs each time that the current one does.
  size_t addRegion(Region region, const std::optional<Extent>& runs, Tensors& reads, const std::function<void()>& fill);
  void addExternal(External call, const Origin& origin);
  void addControl(std::vector<Action> actions, Tensors inputs, Tensors outputs, const Origin& origin);

  /// Whether the named extent has its value here.
  bool isDecided(const std::string& name) const { return decided_.contains(name); }
  /// A name that no module has.
  Extent freshExtent(const std::string& purpose, int64_t min = 0, int64_t max = Extent::kLargest);
  /// The name to set so that `extent` gets a value: itself, if it is a name without one.
  Extent nameToSet(const Extent& extent);
  /// Records that the last control stage has set `name`, which was `nameToSet(extent)`.
  void decide(const Extent& name, const Extent& extent, const Origin& origin);
  /// Makes the int64 scalar `value` the value of `extent`.
  void setExtent(const Extent& extent, const te::Tensor& value, const Origin& origin);
  /// A named extent that kernels read from the int64 scalar `counter`. It may be used in offsets only.
  Extent addCounter(const te::Tensor& counter);

  /// These hold a call to them only if it runs the current region.
  void require(Requirement requirement);
  void check(const te::Expr& largestOffset, const IndexRange& range);

 private:
  using Control = std::shared_ptr<const External>;

  /// A region that is being built.
  struct Frame {
    size_t region;
    std::optional<Extent> runs;
    /// By the ids of the enclosing region's tensors.
    std::unordered_map<uint64_t, te::Tensor> imported = {};
    Tensors reads = {};
    /// The control stage that tests requirements before all its others, if there is one yet.
    Control entry = nullptr;
    std::map<Role, int> counts = {};
  };
  /// Where a named extent gets its value.
  struct Decided {
    size_t depth = 0;
    /// Null, and 0, for an input's.
    Control control;
    size_t order = 0;
  };

  /// How many regions enclose the current one.
  size_t depth() const { return frames_.size() - 1; }
  Graph& graphAt(size_t level) { return plan_.regions[frames_[level].region].graph; }
  te::Tensor addAt(size_t level, const std::string& name, const Type& type, TensorInfo info);
  te::Tensor addWithinAt(size_t level, const te::Tensor& home, const Type& type, TensorInfo info);
  te::Tensor localAt(size_t level, const te::Tensor& tensor);
  Decided lastDecided(const Extents& extents) const;
  void guard(size_t level, const Control& control, Requirement requirement);
  te::Tensor addCheckResult(const IndexRange& range);

  Plan plan_;
  std::vector<Frame> frames_;
  /// The depth of the region that has each tensor.
  std::unordered_map<uint64_t, size_t> depths_;
  std::map<std::string, Decided> decided_;
  /// The name that each control stage raises to 1 while it tests requirements.
  std::map<Control, Extent> guards_;
  /// The conditions of the plan's requirements.
  std::set<std::string> required_;
  int freshExtents_ = 0;
};

}  // namespace irc::plan
