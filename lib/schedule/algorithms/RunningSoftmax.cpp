#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "Algorithm.h"
#include "AttentionMask.h"
#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "schedule/cost/Threads.h"
#include "schedule/search/Blocks.h"
#include "te/Simplify.h"
#include "te/Summation.h"
#include "te/Walk.h"

/// Attention over many keys, without ever holding a whole row of scores.
///
///   for (row, key)     score = f(sum(d) query[row, d] * keys[key, d])
///   for (row, key)     weight = exp(score - max(key) score) / sum(key) exp(...)
///   for (row, column)  out = sum(key) weight * values[key, column]
///
/// becomes
///
///   parallel (block of rows)
///     peak = lowest, total = 0, result = 0
///     for (block of keys) unless the mask rules it out
///       score = f(...)
///       fade = exp(peak - max(peak, max(key) score)), peak = max(peak, max(key) score)
///       score = exp(score - peak)
///       total = total * fade + sum(key) score
///       result = result * fade + sum(key) score * values[key, column]
///     out = result / total
///
/// Vectors run across the rows, which lie in panels of one register tile. So no reduction folds lanes, and keys and
/// values are only ever broadcast.
namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The rows of a register tile: two vectors of 16 registers, or four of 32.
int64_t panelRows(const Machine& machine) { return int64_t{machine.lanes(DType::F32)} * (machine.vectorRegisters / 8); }

struct Blocks {
  int64_t panels;
  int64_t keys;
  /// Of the whole launch.
  double cycles;
};

/// Of so many scores and their share of the results, with the operands in cache.
double arithmeticCycles(const Machine& machine, const Attention& attention, double scores) {
  // For each score: its scale, maximum, exponential and sum.
  constexpr double kSoftmaxOperations = 24;
  return fmaCycles(machine, scores * (points(attention.depth) + points(attention.columns))) +
         vectorCycles(machine, scores * kSoftmaxOperations);
}

/// `skips` says that a mask may rule some blocks out.
double taskCycles(const Machine& machine, const Attention& attention, double rows, double keys, bool skips) {
  // To load, fade and store a running sum.
  constexpr double kUpdateOperations = 6;
  const double features = points(attention.depth) + points(attention.columns);
  const double copied = keys * features * sizeof(float);
  const double held = copied + rows * (features + keys * (skips ? 2 : 1)) * sizeof(float);
  if (held > kMostScratchBytes) return INFINITY;
  // Only one product's operands need to fit L2 at a time: its arithmetic hides their one trip from further away.
  const double wider = std::max(points(attention.depth), points(attention.columns));
  const double live = held - (rows + keys) * (features - wider) * sizeof(float);
  const double block = arithmeticCycles(machine, attention, rows * keys) +
                       vectorCycles(machine, rows * points(attention.columns) * kUpdateOperations) +
                       copied / machine.l3BytesPerCycle + scratchCycles(machine, live);
  const auto length = static_cast<double>(attention.key.extent());
  // Taken for a causal mask: half of the keys, and the blocks that the diagonal crosses.
  return block * (skips ? (length + rows + keys) / 2 / keys : std::ceil(length / keys));
}

/// Of the direct form, once a head's keys and values do not fit L2.
double directCycles(const Machine& machine, const Attention& attention) {
  // Fitted on Zen 3: for each score, its division by the total and its trips through the caches.
  constexpr double kExtraOperations = 48;
  // Scores that outgrow scratch memory go out to memory and back, three times.
  constexpr double kSpilledSlowdown = 2;
  const double perHead = points(Exprs{attention.row, attention.key});
  const double scores = points(attention.batches) * perHead;
  const double cycles = arithmeticCycles(machine, attention, scores) + vectorCycles(machine, scores * kExtraOperations);
  return cycles * (perHead * sizeof(float) > kMostScratchBytes ? kSpilledSlowdown : 1) / machine.threads +
         launchCycles(machine, true);
}

std::vector<Blocks> searchAttentionBlocks(const Machine& machine, const Attention& attention, bool skips) {
  constexpr int64_t kFewestKeys = 32;
  const int64_t width = panelRows(machine);
  const int64_t length = attention.key.extent();
  const Shape shape{elementCount(typicalShape(attention.batches)), ceilDiv(attention.row.extent(), width)};
  std::vector<Blocks> best;
  for (int64_t most = te::kSumBlock; most >= kFewestKeys; most /= 2) {
    if (most >= length) continue;
    const int64_t keys = ceilDiv(length, ceilDiv(length, most));
    const auto cycles = [&](const Shape& block, double) {
      const int64_t rows = block[1] * width;
      if (block[0] > 1 || rows > attention.row.extent()) return kInfinity;
      return taskCycles(machine, attention, static_cast<double>(rows), static_cast<double>(keys), skips);
    };
    const std::vector<Blocking> blockings = searchBlocks(machine, {shape, cycles});
    for (size_t i = 0; i < std::min<size_t>(blockings.size(), 2); ++i)
      keepIfGood(best, {blockings[i].blockOf(shape)[1], keys, blockings[i].cycles});
  }
  return best;
}

Expr magnitude(const Expr& e) { return te::apply(Op::Abs, e); }

/// exp(score - peak). Spelling out that the exponent is not positive gets a shorter exp.
Expr powerBelow(const Expr& peak, const Expr& score) { return te::apply(Op::Exp, -magnitude(score - peak)); }

class KernelBuilder {
 public:
  KernelBuilder(Site& site, const Attention& attention, const std::optional<AttentionMask>& mask, const Blocks& blocks)
      : site_(site),
        attention_(attention),
        mask_(mask),
        panel_(te::axis("panel", blocks.panels)),
        lane_(te::axis("row", panelRows(site.graph.target))),
        step_(te::axis("key", blocks.keys)),
        rows_(attention.row, blocks.panels * lane_.extent(), "row_block"),
        keys_(attention.key, blocks.keys, "key_block"),
        tables_(site, attention, rows_, keys_),
        inBlock_{{attention.row, rows_.start + panel_ * lane_.extent() + lane_}, {attention.key, keys_.start + step_}},
        kernel_{joined(attention.batches, {rows_.block}), {}} {}

  Kernel build() {
    // What depends on neither block comes first, so that a thread keeps it for its next block of rows.
    const Expr valuePeak = keep("value_peaks", attention_.columns, largest(attention_.value, {attention_.key}));
    const Expr keyPeak = mask_ ? addKeyPeak(valuePeak) : Expr();
    const Expr query = keep("queries", across(attention_.depth), local(attention_.query));
    Expr isNeeded;
    if (mask_) {
      const Expr bound = keep("largest_product", {}, largest(query, across(attention_.depth)) * keyPeak);
      isNeeded = te::simplify(!tables_.isRuledOut(*mask_, bound));
    }

    const Expr zero = te::constant(keys_.block.extent() > te::kMostNarrowBlocks ? DType::F64 : DType::F32, 0);
    // A finite start gives the scores of minus infinity a weight of 0 until the first visible key comes.
    const Expr peak = keep("peaks", across({}), te::lowest(DType::F32));
    const Expr total = keep("totals", across({}), zero);
    const Expr result = keep("results", across(attention_.columns), zero);

    const size_t begin = kernel_.stages.size();
    addKeyBlock(addScores(query), attention_.value * headroom(valuePeak), peak, total, result);
    kernel_.innerLoop = {keys_.block, begin, kernel_.stages.size(), isNeeded};
    addOutput(total, result, valuePeak);
    return std::move(kernel_);
  }

 private:
  Expr local(const Expr& e) const { return te::substitute(e, inBlock_); }

  /// The axes of a tensor that holds `inner` for each row of the block.
  Exprs across(const Exprs& inner) const { return joined(joined({panel_}, inner), {lane_}); }

  static Expr largest(const Expr& e, const Exprs& axes) { return te::reduce(Op::Max, axes, magnitude(e)); }

  Expr scratch(const char* name, const Exprs& axes, DType dtype) {
    return site_.graph.add(name, dtype, extents(axes), {.role = Role::Scratch})(axes);
  }

  void add(Exprs axes, std::vector<Store> stores) {
    addStage(kernel_.stages, site_.stage, std::move(axes), std::move(stores));
  }

  /// Stores `value` in scratch memory, and gives the load of it.
  Expr keep(const char* name, const Exprs& axes, const Expr& value) {
    Expr element = scratch(name, axes, value.dtype());
    add(axes, {{element, value}});
    return element;
  }

  /// Times the largest query, this bounds the products. It is NaN if a value is not finite, since the direct form
  /// then gives NaN even where the weight is zero.
  Expr addKeyPeak(const Expr& valuePeak) {
    const Expr keyPeak = largest(attention_.keyTerm, joined({attention_.key}, attention_.depth));
    return keep("key_peak", {}, keyPeak * points(attention_.depth) + largest(valuePeak, attention_.columns) * 0);
  }

  /// The weights are divided by their total only at the end. This power of two keeps huge values from overflowing.
  Expr headroom(const Expr& valuePeak) const {
    const double shrink = 0.5 / static_cast<double>(std::bit_ceil<uint64_t>(attention_.key.extent()));
    return te::select(valuePeak > std::numeric_limits<float>::max() * shrink, te::like(valuePeak, shrink),
                      te::like(valuePeak, 1.0));
  }

  /// `e`, or `fill` for the keys that the last block has in common with the one before it.
  Expr unlessRepeated(const Expr& e, double fill) const {
    return te::select(keys_.start + step_ < keys_.block * keys_.size, te::like(e, fill), e);
  }

  /// A mask lies along the keys in memory, so each part of `e` that reads one is first transposed into panels.
  Expr withMasksInPanels(const Expr& e) {
    const auto spansScores = [&](const Expr& load) {
      return load.dependsOn(attention_.row) && load.dependsOn(attention_.key);
    };
    if (e.op() == Op::Reduce || std::ranges::none_of(te::collect(e, Op::Load), spansScores)) return e;
    if (!e.hasReduce()) return keep("mask", across({step_}), local(mask_ ? tables_.readOnceIfUniform(e) : e));
    Exprs args;
    for (const Expr& arg : e.args()) args.push_back(withMasksInPanels(arg));
    return e.with(std::move(args));
  }

  Expr addScores(const Expr& query) {
    const Expr score = withMasksInPanels(attention_.score);
    // A tile of keys serves all the panels while it is in L1, so a copy pays only if it saves arithmetic.
    Expr key = local(attention_.keyTerm);
    if (key.op() != Op::Load) key = keep("keys", joined({step_}, attention_.depth), key);
    const Expr packed = te::substitute(score, {{attention_.product, te::sum(attention_.depth, key * query)}});
    return keep("scores", across({step_}), unlessRepeated(local(packed), -kInfinity));
  }

  void addKeyBlock(const Expr& score, const Expr& value, const Expr& peak, const Expr& total, const Expr& result) {
    const Expr newPeak = te::maximum(peak, te::reduce(Op::Max, {step_}, score));
    const Expr fade = scratch("fades", across({}), DType::F32);
    add(across({}), {{fade, powerBelow(newPeak, peak)}, {peak, newPeak}});
    add(across({step_}), {{score, powerBelow(peak, score)}});
    const auto accumulate = [&](const Exprs& axes, const Expr& sum, const Expr& term) {
      add(axes, {{sum, sum * te::cast(sum.dtype(), fade) + te::cast(sum.dtype(), te::sum({step_}, term))}});
    };
    accumulate(across({}), total, score);
    const Expr copied = keep("values", joined({step_}, attention_.columns), unlessRepeated(local(value), 0));
    accumulate(across(attention_.columns), result, copied * score);
  }

  /// A row whose scores are all minus infinity has a total of 0, and so gives NaN as the direct form does.
  void addOutput(const Expr& total, const Expr& result, const Expr& valuePeak) {
    Expr output = te::cast(DType::F32, result / total) / headroom(valuePeak);
    const Expr isBlind = attention_.zeroesNaNs ? !(total > 0) : attention_.isBlind;
    if (isBlind.defined()) output = te::select(isBlind, valuePeak * 0, output);
    Stage last = site_.stage;
    last.update([&](const Expr& e) { return local(te::substitute(e, {{attention_.whole, output}})); });
    add(joined({panel_, lane_}, attention_.columns), last.stores);
  }

  Site& site_;
  const Attention& attention_;
  const std::optional<AttentionMask>& mask_;
  /// Within a block: the panel of rows, the row within that, and the key.
  Expr panel_;
  Expr lane_;
  Expr step_;
  BlockedAxis rows_;
  BlockedAxis keys_;
  MaskTables tables_;
  te::ExprMap<Expr> inBlock_;
  Kernel kernel_;
};

bool apply(Site& site, const Attention& attention, const std::optional<AttentionMask>& mask, const Blocks& blocks) {
  Stage all;
  for (const size_t position : attention.absorbed) all.addOrigins(site.before[position].origins);
  all.addOrigins(site.stage.origins);
  site.stage.origins = std::move(all.origins);
  for (auto position = attention.absorbed.rbegin(); position != attention.absorbed.rend(); ++position)
    site.before.erase(site.before.begin() + static_cast<ptrdiff_t>(*position));
  site.stage = site.formed->setAside(site.graph, KernelBuilder(site, attention, mask, blocks).build());
  return true;
}

std::vector<Variant> enumerate(const Site& site) {
  const Machine& machine = site.graph.target;
  const std::vector<Reduction> sums = reductionsOf(site.graph, site.stage);
  const std::optional<Contraction> last = sums.empty() ? std::nullopt : asContraction(site.graph, site.stage, sums[0]);
  if (!last || site.graph.isKnown(last->weights)) return {};
  // The direct form is as fast while the keys, the values and a few rows of scores fit L2. The keys are taken to be as
  // wide as the values, so that short attention takes no time to match.
  constexpr double kFewRows = 16;
  const double bytesPerKey = (2 * points(last->column) + kFewRows) * sizeof(float);
  if (points(sums[0].axes) * bytesPerKey <= l2Room(machine)) return {};
  const std::optional<Attention> attention = findAttention(site, *last);
  if (!attention || anyOpen(joined({attention->row, attention->key}, attention->columns))) return {};

  const std::optional<AttentionMask> mask = findMask(site.graph, *attention);
  std::vector<Variant> variants;
  for (const Blocks& blocks : searchAttentionBlocks(machine, *attention, mask.has_value())) {
    const std::string size = fmt::format("{} rows and {} keys", blocks.panels * panelRows(machine), blocks.keys);
    variants.push_back({"running softmax of " + size, blocks.cycles / directCycles(machine, *attention),
                        [=](Site& each) { return apply(each, *attention, mask, blocks); },
                        fmt::format("uses a running softmax over blocks of {}{}", size,
                                    mask ? ", and skips those that the mask rules out" : "")});
  }
  return variants;
}

}  // namespace

const Algorithm kRunningSoftmax{Algorithm::Phase::BeforeLayouts, enumerate, nullptr, nullptr};

}  // namespace irc::schedule
