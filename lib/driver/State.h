#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "irc/ir/Signature.h"

/// Which outputs of an entry feed which inputs. That lives in an attribute, and so outlasts passes and printing:
///   State=[["past0", "present0"], ["past1", "present1"]]
namespace irc {

/// As `LoadOptions::state`.
using StateNames = std::map<std::string, std::string>;
/// The number of each input, and of the output that feeds it.
using StatePairs = std::vector<std::pair<int, int>>;

bool namesInput(const StateNames& names, const std::string& input);
/// In the order of the inputs. Throws `Error` for a name that `signature` lacks, or a pair whose dtypes or ranks
/// differ.
StatePairs resolveState(const Signature& signature, const StateNames& names, const SourceLoc& loc = {});
/// Whether each output can have the shape of its input. It cannot where a growing extent has been fixed.
bool canFeed(const Signature& signature, const StatePairs& pairs);

/// `module`, whose function `entry` has that state and no other.
Module withState(const Module& module, const FunctionRef& entry, const StateNames& names);
StateNames stateNamesOf(const Function& fn);
/// Throws `Error` unless the state resolves and can feed.
StatePairs statesOf(const Function& fn);

}  // namespace irc
