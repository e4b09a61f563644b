#pragma once

#include "Library.h"

namespace irc::runtime {

/// Reads the library's weights from `path`, or with none from the folder of its code. False if the file is missing,
/// damaged or from another build.
bool readWeights(const Library& library, const char* path, void* into);

}  // namespace irc::runtime
