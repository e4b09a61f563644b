#pragma once

/// Everything that it takes to load, build, transform, compile and run a model, and to extend the compiler.

#include "irc/driver/Compiler.h"
#include "irc/driver/Executable.h"
#include "irc/driver/Inputs.h"
#include "irc/driver/OpenMp.h"
#include "irc/driver/OperatorFunction.h"
#include "irc/driver/Plugin.h"
#include "irc/grad/Gradient.h"
#include "irc/inspect/Verify.h"
#include "irc/inspect/View.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Rule.h"
#include "irc/loop/Schedule.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "irc/support/TensorFile.h"
#include "irc/te/Expr.h"
#include "irc/text/Printer.h"
