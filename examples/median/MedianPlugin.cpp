// An operator backed by a C function, for what no tensor expression can say. irc calls it, but cannot fuse with it.

#include <irc/irc.h>

#include "median.h"

using namespace irc;

namespace {

Type inferMedian(const Call& c) {
  const Type& data = c.type(0);
  if (data.dtype() != DType::F32 || data.rank() == 0 || data.dim(-1) == 0) {
    throw c.error("the data must be float32, with a last axis that is not empty, but is {}", data);
  }
  return {DType::F32, Shape(data.shape().begin(), data.shape().end() - 1)};
}

/// Runs at compile time. The kernel outlives the `Call`, so it keeps copies of what it needs.
ExternalKernel medianKernel(const Call& c) {
  return [rows = c.result().size(), width = c.type(0).dim(-1)](const void* const* inputs, void* const* outputs) {
    const auto* data = static_cast<const float*>(inputs[0]);
    auto* medians = static_cast<float*>(outputs[0]);
    for (int64_t row = 0; row < rows; ++row) medians[row] = medianOf(data + row * width, width);
  };
}

}  // namespace

IRC_PLUGIN(compiler) {
  compiler.addOp({.name = "my.median",
                  .summary = "The lower median along the last axis.",
                  .inputs = {"data"},
                  .infer = inferMedian,
                  .external = medianKernel});
}
