#include "Graphviz.h"

#include <fmt/format.h>
#include <llvm/Support/Program.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "Text.h"
#include "support/Files.h"
#include "support/Terminal.h"
#include "support/UnnamedFile.h"

namespace irc::inspect {
namespace {

/// Graphviz takes minutes for more, in one picture or in all of a page's.
constexpr size_t kMostLaidOut = 5000;
constexpr size_t kMostOnPage = 50'000;
/// Beyond this, an SVG is folded.
constexpr size_t kManyShapes = 1000;
constexpr unsigned kLayoutSeconds = 120;
constexpr size_t kLongestLabel = 44;

/// Any bytes as text in one of DOT's HTML labels, which are XML with backslash escapes on top.
std::string escaped(std::string_view raw) {
  std::string result;
  for (const char c : printable(shortened(raw, kLongestLabel))) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      case '\\': result += "\\\\"; break;
      case '\n':
      case '\t': result += ' '; break;
      default: result += c;
    }
    // XML has no U+FFFE and U+FFFF.
    if (result.ends_with("\xef\xbf\xbe") || result.ends_with("\xef\xbf\xbf")) result.back() = '\xbd';
  }
  return result.empty() ? " " : result;
}

/// From nearly white, for no time, to red for the longest.
std::string heatColour(double heat) {
  const auto between = [&](double cold, double hot) { return std::lround(cold + (hot - cold) * heat); };
  return fmt::format("#{:02x}{:02x}{:02x}", between(255, 244), between(250, 125), between(235, 85));
}

/// A title over those `details` that are not empty.
std::string nodeLabel(const std::string& title, std::initializer_list<std::string> details) {
  std::string rows;
  for (const std::string& text : details) {
    if (!text.empty())
      rows += fmt::format(R"(<tr><td><font point-size="9" color="#4b5563">{}</font></td></tr>)", escaped(text));
  }
  return fmt::format(R"(<table border="0" cellspacing="0" cellpadding="0"><tr><td>{}</td></tr>{}</table>)",
                     escaped(title), rows);
}

/// Writes sheets in DOT.
class DotWriter {
 public:
  DotWriter(const Drawing& drawing, const Folding& folding)
      : drawing_(drawing), folding_(folding), shapes_(folding.sheets.size()), users_(drawing.shapes.size()) {
    for (int shape = 0; shape < std::ssize(drawing.shapes); ++shape) {
      shapes_[folding.sheetOf[shape]].push_back(shape);
      for (const int operand : drawing.shapes[shape].operands) users_[operand].push_back(shape);
    }
    for (size_t i = 0; i < folding.folds.size(); ++i)
      foldAt_[folding.sheets[folding.folds[i].firstSheet].parts.data()] = i;
  }

  size_t shapesOn(int sheet) const { return shapes_[sheet].size(); }

  std::string write(int sheet) {
    sheet_ = sheet;
    text_ =
        "digraph model {\n"
        "graph [fontname=\"Helvetica\", fontsize=10, labeljust=l, ranksep=0.22, nodesep=0.25, newrank=true];\n"
        "node [fontname=\"Helvetica\", fontsize=12, shape=box, style=\"rounded,filled\", fillcolor=white, "
        "color=\"#566273\", margin=\"0.12,0.04\", width=2, height=0.3];\n"
        "edge [color=\"#566273\", arrowsize=0.6];\n";
    const std::span<const Drawing::Part> parts = folding_.sheets[sheet].parts;
    longest_ = longestIn(parts);
    addParts(parts);
    if (sheet == 0) {
      addEdgesOfWhole();
    } else {
      addRestOfBlock(parts.front().first, parts.back().end);
    }
    return text_ + "}\n";
  }

 private:
  /// Calls `onPart` for each part that is on this sheet, and `onFold` once for each fold's.
  template <typename OnPart, typename OnFold>
  void visit(std::span<const Drawing::Part> parts, const OnPart& onPart, const OnFold& onFold) const {
    for (size_t i = 0; i < parts.size();) {
      const auto found = sheet_ == 0 ? foldAt_.find(&parts[i]) : foldAt_.end();
      if (found == foldAt_.end()) {
        onPart(parts[i++]);
        continue;
      }
      const Folding::Fold& fold = folding_.folds[found->second];
      onFold(found->second);
      i += fold.blocks * folding_.sheets[fold.firstSheet].parts.size();
    }
  }

  /// The greatest share of the time that a box or a fold has.
  double longestIn(std::span<const Drawing::Part> parts) const {
    double longest = 0;
    const auto add = [&](const auto& range) { longest = std::max(longest, drawing_.shareOf(range.first, range.end)); };
    visit(
        parts,
        [&](const Drawing::Part& part) {
          if (part.box >= 0) add(part);
        },
        [&](size_t fold) { add(folding_.folds[fold]); });
    return longest;
  }

  void addParts(std::span<const Drawing::Part> parts) {
    const auto addPart = [&](const Drawing::Part& part) {
      if (part.box >= 0) return addBox(part);
      if (folding_.sheetOf[part.first] == sheet_) addShape(part.first);
    };
    visit(parts, addPart, [&](size_t fold) { addFold(fold); });
  }

  void addShape(int number) {
    const Drawing::Shape& shape = drawing_.shapes[number];
    const char* style = folding_.sheetOf[number] != sheet_ ? ", class=neighbour, style=\"rounded,filled,dashed\""
                        : shape.isOperator                 ? ""
                                                           : ", fillcolor=\"#dbeafe\"";
    text_ += fmt::format("n{0} [id=n{0}, label=<{1}>{2}];\n", number,
                         nodeLabel(shape.title, {typeText(shape.type), shape.constants}), style);
  }

  void addBox(const Drawing::Part& part) {
    const Drawing::Box& box = drawing_.boxes[part.box];
    const std::set<int> launches = drawing_.launchesOf(part.first, part.end);
    const double share = drawing_.shareOf(part.first, part.end);
    std::vector<std::string> words;
    for (const std::string& name : box.names) words.push_back(escaped(name));
    const bool isFused = words.empty();
    if (isFused && launches.size() > 3) {
      words.push_back(fmt::format("{} kernels", launches.size()));
    } else if (isFused && !launches.empty()) {
      words.push_back(fmt::format("#{}", fmt::join(launches, " #")));
    }
    if (!drawing_.shares.empty()) words.push_back(fmt::format("{:.1f}%", 100 * share));
    if (words.empty()) words.emplace_back("fused");
    text_ += fmt::format(
        "subgraph cluster{0} {{\n"
        "id=box{0}; label=<{1}>; style=\"rounded,filled\"; margin=7; color=\"{2}\"; fillcolor=\"{3}\";\n",
        part.box, fmt::join(words, " · "), isFused ? "#b8c0cc" : "#7c3aed",
        fillOf(share, isFused ? "#eef1f5" : "#f1ebfe"));
    addParts(box.parts);
    text_ += "}\n";
  }

  void addFold(size_t number) {
    const Folding::Fold& fold = folding_.folds[number];
    const double share = drawing_.shareOf(fold.first, fold.end);
    const int operators = (fold.end - fold.first) / fold.blocks;
    const std::string time = drawing_.shares.empty() ? "" : fmt::format("{:.1f}% of the time", 100 * share);
    const std::string ends = drawing_.shapes[fold.first].title + " to " + drawing_.shapes[fold.end - 1].title;
    const std::string label = fold.blocks == 1 ? nodeLabel(fmt::format("{} operators", operators), {ends, time})
                                               : nodeLabel(fmt::format("{} repeated blocks", fold.blocks),
                                                           {fmt::format("{} operators each", operators), time});
    text_ += fmt::format(
        "fold{0} [id=fold{0}, class=fold, label=<{1}>, shape=box3d, style=filled, height=1, fillcolor=\"{2}\"];\n",
        number, label, fillOf(share, "#eef1f5"));
  }

  std::string fillOf(double share, const char* withoutTimes) const {
    return longest_ > 0 ? heatColour(share / longest_) : withoutTimes;
  }

  void addEdgesOfWhole() {
    const auto nodeOf = [&](int shape) {
      const int fold = folding_.sheets[folding_.sheetOf[shape]].fold;
      return fold < 0 ? fmt::format("n{}", shape) : fmt::format("fold{}", fold);
    };
    std::set<std::pair<std::string, std::string>> joined;
    for (int shape = 0; shape < std::ssize(drawing_.shapes); ++shape) {
      for (const int operand : drawing_.shapes[shape].operands) {
        const auto [edge, isNew] = joined.emplace(nodeOf(operand), nodeOf(shape));
        if (isNew && edge->first != edge->second) text_ += fmt::format("{} -> {};\n", edge->first, edge->second);
      }
    }
  }

  /// A block's own inputs and outputs, its edges, and its neighbours: all that it reads, and one user of each result.
  void addRestOfBlock(int first, int end) {
    std::set<int> others;
    const auto join = [&](int from, int to) {
      text_ += fmt::format("n{} -> n{};\n", from, to);
      for (const int shape : {from, to}) {
        if ((shape < first || shape >= end) && others.insert(shape).second) addShape(shape);
      }
    };
    for (const int shape : shapes_[sheet_]) {
      for (const int operand : drawing_.shapes[shape].operands) join(operand, shape);
      const auto user = std::ranges::find_if(users_[shape], [&](int each) { return folding_.sheetOf[each] != sheet_; });
      if (user != users_[shape].end()) join(shape, *user);
    }
  }

  const Drawing& drawing_;
  const Folding& folding_;
  /// For each sheet.
  std::vector<std::vector<int>> shapes_;
  /// For each shape.
  std::vector<std::vector<int>> users_;
  /// By their first parts.
  std::map<const Drawing::Part*, size_t> foldAt_;
  int sheet_ = 0;
  double longest_ = 0;
  std::string text_;
};

void requireAtMost(size_t shapes, size_t limit) {
  if (shapes <= limit) return;
  throw error({}, "the graph has {} nodes, and the limit for laying one out is {}", shapes, limit)
      .hint("a .dot file has no limit");
}

/// One SVG document for each of the first `sheets`, one after another.
std::string layOut(const Drawing& drawing, const Folding& folding, int sheets) {
  DotWriter writer(drawing, folding);
  std::string dot;
  for (int sheet = 0; sheet < sheets; ++sheet) {
    requireAtMost(writer.shapesOn(sheet), kMostLaidOut);
    dot += writer.write(sheet);
  }
  const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("dot");
  if (!program) {
    throw error({}, "laying out the graph needs Graphviz, but its program 'dot' is not on the PATH")
        .hint("install the package graphviz, or write a .dot file");
  }
  const UnnamedFile input(dot);
  const UnnamedFile output;
  const UnnamedFile log;
  std::string problem;
  if (llvm::sys::ExecuteAndWait(*program, {"dot", "-Tsvg"}, std::nullopt, {input.path(), output.path(), log.path()},
                                kLayoutSeconds, 0, &problem) != 0) {
    throw error({}, "Graphviz could not lay out the graph: {}{}", problem, shortened(readFile(log.path()).bytes, 500))
        .hint("a .dot file needs no layout");
  }
  return std::string(readFile(output.path()).bytes);
}

}  // namespace

std::vector<std::string> layOutSheets(const Drawing& drawing, const Folding& folding) {
  requireAtMost(drawing.shapes.size(), kMostOnPage);
  const std::string all = layOut(drawing, folding, static_cast<int>(folding.sheets.size()));
  constexpr std::string_view kEnd = "</svg>";
  std::vector<std::string> pictures;
  for (size_t start = all.find("<svg"); start != std::string::npos; start = all.find("<svg", start + 1))
    pictures.push_back(all.substr(start, all.find(kEnd, start) + kEnd.size() - start));
  if (pictures.size() != folding.sheets.size())
    throw error({}, "Graphviz gave {} pictures for {} graphs", pictures.size(), folding.sheets.size());
  return pictures;
}

std::string viewDot(const Compilation& compilation, const Profile& profile) {
  const Drawing drawing = Drawing::of(compilation, profile);
  const Folding folding = Folding::none(drawing);
  return DotWriter(drawing, folding).write(0);
}

std::string viewSvg(const Compilation& compilation, const Profile& profile) {
  const Drawing drawing = Drawing::of(compilation, profile);
  return layOut(drawing, drawing.shapes.size() > kManyShapes ? Folding::of(drawing, true) : Folding::none(drawing), 1);
}

}  // namespace irc::inspect
