#include "Tiles.h"

#include <algorithm>
#include <bit>

#include "loop/Access.h"
#include "schedule/cost/Memory.h"
#include "schedule/cost/Tiles.h"
#include "schedule/narrow/NarrowForm.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

constexpr double kFoldCycles = 4;
constexpr int kMostVectors = 8;
/// More far-apart rows than the hardware prefetcher follows.
constexpr int64_t kManyRows = 64;
/// How many taps of a window that is too wide to unroll whole are unrolled.
constexpr int kUnrolledTaps = 4;
/// In plain loads of a vector.
namespace in_loads {
constexpr double kBroadcast = 0.5;
constexpr double kLookupPerRegister = 3;
constexpr double kGatherPerLane = 2;
constexpr double kInsertPerLane = 1.5;
constexpr double kScatterPerLane = 3;
constexpr double kShufflePerStride = 2.5;
constexpr double kInterleave = 4;
constexpr double kTranspose = 3;
constexpr double kStore = 1.5;
constexpr double kLineAgain = 24;
}  // namespace in_loads

int lanesFor(int most, int64_t extent) {
  return static_cast<int>(std::min<uint64_t>(most, std::bit_ceil<uint64_t>(extent)));
}

/// What one vector access along `axis` takes, in plain loads. `beside` is an axis of which `width` steps are unrolled.
double accessCost(const Machine& target, const Expr& access, const Expr& axis, int lanes, const Unrolled& beside = {}) {
  if (!access.dependsOn(axis)) return in_loads::kBroadcast;
  const std::optional<int64_t> stride = strideAlong(access, axis);
  const double registers = std::max(1.0, static_cast<double>(lanes) / target.lanes(access.dtype()));
  if (stride == 1) return registers;
  if (!stride) {
    const bool looksUp =
        !access.tensor().isOpen() && typicalCount(access.tensor()) <= loop::lookupEntries(target, access.dtype());
    const double table = static_cast<double>(byteCount(access.tensor())) / target.vectorBytes;
    return looksUp ? in_loads::kLookupPerRegister * std::max(table, 1.0) : in_loads::kGatherPerLane * lanes;
  }
  const bool hasNeighbours = beside.axis.defined() && strideAlong(access, beside.axis) == 1;
  if (hasNeighbours && *stride == beside.count && *stride <= loop::kWidestStride)
    return in_loads::kInterleave * registers;
  if (hasNeighbours && loop::transposes(lanes, beside.count))
    return (in_loads::kTranspose + 2.0 * lanes / beside.count) * registers;
  return std::abs(*stride) <= loop::kWidestStride
             ? in_loads::kShufflePerStride * static_cast<double>(std::abs(*stride)) * registers
             : in_loads::kInsertPerLane * lanes;
}

/// A window that slides along a vector starts it anywhere in a cache line. A load that spans two lines takes two turns.
double shareAcrossLines(const Expr& operand, const Expr& axis, const Reduction& reduction, int lanes) {
  const std::optional<PaddedLoad> read = asPadded(operand);
  if (!read || strideAlong(read->load, axis) != 1) return 0;
  const auto slides = [&](const Expr& tap) { return strideAlong(read->load, tap).value_or(0) % lanes != 0; };
  if (std::ranges::none_of(reduction.axes, slides)) return 0;
  return static_cast<double>((lanes - 1) * byteSize(operand.dtype())) / Machine::kCacheLineBytes;
}

/// The loads outside every reduction.
Exprs outerLoads(const Stage& stage) {
  Exprs loads;
  te::ExprSet seen;
  const std::function<void(const Expr&)> find = [&](const Expr& e) {
    if (!e.hasLoad() || e.op() == Op::Reduce || !seen.insert(e).second) return;
    if (e.op() == Op::Load) loads.push_back(e);
    std::for_each(e.args().begin(), e.args().end(), find);
  };
  for (const Store& store : stage.stores) find(store.value);
  return loads;
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Stage& stage, const Setting& setting)
      : graph_(graph),
        target_(graph.target),
        stage_(stage),
        setting_(setting),
        reductions_(reductionsOf(graph, stage)),
        loads_(outerLoads(stage)) {
    outerCost_ = cost(stage.values()) - static_cast<double>(loads_.size());
    for (const Reduction& reduction : reductions_) outerCost_ -= cost(reduction.whole);
    outerCost_ = std::max(outerCost_, 0.0);
  }

  std::vector<Tiling> run() {
    if (setting_.widening != Widening::Ahead) tryNarrow();
    if (!best_.empty()) return best_;
    best_ = {{.cycles = work(stage_)}};
    for (const Expr& axis : stage_.axes) {
      if (!canVectorize(axis)) continue;
      if (reductions_.empty()) {
        tryElementwise(axis);
        continue;
      }
      tryAcross(axis, {});
      for (const Expr& tap : reductions_[0].axes) {
        if (tap.isOpen() || reductions_.size() > 1) continue;
        if (tap.extent() > kWidestWindow) {
          tryAcross(axis, {tap, kUnrolledTaps});
        } else if (tap.extent() >= kUnrolledTaps) {
          tryAcross(axis, {tap, static_cast<int>(tap.extent())});
        }
      }
    }
    if (!reductions_.empty()) tryAlong();
    return best_;
  }

 private:
  bool isSequential(const Expr& axis) const { return stage_.sequential.defined() && stage_.sequential.same(axis); }

  bool canVectorize(const Expr& axis) const {
    if (isSequential(axis)) return false;
    // A decoder's steps have one row, so vectors across its rows would be almost empty.
    const auto isBroadcast = [&](const Expr& operand) {
      return !operand.dependsOn(axis) && graph_.readsCache(operand);
    };
    if (!reductions_.empty() && axis.isOpen() && std::ranges::any_of(reductions_[0].operands, isBroadcast))
      return false;
    return std::ranges::all_of(stage_.stores, [&](const Store& store) {
      return !(store.guard.defined() && store.guard.dependsOn(axis)) && stepsAllowVectorsAlong(store.value, axis);
    });
  }

  bool isGood(double cycles) const {
    return best_.size() < kMostOptions ? std::isfinite(cycles) : cycles < best_.back().cycles;
  }

  /// The loads and stores outside the reductions, for one vector.
  double outerAccesses(const Expr& axis, int lanes, const Unrolled& beside) const {
    double total = 0;
    for (const Expr& load : loads_) total += accessCost(target_, load, axis, lanes, beside);
    for (const Store& store : stage_.stores) {
      const double each = accessCost(target_, store.target, axis, lanes, beside);
      // A lone strided store cannot be widened as a load can.
      const bool scatters =
          strideAlong(store.target, axis) != 1 && each == accessCost(target_, store.target, axis, lanes);
      total += scatters ? in_loads::kScatterPerLane * lanes : in_loads::kStore * each;
      if (!reductions_.empty() && leavesLinesUnfinished(store.target, axis))
        total += in_loads::kLineAgain * lanes / (scatters ? 1 : beside.count);
    }
    return total;
  }

  /// Whether each lane is stored to a cache line of its own, which leaves L1 before the next tile adds to it.
  bool leavesLinesUnfinished(const Expr& result, const Expr& axis) const {
    const int64_t pitch = strideAlong(result, axis).value_or(0) * byteSize(result.dtype());
    return pitch > Machine::kCacheLineBytes && typicalSteps(axis) > rowsInL1(target_, pitch);
  }

  void tryElementwise(const Expr& axis) {
    int narrowest = 8;
    int widest = 1;
    te::visit(stage_.expressions(), [&](const Expr& e) {
      if (!e.hasLoad() || !e.dependsOn(axis) || (e.op() != Op::Load && !isFloat(e.dtype()) && byteSize(e.dtype()) != 4))
        return;
      widest = std::max(widest, byteSize(e.dtype()));
      if (e.op() == Op::Load) narrowest = std::min(narrowest, byteSize(e.dtype()));
    });
    // Narrow values fill a register only if the wide ones beside them take several, which long expressions cannot
    // spare.
    constexpr double kShortCost = 16;
    constexpr double kMediumCost = 40;
    constexpr double kMostTransposedCost = 200;
    const int mostRegisters = outerCost_ <= kShortCost ? 4 : outerCost_ <= kMediumCost ? 2 : 1;
    const int mostLanes = target_.vectorBytes / std::max(narrowest, widest / mostRegisters);

    std::vector<Unrolled> choices(1);
    // The masked end of an open axis is transposed lane by lane, which for many accesses is far too much code.
    const bool isShort =
        outerCost_ <= kMostTransposedCost && (!axis.isOpen() || loads_.size() + stage_.stores.size() <= 8);
    for (const Expr& other : stage_.axes) {
      if (!other.same(axis) && !isSequential(other) && isShort) choices.push_back({other, 0});
    }
    for (Unrolled beside : choices) {
      const bool interleaves = beside.axis.defined() && beside.axis.size().max() <= loop::kWidestStride;
      const int lanes =
          lanesFor(beside.axis.defined() && !interleaves ? std::min(target_.vectorBytes / widest, 16) : mostLanes,
                   typicalSteps(axis));
      if (beside.axis.defined())
        beside.count = static_cast<int>(std::min<int64_t>(typicalSteps(beside.axis), std::max(lanes, 4)));
      const double accesses = outerAccesses(axis, lanes, beside);
      if (beside.axis.defined() && accesses >= outerAccesses(axis, lanes, {})) continue;
      const double registers = std::max(1.0, static_cast<double>(lanes * widest) / target_.vectorBytes);
      const double each = accesses / target_.loadPorts + outerCost_ * registers / target_.vectorPorts;
      const auto count = static_cast<double>(ceilDiv(typicalSteps(axis), lanes));
      Tiling tiling{.vector = axis, .lanes = lanes, .transposes = beside.axis.defined() && !interleaves};
      if (beside.axis.defined()) tiling.unrolled = {beside};
      // Independent vectors hide latency and the loop's own instructions.
      constexpr double kShortCycles = 10;
      constexpr double kMediumCycles = 24;
      const int wanted = beside.axis.defined() || graph_.isKnown(stage_) ? 1
                         : each < kShortCycles                           ? 4
                         : each < kMediumCycles                          ? 2
                                                                         : 1;
      tiling.vectors = static_cast<int>(std::min<double>(count, std::max(1.0, wanted / registers)));
      const double tail = typicalSteps(axis) % lanes != 0 ? accesses : 0;
      tiling.cycles = points(stage_.axes) / points(axis) * (count * each + tail + 2);
      keepIfGood(best_, std::move(tiling));
    }
  }

  /// Whether an operand is better copied once into the order in which it is read, and what that costs on each call.
  std::optional<double> packingCycles(const Expr& operand, const Expr& axis, const Expr& innermost, double loads,
                                      int lanes) const {
    const double size = points(operand.freeAxes());
    const double source = largestSource(operand);
    const bool isPlain = operand.op() == Op::Load;
    const double reuse = points(stage_.axes) / points(axesUsed(operand, stage_.axes));
    if (graph_.isKnown(stage_)) return std::nullopt;
    if (graph_.isKnown(operand)) {
      constexpr double kCachedElements = 4096;
      const bool jumps =
          isPlain && size > kCachedElements && !operand.dependsOn(axis) && strideAlong(operand, innermost) != 1;
      const bool gains = !isPlain || jumps || (operand.dependsOn(axis) && (loads > 1 || contains(stage_.axes, axis)));
      // A sliding window would be stored once for each position.
      constexpr double kMostGrowth = 40;
      constexpr double kSmallCopy = 65536;
      return gains && size <= std::max(kMostGrowth * source, kSmallCopy) ? std::optional(0.0) : std::nullopt;
    }
    constexpr double kLeastReuse = 4;
    if (graph_.readsCache(operand)) return std::nullopt;  // Each step would copy all of it.
    // The copy would be made whether or not a fallback runs.
    if (stage_.isFallback() || !operand.dependsOn(axis) || size > 2 * source || reuse < kLeastReuse)
      return std::nullopt;
    // Rows that lie far apart miss the cache and its prefetcher even when each is contiguous.
    constexpr int64_t kFarBytes = 512;
    constexpr double kLeastFarReuse = 24;
    const int64_t pitch = isPlain ? strideAlong(operand, innermost).value_or(0) * byteSize(operand.dtype()) : 0;
    const bool isFar = pitch >= kFarBytes &&
                       typicalSteps(innermost) >= std::min(kManyRows, rowsInL1(target_, pitch) + 1) &&
                       reuse >= kLeastFarReuse && contains(stage_.axes, axis);
    if (isPlain && loads <= 1 && !isFar) return std::nullopt;
    constexpr double kCopyCycles = 2;
    constexpr double kRearrangeCycles = 3;
    const double perVector = loads <= 1 ? kCopyCycles : kRearrangeCycles * (2 + cost(operand));
    return size / points(axesUsed(operand, setting_.taskAxes)) / lanes * perVector;
  }

  /// The innermost short axes of the reduction are unrolled whole, unless `taps` says otherwise.
  te::ExprMap<Slide> slidesOver(const Expr& operand, const Reduction& reduction, const Unrolled& taps) const {
    te::ExprMap<Slide> slides;
    const std::optional<PaddedLoad> read = asPadded(operand);
    if (!read) return slides;
    std::vector<Unrolled> windows;
    for (auto tap = reduction.axes.rbegin();
         tap != reduction.axes.rend() && !tap->isOpen() && tap->extent() <= kWidestWindow; ++tap)
      windows.push_back({*tap, static_cast<int>(tap->extent())});
    if (taps.axis.defined()) windows = {taps};
    double unrolled = 1;
    for (const auto& [tap, count] : windows) {
      unrolled *= count;
      const int64_t pitch = strideAlong(read->load, tap).value_or(0);
      for (const Expr& axis : stage_.axes) {
        const int64_t stride = strideAlong(read->load, axis).value_or(0);
        if (pitch <= 0 || stride <= 0 || stride % pitch != 0 || stride / pitch >= count) continue;
        slides[axis] = {static_cast<double>(stride) / static_cast<double>(pitch), static_cast<double>(count), unrolled};
      }
    }
    return slides;
  }

  /// Of a matrix beyond L2 that few rows share. Each step down a strip waits for a line, so wide strips are best.
  bool isReadInStrips(const Expr& operand, const Reduction& reduction) const {
    const std::optional<PaddedLoad> read = reduction.operands.size() > 1 ? asPadded(operand) : std::nullopt;
    if (!read || byteCount(read->load.tensor()) <= target_.l2Bytes) return false;
    const Expr& down = reduction.axes.back();
    return strideAlong(read->load, down).value_or(0) * byteSize(operand.dtype()) > Machine::kCacheLineBytes &&
           typicalSteps(down) >= kManyRows && points(stage_.axes) <= kMostRows * points(axesUsed(operand, stage_.axes));
  }

  TileSum model(const Reduction& reduction, const Expr& axis, int lanes, Tiling& tiling) const {
    const DotStep* step = reduction.step;
    const double operations = std::max(cost(reduction.body) - cost(reduction.operands) + (step ? 0 : 1), 1.0);
    TileSum sum{{},
                points(reduction.axes),
                step ? operations - 1 + step->portTurns / step->axisSteps() : operations,
                step && step->isOneInstruction(target_) ? 1 : 2,
                step,
                static_cast<int>(std::ranges::count_if(reductions_, [&](const Reduction& other) {
                  return std::ranges::equal(other.axes, reduction.axes, te::ExprSame());
                }))};
    // Widening each product at once takes another multiplication, by a register of ones.
    if (reduction.addsHalves) {
      ++sum.spareRegisters;
      ++sum.operations;
    }
    sum.operations += reduction.blockCost * points(reduction.blockAxes) / sum.steps / target_.vectorPorts;
    for (const Expr& operand : reduction.blockOperands) {
      if (graph_.isKnown(operand) && operand.dependsOn(axis)) tiling.packed.push_back(operand);
    }
    for (const Expr& operand : reduction.operands) {
      TileOperand each{operand, 0, cost(operand), operand.dependsOn(axis)};
      for (const Expr& load : te::collect(operand, Op::Load)) {
        each.loads += std::max(accessCost(target_, load, axis, lanes), 1.0);
        each.operations -= isIntrinsic(operand, Intrinsic::Word) ? 2 : 1;
        // Putting each lane in its place takes a port from the arithmetic.
        if (std::abs(strideAlong(load, axis).value_or(0)) > loop::kWidestStride) each.operations += lanes;
      }
      if (axesUsed(operand, reduction.axes).empty()) each = {operand, 0, 0, each.isVector};  // It is loaded ahead.
      if (const std::optional<double> packing =
              packingCycles(operand, axis, reduction.axes.back(), each.loads, lanes)) {
        each = {operand, 1, 0, each.isVector};
        if (!contains(tiling.packed, operand)) {
          tiling.packed.push_back(operand);
          tiling.cycles += *packing;
        }
        if (decoded_ && each.isVector && &reduction == reductions_.data()) {
          each.operations = decoded_->operations * target_.fmaPorts / target_.vectorPorts;
          ++sum.spareRegisters;
        }
      }
      if (!contains(tiling.packed, operand)) {
        each.slides = slidesOver(operand, reduction, tiling.taps);
        if (contains(stage_.axes, axis)) each.loads += shareAcrossLines(operand, axis, reduction, lanes);
        each.isStrip = each.isVector && isReadInStrips(operand, reduction);
      }
      sum.operands.push_back(each);
    }
    return sum;
  }

  /// Each spatial axis but `except`, unrolled to each useful depth; and no axis at all.
  std::vector<Unrolled> rowChoices(const Expr& except, int most) const {
    std::vector<Unrolled> choices(1);
    for (auto axis = stage_.axes.rbegin(); axis != stage_.axes.rend(); ++axis) {
      if ((except.defined() && axis->same(except)) || isSequential(*axis)) continue;
      for (int count = 2; count <= std::min<int64_t>(most, typicalSteps(*axis)); ++count)
        choices.push_back({*axis, count});
    }
    return choices;
  }

  int mostLanes() const { return target_.vectorBytes / byteSize(reductions_[0].whole.dtype()); }

  /// Vectors along the one panel of weights that the stage has.
  void tryNarrow() {
    const Contraction product = *asContraction(graph_, stage_, reductions_[0]);
    if (setting_.widening == Widening::PerTask) return tryAcross(product.column, {});
    decoded_ = findNarrowForm(target_, product.weights, product.column, product.sum.axes);
    tryAcross(product.column, {}, anyOpen(stage_.axes) ? kMostOpenWideningRows : kMostRows);
  }

  /// Vectors across results: each lane has a sum of its own.
  void tryAcross(const Expr& axis, const Unrolled& taps, int mostRows = kMostRows) {
    const auto slides = [&](const Expr& operand) {
      return operand.dependsOn(axis) && !slidesOver(operand, reductions_[0], taps).empty();
    };
    if (taps.axis.defined() && std::ranges::none_of(reductions_[0].operands, slides)) return;
    Tiling base{.vector = axis, .lanes = lanesFor(mostLanes(), typicalSteps(axis)), .taps = taps, .cycles = 0};
    std::vector<TileSum> sums;
    for (const Reduction& reduction : reductions_) sums.push_back(model(reduction, axis, base.lanes, base));
    // Weights that are broadcast one by one are not prefetched, and a copy made on each call crosses between the cores.
    const auto isKnown = [&](const Expr& operand) { return graph_.isKnown(operand); };
    const Exprs& operands = reductions_[0].operands;
    constexpr double kSwappedPenalty = 1.1;
    const bool swapped = std::any_of(operands.begin(), operands.end(), isKnown) &&
                         !std::all_of(base.packed.begin(), base.packed.end(), isKnown);
    const int64_t most = std::min<int64_t>(kMostVectors, ceilDiv(typicalSteps(axis), base.lanes));
    for (const Unrolled& rows : rowChoices(axis, graph_.isKnown(stage_) ? 1 : std::min(setting_.mostRows, mostRows))) {
      const double perResult =
          outerAccesses(axis, base.lanes, rows) / target_.loadPorts + outerCost_ / target_.vectorPorts;
      // Neighbouring vectors may take turns in a step, or share their bytes.
      const bool sharesBytes = decoded_ && decoded_->parts[0].fields > 1;
      const int step =
          most == 1 ? 1 : std::max(sums[0].step != nullptr ? sums[0].step->vectors : 1, sharesBytes ? 2 : 1);
      // A single vector of a panel would read the rows more often than the weights.
      const int least = setting_.widening != Widening::Ahead && most > 1 ? std::max(step, 2) : step;
      for (int vectors = least; vectors <= most; vectors += step) {
        if (taps.axis.defined() && taps.count * rows.count * vectors > kMostUnrolledTerms) break;
        const double cycles =
            base.cycles + tiledCycles(target_, stage_, setting_, sums, {axis, vectors}, base.lanes, rows, perResult) *
                              (swapped ? kSwappedPenalty : 1);
        if (!isGood(cycles)) continue;
        Tiling tiling = base;
        tiling.vectors = vectors;
        tiling.cycles = cycles;
        if (rows.axis.defined()) tiling.unrolled = {rows};
        keepIfGood(best_, std::move(tiling));
      }
    }
  }

  /// Vectors along each reduction: the lanes are folded at its end.
  void tryAlong() {
    Tiling base{.lanes = mostLanes(), .cycles = 0};
    std::vector<TileSum> sums;
    for (const Reduction& reduction : reductions_) {
      if (!te::collect(reduction.whole, Op::Intrinsic).empty() || reduction.body.hasReduce()) return;
      const auto loadsAlong = [&](const Expr& axis) {
        double loads = 0;
        for (const Expr& load : te::collect(reduction.body, Op::Load))
          loads += accessCost(target_, load, axis, base.lanes);
        return loads * static_cast<double>(ceilDiv(typicalSteps(axis), base.lanes)) / points(axis);
      };
      const Expr axis = *std::min_element(reduction.axes.begin(), reduction.axes.end(),
                                          [&](const Expr& a, const Expr& b) { return loadsAlong(a) < loadsAlong(b); });
      for (const Reduction& other : reductions_) {
        if (!std::equal(other.axes.begin(), other.axes.end(), reduction.axes.begin(), reduction.axes.end(),
                        te::ExprSame()) &&
            contains(other.axes, axis)) {
          return;
        }
      }
      if (!contains(base.reducedVectors, axis)) base.reducedVectors.push_back(axis);
      TileSum& sum = sums.emplace_back(model(reduction, axis, base.lanes, base));
      sum.steps *= static_cast<double>(ceilDiv(typicalSteps(axis), base.lanes)) / points(axis);
    }
    const double perResult = kFoldCycles * static_cast<double>(sums.size()) + outerCost_ / 2 +
                             static_cast<double>(loads_.size() + stage_.stores.size());
    const Exprs& operands = reductions_[0].operands;
    const bool readsWeights = std::any_of(operands.begin(), operands.end(), [&](const Expr& operand) {
      return graph_.isKnown(operand) &&
             points(operand.freeAxes()) * byteSize(operand.dtype()) > static_cast<double>(target_.l2Bytes);
    });
    const double termCost = cost(reductions_[0].body);
    constexpr int kMostSide = 4;
    constexpr int kMostAccumulators = 12;
    // Several streams of rows prefetch worse than the one stream of a packed panel.
    constexpr double kWeightStreamsPenalty = 1.6;
    constexpr double kPenaltyPerStream = 0.01;
    for (const Unrolled& a : rowChoices({}, kMostSide)) {
      for (const Unrolled& b : a.axis.defined() ? rowChoices(a.axis, kMostSide) : std::vector<Unrolled>(1)) {
        // A long term hides its own latency, so copies of it would only be more code.
        if (a.axis.defined() && a.count * b.count * termCost > kMostUnrolledTerms) continue;
        for (int ways = 1; ways * a.count * b.count <= kMostAccumulators &&
                           (ways == 1 || 2 * ways * base.lanes <= typicalSteps(base.reducedVectors[0]));
             ways *= 2) {
          const double cycles =
              base.cycles + tiledCycles(target_, stage_, setting_, sums, a, 1, b, perResult + ways - 1, ways) *
                                (readsWeights ? kWeightStreamsPenalty : 1 + kPenaltyPerStream * a.count * b.count);
          if (!isGood(cycles)) continue;
          Tiling tiling = base;
          tiling.vectors = ways;
          tiling.cycles = cycles;
          for (const Unrolled& each : {b, a}) {
            if (each.axis.defined()) tiling.unrolled.push_back(each);
          }
          keepIfGood(best_, std::move(tiling));
        }
      }
    }
  }

  const Graph& graph_;
  const Machine& target_;
  const Stage& stage_;
  const Setting& setting_;
  std::vector<Reduction> reductions_;
  Exprs loads_;
  double outerCost_;
  /// Of the weights, if each tile decodes them.
  std::optional<NarrowForm> decoded_;
  std::vector<Tiling> best_;
};

}  // namespace

std::optional<int64_t> strideAlong(const Expr& access, const Expr& axis) {
  // An open stride counts as at least this, since no access can rely on its being small.
  constexpr int64_t kOpenStride = 16;
  const std::function<std::optional<int64_t>(const Expr&)> strideOf = [&](const Expr& index) -> std::optional<int64_t> {
    int64_t total = 0;
    for (const auto& [atom, coefficient] : te::Linear::of(index).terms) {
      if (!atom.dependsOn(axis)) continue;
      if (atom.op() == Op::Mul && atom.arg(0).same(axis) && atom.arg(1).op() == Op::Extent) {
        total += coefficient * std::max(atom.arg(1).size().typical(), kOpenStride);
        continue;
      }
      const bool clamps =
          (atom.op() == Op::Min || atom.op() == Op::Max) && atom.arg(1).freeAxes().empty() && !atom.arg(1).hasLoad();
      const std::optional<int64_t> stride = atom.op() == Op::Axis ? 1 : clamps ? strideOf(atom.arg(0)) : std::nullopt;
      if (!stride) return std::nullopt;
      total += *stride * coefficient;
    }
    return total;
  };
  return strideOf(access.args().size() == 1 ? access.arg(0) : offsetOf(access).expr());
}

std::vector<Tiling> searchTiles(const Graph& graph, const Stage& stage, const Setting& setting) {
  return Chooser(graph, stage, setting).run();
}

}  // namespace irc::schedule
