// Seeded random graphs, against finite differences. IRC_GRADIENT_GRAPHS says how many.

#include <fmt/format.h>

#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "grad/Differences.h"

namespace irc::test {
namespace {

/// Writes a graph of matrices, whose steps are built-in operators and computes with random indices.
class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : dice_(seed) {}

  std::string text() {
    for (int steps = 2 + below(4); steps > 0; --steps) step();
    const std::string other = values_[below(static_cast<int>(values_.size()))].name;
    return fmt::format("{}def @main({}%ids: Tensor[(6), int32]) {{\n{}  ({}, {})\n}}\n", definitions_, params_, body_,
                       values_.back().name, other);
  }

 private:
  struct Matrix {
    std::string name;
    int rows;
    int columns;
  };

  int below(int limit) { return static_cast<int>(dice_() % limit); }
  std::string oneOf(const std::vector<std::string>& choices) { return choices[dice_() % choices.size()]; }

  std::string param(int rows, int columns) {
    const std::string name = fmt::format("%p{}", names_++);
    params_ += fmt::format("{}: Tensor[({}, {}), float64], ", name, rows, columns);
    return name;
  }

  void add(const std::string& call, int rows, int columns) {
    values_.push_back({fmt::format("%v{}", names_++), rows, columns});
    body_ += fmt::format("  let {} = {};\n", values_.back().name, call);
  }

  Matrix operand() {
    if (!values_.empty()) return below(3) == 0 ? values_[below(static_cast<int>(values_.size()))] : values_.back();
    const int rows = 1 + below(6);
    const int columns = 1 + below(6);
    return {param(rows, columns), rows, columns};
  }

  /// Of the indices `i`, `j` and `k`.
  std::string index(int depth) {
    if (depth == 0) return oneOf({"i", "j", "k", "i", "j", "k", "cast(%ids[k], dtype=int64)"});
    const std::string a = index(depth - 1);
    const std::string b = index(below(depth));
    const int n = 1 + below(3);
    return oneOf({a, fmt::format("({} + {})", a, b), fmt::format("({} * {} + {})", a, n, b),
                  fmt::format("({} - {} * {})", a, b, n), fmt::format("({} - {})", n + 2, a),
                  fmt::format("floor_divide({}, {})", a, n), fmt::format("floor_mod({}, {})", a, n + 1),
                  fmt::format("minimum({}, {})", a, n), fmt::format("({} * {})", a, b)});
  }

  std::string read() {
    const std::string row = index(below(3));
    const std::string column = index(below(3));
    return oneOf({fmt::format("where({0} >= 0 && {0} < R && {1} >= 0 && {1} < C, %x[{0}, {1}], 0.5)", row, column),
                  fmt::format("%x[floor_mod({}, R), maximum(minimum({}, C - 1), 0)]", row, column)});
  }

  void addCompute(const Matrix& x) {
    const std::string a = read();
    const std::string b = read();
    const std::string term =
        oneOf({a, a + " * " + b, fmt::format("sin({}) + {}", a, b), fmt::format("where({0} > 0.1, {1}, {0} * 3)", a, b),
               fmt::format("{} * max(k < 3) {{ {} }}", a, b),
               fmt::format("where(%ids[k] == {}, {}, 0.25)", oneOf({"i", "j + 1", "2 * i + j", "k - j"}), a)});
    const std::string name = fmt::format("my.op{}", names_++);
    const std::string reduction = oneOf({"sum", "sum", "sum", "max", "min", "prod"});
    const int terms = 1 + below(5);
    const int rows = 1 + below(6);
    const int columns = 1 + below(6);
    definitions_ += fmt::format(
        "op {}(%x: Tensor[(R, C), T], %ids: Tensor[(6), int32]) -> Tensor[({}, {}), T] {{\n"
        "  compute [i, j] {{ tanh({}(k < {}) {{ {} }}) }}\n}}\n",
        name, rows, columns, reduction, terms, term);
    add(fmt::format("{}({}, %ids)", name, x.name), rows, columns);
  }

  void addWindow(const Matrix& x) {
    const int size = 1 + below(3);
    const int stride = 1 + below(3);
    const int dilation = 1 + below(2);
    const int padding = size * dilation / 2 + below(2);
    const std::string weight = fmt::format("reshape({}, newshape=[2, {}, {}])", param(2 * x.rows, size), x.rows, size);
    add(fmt::format(
            "squeeze(nn.conv1d(expand_dims({}, axis=0), {}, strides=[{}], dilation=[{}], padding=[{}]), axis=[0])",
            x.name, weight, stride, dilation, padding),
        2, (x.columns + 2 * padding - (size - 1) * dilation - 1) / stride + 1);
  }

  void step() {
    const Matrix x = operand();
    const auto& [name, rows, columns] = x;
    const int n = 1 + below(4);
    switch (below(14)) {
      case 0:
        return add(
            fmt::format("{}({})", oneOf({"tanh", "sigmoid", "nn.gelu", "nn.relu", "erf", "nn.softplus", "atan"}), name),
            rows, columns);
      case 1: {
        const std::string other = below(2) == 0 ? param(1, columns) : param(rows, 1);
        return add(fmt::format("{}({}, {})", oneOf({"add", "subtract", "multiply", "maximum"}), name, other), rows,
                   columns);
      }
      case 2: return add(fmt::format("nn.dense({}, {})", name, param(n, columns)), rows, n);
      case 3: return add(fmt::format("reshape(transpose({}), newshape=[{}, {}])", name, rows, columns), rows, columns);
      case 4:
        return add(
            fmt::format("{}({}, axis={})",
                        oneOf({"nn.softmax", "nn.log_softmax", "cumsum", "cumprod", "cummax", "reverse", "sort"}), name,
                        n % 2),
            rows, columns);
      case 5:
        return add(fmt::format("{0} * {1}({0}, axis=[{2}], keepdims=True)", name, oneOf({"sum", "mean", "max"}), n % 2),
                   rows, columns);
      case 6:
        return add(fmt::format("concatenate(({0}, {1}, {0}), axis=1)", name, param(rows, n)), rows, 2 * columns + n);
      case 7: return add(fmt::format("take({}, %ids, axis=0)", name), 6, columns);
      case 8:
        return add(fmt::format("if (sum({0}) > 0.25f64) {{ sin({0}) }} else {{ {0} * {0} }}", name), rows, columns);
      case 9: return addWindow(x);
      default: return addCompute(x);
    }
  }

  std::mt19937_64 dice_;
  std::vector<Matrix> values_;
  std::string definitions_;
  std::string params_;
  std::string body_;
  int names_ = 0;
};

TEST(RandomGraphs, AgreeWithFiniteDifferences) {
  constexpr int kCompiledEvery = 25;
  const char* asked = std::getenv("IRC_GRADIENT_GRAPHS");
  const int count = asked != nullptr ? std::stoi(asked) : 150;
  for (int seed = 0; seed < count; ++seed) {
    const std::string text = RandomGraph(seed).text();
    EXPECT_NO_THROW(EXPECT_TRUE(agreesWithDifferences(moduleOf(text), seed, {}, seed % kCompiledEvery == 0))
                    << "seed " << seed)
        << "seed " << seed << "\n"
        << text;
  }
}

}  // namespace
}  // namespace irc::test
