#include "CheckedIndices.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

/// Each box's lower corner, then its upper one.
Term cornersOf(Site& site) {
  const Term boxes = widened(site[0]);
  if (boxes.rank() != 3 || differ(boxes.extent(2), 4))
    throw site.error("the boxes must be (batch, boxes, 4), but are {}", site[0].type());
  const Term first = section(boxes, 2, 0, 2), second = section(boxes, 2, 2, 2);
  if (site.flag("center_point_box")) return concatenate({first - second / 2, first + second / 2}, 2);
  return concatenate({call("minimum", {first, second}), call("maximum", {first, second})}, 2);
}

Term convertNonMaxSuppression(Site& site) {
  const Term scores = site[1];
  Terms operands{cornersOf(site), scores, site.has(2) ? site[2] : site.scalar(DType::I64, 0),
                 site.has(3) ? site[3] : site.scalar(DType::F32, 0)};
  if (site.has(4)) operands.push_back(site[4]);
  return call("vision.nms", operands, {{"extent", extentSetByData(site, scores.count())}});
}

Term convertRoiAlign(Site& site) {
  const Term x = site.withRank(0, 1);
  const std::string_view attribute = "coordinate_transformation_mode";
  const bool isAligned = site.has(attribute)
                             ? site.choice(attribute, {"half_pixel", "output_half_pixel"}) == "half_pixel"
                             : site.opset() >= 16;
  const Attrs attrs{{"pooled_size", Shape{site.integer("output_height", 1), site.integer("output_width", 1)}},
                    {"spatial_scale", site.real("spatial_scale", 1)},
                    {"sampling_ratio", site.integer("sampling_ratio", 0)},
                    {"aligned", isAligned},
                    {"mode", site.choice("mode", {"avg", "max"})}};
  return call("vision.roi_align", {x, site[1], checkedIndices(site, site[2], {x.extent(0)}, Negative::IsError)}, attrs);
}

}  // namespace

void addDetection(Converters& table) {
  table["NonMaxSuppression"] = convertNonMaxSuppression;
  table["RoiAlign"] = convertRoiAlign;
}

}  // namespace irc::onnx
