// The data of the HTML page. page/page.js shows it, and puts all of it into the document as text, never as markup.

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "Drawing.h"
#include "Folding.h"
#include "Graphs.h"
#include "Graphviz.h"
#include "Text.h"
#include "codegen/Emit.h"
#include "codegen/jit/Jit.h"
#include "inspect/page/Parts.h"
#include "irc/text/Printer.h"
#include "loop/Print.h"
#include "program/Layout.h"

namespace irc::inspect {
namespace {

using Json = nlohmann::json;

/// A graph of so few nodes is easier to follow in one picture.
constexpr size_t kMostUnfolded = 150;

/// The sources that nodes point into. A model without text gets a listing, with a line for each of its nodes.
class Listings {
 public:
  explicit Listings(const Function& read) {
    for (const Node& node : read.nodes()) {
      if (node.loc.line() > 0 || operatorName(node).empty()) continue;
      if (lineOfNode_.try_emplace(node.loc.source.get(), nodeLines_.size() + 1).second) {
        const std::string name = node.loc.str();
        nodeLines_.push_back("// " + name.substr(name.find(':') + 1));
      }
      const std::string value = node.name.empty() ? "" : fmt::format("%{} = ", node.name);
      nodeLines_.push_back(value + callText(read, node));
    }
  }

  /// The number of a file, and a line there; null if there is none.
  Json positionOf(const SourceLoc& loc) {
    const Source* source = loc.source.get();
    if (loc.line() == 0) {
      const auto found = lineOfNode_.find(source);
      return found == lineOfNode_.end() ? Json() : Json{{"file", 0}, {"line", found->second + 1}};
    }
    const size_t number = numbers_.try_emplace(source, numbers_.size() + 1).first->second;
    return {{"file", number}, {"line", loc.line()}};
  }

  Json files() const {
    constexpr size_t kLongestLine = 400;
    Json all(numbers_.size() + 1, nodeLines_);
    for (const auto& [source, number] : numbers_) {
      const std::string_view text = source->text;
      all[number] = Json::array();
      for (const std::string_view line : linesOf(text.substr(0, text.find("\n#[metadata]")))) {
        all[number].push_back(shortened(line, kLongestLine));
      }
    }
    return all;
  }

 private:
  std::vector<std::string> nodeLines_;
  std::map<const Source*, size_t> lineOfNode_;
  std::map<const Source*, size_t> numbers_;
};

Json nodeData(const Drawing::Shape& shape, const Compilation& compilation, Listings& listings) {
  Json node = {{"title", shape.title},     {"type", typeText(shape.type)}, {"call", shape.call},
               {"name", shape.name},       {"where", shape.loc.str()},     {"source", listings.positionOf(shape.loc)},
               {"kernels", Json::array()}, {"remarks", Json::array()}};
  const Place* place = shape.isOperator ? compilation.placeAt(shape.loc) : nullptr;
  if (!place) return node;
  node["kernels"] = shape.launches;
  node["noKernel"] = whyNoKernel(compilation, *place);
  for (const Remark& remark : place->remarks) {
    node["remarks"].push_back({{"topic", remark.topic}, {"message", remark.message}});
  }
  return node;
}

Json kernelData(const loop::Program& program, const Profile& profile) {
  Json all = Json::array();
  for (size_t i = 0; i < program.launches.size(); ++i) {
    const loop::Launch& launch = program.launches[i];
    Json kernel = {
        {"name", launch.name}, {"schedule", launch.schedule}, {"stages", launch.stages}, {"code", launch.kernel}};
    if (!profile.empty()) {
      kernel["time"] = {{"us", profile[i].microseconds},
                        {"share", profile[i].share},
                        {"gflops", profile[i].gigaOperationsPerSecond()},
                        {"gbs", profile[i].gigabytesPerSecond()},
                        {"ofLimit", profile[i].shareOfLimit()},
                        {"limit", profile[i].limitedByMemory ? "memory" : "compute"}};
    }
    all.push_back(std::move(kernel));
  }
  return all;
}

/// The loops and the assembly of each kernel that a call launches, by its number.
Json codeData(const loop::Program& program, const Machine& target) {
  Json all = Json::object();
  std::map<std::string, int, std::less<>> labels;
  for (const loop::Launch& launch : program.launches) {
    if (launch.kernel >= 0) labels[program::kernelSymbol(program, launch.kernel)] = launch.kernel;
  }
  if (labels.empty()) return all;
  const std::string assembly = codegen::assemblyText(program, target);
  std::map<int, std::string> bodies;
  std::string* body = nullptr;
  for (const std::string_view line : linesOf(assembly)) {
    if (const auto found = labels.find(line.substr(0, line.find(':'))); found != labels.end())
      body = &bodies[found->second];
    if (line.starts_with(".Lfunc_end")) body = nullptr;
    if (body && !line.starts_with("\t.")) body->append(line) += '\n';
  }
  for (const auto& [label, kernel] : labels) {
    all[std::to_string(kernel)] = {{"loops", loop::print(program.kernels[kernel])}, {"assembly", bodies[kernel]}};
  }
  return all;
}

/// Each step with its whole text as a diff; without one if it changed nothing.
Json stepData(const Compilation& compilation) {
  Json all = Json::array();
  std::string last;
  const auto add = [&](const char* level, const std::string& name, const std::string& text) {
    Json step = {{"level", level}, {"name", name}};
    if (text != last) step["diff"] = diff(last.empty() ? text : last, text, kAllLines);
    all.push_back(std::move(step));
    last = text;
  };
  for (const History::Step& step : compilation.history().steps) {
    add("Graph", step.name, printRelay(step.module, {.summarise = true}));
  }
  last.clear();
  for (const auto& [name, text] : compilation.stages()) add("Tensor expressions", name, text);
  return all;
}

/// JSON in which nothing can end the script element around it.
std::string scriptSafe(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return text;
}

}  // namespace

std::string viewHtml(const Compilation& compilation, const std::string& title, const Profile& profile) {
  const Drawing drawing = Drawing::of(compilation, profile);
  const Folding folding = drawing.shapes.size() > kMostUnfolded ? Folding::of(drawing, false) : Folding::none(drawing);
  Listings listings(*compilation.history().steps.front().entry);
  Json nodes = Json::array();
  for (const Drawing::Shape& shape : drawing.shapes) nodes.push_back(nodeData(shape, compilation, listings));
  Json folds = Json::array();
  for (const Folding::Fold& fold : folding.folds)
    folds.push_back({{"first", fold.firstSheet}, {"blocks", fold.blocks}});
  const Json data = {{"title", title},
                     {"cpu", compilation.target().cpu},
                     {"threads", compilation.target().threads},
                     {"sheets", layOutSheets(drawing, folding)},
                     {"sheetOf", folding.sheetOf},
                     {"folds", std::move(folds)},
                     {"nodes", std::move(nodes)},
                     {"files", listings.files()},
                     {"kernels", kernelData(compilation.program(), profile)},
                     {"code", codeData(compilation.program(), compilation.target())},
                     {"steps", stepData(compilation)}};
  return fmt::format(fmt::runtime(kPageMarkup), fmt::arg("style", kPageStyle), fmt::arg("data", scriptSafe(data)),
                     fmt::arg("script", kPageScript));
}

}  // namespace irc::inspect
