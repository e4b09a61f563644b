#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "Steps.h"
#include "irc/plan/Analysis.h"
#include "irc/plan/Axes.h"
#include "irc/te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// How far back a kernel looks for stages that feed it.
constexpr size_t kReach = 12;
constexpr double kTaskCycles = 20;

/// A stage of a kernel that is being formed.
struct Member {
  size_t position;
  /// Its own axis for each of the kernel's shared axes.
  Exprs shared;
};

/// A tensor that one member writes and later members read.
struct Link {
  te::Tensor tensor;
  /// Its dimension for each shared axis.
  std::vector<int> dimensions;
  bool isPrivate;
};

/// Tasks take one step of each shared axis before number `axis`, `size` steps of that one, and all of the later ones.
struct Blocking {
  size_t axis = 0;
  int64_t size = 1;
  double cycles = INFINITY;
};

struct Candidate {
  /// Last stage first.
  std::vector<Member> members;
  std::vector<Link> links = {};
  Blocking blocking = {};
  /// With each member in a kernel of its own.
  double cyclesApart = 0;

  double gain() const { return cyclesApart - blocking.cycles; }

  void dropShared(size_t slot) {
    const auto at = static_cast<ptrdiff_t>(slot);
    for (Member& member : members) member.shared.erase(member.shared.begin() + at);
    for (Link& link : links) link.dimensions.erase(link.dimensions.begin() + at);
  }
};

struct Estimate {
  /// On one core, with its operands in cache.
  double cycles = 0;
  /// Of a contraction: its operands, which must stay in cache if blocks of rows are to share them.
  Exprs operands;
  /// The axes that vectors would run along, so that small blocks of them waste lanes.
  Exprs contiguous;
};

class KernelFormer {
 public:
  explicit KernelFormer(Graph& graph) : graph_(graph), stages_(std::move(graph.stages)), taken_(stages_.size()) {
    for (const Stage& stage : stages_) {
      reads_.push_back(stage.reads());
      for (const te::Tensor& tensor : reads_.back()) ++readerCount_[tensor.id()];
      for (const te::Tensor& tensor : stage.writes()) ++writerCount_[tensor.id()];
      estimates_.push_back(estimate(stage));
    }
  }

  std::vector<Kernel> run() {
    std::vector<Kernel> kernels;
    for (size_t last = stages_.size(); last-- > 0;) {
      if (!taken_[last]) kernels.push_back(build(grow(last)));
    }
    std::reverse(kernels.begin(), kernels.end());
    for (Kernel& kernel : kernels) {
      for (const Stage& stage : kernel.stages) {
        for (const te::Tensor& tensor : stage.writes()) {
          for (Stage& fill : std::exchange(graph_[tensor].fills, {})) kernel.fills.push_back(std::move(fill));
        }
      }
    }
    return kernels;
  }

 private:
  Estimate estimate(const Stage& stage) const {
    const auto lanes = static_cast<double>(graph_.target.lanes(DType::F32));
    Estimate result{work(stage) / lanes / 3, {}, {}};
    const std::vector<Reduction> sums = reductionsOf(graph_, stage);
    if (const auto contraction = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0])) {
      return {points(stage.axes) * points(sums[0].axes) / lanes / 2, sums[0].operands, {contraction->column}};
    }
    const Exprs accesses = te::collect(stage.expressions(), te::Op::Load);
    const auto largest = std::max_element(accesses.begin(), accesses.end(), [](const Expr& a, const Expr& b) {
      return elementCount(a.tensor().shape()) < elementCount(b.tensor().shape());
    });
    for (const Expr& axis : stage.axes) {
      if (offsetOf(*largest).stride(axis) == 1) result.contiguous.push_back(axis);
    }
    return result;
  }

  bool canShare(size_t position) const {
    const Stage& stage = stages_[position];
    return !stage.external && !stage.isRigid() && !graph_.isKnown(stage);
  }

  double cyclesAlone(size_t position) const {
    const double cycles = estimates_[position].cycles;
    return std::min(cycles, cycles / graph_.target.threads + kLaunchCycles) + kLaunchCycles / 4;
  }

  /// Of writing a tensor out and reading it back.
  double trafficCycles(const te::Tensor& tensor) const {
    const int64_t share = byteCount(tensor) / graph_.target.threads;
    return static_cast<double>(share) / (share > graph_.target.l2Bytes / 2   ? 4
                                         : share > graph_.target.l1Bytes / 2 ? 12
                                                                             : 64);
  }

  Candidate grow(size_t last) {
    Candidate kernel{{{last, stages_[last].axes}}};
    Exprs& shared = kernel.members[0].shared;
    std::stable_partition(shared.begin(), shared.end(),
                          [&](const Expr& e) { return !contains(estimates_[last].contiguous, e); });
    kernel.blocking.cycles = kernel.cyclesApart = cyclesAlone(last);
    if (!canShare(last)) return kernel;
    // A stage that gains nothing by joining may let one before it join that does.
    Candidate best = kernel;
    std::unordered_set<uint64_t> readBetween;
    for (size_t position = last; position-- > last - std::min(last, kReach);) {
      if (taken_[position]) continue;
      const std::vector<te::Tensor> writes = stages_[position].writes();
      const bool mayWait =
          std::none_of(writes.begin(), writes.end(), [&](const te::Tensor& t) { return readBetween.contains(t.id()); });
      if (std::optional<Candidate> larger = mayWait && canShare(position) ? extend(kernel, position) : std::nullopt) {
        kernel = std::move(*larger);
        if (kernel.gain() >= best.gain()) best = kernel;
      } else {
        for (const te::Tensor& tensor : reads_[position]) readBetween.insert(tensor.id());
      }
    }
    return best;
  }

  int readersOf(const Candidate& kernel, const te::Tensor& tensor) const {
    int readers = 0;
    for (const Member& member : kernel.members) {
      readers += static_cast<int>(std::count(reads_[member.position].begin(), reads_[member.position].end(), tensor));
    }
    return readers;
  }

  /// `kernel` with the stage at `position` in front, if that is possible and not far slower.
  std::optional<Candidate> extend(Candidate kernel, size_t position) const {
    const Stage& stage = stages_[position];
    Member joining{position, Exprs(kernel.members[0].shared.size())};
    kernel.cyclesApart += cyclesAlone(position);
    const size_t oldLinks = kernel.links.size();
    std::vector<bool> matches(joining.shared.size(), true);
    for (const te::Tensor& tensor : stage.writes()) {
      const int readers = readersOf(kernel, tensor);
      if (readers == 0) continue;
      // A task cannot wait for the parts of a border that other tasks write.
      if (writerCount_.at(tensor.id()) > 1 || !graph_[tensor].fills.empty()) return std::nullopt;
      Link link{tensor, {}, readers == readerCount_.at(tensor.id()) && graph_[tensor].role == Role::Temporary};
      for (size_t slot = 0; slot < matches.size(); ++slot) {
        link.dimensions.push_back(matchAxis(kernel, slot, tensor, joining));
        matches[slot] = matches[slot] && link.dimensions.back() >= 0;
      }
      if (!mayCrossGroups(kernel, position, link)) return std::nullopt;
      kernel.cyclesApart += trafficCycles(tensor) * (link.isPrivate ? 1 : 0.4);
      kernel.links.push_back(std::move(link));
    }
    if (kernel.links.size() == oldLinks) return std::nullopt;
    // What two members read is fetched once.
    for (const te::Tensor& tensor : reads_[position]) {
      if (readersOf(kernel, tensor) > 0) kernel.cyclesApart += trafficCycles(tensor) / 2;
    }
    kernel.members.push_back(std::move(joining));
    for (size_t slot = matches.size(); slot-- > 0;) {
      if (!matches[slot]) kernel.dropShared(slot);
    }
    kernel.blocking = chooseBlocking(kernel);
    return kernel.blocking.cycles <= 1.2 * kernel.cyclesApart ? std::optional(std::move(kernel)) : std::nullopt;
  }

  /// Fused functions are kept apart unless a large operand of a reduction would never have to be stored.
  bool mayCrossGroups(const Candidate& kernel, size_t position, const Link& link) const {
    const Stage& stage = stages_[position];
    const Stage& reader = stages_[kernel.members.back().position];
    if ((stage.group == Stage::kClosedGroup) != (reader.group == Stage::kClosedGroup)) return false;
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
  int matchAxis(const Candidate& kernel, size_t slot, const te::Tensor& tensor, Member& joining) const {
    for (int d = 0; d < tensor.rank(); ++d) {
      const auto agrees = [&](size_t position, const Expr& axis) {
        const Exprs accesses = te::collect(stages_[position].expressions(), te::Op::Load);
        return std::all_of(accesses.begin(), accesses.end(),
                           [&](const Expr& access) { return access.tensor() != tensor || access.arg(d).same(axis); });
      };
      const auto memberAgrees = [&](const Member& member) { return agrees(member.position, member.shared[slot]); };
      if (!std::all_of(kernel.members.begin(), kernel.members.end(), memberAgrees)) continue;
      for (const Expr& axis : stages_[joining.position].axes) {
        Expr& chosen = joining.shared[slot];
        const bool isFree = chosen.defined() ? chosen.same(axis)
                                             : std::none_of(joining.shared.begin(), joining.shared.end(),
                                                            [&](const Expr& e) { return e.defined() && e.same(axis); });
        if (!isFree || axis.extent() != kernel.members[0].shared[slot].extent() || !agrees(joining.position, axis))
          continue;
        chosen = axis;
        return d;
      }
    }
    return -1;
  }

  Blocking chooseBlocking(const Candidate& kernel) const {
    const Shape shape = extents(kernel.members[0].shared);
    // With no shared axis the kernel is one task.
    Blocking best{0, 1, shape.empty() ? blockCycles(kernel, {}) + kLaunchCycles / 4 : INFINITY};
    Shape block = shape;
    int64_t outer = 1;
    for (size_t axis = 0; axis < shape.size(); outer *= shape[axis++]) {
      for (int64_t size = shape[axis]; size >= 1;
           size = size > 256 ? std::max<int64_t>(size / 128 * 64, 256) : size - 1) {
        block[axis] = size;
        const int64_t tasks = outer * ceilDiv(shape[axis], size);
        // Few tasks leave no slack for a thread that starts late.
        const double turns = static_cast<double>(ceilDiv(tasks, graph_.target.threads)) +
                             (tasks > 1 && graph_.target.threads > 1 ? 0.05 : 0);
        const double cycles = turns * blockCycles(kernel, block) + kLaunchCycles * (tasks > 1 ? 1.25 : 0.25);
        if (cycles < best.cycles) best = {axis, size, cycles};
      }
    }
    return best;
  }

  double blockCycles(const Candidate& kernel, const Shape& block) const {
    const Target& target = graph_.target;
    const double share = static_cast<double>(elementCount(block)) / points(kernel.members[0].shared);
    double cycles = 0;
    double scratch = 0;
    for (const Link& link : kernel.links) scratch += static_cast<double>(byteCount(link.tensor)) * share;
    double sharedBytes = 0;
    for (const Member& member : kernel.members) {
      double slowdown = 1;
      for (size_t slot = 0; slot < block.size(); ++slot) {
        const Expr& axis = member.shared[slot];
        if (block[slot] == axis.extent() || !contains(estimates_[member.position].contiguous, axis)) continue;
        constexpr int64_t kLine = 32;
        slowdown *= static_cast<double>(ceilDiv(block[slot], kLine) * kLine) / static_cast<double>(block[slot]);
      }
      for (const Expr& operand : estimates_[member.position].operands) {
        // An operand is loaded again for each block, and shared by the rows of the block that it does not depend on.
        double rows = 1;
        double allRows = 1;
        double bytes = points(operand.freeAxes()) * byteSize(operand.dtype());
        if (operand.op() == te::Op::Load) bytes = std::min(bytes, static_cast<double>(byteCount(operand.tensor())));
        for (size_t slot = 0; slot < block.size(); ++slot) {
          const auto extent = static_cast<double>(member.shared[slot].extent());
          const bool moves = operand.dependsOn(member.shared[slot]);
          (moves ? bytes : rows) *= static_cast<double>(block[slot]) / (moves ? extent : 1);
          allRows *= moves ? 1 : extent;
        }
        if (rows == allRows) continue;
        sharedBytes += bytes;
        // A run-time operand may have to be packed again for each block.
        slowdown = std::max(slowdown, rows < 8 ? 8 / rows : 1 + (graph_.isKnown(operand) ? 0.6 : 3) / rows);
      }
      cycles += estimates_[member.position].cycles * share * slowdown + kTaskCycles;
    }
    const auto l2 = static_cast<double>(target.l2Bytes);
    cycles += scratch / (scratch > l2 / 2 ? 5 : scratch > static_cast<double>(target.l1Bytes) / 2 ? 64 : 128);
    return cycles + (sharedBytes > 0.6 * l2 ? sharedBytes / (sharedBytes > 16 * l2 ? 4 : 48) : 0);
  }

  Kernel build(const Candidate& candidate) {
    Kernel kernel;
    const Exprs& shared = candidate.members[0].shared;
    const size_t blocked = candidate.members.size() > 1 ? std::min(candidate.blocking.axis + 1, shared.size()) : 0;
    Exprs starts(blocked);
    Shape sizes;
    for (size_t slot = 0; slot < blocked; ++slot) {
      const int64_t extent = shared[slot].extent();
      sizes.push_back(slot + 1 == blocked ? candidate.blocking.size : 1);
      kernel.axes.push_back(te::axis(shared[slot].name() + "_block", ceilDiv(extent, sizes.back())));
    }
    std::unordered_map<uint64_t, std::pair<const Link*, te::Tensor>> scratch;
    for (const Link& link : candidate.links) {
      if (!link.isPrivate) continue;
      Shape shape = link.tensor.shape();
      for (size_t slot = 0; slot < blocked; ++slot) shape[link.dimensions[slot]] = sizes[slot];
      scratch[link.tensor.id()] = {&link,
                                   graph_.add(link.tensor.name(), link.tensor.dtype(), shape, {.role = Role::Scratch})};
    }
    const auto localise = [&](const Expr& e) {
      const auto found = e.op() == te::Op::Load ? scratch.find(e.tensor().id()) : scratch.end();
      if (found == scratch.end()) return e;
      Exprs indices = e.args();
      for (size_t slot = 0; slot < blocked; ++slot) {
        Expr& index = indices[found->second.first->dimensions[slot]];
        index = index - starts[slot];
      }
      return found->second.second(indices);
    };
    for (auto member = candidate.members.rbegin(); member != candidate.members.rend(); ++member) {
      taken_[member->position] = true;
      Stage& stage = kernel.stages.emplace_back(stages_[member->position]);
      for (size_t slot = 0; slot < blocked; ++slot) {
        starts[slot] = restrictToBlock(stage, member->shared[slot], kernel.axes[slot], sizes[slot]);
      }
      if (!scratch.empty()) stage.update([&](const Expr& root) { return te::transform(root, localise); });
    }
    return kernel;
  }

  Graph& graph_;
  std::vector<Stage> stages_;
  std::vector<bool> taken_;
  std::vector<std::vector<te::Tensor>> reads_;
  std::vector<Estimate> estimates_;
  std::unordered_map<uint64_t, int> readerCount_;
  std::unordered_map<uint64_t, int> writerCount_;
};

}  // namespace

std::vector<Kernel> formKernels(Graph& graph) { return KernelFormer(graph).run(); }

}  // namespace irc::plan
