#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "Syntax.h"

namespace irc::text {

constexpr std::string_view kConstantKey = "relay.Constant";
/// Stands for a constant with no data in a file whose other constants do have metadata.
constexpr std::string_view kMissingKey = "irc.Missing";

/// The JSON at the end of a dump. Each method takes a `meta[key][n]`, and throws `Error` if there is no such entry.
class Metadata {
 public:
  explicit Metadata(const SyntaxTree& tree);
  ~Metadata();

  /// Decoded at its first use, and shared after that.
  Tensor constant(const Syntax& meta);
  /// A number, a string or a list; None for any other object.
  Attr value(const Syntax& meta);
  /// The fields of a `relay.attrs` object that `op` declares.
  Attrs attrs(const Syntax& meta, const OpDef& op);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Appends a `#[metadata]` section in which `meta[relay.Constant][n]` is `constants[n]`.
void appendMetadata(std::span<const Tensor> constants, std::string& out);

}  // namespace irc::text
