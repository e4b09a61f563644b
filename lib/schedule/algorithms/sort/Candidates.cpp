#include "Candidates.h"

#include <vector>

namespace irc::schedule::sorting {
namespace {

using loop::Variable;
using te::Op;

/// The table has a row for each mask of so many lanes: those of them that are set. After all rows come their counts.
constexpr int kMaskLanes = 8;
constexpr int64_t kMasks = 1 << kMaskLanes;
/// The keys that are tested at once.
constexpr int kTestedLanes = 32;
/// With so many keys for each wanted one, a branch around the listing is seldom taken.
constexpr int64_t kSparseKeys = 512;
/// Up to so many minima are compared in pairs, and more are bisected.
constexpr int64_t kMostCompared = 64;

Extent groupsFor(const Extent& wanted) { return ceilDiv(2 * maximum(wanted, 1), kLanes) * kLanes; }

Tensor setLanes() {
  std::vector<int64_t> table(kMasks * (kMaskLanes + 1));
  for (int64_t mask = 0; mask < kMasks; ++mask) {
    int64_t& count = table[kMasks * kMaskLanes + mask];
    for (int lane = 0; lane < kMaskLanes; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask * kMaskLanes + count++] = lane;
    }
  }
  return Tensor::fromIntegers(DType::U8, {std::ssize(table)}, table);
}

/// Bit `i` is lane `i`.
Reg bitsOf(const Reg& flags) {
  const Reg zero(flags.ir(), flags.ir().constant(te::integer(DType::U32, 0)));
  return select(flags, zero.like(1) << zero.ramp(flags.lanes()), zero).fold(Op::Or).as(DType::I64);
}

}  // namespace

CandidateFinder::CandidateFinder(plan::Graph& graph, DType key, const Extent& length, const Extent& wanted)
    : wanted_(wanted),
      // An open row is taken to be long, since that is where the time goes.
      isSparse_(length.max() / kSparseKeys >= wanted.typical()),
      table_(graph.addTable("set_lanes", setLanes())),
      minima_(graph.add("minima", key, {groupsFor(wanted)}, {.role = plan::Role::Scratch})),
      positions_(graph.add("candidates", DType::I32, {length + kMaskLanes}, {.role = plan::Role::Scratch})) {}

Extent CandidateFinder::shortestRow(const Extent& wanted) { return 2 * groupsFor(wanted); }

Reg CandidateFinder::write(const loop::Task& task, const Keys& keys, const Reg& length, const Reg& first,
                           const Entries& into) const {
  const Array minima = task.writes(minima_);
  const Reg groups = task.valueOf(groupsFor(wanted_));
  findMinima(keys, length, minima, groups);
  const Reg count = listPositions(task, keys, length, thresholdOf(minima, groups, task.valueOf(wanted_)));
  forRange("enter", count.like(0), count, [&](Reg i) {
    const Reg position = task.writes(positions_)[i].as(DType::I64);
    into.store(i, keys.load(position), first + position);
  });
  return count;
}

/// The keys after the last whole round are left out, which can only raise the threshold.
void CandidateFinder::findMinima(const Keys& keys, const Reg& length, const Array& minima, const Reg& groups) const {
  // A minimum stays in a register for so many rounds, each of which is a stream through memory.
  const int64_t together = groupsFor(wanted_) == kLanes ? Extent::kLargest : 8;
  const Reg zero = length.like(0);
  const Reg rounds = length / groups;
  const Reg highest(zero.ir(), zero.ir().constant(te::highest(minima.dtype), kLanes));
  forRange("clear", zero, groups / kLanes, [&](Reg i) { (minima + i * kLanes).store(highest); });
  forRange("rounds", zero, (rounds + (together - 1)) / together, [&](Reg block) {
    forRange("group", zero, groups / kLanes, [&](Reg i) {
      const Array kept = minima + i * kLanes;
      const Variable least("least", kept.load(kLanes));
      forRange("round", block * together, minimum((block + 1) * together, rounds),
               [&](Reg round) { least.set(minimum(*least, keys.load(round * groups + i * kLanes, kLanes))); });
      kept.store(*least);
    });
  });
}

Reg CandidateFinder::thresholdOf(const Array& minima, const Reg& groups, const Reg& wanted) const {
  // It is the greatest value that has fewer than `wanted` minima below it.
  const DType dtype = minima.dtype;
  const Reg zero = groups.like(0);
  const Reg none = zero.as(dtype).splat(kLanes);
  const Reg lowest = none.like(te::lowest(dtype).integer());
  if (groupsFor(wanted_).max() <= kMostCompared) {
    const Variable best("threshold", lowest.splat(kLanes));
    forRange("group", zero, groups / kLanes, [&](Reg i) {
      const Reg own = (minima + i * kLanes).load(kLanes);
      const Variable below("below", none);
      forRange("other", zero, groups, [&](Reg other) { below.set(*below + (minima[other] < own).as(dtype)); });
      best.set(maximum(*best, select(*below < wanted.as(dtype), own, lowest)));
    });
    return (*best).fold(Op::Max);
  }
  const int bits = 8 * byteSize(dtype);
  const Variable best("threshold", lowest);
  forRange("bit", zero, zero.like(bits), [&](Reg step) {
    const Reg tried = *best ^ (lowest.like(1) << (zero.like(bits - 1) - step).as(dtype));
    const Variable below("below", none);
    forRange("group", zero, groups / kLanes,
             [&](Reg i) { below.set(*below + ((minima + i * kLanes).load(kLanes) < tried).as(dtype)); });
    best.set(select((*below).fold(Op::Add) < wanted.as(dtype), tried, *best));
  });
  return *best;
}

Reg CandidateFinder::listPositions(const loop::Task& task, const Keys& keys, const Reg& length,
                                   const Reg& threshold) const {
  constexpr int64_t kBlock = 1024;
  const Array table = task.reads(table_);
  const Array positions = task.writes(positions_);
  const Variable count("count", length.like(0));
  const auto append = [&](const Reg& first, const Reg& bits, int lanes) {
    for (int lane = 0; lane < lanes; lane += kMaskLanes) {
      const Reg mask = (bits >> lane) & (kMasks - 1);
      const Reg set = (table + mask * kMaskLanes).load(kMaskLanes).as(DType::I32);
      (positions + *count).store(set + first.as(DType::I32).splat(kMaskLanes) + lane);
      count.set(*count + table[mask + kMasks * kMaskLanes].as(DType::I64));
    }
  };
  const Reg stricter = maximum(threshold, te::lowest(threshold.dtype()).integer() + 1) - 1;
  const auto listBlock = [&](const Reg& begin, const Reg& end) {
    // Once there are enough, later keys that only tie with the threshold cannot be among the lowest.
    const Reg limit = select(*count < task.valueOf(wanted_), threshold, stricter);
    forVectors("test", begin, end, {kTestedLanes, kMaskLanes}, [&](Reg i, int lanes) {
      const Reg passes = keys.load(i, lanes) <= limit;
      if (lanes == 1) {
        (positions + *count).store(i);
        count.set(*count + passes.as(DType::I64));
      } else if (isSparse_) {
        when(passes.fold(Op::Or), [&] { append(i, bitsOf(passes), lanes); });
      } else {
        append(i, bitsOf(passes), lanes);
      }
    });
  };
  if (positions_.extents()[0].max() <= kBlock) {
    listBlock(length.like(0), length);
  } else {
    forRange("block", length.like(0), (length + (kBlock - 1)) / kBlock,
             [&](Reg block) { listBlock(block * kBlock, minimum((block + 1) * kBlock, length)); });
  }
  return *count;
}

}  // namespace irc::schedule::sorting
