#include "NarrowStorage.h"

#include <algorithm>
#include <numeric>

#include "NarrowForm.h"
#include "irc/loop/Schedule.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// A core reads 15 to 35% faster from four places in memory than from one, since its prefetchers work page by page.
constexpr int64_t kMostStreams = 4;

class NarrowStorage {
 public:
  NarrowStorage(Graph& graph, const Kernel& kernel, LoopChoice& choice, std::vector<Stage>& packs)
      : graph_(graph),
        choice_(choice),
        stage_(choice.stage),
        packs_(packs),
        panel_(kernel.axes.back()),
        column_(choice.tiling.vector),
        lanes_(choice.tiling.lanes) {}

  void run() {
    const std::vector<Reduction> sums = reductionsOf(graph_, stage_);
    int64_t block = 1;
    for (const Reduction& sum : sums) {
      for (const Expr& operand : joined(sum.operands, sum.blockOperands)) {
        if (!isInPanel(operand, sum) || contains(operands_, operand)) continue;
        const NarrowForm form =
            findNarrowForm(graph_.target, operand, column_, sum.axes).value_or(wholeForm(operand, sum.axes));
        const bool isPerBlock = contains(sum.blockOperands, operand);
        const bool isMain = &sum == sums.data() && !isPerBlock;
        Expr value = store(form, isMain);
        if (choice_.widening == Widening::PerTask && (isMain || (!isPerBlock && form.operations > 0))) {
          value = widenIntoScratch(form, value);
        } else if (isMain) {
          block = blockOf(form);
        }
        operands_.push_back(operand);
        loads_.push_back(te::substitute(value, {{form.term, form.position}}));
      }
    }
    std::erase_if(choice_.tiling.packed, [&](const Expr& operand) { return contains(operands_, operand); });
    stage_.substitute(operands_, loads_);
    if (sums[0].axes.size() == 1 && block > 1) divideTerms(sums[0].axes[0], block);
  }

 private:
  /// Whether `operand` is a constant for each column and term, and the same for all rows.
  bool isInPanel(const Expr& operand, const Reduction& sum) const {
    const Exprs own = joined({panel_, column_}, sum.axes);
    return graph_.isKnown(operand) && operand.dependsOn(column_) && !anyOpen(sum.axes) &&
           axesUsed(operand, own).size() == operand.freeAxes().size();
  }

  /// The terms that share all parts but the first, if such blocks fill the sum; otherwise 1.
  static int64_t blockOf(const NarrowForm& form) {
    int64_t block = form.term.extent();
    for (const NarrowPart& part : form.parts) block = part.period > 1 ? std::gcd(block, part.period) : block;
    return block == form.term.extent() || block % kMostStreams != 0 ? 1 : block;
  }

  /// With a loop over the blocks, what a block shares is loaded once.
  void divideTerms(const Expr& term, int64_t block) {
    const Exprs axes{te::axis("block", term.extent() / block), te::axis(term.name(), block)};
    replaceAxes(stage_, {term}, axes, {axes[0] * block + axes[1]});
  }

  /// Gives the operand, decoded from its stored parts.
  Expr store(const NarrowForm& form, bool isMain) {
    te::ExprMap<Expr> decoded;
    for (const NarrowPart& part : form.parts) {
      const bool isLargest = isMain && &part == form.parts.data();
      const te::Tensor stored = storePart(form, part, isLargest);
      const Expr vector = te::floorDiv(column_, lanes_);
      const Expr step = te::floorDiv(form.term, part.period);
      const int64_t streams = stored.shape()[0];
      const Exprs place{te::floorMod(step, streams), panel_, te::floorDiv(step, streams),
                        te::floorDiv(vector, part.fields) * lanes_ + te::floorMod(column_, lanes_)};
      const Expr element = flatLoad(stored, place);
      decoded.emplace(part.value, part.decode(element, te::floorMod(vector, part.fields)));
      if (isLargest) choice_.narrowPanel = te::substituteAndSimplify({element}, {form.term, column_}, {0, 0})[0];
    }
    return te::substitute(form.operand, decoded);
  }

  te::Tensor storePart(const NarrowForm& form, const NarrowPart& part, bool isLargest) {
    const int64_t width = column_.extent();
    const Expr panel = te::axis("panel", panel_.size());
    const int64_t steps = ceilDiv(form.term.extent(), part.period);
    const Expr stream = te::axis("stream", isLargest ? std::gcd(steps, kMostStreams) : 1);
    const Expr turn = te::axis("turn", steps / stream.extent());
    const Expr step = turn * stream.extent() + stream;
    const Expr slot = te::axis("slot", ceilDiv(width, int64_t{lanes_} * part.fields) * lanes_);
    Exprs codes;
    for (int field = 0; field < part.fields; ++field) {
      const Expr column = (te::floorDiv(slot, lanes_) * part.fields + field) * lanes_ + te::floorMod(slot, lanes_);
      codes.push_back(te::substitute(part.code, Exprs{panel_, form.term, column_},
                                     Exprs{panel, step * part.period, te::minimum(column, width - 1)}));
    }
    return graph_.materialise("narrow", {stream, panel, turn, slot}, part.encode(codes), stage_, packs_).tensor();
  }

  Expr flatLoad(const te::Tensor& tensor, const Exprs& indices) {
    return te::simplify(graph_.flatView(tensor)({te::flatten(indices, tensor.extents())}));
  }

  /// Gives the load of the widened panel, which lies in the order in which the tiles read it.
  Expr widenIntoScratch(const NarrowForm& form, const Expr& decoded) {
    const int64_t width = choice_.tiling.count(column_);
    const te::Tensor scratch =
        graph_.add("widened", decoded.dtype(), {ceilDiv(column_.extent(), width), form.term.size(), width},
                   {.role = Role::Scratch});
    Expr load = flatLoad(scratch, {te::floorDiv(column_, width), form.term, te::floorMod(column_, width)});

    const int64_t streams = std::gcd(form.term.extent(), kMostStreams);
    const int64_t block = std::max(blockOf(form), streams);
    const Exprs axes = te::axes("w", {form.term.extent() / block, block, column_.size()});
    const Exprs store =
        te::substituteAndSimplify({load, decoded}, {form.term, column_}, {axes[0] * block + axes[1], axes[2]});
    addStage(packs_, stage_, axes, {{store[0], store[1]}});
    // Unrolled, each term has a constant stream and each vector a constant shift.
    const auto schedule = [lanes = lanes_, streams](loop::StageSchedule& loops) {
      const auto [vectors, within] = loops.split(loops.axis(2), lanes);
      loops.unroll(loops.split(loops.axis(1), streams).second).unroll(vectors).vectorize(within);
    };
    packs_.back().own = std::make_shared<const OwnSchedule>(OwnSchedule{schedule, {}, {}, axes, {}});
    return load;
  }

  Graph& graph_;
  LoopChoice& choice_;
  Stage& stage_;
  std::vector<Stage>& packs_;
  Expr panel_;
  Expr column_;
  int lanes_;
  /// What has been stored, and what stands for each.
  Exprs operands_;
  Exprs loads_;
};

}  // namespace

void storeNarrowWeights(Graph& graph, const Kernel& kernel, LoopChoice& choice, std::vector<Stage>& packs) {
  // Without vectors along the columns, the weights are packed like any others.
  if (choice.tiling.vector.defined()) NarrowStorage(graph, kernel, choice, packs).run();
}

}  // namespace irc::schedule
