#include "irc/driver/OperatorFunction.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "Timed.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

using Operands = OperatorFunction::Operands;

/// Enough for the layers of a network, which lose nothing to open extents that way.
constexpr size_t kFixedShapes = 8;
constexpr size_t kMostVariants = 256;

/// The extents of all the tensors, one after another.
Shape allExtents(std::span<const Tensor> tensors) {
  Shape extents;
  for (const Tensor& tensor : tensors) extents.insert(extents.end(), tensor.shape().begin(), tensor.shape().end());
  return extents;
}

/// What calls must have in common to share code, whatever their extents.
struct Family {
  Family(const Operands& operands, Attrs attrs)
      : attrs(std::move(attrs)), grouping(operands.grouping.begin(), operands.grouping.end()) {
    for (const Tensor& tensor : operands.tensors) kinds.emplace_back(tensor.dtype(), tensor.shape().size());
  }

  bool has(const Operands& operands, const Attrs& given) const {
    const auto isKind = [](const Tensor& tensor, const std::pair<DType, size_t>& kind) {
      return tensor.dtype() == kind.first && tensor.shape().size() == kind.second;
    };
    return std::ranges::equal(operands.tensors, kinds, isKind) && std::ranges::equal(operands.grouping, grouping) &&
           given == attrs;
  }

  Attrs attrs;
  std::vector<int> grouping;
  /// Each tensor's dtype and rank.
  std::vector<std::pair<DType, size_t>> kinds;
};

/// The extents that some code serves. An entry is a fixed extent, or `~i` for an open one that equals number `i`.
using Pattern = std::vector<int64_t>;

bool fits(const Pattern& pattern, const Shape& extents) {
  return std::ranges::equal(pattern, extents, [&](int64_t wanted, int64_t given) {
    return given == (wanted < 0 ? extents[~wanted] : wanted);
  });
}

/// Opens the extents that have varied, with one name for those that have always been equal. A 1 may broadcast, which
/// an open extent cannot, so it stays.
Pattern generalised(const Shape& extents, const std::vector<Shape>& earlier) {
  Pattern pattern = extents;
  std::map<Shape, int64_t> firstWithHistory;
  for (int64_t i = 0; i < std::ssize(extents); ++i) {
    Shape history = {extents[i]};
    for (const Shape& call : earlier) history.push_back(call[i]);
    if (extents[i] != 1 && std::ranges::count(history, extents[i]) < std::ssize(history))
      pattern[i] = ~firstWithHistory.emplace(history, i).first->second;
  }
  return pattern;
}

std::vector<Type> operandTypes(const Family& family, const Pattern& pattern) {
  std::vector<Type> tensors;
  auto next = pattern.begin();
  for (const auto& [dtype, rank] : family.kinds) {
    Extents extents;
    for (; extents.size() < rank; ++next)
      extents.push_back(*next < 0 ? Extent::named(fmt::format("n{}", ~*next)) : *next);
    tensors.emplace_back(dtype, std::move(extents));
  }
  if (family.grouping.empty()) return tensors;
  std::vector<Type> operands;
  std::span<const Type> rest = tensors;
  for (const int size : family.grouping) {
    const size_t count = size == Operands::kTensor ? 1 : size;
    if (count > rest.size()) throw error({}, "the grouping of the operands needs more than {} tensors", tensors.size());
    operands.push_back(size == Operands::kTensor ? rest[0] : Type::tuple({rest.begin(), rest.begin() + count}));
    rest = rest.subspan(count);
  }
  return operands;
}

struct Variant {
  Family family;
  Pattern pattern;
  /// Of the call that it was compiled for.
  Shape extents;
  Executable code;
  bool givesTuple;
};

}  // namespace

class OperatorFunction::Variants {
 public:
  Variants(Compiler compiler, const std::string& name)
      : compiler(std::move(compiler)), definitions(this->compiler.registry()->find(name)) {
    if (definitions.empty()) throw this->compiler.registry()->unknown(name, {});
  }

  FunctionRef graph(std::span<const Type> operands, const Attrs& attrs) const {
    const auto named =
        std::ranges::find(definitions, operands.size(), [](const OpRef& op) { return op->inputs.size(); });
    Builder builder(compiler.registry(), "main");
    Values params;
    for (size_t i = 0; i < operands.size(); ++i) {
      const std::string name = named == definitions.end() ? std::to_string(i) : (*named)->inputs[i];
      params.push_back(builder.param(name.substr(0, name.rfind("...")), operands[i]));
    }
    return builder.finish(compilerStep([&] { return builder.call(definitions, params, attrs); }));
  }

  std::shared_ptr<const Variant> codeFor(const Operands& operands, const Attrs& attrs) {
    const Shape extents = allExtents(operands.tensors);
    const std::shared_ptr<const List> known = list();
    for (const auto& variant : *known) {
      if (variant->family.has(operands, attrs) && fits(variant->pattern, extents)) return variant;
    }
    std::vector<Shape> earlier;
    for (const auto& variant : *known) {
      if (variant->family.has(operands, attrs)) earlier.push_back(variant->extents);
    }
    const Family family(operands, attrs);
    if (earlier.size() >= kFixedShapes) {
      try {
        return add(family, generalised(extents, earlier), extents);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the operator may still take these extents as numbers.
      }
    }
    return add(family, extents, extents);
  }

  const Compiler compiler;
  const std::span<const OpRef> definitions;
  std::atomic<int> compileCount = 0;

 private:
  using List = std::vector<std::shared_ptr<const Variant>>;

  std::shared_ptr<const List> list() const {
    const std::lock_guard lock(forkSafeMutex());
    return list_;
  }

  std::shared_ptr<const Variant> add(const Family& family, const Pattern& pattern, const Shape& extents) {
    const FunctionRef fn = graph(operandTypes(family, pattern), family.attrs);
    auto variant = std::make_shared<const Variant>(
        Variant{family, pattern, extents, compiler.compile(compiler.moduleOf(fn)), !fn->resultType().isTensor()});
    ++compileCount;
    // Unloading code delays forks, so the list that this replaces must outlive the lock.
    std::shared_ptr<const List> replaced;
    const std::lock_guard lock(forkSafeMutex());
    List grown(list_->begin() + (list_->size() == kMostVariants ? 1 : 0), list_->end());
    grown.push_back(variant);
    replaced = std::exchange(list_, std::make_shared<const List>(std::move(grown)));
    return variant;
  }

  /// Oldest first. It is replaced as a whole, so that calls search it without a lock.
  std::shared_ptr<const List> list_ = std::make_shared<const List>();
};

OperatorFunction::OperatorFunction(Compiler compiler, const std::string& name)
    : variants_(std::make_shared<Variants>(std::move(compiler), name)) {}

const Compiler& OperatorFunction::compiler() const { return variants_->compiler; }
std::span<const OpRef> OperatorFunction::definitions() const { return variants_->definitions; }
int OperatorFunction::compileCount() const { return variants_->compileCount; }

Type OperatorFunction::resultType(std::span<const Type> operands, const Attrs& attrs) const {
  return variants_->graph(operands, attrs)->resultType();
}

OperatorFunction::Result OperatorFunction::operator()(const Operands& operands, const Attrs& attrs) const {
  const std::shared_ptr<const Variant> variant = variants_->codeFor(operands, attrs);
  return {variant->code.run(operands.tensors), variant->givesTuple};
}

}  // namespace irc
