#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "te/Bounds.h"
#include "te/Print.h"
#include "te/Walk.h"

namespace irc::te {
namespace {

int64_t floorOf(int64_t a, int64_t b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

/// One point of the axes, in one call.
struct Point {
  ExtentValues extents;
  ExprMap<int64_t> axes = {};

  int64_t valueOf(const Expr& e) const {
    if (e.op() == Op::Const) return e.integer();
    if (e.op() == Op::Axis) return axes.at(e);
    if (e.op() == Op::Extent) return e.size().with(extents).value();
    const int64_t a = valueOf(e.arg(0));
    if (e.op() == Op::Select) return valueOf(e.arg(a != 0 ? 1 : 2));
    const int64_t b = valueOf(e.args().back());
    switch (e.op()) {
      case Op::Add: return a + b;
      case Op::Sub: return a - b;
      case Op::Mul: return a * b;
      case Op::Min: return std::min(a, b);
      case Op::Max: return std::max(a, b);
      case Op::FloorDiv: return floorOf(a, b);
      case Op::FloorMod: return a - floorOf(a, b) * b;
      case Op::Lt: return a < b ? 1 : 0;
      case Op::Le: return a <= b ? 1 : 0;
      case Op::Ne: return a != b ? 1 : 0;
      case Op::And: return a & b;
      default: return a | b;
    }
  }
};

class RandomRead {
 public:
  explicit RandomRead(uint64_t seed)
      : engine_(seed), i_(axis("i", extent())), k_(axis("k", extent())), size_(extent()) {
    index_ = index(2);
    const Expr bounded = index_ >= 0 && index_ < Expr(size_) + pick<int>({0, 0, 1});
    guard_ = pick<Expr>({integer(DType::Bool, 1), test(), test() && test(), test() || test(), bounded});
  }

  Expr body() const { return select(guard_, Tensor("x", DType::I32, {size_})({index_}), integer(DType::I32, 0)); }

  bool staysInside(const ExtentValues& extents) const {
    Point at{extents};
    for (at.axes[i_] = 0; at.axes[i_] < i_.size().with(extents).value(); ++at.axes[i_]) {
      for (at.axes[k_] = 0; at.axes[k_] < k_.size().with(extents).value(); ++at.axes[k_]) {
        const int64_t index = at.valueOf(index_);
        if (at.valueOf(guard_) != 0 && (index < 0 || index >= size_.with(extents).value())) return false;
      }
    }
    return true;
  }

 private:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

  Extent extent() { return pick<Extent>({n_, n_, n_, m_, 3, n_ + 1, 2 * n_, n_ * m_, floorDiv(n_ + 1, 2)}); }

  Expr index(int depth) {
    if (depth == 0) return pick<Expr>({i_, i_, k_, pick<int>({0, 1, 2}), n_, n_ - 1});
    const Expr a = index(depth - 1);
    const Expr b = index(pick<int>({0, depth - 1}));
    const Expr factor = pick<Expr>({2, 3, n_, m_});
    return pick<Expr>({a, a + b, a - b, a * factor, minimum(a, b), maximum(a, b), floorDiv(a, factor),
                       floorMod(a, factor), select(a < b, a, index(0))});
  }

  Expr test() {
    const Expr a = index(1);
    const Expr b = index(0);
    return pick<Expr>({a < b, b < a, ne(a, b)});
  }

  std::mt19937_64 engine_;
  Extent n_ = Extent::named("n");
  Extent m_ = Extent::named("m");
  Expr i_;
  Expr k_;
  Extent size_;
  Expr index_;
  Expr guard_;
};

TEST(OpenReads, WhatIsProvedHoldsAtEveryPoint) {
  int proved = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const RandomRead read(seed);
    const Expr body = read.body();
    std::vector<Condition> given;
    try {
      for (const ReadCondition& each : conditionsOfReads(body, {})) given.push_back(each.condition);
    } catch (const OpenExtent&) {
      continue;
    } catch (const Error&) {
      EXPECT_FALSE(read.staysInside({{"n", 9}, {"m", 9}})) << print(body);
      continue;
    }
    ++proved;
    EXPECT_NO_THROW(checkReads(body, given)) << print(body);
    for (int call = 0; call < 25; ++call) {
      const ExtentValues extents{{"n", call / 5}, {"m", call % 5}};
      const bool isTaken =
          std::ranges::all_of(given, [&](const Condition& each) { return each.with(extents).alwaysHolds(); });
      EXPECT_TRUE(!isTaken || read.staysInside(extents)) << "seed " << seed << ", call " << call << ": " << print(body);
    }
  }
  EXPECT_GT(proved, 120);
}

}  // namespace
}  // namespace irc::te
