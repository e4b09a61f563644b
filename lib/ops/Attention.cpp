#include "Attention.h"

#include <cmath>
#include <limits>

#include "Families.h"
#include "Support.h"

namespace irc::ops {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// How many heads of `q` share each head of `x`; 1 where those are as many, or do not divide them.
int64_t groupSize(const Type& q, const Type& x) {
  if (q.rank() < 3 || x.rank() < 3 || q.extent(-3).isOpen() || x.extent(-3).isOpen()) return 1;
  const int64_t heads = q.dim(-3), shared = x.dim(-3);
  return shared > 0 && heads > shared && heads % shared == 0 ? heads / shared : 1;
}

Term perQueryHead(const Term& q, const Term& x) {
  const int64_t group = groupSize(q.type(), x.type());
  return group == 1 ? x : x.call("repeat", {{"repeats", group}, {"axis", x.rank() - 3}});
}

Type inferAttention(const Call& c) {
  const Type& q = requireDType(c, 0, kFloats);
  requireMinRank(c, 0, 2);
  Extents batch = slice(q.extents(), 0, q.rank() - 2);
  for (const size_t operand : {1, 2}) {
    requireSameDType(c, operand, 0);
    const Type& x = requireMinRank(c, operand, 2);
    Extents own = slice(x.extents(), 0, x.rank() - 2);
    if (!own.empty()) own.back() *= groupSize(q, x);
    batch = broadcastShapes(c, batch, own);
  }
  const Type &k = c.type(1), &v = c.type(2);
  c.require(Condition::equal(q.extent(-1), k.extent(-1)), "the queries {} and the keys {} differ in width", q, k);
  c.require(Condition::equal(k.extent(-2), v.extent(-2)), "the keys {} and the values {} differ in number", k, v);
  if (c.size() > 3) {
    const Type& mask = c.type(3);
    if (mask.dtype() != DType::Bool) requireDType(c, 3, kFloats);
    const Extents scores = chained(batch, {q.extent(-2), k.extent(-2)});
    requireEqual(c, broadcastShapes(c, scores, mask.extents()), scores,
                 [&] { return fmt::format("the mask {} does not broadcast to the scores, {}", mask, scores.str()); });
  }
  return {q.dtype(), chained(batch, {q.extent(-2), v.extent(-1)})};
}

Value expandAttention(Builder& b, const Call& c) {
  const Term q(b, c[0]), k(b, c[1]), v(b, c[2]);
  const Term mask = c.size() > 3 ? Term(b, c[3]) : Term();
  const DType working = widestFloat({q, mask});
  Term bias;
  if (mask) bias = mask.dtype() == DType::Bool ? masked({}, mask, working) : mask.cast(working);
  if (c.attr("causal").flag()) {
    const Term queries = countingTo(b, q.extent(-2)).reshape({q.extent(-2), 1});
    bias = masked(bias, countingTo(b, k.extent(-2)) - queries < 1, working);
  }
  const auto attend = [&](const Term& queries, double scale) {
    return Attention(queries, k, v, bias, static_cast<bool>(mask), scale).result.cast(q.dtype());
  };
  if (!c.attr("scale").isNone()) return attend(q, c.attr("scale").real());
  if (!q.extent(-1).isOpen()) return attend(q, 1 / std::sqrt(q.dim(-1)));
  return attend(q.cast(working) * number(b, q.extent(-1)).cast(working).call("rsqrt"), 1);
}

}  // namespace

Attention::Attention(const Term& q, const Term& k, const Term& v, const Term& bias, bool mayHideAll, double scale,
                     double cap) {
  const DType working = widestFloat({q, k, v, bias});
  products = matmul(q.cast(working), moveAxis(perQueryHead(q, k).cast(working), -1, -2)) * scale;
  capped = cap > 0 ? (products / cap).call("tanh") * cap : products;
  biased = bias ? capped + bias : capped;
  weights = biased.call("nn.softmax");
  if (mayHideAll) {
    const Term highest = bias.rank() == 0 ? bias : reduce("max", bias, {bias.rank() - 1}, true);
    weights = where(equals(highest, kMasked), weights.scalar(0), weights);
  }
  result = matmul(weights, perQueryHead(q, v).cast(working)).cast(q.dtype());
}

Term masked(const Term& bias, const Term& allowed, DType dtype) {
  const Term hidden(allowed.builder(), allowed.builder().scalar(dtype, kMasked));
  return where(allowed, bias ? bias : hidden.scalar(0), hidden);
}

void defineAttention(Registry& ops) {
  OpDef def{.name = "nn.attention",
            .summary =
                "`softmax(scale * query * key^T) * value` on `(..., heads, tokens, width)`. The default scale is "
                "`1 / sqrt(width)`. Groups of query heads may share a key and value head. With `causal`, query `i` "
                "sees the keys up to `i`.",
            .inputs = {"query", "key", "value"},
            .attrs = {{"scale", Kind::Real, Attr()}, {"causal", Kind::Bool, false}},
            .infer = inferAttention,
            .expand = expandAttention,
            .isInline = true};
  define(ops, def);
  def.summary =
      "The same with a mask: floats to add to the scores, or bools that say which keys a query sees. A query that "
      "sees none gives zeros.";
  def.inputs.emplace_back("mask");
  define(ops, std::move(def));
}

}  // namespace irc::ops
