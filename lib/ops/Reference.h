#pragma once

#include <string>

#include "irc/ir/Op.h"

namespace irc {

/// The operands and attributes, as in `nn.softmax(%data, axis: int = -1)`.
std::string signatureOf(const OpDef& op);

/// One definition as a section of Markdown.
std::string operatorReference(const OpDef& op);

/// A Markdown page with every operator of `registry`; for the built-in ones this is docs/operators.md.
std::string operatorReference(const Registry& registry);

}  // namespace irc
