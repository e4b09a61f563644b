#include <algorithm>
#include <cmath>
#include <limits>

#include "Heads.h"
#include "Sizes.h"
#include "ops/Attention.h"

namespace irc::onnx {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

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
  const Term q = byHeads(site, site[0], site.integer("q_num_heads", 0));
  Term k = byHeads(site, site[1], site.integer("kv_num_heads", 0));
  Term v = byHeads(site, site[2], site.integer("kv_num_heads", 0));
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
  const Term x = byHeads(site, site[0], site.integer("num_heads", 0));
  const int64_t width = site.integer("rotary_embedding_dim", 0);
  const bool isInterleaved = site.flag("interleaved");
  const Rotation rotation = site.has(3) ? Rotation::at(site, site[3], site[1], site[2], isInterleaved)
                                        : Rotation{site[1], site[2], isInterleaved};
  return asInput(rotation.apply(site, x, width == 0 ? x.dim(3) : width), site[0].rank());
}

}  // namespace

void addAttention(Converters& table) {
  table["Attention"] = convertAttention;
  table["RotaryEmbedding"] = convertRotaryEmbedding;
}

}  // namespace irc::onnx
