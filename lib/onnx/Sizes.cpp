#include "Sizes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "ExactArithmetic.h"
#include "GraphImporter.h"

namespace irc::onnx {

bool isComputedNow(const Site& site, const Term& x) {
  GraphImporter& importer = site.importer();
  return importer.shared().specialisesOnData || importer.evaluator().dependenceOf(x.value()).isKnown();
}

std::optional<Extent> formulaOf(const Site& site, const Term& number) {
  if (!number.type().isTensor() || number.size() != 1) throw site.error("{} must be one number", number.type());
  return formulaOf(site.importer().evaluator().elementsOf(number.value()).front());
}

Extent extentSetByData(const Site& site, const Extent& most) {
  ModelImport& shared = site.importer().shared();
  const std::string name = shared.extentNames.fresh(site.node().type + "_size");
  shared.extentsSetByData.insert(name);
  // A range of one value would give a number, which nothing can set.
  const int64_t max = std::clamp<int64_t>(most.max(), 1, Extent::kLargest);
  return Extent::named(name, 0, max, std::min(most.typical(), Extent::named(name).typical()));
}

Extent sizeOf(const Site& site, const Term& number, const Extent& most) {
  const Term count = number.reshape({}).cast(DType::I64);
  if (const std::optional<Extent> formula = formulaOf(site, count)) return *formula;
  GraphImporter& importer = site.importer();
  if (importer.shared().specialisesOnData) {
    return importer.evaluator().evaluate(count.value(), "a size of " + site.node().type).integer(0);
  }
  const te::Expr& key = importer.evaluator().elementsOf(count.value()).front();
  if (const auto found = importer.countedNumbers().find(key); found != importer.countedNumbers().end()) {
    return found->second;
  }
  const Extent extent = extentSetByData(site, most);
  call("counted", {count}, {{"extent", extent}});
  return importer.countedNumbers()[key] = extent;
}

Term positions(const Site& site, const Extent& count) {
  if (!count.isOpen()) return site.constant({count.value()}, iota(site.tableSize(static_cast<double>(count.value()))));
  return ops::countingTo(site.builder(), count);
}

IntegerList::IntegerList(Site& site, size_t input, std::string_view name, Dependence::Inputs least) : site_(site) {
  if (!site.has(name) && !site.has(input)) return;
  if (!site.has(name)) list_ = site[input];
  if (!list_ || !isSmall(list_.type()) || !isInteger(list_.dtype()) || list_.rank() > 1 ||
      site.importer().evaluator().dependenceOf(list_.value()).isKnown(least)) {
    const Shape integers = *site.integersOf(input, name);
    formulas_.assign(integers.begin(), integers.end());
    return;
  }
  for (const te::Expr& element : site.importer().evaluator().elementsOf(list_.value())) {
    formulas_.push_back(formulaOf(element));
  }
  if (site.importer().shared().specialisesOnData && std::ranges::count(formulas_, std::optional<Extent>()) > 0) {
    std::ranges::copy(site.integersOf(input), formulas_.begin());
  }
}

Term IntegerList::term(size_t i) const {
  if (formulas_[i]) return number(site_.builder(), *formulas_[i]);
  return (list_.rank() == 0 ? list_ : pick(list_, 0, static_cast<int64_t>(i))).cast(DType::I64);
}

Extents IntegerList::sizes() const {
  Extents all;
  for (size_t i = 0; i < size(); ++i) all.push_back(sizeAt(i));
  return all;
}

std::string IntegerList::str() const {
  std::vector<std::string> parts;
  for (const std::optional<Extent>& formula : formulas_) parts.push_back(formula ? formula->str() : "?");
  return fmt::format("({})", fmt::join(parts, ", "));
}

}  // namespace irc::onnx
