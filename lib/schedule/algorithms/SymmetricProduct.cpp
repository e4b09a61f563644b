#include <algorithm>

#include "Algorithm.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "te/Simplify.h"
#include "te/Walk.h"

/// A matrix times its own transpose, of which little more than half is computed.
///
///   for (i < 128, j < 128) out[i, j] = sum(k) x[k, i] * x[k, j]
///
/// becomes
///
///   for (b < 8, i < 80, j < 16) band[b, i, j] = sum(k) x[k, (b * 16 + i) % 128] * x[k, b * 16 + j]
///   for (i < 128, j < 128)      out[i, j] = the element of the band for (i, j) or for (j, i)
///
/// The band starts at the diagonal and wraps around. Unlike a triangle, that gives every panel of columns equally many
/// rows, so it is an ordinary batch of products. Each result has the same terms as before.
namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

struct Band {
  Expr sum;
  Expr row;
  Expr column;
  /// Of a panel of columns.
  int64_t width;

  int64_t side() const { return column.extent(); }
  int64_t panels() const { return ceilDiv(side(), width); }
  Expr startOf(const Expr& panel) const { return AxisBlocks::ofSize(side(), width).start(panel); }
  int64_t height() const { return side() / 2 + width; }
};

/// The axis that `data` has where `weights` have the column, if the two are otherwise the same.
std::optional<Expr> findMirroredRow(const Stage& stage, const Contraction& product) {
  for (const Expr& axis : axesUsed(product.data, stage.axes)) {
    if (axis.size() != product.column.size() || product.weights.dependsOn(axis)) continue;
    if (te::simplify(te::substitute(product.data, {{axis, product.column}})).same(product.weights)) return axis;
  }
  return std::nullopt;
}

void apply(Site& site, const Band& band) {
  const Expr panel = te::axis("panel", band.panels());
  const Expr down = te::axis(band.row.name(), band.height());
  const Expr across = te::axis(band.column.name(), band.width);
  Exprs batches = axesUsed(band.sum, site.stage.axes);
  std::erase_if(batches, [&](const Expr& axis) { return axis.same(band.row) || axis.same(band.column); });
  const Exprs axes = joined(batches, {panel, down, across});
  const te::Tensor stored =
      site.graph.add("band", band.sum.dtype(), sizes(axes), {.innermost = static_cast<int>(axes.size()) - 1});
  const Expr start = band.startOf(panel);
  const Exprs place{te::floorMod(start + down, band.side()), start + across};
  addStage(site.before, site.stage, axes,
           {{stored(axes), te::simplify(te::substitute(band.sum, Exprs{band.row, band.column}, place))}});

  const Expr isInBand = te::floorMod(band.row - band.column, band.side()) <= band.side() / 2;
  const Expr row = te::select(isInBand, band.row, band.column);
  const Expr column = te::select(isInBand, band.column, band.row);
  const Expr owner = te::floorDiv(column, band.width);
  const Expr first = band.startOf(owner);
  // The clamps change nothing, but let the reads be proved in range.
  const Exprs element{owner, te::minimum(te::floorMod(row - first, band.side()), band.height() - 1),
                      te::minimum(te::maximum(column - first, 0), band.width - 1)};
  site.stage.substitute({band.sum}, {stored(joined(batches, element))});
}

std::vector<Variant> enumerate(const Site& site) {
  // To find a result in the band, and gather it.
  constexpr double kMirrorCycles = 20;
  // Narrow panels share each row among fewer columns, so more of its loads miss the cache.
  constexpr double kMargin = 1.15;
  const Machine& machine = site.graph.target;
  const std::vector<Reduction> sums = reductionsOf(site.graph, site.stage);
  const std::optional<Contraction> product =
      sums.size() == 1 ? asContraction(site.graph, site.stage, sums[0]) : std::nullopt;
  if (!product || sums[0].body.op() != te::Op::Mul) return {};
  const std::optional<Expr> row = findMirroredRow(site.stage, *product);
  if (!row || row->isOpen()) return {};
  const Band band{sums[0].whole, *row, product->column, int64_t{2} * machine.lanes(sums[0].whole.dtype())};
  if (band.height() >= band.side()) return {};
  const double results = points(axesUsed(band.sum, site.stage.axes));
  const double batches = results / points(Exprs{*row, band.column});
  const auto terms = static_cast<int64_t>(points(sums[0].axes));
  const Workload direct{.rows = {band.side()}, .products = batches, .terms = terms, .columns = band.side()};
  const Workload banded{.rows = {band.height()},
                        .products = batches * static_cast<double>(band.panels()),
                        .terms = terms,
                        .columns = band.width,
                        .layoutCycles = kMirrorCycles * results / machine.threads};
  const auto rewrite = [band](Site& at) {
    apply(at, band);
    return true;
  };
  return {{"symmetric band", kMargin * site.estimator.apart(banded) / site.estimator.apart(direct), rewrite,
           "the product is symmetric, so only a band of it is computed"}};
}

}  // namespace

const Algorithm kSymmetricProduct{Algorithm::Phase::BeforeLayouts, enumerate, nullptr, nullptr};

}  // namespace irc::schedule
