#pragma once

#include "irc/driver/Compiler.h"

#define IRC_VERSION "0.1.0"

/// Starts the function with which a shared library adds its operators, rules, passes and back ends to a compiler:
///
///     IRC_PLUGIN(compiler) { compiler.addOp({...}); }
// NOLINTBEGIN(bugprone-macro-parentheses)
#define IRC_PLUGIN(compiler)                                                                       \
  extern "C" [[gnu::visibility("default")]] const char* ircPluginVersion() { return IRC_VERSION; } \
  extern "C" [[gnu::visibility("default")]] void ircRegisterPlugin(::irc::Compiler& compiler)
// NOLINTEND(bugprone-macro-parentheses)
