#include "Case.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

#include "inspect/Course.h"
#include "irc/support/Compare.h"

namespace irc::differential {
namespace {

int64_t primeBelow(int64_t limit) {
  for (int64_t n = limit - 1; n > 2; --n) {
    int64_t factor = 2;
    while (n % factor != 0) ++factor;
    if (factor == n) return n;
  }
  return 2;
}

}  // namespace

Tensor corner(const Tensor& whole, const Shape& shape) {
  if (shape == whole.shape()) return whole;
  Tensor part(whole.dtype(), shape);
  const int64_t bytes = byteSize(whole.dtype());
  for (int64_t i = 0; i < part.size() && whole.size() > 0; ++i) {
    const Shape position = positionOf(i, shape);
    int64_t from = 0;
    for (size_t d = 0; d < shape.size(); ++d) from = from * whole.shape()[d] + position[d] % whole.shape()[d];
    std::memcpy(static_cast<char*>(part.data()) + i * bytes, static_cast<const char*>(whole.data()) + from * bytes,
                bytes);
  }
  return part;
}

std::vector<std::vector<Tensor>> callsOf(const Case& test) {
  const Function& fn = test.main();
  const ExtentValues ranges = namedExtents(fn);
  const ExtentValues largest = inspect::extentsOfInputs(fn, test.inputs);
  constexpr size_t kSizes = 4;
  std::vector<std::vector<Tensor>> calls;
  std::set<Shape> seen;
  for (size_t round = 0; round < 2 * kSizes; ++round) {
    ExtentValues values;
    Shape sizes;
    for (const auto& [name, most] : largest) {
      const std::array<int64_t, kSizes> choices{most.value(), 0, 1, primeBelow(most.value())};
      const int64_t size = choices[(round + (round < kSizes ? 0 : sizes.size())) % kSizes];
      values[name] = sizes.emplace_back(std::clamp(size, ranges.at(name).min(), most.value()));
    }
    std::vector<Tensor> inputs;
    for (const Value param : fn.params()) {
      const Shape shape = fn[param].type.with(values).shape();
      if (std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }))
        inputs.push_back(corner(test.inputs[param.id], shape));
    }
    if (inputs.size() == test.inputs.size() && seen.insert(sizes).second) calls.push_back(std::move(inputs));
  }
  return calls;
}

}  // namespace irc::differential
