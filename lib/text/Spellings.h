#pragma once

#include <optional>
#include <string_view>

#include "irc/ir/Op.h"

namespace irc::text {

/// Before a built-in operator's name, reaches it even where a user's definition shadows it.
constexpr std::string_view kBuiltinPrefix = "builtin.";

constexpr std::string_view withoutBuiltinPrefix(std::string_view name) {
  return name.substr(name.starts_with(kBuiltinPrefix) ? kBuiltinPrefix.size() : 0);
}

/// The definitions that a name in text means; none if it is unknown.
std::span<const OpRef> lookUp(const Registry& registry, std::string_view name);

/// A call as a dump writes it.
struct WrittenCall {
  std::string_view op;
  size_t operands = 0;
  Attrs attrs;
  /// A scalar to pass after the operands.
  std::optional<Attr> lastOperand;
  /// The attributes were in the metadata, as one object.
  bool attrsInMetadata = false;
};

/// Today's name of an operator that older versions of TVM, or its layout and device passes, call `name`.
std::string_view currentName(std::string_view name);
/// Respells a call of a built-in operator in today's terms. `operands` may shrink.
void modernise(WrittenCall& call);
/// The `indices_or_sections` of a `split` that gives `result`.
Attr splitSections(const Type& result, int64_t axis);

}  // namespace irc::text
