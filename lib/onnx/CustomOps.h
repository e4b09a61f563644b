#pragma once

#include <optional>
#include <string>

#include "Site.h"

namespace irc::onnx {

/// The operator of `registry` that `node` calls: `domain.Type`, else `Type`, in any case. Nothing if there is none.
/// A user's definition also stands in for a standard operator that has no converter, and wins over an extension's.
std::optional<std::string> registeredName(const Registry& registry, const Node& node);

/// What the user should hear if `node` calls `name` and that is a built-in operator: only their names say that the two
/// mean the same.
std::optional<Note> builtinBindingNote(const Registry& registry, const Node& node, const std::string& name);

/// One call of the operator `name`, with the node's attributes.
Terms callRegistered(Site& site, const std::string& name);

/// Throws one `Error` that lists every operator which the model uses and irc cannot import.
void checkSupported(const Model& model, const Registry& registry);

}  // namespace irc::onnx
