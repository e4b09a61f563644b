#include "Printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_set>
#include <utility>

#include "RoleNames.h"
#include "target/Intrinsics.h"
#include "te/Print.h"
#include "te/Walk.h"
#include "text/ExtentDeclaration.h"
#include "text/Names.h"

namespace irc::plan {
namespace {

/// Larger constants would bury the stages.
constexpr int64_t kMostPrintedElements = 32;

std::string elementText(const Tensor& data, int64_t index) {
  if (data.dtype() == DType::F64) return fmt::format("{}", data.real(index));
  if (isFloat(data.dtype())) return fmt::format("{}", static_cast<float>(data.real(index)));
  return te::literal(te::integer(data.dtype(), data.integer(index)));
}

std::string dataText(const Tensor& data) {
  if (data.size() > kMostPrintedElements) return "...";
  std::vector<std::string> elements;
  for (int64_t i = 0; i < data.size(); ++i) elements.push_back(elementText(data, i));
  return fmt::format("[{}]", fmt::join(elements, ", "));
}

std::string rangesText(const te::Exprs& axes, std::span<const std::string> names) {
  std::vector<std::string> ranges;
  for (size_t i = 0; i < axes.size(); ++i) ranges.push_back(fmt::format("{} < {}", names[i], axes[i].size()));
  return fmt::format("({})", fmt::join(ranges, ", "));
}

std::string annotationLine(const std::vector<std::string>& facts, const std::string& indent) {
  return facts.empty() ? "" : fmt::format("{}#[{}]\n", indent, fmt::join(facts, ", "));
}

std::string onOneLine(std::string text) {
  for (size_t at = text.find('\n'); at + 1 < text.size(); at = text.find('\n', at))
    text.replace(at, text.find_first_not_of(' ', at + 1) - at, " ");
  return text;
}

class Printer {
 public:
  /// Without a graph, it declares no tensors.
  explicit Printer(const Graph* graph) : graph_(graph) {
    if (graph != nullptr && graph->constantBytes > 0) text_ = fmt::format("constant_bytes {};\n", graph->constantBytes);
  }

  void add(const Stage& stage) { addParagraph(stageText(stage, {}, "")); }

  void add(const Kernel& kernel) {
    std::string text = kernel.choice.empty() ? "" : fmt::format("#[choice({})]\n", Attr(kernel.choice).str());
    if (kernel.isOneLoopNest() && kernel.fills.empty()) return addParagraph(text + stageText(kernel.stages[0], {}, ""));
    if (kernel.isBlocked) text += annotationLine({"blocked"}, "");
    text += fmt::format("parallel {} {{\n", rangesText(kernel.axes, expressionsText(kernel.axes, "").roots));
    const std::optional<Kernel::InnerLoop>& inner = kernel.innerLoop;
    for (size_t i = 0; i < kernel.stages.size(); ++i) {
      const bool isInner = inner && i >= inner->begin && i < inner->end;
      const te::Exprs around = isInner ? joined(kernel.axes, {inner->axis}) : kernel.axes;
      if (isInner && i == inner->begin) text += innerLoopHead(around, inner->condition);
      text += stageText(kernel.stages[i], around, isInner ? "    " : "  ");
      if (isInner && i + 1 == inner->end) text += "  }\n";
    }
    for (const Stage& fill : kernel.fills) text += "  #[fill] " + onOneLine(stageText(fill, kernel.axes, ""));
    addParagraph(text + "}\n");
  }

  std::string take() { return std::move(text_); }

 private:
  void addParagraph(const std::string& code) {
    if (!text_.empty()) text_ += '\n';
    text_ += std::exchange(declarations_, {}) + code;
  }

  void declare(const Extent& extent) {
    if (graph_ == nullptr || !extent.isOpen()) return;
    for (const Extent& each : extent.names()) {
      if (declaredExtents_.insert(each.name()).second) declarations_ += text::declarationText(each) + '\n';
    }
  }

  /// Puts something that prints as `$n` or `$(n + 1)` in the place of each extent, which could otherwise be taken for
  /// an axis or for arithmetic.
  te::Expr withMarkedExtents(const te::Expr& root) {
    if (!root.isOpen()) return root;
    return te::transform(root, [&](const te::Expr& e) {
      if (e.op() == te::Op::Axis || e.op() == te::Op::Extent) declare(e.size());
      if (e.op() != te::Op::Extent) return e;
      const bool isCompound = e.size().kind() == Extent::Kind::Sum || e.size().kind() == Extent::Kind::Product;
      te::Expr& marked = marked_[e];
      if (!marked.defined()) marked = te::axis(fmt::format(fmt::runtime(isCompound ? "$({})" : "${}"), e.size()), 1);
      return marked;
    });
  }

  /// A tensor gets its name and its declaration when it is first met.
  std::string nameOf(const te::Tensor& tensor) {
    if (const auto found = names_.find(tensor.id()); found != names_.end()) return found->second;
    const std::string facts = graph_ != nullptr ? factsText((*graph_)[tensor]) : "";
    std::string name = tensor.name();
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", tensor.name(), ++repeats_[tensor.name()]);
    name = text::nameText(name);
    if (graph_ != nullptr) {
      for (const Extent& extent : tensor.extents()) declare(extent);
      declarations_ += fmt::format("{} %{}: Tensor[{}, {}]{};\n", kRoleNames[static_cast<int>((*graph_)[tensor].role)],
                                   name, tensor.extents().str(), tensor.dtype(), facts);
    }
    return names_[tensor.id()] = name;
  }

  std::string factsText(const TensorInfo& info) {
    if (info.base) return fmt::format(" view(%{})", nameOf(info.base));
    std::string text;
    if (info.index != 0) text += fmt::format(" index({})", info.index);
    if (info.pinned && info.role != Role::Input && info.role != Role::Output) text += " pinned";
    if (info.innermost >= 0) text += fmt::format(" innermost({})", info.innermost);
    if (info.border) {
      text += fmt::format(" border({}, {}, {})", shapeText(info.border->before), shapeText(info.border->after),
                          te::print(info.border->fill));
    }
    declare(info.offset);
    if (info.offset != 0) text += fmt::format(" offset({})", info.offset);
    if (info.range) text += fmt::format(" range({}, {})", info.range->min, info.range->max);
    return info.role == Role::Constant ? text + " = " + dataText(info.data) : text;
  }

  std::string listText(const std::vector<te::Tensor>& tensors) {
    std::vector<std::string> names;
    for (const te::Tensor& tensor : tensors) names.push_back("%" + nameOf(tensor));
    return fmt::format("({})", fmt::join(names, ", "));
  }

  std::string innerLoopHead(const te::Exprs& axes, const te::Expr& condition) {
    const te::Printed printed = expressionsText(condition.defined() ? joined(axes, {condition}) : axes, "    ");
    const std::string range = rangesText({axes.back()}, std::span(printed.roots).subspan(axes.size() - 1, 1));
    const std::string test = condition.defined() ? fmt::format("    only_if ({});\n", printed.roots.back()) : "";
    return fmt::format("  repeat {} {{\n{}{}", range, printed.lets, test);
  }

  te::Printed expressionsText(te::Exprs roots, const std::string& indent) {
    for (te::Expr& root : roots) root = withMarkedExtents(root);
    return te::print(roots, indent, {kIntrinsicNames, [this](const te::Tensor& each) { return nameOf(each); }});
  }

  std::string stageText(const Stage& stage, const te::Exprs& kernelAxes, const std::string& indent) {
    std::vector<std::string> operators;
    for (const Origin& origin : stage.origins) operators.push_back(text::dottedNameText(origin.op));
    std::vector<std::string> facts;
    if (!operators.empty()) facts.push_back(fmt::format("from({})", fmt::join(operators, ", ")));
    if (stage.group != Stage::kAnyGroup) facts.push_back(fmt::format("group({})", stage.group));
    if (!stage.algorithm.empty()) facts.push_back(fmt::format("algorithm({})", Attr(stage.algorithm).str()));
    if (stage.own) facts.emplace_back("own_schedule");
    const std::string head = annotationLine(facts, indent) + indent;
    if (!stage.external) return head + loopText(stage, kernelAxes, indent);
    const std::string inputs = listText(stage.external->inputs);
    return fmt::format("{}external {} -> {};\n", head, inputs, listText(stage.external->outputs));
  }

  std::string loopText(const Stage& stage, const te::Exprs& kernelAxes, const std::string& indent) {
    // The kernel's axes come first, so that each of its stages has the same names for them.
    te::Exprs roots = joined(kernelAxes, stage.axes);
    if (stage.sequential.defined()) roots.push_back(stage.sequential);
    for (const Store& store : stage.stores) {
      if (store.guard.defined()) roots.push_back(store.guard);
      roots.insert(roots.end(), store.target.args().begin(), store.target.args().end());
      roots.push_back(store.value);
    }
    const te::Printed printed = expressionsText(roots, indent + "  ");
    std::span<const std::string> rest = std::span(printed.roots).subspan(kernelAxes.size());
    const auto next = [&](size_t count) { return std::exchange(rest, rest.subspan(count)).first(count); };

    std::string text = "for " + rangesText(stage.axes, next(stage.axes.size()));
    if (stage.sequential.defined()) text += fmt::format(" sequential({})", next(1)[0]);
    text += " {\n" + printed.lets;
    for (const Store& store : stage.stores) {
      text += indent + "  ";
      if (store.guard.defined()) text += fmt::format("if ({}) ", next(1)[0]);
      text += fmt::format("%{}[{}]", nameOf(store.tensor()), fmt::join(next(store.target.args().size()), ", "));
      text += fmt::format(" = {};\n", next(1)[0]);
    }
    return text + indent + "}\n";
  }

  const Graph* graph_;
  std::string text_;
  /// Of the tensors that were first met in the current paragraph.
  std::string declarations_;
  std::unordered_map<uint64_t, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_set<std::string> declaredExtents_;
  te::ExprMap<te::Expr> marked_;
  std::unordered_map<std::string, int> repeats_;
};

}  // namespace

std::string print(const Graph& graph) {
  Printer printer(&graph);
  for (const Stage& stage : graph.stages) printer.add(stage);
  return printer.take();
}

std::string print(const Graph& graph, std::span<const Kernel> kernels) {
  Printer printer(&graph);
  for (const Kernel& kernel : kernels) printer.add(kernel);
  return printer.take();
}

std::string regionHeading(const std::string& title) { return fmt::format("\nregion {};\n", Attr(title).str()); }

std::string print(const Kernel& kernel) {
  Printer printer(nullptr);
  printer.add(kernel);
  return printer.take();
}

}  // namespace irc::plan
