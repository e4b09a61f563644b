// A contraction's vectors run along its columns. A temporary is laid out to suit that, but an output's layout is given.
// Where a tile's rows do not lie side by side there either, every lane would be stored alone, to a line of its own:
//
//   for (c, i, phase) out[c, i * 2 + phase] = sum(k) x[k, i] * w[k, c, phase]
//
// becomes a contraction into a temporary, and a copy that transposes whole vectors:
//
//   for (c, i, phase) t[c, i, phase] = sum(k) x[k, i] * w[k, c, phase]
//   for (c, i, phase) out[c, i * 2 + phase] = t[c, i, phase]
//
// An input such as x, whose summed dimension is not the contiguous one, gets a transposed copy too. So does one
// with so many channels that a tile's cache lines do not fit L1, whatever the output.

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// Sums with more terms than this for each lane, on average, hide their scattered stores. The copy would then cost more
/// than it saves.
constexpr double kLongSumPerLane = 50;

bool scatters(const Graph& graph, const Stage& stage, const std::vector<Reduction>& sums, const Store& store) {
  const std::optional<Contraction> contraction = sums.empty() ? std::nullopt : asContraction(graph, stage, sums[0]);
  if (!contraction || !graph.isKnown(contraction->weights)) return false;
  const int lanes = graph.target.lanes(sums[0].whole.dtype());
  const te::Linear offset = offsetOf(store.target);
  if (typicalSteps(contraction->column) < lanes || offset.stride(contraction->column).value_or(0) < lanes) return false;
  return std::ranges::none_of(stage.axes, [&](const Expr& axis) {
    const bool isRow = !contraction->weights.dependsOn(axis);
    const bool isWideColumn = !contraction->data.dependsOn(axis) && typicalSteps(axis) >= lanes;
    return offset.stride(axis) == 1 && (isRow || isWideColumn);
  });
}

struct Writers {
  te::Tensor output;
  std::vector<Store*> stores;
  /// Of their stages.
  std::vector<size_t> positions;
  double scatteredElements = 0;
  /// Of the sums for those elements.
  double terms = 0;
  bool mayMove = true;
  Extent stored = {};
};

/// The stage's axes with its rows side by side, so that they can be tiled as one. The output's contiguous axis stays
/// last, for the copy.
Exprs rowsTogether(const Graph& graph, const Stage& stage, const Store& store) {
  const Expr weights = asContraction(graph, stage, reductionsOf(graph, stage)[0])->weights;
  const te::Linear offset = offsetOf(store.target);
  Exprs columns;
  Exprs others;
  for (const Expr& axis : stage.axes) {
    (weights.dependsOn(axis) && offset.stride(axis) != 1 ? columns : others).push_back(axis);
  }
  return joined(columns, others);
}

Stage copyStage(const Graph& graph, const te::Tensor& to, const te::Tensor& from, const Stage& user) {
  const Exprs axes = te::axes("i", to.extents());
  Stage copy{axes, {{te::simplify(to(axes)), te::simplify(from(axes))}}, user.origins, user.group};
  splitAxes(graph, copy);
  return copy;
}

/// Sends the stores to a temporary, and gives the stage that copies it to the output.
Stage redirect(Graph& graph, const Writers& writers) {
  const te::Tensor& output = writers.output;
  const Stage& last = graph.stages[writers.positions.back()];
  const std::string name = output.name() + "_staged";
  if (writers.stores.size() > 1) {
    const te::Tensor staged = graph.add(name, output.dtype(), output.extents());
    for (Store* store : writers.stores) store->target = staged(store->target.args());
    return copyStage(graph, output, staged, last);
  }
  // Indexed by its writer's own axes, the temporary can pass to the copy block by block.
  Store& store = *writers.stores[0];
  const Exprs dimensions = rowsTogether(graph, last, store);
  const Expr staged = graph.add(name, output.dtype(), sizes(dimensions))(dimensions);
  Stage copy{te::axes("i", sizes(last.axes)), {{store.target, staged}}, last.origins, last.group};
  copy.substitute(last.axes, copy.axes);
  store.target = staged;
  return copy;
}

/// An input that the stage's contraction walks with a stride, and the dimension that it sums over.
std::optional<std::pair<te::Tensor, int>> stridedInput(const Graph& graph, const Stage& stage) {
  const std::vector<Reduction> sums = reductionsOf(graph, stage);
  const std::optional<Contraction> contraction = sums.empty() ? std::nullopt : asContraction(graph, stage, sums[0]);
  const std::optional<PaddedLoad> read = contraction ? asPadded(contraction->data) : std::nullopt;
  if (!read || graph[read->load.tensor()].role != Role::Input) return std::nullopt;
  const te::Tensor& input = read->load.tensor();
  const bool readsMost = 2 * points(read->load.freeAxes()) > static_cast<double>(typicalCount(input));
  for (int d = input.rank() - 1; d >= 0 && readsMost; --d) {
    if (!contains(sums[0].axes, read->load.arg(d))) continue;
    const Shape shape = input.extents().typical();
    if (denseStrides(shape)[d] == 1 || shape[d] < graph.target.lanes(input.dtype())) break;
    return std::pair(input, d);
  }
  return std::nullopt;
}

/// Makes the stages at `positions` read a copy of `input` whose `dimension` is contiguous, and gives the copying stage.
Stage readCopy(Graph& graph, const std::vector<size_t>& positions, const te::Tensor& input, int dimension,
               const Stage& reader) {
  const te::Tensor staged =
      graph.add(input.name() + "_staged", input.dtype(), input.extents(), {.innermost = dimension});
  for (const size_t each : positions) {
    graph.stages[each].update([&](const Expr& root) {
      return te::transform(
          root, [&](const Expr& e) { return e.op() == te::Op::Load && e.tensor() == input ? staged(e.args()) : e; });
    });
  }
  return copyStage(graph, staged, input, reader);
}

/// Each phase passes over the input again, so all of them read one copy whose summed dimension is contiguous.
std::optional<Stage> copyInput(Graph& graph, const Writers& writers) {
  for (const size_t position : writers.positions) {
    const Stage& reader = graph.stages[position];
    const auto strided = stridedInput(graph, reader);
    if (strided) return readCopy(graph, writers.positions, strided->first, strided->second, reader);
  }
  return std::nullopt;
}

/// A tile reads a cache line for each channel of a strided input. If those do not fit L1, each panel of weights fetches
/// them again. An input with padding is left alone, since it is copied for its border.
std::optional<Stage> copyDeepInput(Graph& graph, size_t position) {
  constexpr int64_t kFewestColumns = 128;
  constexpr double kFewestRows = 64;
  constexpr int64_t kPageBytes = 4096;
  const Stage& stage = graph.stages[position];
  const auto strided = stage.isRigid() || stage.isFallback() ? std::nullopt : stridedInput(graph, stage);
  if (!strided) return std::nullopt;
  const auto& [input, channels] = *strided;
  const Contraction contraction = *asContraction(graph, stage, reductionsOf(graph, stage)[0]);
  if (contraction.data.op() != te::Op::Load || !graph.isKnown(contraction.weights)) return std::nullopt;
  // Lines that are whole pages apart share one set.
  const int64_t pitch = denseStrides(input.extents().typical())[channels] * byteSize(input.dtype());
  const int64_t room = std::max(std::gcd(pitch, kPageBytes), std::min<int64_t>(pitch, Machine::kCacheLineBytes));
  if (input.extents()[channels].typical() * room < graph.target.l1Bytes ||
      typicalSteps(contraction.column) < kFewestColumns ||
      points(axesUsed(contraction.data, stage.axes)) < kFewestRows) {
    return std::nullopt;
  }
  return readCopy(graph, {position}, input, channels, stage);
}

}  // namespace

void stageScatteredOutputs(Graph& graph) {
  std::map<int, Writers> outputs;
  for (size_t position = 0; position < graph.stages.size(); ++position) {
    Stage& stage = graph.stages[position];
    for (Store& store : stage.stores) {
      if (graph[store.tensor()].role != Role::Output) continue;
      Writers& writers = outputs[graph[store.tensor()].index];
      writers.output = store.tensor();
      writers.stores.push_back(&store);
      writers.positions.push_back(position);
      writers.mayMove &= !stage.isRigid() && !store.guard.defined();
      writers.stored += sizes(stage.axes).product();
      const std::vector<Reduction> sums = reductionsOf(graph, stage);
      if (!scatters(graph, stage, sums, store)) continue;
      writers.scatteredElements += points(stage.axes);
      writers.terms += points(stage.axes) * points(sums[0].axes);
    }
  }
  // By the position before which they go, last first.
  std::multimap<size_t, Stage, std::greater<>> copies;
  for (const auto& [index, writers] : outputs) {
    const bool mostScatter = 2 * writers.scatteredElements > static_cast<double>(typicalCount(writers.output));
    // A call writes only a part of a state's buffer.
    if (!writers.mayMove || !mostScatter || writers.stored != writers.output.extents().product()) continue;
    if (std::optional<Stage> copy = copyInput(graph, writers)) copies.emplace(writers.positions[0], std::move(*copy));
    if (writers.terms > kLongSumPerLane * graph.target.lanes(DType::F32) * writers.scatteredElements) continue;
    copies.emplace(writers.positions.back() + 1, redirect(graph, writers));
  }
  for (size_t position = 0; position < graph.stages.size(); ++position) {
    if (std::optional<Stage> copy = copyDeepInput(graph, position)) copies.emplace(position, std::move(*copy));
  }
  for (auto& [position, copy] : copies) {
    graph.stages.insert(graph.stages.begin() + static_cast<ptrdiff_t>(position), std::move(copy));
  }
}

}  // namespace irc::plan
