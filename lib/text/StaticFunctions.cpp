#include "StaticFunctions.h"

#include <algorithm>

#include "Statics.h"

namespace irc::text {
namespace {

using Operands = std::span<const Attr>;
using Result = std::optional<Attr>;

struct StaticFunction {
  std::string_view name;
  size_t arity;
  std::string_view operands;
  Result (*apply)(Operands);
};

bool isList(const Attr& value) { return value.is<Attr::List>(); }

Result productOf(Operands all) {
  if (!isList(all[0]) || !std::ranges::all_of(all[0].list(), isWhole)) return std::nullopt;
  return all[0].extents().product();
}

Result totalOf(Operands all) {
  if (!isList(all[0]) || !std::ranges::all_of(all[0].list(), isWhole)) return std::nullopt;
  Extent total = 0;
  for (const Extent& each : all[0].extents()) total += each;
  return total;
}

Result positionIn(Operands all) {
  if (!isList(all[0])) return std::nullopt;
  const Attr::List& list = all[0].list();
  const auto found = std::ranges::find(list, all[1]);
  return found == list.end() ? -1 : found - list.begin();
}

template <bool (*Test)(DType)>
Result testDType(Operands all) {
  const std::optional<DType> dtype = all[0].is<std::string>() ? parseDType(all[0].text()) : std::nullopt;
  return dtype ? Result(Test(*dtype)) : std::nullopt;
}

constexpr StaticFunction kFunctions[] = {
    {"len", 1, "a list", [](Operands all) { return isList(all[0]) ? Result(all[0].list().size()) : std::nullopt; }},
    {"product", 1, "a list of integers", productOf},
    {"total", 1, "a list of integers", totalOf},
    {"position", 2, "a list and a value", positionIn},
    {"is_float", 1, "a dtype", testDType<isFloat>},
    {"is_half", 1, "a dtype", testDType<isHalf>},
    {"fixed", 1, "a value that is no tensor", [](Operands all) { return Result(!all[0].isOpen()); }},
    {"same", 2, "two values that are no tensors", [](Operands all) { return Result(all[0] == all[1]); }},
    {"or_else", 2, "two values that are no tensors", [](Operands all) { return Result(all[all[0].isNone()]); }},
    {kGiven, 1, "an operand, in a graph body", [](Operands) { return Result(); }},
};

const StaticFunction* find(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &StaticFunction::name);
  return found == std::end(kFunctions) ? nullptr : found;
}

}  // namespace

std::optional<std::string_view> staticFunctionOperands(std::string_view name) {
  const StaticFunction* function = find(name);
  return function != nullptr ? std::optional(function->operands) : std::nullopt;
}

std::optional<Attr> applyStaticFunction(std::string_view name, std::span<const Attr> operands) {
  const StaticFunction* function = find(name);
  return function != nullptr && function->arity == operands.size() ? function->apply(operands) : std::nullopt;
}

}  // namespace irc::text
