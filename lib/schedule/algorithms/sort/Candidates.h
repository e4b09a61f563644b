#pragma once

#include "Entries.h"

namespace irc::schedule::sorting {

/// Finds a few keys of a row among which its lowest are, in two passes in vectors. The first takes the minima of
/// interleaved groups, twice as many as are wanted. So many keys as are wanted are at most the median of those, and the
/// second pass lists all that are: 1.4 for each wanted one in random data, and the whole row at worst.
class CandidateFinder {
 public:
  /// For rows of up to `length` keys.
  CandidateFinder(plan::Graph& graph, DType key, const Extent& length, const Extent& wanted);

  /// A row must have so many keys for this to pay.
  static Extent shortestRow(const Extent& wanted);
  /// The constant that the kernel reads.
  const te::Tensor& table() const { return table_; }

  /// Stores the candidates in the order of their positions, which count from `first`, and gives their number.
  Reg write(const loop::Task& task, const Keys& keys, const Reg& length, const Reg& first, const Entries& into) const;

 private:
  void findMinima(const Keys& keys, const Reg& length, const Array& minima, const Reg& groups) const;
  /// The `wanted`-th lowest of the minima.
  Reg thresholdOf(const Array& minima, const Reg& groups, const Reg& wanted) const;
  Reg listPositions(const loop::Task& task, const Keys& keys, const Reg& length, const Reg& threshold) const;

  Extent wanted_;
  /// Whether most vectors have no candidate.
  bool isSparse_;
  te::Tensor table_;
  te::Tensor minima_;
  te::Tensor positions_;
};

}  // namespace irc::schedule::sorting
