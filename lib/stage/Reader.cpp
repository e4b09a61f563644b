#include "Reader.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "ExprReader.h"
#include "RoleNames.h"
#include "irc/support/Random.h"
#include "support/Allowance.h"
#include "support/Limits.h"

namespace irc::plan {
namespace {

using te::Expr;
using text::Token;
using text::TokenKind;

Tensor tensorOf(DType dtype, const Shape& shape, const te::Exprs& elements) {
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Expr& element : elements) {
    reals.push_back(element.real());
    integers.push_back(element.integer());
  }
  return isFloat(dtype) ? Tensor::fromReals(dtype, shape, reals) : Tensor::fromIntegers(dtype, shape, integers);
}

class Reader {
 public:
  explicit Reader(text::Lexer& in) : in_(in), exprs_(in_, tensors_) {}

  ReadStages read() {
    if (in_.accept("constant_bytes")) {
      graph_.constantBytes = exprs_.readInteger(0, INT64_MAX);
      in_.expect(";");
    }
    std::vector<Kernel> kernels;
    bool hasKernels = false;
    while (!in_.at(TokenKind::End) && !in_.at("region")) {
      if (const auto* role = std::ranges::find(kRoleNames, in_.peek().text); role != std::end(kRoleNames)) {
        in_.take();
        readDeclaration(static_cast<Role>(role - std::begin(kRoleNames)));
        continue;
      }
      if (in_.at("extent")) {
        exprs_.readExtentDeclaration();
        continue;
      }
      Kernel& kernel = kernels.emplace_back();
      hasKernels |= acceptMark("choice", [&] { kernel.choice = readText(); });
      kernel.isBlocked = acceptMark("blocked");
      if (kernel.isBlocked || in_.at("parallel")) {
        readKernel(kernel);
        hasKernels = true;
      } else {
        kernel.stages.push_back(readStage());
      }
    }
    if (hasKernels) return {std::move(graph_), std::move(kernels)};
    for (Kernel& kernel : kernels) graph_.stages.push_back(std::move(kernel.stages[0]));
    return {std::move(graph_), {}};
  }

 private:
  /// Reads `word(`, then whatever `readInside` does, then `)`; false if `word` is not next.
  bool accept(std::string_view word, const std::function<void()>& readInside) {
    if (!in_.accept(word)) return false;
    in_.expect("(");
    readInside();
    in_.expect(")");
    return true;
  }

  /// `#[word]`, or `#[word(...)]` with `readInside`.
  bool acceptMark(std::string_view word, const std::function<void()>& readInside = {}) {
    if (!in_.at("#[") || !in_.textAfter(in_.peek().range().end()).starts_with(word)) return false;
    exprs_.readList("#[", "]", [&] {
      if (!readInside || !accept(word, readInside)) in_.expect(word);
    });
    return true;
  }

  std::string readText() { return in_.contents(in_.expect(TokenKind::String, "a text in quotes")); }

  int readIndex(int most = INT32_MAX) { return static_cast<int>(exprs_.readInteger(0, most)); }

  Shape readShape() {
    Shape shape;
    exprs_.readList("(", ")", [&] { shape.push_back(exprs_.readInteger(0, kMaxTensorBytes)); });
    return shape;
  }

  Extents readExtents() {
    Extents extents;
    exprs_.readList("(", ")", [&] {
      const SourceLoc loc = in_.loc(in_.peek());
      const Extent& extent = extents.emplace_back(exprs_.readExtent());
      if (extent.max() < 0) throw error(loc, "this must be at least 0");
      if (extent.min() > kMaxTensorBytes) throw error(loc, "this must be at most {}", kMaxTensorBytes);
    });
    return extents;
  }

  void readDeclaration(Role role) {
    const Token token = in_.expect(TokenKind::Local, "a tensor's name, such as %x");
    const std::string name = in_.contents(token);
    if (tensors_.contains(name)) throw error(in_.loc(token), "{} is declared twice", token.text);
    for (const char* expected : {":", "Tensor", "["}) in_.expect(expected);
    const Extents shape = readExtents();
    in_.expect(",");
    const DType dtype = exprs_.readDType();
    in_.expect("]");
    checkExtents(dtype, shape, in_.loc(token));
    if (shape.isOpen() && (role == Role::Constant || role == Role::Prepared))
      throw error(in_.loc(token), "{} is the same in every call, so its extents must be numbers", token.text);

    te::Tensor tensor;
    if (accept("view", [&] { tensor = exprs_.readTensor(); })) {
      if (tensor.dtype() != dtype || graph_[tensor].role != role || shape != Extents{tensor.extents().product()})
        throw error(in_.loc(token), "a view has one axis, and the role, dtype and size of its base");
      tensor = graph_.add(name, dtype, shape, graph_[graph_.flatView(tensor)]);
    } else {
      TensorInfo info{.role = role, .pinned = role == Role::Input || role == Role::Output};
      while (in_.at(TokenKind::Word)) readFact(info, dtype, shape);
      if (role == Role::Constant) info.data = readData(dtype, shape.values(), token);
      tensor = graph_.add(name, dtype, shape, std::move(info));
    }
    in_.expect(";");
    // An open output may be a session's cache, which has its earlier steps already.
    if (role == Role::Input || role == Role::Constant || (role == Role::Output && shape.isOpen()))
      defined_.insert(tensor.id());
    tensors_.emplace(name, tensor);
  }

  void readFact(TensorInfo& info, DType dtype, const Extents& shape) {
    const auto readRange = [&] {
      const int64_t least = exprs_.readInteger(INT32_MIN, INT32_MAX);
      in_.expect(",");
      info.range = {least, exprs_.readInteger(least, INT32_MAX)};
    };
    if (in_.accept("pinned")) {
      info.pinned = true;
    } else if (!accept("index", [&] { info.index = readIndex(); }) &&
               !accept("innermost", [&] { info.innermost = readIndex(static_cast<int>(shape.size()) - 1); }) &&
               !accept("border", [&] { info.border = readBorder(dtype, shape); }) && !accept("range", readRange) &&
               !accept("offset", [&] { info.offset = exprs_.readExtent(); })) {
      throw in_.expected("index, pinned, innermost, border, range, offset or ';'");
    }
  }

  Border readBorder(DType dtype, const Extents& shape) {
    const size_t start = in_.peek().offset;
    Border border;
    for (Shape* side : {&border.before, &border.after}) {
      *side = readShape();
      in_.expect(",");
    }
    border.fill = exprs_.read(dtype);
    bool fits = border.before.size() == shape.size() && border.after.size() == shape.size();
    for (size_t d = 0; fits && d < shape.size(); ++d) fits = border.before[d] + border.after[d] <= shape[d].max();
    if (!fits) throw error(in_.loc(in_.since(start)), "this border does not fit the shape {}", shape.str());
    if (border.fill.op() != te::Op::Const) throw error(in_.loc(in_.since(start)), "a border's fill is a number");
    return border;
  }

  Tensor readData(DType dtype, const Shape& shape, const Token& name) {
    in_.expect("=");
    if (in_.at("...")) {
      throw error(in_.loc(in_.peek()), "the data of {} was left out", name.text)
          .hint("list its elements, or make them up with random(SEED) or random(SEED, LOW, HIGH)");
    }
    Tensor data;
    if (accept("random", [&] { data = readRandom(dtype, shape); })) return data;
    te::Exprs elements;
    exprs_.readList("[", "]", [&] { elements.push_back(exprs_.readElement(dtype)); });
    if (std::ssize(elements) != elementCount(shape))
      throw error(in_.loc(name), "{} has {} elements, not {}", name.text, elementCount(shape), elements.size());
    return tensorOf(dtype, shape, elements);
  }

  Tensor readRandom(DType dtype, const Shape& shape) {
    const SourceLoc loc = in_.loc(in_.peek());
    Allowance::spendBytes(elementCount(shape) * byteSize(dtype), loc);
    const int seed = readIndex();
    if (!in_.accept(",")) return randomTensor(dtype, shape, seed);
    const double low = exprs_.readElement(DType::F64).real();
    in_.expect(",");
    const double high = exprs_.readElement(DType::F64).real();
    if (!(low <= high)) throw error(loc, "there are no values from {} to {}", low, high);
    return randomTensor(dtype, shape, seed, low, high);
  }

  void readKernel(Kernel& kernel) {
    const Token start = in_.expect("parallel");
    const ExprReader::Scope scope(exprs_);
    exprs_.forgetAxes();
    kernel.axes = exprs_.readAxes();
    in_.expect("{");
    while (!in_.accept("}")) {
      if (!kernel.innerLoop && in_.accept("repeat")) {
        readInnerLoop(kernel);
        continue;
      }
      std::vector<Stage>& list = acceptMark("fill") ? kernel.fills : kernel.stages;
      list.push_back(readStage());
    }
    if (kernel.stages.empty()) throw error(in_.loc(start), "this kernel has no stages");
  }

  void readInnerLoop(Kernel& kernel) {
    const ExprReader::Scope scope(exprs_);
    const SourceLoc loc = in_.loc(in_.peek());
    const te::Exprs axes = exprs_.readAxes();
    if (axes.size() != 1) throw error(loc, "an inner loop has one axis");
    Kernel::InnerLoop loop{axes[0], kernel.stages.size(), 0};
    in_.expect("{");
    exprs_.readLets();
    if (accept("only_if", [&] { loop.condition = exprs_.read(DType::Bool); })) in_.expect(";");
    laterWrites_.emplace();
    while (kernel.stages.size() == loop.begin || !in_.accept("}")) kernel.stages.push_back(readStage());
    for (const auto& [tensor, reader] : *laterWrites_) requireDefined(tensor, reader);
    laterWrites_.reset();
    loop.end = kernel.stages.size();
    kernel.innerLoop = loop;
  }

  Stage readStage() {
    Stage stage;
    const auto readAnnotation = [&] {
      if (in_.accept("from")) {
        exprs_.readList("(", ")", [&] { stage.origins.push_back(readOrigin()); });
      } else if (in_.accept("own_schedule")) {
        stage.own = std::make_shared<const OwnSchedule>();
      } else if (!accept("group", [&] { stage.group = readIndex(); }) &&
                 !accept("algorithm", [&] { stage.algorithm = readText(); })) {
        throw in_.expected("from, group, algorithm or own_schedule");
      }
    };
    if (in_.at("#[")) exprs_.readList("#[", "]", readAnnotation);
    const Token start = in_.peek();
    if (in_.accept("external")) {
      readExternal(stage);
    } else if (in_.accept("for")) {
      readLoop(stage);
    } else {
      throw in_.expected("a stage, which starts with 'for'");
    }
    checkDataFlow(stage, in_.loc(start));
    return stage;
  }

  Origin readOrigin() {
    const Token name = in_.at(TokenKind::String) ? in_.take() : in_.expect(TokenKind::Word, "an operator's name");
    return {in_.contents(name), in_.loc(name)};
  }

  void readExternal(Stage& stage) {
    External call;
    exprs_.readList("(", ")", [&] { call.inputs.push_back(exprs_.readTensor()); });
    in_.expect("->");
    exprs_.readList("(", ")", [&] { call.outputs.push_back(exprs_.readTensor()); });
    in_.expect(";");
    stage.external = std::make_shared<const External>(std::move(call));
  }

  void readLoop(Stage& stage) {
    const ExprReader::Scope scope(exprs_);
    exprs_.forgetAxes();
    stage.axes = exprs_.readAxes();
    accept("sequential", [&] {
      const SourceLoc loc = in_.loc(in_.peek());
      stage.sequential = exprs_.read();
      if (!contains(stage.axes, stage.sequential)) throw error(loc, "this is not one of the stage's axes");
    });
    in_.expect("{");
    while (stage.stores.empty() || !in_.accept("}")) {
      exprs_.readLets();
      Store& store = stage.stores.emplace_back();
      accept("if", [&] { store.guard = exprs_.read(DType::Bool); });
      store.target = exprs_.readLoad();
      in_.expect("=");
      store.value = exprs_.read(store.target.dtype());
      in_.expect(";");
    }
  }

  void requireDefined(const te::Tensor& tensor, const SourceLoc& reader) const {
    if (!defined_.contains(graph_.storage(tensor).id()))
      throw error(reader, "this stage reads %{}, which no earlier stage writes", tensor.name());
  }

  /// What every planning step takes for granted.
  void checkDataFlow(const Stage& stage, const SourceLoc& loc) {
    const std::vector<te::Tensor> writes = stage.writes();
    for (const te::Tensor& tensor : stage.reads()) {
      const auto isSame = [&](const te::Tensor& written) { return graph_.storage(written) == graph_.storage(tensor); };
      const bool isCarried = stage.sequential.defined() && std::ranges::any_of(writes, isSame);
      if (laterWrites_) {
        laterWrites_->emplace_back(tensor, loc);
      } else if (!isCarried) {
        requireDefined(tensor, loc);
      }
      if (graph_.isKnown(stage) && !graph_.isKnown(tensor))
        throw error(loc, "this stage runs only once, so it cannot read %{}", tensor.name());
    }
    for (const te::Tensor& tensor : writes) {
      const Role role = graph_[tensor].role;
      if (role == Role::Input || role == Role::Constant)
        throw error(loc, "this stage writes the {} %{}", kRoleNames[static_cast<int>(role)], tensor.name());
      defined_.insert(graph_.storage(tensor).id());
    }
  }

  text::Lexer& in_;
  ExprReader::Tensors tensors_;
  ExprReader exprs_;
  Graph graph_;
  /// The tensors that have a value at this point of the text.
  std::unordered_set<uint64_t> defined_;
  /// Within an inner loop: the reads so far, which may be of what a later stage wrote in the step before.
  std::optional<std::vector<std::pair<te::Tensor, SourceLoc>>> laterWrites_;
};

}  // namespace

std::vector<ReadStages> readRegions(const std::shared_ptr<const Source>& source) {
  const Allowance allowance;
  text::Lexer in(source);
  std::vector<ReadStages> regions;
  regions.push_back(Reader(in).read());
  while (in.accept("region")) {
    std::string title = in.contents(in.expect(TokenKind::String, "the region's title in quotes"));
    in.expect(";");
    regions.emplace_back(Reader(in).read()).title = std::move(title);
  }
  return regions;
}

}  // namespace irc::plan
