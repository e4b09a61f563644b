#pragma once

#include <span>
#include <vector>

#include "Drawing.h"

namespace irc::inspect {

/// A drawing in several sheets. Number 0 is the whole graph, with one node for each run of like blocks, such as the
/// layers of a transformer. Each of those blocks has a sheet of its own.
struct Folding {
  struct Sheet {
    /// In the drawing.
    std::span<const Drawing::Part> parts;
    /// -1 for sheet 0.
    int fold = -1;
  };
  /// Its blocks hold the shapes from `first` up to `end - 1`, and have consecutive sheets.
  struct Fold {
    int first;
    int end;
    int firstSheet;
    int blocks;
  };

  std::vector<Sheet> sheets;
  std::vector<Fold> folds;
  /// For each shape. An input or output that only one block has to do with is on that block's sheet.
  std::vector<int> sheetOf;

  /// One sheet.
  static Folding none(const Drawing& drawing);
  /// With `keepsFirst`, the first block of each run stays on sheet 0. Without, a large rest that does not repeat is cut
  /// into folds of one block.
  static Folding of(const Drawing& drawing, bool keepsFirst);
};

}  // namespace irc::inspect
