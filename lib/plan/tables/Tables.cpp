#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/Steps.h"
#include "stage/Work.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Sorting takes the square of this many steps.
constexpr int64_t kMostThresholds = 1023;
/// Each step of a search in thresholds that differ between channels is a gather, so up to here they are all compared.
constexpr int64_t kMostComparedThresholds = 15;

/// `unit` times how many of the thresholds along `axis` compare as `order` with `value`.
struct Count {
  Expr axis;
  Expr threshold;
  Op order;
  Expr value;
  Expr unit;

  /// The other axes of the thresholds.
  Exprs channels() const {
    Exprs axes(threshold.freeAxes().begin(), threshold.freeAxes().end());
    std::erase_if(axes, [&](const Expr& each) { return each.same(axis); });
    return axes;
  }
};

std::optional<Count> asCount(const Expr& e) {
  if (e.op() != Op::Reduce || e.combiner() != Op::Add || e.reducedAxes().size() != 1) return std::nullopt;
  const Expr& axis = e.reducedAxes()[0];
  const Expr& body = e.arg(0);
  Expr unit = te::integer(e.dtype(), 1);
  if (body.op() == Op::Select) {
    unit = body.arg(1);
    const bool plain = unit.op() == Op::Const && std::isfinite(unit.real());
    if (!plain || !body.arg(2).same(te::integer(e.dtype(), 0))) return std::nullopt;
  } else if (body.op() != Op::Cast) {
    return std::nullopt;
  }
  Expr test = body.arg(0);
  while (test.op() == Op::Cast) test = Expr(test.arg(0));
  if ((test.op() != Op::Lt && test.op() != Op::Le) || axis.isOpen() || axis.extent() > kMostThresholds)
    return std::nullopt;
  const size_t side = test.arg(0).dependsOn(axis) ? 0 : 1;
  const Expr& threshold = test.arg(side);
  const Expr& value = test.arg(1 - side);
  if (anyOpen(threshold.freeAxes()) || !threshold.dependsOn(axis) || value.dependsOn(axis)) return std::nullopt;
  if (value.dtype() != DType::F32) return std::nullopt;
  return side == 0 ? Count{axis, threshold, test.op(), value, unit} : Count{axis, -threshold, test.op(), -value, unit};
}

/// The thresholds as a search tree: level l starts at 2^l. They are sorted here, so any order gives the right count.
/// Those that are NaN or missing stand last, as NaN, which no value passes.
te::Tensor searchTree(Graph& graph, const Count& count, int levels, const Stage& user, std::vector<Stage>& before) {
  const Exprs channels = count.channels();
  const auto store = [&](const char* name, const Expr& axis, const Expr& value) {
    return graph.materialise(name, joined({axis}, channels), value, user, before).tensor();
  };
  const te::Tensor thresholds = store("thresholds", count.axis, count.threshold);
  const auto given = [&](const Expr& number) { return thresholds(joined({number}, channels)); };
  const Expr i = te::axis("i", count.axis.extent());
  const Expr k = te::axis("k", count.axis.extent());
  const te::Tensor ranks = store("ranks", i, te::sum({k}, te::cast(DType::I32, given(k) <= given(i))));

  Tensor places(DType::I32, {int64_t{1} << levels});
  for (unsigned node = 1; node < 1U << levels; ++node) {
    const int level = std::bit_width(node) - 1;
    places.elements<int32_t>()[node] = static_cast<int32_t>(((2 * node + 1) << (levels - 1 - level)) - (1U << levels));
  }
  const Expr node = te::axis("node", places.size());
  const Expr reaches = ranks(joined({k}, channels)) >= graph.addConstant("places", places)({node});
  const Expr least = te::reduce(Op::Min, {k}, te::select(reaches, given(k), te::constant(DType::F32, INFINITY)));
  const Expr exists = te::reduce(Op::Max, {k}, te::cast(DType::I32, reaches)) > 0;
  return store("tree", node, te::select(exists, least, te::constant(DType::F32, NAN)));
}

Expr search(const te::Tensor& tree, const Count& count, int levels) {
  Expr passed = te::integer(DType::I32, 0);
  for (int level = 0; level < levels; ++level) {
    const Expr pivot = tree(joined({te::cast(DType::I64, passed) + (int64_t{1} << level)}, count.channels()));
    passed = passed * 2 + te::cast(DType::I32, te::apply(count.order, pivot, count.value));
  }
  return passed;
}

Expr compareAll(Graph& graph, const Count& count, const Stage& user, std::vector<Stage>& before) {
  const Exprs channels = count.channels();
  const te::Tensor thresholds =
      graph.materialise("thresholds", joined({count.axis}, channels), count.threshold, user, before).tensor();
  Expr passed = te::integer(DType::I32, 0);
  for (int64_t k = 0; k < count.axis.extent(); ++k)
    passed = passed + te::cast(DType::I32, te::apply(count.order, thresholds(joined({k}, channels)), count.value));
  return passed;
}

/// The int32 number of thresholds that are passed, without a loop.
Expr countPassed(Graph& graph, const Count& count, const Stage& user, std::vector<Stage>& before) {
  const int64_t thresholds = count.axis.extent();
  if (!count.channels().empty() && thresholds <= kMostComparedThresholds) return compareAll(graph, count, user, before);
  const int levels = std::bit_width(static_cast<uint64_t>(thresholds));
  graph.remark(user, "plan", fmt::format("counts {} thresholds by a search in {} steps", thresholds, levels));
  return search(searchTree(graph, count, levels, user, before), count, levels);
}

/// Finds the subexpressions that vary only through one 8-bit value.
class ByteFunctions {
 public:
  ByteFunctions(Graph& graph, const Stage& stage, std::vector<Stage>& before)
      : graph_(graph), stage_(stage), before_(before) {}

  Expr tabulate(const Expr& e) {
    if (e.freeAxes().empty() || !e.hasLoad()) return e;
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    const Expr byte = sourceOf(e);
    Expr result;
    if (byte.defined() && !byte.same(e)) result = lookUp(e, byte);
    if (!result.defined()) {
      Exprs args;
      for (const Expr& arg : e.args()) args.push_back(tabulate(arg));
      result = e.with(std::move(args));
    }
    return done_[e] = result;
  }

 private:
  /// The earliest 8-bit value through which all of `e`'s variation passes; undefined if there is none.
  Expr sourceOf(const Expr& e) {
    if (const auto found = sources_.find(e); found != sources_.end()) return found->second;
    Expr source;
    for (const Expr& arg : e.args()) {
      if (arg.freeAxes().empty()) continue;
      const Expr each = sourceOf(arg);
      const bool agrees = each.defined() && (!source.defined() || source.same(each));
      source = agrees ? each : Expr();
      if (!agrees) break;
    }
    if (!source.defined() && (e.dtype() == DType::I8 || e.dtype() == DType::U8)) source = e;
    return sources_[e] = source;
  }

  Expr lookUp(const Expr& e, const Expr& byte) {
    const Expr entry = te::axis("byte", 256);
    const Expr value = te::substitute(e, {{byte, te::reinterpret(byte.dtype(), te::cast(DType::U8, entry))}});
    if (!isWorthATable(value)) return {};
    graph_.remark(stage_, "plan", "a function of one 8-bit value: looked up in a table of 256 entries");
    const te::Tensor table = graph_.materialise("table", {entry}, value, stage_, before_).tensor();
    return table({te::reinterpret(DType::U8, tabulate(byte))});
  }

  bool isWorthATable(const Expr& value) const {
    if (!graph_.isKnown(value) && points(stage_.axes) < 2048) return false;
    int widest = 1;
    te::visit(value, [&](const Expr& part) {
      if (part.dtype() != DType::I64) widest = std::max(widest, byteSize(part.dtype()));
    });
    // Wider intermediate values take several registers for each register of bytes; wider entries take a gather.
    const bool inRegisters = byteSize(value.dtype()) == 1 && graph_.target.byteLookupEntries >= 256;
    return inRegisters ? cost(value) * widest >= 24 : cost(value) >= 16;
  }

  Graph& graph_;
  const Stage& stage_;
  std::vector<Stage>& before_;
  te::ExprMap<Expr> sources_;
  te::ExprMap<Expr> done_;
};

}  // namespace

void searchThresholds(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    Expr& value = stage.stores[0].value;
    if (stage.isRigid() || !value.hasReduce()) return;
    value = te::simplify(te::transform(value, [&](const Expr& e) {
      const std::optional<Count> count = asCount(e);
      // Sorting on each call pays only where there are more values than thresholds.
      if (!count ||
          (!graph.isKnown(count->threshold) && points(e.freeAxes()) < 4 * points(count->threshold.freeAxes())))
        return e;
      return te::cast(e.dtype(), countPassed(graph, *count, stage, before)) * count->unit;
    }));
  });
}

void tabulateBytes(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (graph.isKnown(stage)) return;
    ByteFunctions functions(graph, stage, before);
    for (Store& store : stage.stores) {
      // A reduction's vectors hold too few lanes for a byte table.
      if (!store.value.hasReduce()) store.value = te::simplify(functions.tabulate(store.value));
    }
  });
}

}  // namespace irc::plan
