#include "Site.h"

namespace irc::onnx {

void addGridSample(Converters& table) {
  table["GridSample"] = [](Site& site) {
    const std::string mode = site.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
    return call("image.grid_sample", {site[0], site[1]},
                {{"method", mode.starts_with("bi") ? mode.substr(2) : mode},
                 {"padding_mode", site.choice("padding_mode", {"zeros", "border", "reflection"})},
                 {"align_corners", site.flag("align_corners")}});
  };
}

}  // namespace irc::onnx
