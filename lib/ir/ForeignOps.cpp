#include "ForeignOps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace irc {
namespace {

bool equalInAnyCase(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); });
}

std::string attributeType(const Attr& value) {
  if (value.is<Attr::List>()) return fmt::format("[{}]", value.list().empty() ? "int" : attributeType(value.list()[0]));
  if (value.isNone()) return "any";
  if (value.is<bool>()) return "bool";
  return value.is<double>() ? "float" : value.is<std::string>() ? "string" : "int";
}

bool isDottedName(std::string_view name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; });
}

}  // namespace

std::optional<std::string> ForeignOp::boundName(const Registry& registry, bool mayBeBuiltin) const {
  std::vector<std::string> names;
  for (const OpRef& op : registry.userOps()) names.push_back(op->name);
  if (mayBeBuiltin) std::ranges::move(registry.names(), std::back_inserter(names));
  for (const std::string& wanted : {domain + "." + type, type}) {
    if (std::ranges::count(names, wanted) > 0) return wanted;
    const auto found =
        std::ranges::find_if(names, [&](const std::string& name) { return equalInAnyCase(name, wanted); });
    if (found != names.end()) return *found;
  }
  return std::nullopt;
}

std::string ForeignOp::definitionName() const {
  const std::string qualified = domain + "." + type;
  return isDottedName(qualified) ? qualified : type;
}

std::string ForeignOp::definitionToFill(const std::vector<std::string>& operands,
                                        const std::vector<std::pair<std::string, Attr>>& attrs, size_t results) const {
  std::vector<std::string> params;
  for (const std::string& name : operands) {
    params.push_back(
        fmt::format("%{0}: Tensor[S{1}, T{1}]", name, params.empty() ? "" : std::to_string(params.size())));
  }
  for (const auto& [name, value] : attrs) params.push_back(fmt::format("{}: {}", name, attributeType(value)));
  const std::string head = fmt::format("op {}({})", definitionName(), fmt::join(params, ", "));
  const std::string first = "%" + (operands.empty() ? "x" : operands.front());
  if (results <= 1) return fmt::format("{} -> Tensor[S, T] {{\n  compute [i...] {{ {}[i...] }}\n}}", head, first);
  const auto repeated = [&](std::string_view text) {
    return fmt::format("({})", fmt::join(std::vector(results, text), ", "));
  };
  return fmt::format("{} -> {} {{\n  {}\n}}", head, repeated("Tensor[S, T]"), repeated(first));
}

}  // namespace irc
