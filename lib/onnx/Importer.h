#pragma once

#include <string>
#include <vector>

#include "ir/ReadOptions.h"
#include "support/FileSnapshot.h"

namespace irc {

/// Imports a model as the function `main`.
/// Where it needs the value of an input, `main` holds only for the one in `options.inputs`: see `FixedInputs`.
/// Where it needs the value of an open extent, this throws `OpenExtent`.
Module readOnnx(const std::string& path, const ReadOptions& options);
/// The same, with the model and its external data as `files` has them.
Module readOnnx(const std::string& path, const ReadOptions& options, FileSnapshot& files);

/// The model's inputs that have no default, in order: `input_N.pb` is the Nth of them.
std::vector<std::string> onnxInputNames(const std::string& path);

/// Reads a file that holds one serialised `TensorProto`.
Tensor readOnnxTensor(const std::string& path);

}  // namespace irc
