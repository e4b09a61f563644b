#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "irc/ir/Signature.h"
#include "support/FileSnapshot.h"

namespace irc {

/// A model and its parameter files, before any shape is decided. Each file is read once, when it is first needed.
struct ModelSource {
  static ModelSource ofText(std::string name, std::string text) {
    auto source = std::make_shared<const Source>(Source{std::move(name), std::move(text)});
    return {source->name, source};
  }

  static ModelSource ofFile(const std::string& path) { return {.path = path, .isOnnx = hasExtension(path, ".onnx")}; }

  static ModelSource ofOnnx(std::string name, std::string_view bytes) {
    ModelSource source{.path = std::move(name), .isOnnx = true};
    source.files.read(source.path, [&] { return copyAsFile(bytes, source.path); });
    return source;
  }

  /// Of a model from memory, only a name.
  std::string path;
  std::shared_ptr<const Source> text = nullptr;
  bool isOnnx = false;
  FileSnapshot files = {};
  /// The entry's inputs as the last reading found them declared, even if it then failed. A type is the empty tuple if
  /// its rank is open.
  std::vector<TensorSpec> inputs = {};
};

}  // namespace irc
