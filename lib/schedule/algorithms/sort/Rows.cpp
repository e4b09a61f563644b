#include "Candidates.h"
#include "Kernels.h"

namespace irc::schedule::sorting {

Launch sortRows(plan::Graph& graph, const Problem& problem, int64_t parts) {
  // Fewer keys are not worth another thread.
  constexpr int64_t kTaskKeys = 4096;
  const DType key = keyDType(problem.data.dtype());
  const Extent longest = ceilDiv(problem.length, parts);
  const Extent fewest = CandidateFinder::shortestRow(problem.wanted);
  const bool maySelect = problem.wanted != problem.length && !Condition::atMost(fewest, longest).neverHolds();
  const bool mustSelect = Condition::atMost(fewest, floorDiv(problem.length, parts)).alwaysHolds();
  const std::optional<CandidateFinder> finder =
      maySelect ? std::optional(CandidateFinder(graph, key, longest, problem.wanted)) : std::nullopt;
  const EntrySorter sorter(graph, longest.max(), (maySelect ? 2 * problem.wanted : longest).typical());
  const Extent room = longest + kSpareEntries;
  const te::Tensor scratch = graph.add("entries", key, {2, room, 2}, {.role = plan::Role::Scratch});

  const Extent pieces = problem.rows * parts;
  const Extent perTask = ceilDiv(kTaskKeys, maximum(longest, 1));
  const auto write = [=](const loop::Task& task) {
    const Entries entries{task.writes(scratch)};
    const Reg rowLength = task.valueOf(problem.length);
    const Reg wanted = task.valueOf(problem.wanted);
    const Reg first = task.number * task.valueOf(perTask);
    forRange("row", first, minimum(first + task.valueOf(perTask), task.valueOf(pieces)), [&](Reg piece) {
      const Reg row = piece / parts;
      const Reg part = parts == 1 ? piece.like(0) : piece - row * parts;
      const Reg begin = part * rowLength / parts;
      const Reg length = (part + 1) * rowLength / parts - begin;
      const Keys keys{task.reads(problem.data) + (row * rowLength + begin), problem.ascending};
      const auto enterAll = [&] {
        forVectors("enter", length.like(0), length, {kLanes},
                   [&](Reg i, int lanes) { entries.store(i, keys.load(i, lanes), begin + i); });
        return length;
      };
      const auto enterSome = [&] { return finder->write(task, keys, length, begin, entries); };
      const auto enterEither = [&] {
        const loop::Variable count("count", length);
        when(length < task.valueOf(fewest), enterAll, [&] { count.set(enterSome()); });
        return *count;
      };
      const Reg count = !maySelect ? enterAll() : mustSelect ? enterSome() : enterEither();
      sorter.write(task, entries, entries + task.valueOf(room), count, task.writes(problem.positions) + piece * wanted,
                   minimum(wanted, length));
    });
  };
  Launch launch{{{}, {problem.data}, {problem.positions}},
                {maySelect ? "select, then sort" : "sort", ceilDiv(pieces, perTask), write}};
  if (finder) launch.call.inputs.push_back(finder->table());
  return launch;
}

}  // namespace irc::schedule::sorting
