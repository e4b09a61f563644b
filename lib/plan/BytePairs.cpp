// Without a dot product of bytes, x86 multiplies pairs of them and saturates each pair's sum at 16 bits. Two weights of
// 8 bits could pass that, so such sums run on 16-bit values, in a third more instructions. But trained weights with one
// scale are mostly far below their largest, and only a few words of a sum have a pair that could saturate. Those words
// are taken twice, each time with one weight of each pair:
//
//   sum(k) int32(x[k]) * w[k]   becomes   sum(i) pair_bytes(word(x[4 * i]), w[4 * i ..] * kept[4 * i ..]) +
//                                         sum(e) pair_bytes(word(x[4 * unsafe[e]]), w[4 * unsafe[e] ..] * left[e, ..])

#include <algorithm>
#include <unordered_map>

#include "Steps.h"
#include "quantized/IntegerContraction.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

constexpr Dot kPairs{Intrinsic::PairBytes, 4, 1};
/// One word in so many may be unsafe. Layers of one shape all take that many twice, and so share their kernels.
constexpr int64_t kWordsPerUnsafeWord = 24;

/// The words of `term` in which some column of a matrix of int8 `weights` has a pair that could saturate.
std::vector<int64_t> findUnsafeWords(const Graph& graph, const Expr& weights, const Expr& term, int64_t largestData) {
  const Tensor& matrix = graph[weights.tensor()].data;
  const bool rowsAreTerms = weights.arg(0).same(term);
  const int64_t width = matrix.shape()[1];
  const int8_t* data = matrix.elements<int8_t>().data();
  const auto most = static_cast<int>(INT16_MAX / largestData);
  // Weights of opposite signs cannot pass it.
  const auto saturates = [most](int a, int b) { return std::abs(a + b) > most; };
  std::vector<uint8_t> pairs(term.extent() / 2);
  for (int64_t i = 0; i < matrix.shape()[0]; i += rowsAreTerms ? 2 : 1) {
    const int8_t* row = data + i * width;
    if (rowsAreTerms) {
      uint8_t any = 0;
      for (int64_t j = 0; j < width; ++j) any |= saturates(row[j], row[j + width]) ? 1 : 0;
      pairs[i / 2] = any;
    } else {
      for (int64_t j = 0; j < width / 2; ++j) pairs[j] |= saturates(row[2 * j], row[2 * j + 1]) ? 1 : 0;
    }
  }
  std::vector<int64_t> words;
  for (int64_t word = 0; word < term.extent() / kPairs.group; ++word) {
    if ((pairs[2 * word] | pairs[2 * word + 1]) != 0) words.push_back(word);
  }
  return words;
}

class PairFinder {
 public:
  explicit PairFinder(Graph& graph) : graph_(graph) {}

  void visit(Stage& stage, std::vector<Stage>& earlier) {
    if (stage.own || graph_.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph_, stage)) {
      const std::optional<IntegerContraction> found = asIntegerContraction(graph_, stage, sum);
      if (!found || !isCandidate(*found)) continue;
      const Expr& term = sum.axes[0];
      const Expr& weights = found->contraction.weights;
      const te::Interval range = found->dataRange;
      const std::vector<int64_t> unsafe =
          findUnsafeWords(graph_, withoutWidening(weights), term, range.max - range.min);
      const int64_t room = term.extent() / kPairs.group / kWordsPerUnsafeWord;
      const te::Tensor bytes = std::ssize(unsafe) <= room ? asBytes(found->read.load.tensor(), earlier) : te::Tensor();
      if (!bytes) continue;
      Expr total = sumInPairs(bytes(found->read.load.args()), weights, term, unsafe, room);
      if (range.min != 0) total = total + te::sum({term}, weights) * range.min;
      stage.substitute({sum.whole}, {total});
      remarkOnDot(graph_, stage, kPairs);
    }
  }

 private:
  /// A product of a plain matrix of int8 weights that would run on 16-bit values, though its data fits bytes.
  bool isCandidate(const IntegerContraction& product) const {
    const Reduction& sum = product.contraction.sum;
    const Expr& data = product.read.load;
    const Expr weights = withoutWidening(product.contraction.weights);
    const int64_t span = product.dataRange.max - product.dataRange.min;
    if (data.dtype() != DType::I16 || span < 1 || span > UINT8_MAX || !isInside(data) || sum.axes.size() != 1)
      return false;
    const Expr& term = sum.axes[0];
    const std::optional<WordAxis> words = findWordAxis(sum, data);
    if (!words || words->dimension != graph_[data.tensor()].innermost || term.extent() % kPairs.group != 0)
      return false;
    if (weights.op() != te::Op::Load || weights.dtype() != DType::I8 || weights.args().size() != 2) return false;
    const int along = weights.arg(0).same(term) ? 0 : 1;
    return graph_[weights.tensor()].role == Role::Constant && weights.arg(along).same(term) &&
           !weights.arg(1 - along).dependsOn(term) && weights.tensor().shape()[along] == term.extent();
  }

  /// A copy of `shorts` less its lowest value, stored beside it. Undefined unless one store writes it.
  te::Tensor asBytes(const te::Tensor& shorts, std::vector<Stage>& earlier) {
    te::Tensor& bytes = copies_[shorts.id()];
    for (auto stage = earlier.rbegin(); stage != earlier.rend() && !bytes; ++stage) {
      const auto store = std::ranges::find(stage->stores, shorts, &Store::tensor);
      if (store == stage->stores.end()) continue;
      if (!hasAsManyPoints(stage->axes, shorts)) break;
      const TensorInfo info = graph_[shorts];
      const Expr value = te::cast(DType::U8, te::cast(DType::I32, store->value) - info.range->min);
      bytes = graph_.add(shorts.name() + "_bytes", DType::U8, shorts.extents(), {.innermost = info.innermost});
      stage->stores.push_back({bytes(store->target.args()), te::simplify(value)});
    }
    return bytes;
  }

  Expr sumInPairs(const Expr& data, const Expr& weights, const Expr& term, std::vector<int64_t> unsafe, int64_t room) {
    if (unsafe.empty()) return dotProducts(kPairs, {term}, term, data, weights);
    std::vector<int64_t> kept(term.extent(), 1);
    std::vector<int64_t> left(room * kPairs.group);
    for (size_t i = 0; i < unsafe.size(); ++i) {
      for (const int odd : {1, 3}) std::swap(kept[unsafe[i] * kPairs.group + odd], left[i * kPairs.group + odd]);
    }
    unsafe.resize(room);
    const auto lookUp = [&](const char* name, const std::vector<int64_t>& values, const Expr& index) {
      return graph_.addConstant(name, Tensor::fromIntegers(DType::I32, {std::ssize(values)}, values))({index});
    };
    const Exprs again{te::axis("again", room), te::axis(term.name(), kPairs.group)};
    const Expr word =
        te::clamp(te::cast(DType::I64, lookUp("unsafe_words", unsafe, again[0])), 0, term.extent() / kPairs.group - 1);
    const Exprs moved = te::substituteAndSimplify({data, weights}, {term}, {word * kPairs.group + again[1]});
    const Expr isLeft = lookUp("left_weights", left, again[0] * kPairs.group + again[1]);
    return dotProducts(kPairs, {term}, term, data, weights * lookUp("kept_weights", kept, term)) +
           dotProducts(kPairs, again, again[1], moved[0], moved[1] * isLeft);
  }

  Graph& graph_;
  /// By the id of the 16-bit copy.
  std::unordered_map<uint64_t, te::Tensor> copies_;
};

}  // namespace

void multiplyBytePairs(Graph& graph) {
  if (!graph.target.dotPairs || graph.target.dotBytes) return;
  PairFinder finder(graph);
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) { finder.visit(stage, earlier); });
}

}  // namespace irc::plan
