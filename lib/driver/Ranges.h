#pragma once

#include <span>
#include <vector>

#include "State.h"
#include "irc/ir/Signature.h"

/// The ranges and typical values that the named extents of a model's inputs are compiled for.
namespace irc {

ExtentValues namedExtents(std::span<const TensorSpec> specs);
/// Those that only state has, and that so grow from call to call.
ExtentValues extentsOfState(std::span<const TensorSpec> inputs, const StateNames& state);
bool hasOpenInputs(const Function& fn);
/// Of inputs as a `ModelSource` has them.
bool hasOpenRank(std::span<const TensorSpec> inputs);

/// Whether somebody has said how large this named extent can get.
inline bool hasRange(const Extent& name) { return name.max() < Extent::kLargest; }

/// For each named extent of `inputs`, itself with a range and a typical value. A range that it has stays. Any other is
/// generous, and covers its value in `seen` and its range in `earlier`, where those have it.
ExtentValues generousRanges(std::span<const TensorSpec> inputs, const StateNames& state, const ExtentValues& seen = {},
                            const ExtentValues& earlier = {});
ExtentValues generousRanges(const Function& fn);

/// What every call of `fn` requires, each condition once. Branches and loops, which may not run, do not count.
std::vector<Requirement> firmRequirements(const Function& fn);

/// `ranges`, without the values that `fn` is sure to refuse, so that its reads can be proved to lie inside.
///   length <= 512            makes length's range end at 512
///   total == past + tokens   makes total stand for past + tokens
ExtentValues narrowedByRequirements(const Function& fn, ExtentValues ranges);

/// A number for each named extent of the inputs of `fn`: its value in `given`, or else the typical one.
ExtentValues typicalValues(const Function& fn, const ExtentValues& given = {});

}  // namespace irc
