#pragma once

#include "loop/Routine.h"
#include "stage/Stages.h"

/// What all sorting kernels work on: keys, and entries of a key and its position.
namespace irc::schedule::sorting {

using loop::Array;
using loop::Reg;

/// The lanes of the loops over keys: a cache line of float32.
inline constexpr int kLanes = 16;
/// Vectors may be read from and written to so many entries past the last.
inline constexpr int64_t kSpareEntries = 32;
/// The counts of a digit this wide, and the lines that they point at, still fit L1 and L2.
inline constexpr int kMostDigitBits = 11;

/// int32 or int64.
inline DType keyDType(DType data) { return byteSize(data) == 8 ? DType::I64 : DType::I32; }

/// A row of data as signed integers that rise in the order wanted. All NaNs get one key, and so do the two zeros.
struct Keys {
  Array data;
  bool ascending;

  Reg load(const Reg& position, int lanes = 1) const;
};

/// A key and its position lie side by side, in the key's dtype, so that moving one writes to one cache line.
struct Entries {
  Array words;

  Entries operator+(const Reg& index) const { return {words + index * 2}; }
  Reg keys(const Reg& index, int lanes = 1) const { return field(index, 0, lanes); }
  Reg positions(const Reg& index, int lanes = 1) const { return field(index, 1, lanes); }
  /// `keys` are those from `position` on.
  void store(const Reg& index, const Reg& keys, const Reg& position) const;

 private:
  Reg field(const Reg& index, int which, int lanes) const;
};

/// The least and the greatest of some keys.
struct KeyRange {
  Reg least;
  Reg most;

  /// Of those that `load` gives from `begin` up to `end`.
  static KeyRange of(const Reg& begin, const Reg& end, DType dtype, const std::function<Reg(Reg, int)>& load);
  /// The int64 number of bits in which keys can differ once `least` is taken off.
  Reg bits() const;
};

/// Some of the bits of a key's distance from the least.
struct Digit {
  Reg least;
  Reg shift;
  Reg mask;

  /// As an int64.
  Reg of(const Reg& key) const;
};

/// Adds 1 to the count of each of `count` entries' buckets.
void countBuckets(const Reg& count, const std::function<Reg(Reg)>& bucketOf, const Array& counts);
/// Moves each to the place that its bucket's cursor names, and advances that.
void fillBuckets(const Reg& count, const std::function<Reg(Reg)>& bucketOf, const Array& cursors, const Entries& from,
                 const Entries& to);

/// Sorts entries stably by their keys: a few by comparing all pairs in vectors, and more by radix passes.
class EntrySorter {
 public:
  /// No call has more than `most` entries, and most have about `typical`.
  EntrySorter(plan::Graph& graph, int64_t most, int64_t typical);

  /// Stores the first `wanted` positions in `result`. `spare` has as much room as `entries`, in the same buffer.
  void write(const loop::Task& task, const Entries& entries, const Entries& spare, const Reg& count,
             const Array& result, const Reg& wanted) const;

 private:
  void placeByRank(const Array& ranks, const Entries& from, const Entries& to, const Reg& count) const;
  /// Gives the one of the two that holds the result.
  static Entries placeByDigits(const Array& counts, const Entries& entries, const Entries& spare, const Reg& count);

  int64_t most_;
  int64_t typical_;
  int vectorBytes_;
  te::Tensor counts_;
};

}  // namespace irc::schedule::sorting
