#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "Files.h"
#include "UnnamedFile.h"

namespace irc {

/// Files as they were when each was first read, for a reader that needs them more than once.
class FileSnapshot {
 public:
  /// `original` gives the content, and is called only the first time for each `name`.
  FileBytes read(const std::string& name, const std::function<FileBytes()>& original);
  /// Moves the large ones out of memory, into unnamed files. They stay if the temporary folder cannot take them.
  void moveToDisk();

 private:
  /// Has one of the two.
  struct Copy {
    FileBytes inMemory;
    std::unique_ptr<UnnamedFile> onDisk;
  };
  std::map<std::string, Copy> copies_;
};

}  // namespace irc
