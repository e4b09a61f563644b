#include "Attention.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

bool isConstant(const Expr& e, double value) { return e.op() == Op::Const && e.real() == value; }

/// The value that `store` gives to the element that `load` reads. Undefined unless it writes the whole tensor in order.
Expr storedAt(const Stage& stage, const Store& store, const Expr& load) {
  if (!hasAsManyPoints(stage.axes, load.tensor())) return {};
  Exprs axes;
  Exprs steps;
  for (size_t d = 0; d < load.args().size(); ++d) {
    for (const auto& [axis, stride] : te::Linear::of(store.target.arg(d)).terms) {
      if (!contains(stage.axes, axis) || stride <= 0) return {};
      axes.push_back(axis);
      steps.push_back(te::simplify(te::floorMod(te::floorDiv(load.arg(d), stride), maximum(axis.size(), 1))));
    }
  }
  if (axes.size() != stage.axes.size()) return {};
  const Exprs moved = te::substituteAndSimplify({store.target, store.value}, axes, steps);
  return moved[0].same(load) ? moved[1] : Expr();
}

class Matcher {
 public:
  explicit Matcher(const Site& site) : site_(site) {}

  std::optional<Attention> match(const Expr& whole, const Expr& weights, const Expr& value) {
    found_.whole = whole;
    found_.key = whole.reducedAxes()[0];
    found_.value = value;
    if (!matchWeights(weights) || !matchProduct() || !assignAxes()) return std::nullopt;
    listReaders();
    for (const size_t position : absorbed_) {
      if (!isPrivate(position) || isStillRead(position)) return std::nullopt;
    }
    absorbCopies();
    found_.absorbed.assign(absorbed_.begin(), absorbed_.end());
    return found_;
  }

 private:
  struct Definition {
    size_t position;
    Expr value;
  };

  std::optional<Definition> definitionOf(const Expr& load) const {
    if (load.op() != Op::Load || site_.graph[load.tensor()].role != Role::Temporary) return std::nullopt;
    for (size_t position = site_.before.size(); position-- > 0;) {
      const Stage& stage = site_.before[position];
      for (const Store& store : stage.stores) {
        if (store.tensor() != load.tensor()) continue;
        const Expr value = stage.isRigid() || store.guard.defined() ? Expr() : storedAt(stage, store, load);
        return value.defined() ? std::optional(Definition{position, value}) : std::nullopt;
      }
    }
    return std::nullopt;
  }

  /// Looks through a load to the value that was stored.
  Expr resolved(Expr e) {
    while (const std::optional<Definition> definition = definitionOf(e)) {
      absorbed_.insert(definition->position);
      e = definition->value;
    }
    return e;
  }

  /// Whether `e` combines `term` over all keys.
  bool reduces(const Expr& e, Op combiner, const Expr& term) {
    const Expr whole = resolved(e);
    if (whole.op() != Op::Reduce || whole.combiner() != combiner || whole.reducedAxes().size() != 1) return false;
    const Expr& axis = whole.reducedAxes()[0];
    return axis.size() == found_.key.size() &&
           te::substituteAndSimplify({whole.arg(0)}, {axis}, {found_.key})[0].same(term);
  }

  /// A softmax, or `where(blind, 0, softmax)`.
  bool matchWeights(const Expr& stored) {
    const Expr weights = resolved(stored);
    if (weights.op() != Op::Select) return matchSoftmax(weights);
    const Expr& condition = weights.arg(0);
    const bool zeroesFirst = isConstant(weights.arg(1), 0);
    if (!zeroesFirst && !isConstant(weights.arg(2), 0)) return false;
    const Expr& softmax = weights.arg(zeroesFirst ? 2 : 1);
    if (condition.dependsOn(found_.key)) {
      found_.zeroesNaNs = zeroesFirst && resolved(condition).same(te::ne(softmax, softmax));
      if (!found_.zeroesNaNs) return false;
    } else {
      found_.isBlind = zeroesFirst ? condition : !condition;
    }
    return matchSoftmax(resolved(softmax));
  }

  /// `power / sum(power)` or `power * (1 / sum(power))`.
  bool matchSoftmax(const Expr& e) {
    if (e.op() == Op::Div) return reduces(e.arg(1), Op::Add, e.arg(0)) && matchPower(e.arg(0));
    if (e.op() != Op::Mul) return false;
    const size_t side = e.arg(0).dependsOn(found_.key) ? 0 : 1;
    const Expr inverse = resolved(e.arg(1 - side));
    return inverse.op() == Op::Div && isConstant(inverse.arg(0), 1) && reduces(inverse.arg(1), Op::Add, e.arg(side)) &&
           matchPower(e.arg(side));
  }

  /// `exp(score - max(score))`, whose exponent may be spelled as never positive.
  bool matchPower(const Expr& stored) {
    const Expr power = resolved(stored);
    if (power.op() != Op::Exp) return false;
    Expr shifted = resolved(power.arg(0));
    if (shifted.op() == Op::Neg && shifted.arg(0).op() == Op::Abs) shifted = resolved(shifted.arg(0).arg(0));
    if (shifted.op() != Op::Sub || !reduces(shifted.arg(1), Op::Max, shifted.arg(0))) return false;
    found_.score = shifted.arg(0);
    return true;
  }

  /// Looks through the loads of `e` that are as large as the scores, until one of them holds a reduction.
  Expr withProduct(const Expr& e, int stagesLeft) {
    if (e.hasReduce() || stagesLeft == 0) return e;
    for (const Expr& load : te::collect(e, Op::Load)) {
      const bool isFull = load.freeAxes().size() == found_.score.freeAxes().size();
      const std::optional<Definition> definition = isFull ? definitionOf(load) : std::nullopt;
      if (!definition) continue;
      if (const Expr value = withProduct(definition->value, stagesLeft - 1); value.hasReduce()) {
        absorbed_.insert(definition->position);
        return te::substitute(e, {{load, value}});
      }
    }
    return e;
  }

  bool matchProduct() {
    // The product, and a scale, a bias and a mask that were not fused with it.
    constexpr int kMostStages = 4;
    found_.score = withProduct(found_.score, kMostStages);
    const Exprs sums = te::collect(found_.score, Op::Reduce);
    if (sums.size() != 1 || sums[0].combiner() != Op::Add || sums[0].dtype() != DType::F32) return false;
    const Expr& term = sums[0].arg(0);
    if (term.op() != Op::Mul) return false;
    const size_t side = term.arg(0).dependsOn(found_.key) ? 0 : 1;
    found_.product = sums[0];
    found_.depth.assign(sums[0].reducedAxes().begin(), sums[0].reducedAxes().end());
    found_.keyTerm = term.arg(side);
    found_.query = term.arg(1 - side);
    return found_.keyTerm.dependsOn(found_.key) && !found_.query.dependsOn(found_.key) && !found_.value.hasReduce();
  }

  bool assignAxes() {
    for (const Expr& axis : site_.stage.axes) {
      const bool isRow =
          found_.query.dependsOn(axis) && !found_.keyTerm.dependsOn(axis) && !found_.value.dependsOn(axis);
      if (isRow && (!found_.row.defined() || points(axis) > points(found_.row))) found_.row = axis;
    }
    if (!found_.row.defined()) return false;
    for (const Expr& axis : site_.stage.axes) {
      if (!axis.same(found_.row)) (found_.score.dependsOn(axis) ? found_.batches : found_.columns).push_back(axis);
    }
    return true;
  }

  void listReaders() {
    const auto add = [&](const Stage& stage, size_t position) {
      for (const te::Tensor& tensor : stage.reads()) readers_[tensor.id()].push_back(position);
    };
    for (size_t position = 0; position < site_.before.size(); ++position) add(site_.before[position], position);
    // The site's stage is one of the graph's, and those after it are still there.
    for (const Stage* later = &site_.graph.stages.back(); later != &site_.stage; --later) add(*later, SIZE_MAX);
  }

  /// Whether only the attention's stages read what that stage writes.
  bool isPrivate(size_t position) {
    return std::ranges::all_of(site_.before[position].writes(), [&](const te::Tensor& tensor) {
      return site_.graph[tensor].role == Role::Temporary &&
             std::ranges::all_of(readers_[tensor.id()], [&](size_t reader) { return absorbed_.contains(reader); });
    });
  }

  /// Whether the attention as it has been found reads what that stage writes.
  bool isStillRead(size_t position) const {
    Exprs parts{found_.score, found_.value};
    if (found_.isBlind.defined()) parts.push_back(found_.isBlind);
    for (const Expr& e : site_.stage.expressions())
      parts.push_back(te::substitute(e, {{found_.whole, te::constant(DType::F32, 0)}}));
    const std::vector<te::Tensor> written = site_.before[position].writes();
    return std::ranges::any_of(te::collect(parts, Op::Load), [&](const Expr& load) {
      return std::ranges::find(written, load.tensor()) != written.end();
    });
  }

  static bool isCheapCopy(const Expr& value) {
    // A load, and a cast and a scale or a select.
    constexpr double kMostCost = 3;
    const auto isAffine = [](const Expr& load) {
      return isInside(load) && std::ranges::all_of(offsetOf(load).terms, [](const te::Linear::Term& term) {
               return term.atom.op() == Op::Axis;
             });
    };
    return !value.hasReduce() && cost(value) <= kMostCost &&
           std::ranges::all_of(te::collect(value, Op::Load), isAffine);
  }

  /// The kernel copies its operands block by block, so a stage that only scales or transposes one is not needed.
  void absorbCopies() {
    std::set<size_t> copies;
    Exprs loads;
    Exprs values;
    for (const Expr& load : te::collect(Exprs{found_.score, found_.value}, Op::Load)) {
      const std::optional<Definition> definition = definitionOf(load);
      if (!definition || !isCheapCopy(definition->value) || !isPrivate(definition->position)) continue;
      copies.insert(definition->position);
      loads.push_back(load);
      values.push_back(definition->value);
    }
    for (Expr* e : {&found_.query, &found_.keyTerm, &found_.product, &found_.score, &found_.value})
      *e = te::substitute(*e, loads, values);
    for (const size_t position : copies) {
      if (!isStillRead(position)) absorbed_.insert(position);
    }
  }

  const Site& site_;
  Attention found_;
  std::set<size_t> absorbed_;
  /// By tensor: positions in `Site::before`, or one beyond it for a stage after the site's.
  std::unordered_map<uint64_t, std::vector<size_t>> readers_;
};

}  // namespace

std::optional<Attention> findAttention(const Site& site, const Contraction& last) {
  const Expr& whole = last.sum.whole;
  const bool isGuarded =
      std::ranges::any_of(site.stage.stores, [](const Store& store) { return store.guard.defined(); });
  if (isGuarded || whole.dtype() != DType::F32 || last.sum.axes.size() != 1 || whole.arg(0).op() != Op::Mul)
    return std::nullopt;
  if (std::optional<Attention> found = Matcher(site).match(whole, last.data, last.weights)) return found;
  return Matcher(site).match(whole, last.weights, last.data);
}

}  // namespace irc::schedule
