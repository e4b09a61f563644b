#include "Folding.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <unordered_map>

namespace irc::inspect {
namespace {

using Parts = std::span<const Drawing::Part>;

constexpr int kFewestBlocks = 3;
/// Opening a smaller block would show next to nothing.
constexpr int kFewestShapes = 8;
/// Bounds the search, which takes this many steps for each part.
constexpr int kLongestPeriod = 2000;
/// Graphviz's time grows much faster than a graph. Where more than this is left, it is cut into sections.
constexpr int kMostOnFirstSheet = 500;
constexpr int kSectionShapes = 100;

/// `blocks` times the same `period` parts, from number `start` on.
struct Run {
  int start;
  int period;
  int blocks;
  /// How many parts later it could start just as well.
  int slack;

  int length() const { return period * blocks; }
};

class Folder {
 public:
  Folder(const Drawing& drawing, bool keepsFirst)
      : drawing_(drawing), keepsFirst_(keepsFirst), folding_(Folding::none(drawing)) {}

  Folding run() {
    fold(drawing_.parts);
    if (!keepsFirst_ && std::ranges::count(folding_.sheetOf, 0) > kMostOnFirstSheet) cutIntoSections(drawing_.parts);
    moveInputsAndOutputs();
    return std::move(folding_);
  }

 private:
  /// The same number for parts of the same operators and types. Weights and scales may differ.
  int kindOf(const Drawing::Part& part) {
    std::string text;
    for (int i = part.first; i < part.end; ++i)
      text += fmt::format("{} {};", drawing_.shapes[i].title, drawing_.shapes[i].type);
    return kinds_.try_emplace(std::move(text), kinds_.size()).first->second;
  }

  /// Each run that cannot be made longer, the longest first, and of those the one with the smallest blocks.
  std::vector<Run> runsIn(Parts parts) {
    std::vector<int> kinds;
    for (const Drawing::Part& part : parts) kinds.push_back(kindOf(part));
    const int count = static_cast<int>(parts.size());
    std::vector<Run> runs;
    for (int period = 1; period <= std::min(count / kFewestBlocks, kLongestPeriod); ++period) {
      for (int start = 0, end = 0; start + period < count; start = end + 1) {
        for (end = start; end + period < count && kinds[end] == kinds[end + period];) ++end;
        const int blocks = (end - start) / period + 1;
        if (blocks >= kFewestBlocks && parts[start + period].first - parts[start].first >= kFewestShapes)
          runs.push_back({start, period, blocks, (end - start) % period});
      }
    }
    std::ranges::sort(runs, {}, [](const Run& run) { return std::tuple(-run.length(), run.period, run.start); });
    return runs;
  }

  /// The start at which the fewest values pass from one block to the next, as between a transformer's layers.
  int narrowestStart(Parts parts, const Run& run) const {
    const auto width = [&](int start) {
      const int previous = parts[start].first;
      const int first = parts[start + run.period].first;
      std::set<int> passed;
      for (int shape = first; shape < parts[start + 2 * run.period].first; ++shape) {
        for (const int operand : drawing_.shapes[shape].operands) {
          if (operand >= previous && operand < first) passed.insert(operand);
        }
      }
      return passed.size();
    };
    std::pair narrowest(width(run.start), run.start);
    for (int start = run.start + 1; start <= run.start + run.slack; ++start)
      narrowest = std::min(narrowest, {width(start), start});
    return narrowest.second;
  }

  /// Recurses on the depth of boxes, which is that of calls.
  void fold(Parts parts) {
    std::vector<bool> isTaken(parts.size());
    for (Run run : runsIn(parts)) {
      const auto isFree = [&](int start) {
        const auto first = isTaken.begin() + start;
        return std::find(first, first + run.period, true) == first + run.period;
      };
      if (!isFree(run.start + run.length() / 2)) continue;
      run.start = narrowestStart(parts, run);
      // A run may overlap a longer one at its ends.
      for (; run.blocks > 0 && !isFree(run.start); --run.blocks) run.start += run.period;
      while (run.blocks > 0 && !isFree(run.start + run.length() - run.period)) --run.blocks;
      if (run.blocks < kFewestBlocks) continue;
      std::fill_n(isTaken.begin() + run.start, run.length(), true);
      const int kept = keepsFirst_ ? run.period : 0;
      addFold(parts.subspan(run.start + kept, run.length() - kept), run.period);
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!isTaken[i] && parts[i].box >= 0) fold(drawing_.boxes[parts[i].box].parts);
    }
  }

  /// Makes folds of one block from what is still on sheet 0. Recurses as `fold` does.
  void cutIntoSections(Parts parts) {
    size_t start = 0;
    const auto endSection = [&](size_t end) {
      if (end > start && parts[end - 1].end - parts[start].first >= kFewestShapes)
        addFold(parts.subspan(start, end - start), static_cast<int>(end - start));
      start = end;
    };
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto& [first, end, box] = parts[i];
      const auto unfolded = std::count(folding_.sheetOf.begin() + first, folding_.sheetOf.begin() + end, 0);
      if (unfolded == end - first && unfolded <= kMostOnFirstSheet && (box >= 0 || drawing_.shapes[first].isOperator)) {
        if (end - parts[start].first >= kSectionShapes) endSection(i + 1);
        continue;
      }
      endSection(i);
      ++start;
      if (box >= 0 && unfolded > 0) cutIntoSections(drawing_.boxes[box].parts);
    }
    endSection(parts.size());
  }

  void addFold(Parts parts, int period) {
    const int fold = static_cast<int>(folding_.folds.size());
    const int firstSheet = static_cast<int>(folding_.sheets.size());
    const int blocks = static_cast<int>(parts.size()) / period;
    folding_.folds.push_back({parts.front().first, parts.back().end, firstSheet, blocks});
    for (int i = 0; i < blocks; ++i, parts = parts.subspan(period)) {
      const Parts block = parts.first(period);
      folding_.sheets.push_back({block, fold});
      const auto sheets = folding_.sheetOf.begin();
      std::fill(sheets + block.front().first, sheets + block.back().end, firstSheet + i);
    }
  }

  /// A decoder's caches would otherwise make sheet 0 as wide as its layers are many.
  void moveInputsAndOutputs() {
    std::vector<int>& sheetOf = folding_.sheetOf;
    std::vector<std::set<int>> neighbours(sheetOf.size());
    for (size_t i = 0; i < sheetOf.size(); ++i) {
      for (const int operand : drawing_.shapes[i].operands) {
        neighbours[i].insert(sheetOf[operand]);
        neighbours[operand].insert(sheetOf[i]);
      }
    }
    for (const Drawing::Part& part : drawing_.parts) {
      const int i = part.first;
      if (part.box < 0 && !drawing_.shapes[i].isOperator && sheetOf[i] == 0 && neighbours[i].size() == 1)
        sheetOf[i] = *neighbours[i].begin();
    }
  }

  const Drawing& drawing_;
  bool keepsFirst_;
  Folding folding_;
  std::unordered_map<std::string, int> kinds_;
};

}  // namespace

Folding Folding::none(const Drawing& drawing) {
  return {.sheets = {{drawing.parts}}, .sheetOf = std::vector<int>(drawing.shapes.size())};
}

Folding Folding::of(const Drawing& drawing, bool keepsFirst) { return Folder(drawing, keepsFirst).run(); }

}  // namespace irc::inspect
