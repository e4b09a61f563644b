#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "irc/target/Machine.h"

namespace irc::codegen {

/// `describeTarget` for each of `cpus`, which are names with commas between them. "all" stands for a CPU of each kind
/// that irc tells apart, down to the architecture's baseline. None is given twice.
std::vector<Machine> describeFleet(std::string_view cpus, int threads, std::string_view triple);

/// As `runtime::Variant::amdFamily`.
int64_t amdFamilyOf(const Machine& target);

}  // namespace irc::codegen
