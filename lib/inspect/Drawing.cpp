#include "Drawing.h"

#include <fmt/format.h>
#include <llvm/Support/Program.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "Graphs.h"
#include "Text.h"
#include "ir/Loop.h"
#include "irc/support/Compare.h"
#include "support/Files.h"
#include "support/Terminal.h"
#include "support/UnnamedFile.h"

namespace irc::inspect {
namespace {

/// Graphviz takes minutes for more.
constexpr size_t kMostLaidOut = 5000;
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

std::string shapeOf(const Type& type) {
  std::vector<std::string> extents;
  for (const Extent& extent : type.extents()) {
    const bool isCompound = extent.kind() == Extent::Kind::Sum || extent.kind() == Extent::Kind::Product;
    extents.push_back(isCompound && type.rank() > 1 ? "(" + extent.str() + ")" : extent.str());
  }
  return fmt::format("{}", fmt::join(extents, "×"));
}

std::string constantText(const Node& node) {
  if (node.constant.defined() && node.constant.size() == 1) {
    return isFloat(node.type.dtype()) ? fmt::format("{:.4g}", node.constant.real(0)) : elementText(node.constant, 0);
  }
  return "(" + shapeOf(node.type) + ")";
}

/// From nearly white, for no time, to red for the longest.
std::string heatColour(double heat) {
  const auto between = [&](double cold, double hot) { return std::lround(cold + (hot - cold) * heat); };
  return fmt::format("#{:02x}{:02x}{:02x}", between(255, 244), between(250, 125), between(235, 85));
}

class Drawer {
 public:
  Drawer(const Compilation& compilation, const Profile& profile) : compilation_(compilation), profile_(profile) {}

  Drawing run() {
    const Function& fn = compilation_.finalGraph();
    const Signature signature = Signature::of(fn);
    std::vector<Sources> inputs;
    auto spec = signature.inputs.begin();
    for (const Value param : fn.params()) {
      Sources& sources = inputs.emplace_back();
      for (const Type& type : fn[param].type.leaves()) {
        sources.push_back({addShape({.title = "%" + (spec++)->name, .type = type, .loc = fn[param].loc}, "", {})});
      }
    }
    std::set<int> launches;
    const Sources results = drawBody(fn, std::move(inputs), launches);
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, type] = signature.outputs[i];
      addShape({.title = name, .type = type, .loc = fn[fn.result()].loc}, "", {results[i]});
    }

    double longest = 0;
    for (const Box& box : boxes_) longest = std::max(longest, box.share);
    std::string& dot = drawing_.dot;
    dot =
        "digraph model {\n"
        "graph [fontname=\"Helvetica\", fontsize=10, labeljust=l, ranksep=0.22, nodesep=0.25, newrank=true];\n"
        "node [fontname=\"Helvetica\", fontsize=12, shape=box, style=\"rounded,filled\", fillcolor=white, "
        "color=\"#566273\", margin=\"0.12,0.04\", width=2, height=0.3];\n"
        "edge [color=\"#566273\", arrowsize=0.6];\n";
    size_t written = 0;
    for (const Box& box : boxes_) {
      dot += body_.substr(written, box.position - written);
      dot += boxStyle(box, longest);
      written = box.position;
    }
    dot += body_.substr(written) + edges_ + "}\n";
    return std::move(drawing_);
  }

 private:
  /// Where a tensor comes from: a shape, or else a constant, which is named in the shapes that use it.
  struct Source {
    int shape = -1;
    const Node* constant = nullptr;
  };
  using Sources = std::vector<Source>;

  struct Box {
    /// Where its attributes go in `body_`.
    size_t position;
    const Function* fn;
    std::set<int> launches;
    double share = 0;
    bool repeats = false;
  };

  int addShape(Drawing::Shape shape, const std::string& constants, const Sources& operands) {
    const int id = static_cast<int>(drawing_.shapes.size());
    const auto small = [](const std::string& text) {
      return fmt::format(R"(<tr><td><font point-size="9" color="#4b5563">{}</font></td></tr>)", escaped(text));
    };
    const std::string label =
        fmt::format(R"(<table border="0" cellspacing="0" cellpadding="0"><tr><td>{}</td></tr>{}{}</table>)",
                    escaped(shape.title), small(typeText(shape.type)), constants.empty() ? "" : small(constants));
    body_ +=
        fmt::format("n{0} [id=n{0}, label=<{1}>{2}];\n", id, label, shape.isOperator ? "" : ", fillcolor=\"#dbeafe\"");
    std::set<int> joined;
    for (const Source& operand : operands) {
      if (operand.shape >= 0 && joined.insert(operand.shape).second)
        edges_ += fmt::format("n{} -> n{};\n", operand.shape, id);
    }
    drawing_.shapes.push_back(std::move(shape));
    return id;
  }

  Sources drawOperator(const Function& fn, const Node& node, const Sources& operands, std::set<int>& launches) {
    if (const Place* place = compilation_.placeAt(node.loc))
      launches.insert(place->launches.begin(), place->launches.end());
    std::string constants;
    for (const Source& operand : operands) {
      if (operand.constant) constants += (constants.empty() ? "with " : ", ") + constantText(*operand.constant);
    }
    const int id =
        addShape({operatorName(node), node.type, callText(fn, node), node.name, node.loc, true}, constants, operands);
    return Sources(node.type.leaves().size(), {id});
  }

  /// Recurses on the depth of calls, which is limited.
  Sources drawCall(const Function& callee, std::vector<Sources> arguments, std::set<int>& launches) {
    const size_t number = boxes_.size();
    body_ += fmt::format("subgraph cluster{0} {{\nid=box{0}; ", number);
    boxes_.push_back({body_.size(), &callee});
    std::set<int> inside;
    Sources results = drawBody(callee, std::move(arguments), inside);
    body_ += "}\n";
    launches.insert(inside.begin(), inside.end());
    for (const int launch : inside) boxes_[number].share += profile_.empty() ? 0 : profile_[launch].share;
    boxes_[number].launches = std::move(inside);
    return results;
  }

  /// The body is a box between the loop's operands and the loop itself.
  Sources drawLoop(const Function& fn, const Node& node, const Sources& operands, std::set<int>& launches) {
    const bool hasCount = LoopParts(node).count.has_value();
    const Node& step = (*node.callee)[node.callee->params()[0]];
    std::vector<Sources> arguments{{{addShape({.title = "step", .type = step.type, .loc = node.loc}, "", {})}}};
    for (const Source& operand : std::span(operands).subspan(hasCount ? 1 : 0)) arguments.push_back({operand});
    const size_t box = boxes_.size();
    Sources results = drawCall(*node.callee, std::move(arguments), launches);
    boxes_[box].repeats = true;
    if (hasCount) results.push_back(operands[0]);
    return drawOperator(fn, node, results, launches);
  }

  /// `values` starts as those of the parameters. `launches` gets those that do work for `fn`.
  Sources drawBody(const Function& fn, std::vector<Sources> values, std::set<int>& launches) {
    for (const Node& node : std::span(fn.nodes()).subspan(values.size())) {
      Sources operands = operandsOf(node, values);
      switch (node.kind) {
        case NodeKind::Constant: values.push_back({{.constant = &node}}); break;
        case NodeKind::Tuple: values.push_back(std::move(operands)); break;
        case NodeKind::Call: {
          std::vector<Sources> arguments;
          for (const Value operand : node.operands) arguments.push_back(values[operand.id]);
          values.push_back(drawCall(*node.callee, std::move(arguments), launches));
          break;
        }
        case NodeKind::Loop: values.push_back(drawLoop(fn, node, operands, launches)); break;
        case NodeKind::Field: {
          auto first = operands.begin();
          for (int i = 0; i < node.field; ++i) first += std::ssize(fn[node.operands[0]].type.fields()[i].leaves());
          values.emplace_back(first, first + std::ssize(node.type.leaves()));
          break;
        }
        default: values.push_back(drawOperator(fn, node, operands, launches));
      }
    }
    return values[fn.result().id];
  }

  std::string boxStyle(const Box& box, double longest) const {
    const Attrs& attrs = box.fn->attrs();
    std::vector<std::string> parts;
    if (box.repeats) parts.emplace_back("each step");
    if (!box.fn->name().empty()) parts.push_back(escaped("@" + box.fn->name()));
    for (const char* key : {"Composite", "Codegen", "Compiler"}) {
      const Attr* value = attrs.find(key);
      if (value && value->is<std::string>()) parts.push_back(escaped(value->text()));
    }
    const bool isFused = parts.empty();
    if (isFused && box.launches.size() > 3) {
      parts.push_back(fmt::format("{} kernels", box.launches.size()));
    } else if (isFused && !box.launches.empty()) {
      parts.push_back(fmt::format("#{}", fmt::join(box.launches, " #")));
    }
    if (!profile_.empty()) parts.push_back(fmt::format("{:.1f}%", 100 * box.share));
    if (parts.empty()) parts.emplace_back("fused");
    return fmt::format("label=<{}>; style=\"rounded,filled\"; margin=7; color=\"{}\"; fillcolor=\"{}\";\n",
                       fmt::join(parts, " · "), isFused ? "#b8c0cc" : "#7c3aed",
                       longest > 0 ? heatColour(box.share / longest)
                       : isFused   ? "#eef1f5"
                                   : "#f1ebfe");
  }

  const Compilation& compilation_;
  const Profile& profile_;
  Drawing drawing_;
  std::vector<Box> boxes_;
  std::string body_;
  std::string edges_;
};

}  // namespace

std::string typeText(const Type& type) {
  if (!type.isTensor()) return fmt::format("tuple of {}", type.fields().size());
  return fmt::format("{}{}{}", type.dtype(), type.rank() > 0 ? " " : "", shapeOf(type));
}

std::string callText(const Function& fn, const Node& node) {
  std::vector<std::string> parts;
  for (const Value operand : node.operands) {
    const Node& source = fn[operand];
    const bool isNumber = source.constant.defined() && source.type.rank() == 0;
    parts.push_back(isNumber ? constantText(source) : typeText(source.type));
  }
  const OpDef* signature = node.kind == NodeKind::Loop ? &loopSignature() : node.op.get();
  for (const AttrDef& attr : signature ? std::span(signature->attrs) : std::span<const AttrDef>()) {
    const Attr& value = node.attrs[attr.name];
    if (!attr.fallback || *attr.fallback != value) parts.push_back(fmt::format("{}={}", attr.name, value.str()));
  }
  return fmt::format("{}({})", operatorName(node), fmt::join(parts, ", "));
}

Drawing Drawing::of(const Compilation& compilation, const Profile& profile) {
  if (const size_t launches = compilation.program().launches.size(); !profile.empty() && profile.size() != launches) {
    throw error({}, "the profile has {} kernels, but the model has {}", profile.size(), launches);
  }
  return Drawer(compilation, profile).run();
}

std::string Drawing::svg() const {
  if (shapes.size() > kMostLaidOut) {
    throw error({}, "the graph has {} nodes, and the limit for laying one out is {}", shapes.size(), kMostLaidOut)
        .hint("a .dot file has no limit");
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

std::string viewDot(const Compilation& compilation, const Profile& profile) {
  return Drawing::of(compilation, profile).dot;
}

std::string viewSvg(const Compilation& compilation, const Profile& profile) {
  return Drawing::of(compilation, profile).svg();
}

}  // namespace irc::inspect
