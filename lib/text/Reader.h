#pragma once

#include <memory>
#include <string>

#include "ir/ReadOptions.h"

namespace irc {

/// Reads and type-checks Relay text. The module's registry is `options.registry` plus the file's `op` definitions.
/// A library is a file with no functions.
Module readRelay(const std::shared_ptr<const Source>& source, const ReadOptions& options);

}  // namespace irc
