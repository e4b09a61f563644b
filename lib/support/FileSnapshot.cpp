#include "FileSnapshot.h"

#include <mutex>
#include <utility>

#include "Process.h"

namespace irc {

FileBytes FileSnapshot::read(const std::string& name, const std::function<FileBytes()>& original) {
  auto found = copies_.find(name);
  if (found == copies_.end()) found = copies_.emplace(name, Copy{original(), nullptr}).first;
  const Copy& copy = found->second;
  return copy.onDisk ? readFile(copy.onDisk->path()) : copy.inMemory;
}

void FileSnapshot::moveToDisk() {
  // A model may have a file for each of a thousand weights, and each unnamed file takes a descriptor.
  constexpr size_t kLargeBytes = 16 << 20;
  try {
    for (auto& [name, copy] : copies_) {
      if (copy.inMemory.bytes.size() < kLargeBytes) continue;
      Copy moved{{}, std::make_unique<UnnamedFile>(copy.inMemory.bytes)};
      const std::lock_guard lock(forkSafeMutex());  // A forked child must find one of the two.
      std::swap(copy, moved);
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace irc
