#include <random>

#include "Errors.h"
#include "Lowering.h"

namespace irc::testing {
namespace {

using loop::Loop;
using loop::StageSchedule;
using Steps = std::function<void(StageSchedule&)>;

/// A row-by-row product over a window of three padded rows: two axes, and two reduced ones.
Recipe windowed(Steps steps, const Shape& size = {13, 21, 19}, bool constantWeights = true) {
  OpDef op{.name = "my.window",
           .inputs = {"data", "weights"},
           .infer = [](const Call& c) { return Type(DType::F32, {c.type(0).dim(0), c.type(1).dim(2)}); },
           .compute =
               [](const Call& c, const te::Exprs& i) {
                 const te::Expr tap = te::axis("tap", 3);
                 const te::Expr k = te::axis("k", c.type(0).dim(1));
                 const te::Expr data = te::padded(c.input(0), {i[0] + tap - 1, k}, te::constant(DType::F32, 0));
                 return te::sum({tap, k}, data * c.input(1)({tap, k, i[1]}));
               },
           .schedule = std::move(steps)};
  Recipe recipe{"nn.relu(my.window(%x, %w))", {{"x", random({size[0], size[1]})}}, {}, {}, {std::move(op)}};
  (constantWeights ? recipe.constants : recipe.inputs)["w"] = random({3, size[1], size[2]});
  return recipe;
}

void tile(StageSchedule& s) {
  const auto [rowTile, row] = s.split(s.axis(0), 5);
  const auto [columnTile, column] = s.split(s.axis(1), 8);
  s.reorder({columnTile, rowTile, s.reduction(0), s.reduction(1), row, column});
  s.parallel(columnTile).unroll(row).vectorize(column);
}

TEST(OwnSchedule, ReplacesTheAutomaticOneAndStillFuses) {
  const Lowered lowered = Model(windowed(tile)).check(kAvx2);
  ASSERT_EQ(lowered.launches(), 1);
  EXPECT_EQ(lowered.accumulators(8), 5);
  EXPECT_EQ(lowered.program.kernels[0].tasks, 3);
}

TEST(OwnSchedule, WithNoStepsIsScalar) {
  const Lowered lowered = Model(windowed([](StageSchedule&) {})).check(kAvx2);
  EXPECT_FALSE(lowered.any([](const loop::Instr& instr) { return instr.type.lanes > 1; }));
}

TEST(OwnSchedule, PacksAConstantOnceAndAnInputOnEachCall) {
  const auto packing = [](StageSchedule& s) {
    tile(s);
    s.pack(1);
  };
  for (const bool constant : {true, false}) {
    const Lowered lowered = Model(windowed(packing, {13, 21, 19}, constant)).check(kAvx2);
    EXPECT_EQ(lowered.launches(), constant ? 1 : 2);
    EXPECT_EQ(lowered.accumulators(8, "packed"), 5);
  }
}

TEST(OwnSchedule, MayVectorizeAReduction) {
  const auto steps = [](StageSchedule& s) { s.vectorize(s.split(s.reduction(1), 8).second); };
  EXPECT_TRUE(Model(windowed(steps)).check(kAvx2).uses(loop::Opcode::Fold));
}

TEST(OwnSchedule, RefusesEachIllegalStepWithItsReason) {
  using S = StageSchedule;
  const std::vector<std::pair<const char*, Steps>> cases = {
      {"there is no axis 2: the result has 2", [](S& s) { s.axis(2); }},
      {"there is no reduced axis 2: the operator has 2", [](S& s) { s.reduction(2); }},
      {"there is no input 2 to pack", [](S& s) { s.pack(2); }},
      {"cannot split k by 0", [](S& s) { s.split(s.reduction(1), 0); }},
      {"one turn would cover more than",
       [](S& s) { s.split(s.split(s.split(s.axis(0), 1 << 30).first, 1 << 30).first, 1 << 30); }},
      {"cannot split tap: it is unrolled", [](S& s) { s.unroll(s.reduction(0)).split(s.reduction(0), 2); }},
      {"which leaves a remainder", [](S& s) { s.split(s.split(s.axis(0), 8).second, 3); }},
      {"the loop no longer exists",
       [](S& s) {
         const Loop rows = s.axis(0);
         s.split(rows, 2);
         s.unroll(rows);
       }},
      {"an earlier step fused it",
       [](S& s) {
         s.fuse(s.axis(0), s.axis(1));
         s.axis(0);
       }},
      {"only two whole, serial axes", [](S& s) { s.fuse(s.axis(1), s.reduction(0)); }},
      {"only two whole, serial axes", [](S& s) { s.fuse(s.split(s.axis(0), 2).second, s.axis(1)); }},
      {"into 2 parts: it must be a whole, serial axis", [](S& s) { s.divide(s.axis(0), 2); }},
      {"reorder names a loop twice", [](S& s) { s.reorder({s.axis(0), s.axis(0)}); }},
      {"within which it counts",
       [](S& s) {
         const auto [outer, inner] = s.split(s.axis(0), 4);
         s.reorder({inner, outer});
       }},
      {"within which it counts",
       [](S& s) {
         const auto [outer, inner] = s.split(s.reduction(1), 1);
         s.reorder({inner, outer});
       }},
      {"is already parallel", [](S& s) { s.parallel(s.axis(0)).unroll(s.axis(0)); }},
      {"k is a reduction loop, so its turns cannot run in parallel", [](S& s) { s.parallel(s.reduction(1)); }},
      {"more than 1024 copies", [](S& s) { s.unroll(s.axis(0)).unroll(s.axis(1)); }},
      {"more than 1024 copies", [](S& s) { s.unroll(s.reduction(0)).unroll(s.reduction(1)); }},
      {"more than 1024 copies", [](S& s) { s.unroll(s.reduction(1)).unroll(s.axis(0)); }},
      {"it is not the innermost loop of its axis", [](S& s) { s.vectorize(s.split(s.axis(1), 8).first); }},
      {"it has 300 turns, and a vector at most 256 lanes", [](S& s) { s.vectorize(s.axis(1)); }},
      {"is already the vector loop", [](S& s) { s.vectorize(s.axis(0)).vectorize(s.reduction(0)); }},
      {"is outside the parallel loop", [](S& s) { s.parallel(s.axis(1)); }},
      {"is outside the serial loop", [](S& s) { s.unroll(s.axis(0)); }},
      {"is inside the reduction loop tap", [](S& s) { s.reorder({s.reduction(0), s.axis(1)}); }},
  };
  for (const auto& each : cases) {
    const Model model(windowed(each.second, {13, 400, 300}));
    EXPECT_REFUSED(model.lower(kAvx2), "my.window: illegal schedule: ") << each.first;
    EXPECT_REFUSED(model.lower(kAvx2), each.first);
  }
}

/// A legal schedule that depends on the seed alone.
class RandomSteps {
 public:
  RandomSteps(StageSchedule& schedule, uint64_t seed) : s_(schedule), engine_(seed) {}

  void apply() {
    std::vector<Loop> spatial = {s_.axis(0), s_.axis(1)};
    if (below(5) == 0) spatial = {s_.fuse(spatial[0], spatial[1])};
    const size_t vectorAxis = below(spatial.size() + 3);
    size_t axis = 0;
    std::vector<std::vector<Loop>> outer;
    std::vector<std::vector<Loop>> reduced;
    for (const Loop loop : spatial) outer.push_back(cut(loop, axis++ == vectorAxis));
    for (const size_t i : {0, 1}) reduced.push_back(cut(s_.reduction(i), axis++ == vectorAxis));

    std::vector<Loop> order = interleave(outer);
    for (size_t i = 0, count = below(order.size() + 1); i < count; ++i) s_.parallel(order[i]);
    for (const Loop loop : interleave(reduced)) order.push_back(loop);
    for (const Loop loop : interleave(tile_)) order.push_back(loop);
    s_.reorder(order);
    for (const size_t input : {0, 1}) {
      if (below(3) == 0) s_.pack(input);
    }
    if (below(6) == 0) s_.stream();
  }

 private:
  size_t below(size_t count) { return engine_() % count; }
  int64_t oneOf(std::initializer_list<int64_t> choices) { return choices.begin()[below(choices.size())]; }

  /// Gives an axis its part of the tile, and returns its other loops.
  std::vector<Loop> cut(Loop loop, bool vectorizes) {
    std::vector<Loop>& inner = tile_.emplace_back();
    if (vectorizes) {
      const auto [rest, lanes] = s_.split(loop, oneOf({1, 2, 3, 4, 8, 12, 16, 32}));
      s_.vectorize(lanes);
      inner = {lanes};
      loop = rest;
    }
    if (below(2) == 0) {
      const auto [rest, copies] =
          s_.split(loop, oneOf({1, 2, 3}), below(2) == 0 ? loop::Tail::Peel : loop::Tail::Balance);
      s_.unroll(copies);
      inner.insert(inner.begin(), copies);
      loop = rest;
    }
    if (below(2) == 0) return {loop};
    const auto [block, within] = s_.split(loop, oneOf({1, 2, 3, 5}));
    return {block, within};
  }

  /// Keeps the order within each list.
  std::vector<Loop> interleave(std::vector<std::vector<Loop>> lists) {
    std::vector<Loop> all;
    while (std::erase_if(lists, [](const std::vector<Loop>& list) { return list.empty(); }), !lists.empty()) {
      std::vector<Loop>& list = lists[below(lists.size())];
      all.push_back(list.front());
      list.erase(list.begin());
    }
    return all;
  }

  StageSchedule& s_;
  std::mt19937_64 engine_;
  std::vector<std::vector<Loop>> tile_;
};

TEST(OwnSchedule, NoLegalScheduleChangesTheResult) {
  const std::vector<Shape> sizes = {{13, 11, 19}, {7, 23, 5}, {1, 5, 37}, {17, 1, 1}, {2, 2, 2}};
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const auto steps = [&](StageSchedule& s) { RandomSteps(s, seed).apply(); };
    Model(windowed(steps, sizes[seed % sizes.size()], seed % 3 != 0)).check(seed % 4 == 0 ? kSse2 : kAvx2);
  }
}

}  // namespace
}  // namespace irc::testing
