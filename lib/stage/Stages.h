#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "irc/ir/Op.h"
#include "irc/ir/Origin.h"
#include "irc/target/Machine.h"
#include "te/AxisLists.h"

/// A model as stages of tensor expressions. Planning rewrites these until each can be scheduled on its own.
namespace irc::plan {

using te::axesUsed;
using te::ceilDiv;
using te::contains;
using te::extents;
using te::joined;
using te::points;
using te::sizes;

/// An open axis that mostly has one step. Its stages are planned for one, and loop over it outermost.
inline bool isBatch(const te::Expr& axis) { return axis.isOpen() && axis.size().typical() <= 1; }
/// For costs: an open axis counts with its typical extent.
inline int64_t typicalSteps(const te::Expr& axis) { return static_cast<int64_t>(points(axis)); }
Shape typicalShape(std::span<const te::Expr> axes);
bool anyOpen(std::span<const te::Expr> list);

struct Store {
  /// A load that names the element to be written.
  te::Expr target;
  te::Expr value;
  /// If defined, the store happens only where this holds. It must not depend on the axis that is vectorised.
  te::Expr guard = {};

  const te::Tensor& tensor() const { return target.tensor(); }
};

/// A call of code that irc cannot see into.
struct External {
  ExternalKernel kernel;
  std::vector<te::Tensor> inputs;
  std::vector<te::Tensor> outputs;
};

/// An operator's own schedule, with the names that it may refer to.
struct OwnSchedule {
  std::function<void(loop::StageSchedule&)> apply;
  Origin origin;
  std::vector<te::Tensor> inputs;
  te::Exprs axes;
  te::Exprs reducedAxes;
};

/// Does its stores at every point of `axes`, in any order. Only a sequential one, or one in a kernel's inner loop,
/// reads a tensor that it writes.
struct Stage {
  /// Of a stage that may join any other.
  static constexpr int kAnyGroup = -1;

  te::Exprs axes;
  std::vector<Store> stores;
  std::vector<Origin> origins;
  /// The fused function that it came from.
  int group = kAnyGroup;
  /// If defined, this axis runs in order, and each step may read what earlier steps wrote.
  te::Expr sequential = {};
  std::shared_ptr<const OwnSchedule> own = nullptr;
  /// With this, there are no axes and no stores.
  std::shared_ptr<const External> external = nullptr;
  /// The algorithm of which it is a part, unless that is the direct one.
  std::string algorithm = {};

  /// Whether its axes must stay as they are.
  bool isRigid() const { return own || sequential.defined(); }
  /// Whether it runs only for the blocks of data that a fast algorithm's guard has found doubtful.
  bool isFallback() const;
  te::Exprs values() const;
  /// The targets, values and guards.
  te::Exprs expressions() const;
  /// The distinct loads, without the targets.
  te::Exprs loads() const;
  std::vector<te::Tensor> reads() const;
  std::vector<te::Tensor> writes() const;

  /// Applies `change` to every expression and simplifies the result.
  void update(const std::function<te::Expr(const te::Expr&)>& change);
  /// Replaces subexpressions, such as axes, everywhere.
  void substitute(const te::Exprs& from, const te::Exprs& to);
  void addOrigins(const std::vector<Origin>& more);
};

/// Appends a stage that does part of the work of `user`.
void addStage(std::vector<Stage>& into, const Stage& user, te::Exprs axes, std::vector<Store> stores);

/// Stages that run one after another for each point of `axes`, which their expressions may use. The points are the
/// kernel's tasks; a kernel of one stage has no such axes and takes its tasks from that stage's schedule.
struct Kernel {
  /// The stages from `begin` to before `end` run once for each step of `axis`, in order. They may update scratch memory
  /// in place: a stage may read the element that it is about to write.
  struct InnerLoop {
    te::Expr axis;
    size_t begin;
    size_t end;
    /// If defined, a step runs only where this holds.
    te::Expr condition = {};
  };

  te::Exprs axes;
  std::vector<Stage> stages;
  /// Stages that write the borders of the kernel's results.
  std::vector<Stage> fills = {};
  /// Whether it works on blocks, even if there is only one, and so packs its run-time operands into scratch memory.
  bool isBlocked = false;
  std::optional<InnerLoop> innerLoop = {};
  /// For dumps, once it is scheduled: the text of its `schedule::KernelChoice`.
  std::string choice = {};

  /// Then the parallel loops of its stage are its tasks.
  bool isOneLoopNest() const { return !isBlocked && axes.empty() && stages.size() == 1; }
};

enum class Role : uint8_t {
  Input,
  Output,
  Constant,   ///< Its data is known while planning.
  Prepared,   ///< Computed from constants, once, before the first call.
  Temporary,  ///< Computed on each call.
  Scratch,    ///< Lives only within one task of a kernel.
};

/// Cells around a tensor that hold what its readers take for the outside.
struct Border {
  Shape before;
  Shape after;
  te::Expr fill;
};

struct TensorInfo {
  Role role = Role::Temporary;
  /// Of an input or output.
  int index = 0;
  Tensor data = {};
  /// Of a flat view: the tensor whose memory it is.
  te::Tensor base = {};
  /// Someone else relies on its being dense and row-major.
  bool pinned = false;
  /// The axis that must be contiguous in memory, or -1 if that is still open.
  int innermost = -1;
  /// Its shape includes this. The stages that write the tensor leave it out.
  std::optional<Border> border = {};
  /// Of a narrow copy for an integer contraction: the range of its elements.
  std::optional<te::Interval> range = {};
  /// Where it starts in its buffer, in bytes. That may follow the step of a loop.
  Extent offset = {};
};

/// Every tensor is dense and row-major, so a change of layout makes a new tensor.
class Graph {
 public:
  Machine target;
  Remarks* remarks = nullptr;
  /// Of the constants in the function as it was given.
  int64_t constantBytes = 0;
  /// Writers come before readers.
  std::vector<Stage> stages;

  TensorInfo& operator[](const te::Tensor& tensor) { return tensors_.at(tensor.id()); }
  const TensorInfo& operator[](const te::Tensor& tensor) const { return tensors_.at(tensor.id()); }
  te::Tensor add(std::string name, DType dtype, Extents shape, TensorInfo info = {});
  te::Tensor addConstant(std::string name, const Tensor& data);
  /// A small constant that planning has made. Equal ones are one tensor.
  te::Tensor addTable(std::string name, const Tensor& data);
  /// The same memory with one axis. Every access of an open view must lie inside it, since lowering takes that on
  /// trust.
  te::Tensor flatView(const te::Tensor& tensor);
  /// The tensor whose memory this is: its base if it is a view, else itself.
  const te::Tensor& storage(const te::Tensor& tensor) const;

  /// Whether the value is the same on every call.
  bool isKnown(const te::Tensor& tensor) const;
  bool isKnown(const te::Expr& e) const;
  bool isKnown(const Stage& stage) const;

  /// Computes a known `value` over `axes` now; `earlier` has the stages that prepare its operands. Undefined if one of
  /// those is more than a plain formula.
  Tensor valueOf(const te::Exprs& axes, const te::Expr& value, std::span<const Stage> earlier) const;

  /// Stores `value` over `axes` in a new tensor, and gives the load of it. A small constant is computed at once;
  /// anything else becomes a stage at the end of `into`, which does work for `user`. Equal constants, such as the
  /// packed weights that several layers share, are stored once.
  te::Expr materialise(const std::string& name, const te::Exprs& axes, const te::Expr& value, const Stage& user,
                       std::vector<Stage>& into);

  /// Stops `materialise` from reusing what it has stored, since those stages may now be changed or removed.
  void forgetStoredValues() { stored_.clear(); }

  /// Calls `change` on each stage that has stores. What it appends to the list comes before that stage.
  void forEachStage(const std::function<void(Stage&, std::vector<Stage>& before)>& change);

  /// Whether `e` reads a tensor that may be a session's cache, which grows from call to call.
  bool readsCache(const te::Expr& e) const;

  void remark(const Stage& stage, const std::string& topic, const std::string& message) const;

 private:
  te::Expr storeAnew(const std::string& name, Stage stage, std::vector<Stage>& into);
  /// Equal for values that differ only in the names of their axes.
  te::Fingerprint keyOf(const te::Exprs& axes, const te::Expr& value);

  std::unordered_map<uint64_t, TensorInfo> tensors_;
  std::unordered_map<uint64_t, te::Tensor> flatViews_;
  std::unordered_map<std::string, int> names_;
  std::map<std::tuple<DType, Shape, std::string>, te::Tensor> tables_;
  std::map<te::Fingerprint, te::Tensor> stored_;
  /// By position and extent.
  std::map<std::pair<size_t, int64_t>, te::Expr> standardAxes_;
};

}  // namespace irc::plan
