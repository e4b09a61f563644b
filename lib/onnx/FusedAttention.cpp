// The attention nodes that ONNX Runtime's optimiser and model builder write. Where their descriptions are silent, they
// mean what its CPU kernels do.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "Heads.h"
#include "Sizes.h"
#include "ops/Attention.h"

namespace irc::onnx {
namespace {

/// The queries, keys and values.
using Triple = std::array<Term, 3>;

double scaleOf(Site& site, const Term& q) {
  const double scale = site.real("scale", 0);
  return scale == 0 ? 1 / std::sqrt(q.dim(3)) : scale;
}

/// Three runs along the last axis of `x`.
Triple cut(const Site& site, const Term& x, const Shape& widths) {
  const auto isOutside = [&](int64_t width) { return width < 0 || width > x.dim(-1); };
  if (widths.size() != 3 || std::ranges::any_of(widths, isOutside) || widths[0] + widths[1] + widths[2] != x.dim(-1))
    throw site.error("{} does not split into queries, keys and values of the widths {}", x.type(), shapeText(widths));
  return {section(x, -1, 0, widths[0]), section(x, -1, widths[0], widths[1]),
          section(x, -1, widths[0] + widths[1], widths[2])};
}

Term plus(const Term& bias, const Term& more) { return bias ? bias + more : more; }

/// Which keys are no padding, from a mask or from where each sequence ends, and perhaps where it starts.
Term realKeys(const Site& site, const Term& mask, const Extent& batch, const Extent& tokens, const Extent& keys) {
  if (mask.rank() == 2 || mask.rank() == 3)
    return mask.reshape({mask.extent(0), 1, mask.rank() == 3 ? tokens : 1, mask.extent(-1)}) > 0;
  const bool hasStarts = mask.extents() == Extents{2 * batch} && batch != 0;
  if (mask.rank() != 1 || (!hasStarts && differ(mask.extent(0), batch)))
    throw site.error("a mask of the type {} is not supported for a batch of {}", mask.type(), batch);
  const auto bound = [&](const Term& numbers) { return numbers.cast(DType::I64).reshape({batch, 1, 1, 1}); };
  const Term key = positions(site, keys);
  if (!hasStarts) return key < bound(mask);
  return call("logical_and", {key < bound(section(mask, 0, 0, batch)),
                              call("greater_equal", {key, bound(section(mask, 0, batch, batch))})});
}

/// The steps that Attention and MultiHeadAttention share. The mask and the bias may be absent. Hidden keys get finite
/// scores, so a query that sees none gives no NaN.
ops::Attention attendWithPadding(Site& site, const Triple& heads, const Term& mask, const Term& givenBias) {
  const auto& [q, k, v] = heads;
  const DType dtype = widestFloat({q});
  const double padding = site.real("mask_filter_value", -10000);
  Term bias;
  if (mask) {
    bias = where(realKeys(site, mask, q.extent(0), q.extent(2), k.extent(2)), site.scalar(dtype, 0),
                 site.scalar(dtype, padding));
  }
  if (site.flag("unidirectional")) {
    // The queries belong to the last keys.
    const Term query =
        positions(site, q.extent(2)).reshape({q.extent(2), 1}) + number(site.builder(), k.extent(2) - q.extent(2));
    bias = where(positions(site, k.extent(2)) > query, site.scalar(dtype, std::numeric_limits<float>::lowest()),
                 bias ? bias : site.scalar(dtype, 0));
  }
  if (givenBias) bias = plus(bias, givenBias.cast(dtype));
  return {q, k, v, bias, false, scaleOf(site, q)};
}

Outputs convertAttention(Site& site) {
  if (site.flag("past_present_share_buffer") || site.flag("do_rotary"))
    throw site.error("past_present_share_buffer and do_rotary are not supported");
  site.ignore({"rotary_embedding_dim"});
  const Shape widths = site.integers("qkv_hidden_sizes", Shape(3, site[1].dim(-1) / 3));
  const Triple weights = cut(site, site[1], widths);
  const Triple biases = site.has(2) ? cut(site, site[2], widths) : Triple();
  Triple heads;
  for (size_t i = 0; i < heads.size(); ++i) {
    const Term product = matmul(site[0], weights[i]);
    heads[i] = byHeads(site, biases[i] ? product + biases[i] : product, site.integer("num_heads"));
  }
  for (int part = 0; site.has(4) && part < 2; ++part)
    heads[1 + part] = concatenate({pick(site[4], 0, part), heads[1 + part]}, 2);
  const Term y = asInput(attendWithPadding(site, heads, site.optional(3), site.optional(5)).result, 3);
  return site.outputCount() < 2 ? Terms{y} : Terms{y, stack({heads[1], heads[2]}, 0)};
}

/// The first three inputs of MultiHeadAttention, of which one may hold the others as (batch, tokens, heads, n, width).
Triple separateHeads(Site& site) {
  const auto unpacked = [&](size_t input, int64_t part) { return transpose(pick(site[input], 3, part), {0, 2, 1, 3}); };
  const auto own = [&](size_t input) { return byHeads(site, site[input], site.integer("num_heads")); };
  site.attribute("num_heads");
  if (site[0].rank() == 5) return {unpacked(0, 0), unpacked(0, 1), unpacked(0, 2)};
  if (site[1].rank() == 5) return {own(0), unpacked(1, 0), unpacked(1, 1)};
  return {own(0), own(1), own(2)};
}

Outputs convertMultiHeadAttention(Site& site) {
  Triple heads = separateHeads(site);
  if (site.flag("unidirectional") && heads[0].extent(2) != 1 && differ(heads[0].extent(2), heads[1].extent(2)))
    throw site.error("unidirectional attention needs a new key for each query");
  if (site.has(3)) {
    Shape widths;
    for (const Term& x : heads) widths.push_back(x.dim(1) * x.dim(3));
    const Triple biases = cut(site, site[3], widths);
    // Keys and values that come by heads are a cache, and have had their bias.
    const size_t biased = site.has(1) && site[1].rank() == 4 ? 1 : 3;
    for (size_t i = 0; i < biased; ++i) heads[i] = heads[i] + biases[i].reshape({heads[i].dim(1), 1, heads[i].dim(3)});
  }
  for (size_t i = 1; site.has(6) && i < 3; ++i) heads[i] = concatenate({site[5 + i], heads[i]}, 2);
  const ops::Attention attention = attendWithPadding(site, heads, site.optional(4), site.optional(5));
  return Terms{asInput(attention.result, 3), heads[1], heads[2], attention.biased};
}

/// The inputs of GroupQueryAttention.
enum Grouped : uint8_t {
  Query,
  Key,
  Value,
  PastKey,
  PastValue,
  LastPositions,
  TotalLength,
  CosTable,
  SinTable,
  PositionIds,
  ScoreBias,
  HeadSink,
  QueryGain = 14,
  KeyGain,
};

Triple groupedHeads(Site& site) {
  const Shape counts{site.integer("num_heads"), site.integer("kv_num_heads"), site.integer("kv_num_heads")};
  if (site.extent(static_cast<double>(counts[1])) < 1 || site.extent(static_cast<double>(counts[0])) % counts[1] != 0)
    throw site.error("{} heads cannot share {} keys each", counts[0], counts[1]);
  const int64_t width = site[Query].dim(-1) / (counts[0] + 2 * counts[1]);
  Triple heads = site.has(Key) ? Triple{site[Query], site[Key], site[Value]}
                               : cut(site, site[Query], {counts[0] * width, counts[1] * width, counts[2] * width});
  for (size_t i = 0; i < heads.size(); ++i) heads[i] = byHeads(site, heads[i], counts[i]);
  const double epsilon = site.real("qk_norm_epsilon", 1e-6);
  for (const size_t i : {0, 1}) {
    const double own = site.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", epsilon);
    if (!site.has(QueryGain + i)) continue;
    const Term x = widened(heads[i]);
    const Term factor = (reduce("mean", x * x, {3}, true) + own).call("rsqrt");
    heads[i] = (x * factor * widened(site[QueryGain + i])).cast(heads[i].dtype());
  }
  return heads;
}

/// A cache of `length` steps. Each sequence has the first `start` of `past`, which may be absent, then `added`, then
/// zeros. So the past may have room to spare, and its sequences may differ in length.
Term updatedCache(const Site& site, const Term& past, const Term& added, const Term& start, const Extent& length) {
  const Term step = positions(site, length);
  const Term offset = step - start;
  const Extents column{added.extent(0), 1, length, 1};
  const Term isAdded = (offset < number(site.builder(), added.extent(2))).reshape(column);
  Term rest = where(isAdded, call("take", {added, offset}, {{"batch_dims", 1}, {"axis", 2}}), added.scalar(0));
  if (!past) return rest;
  const Shape none{0, 0};
  const Attr::List widths{none, none, Extents{0, length - past.extent(2)}, none};
  const Term kept = call("nn.pad", {past, past.scalar(0)}, {{"pad_width", widths}}).reshape(rest.extents());
  return where((offset < 0).reshape(column), kept, rest);
}

/// What is added to the scores of the queries at `places`, which are (batch, tokens), in sequences of `lengths`.
Term groupedBias(Site& site, const Term& places, const Term& lengths, const Extent& keys, DType dtype) {
  const Term key = positions(site, keys);
  const Term query = places.reshape({places.extent(0), 1, places.extent(1), 1});
  Term bias;
  if (site.has(ScoreBias)) bias = call("take", {site[ScoreBias].cast(dtype), key}, {{"axis", 3}});
  Term visible = key < lengths.reshape({lengths.extent(0), 1, 1, 1});
  if (site.flag("causal", true)) visible = call("logical_and", {visible, key < query + 1});
  if (const auto window = static_cast<double>(site.integer("local_window_size", -1)); window >= 0) {
    // A query in the padding keeps the last real keys in its window, or it would see none.
    const Term last = call("minimum", {query, lengths.reshape({lengths.extent(0), 1, 1, 1}) - 1});
    visible = call("logical_and", {visible, last - key < window});
  }
  return ops::masked(bias, visible, dtype);
}

/// A sink is one more score in the softmax, whose value is zero.
Term withSink(const ops::Attention& attention, const Term& sink) {
  const Term highest = reduce("max", attention.biased, {3}, true);
  const Term total = reduce("sum", (attention.biased - highest).call("exp"), {3}, true);
  return widened(attention.result) * (total / (total + (sink.cast(total.dtype()) - highest).call("exp")));
}

Outputs convertGroupQueryAttention(Site& site) {
  if (site.flag("sliding_window_cache") || site.integer("qk_output", 0) != 0)
    throw site.error("sliding_window_cache and qk_output are not supported");
  for (const char* name : {"k_quant_type", "v_quant_type"}) site.choice(name, {"NONE"});
  site.ignore({"kv_cache_bit_width", "rotary_interleaved"});
  auto [q, k, v] = groupedHeads(site);
  const Extent batch = q.extent(0), tokens = q.extent(2);
  const Extent total = sizeOf(site, site[TotalLength]);
  const Term lengths = site[LastPositions].cast(DType::I64).reshape({batch, 1}) + 1;
  // A prompt may end in padding, and its sequences are then shorter than its tokens.
  const Term start = call("maximum", {lengths - number(site.builder(), tokens), lengths.scalar(0)});
  const Term places = start + positions(site, tokens);
  if (site.flag("do_rotary")) {
    const Rotation rotation = Rotation::at(site, site.has(PositionIds) ? site[PositionIds] : places, site[CosTable],
                                           site[SinTable], site.flag("rotary_interleaved"));
    for (Term* x : {&q, &k}) *x = rotation.apply(site, *x, 2 * rotation.cos.dim(-1));
  } else {
    for (const size_t unused : {CosTable, SinTable, PositionIds}) site.optional(unused);
  }
  const Extent length = site.has(PastKey) ? maximum(total, site.withRank(PastKey, 4).extent(2)) : total;
  k = updatedCache(site, site.optional(PastKey), k, start, length);
  v = updatedCache(site, site.optional(PastValue), v, start, length);

  const Term bias = groupedBias(site, places, lengths, total, widestFloat({q}));
  const ops::Attention attention(q, section(k, 2, 0, total), section(v, 2, 0, total), bias, false, scaleOf(site, q),
                                 site.real("softcap", 0));
  Term y = attention.result;
  if (site.integer("smooth_softmax", 0) == 1 || site.has(HeadSink))
    y = withSink(attention, site.has(HeadSink) ? site[HeadSink].along(1, 4) : q.scalar(0)).cast(q.dtype());
  return Terms{asInput(y, 3), k, v};
}

Term convertRotaryEmbedding(Site& site) {
  if (site.flag("is_packed_batching") || site.real("scale", 1) != 1)
    throw site.error("is_packed_batching and a scale are not supported");
  const int64_t given = site.integer("rotary_embedding_dim", 0);
  const int64_t width = given == 0 ? 2 * site[2].dim(-1) : given;
  const int64_t heads = site.integer("num_heads", 0);
  const Term x = byHeads(site, site[0], heads == 0 && width > 0 ? site[0].dim(-1) / width : heads);
  // One number is the position of the first token.
  const Extent tokens = x.extent(2);
  const Term places =
      site[1].rank() == 2 ? site[1] : site[1].cast(DType::I64).reshape({1, 1}) + positions(site, tokens);
  const Rotation rotation = Rotation::at(site, places, site[2], site[3], site.flag("interleaved"));
  return asInput(rotation.apply(site, x, width), site[0].rank());
}

}  // namespace

void addFusedAttention(Converters& table) {
  table["com.microsoft::Attention"] = roundedOnce(convertAttention);
  table["com.microsoft::GroupQueryAttention"] = convertGroupQueryAttention;
  table["com.microsoft::MultiHeadAttention"] = roundedOnce(convertMultiHeadAttention);
  table["com.microsoft::RotaryEmbedding"] = convertRotaryEmbedding;
}

}  // namespace irc::onnx
