#include <filesystem>
#include <utility>

#include "Files.h"

namespace irc {
namespace {

thread_local ProtectedInputs* innermost = nullptr;

}  // namespace

ProtectedInputs::ProtectedInputs() : outer_(std::exchange(innermost, this)) {}
ProtectedInputs::~ProtectedInputs() { innermost = outer_; }

void ProtectedInputs::add(const std::string& path) {
  if (innermost) innermost->paths_.push_back(path);
}

void ProtectedInputs::requireOther(const std::string& path) {
  std::error_code missing;
  // One terminal, or /dev/null, may well be both.
  if (!innermost || !std::filesystem::is_regular_file(path, missing)) return;
  for (const ProtectedInputs* scope = innermost; scope; scope = scope->outer_) {
    for (const std::string& input : scope->paths_) {
      if (!std::filesystem::equivalent(input, path, missing)) continue;
      throw error(SourceLoc::named(path), "this output would replace the input {}", input).hint("give it another name");
    }
  }
}

}  // namespace irc
