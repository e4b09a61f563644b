#include "Drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "Graphs.h"
#include "ir/Loop.h"
#include "irc/support/Compare.h"

namespace irc::inspect {
namespace {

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

std::vector<std::string> namesOf(const Function& fn) {
  std::vector<std::string> names;
  if (!fn.name().empty()) names.push_back("@" + fn.name());
  for (const char* key : {"Composite", "Codegen", "Compiler"}) {
    const Attr* value = fn.attrs().find(key);
    if (value && value->is<std::string>()) names.push_back(value->text());
  }
  return names;
}

class Drawer {
 public:
  explicit Drawer(const Compilation& compilation) : compilation_(compilation) {}

  Drawing run() {
    const Function& fn = compilation_.finalGraph();
    const Signature signature = Signature::of(fn);
    std::vector<Sources> inputs;
    auto spec = signature.inputs.begin();
    for (const Value param : fn.params()) {
      Sources& sources = inputs.emplace_back();
      for (const Type& type : fn[param].type.leaves()) {
        sources.push_back({addShape({.title = "%" + (spec++)->name, .type = type, .loc = fn[param].loc}, {})});
      }
    }
    const Sources results = drawBody(fn, std::move(inputs));
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, type] = signature.outputs[i];
      addShape({.title = name, .type = type, .loc = fn[fn.result()].loc}, {results[i]});
    }
    drawing_.parts = std::move(parts_);
    tellCopiesApart();
    return std::move(drawing_);
  }

 private:
  /// Where a tensor comes from: a shape, or else a constant, which is named in the shapes that use it.
  struct Source {
    int shape = -1;
    const Node* constant = nullptr;
  };
  using Sources = std::vector<Source>;

  int shapeCount() const { return static_cast<int>(drawing_.shapes.size()); }

  /// A view is copied into each group that reads it, and its place has the launches of all. Each copy keeps its
  /// group's.
  void tellCopiesApart() {
    std::map<PlaceKey, int> copies;
    for (const Drawing::Shape& shape : drawing_.shapes) ++copies[keyOf(shape.loc)];
    for (const Drawing::Box& box : drawing_.boxes) {
      const auto copiesOf = [&](const Drawing::Part& part) {
        return part.box < 0 ? copies[keyOf(drawing_.shapes[part.first].loc)] : INT_MAX;
      };
      const auto rarest = std::ranges::min_element(box.parts, {}, copiesOf);
      std::set<int> own;
      for (const Drawing::Part& part : box.parts) {
        if (copiesOf(part) == copiesOf(*rarest)) own.merge(drawing_.launchesOf(part.first, part.end));
      }
      for (const Drawing::Part& part : box.parts) {
        if (part.box >= 0 || copiesOf(part) == copiesOf(*rarest)) continue;
        std::vector<int>& launches = drawing_.shapes[part.first].launches;
        std::erase_if(launches, [&](int launch) { return !own.contains(launch); });
        if (launches.empty()) launches.assign(own.begin(), own.end());
      }
    }
  }

  int addShape(Drawing::Shape shape, const Sources& operands) {
    const int id = shapeCount();
    std::set<int> joined;
    for (const Source& operand : operands) {
      if (operand.shape >= 0 && joined.insert(operand.shape).second) shape.operands.push_back(operand.shape);
    }
    drawing_.shapes.push_back(std::move(shape));
    parts_.push_back({id, id + 1});
    return id;
  }

  Sources drawOperator(const Function& fn, const Node& node, const Sources& operands) {
    Drawing::Shape shape{operatorName(node), node.type, callText(fn, node), node.name, node.loc, true};
    if (const Place* place = compilation_.placeAt(node.loc)) shape.launches = place->launches;
    for (const Source& operand : operands) {
      if (operand.constant)
        shape.constants += (shape.constants.empty() ? "with " : ", ") + constantText(*operand.constant);
    }
    return Sources(node.type.leaves().size(), {addShape(std::move(shape), operands)});
  }

  /// Recurses on the depth of calls, which is limited.
  Sources drawCall(const Function& callee, std::vector<Sources> arguments) {
    const int box = static_cast<int>(drawing_.boxes.size());
    const int first = shapeCount();
    drawing_.boxes.push_back({namesOf(callee), {}});
    std::vector<Drawing::Part> around = std::exchange(parts_, {});
    Sources results = drawBody(callee, std::move(arguments));
    drawing_.boxes[box].parts = std::exchange(parts_, std::move(around));
    parts_.push_back({first, shapeCount(), box});
    return results;
  }

  /// The body is a box between the loop's operands and the loop itself.
  Sources drawLoop(const Function& fn, const Node& node, const Sources& operands) {
    const bool hasCount = LoopParts(node).count.has_value();
    const Node& step = (*node.callee)[node.callee->params()[0]];
    std::vector<Sources> arguments{{{addShape({.title = "step", .type = step.type, .loc = node.loc}, {})}}};
    for (const Source& operand : std::span(operands).subspan(hasCount ? 1 : 0)) arguments.push_back({operand});
    const size_t box = drawing_.boxes.size();
    Sources results = drawCall(*node.callee, std::move(arguments));
    std::vector<std::string>& names = drawing_.boxes[box].names;
    names.insert(names.begin(), "each step");
    if (hasCount) results.push_back(operands[0]);
    return drawOperator(fn, node, results);
  }

  /// `values` starts as those of the parameters.
  Sources drawBody(const Function& fn, std::vector<Sources> values) {
    for (const Node& node : std::span(fn.nodes()).subspan(values.size())) {
      Sources operands = operandsOf(node, values);
      switch (node.kind) {
        case NodeKind::Constant: values.push_back({{.constant = &node}}); break;
        case NodeKind::Tuple: values.push_back(std::move(operands)); break;
        case NodeKind::Call: {
          std::vector<Sources> arguments;
          for (const Value operand : node.operands) arguments.push_back(values[operand.id]);
          values.push_back(drawCall(*node.callee, std::move(arguments)));
          break;
        }
        case NodeKind::Loop: values.push_back(drawLoop(fn, node, operands)); break;
        case NodeKind::Field: {
          auto first = operands.begin();
          for (int i = 0; i < node.field; ++i) first += std::ssize(fn[node.operands[0]].type.fields()[i].leaves());
          values.emplace_back(first, first + std::ssize(node.type.leaves()));
          break;
        }
        default: values.push_back(drawOperator(fn, node, operands));
      }
    }
    return values[fn.result().id];
  }

  const Compilation& compilation_;
  Drawing drawing_;
  /// Of the box that is being drawn.
  std::vector<Drawing::Part> parts_;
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
  Drawing drawing = Drawer(compilation).run();
  for (const KernelProfile& kernel : profile) drawing.shares.push_back(kernel.share);
  return drawing;
}

std::set<int> Drawing::launchesOf(int first, int end) const {
  std::set<int> launches;
  for (int i = first; i < end; ++i) launches.insert(shapes[i].launches.begin(), shapes[i].launches.end());
  return launches;
}

double Drawing::shareOf(int first, int end) const {
  double share = 0;
  if (shares.empty()) return share;
  for (const int launch : launchesOf(first, end)) share += shares[launch];
  return share;
}

}  // namespace irc::inspect
