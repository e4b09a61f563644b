#include <algorithm>
#include <cmath>
#include <limits>

#include "CheckedIndices.h"
#include "Site.h"
#include "Sizes.h"
#include "ops/Attention.h"

namespace irc::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// (batch, tokens, heads * width) as (batch, heads, tokens, width), which it may be already.
Term byHeads(Site& site, const Term& x, std::string_view headCount) {
  const int64_t heads = site.integer(headCount, 0);
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.dim(2) % heads != 0)
    throw site.error("{} does not split into {} heads", x.type(), heads);
  return transpose(x.reshape({x.extent(0), x.extent(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

/// Undoes `byHeads` for a result whose input had `rank`.
Term asInput(const Term& y, int rank) {
  return rank == 4 ? y : transpose(y, {0, 2, 1, 3}).reshape({y.extent(0), y.extent(2), y.extent(1) * y.extent(3)});
}

/// What is added to the scores: the mask, and minus infinity for keys that are in the future or are padding.
Term scoreBias(Site& site, DType dtype, const Extent& tokens, const Extent& keys, const Extent& pastKeys) {
  Term bias;
  const auto allow = [&](const Term& allowed) { bias = ops::masked(bias, allowed, dtype); };
  if (const Term mask = site.optional(3)) {
    if (mask.dtype() == DType::Bool) {
      allow(mask);
    } else {
      bias = mask.cast(dtype);
    }
    // A mask of an open length is required to cover all keys, unless it never does.
    if (const Extent covered = mask.extent(-1); (!covered.isOpen() || differ(covered, keys)) && covered < keys) {
      const Extents rest = chained(mask.extents(0, mask.rank() - 1), {keys - covered});
      bias = concatenate({bias, full(bias.scalar(kMasked), rest)}, -1);
    }
  }
  const Term lengths = site.has(6) ? site[6].along(0, 4) : Term();
  if (lengths) allow(positions(site, keys) < lengths);
  // The queries are the last of the tokens that have keys, where the node says how many those are.
  const Term queries = positions(site, tokens).reshape({tokens, 1});
  const Term first =
      lengths ? lengths - number(site.builder(), tokens).cast(lengths.dtype()) : number(site.builder(), pastKeys);
  const Term ahead = positions(site, keys) - (queries + first);
  if (site.flag("is_causal")) allow(ahead < 1);
  if (const auto left = static_cast<double>(site.integer("left_window_size", -1)); left >= 0) allow(ahead > -left - 1);
  if (const auto right = static_cast<double>(site.integer("right_window_size", -1)); right >= 0)
    allow(ahead < right + 1);
  return bias;
}

Outputs convertAttention(Site& site) {
  const Term q = byHeads(site, site[0], "q_num_heads");
  Term k = byHeads(site, site[1], "kv_num_heads");
  Term v = byHeads(site, site[2], "kv_num_heads");
  if (site.has(4)) k = concatenate({site[4], k}, 2);
  if (site.has(5)) v = concatenate({site[5], v}, 2);
  if (k.dim(1) == 0 || q.dim(1) % k.dim(1) != 0)
    throw site.error("{} heads cannot share {} keys each", q.dim(1), k.dim(1));

  site.ignore({"softmax_precision"});

  const double scale = site.real("scale", 1 / std::sqrt(q.dim(3)));
  const DType working = widestFloat({q, k, v, site.optional(3)});
  const Term bias = scoreBias(site, working, q.extent(2), k.extent(2), site.has(4) ? site[4].extent(2) : 0);
  const bool mayHideAll = site.has(3) || site.has(6) || site.integer("left_window_size", -1) >= 0;
  const ops::Attention attention(q, k, v, bias, mayHideAll, scale, site.real("softcap", 0));

  const Terms steps{attention.products, attention.capped, attention.biased, attention.weights};
  const int64_t shown = site.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(steps)) throw site.error("qk_matmul_output_mode {} is not supported", shown);
  return Terms{asInput(attention.result, site[0].rank()), k, v, steps[shown].cast(q.dtype())};
}

Term convertRotaryEmbedding(Site& site) {
  const Term x = byHeads(site, site[0], "num_heads");
  const int64_t given = site.integer("rotary_embedding_dim", 0);
  const int64_t rotated = given == 0 ? x.dim(3) : given;
  if (rotated < 0 || rotated > x.dim(3) || rotated % 2 != 0)
    throw site.error("cannot rotate {} elements of {}", rotated, x.type());
  const int64_t pairs = rotated / 2;
  const Term positions =
      site.has(3) ? checkedIndices(site, site[3], {minimum(site[1].extent(0), site[2].extent(0))}) : Term();
  const auto perToken = [&](size_t input) {
    const Term table = positions ? call("take", {site[input], positions}, {{"axis", 0}}) : site[input];
    return call("expand_dims", {widened(table.slice(2, 0, pairs))}, {{"axis", 1}});
  };
  const Term cos = perToken(1);
  const Term sin = perToken(2);

  const bool interleaved = site.flag("interleaved");
  const int side = interleaved ? 4 : 3;
  const Term front = x.slice(3, 0, rotated);
  const Term paired = widened(front).reshape(chained(x.extents(0, 3), interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Term a = pick(paired, side, 0);
  const Term b = pick(paired, side, 1);
  const Term turned = stack({cos * a - sin * b, sin * a + cos * b}, side).reshape(front.extents()).cast(x.dtype());
  return asInput(rotated == x.dim(3) ? turned : concatenate({turned, x.slice(3, rotated, x.dim(3))}, 3),
                 site[0].rank());
}

}  // namespace

void addAttention(Converters& table) {
  table["Attention"] = convertAttention;
  table["RotaryEmbedding"] = convertRotaryEmbedding;
}

}  // namespace irc::onnx
