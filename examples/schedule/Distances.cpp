// An operator that brings its own schedule: the squared distance from each point to each centre.

#include <irc/irc.h>

#include <exception>
#include <iostream>
#include <vector>

using namespace irc;

namespace {

Type inferDistances(const Call& c) {
  const Type& points = c.type(0);
  const Type& centres = c.type(1);
  if (points.rank() != 2 || centres.rank() != 2 || points.dim(1) != centres.dim(1))
    throw c.error("wants two matrices with rows of one length, not {} and {}", points, centres);
  return {points.dtype(), {points.dim(0), centres.dim(0)}};
}

te::Expr computeDistances(const Call& c, const te::Exprs& i) {
  const te::Expr k = te::axis("k", c.type(0).dim(1));
  const te::Expr gap = c.input(0)({i[0], k}) - c.input(1)({i[1], k});
  return te::sum({k}, gap * gap);
}

/// Keeps the sums of four points by two vectors of centres in registers.
void scheduleDistances(loop::StageSchedule& s) {
  const int64_t lanes = s.target().lanes(DType::F32);
  const auto [pointTile, point] = s.split(s.axis(0), 4, loop::Tail::Balance);
  const auto [centreTile, centres] = s.split(s.axis(1), 2 * lanes);
  const auto [vector, lane] = s.split(centres, lanes);
  s.reorder({pointTile, centreTile, s.reduction(0), point, vector, lane});
  s.parallel(pointTile).unroll(point).unroll(vector).vectorize(lane);
  // Last, because the copy follows the loops as they are now. It puts the centres of one vector side by side.
  s.pack(1);
}

}  // namespace

int main() try {
  Compiler compiler;
  compiler.addOp({.name = "my.distances",
                  .summary = "The squared distance between each pair of rows.",
                  .inputs = {"points", "centres"},
                  .infer = inferDistances,
                  .compute = computeDistances,
                  .schedule = scheduleDistances});

  const std::vector<Tensor> inputs = {randomTensor(DType::F32, {101, 24}, 1)};
  Builder b(compiler.registry(), "main");
  const Value points = b.param("points", Type::of(inputs[0]));
  const Value centres = b.constant(randomTensor(DType::F32, {50, 24}, 2));
  const Module module = compiler.moduleOf(b.finish(b.call("sqrt", {b.call("my.distances", {points, centres})})));
  for (const loop::Launch& launch : compiler.lower(module).launches)
    std::cout << launch.name << ": " << launch.schedule << '\n';

  const std::string apart = difference(compiler.compile(module).run(inputs)[0], compiler.interpret(module, inputs)[0]);
  std::cout << (apart.empty() ? "The result agrees with the interpreter's." : apart) << '\n';
  return apart.empty() ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what();
  return 1;
}
