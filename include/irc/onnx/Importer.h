#pragma once

#include <string>

#include "irc/ir/ReadOptions.h"

namespace irc {

/// Imports a model as the function `main`.
Module readOnnx(const std::string& path, const ReadOptions& options);

/// Reads a file that holds one serialised `TensorProto`.
Tensor readOnnxTensor(const std::string& path);

}  // namespace irc
