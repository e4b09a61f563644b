#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "irc/ir/Op.h"

namespace irc {

/// An operator of another framework that irc has no converter for, such as `custom_ops::LTQ`.
struct ForeignOp {
  std::string domain;
  std::string type;

  /// The operator of `registry` that it calls: `domain.type`, else `type`, in any case. Nothing if there is none.
  std::optional<std::string> boundName(const Registry& registry, bool mayBeBuiltin) const;
  /// The name under which a user would define it.
  std::string definitionName() const;
  /// A definition that takes these operands and attributes, for the user to fill in. Its body
  /// only copies the first operand.
  std::string definitionToFill(const std::vector<std::string>& operands,
                               const std::vector<std::pair<std::string, Attr>>& attrs, size_t results) const;
};

}  // namespace irc
