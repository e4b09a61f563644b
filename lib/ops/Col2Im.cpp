#include "Families.h"
#include "Formulas.h"
#include "Window.h"

namespace irc::ops {
namespace {

/// The windows whose contents the operand holds.
struct Blocks {
  explicit Blocks(const Call& c) : image(extentsIn(c, "image_size", 1)) {
    if (image.empty() || image.size() > 3) throw c.error("image_size={} must have 1 to 3 entries", image.str());
    sizes = perAxis(c, "kernel_size", image.size(), 1);
    windows = windowsOf(c, sizes.values());
    counts = windowCounts(c, windows, image, false);
    for (const Extent& size : sizes) cells = checkedProduct(c, cells, size);
  }

  Extents image;
  Extents sizes;
  std::vector<Window> windows;
  Extents counts;
  Extent cells = 1;
};

Type inferCol2Im(const Call& c) {
  requireDType(c, 0, kNumbers);
  const Type& data = requireRank(c, 0, 3);
  const Blocks blocks(c);
  c.require(divides(blocks.cells, data.extent(1)), "axis 1 of {} is no multiple of a window's {} cells", data,
            blocks.cells);
  c.require(Condition::equal(data.extent(2), blocks.counts.product()), "the image has {} windows, but data is {}",
            blocks.counts.str(), data);
  return {data.dtype(), chained({data.extent(0), floorDiv(data.extent(1), blocks.cells)}, blocks.image)};
}

/// Each pixel looks for the window that has it in each cell.
Expr computeCol2Im(const Call& c, const Exprs& i) {
  const Blocks blocks(c);
  const Exprs cells = cellAxes(blocks.windows);
  Exprs window;
  Expr exists = te::integer(DType::Bool, 1);
  for (size_t d = 0; d < cells.size(); ++d) {
    const Window& along = blocks.windows[d];
    const Expr start = i[2 + d] + along.before - cells[d] * along.dilation;
    const Expr number = te::floorDiv(start, along.stride);
    exists = exists && te::eq(te::floorMod(start, along.stride), 0) && number >= 0 && number < blocks.counts[d];
    window.push_back(te::clamp(number, 0, blocks.counts[d] - 1));
  }
  const Expr element =
      c.input(0)({i[0], i[1] * blocks.cells + te::flatten(cells, blocks.sizes), te::flatten(window, blocks.counts)});
  return te::sum(cells, te::select(exists, element, te::like(element, 0)));
}

}  // namespace

void defineCol2Im(Registry& ops) {
  define(ops, {.name = "nn.col2im",
               .summary = "Adds the windows in `data` `(N, C * cells, windows)` into the places that they have in an "
                          "image of `image_size`, with channels first.",
               .inputs = {"data"},
               .attrs = {{"image_size", Kind::Ints},
                         {"kernel_size", Kind::Ints},
                         {"strides", Kind::Ints, Ints{1}},
                         {"padding", Kind::Ints, Ints{0}},
                         {"dilation", Kind::Ints, Ints{1}}},
               .infer = inferCol2Im,
               .compute = computeCol2Im});
}

}  // namespace irc::ops
