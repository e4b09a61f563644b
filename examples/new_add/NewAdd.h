#pragma once

#include <irc/irc.h>

/// Adds the operator `new_add`, and the pass `use-new-add`, which swaps it in for every `add` of equal shapes.
void addNewAdd(irc::Compiler& compiler);
