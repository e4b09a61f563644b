#include <algorithm>
#include <optional>
#include <string>

#include "Site.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

/// No axis is this long, so a bound or a step beyond it means the same.
constexpr int64_t kFar = int64_t{1} << 47;

/// The place that a bound of a slice stands for among `n` elements, from `low` to `high`.
Extent placeOf(const Extent& at, const Extent& n, const Extent& low, const Extent& high) {
  // Exporters write the ends of int64 for "all the way", though a product of extents could be as large.
  if (at.min() >= kFar) return high;
  if (at.max() <= -kFar) return minimum(low, high);
  // `n - 1` is negative only on an empty axis, where it does not matter from which end it counts.
  const bool countsFromFront = Condition::atMost(n - 1, at).alwaysHolds() && at.isOpen();
  const Extent isNegative = countsFromFront ? 0 : minimum(maximum(-at, 0), 1);
  return minimum(maximum(at + isNegative * n, low), high);
}

bool picksOne(const Extent& start, const Extent& stop) {
  return stop.min() >= kFar ? start == -1
                            : start.max() > -kFar && stop.max() > -kFar && start.min() < kFar && stop - start == 1;
}

/// The cuts that one `strided_slice` makes.
class Cuts {
 public:
  void add(int64_t axis, const Extent& n, const Extent& start, const Extent& stop, int64_t given) {
    if (n == 0) return;
    const int64_t longest = std::min(n.max(), kFar);
    const int64_t step = std::clamp(given, -longest, longest);
    const Extent high = step < 0 ? n - 1 : n;
    const Extent first = placeOf(start, n, 0, high);
    const Extent last = placeOf(stop, n, step < 0 ? -1 : 0, high);
    if (first == 0 && last == n && step == 1) return;
    if (Condition::atMost(step > 0 ? last : first, step > 0 ? first : last).alwaysHolds()) {
      push(axis, 0, 0, 1);
    } else if (step == 1 && (last - first).isOpen() && picksOne(start, stop)) {
      // From these bounds the operator makes an extent of 1, which broadcasts.
      push(axis, start, stop, 1);
    } else if (step > 0) {
      // Relay refuses a range that points the wrong way.
      push(axis, first, maximum(first, last), step);
    } else if (n.isOpen() || first.isOpen() || last.isOpen()) {
      // A bound of -1 would count from the end.
      reversed_.push_back(axis);
      push(axis, high - first, maximum(high - first, high - last), -step);
    } else {
      push(axis, first, last < 0 ? -n - 1 : last, step);
    }
  }

  Term apply(Term x) const {
    for (const int64_t axis : reversed_) x = call("reverse", {x}, {{"axis", axis}});
    if (axes_.empty()) return x;
    return call("strided_slice", {x}, {{"begin", begin_}, {"end", end_}, {"strides", strides_}, {"axes", axes_}});
  }

 private:
  void push(int64_t axis, const Extent& begin, const Extent& end, int64_t stride) {
    axes_.push_back(axis);
    begin_.push_back(begin);
    end_.push_back(end);
    strides_.push_back(stride);
  }

  Shape reversed_;
  Shape axes_;
  Extents begin_;
  Extents end_;
  Shape strides_;
};

/// A slice whose bounds or step depend on data is a gather.
Term sliceAtRunTime(const Site& site, const Term& x, int64_t axis, const Term& start, const Term& stop,
                    const Term& givenStep) {
  const auto clamp = [](const Term& value, const Term& low, const Term& high) {
    return call("minimum", {call("maximum", {value, low}), high});
  };
  const Term n = number(site.builder(), x.extent(axis));
  const Term step = site.folded(clamp(givenStep, n.scalar(-kFar), n.scalar(kFar)));
  const Term shift = site.folded((step < 0).cast(DType::I64));
  const auto place = [&](const Term& at, const Term& low) { return clamp(where(at < 0, at + n, at), low, n - shift); };
  const Term first = place(start, n.scalar(0));
  const Term steps = 0 - call("floor_divide", {first - place(stop, 0 - shift), step});
  // No size is negative, so a step of 0 fails the call.
  const Term count = where(equals(step, 0), n.scalar(-1), call("maximum", {steps, n.scalar(0)}));
  const Extent size = sizeOf(site, count, x.extent(axis));
  if (size.max() < 0) throw site.error("the step along axis {} is 0", axis);
  return call("take", {x, positions(site, size) * step + first}, {{"axis", axis}});
}

Term convertSlice(Site& site) {
  Term x = site[0];
  const IntegerList starts(site, 1, "starts");
  const IntegerList ends(site, 2, "ends");
  const Shape axes = site.distinctAxes(site.integersOf(3, "axes").value_or(iota(std::ssize(starts))), x.rank());
  const IntegerList steps(site, 4);
  if (ends.size() != starts.size() || axes.size() != starts.size() || (site.has(4) && steps.size() != starts.size())) {
    throw site.error("starts {}, ends {}, axes {} and steps {} differ in length", starts.str(), ends.str(),
                     shapeText(axes), steps.str());
  }
  Cuts cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::optional<Extent> step = site.has(4) ? steps.formula(i) : Extent(1);
    if (step == Extent(0)) throw site.error("the step along axis {} is 0", axes[i]);
    if (starts.formula(i) && ends.formula(i) && step && !step->isOpen()) {
      cuts.add(axes[i], x.extent(axes[i]), *starts.formula(i), *ends.formula(i), step->value());
    } else {
      x = sliceAtRunTime(site, x, axes[i], starts.term(i), ends.term(i),
                         step ? number(site.builder(), *step) : steps.term(i));
    }
  }
  return cuts.apply(x);
}

/// Padding that goes round the axis, or is reflected more than once.
Term padByTable(const Site& site, const Term& x, int axis, int64_t before, int64_t after, bool reflect) {
  const int64_t n = x.dim(axis);
  if (before == 0 && after == 0) return x;
  if (n == 0) throw site.error("axis {} of {} has no elements to pad with", axis, x.type());
  const int64_t period = reflect ? std::max<int64_t>(2 * n - 2, 1) : n;
  Shape sources =
      iota(site.tableSize(static_cast<double>(before) + static_cast<double>(after) + static_cast<double>(n)));
  for (int64_t& source : sources) {
    source = ((source - before) % period + period) % period;
    if (source >= n) source = period - source;
  }
  return call("take", {x, site.constant({std::ssize(sources)}, sources)}, {{"axis", axis}});
}

/// What one entry of `pads` does to its side of an axis.
struct Margin {
  Margin(const Site& site, const IntegerList& pads, size_t i) {
    if (const std::optional<Extent>& width = pads.formula(i)) {
      added = maximum(*width, 0);
      removed = maximum(-*width, 0);
      return;
    }
    const Term width = pads.term(i);
    added = sizeOf(site, call("maximum", {width, width.scalar(0)}));
    removed = sizeOf(site, call("maximum", {0 - width, width.scalar(0)}));
  }

  Extent added;
  Extent removed;
};

Term convertPad(Site& site) {
  Term x = site[0];
  const std::string mode = site.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const IntegerList pads(site, 1, "pads", Dependence::Given);
  const Term value = site.has(2) && site[2].size() > 0 ? site[2].reshape({}) : x.scalar(site.real("value", 0));
  const Shape axes = site.has(3) ? site.distinctAxes(site.integersOf(3), x.rank()) : iota(x.rank());
  if (pads.size() != 2 * axes.size()) throw site.error("pads {} do not fit {} axes", pads.str(), axes.size());

  const Shape none{0, 0};
  Attr::List widths(x.rank(), none);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const Margin before(site, pads, i);
    const Margin after(site, pads, i + axes.size());
    const Extent kept = x.extent(axis) - (before.removed + after.removed);
    if (kept.max() < 0) throw site.error("pads {} remove more than axis {} of {} has", pads.str(), axis, x.type());
    if (kept != x.extent(axis)) x = section(x, axis, before.removed, kept);
    const Extents width{before.added, after.added};
    const bool isFixed = !width.isOpen() && !kept.isOpen();
    if (isFixed && (mode == "wrap" || (mode == "reflect" && maximum(width[0], width[1]) >= kept))) {
      x = padByTable(site, x, axis, width[0].value(), width[1].value(), mode == "reflect");
    } else {
      widths[axis] = width;
    }
  }
  if (widths == Attr::List(x.rank(), none)) return x;
  return call("nn.pad", {x, value}, {{"pad_width", widths}, {"pad_mode", mode}});
}

}  // namespace

void addSlicing(Converters& table) {
  table["Pad"] = convertPad;
  table["Slice"] = convertSlice;
}

}  // namespace irc::onnx
