#include "Heads.h"

#include "CheckedIndices.h"

namespace irc::onnx {

Term byHeads(const Site& site, const Term& x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.dim(2) % heads != 0)
    throw site.error("{} does not split into {} heads", x.type(), heads);
  return transpose(x.reshape({x.extent(0), x.extent(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Term asInput(const Term& y, int rank) {
  return rank == 4 ? y : transpose(y, {0, 2, 1, 3}).reshape({y.extent(0), y.extent(2), y.extent(1) * y.extent(3)});
}

Rotation Rotation::at(const Site& site, const Term& positions, const Term& cos, const Term& sin, bool isInterleaved) {
  const Term checked = checkedIndices(site, positions, {minimum(cos.extent(0), sin.extent(0))});
  return {call("take", {cos, checked}, {{"axis", 0}}), call("take", {sin, checked}, {{"axis", 0}}), isInterleaved};
}

Term Rotation::apply(const Site& site, const Term& x, int64_t width) const {
  if (width < 0 || width > x.dim(3) || width % 2 != 0)
    throw site.error("cannot rotate {} elements of {}", width, x.type());
  const int64_t pairs = width / 2;
  const auto forAllHeads = [&](const Term& table) {
    return call("expand_dims", {widened(table.slice(2, 0, pairs))}, {{"axis", 1}});
  };
  const Term c = forAllHeads(cos), s = forAllHeads(sin);
  const int side = isInterleaved ? 4 : 3;
  const Term front = x.slice(3, 0, width);
  const Term paired =
      widened(front).reshape(chained(x.extents(0, 3), isInterleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Term a = pick(paired, side, 0), b = pick(paired, side, 1);
  const Term turned = stack({c * a - s * b, s * a + c * b}, side).reshape(front.extents()).cast(x.dtype());
  return width == x.dim(3) ? turned : concatenate({turned, x.slice(3, width, x.dim(3))}, 3);
}

}  // namespace irc::onnx
