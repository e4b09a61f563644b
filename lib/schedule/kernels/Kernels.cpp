#include "Kernels.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "Grouping.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// How far back a kernel looks for stages that feed it.
constexpr size_t kReach = 12;
/// A stage that slows the kernel by up to this factor may let one before it join that gains more.
constexpr double kMostSlowdown = 1.2;
/// Of a tensor's traffic: the reading, which is all that is saved if it must be stored anyway.
constexpr double kReadingShare = 0.4;

class KernelFormer {
 public:
  KernelFormer(Graph& graph, const std::function<bool(const Stage&)>& staysAlone)
      : graph_(graph),
        staysAlone_(staysAlone),
        stages_(std::move(graph.stages)),
        costs_(graph, stages_),
        taken_(stages_.size()) {
    for (const Stage& stage : stages_) {
      reads_.push_back(stage.reads());
      for (const te::Tensor& tensor : reads_.back()) ++readerCount_[tensor.id()];
      for (const te::Tensor& tensor : stage.writes()) ++writerCount_[tensor.id()];
    }
  }

  std::vector<Kernel> run(Decider& decider) {
    std::vector<Kernel> kernels;
    for (size_t last = stages_.size(); last-- > 0;) {
      if (taken_[last]) continue;
      Grouping grouping = grow(last);
      std::vector<Cut> cuts;
      if (grouping.members.size() > 1) {
        std::vector<Stage> members;
        for (const Member& member : grouping.members) members.insert(members.begin(), stages_[member.position]);
        grouping.blocking = decider.pick("blocks", graph_, members, costs_.blockings(grouping));
        cuts = cutsOf(grouping.members[0].shared, grouping.blocking);
      }
      for (const Member& member : grouping.members) taken_[member.position] = true;
      kernels.push_back(buildKernel(graph_, grouping, stages_, cuts));
    }
    std::reverse(kernels.begin(), kernels.end());
    for (Kernel& kernel : kernels) {
      for (const Stage& stage : kernel.stages) {
        for (const te::Tensor& tensor : stage.writes()) {
          if (const auto border = std::exchange(graph_[tensor].border, {})) addFills(tensor, *border, kernel.fills);
        }
      }
    }
    return kernels;
  }

 private:
  bool canShare(size_t position) const {
    const Stage& stage = stages_[position];
    return !stage.external && !stage.isRigid() && !graph_.isKnown(stage) && !staysAlone_(stage) &&
           !mayHaveFewRows(position);
  }

  /// A kernel of several stages is shared by rows, so with few of them one thread would have to load all the weights.
  bool mayHaveFewRows(size_t position) const {
    constexpr int64_t kFewRows = 32;
    const Stage& stage = stages_[position];
    if (!anyOpen(stage.axes) || weightBytes(position) <= 2 * graph_.target.l1Bytes) return false;
    const std::vector<Reduction> sums = reductionsOf(graph_, stage);
    const std::optional<Contraction> contraction = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0]);
    if (!contraction) return false;
    // Rows that are typically so many are a large multiple of an extent, as the samples of a signal are of its frames.
    constexpr int64_t kManyRows = 1024;
    const Extent rows = sizes(axesUsed(contraction->data, stage.axes)).product();
    return rows.min() < kFewRows && rows.typical() < kManyRows;
  }

  Grouping grow(size_t last) {
    Grouping kernel{{{last, stages_[last].axes}}};
    Exprs& shared = kernel.members[0].shared;
    std::stable_partition(shared.begin(), shared.end(),
                          [&](const Expr& e) { return !contains(costs_.contiguousAxes(last), e); });
    kernel.blocking.cycles = kernel.cyclesApart = costs_.cyclesAlone(last);
    if (!canShare(last)) return kernel;
    // Where a stage that slows the kernel has led nowhere, those before it may still gain without it.
    return absorb(absorb(kernel, true), false);
  }

  /// Adds the stages before its first one that gain, and with `mayLose` also those that lead to a larger gain.
  Grouping absorb(Grouping kernel, bool mayLose) const {
    const size_t last = kernel.members.front().position;
    const size_t first = kernel.members.back().position;
    Grouping best = kernel;
    std::unordered_set<uint64_t> readBetween;
    for (size_t position = last; position-- > last - std::min(last, kReach);) {
      if (taken_[position] || std::ranges::count(kernel.members, position, &Member::position) > 0) continue;
      const std::vector<te::Tensor> writes = stages_[position].writes();
      const bool mayWait =
          std::none_of(writes.begin(), writes.end(), [&](const te::Tensor& t) { return readBetween.contains(t.id()); });
      std::optional<Grouping> larger =
          position < first && mayWait && canShare(position) ? extend(kernel, position) : std::nullopt;
      if (larger && (mayLose || larger->gain() >= best.gain())) {
        kernel = std::move(*larger);
        if (kernel.gain() >= best.gain()) best = kernel;
      } else {
        for (const te::Tensor& tensor : reads_[position]) readBetween.insert(tensor.id());
      }
    }
    return best;
  }

  std::vector<const Member*> readersOf(const Grouping& kernel, const te::Tensor& tensor) const {
    std::vector<const Member*> readers;
    for (const Member& member : kernel.members) {
      const std::vector<te::Tensor>& reads = reads_[member.position];
      if (std::find(reads.begin(), reads.end(), tensor) != reads.end()) readers.push_back(&member);
    }
    return readers;
  }

  Exprs accessesOf(size_t position, const te::Tensor& tensor) const {
    Exprs accesses = te::collect(stages_[position].expressions(), te::Op::Load);
    std::erase_if(accesses, [&](const Expr& access) { return access.tensor() != tensor; });
    return accesses;
  }

  bool readsWords(size_t position) const {
    const Exprs intrinsics = te::collect(stages_[position].expressions(), te::Op::Intrinsic);
    return std::any_of(intrinsics.begin(), intrinsics.end(),
                       [](const Expr& e) { return isIntrinsic(e, Intrinsic::Word); });
  }

  /// A decoder's step has one row, so threads can share its attention only by heads.
  bool leavesThreadsIdle(const Grouping& kernel) const {
    const Member& newest = kernel.members.back();
    const Stage& stage = stages_[newest.position];
    const auto isFixed = [](const Expr& axis) { return axis.size().min() > 1; };
    if (graph_.target.threads == 1 || !anyOpen(stage.axes) || std::ranges::any_of(newest.shared, isFixed)) return false;
    const std::vector<Reduction> sums = reductionsOf(graph_, stage);
    const std::optional<Contraction> product = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0]);
    return product && graph_.readsCache(product->weights) &&
           std::ranges::any_of(axesUsed(product->data, stage.axes), isFixed);
  }

  /// `kernel` with the stage at `position` in front, if that is possible and not far slower.
  std::optional<Grouping> extend(const Grouping& kernel, size_t position) const {
    std::optional<Grouping> linked = link(kernel, position);
    if (!linked) return std::nullopt;
    std::optional<Grouping> best;
    for (std::optional<Grouping> each : {dropUnmatched(*linked), slideWindow(*linked)}) {
      if (!each || leavesThreadsIdle(*each)) continue;
      const std::vector<Blocking> blockings = costs_.blockings(*each);
      if (blockings.empty()) continue;
      each->blocking = blockings[0];
      // Blocks that leave the window's axis whole are those that the kernel has without it.
      if (best && each->blocking.axis + 1 < each->sharedCount()) continue;
      const double limit = best ? best->blocking.cycles : kMostSlowdown * each->cyclesApart;
      if (each->blocking.cycles <= limit) best = std::move(each);
    }
    return best;
  }

  /// Adds the stage and its links. Where it cannot share an axis, the dimension of a link is -1.
  std::optional<Grouping> link(Grouping kernel, size_t position) const {
    Member joining{position, Exprs(kernel.sharedCount())};
    kernel.cyclesApart += costs_.cyclesAlone(position);
    // A fallback seldom runs, so it moves no data either way.
    const bool runs = !stages_[position].isFallback();
    size_t readers = 0;
    size_t feeding = 0;
    bool isPrivate = true;
    for (const te::Tensor& tensor : stages_[position].writes()) {
      const std::vector<const Member*> members = readersOf(kernel, tensor);
      Link link{tensor,
                {},
                graph_[tensor].role == Role::Temporary && !members.empty() &&
                    std::ssize(members) == readerCount_.at(tensor.id()),
                kernel.members.size()};
      isPrivate &= link.isPrivate;
      if (members.empty()) continue;
      // A task cannot wait for the parts of a tensor or of its border that other tasks write.
      if (writerCount_.at(tensor.id()) > 1 || (graph_[tensor].border && !link.isPrivate)) return std::nullopt;
      if (!mayCrossGroups(kernel, position, link)) return std::nullopt;
      for (size_t slot = 0; slot < kernel.sharedCount(); ++slot) {
        link.dimensions.push_back(matchAxis(members, slot, tensor, joining));
      }
      if (runs) kernel.cyclesApart += costs_.trafficCycles(tensor) * (link.isPrivate ? 1 : kReadingShare);
      if (runs && members.size() > 1) kernel.rereadBytes -= static_cast<double>(byteCount(tensor));
      readers += members.size();
      feeding += std::count_if(members.begin(), members.end(), std::mem_fn(&Member::feedsWindow));
      kernel.links.push_back(std::move(link));
    }
    // A stage before the window computes only what that covers, so all its results must go to such stages.
    joining.feedsWindow = feeding > 0;
    if (readers == 0 || (joining.feedsWindow && (feeding < readers || !isPrivate))) return std::nullopt;
    // What two members read is fetched once.
    for (const te::Tensor& tensor : reads_[position]) {
      const size_t others = runs ? readersOf(kernel, tensor).size() : 0;
      if (others > 0) kernel.cyclesApart += costs_.trafficCycles(tensor) / 2;
      if (others == 1) kernel.rereadBytes += static_cast<double>(byteCount(tensor));
    }
    kernel.members.push_back(std::move(joining));
    return kernel;
  }

  static bool isMatched(const Grouping& kernel, size_t slot) {
    return std::all_of(kernel.links.begin(), kernel.links.end(),
                       [&](const Link& link) { return link.dimensions[slot] >= 0; });
  }

  static std::optional<Grouping> dropUnmatched(Grouping kernel) {
    if (kernel.window && !isMatched(kernel, kernel.sharedCount() - 1)) return std::nullopt;
    for (size_t slot = kernel.sharedCount(); slot-- > 0;) {
      if (!isMatched(kernel, slot)) kernel.dropShared(slot);
    }
    return kernel;
  }

  /// Keeps the first axis that the newest member cannot share, if its one result is read through a window there.
  std::optional<Grouping> slideWindow(Grouping kernel) const {
    size_t slot = 0;
    while (slot < kernel.sharedCount() && isMatched(kernel, slot)) ++slot;
    Member& writer = kernel.members.back();
    Link& link = kernel.links.back();
    const Stage& stage = stages_[writer.position];
    if (kernel.window || slot == kernel.sharedCount() || stage.stores.size() > 1 || !link.isPrivate)
      return std::nullopt;
    if (kernel.members[0].shared[slot].isOpen()) return std::nullopt;
    const std::optional<Border>& border = graph_[link.tensor].border;
    for (int d = 0; d < link.tensor.rank() && !kernel.window; ++d) {
      const te::Linear written = te::Linear::of(stage.stores[0].target.arg(d));
      if (written.terms.size() != 1 || written.terms[0].coefficient != 1) continue;
      const Expr& axis = written.terms[0].atom;
      const int64_t around = border ? border->before[d] + border->after[d] : 0;
      if (!contains(stage.axes, axis) || axis.isOpen() || axis.size() + around != link.tensor.extents()[d]) continue;
      if (contains(std::span(writer.shared).first(slot), axis)) continue;
      kernel.window = findWindow(kernel, slot, link.tensor, d);
      if (!kernel.window) continue;
      kernel.window->reach = {kernel.window->reach.min - written.constant, kernel.window->reach.max - written.constant};
      kernel.window->sourceExtent = axis.extent();
      writer.shared[slot] = axis;
      link.dimensions[slot] = d;
    }
    if (!kernel.window) return std::nullopt;
    writer.feedsWindow = true;
    kernel.cyclesApart += costs_.spillCycles(link.tensor) - costs_.trafficCycles(link.tensor);
    while (kernel.sharedCount() > slot + 1) kernel.dropShared(slot + 1);
    return kernel;
  }

  /// How all readers move through dimension `d` of `tensor` with their axis for `slot`, in the tensor's own indices.
  std::optional<Window> findWindow(const Grouping& kernel, size_t slot, const te::Tensor& tensor, int d) const {
    Window window{0, {INT64_MAX, INT64_MIN}, kernel.members[0].shared[slot].extent(), 0};
    for (const Member* reader : readersOf(kernel, tensor)) {
      const Expr& axis = reader->shared[slot];
      // A word holds the elements after its index too, so the indices do not show how far it reaches.
      if (denseStrides(tensor.extents().typical())[d] == 1 && readsWords(reader->position)) return std::nullopt;
      for (const Expr& access : accessesOf(reader->position, tensor)) {
        te::Linear rest = te::Linear::of(access.arg(d));
        const int64_t stride = rest.stride(axis).value_or(0);
        if (access.arg(d).isOpen() || stride <= 0 || (window.stride != 0 && stride != window.stride) ||
            !isInside(access))
          return std::nullopt;
        rest.add(te::Linear::of(axis), -stride);
        if (!axesUsed(rest.expr(), std::span(reader->shared).first(slot)).empty()) return std::nullopt;
        window.stride = stride;
        window.reach = {std::min(window.reach.min, rest.bounds().min), std::max(window.reach.max, rest.bounds().max)};
      }
    }
    return window;
  }

  /// Fused functions are kept apart unless a large operand of a reduction would never have to be stored.
  bool mayCrossGroups(const Grouping& kernel, size_t position, const Link& link) const {
    const Stage& stage = stages_[position];
    const Stage& reader = stages_[kernel.members.back().position];
    if (stage.group == reader.group || reader.group == Stage::kAnyGroup) return true;
    const bool reduces = reader.stores[0].value.hasReduce() || stage.stores[0].value.hasReduce();
    // Every block would load the weights again, which costs more than the tensor between them unless they are small.
    const int64_t weights = std::max(weightBytes(position), weightBytes(kernel.members.back().position));
    const int64_t bytes = byteCount(link.tensor);
    return reduces && link.isPrivate && bytes >= graph_.target.l1Bytes &&
           weights <= std::max(bytes, graph_.target.l2Bytes / 2);
  }

  int64_t weightBytes(size_t position) const {
    int64_t bytes = 0;
    for (const te::Tensor& tensor : reads_[position]) bytes += graph_.isKnown(tensor) ? byteCount(tensor) : 0;
    return bytes;
  }

  /// The dimension of `tensor` that all its accesses index by just their own axis for `slot`, or -1. Sets that axis of
  /// the joining stage.
  int matchAxis(const std::vector<const Member*>& readers, size_t slot, const te::Tensor& tensor,
                Member& joining) const {
    for (int d = 0; d < tensor.rank(); ++d) {
      const auto agrees = [&](size_t position, const Expr& axis) {
        const Exprs accesses = accessesOf(position, tensor);
        return std::all_of(accesses.begin(), accesses.end(), [&](const Expr& each) { return each.arg(d).same(axis); });
      };
      const auto readerAgrees = [&](const Member* reader) { return agrees(reader->position, reader->shared[slot]); };
      if (!std::all_of(readers.begin(), readers.end(), readerAgrees)) continue;
      for (const Expr& axis : stages_[joining.position].axes) {
        Expr& chosen = joining.shared[slot];
        const bool isFree = chosen.defined() ? chosen.same(axis)
                                             : std::none_of(joining.shared.begin(), joining.shared.end(),
                                                            [&](const Expr& e) { return e.defined() && e.same(axis); });
        if (!isFree || axis.size() != readers[0]->shared[slot].size() || !agrees(joining.position, axis)) continue;
        chosen = axis;
        return d;
      }
    }
    return -1;
  }

  Graph& graph_;
  const std::function<bool(const Stage&)>& staysAlone_;
  std::vector<Stage> stages_;
  GroupingCosts costs_;
  std::vector<bool> taken_;
  std::vector<std::vector<te::Tensor>> reads_;
  std::unordered_map<uint64_t, int> readerCount_;
  std::unordered_map<uint64_t, int> writerCount_;
};

}  // namespace

std::vector<Kernel> formKernels(Graph& graph, Decider& decider, const std::function<bool(const Stage&)>& staysAlone) {
  return KernelFormer(graph, staysAlone).run(decider);
}

}  // namespace irc::schedule
