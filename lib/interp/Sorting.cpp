#include "Sorting.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "irc/interp/Interpreter.h"
#include "te/AxisLists.h"
#include "te/Order.h"
#include "te/Walk.h"

namespace irc::interp {
namespace {

/// Shorter axes follow the definition, which so stays tested.
constexpr int64_t kMostCompared = 8;

/// `keys` has the rows and then the axis of the order.
Tensor sortedPositions(const Tensor& keys, const te::SortedPositions& sorted) {
  const auto isBelow = [&](int64_t a, int64_t b) {
    if (keys.dtype() == DType::U64) return keys.elements<uint64_t>()[a] < keys.elements<uint64_t>()[b];
    if (!isFloat(keys.dtype())) return keys.integer(a) < keys.integer(b);
    return !std::isnan(keys.real(a)) && !(keys.real(a) >= keys.real(b));
  };
  const int64_t length = keys.shape().back();
  const int64_t count = sorted.count().value();
  Shape shape = keys.shape();
  shape.back() = count;
  std::vector<int64_t> result;
  std::vector<int64_t> positions(length);
  for (int64_t row = 0; row < keys.size(); row += length) {
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::sort(positions, [&](int64_t a, int64_t b) {
      if (isBelow(row + a, row + b)) return sorted.order.ascending;
      return isBelow(row + b, row + a) ? !sorted.order.ascending : a < b;
    });
    result.insert(result.end(), positions.begin(), positions.begin() + count);
  }
  return Tensor::fromIntegers(DType::I32, shape, result);
}

}  // namespace

Tensor evaluateWithSort(const te::Compute& compute, std::span<const Tensor> inputs, int threads) {
  for (const te::Expr& whole : te::collect(compute.body, te::Op::Reduce)) {
    const std::optional<te::SortedPositions> sorted = te::asSortedPositions(whole, compute.axes);
    const int64_t length = sorted ? sorted->order.axis.extent() : 0;
    if (length <= kMostCompared || sorted->count().value() > length) continue;
    const te::Compute keys{compute.inputs, te::joined(sorted->rows, {sorted->order.axis}), sorted->order.key};
    std::vector<Tensor> data(inputs.begin(), inputs.end());
    data.push_back(sortedPositions(evaluate(keys, inputs, threads), *sorted));
    te::Compute remaining = compute;
    const te::Tensor& positions = remaining.inputs.emplace_back("positions", DType::I32, data.back().shape());
    const te::Expr place = sorted->place.defined() ? sorted->place : 0;
    remaining.body = te::substitute(compute.body, {{whole, positions(te::joined(sorted->rows, {place}))}});
    return evaluate(remaining, data, threads);
  }
  return {};
}

}  // namespace irc::interp
