#include "Entries.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace irc::schedule::sorting {
namespace {

using loop::Variable;
using te::Op;

/// Up to here, a comparison of all pairs takes less than four radix passes. For int32 keys in 32-byte vectors.
constexpr int64_t kMostRanked = 384;
/// From here on, a pass that is saved outweighs the wider tables of counts.
constexpr int64_t kFewestForWideDigits = 2048;
constexpr int kNarrowDigitBits = 8;
/// Entries are loaded so many at a time, since a load may have to wait for the addresses of the stores before it.
constexpr int kBatch = 4;

DType unsignedOf(DType key) { return key == DType::I64 ? DType::U64 : DType::U32; }

int64_t infinityBits(DType dtype) {
  if (isHalf(dtype)) return halfBits(dtype, INFINITY);
  return dtype == DType::F32 ? 0x7f800000 : 0x7ff0000000000000;
}

Reg risingKeys(Array data, int lanes) {
  const DType dtype = data.dtype;
  const DType key = keyDType(dtype);
  if (!isFloat(dtype)) {
    const Reg value = data.load(lanes).as(key);
    return dtype == unsignedOf(key) ? value ^ te::lowest(key).integer() : value;
  }
  data.dtype = isHalf(dtype) ? DType::I16 : key;
  const Reg bits = data.load(lanes).as(key);
  const Reg size = bits & te::highest(data.dtype).integer();
  const Reg sign = bits >> (8 * byteSize(key) - 1);
  const Reg nan = bits.like(infinityBits(dtype) + 1);
  return select(bits.like(infinityBits(dtype)) < size, nan, (size ^ sign) - sign);
}

}  // namespace

Reg Keys::load(const Reg& position, int lanes) const {
  const Reg keys = risingKeys(data + position, lanes);
  return ascending ? keys : keys ^ -1;
}

Reg Entries::field(const Reg& index, int which, int lanes) const {
  const Array first = (*this + index).words;
  return lanes == 1 ? first[which] : first.load(2 * lanes).pick(which, 2, lanes);
}

void Entries::store(const Reg& index, const Reg& keys, const Reg& position) const {
  const Array first = (*this + index).words;
  if (keys.lanes() > 1) return first.store(interleave(keys, position.as(words.dtype).ramp(keys.lanes())));
  first.store(keys);
  (first + 1).store(position);
}

KeyRange KeyRange::of(const Reg& begin, const Reg& end, DType dtype, const std::function<Reg(Reg, int)>& load) {
  const auto all = [&](const te::Expr& value) { return Reg(begin.ir(), begin.ir().constant(value, kLanes)); };
  const Variable least("least", all(te::highest(dtype)));
  const Variable most("most", all(te::lowest(dtype)));
  forVectors("range", begin, end, {kLanes}, [&](Reg i, int lanes) {
    const Reg keys = load(i, lanes);
    least.set(minimum(*least, keys));
    most.set(maximum(*most, keys));
  });
  return {(*least).fold(Op::Min), (*most).fold(Op::Max)};
}

Reg KeyRange::bits() const {
  Reg rest = (most - least).as(unsignedOf(least.dtype())).as(DType::U64);
  Reg count = rest.like(0);
  for (int half = 4 * byteSize(least.dtype()); half > 0; half /= 2) {
    const Reg isWider = ne(rest >> half, 0);
    count = select(isWider, count + half, count);
    rest = select(isWider, rest >> half, rest);
  }
  return (count + rest).as(DType::I64);
}

Reg Digit::of(const Reg& key) const {
  const DType dtype = unsignedOf(key.dtype());
  // The mask spares the test for a shift that is too long.
  const Reg distance = shift.as(dtype) & (8 * byteSize(dtype) - 1);
  return (((key - least).as(dtype) >> distance) & mask.as(dtype)).as(DType::I64);
}

void countBuckets(const Reg& count, const std::function<Reg(Reg)>& bucketOf, const Array& counts) {
  forVectors("count", count.like(0), count, {kBatch}, [&](Reg first, int batch) {
    std::vector<Array> cells;
    for (int i = 0; i < batch; ++i) cells.push_back(counts + bucketOf(first + i));
    for (const Array& cell : cells) cell.store(cell.load() + 1);
  });
}

void fillBuckets(const Reg& count, const std::function<Reg(Reg)>& bucketOf, const Array& cursors, const Entries& from,
                 const Entries& to) {
  forVectors("move", count.like(0), count, {kBatch}, [&](Reg first, int batch) {
    std::vector<Array> cells;
    std::vector<Reg> entries;
    for (int i = 0; i < batch; ++i) {
      cells.push_back(cursors + bucketOf(first + i));
      entries.push_back((from + (first + i)).words.load(2));
    }
    std::vector<Reg> places;
    for (const Array& cell : cells) cell.store(places.emplace_back(cell.load()) + 1);
    for (int i = 0; i < batch; ++i) (to + places[i].as(DType::U32).as(DType::I64)).words.store(entries[i]);
  });
}

EntrySorter::EntrySorter(plan::Graph& graph, int64_t most, int64_t typical)
    : most_(most),
      typical_(typical),
      vectorBytes_(graph.target.vectorBytes),
      counts_(graph.add("counts", DType::I32, {1 << kMostDigitBits}, {.role = plan::Role::Scratch})) {}

void EntrySorter::write(const loop::Task& task, const Entries& entries, const Entries& spare, const Reg& count,
                        const Array& result, const Reg& wanted) const {
  const Array counts = task.writes(counts_);
  const int64_t mostRanked = kMostRanked * vectorBytes_ / 8 / byteSize(entries.words.dtype);
  const Variable start("sorted", spare.words.start);
  const auto byRank = [&] { placeByRank(counts, entries, spare, count); };
  if (most_ <= mostRanked) {
    byRank();
  } else {
    when(count <= mostRanked, byRank, [&] { start.set(placeByDigits(counts, entries, spare, count).words.start); });
  }
  Entries sorted = entries;
  sorted.words.start = *start;
  forVectors("result", wanted.like(0), wanted, {kLanes},
             [&](Reg i, int lanes) { (result + i).store(sorted.positions(i, lanes)); });
}

/// Equal keys have equally many below them, and take the places from there on in turn.
void EntrySorter::placeByRank(const Array& ranks, const Entries& from, const Entries& to, const Reg& count) const {
  const DType dtype = from.words.dtype;
  const int vectors = typical_ > kLanes ? 4 : 2;
  const int lanes = std::min<int>(vectors * vectorBytes_ / byteSize(dtype), kSpareEntries);
  const Array cursors = ranks + (1 << kMostDigitBits) / 2;
  const Reg zero = count.like(0);
  forRange("block", zero, (count + (lanes - 1)) / lanes, [&](Reg block) {
    const Reg first = block * lanes;
    const Reg own = from.keys(first, lanes);
    const Variable below("below", own.like(0).splat(lanes));
    forRange("other", zero, count, [&](Reg i) { below.set(*below + (from.keys(i) < own).as(dtype)); });
    (ranks + first).store(*below);
    (cursors + first).store(first.as(DType::I32).ramp(lanes));
  });
  fillBuckets(count, [&](Reg i) { return ranks[i].as(DType::I64); }, cursors, from, to);
}

Entries EntrySorter::placeByDigits(const Array& counts, const Entries& entries, const Entries& spare,
                                   const Reg& count) {
  const Reg zero = count.like(0);
  const KeyRange range =
      KeyRange::of(zero, count, entries.words.dtype, [&](Reg i, int lanes) { return entries.keys(i, lanes); });
  const Reg bits = range.bits();
  const Reg widest = select(count < kFewestForWideDigits, zero.like(kNarrowDigitBits), zero.like(kMostDigitBits));
  const Reg passes = (bits + widest - 1) / widest;
  const Reg width = (bits + passes - 1) / maximum(passes, 1);
  const Reg digits = zero.like(1) << width;
  const auto before = [&](const Reg& pass) {
    Entries side = entries;
    side.words.start = select(eq(pass & 1, 0), entries.words.start, spare.words.start);
    return side;
  };
  forRange("pass", zero, passes, [&](Reg pass) {
    const Entries from = before(pass);
    const Entries to = before(pass + 1);
    const Digit digit{range.least, pass * width, digits - 1};
    forRange("clear", zero, (digits + (kLanes - 1)) / kLanes,
             [&](Reg i) { (counts + i * kLanes).store(zero.as(DType::I32).splat(kLanes)); });
    const auto digitOf = [&](Reg i) { return digit.of(from.keys(i)); };
    countBuckets(count, digitOf, counts);
    const Variable total("total", zero.as(DType::I32));
    forRange("start", zero, digits, [&](Reg i) {
      const Reg own = counts[i];
      (counts + i).store(*total);
      total.set(*total + own);
    });
    fillBuckets(count, digitOf, counts, from, to);
  });
  return before(passes);
}

}  // namespace irc::schedule::sorting
