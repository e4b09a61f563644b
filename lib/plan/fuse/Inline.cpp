#include <algorithm>
#include <list>
#include <set>
#include <utility>

#include "plan/Phases.h"
#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/Guarded.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Larger expressions compile slowly and spill registers.
constexpr int kMaxDepth = 300;
constexpr size_t kMaxNodes = 1000;
/// Storing a value and loading it again costs about this many operations.
constexpr double kRoundTripCost = 5;
/// Cutting stages that are already pieces, along another axis, multiplies their number.
constexpr size_t kMaxPieces = 128;

struct Use {
  Expr load;
  /// How many times it is evaluated.
  double count;
  bool inReduction;
};

void findUses(const Expr& e, const te::Tensor& tensor, const Use& context, te::ExprSet& seen, std::vector<Use>& uses) {
  if (!e.hasLoad() || !seen.insert(e).second) return;
  if (e.op() == Op::Load && e.tensor() == tensor) uses.push_back({e, context.count, context.inReduction});
  if (e.op() == Op::Reduce) {
    te::ExprSet inner;
    return findUses(e.arg(0), tensor, {{}, context.count * points(e.reducedAxes()), true}, inner, uses);
  }
  for (const Expr& arg : e.args()) findUses(arg, tensor, context, seen, uses);
}

bool isView(const Expr& value) {
  if (value.op() == Op::Const) return true;
  return value.op() == Op::Load && std::none_of(value.args().begin(), value.args().end(), std::mem_fn(&Expr::hasLoad));
}

/// Whether a read past the edge of the view is a read past the edge of its source.
bool keepsEdges(const Expr& value) {
  const std::optional<PaddedLoad> padded = asPadded(value);
  if (!padded || padded->fill.defined()) return false;
  for (size_t d = 0; d < value.args().size(); ++d) {
    const Extent& extent = value.tensor().extents()[d];
    if (extent.max() > 1 && (value.arg(d).op() != Op::Axis || value.arg(d).size() != extent)) return false;
  }
  return true;
}

/// Whether an index joins axes or takes one apart.
bool reshapes(const Expr& load) {
  return std::ranges::any_of(load.args(), [](const Expr& index) {
    const te::Linear sum = te::Linear::of(index);
    return sum.terms.size() > 1 || (sum.terms.size() == 1 && sum.terms[0].atom.op() != Op::Axis);
  });
}

/// Whether a scatter in `producer` would no longer be one in the axes of the stage that reads it at `load`.
bool hidesScatter(const Stage& producer, const Expr& load, const Exprs& axes) {
  return std::ranges::any_of(te::collect(producer.values(), Op::Reduce), [&](const Expr& each) {
    return te::asScatter(each, producer.axes) &&
           !te::asScatter(te::simplify(te::substitute(each, producer.axes, load.args())), axes);
  });
}

/// Where a stage stops reading one tensor and starts on another, as in a concatenation.
struct Seam {
  Expr axis;
  Extent position;
};

/// The outermost first.
std::vector<Seam> findSeams(const Stage& stage) {
  std::vector<Seam> seams;
  const Exprs selects = te::collect(stage.values(), Op::Select);
  for (auto select = selects.rbegin(); select != selects.rend(); ++select) {
    if (!select->arg(1).hasLoad() || !select->arg(2).hasLoad()) continue;
    const std::optional<te::Linear> slack = slackOf(select->arg(0));
    const te::OpenLinear sum = te::OpenLinear::of(slack.value_or(te::Linear()));
    if (sum.terms.size() != 1 || !contains(stage.axes, sum.terms[0].atom)) continue;
    const auto& [axis, sign] = sum.terms[0];
    const Extent position = sign == 1 ? -sum.constant : sum.constant + 1;
    const auto isBefore = [](const Extent& a, const Extent& b) {
      return a != b && Condition::atMost(a, b).alwaysHolds();
    };
    if (sign * sign == 1 && isBefore(0, position) && isBefore(position, axis.size())) seams.push_back({axis, position});
  }
  return seams;
}

Stage slice(Stage stage, const Expr& axis, const Extent& begin, const Extent& end) {
  const Expr part = te::axis(axis.name(), end - begin);
  std::replace_if(stage.axes.begin(), stage.axes.end(), [&](const Expr& each) { return each.same(axis); }, part);
  stage.substitute({axis}, {part + begin});
  return stage;
}

/// Walks from the results to the inputs, so that all of a stage's readers have their final form when it is judged.
class Inliner {
 public:
  explicit Inliner(Graph& graph) : graph_(graph) {}

  void run() {
    for (auto stage = graph_.stages.rbegin(); stage != graph_.stages.rend(); ++stage) {
      if (stage->external) {
        for (const te::Tensor& input : stage->reads()) readers_[input.id()];
        kept_.push_front(std::move(*stage));
      } else {
        visit(std::move(*stage));
      }
    }
    graph_.stages.clear();
    std::copy_if(kept_.begin(), kept_.end(), std::back_inserter(graph_.stages),
                 [](const Stage& stage) { return stage.external || !stage.stores.empty(); });
    for (Stage& stage : graph_.stages) {
      const std::vector<Origin> reversed = std::exchange(stage.origins, {});
      stage.addOrigins({reversed.rbegin(), reversed.rend()});
    }
  }

 private:
  using Position = std::list<Stage>::iterator;
  struct Reader {
    Position stage;
    std::vector<Use> uses;
    size_t nodes = 0;
  };

  void visit(Stage stage) {
    const te::Tensor tensor = stage.stores[0].tensor();
    if (graph_[tensor].role != Role::Output) {
      if (!readers_.contains(tensor.id())) return;
      const std::vector<Reader> readers = readersOf(tensor);
      if (!graph_[tensor].pinned && !stage.isRigid() && shouldInline(stage, readers)) {
        for (const Reader& reader : readers) inlineInto(reader.stage, stage);
        return;
      }
    }
    kept_.push_front(std::move(stage));
    settle(kept_.begin(), true);
  }

  std::vector<Reader> readersOf(const te::Tensor& tensor) {
    std::vector<Reader> readers;
    std::set<const Stage*> listed;
    for (const Position stage : readers_[tensor.id()]) {
      if (!listed.insert(&*stage).second) continue;
      Reader reader{stage, {}};
      te::ExprSet seen;
      for (const Store& store : stage->stores)
        findUses(store.value, tensor, {{}, points(stage->axes), false}, seen, reader.uses);
      reader.nodes = seen.size();
      if (!reader.uses.empty()) readers.push_back(std::move(reader));
    }
    return readers;
  }

  bool shouldInline(const Stage& producer, const std::vector<Reader>& readers) const {
    const Expr& value = producer.stores[0].value;
    const bool view = isView(value);
    const bool known = graph_.isKnown(producer);
    // Constant bytes that are joined, as the halves of packed weights are, stay a formula for packing to look into.
    const size_t seams = known && byteSize(value.dtype()) == 1 ? 0 : findSeams(producer).size();
    const bool seamed = seams > 0;
    if (readers.size() > 1 && readers.size() * seams > kMaxPieces) return false;
    const bool padding = asPadded(value).has_value();
    const double size = points(producer.axes);
    double evaluations = 0;
    size_t mostUses = 0;
    for (const auto& [reader, uses, nodes] : readers) {
      const Expr& result = reader->stores[0].value;
      const bool copies = result.op() == Op::Load && result.tensor() == producer.stores[0].tensor() && isView(result);
      if (result.depth() + value.depth() > kMaxDepth || (nodes > kMaxNodes && !view && !known)) return false;
      if (!view && !known && !copies && reader->group != producer.group) return false;
      const bool takesReduction = !result.hasReduce() && !reader->sequential.defined();
      if (value.hasReduce() && (known || !takesReduction || readers.size() + uses.size() > 2)) return false;
      mostUses = std::max(mostUses, uses.size());
      for (const Use& use : uses) {
        if (!isInside(use.load) && use.inReduction && !keepsEdges(value)) return false;
        if ((value.hasReduce() || seamed) && (use.inReduction || !isInside(use.load))) return false;
        // The phases could no longer be told apart by one axis.
        if (value.hasReduce() && reshapes(use.load) && skipsTermsByPhase(graph_, producer)) return false;
        if (value.hasReduce() && hidesScatter(producer, use.load, reader->axes)) return false;
        // Work in a reduction's inner loop is repeated for every result that shares the operand.
        if (use.inReduction && use.count > size && !padding && !known && !view) return false;
        evaluations += use.count;
      }
    }
    // A later step takes constant parts out again, in the layout that their reader wants. But a chain of values that
    // each read the one before in several places would grow exponentially.
    if (view || (known && !seamed && mostUses <= 2) || evaluations <= size) return true;
    if (padding) return readers.size() == 1;
    return !value.hasReduce() && !seamed && (evaluations / size - 1) * (cost(value) - 1) <= kRoundTripCost;
  }

  void inlineInto(Position reader, const Stage& producer) {
    const Store& store = producer.stores[0];
    if (isView(reader->stores[0].value) && !isView(store.value)) reader->group = producer.group;
    reader->update([&](const Expr& root) {
      return te::transform(root, [&](const Expr& e) {
        const bool reads = e.op() == Op::Load && e.tensor() == store.tensor();
        return reads ? te::substitute(store.value, producer.axes, e.args()) : e;
      });
    });
    if (!graph_.isKnown(producer) || reader->origins.empty()) {
      // Last first, and with repeats, until `run` puts them in order.
      reader->origins.insert(reader->origins.end(), producer.origins.begin(), producer.origins.end());
    }
    settle(reader, !findSeams(producer).empty());
  }

  /// Cuts a stage at its seams and records what the pieces read. A stage that was cut stays behind with no stores.
  void settle(Position stage, bool mayHaveSeam) {
    const std::vector<Seam> seams = mayHaveSeam && !stage->isRigid() ? findSeams(*stage) : std::vector<Seam>();
    if (!seams.empty()) {
      const auto& [axis, position] = seams.front();
      settle(kept_.insert(stage, slice(*stage, axis, 0, position)), true);
      settle(kept_.insert(stage, slice(*stage, axis, position, axis.size())), true);
      return stage->stores.clear();
    }
    for (const te::Tensor& tensor : stage->reads()) {
      std::vector<Position>& readers = readers_[tensor.id()];
      if (readers.empty() || readers.back() != stage) readers.push_back(stage);
    }
  }

  Graph& graph_;
  std::list<Stage> kept_;
  std::unordered_map<uint64_t, std::vector<Position>> readers_;
};

}  // namespace

void inlineProducers(Graph& graph) { Inliner(graph).run(); }

}  // namespace irc::plan
