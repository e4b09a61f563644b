#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// The first dimension of an access whose index moves with `axis`, or -1.
int dimensionOf(const Expr& access, const Expr& axis) {
  for (size_t d = 0; d < access.args().size(); ++d) {
    if (access.arg(d).dependsOn(axis)) return static_cast<int>(d);
  }
  return -1;
}

/// Past this, the border that an open index needs is not looked for.
constexpr int64_t kWidestOpenBorder = 4096;

/// The narrowest width of which `suffices` can be proved.
int64_t openBorder(const std::function<bool(int64_t)>& suffices) {
  int64_t low = 0;
  for (int64_t high = suffices(0) ? 0 : kWidestOpenBorder; low < high;) {
    const int64_t middle = (low + high) / 2;
    suffices(middle) ? high = middle : low = middle + 1;
  }
  return low;
}

Border borderFor(const PaddedLoad& read) {
  Border border{{}, {}, read.fill};
  for (size_t d = 0; d < read.load.args().size(); ++d) {
    const Expr& index = read.load.arg(d);
    const Extent& extent = read.load.tensor().extents()[d];
    if (index.isOpen() || extent.isOpen()) {
      border.before.push_back(openBorder([&](int64_t width) { return te::isAtLeast(index, -width); }));
      border.after.push_back(openBorder([&](int64_t width) { return te::isBelow(index, extent + width); }));
      continue;
    }
    border.before.push_back(std::max<int64_t>(-index.bounds().min, 0));
    border.after.push_back(std::max<int64_t>(index.bounds().max + 1 - extent.value(), 0));
  }
  return border;
}

void widen(Border& border, const Border& other) {
  for (size_t d = 0; d < border.before.size(); ++d) {
    border.before[d] = std::max(border.before[d], other.before[d]);
    border.after[d] = std::max(border.after[d], other.after[d]);
  }
}

class LayoutChooser {
 public:
  explicit LayoutChooser(Graph& graph) : graph_(graph) {}

  void run() {
    graph_.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
      if (graph_.isKnown(stage) || stage.own) return;
      const std::vector<Reduction> reductions = reductionsOf(graph_, stage);
      // A fallback seldom runs, so its results ask for no layout. It shares the fast algorithm's border.
      if (stage.isFallback()) return takeBorders(stage, reductions, {}, before);
      const Expr axis = contiguousAxis(stage, reductions);
      for (const Store& store : stage.stores) {
        if (axis.defined()) propose(store.tensor(), dimensionOf(store.target, axis));
      }
      if (!reductions.empty()) gatherSummedDimensions(stage, reductions[0]);
      // A scan's read of its previous result looks padded, but that tensor can be neither copied nor filled in time.
      if (!stage.sequential.defined()) takeBorders(stage, reductions, axis, before);
    });
    graph_.forEachStage([&](Stage& stage, std::vector<Stage>&) {
      stage.update([&](const Expr& root) {
        return te::transform(root, [&](const Expr& e) { return e.op() == Op::Load ? relocate(e) : e; });
      });
    });
  }

 private:
  bool isMovable(const te::Tensor& tensor) const {
    return graph_[tensor].role == Role::Temporary && !graph_[tensor].pinned;
  }

  void propose(const te::Tensor& tensor, int dimension) {
    if (isMovable(tensor) && graph_[tensor].innermost < 0) graph_[tensor].innermost = dimension;
  }

  /// The axis along which the stage would like its results to lie; undefined if it does not care.
  Expr contiguousAxis(const Stage& stage, const std::vector<Reduction>& reductions) const {
    constexpr int64_t kFewestLanes = 4;
    const std::optional<Contraction> contraction =
        reductions.empty() ? std::nullopt : asContraction(graph_, stage, reductions[0]);
    const bool hasColumns = contraction && typicalSteps(contraction->column) >= kFewestLanes;
    if (hasColumns && graph_.isKnown(contraction->weights)) return contraction->column;
    // Otherwise follow the largest tensor that has a layout.
    Expr axis;
    int64_t largest = 0;
    for (const Expr& load : te::collect(stage.expressions(), Op::Load)) {
      const int innermost = graph_[load.tensor()].innermost;
      if (innermost < 0 || byteCount(load.tensor()) <= largest) continue;
      const Exprs moving = axesUsed(load.arg(innermost), stage.axes);
      if (moving.empty()) continue;
      // In x[head * 64 + k] it is the sum that runs along memory. Vectors across heads would share no operand.
      if (hasColumns && !axesUsed(load.arg(innermost), contraction->sum.axes).empty() &&
          te::Linear::of(load.arg(innermost)).stride(moving.back()) != 1) {
        continue;
      }
      axis = moving.back();
      largest = byteCount(load.tensor());
    }
    return axis;
  }

  /// Where a contraction sums over several whole dimensions, as over heads and their features, they lie side by side.
  void gatherSummedDimensions(const Stage& stage, const Reduction& sum) {
    const std::optional<Contraction> contraction = asContraction(graph_, stage, sum);
    if (!contraction || contraction->data.op() != Op::Load || !isMovable(contraction->data.tensor())) return;
    const Expr& load = contraction->data;
    std::vector<int> summed;
    for (int d = 0; d < load.tensor().rank(); ++d) {
      if (contains(sum.axes, load.arg(d))) summed.push_back(d);
    }
    const int innermost = graph_[load.tensor()].innermost;
    const int last = load.tensor().rank() - 1;
    if (summed.size() < 2 || summed.back() != last || (innermost >= 0 && innermost != last)) return;
    graph_[load.tensor()].innermost = last;
    innerDimensions_.emplace(load.tensor().id(), summed);
  }

  void takeBorders(Stage& stage, const std::vector<Reduction>& reductions, const Expr& axis,
                   std::vector<Stage>& before) {
    const std::optional<Contraction> contraction =
        reductions.empty() ? std::nullopt : asContraction(graph_, stage, reductions[0]);
    std::vector<std::pair<Expr, PaddedLoad>> reads;
    for (const Expr& select : te::collect(stage.values(), Op::Select)) {
      const std::optional<PaddedLoad> read = asPadded(select);
      if (read && !graph_.isKnown(read->load.tensor()) && isModest(*read)) reads.emplace_back(select, *read);
    }
    // A copy costs one pass over the tensor, which only heavy reuse pays for.
    const auto isShared = [&](const auto& read) { return !read.first.dependsOn(contraction->column); };
    const auto isReadLittle = [&](const auto& read) {
      constexpr double kLittleReuse = 16;
      const auto size = static_cast<double>(typicalCount(read.second.load.tensor()));
      return graph_.isKnown(contraction->weights) &&
             std::round(points(stage.axes) * points(contraction->sum.axes) / size) <= kLittleReuse;
    };
    const double uses = static_cast<double>(reads.size()) * (reductions.empty() ? 1 : points(reductions[0].axes));
    const bool mayCopy = ((contraction && std::ranges::any_of(reads, isShared)) || uses > 9) &&
                         !(contraction && std::ranges::all_of(reads, isReadLittle));
    if (reductions.empty() && !mayCopy) return;

    Exprs from;
    Exprs to;
    for (auto& [select, read] : reads) {
      const bool isCopied = !accepts(read);
      if (isCopied) {
        if (!mayCopy) continue;
        const te::Tensor copy = copyOf(read, stage, before);
        for (const Expr& load : stage.loads()) {
          if (load.tensor() != read.load.tensor() || !isInside(load)) continue;
          from.push_back(load);
          to.push_back(copy(load.args()));
        }
        read.load = copy(read.load.args());
      }
      const Border border = borderFor(read);
      widen(borders_.try_emplace(read.load.tensor().id(), border).first->second, border);
      if (isCopied) propose(read.load.tensor(), dimensionAcrossStride(stage, read.load));
      if (!isCopied || !contraction || !suitsVectorsAlongRows(stage, *contraction, read.load))
        propose(read.load.tensor(), channelDimension(read.load, contraction, axis));
      from.push_back(select);
      to.push_back(read.load);
    }
    if (!from.empty()) stage.substitute(from, to);
  }

  /// Whether `axis` is contiguous in the access, and long enough to fill most of its vectors.
  bool fillsVectors(const Expr& access, const Expr& axis) const {
    constexpr double kLeastShare = 0.7;
    const int lanes = graph_.target.lanes(access.dtype());
    return offsetOf(access).stride(axis) == 1 &&
           points(axis) >= kLeastShare * static_cast<double>(te::roundUp(typicalSteps(axis), lanes));
  }

  /// A short sum does not repay transposing its data and its results, where both are given with the positions last.
  bool suitsVectorsAlongRows(const Stage& stage, const Contraction& contraction, const Expr& load) const {
    constexpr double kShortSumPerLane = 12;
    const Expr& result = stage.stores[0].target;
    if (isMovable(result.tensor()) || result.dtype() != DType::F32 ||
        points(contraction.sum.axes) > kShortSumPerLane * graph_.target.lanes(DType::F32)) {
      return false;
    }
    return std::ranges::any_of(
        stage.axes, [&](const Expr& axis) { return fillsVectors(load, axis) && fillsVectors(result, axis); });
  }

  /// Vectors along a strided window would shuffle each load, and those along a short row would be half empty. Gives a
  /// dimension that the stage maps instead, or -1.
  int dimensionAcrossStride(const Stage& stage, const Expr& load) const {
    if (std::ranges::any_of(stage.axes, [&](const Expr& axis) { return fillsVectors(load, axis); })) return -1;
    for (int d = load.tensor().rank(); d-- > 0;) {
      const Expr& index = load.arg(d);
      if (contains(stage.axes, index) && typicalSteps(index) >= 2 * graph_.target.lanes(load.dtype()) &&
          std::ranges::all_of(stage.loads(), [&](const Expr& each) { return each.dependsOn(index); })) {
        return d;
      }
    }
    return -1;
  }

  /// The dimension that a window's reader takes whole at each position.
  static int channelDimension(const Expr& load, const std::optional<Contraction>& contraction, const Expr& axis) {
    if (!contraction) return axis.defined() ? dimensionOf(load, axis) : -1;
    for (size_t d = 0; d < load.args().size(); ++d) {
      if (contains(contraction->sum.axes, load.arg(d))) return static_cast<int>(d);
    }
    return -1;
  }

  static bool isModest(const PaddedLoad& read) {
    const Border border = borderFor(read);
    const te::Tensor& tensor = read.load.tensor();
    double cells = 1;
    for (size_t d = 0; d < border.before.size(); ++d) {
      if (read.load.isOpen() && std::max(border.before[d], border.after[d]) >= kWidestOpenBorder) return false;
      cells *= static_cast<double>(border.before[d] + tensor.extents()[d].typical() + border.after[d]);
    }
    return cells <= 16.0 * static_cast<double>(typicalCount(tensor)) + 65536;
  }

  bool accepts(const PaddedLoad& read) const {
    const auto found = borders_.find(read.load.tensor().id());
    return isMovable(read.load.tensor()) && (found == borders_.end() || found->second.fill.same(read.fill));
  }

  te::Tensor copyOf(const PaddedLoad& read, const Stage& user, std::vector<Stage>& before) {
    const te::Tensor& source = read.load.tensor();
    te::Tensor& copy = copies_[{source.id(), read.fill.fingerprint()}];
    if (!copy) {
      const Exprs axes = te::axes("i", source.extents());
      copy = graph_.materialise(source.name() + "_padded", axes, source(axes), user, before).tensor();
      graph_[copy].innermost = graph_[source].innermost;
    }
    return copy;
  }

  template <typename T>
  std::vector<T> inMemoryOrder(const te::Tensor& tensor, std::vector<T> items) const {
    const auto found = innerDimensions_.find(tensor.id());
    int moved = 0;
    for (const int dimension :
         found != innerDimensions_.end() ? found->second : std::vector{graph_[tensor].innermost}) {
      if (dimension < 0) break;
      const auto from = items.begin() + (dimension - moved++);
      std::rotate(from, from + 1, items.end());
    }
    return items;
  }

  Expr relocate(const Expr& access) {
    const te::Tensor& tensor = access.tensor();
    const auto border = borders_.find(tensor.id());
    std::vector<int> order(tensor.rank());
    std::iota(order.begin(), order.end(), 0);
    if (border == borders_.end() && inMemoryOrder(tensor, order) == order) return access;
    Exprs indices = access.args();
    std::vector<Extent> shape = tensor.extents();
    for (size_t d = 0; border != borders_.end() && d < shape.size(); ++d) {
      indices[d] = indices[d] + border->second.before[d];
      shape[d] += border->second.before[d] + border->second.after[d];
    }
    te::Tensor& moved = moved_[tensor.id()];
    if (!moved) {
      moved = graph_.add(tensor.name(), tensor.dtype(), inMemoryOrder(tensor, shape));
      if (border != borders_.end()) {
        const auto& [before, after, fill] = border->second;
        graph_[moved].border = {inMemoryOrder(tensor, before), inMemoryOrder(tensor, after), fill};
      }
    }
    return moved(inMemoryOrder(tensor, indices));
  }

  Graph& graph_;
  std::unordered_map<uint64_t, Border> borders_;
  /// Rising; they go last.
  std::unordered_map<uint64_t, std::vector<int>> innerDimensions_;
  std::map<std::pair<uint64_t, te::Fingerprint>, te::Tensor> copies_;
  std::unordered_map<uint64_t, te::Tensor> moved_;
};

}  // namespace

void chooseLayouts(Graph& graph) { LayoutChooser(graph).run(); }

}  // namespace irc::plan
