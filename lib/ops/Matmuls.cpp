#include <algorithm>

#include "Contraction.h"
#include "Families.h"

namespace irc::ops {
namespace {

/// The shapes of a product of matrices whose leading axes broadcast. A vector on the left is one row.
struct Product {
  Product(const Call& c, bool transposeA, bool transposeB)
      : a(requireMinRank(c, 0, transposeA ? 2 : 1)),
        b(requireMinRank(c, 1, 2)),
        transposeA(transposeA),
        transposeB(transposeB),
        depth(a.extent(transposeA ? -2 : -1)),
        columns(b.extent(transposeB ? -2 : -1)) {}

  static Extents batchOf(const Type& matrix) { return slice(matrix.extents(), 0, std::max(matrix.rank() - 2, 0)); }

  const Type& a;
  const Type& b;
  bool transposeA;
  bool transposeB;
  Extent depth;
  Extent columns;
};

Product productOf(const Call& c) {
  if (!c.attrs().find("transpose_b")) return {c, false, true};
  return {c, c.attr("transpose_a").flag(), c.attr("transpose_b").flag()};
}

void requireSameDepth(const Call& c, const Product& p) {
  const Extent other = p.b.extent(p.transposeB ? -1 : -2);
  if (p.depth == other) return;
  const std::string message =
      fmt::format("{} {} and {} {} differ along the summed axis: {} against {}", c.op().inputs[0], p.a.extents().str(),
                  c.op().inputs[1], p.b.extents().str(), p.depth, other);
  const std::string hint = c.attrs().find("transpose_b")
                               ? fmt::format("try transpose_b={}", Attr(!p.transposeB).str())
                               : "weight is laid out as (units, features); try transpose(...)";
  requireWithHint(c, Condition::equal(p.depth, other), message, p.depth == p.columns ? hint : "");
}

Type inferProduct(const Call& c) {
  const Product p = productOf(c);
  requireSameDepth(c, p);
  if (const Attr* units = c.attrs().find("units"); units && !units->isNone()) {
    c.require(Condition::equal(units->extent(), p.columns), "units={}, but {} {} gives {}", units->str(),
              c.op().inputs[1], p.b.extents().str(), p.columns);
  }
  Extents shape = broadcastShapes(c, Product::batchOf(p.a), Product::batchOf(p.b));
  if (p.a.rank() > 1) shape.push_back(p.a.extent(p.transposeA ? -1 : -2));
  shape.push_back(p.columns);
  return {contractionDType(c), shape};
}

Expr computeProduct(const Call& c, const Exprs& i) {
  const Product p = productOf(c);
  const Expr k = te::axis("k", simpler(p.depth, p.b.extent(p.transposeB ? -1 : -2)));
  const Exprs batch = slice(i, 0, i.size() - (p.a.rank() > 1 ? 2 : 1));
  const auto element = [&](size_t operand, const Expr& outer, bool depthFirst) {
    const Exprs leading = broadcastIndex(Product::batchOf(c.type(operand)), batch);
    return c.input(operand)(joined(leading, depthFirst ? Exprs{k, outer} : Exprs{outer, k}));
  };
  const Expr a = p.a.rank() > 1 ? element(0, i[i.size() - 2], p.transposeA) : c.input(0)({k});
  return te::cast(c.result().dtype(), contract(c.result().dtype(), {k}, a, element(1, i.back(), !p.transposeB)));
}

decltype(OpDef::operandType) weightFromUnits(bool transposedByDefault) {
  return [=](std::span<const Type> earlier, const Attrs& attrs) -> std::optional<Type> {
    const auto flag = [&](const char* name, bool otherwise) {
      const Attr* value = attrs.find(name);
      return value ? *value == Attr(true) || *value == Attr(1) : otherwise;
    };
    const Ints units = writtenIntegers(attrs, "units");
    const int back = flag("transpose_a", false) ? 2 : 1;
    if (earlier.size() != 1 || earlier[0].rank() < back || units.size() != 1) return std::nullopt;
    const Extent depth = earlier[0].extent(-back);
    return Type(earlier[0].dtype(),
                flag("transpose_b", transposedByDefault) ? Extents{units[0], depth} : Extents{depth, units[0]});
  };
}

Type inferMultiheadQ(const Call& c) {
  const Type& x = requireRank(c, 0, 3);
  const Type& w = c.type(1);
  const auto misfit = [&] {
    return fmt::format("data has shape {}, so weight must be ({}, N) or (1 or {}, {}, N), not {}", x.extents().str(),
                       x.extent(2), x.extent(0), x.extent(2), w.extents().str());
  };
  if (w.rank() != 2 && w.rank() != 3) throw c.error("{}", misfit());
  if (w.rank() == 3 && w.extent(0) != 1) requireEqual(c, {w.extent(0)}, {x.extent(0)}, misfit);
  requireEqual(c, {w.extent(-2)}, {x.extent(2)}, misfit);
  const int64_t columns = w.dim(-1);
  const DType dtype = contractionDType(c);
  const Type& bias = c.type(2);
  if (bias.shape() != Shape{columns} || (bias.dtype() != dtype && bias.dtype() != x.dtype())) {
    throw c.error("bias must be {}, but is {}", Type(dtype, {columns}), bias);
  }
  const int64_t heads = integerIn(c, "heads", 1);
  if (columns % heads != 0) throw c.error("the {} columns of weight do not split into heads={}", columns, heads);
  return {dtype, {x.extent(0), heads, x.extent(1), columns / heads}};
}

Expr computeMultiheadQ(const Call& c, const Exprs& i) {
  const DType dtype = c.result().dtype();
  const Expr k = te::axis("k", c.type(0).extent(2));
  const Expr column = i[1] * c.result().extent(3) + i[3];
  const Expr weight = c.input(1)(joined(broadcastIndex(Product::batchOf(c.type(1)), {i[0]}), {k, column}));
  const Expr total = contract(dtype, {k}, c.input(0)({i[0], i[2], k}), weight);
  return te::cast(dtype, total + te::cast(total.dtype(), c.input(2)({column})));
}

}  // namespace

DType contractionDType(const Call& call) {
  if (call.attr("out_dtype").text().empty()) requireSameDType(call, 1, 0);
  requireDType(call, 1, kNumbers);
  return dtypeIn(call, "out_dtype", kNumbers, requireDType(call, 0, kNumbers).dtype());
}

Expr contractionTerm(DType dtype, const Expr& a, const Expr& b) {
  return widened(te::cast(dtype, a)) * widened(te::cast(dtype, b));
}

Expr contract(DType dtype, const Exprs& axes, const Expr& a, const Expr& b) {
  return te::sum(axes, contractionTerm(dtype, a, b));
}

void defineMatmuls(Registry& ops) {
  const AttrDef units{"units", Kind::Int, Attr()};
  const AttrDef outDType{"out_dtype", Kind::DType, ""};
  const AttrDef transposeA{"transpose_a", Kind::Bool, false};
  const AttrDef transposeB{"transpose_b", Kind::Bool, false};
  define(ops, {.name = "nn.dense",
               .summary = "`data` `(..., K)` times the transpose of `weight` `(N, K)`.",
               .inputs = {"data", "weight"},
               .attrs = {units, outDType},
               .infer =
                   [](const Call& c) {
                     requireRank(c, 1, 2);
                     return inferProduct(c);
                   },
               .compute = computeProduct,
               .operandType = weightFromUnits(true)});
  define(ops,
         {.name = "nn.matmul",
          .summary = "`a` `(..., M, K)` times `b` `(..., K, N)`, either optionally transposed. Leading axes broadcast.",
          .inputs = {"a", "b"},
          .attrs = {units, outDType, transposeA, transposeB},
          .infer = inferProduct,
          .compute = computeProduct,
          .operandType = weightFromUnits(false)});
  define(ops,
         {.name = "nn.batch_matmul",
          .summary = "`a` `(B, M, K)` times `b` `(B, K, N)`, either optionally transposed. A batch of 1 broadcasts.",
          .inputs = {"a", "b"},
          .attrs = {outDType, transposeA, transposeB},
          .infer =
              [](const Call& c) {
                requireRank(c, 0, 3);
                requireRank(c, 1, 3);
                return inferProduct(c);
              },
          .compute = computeProduct});
  define(ops, {.name = "nn.multihead_q",
               .summary = "An attention projection in one kernel: `data` `(B, M, K)` times `weight` `(K, N)` or "
                          "`(1 or B, K, N)`, plus `bias` `(N)`, laid out as `(B, heads, M, N / heads)`.",
               .inputs = {"data", "weight", "bias"},
               .attrs = {{"heads", Kind::Int, 12}, outDType},
               .infer = inferMultiheadQ,
               .compute = computeMultiheadQ});
}

}  // namespace irc::ops
