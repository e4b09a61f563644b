#pragma once

#include <cstddef>
#include <functional>

namespace irc {

/// Calls `work` on each number below `count`, on up to `threads` threads, and passes on an exception.
void inParallel(size_t count, int threads, const std::function<void(size_t)>& work);

}  // namespace irc
