#include "Spellings.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

namespace irc::text {
namespace {

std::optional<Attr> takeAttr(Attrs& attrs, std::string_view name) {
  const Attr* found = attrs.find(name);
  if (found == nullptr) return std::nullopt;
  Attr taken = *found;
  Attrs rest;
  for (const auto& [key, value] : attrs) {
    if (key != name) rest.set(key, value);
  }
  attrs = std::move(rest);
  return taken;
}

void moderniseResize(WrittenCall& call) {
  if (const Attr* method = call.attrs.find("method"); method != nullptr && method->is<std::string>()) {
    std::string name = method->text();
    std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
    call.attrs.set("method", name);
  }
  if (call.op == "nn.upsampling") {
    if (const auto scale = takeAttr(call.attrs, "scale")) call.attrs.set("scale_h", *scale).set("scale_w", *scale);
    return;
  }
  if (const auto corners = takeAttr(call.attrs, "align_corners")) {
    call.attrs.set("coordinate_transformation_mode", *corners == Attr(true) ? "align_corners" : "asymmetric");
  }
  if (const auto alpha = takeAttr(call.attrs, "bicubic_alpha")) call.attrs.set("cubic_alpha", *alpha);
  if (const auto exclude = takeAttr(call.attrs, "bicubic_exclude")) call.attrs.set("cubic_exclude", *exclude);
}

}  // namespace

std::span<const OpRef> lookUp(const Registry& registry, std::string_view name) {
  const std::span<const OpRef> found = registry.find(name);
  if (!found.empty() || !name.starts_with(kBuiltinPrefix)) return found;
  return registry.findBuiltin(name.substr(kBuiltinPrefix.size()));
}

std::string_view currentName(std::string_view name) {
  static constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"image.resize", "image.resize2d"},
      {"contrib.adaptive_avg_pool2d", "nn.adaptive_avg_pool2d"},
      {"contrib.adaptive_max_pool2d", "nn.adaptive_max_pool2d"},
      {"_contrib_reverse_reshape", "contrib_reverse_reshape"},
      {"nn.contrib_conv2d_NCHWc", "nn.conv2d"},
      {"nn.contrib_depthwise_conv2d_NCHWc", "nn.conv2d"},
      {"on_device", "copy"},
      {"device_copy", "copy"}};
  for (const auto& [old, current] : kRenamed) {
    if (name == old) return current;
  }
  return name;
}

void modernise(WrittenCall& call) {
  const std::string_view op = call.op;
  if (op == "copy") call.attrs = {};
  takeAttr(call.attrs, "auto_scheduler_rewritten_layout");
  takeAttr(call.attrs, "meta_schedule_original_shape");
  if (const auto layout = takeAttr(call.attrs, "weight_layout")) call.attrs.set("kernel_layout", *layout);

  if (op == "nn.pad" && call.operands == 1) {
    call.lastOperand = takeAttr(call.attrs, "pad_value").value_or(0);
  } else if (op == "image.resize2d" || op == "nn.upsampling") {
    moderniseResize(call);
  } else if (op == "qnn.dequantize" && !call.attrs.find("out_dtype")) {
    call.attrs.set("out_dtype", DType::F32);
  } else if (op == "nn.batch_matmul" && call.attrsInMetadata && !call.attrs.find("transpose_b")) {
    call.attrs.set("transpose_b", true);
  } else if (op == "arange" && call.operands == 3) {
    // TVM repeats the operands there. Only a whole number says what an operand that is no constant holds.
    for (const std::string_view repeated : {"start", "stop", "step"}) {
      const Attr* value = call.attrs.find(repeated);
      if (value != nullptr && !value->is<int64_t>() && !value->is<Extent>()) takeAttr(call.attrs, repeated);
    }
  } else if (op == "reshape" && takeAttr(call.attrs, "reverse") == Attr(true)) {
    call.op = "contrib_reverse_reshape";
  }

  // For some months these took as operands what their attributes also said.
  static constexpr std::pair<std::string_view, std::string_view> kRepeated[] = {
      {"reshape", "newshape"}, {"strided_slice", "begin"}, {"broadcast_to", "shape"}};
  for (const auto& [name, attr] : kRepeated) {
    const Attr* value = op == name ? call.attrs.find(attr) : nullptr;
    if (value != nullptr && !value->isNone() && call.operands == (op == "strided_slice" ? 4 : 2)) call.operands = 1;
  }
}

Attr splitSections(const Type& result, int64_t axis) {
  Shape cuts;
  for (const Type& field : result.fields()) {
    if (axis < -field.rank() || axis >= field.rank()) return {};
    if (field.dim(static_cast<int>(axis)) > INT32_MAX) return {};
    cuts.push_back((cuts.empty() ? 0 : cuts.back()) + field.dim(static_cast<int>(axis)));
  }
  if (cuts.empty()) return {};
  cuts.pop_back();
  const auto likeFirst = [&](const Type& field) { return field == result.fields().front(); };
  return std::all_of(result.fields().begin(), result.fields().end(), likeFirst) ? Attr(cuts.size() + 1) : Attr(cuts);
}

}  // namespace irc::text
