#include "Reference.h"

#include <fmt/format.h>

#include <sstream>
#include <vector>

namespace irc {
namespace {

constexpr size_t kLineWidth = 120;

constexpr std::string_view kIntroduction = R"(# Operators

`irc ops --markdown` generates this page from the definitions, and `irc ops NAME` shows one of them.
[numerics.md](numerics.md) has the rules for rounding, overflow and NaN, and [quantization.md](quantization.md) those of
the `qnn` operators.

- `%data...` takes a tuple. An attribute without a default must be given in each call.
- Operands of an arithmetic operator have one dtype, unless it has an `out_dtype` to widen them to. An empty dtype or
  layout attribute means that of the input.
- A negative axis counts from the end.
- `padding` has one entry for all sides, one for each spatial axis, or all leading sides and then all trailing ones.
- A layout names each axis by a capital, in any order, and may split axes into inner blocks, as in `NCHW4c`.
- On an axis of `n` elements, a sort, `topk` and a scatter take a time in proportion to `n`.
)";

std::string_view kindName(AttrKind kind) {
  switch (kind) {
    case AttrKind::Bool: return "bool";
    case AttrKind::Int: return "int";
    case AttrKind::Real: return "float";
    case AttrKind::String: return "string";
    case AttrKind::DType: return "dtype";
    case AttrKind::Ints: return "[int]";
    case AttrKind::Reals: return "[float]";
    default: return "any";
  }
}

/// Breaks long lines at spaces, and starts each continuation with `indent`.
std::string wrapped(const std::string& text, std::string_view indent = "") {
  std::string out;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    while (line.size() > kLineWidth) {
      const size_t space = line.rfind(' ', kLineWidth);
      if (space == std::string::npos || space <= indent.size()) break;
      out += line.substr(0, space) + '\n';
      line.replace(0, space + 1, indent);
    }
    out += line + '\n';
  }
  return out;
}

std::string definitionText(const OpDef& op) {
  // A definition in text says more than its signature would: it has the types and the body.
  const std::string code = op.text.empty() ? wrapped(signatureOf(op), "    ") : op.text + '\n';
  return fmt::format("\n```\n{}```\n{}{}", code, op.summary.empty() ? "" : "\n", wrapped(op.summary));
}

}  // namespace

std::string signatureOf(const OpDef& op) {
  std::vector<std::string> items;
  for (const std::string& input : op.inputs) items.push_back('%' + input);
  for (const AttrDef& attr : op.attrs) {
    const std::string fallback = attr.fallback ? " = " + attr.fallback->str() : "";
    items.push_back(fmt::format("{}: {}{}", attr.name, kindName(attr.kind), fallback));
  }
  return fmt::format("{}({})", op.name, fmt::join(items, ", "));
}

std::string operatorReference(const OpDef& op) { return fmt::format("## {}\n{}", op.name, definitionText(op)); }

std::string operatorReference(const Registry& registry) {
  std::string page(kIntroduction);
  for (const std::string& name : registry.names()) {
    page += fmt::format("\n## {}\n", name);
    for (const OpRef& op : registry.find(name)) page += definitionText(*op);
  }
  return page;
}

}  // namespace irc
