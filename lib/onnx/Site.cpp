#include "Site.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>

#include "ExactArithmetic.h"
#include "GraphImporter.h"
#include "support/Allowance.h"
#include "support/Limits.h"

namespace irc::onnx {

const Converters& converters() {
  static const Converters kTable = [] {
    Converters table;
    for (const auto add : {addAttention,      addBlockQuantized, addControlFlow, addDetection, addElementwise,
                           addFusedAttention, addGridSample,     addIndexing,    addLayers,    addLoops,
                           addQonnx,          addQuantized,      addRandom,      addRecurrent, addReductions,
                           addResize,         addShapes,         addSignals,     addSlicing,   addWindows}) {
      add(table);
    }
    return table;
  }();
  return kTable;
}

Converter roundedOnce(Converter convert) {
  return [convert = std::move(convert)](Site& site) {
    const DType dtype = site[0].dtype();
    site.widenInputs();
    Outputs outputs = convert(site);
    for (Term& output : outputs.terms) output = output.cast(dtype);
    return outputs;
  };
}

Site::Site(GraphImporter& importer, const Node& node, Terms inputs, Attributes attributes)
    : importer_(importer),
      node_(node),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      inputsRead_(inputs_.size()) {}

Builder& Site::builder() const { return importer_.builder(); }
int64_t Site::opset() const { return importer_.opset(); }

Term Site::read(size_t input) {
  if (!has(input)) throw error("input {} is missing", input);
  inputsRead_[input] = true;
  return inputs_[input];
}

Term Site::operator[](size_t input) {
  Term term = read(input);
  if (!term.type().isTensor()) throw error("input {} ('{}') is a sequence, not a tensor", input, node_.inputs[input]);
  return term;
}

Term Site::withRank(size_t input, int rank) {
  Term term = (*this)[input];
  if (term.rank() < rank) {
    throw error("input {} ('{}') is {}, but needs at least {} axes", input, node_.inputs[input], term.type(), rank);
  }
  return term;
}

Terms Site::tensors() {
  Terms terms{(*this)[0]};
  for (size_t i = 1; i < inputCount(); ++i) terms.push_back((*this)[i]);
  return terms;
}

Terms Site::sequence(size_t input) {
  const Term term = read(input);
  if (term.type().isTensor()) throw error("input {} ('{}') is a tensor, not a sequence", input, node_.inputs[input]);
  return term.fields();
}

Terms Site::inputsFrom(size_t first) {
  Terms terms;
  for (size_t i = first; i < inputCount(); ++i) terms.push_back(has(i) ? read(i) : Term());
  return terms;
}

void Site::widenInputs() {
  for (Term& input : inputs_) {
    if (input && input.type().isTensor()) input = widened(input);
  }
}

Tensor Site::valueOf(size_t input) {
  const Term term = (*this)[input];
  return importer_.evaluator().evaluate(term.value(), fmt::format("input {} of {}", input, node_.type));
}

Shape Site::integersOf(size_t input) {
  const Term term = (*this)[input];
  if (!isInteger(term.dtype()) || term.rank() > 1) {
    throw error("input {} ('{}') must be a list of integers, but is {}", input, node_.inputs[input], term.type());
  }
  const Tensor data = valueOf(input);
  Shape integers(tableSize(data.size()));
  for (int64_t i = 0; i < std::ssize(integers); ++i) integers[i] = data.integer(i);
  return integers;
}

int64_t Site::integerOf(size_t input) {
  const Term term = (*this)[input];
  if (term.size() != 1) {
    throw error("input {} ('{}') must be one number, but is {}", input, node_.inputs[input], term.type());
  }
  return valueOf(input).integer(0);
}

std::optional<Shape> Site::integersOf(size_t input, std::string_view name) {
  if (has(name)) return integers(name);
  return has(input) ? std::optional(integersOf(input)) : std::nullopt;
}

const Attribute& Site::attribute(std::string_view name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) throw error("the attribute '{}' is missing", name);
  attributesRead_.emplace(name);
  return found->second;
}

template <typename T>
T Site::element(std::string_view name, const Attr& value) const {
  const auto wrong = [&](std::string_view kind) {
    return error("the attribute '{}' holds {} where {} belongs", name, value.str(), kind);
  };
  if constexpr (std::is_same_v<T, int64_t>) {
    return value.is<int64_t>() ? value.integer() : throw wrong("an integer");
  } else if constexpr (std::is_same_v<T, double>) {
    return value.is<double>() || value.is<int64_t>() ? value.real() : throw wrong("a number");
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is<std::string>() ? value.text() : throw wrong("a string");
  } else {
    return value.is<Attr::List>() ? value.list() : throw wrong("a list");
  }
}

template <typename T>
std::vector<T> Site::list(std::string_view name) {
  std::vector<T> values;
  for (const Attr& value : element<Attr::List>(name, attribute(name).value)) values.push_back(element<T>(name, value));
  return values;
}

int64_t Site::integer(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : element<int64_t>(name, attribute(name).value);
}

double Site::real(std::string_view name, std::optional<double> fallback) {
  return fallback && !has(name) ? *fallback : element<double>(name, attribute(name).value);
}

std::string Site::text(std::string_view name, const char* fallback) {
  return fallback != nullptr && !has(name) ? fallback : element<std::string>(name, attribute(name).value);
}

std::string Site::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return std::string(*choices.begin());
  std::string chosen = text(name);
  if (std::ranges::find(choices, chosen) == choices.end()) {
    throw error("{} \"{}\" is not supported; the choices are {}", name, chosen, fmt::join(choices, ", "));
  }
  return chosen;
}

Shape Site::integers(std::string_view name, const std::optional<Shape>& fallback) {
  return fallback && !has(name) ? *fallback : list<int64_t>(name);
}

std::vector<double> Site::reals(std::string_view name) { return list<double>(name); }
std::vector<std::string> Site::texts(std::string_view name) { return list<std::string>(name); }

DType Site::dtype(std::string_view name, std::optional<DType> fallback) {
  const int64_t elementType = integer(name, fallback ? std::optional<int64_t>(0) : std::nullopt);
  return fallback && elementType == 0 ? *fallback : dtypeOf(elementType, node_.loc);
}

const Graph& Site::graph(std::string_view name) {
  const auto& graph = attribute(name).graph;
  if (!graph) throw error("the attribute '{}' must be a graph", name);
  return *graph;
}

void Site::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) attributesRead_.emplace(name);
}

void Site::checkAllRead() const {
  for (const auto& entry : attributes_) {
    // The first opsets mark in-place updates with `consumed_inputs`. Tools leave notes that start with an underscore.
    const std::string& name = entry.first;
    if (!attributesRead_.contains(name) && name != "consumed_inputs" && !name.starts_with('_')) {
      throw error("the attribute '{}' is not supported", name);
    }
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (has(i) && !inputsRead_[i]) throw error("input {} ('{}') is not supported", i, node_.inputs[i]);
  }
}

Shape Site::distinctAxes(Shape axes, int64_t rank) const {
  std::set<int64_t> seen;
  for (int64_t& axis : axes) {
    if (axis < -rank || axis >= rank) throw error("axis {} is out of range for rank {}", axis, rank);
    if (axis < 0) axis += rank;
    if (!seen.insert(axis).second) throw error("axis {} is repeated", axis);
  }
  return axes;
}

void Site::spend(int64_t nodes) const { importer_.shared().spend(nodes, node_.loc); }

int64_t Site::extent(double count) const {
  if (!(count >= 0 && count <= kMaxTensorBytes)) {
    throw error("it needs an extent of {}, which is not from 0 to the limit of {}", count, kMaxTensorBytes);
  }
  return static_cast<int64_t>(count);
}

int64_t Site::tableSize(double count) const {
  // A table of 64-bit numbers is filled, and then copied into a tensor.
  constexpr int64_t kBytesPerEntry = 16;
  const int64_t size = extent(count);
  Allowance::spendBytes(size * kBytesPerEntry, node_.loc);
  return size;
}

Term Site::constant(const Shape& shape, const Shape& integers) const {
  return constant(Tensor::fromIntegers(DType::I64, shape, integers));
}

Term Site::folded(const Term& x) const {
  if (isLiteral(x)) return x;
  Evaluator& evaluator = importer_.evaluator();
  const Dependence dependence = evaluator.dependenceOf(x.value());
  if (dependence.inputs != Dependence::None) return x;
  if (!dependence.onExtents) return constant(evaluator.evaluate(x.value(), "a constant"));
  if (!isSmall(x.type())) return x;
  Extents formulas;
  std::vector<double> reals;
  for (const te::Expr& element : evaluator.elementsOf(x.value())) {
    if (element.op() == te::Op::Const) reals.push_back(element.real());
    if (const std::optional<Extent> formula = formulaOf(element)) formulas.push_back(*formula);
  }
  if (isFloat(x.dtype())) {
    return std::ssize(reals) == x.size() ? constant(Tensor::fromReals(x.dtype(), x.shape(), reals)) : x;
  }
  if (std::ssize(formulas) != x.size() || (x.dtype() == DType::Bool && formulas.isOpen())) return x;
  return extentsTensor(builder(), formulas, x.shape(), x.dtype());
}

}  // namespace irc::onnx
