#pragma once

#include <optional>
#include <vector>

#include "WinogradTiles.h"

namespace irc::schedule {

/// Finds the tiles on which Winograd's algorithm might not give a direct convolution's answer. Its rounding error
/// follows the whole tile of data, so each window must hold a fair share of that, spread over enough terms.
class WinogradGuard {
 public:
  /// Nothing if the weights would leave most tiles of ordinary data doubtful. `earlier` are the stages so far.
  static std::optional<WinogradGuard> of(const Graph& graph, const Convolution& conv,
                                         const std::vector<Stage>& earlier);

  /// Appends stages to `before`, and gives the load of a bool for each tile.
  te::Expr findDoubtfulTiles(Graph& graph, const Stage& user, std::vector<Stage>& before,
                             const WinogradTiles& tiles) const;

 private:
  /// Over the channels of one pixel: the sum of the data's absolute values, and that of its squares.
  struct PixelSums {
    te::Expr mass;
    te::Expr energy;
  };

  explicit WinogradGuard(Convolution conv) : conv_(std::move(conv)) {}

  /// The sums are for the pixel that the convolution reads at its positions and taps, which may be outside the image.
  PixelSums sumPixels(Graph& graph, const Stage& user, std::vector<Stage>& before) const;

  Convolution conv_;
  /// For each channel: how large its weights are in any column at least, and at most.
  std::vector<double> lower_;
  std::vector<double> upper_;
  /// Among the other weights, in the column that has the most.
  double faintCount_ = 0;
  double coherence_ = 0;
};

}  // namespace irc::schedule
