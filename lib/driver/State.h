#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "irc/ir/Graph.h"

/// Which outputs of an entry feed which inputs. That lives in an attribute, and so outlasts passes and printing:
///   State=[["past0", "present0"], ["past1", "present1"]]
namespace irc {

/// As `LoadOptions::state`.
using StateNames = std::map<std::string, std::string>;
/// The number of each input, and of the output that feeds it.
using StatePairs = std::vector<std::pair<int, int>>;

bool namesInput(const StateNames& names, const std::string& input);
/// `fn` with that state. Throws `Error` for a name that it lacks, or an output that cannot be its input.
FunctionRef withState(const Function& fn, const StateNames& names);
/// In the order of the inputs. Throws `Error` if the attribute is malformed.
StatePairs statesOf(const Function& fn);

}  // namespace irc
