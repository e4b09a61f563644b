#include "CacheFolder.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <filesystem>
#include <vector>

namespace irc {
namespace {

namespace fs = std::filesystem;

/// The folder may hold the user's files too.
bool isCacheFile(const fs::path& path) {
  const std::string key = path.stem();
  return key.size() == kDigestLength && key.find_first_not_of("0123456789abcdef") == std::string::npos &&
         (path.extension() == CacheFolder::kEntry || path.extension() == CacheFolder::kConstant);
}

/// The file system's own clock is too coarse to order the uses of one moment.
void markUsed(const std::string& path) {
  std::error_code readOnly;
  fs::last_write_time(path, fs::file_time_type::clock::now(), readOnly);
}

}  // namespace

std::string digest(std::string_view bytes) {
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string CacheFolder::pathOf(const std::string& key, std::string_view extension) const {
  return fmt::format("{}/{}{}", path_, key, extension);
}

std::optional<FileBytes> CacheFolder::use(const std::string& key, std::string_view extension) const {
  const std::string path = pathOf(key, extension);
  // These files are not the user's inputs: a damaged one is replaced.
  const ProtectedInputs forgotten;
  try {
    FileBytes file = readFile(path);
    markUsed(path);
    return file;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheFolder::makeRoom(int64_t bytes) const {
  // Entries hold code, so only their owner may put one there.
  if (const std::error_code failure = llvm::sys::fs::create_directories(path_, true, llvm::sys::fs::owner_all)) {
    throw error(SourceLoc::named(path_), "cannot make the folder: {}", failure.message());
  }
  struct File {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  int64_t excess = bytes - capacity_;
  std::error_code failure;
  for (fs::directory_iterator each(path_, failure), end; each != end; each.increment(failure)) {
    std::error_code gone;
    const File file{each->last_write_time(gone), static_cast<int64_t>(each->file_size(gone)), each->path()};
    if (gone || !isCacheFile(file.path)) continue;
    files.push_back(file);
    excess += file.bytes;
  }
  std::ranges::sort(files, {}, &File::used);
  for (auto file = files.begin(); file != files.end() && excess > 0 && !failure; ++file) {
    fs::remove(file->path, failure);
    excess -= file->bytes;
  }
  if (failure) throw error(SourceLoc::named(path_), "cannot make room in the folder: {}", failure.message());
}

void CacheFolder::write(const std::string& key, std::string_view extension, std::string_view bytes) const {
  const std::string path = pathOf(key, extension);
  writeFile(path, bytes);
  markUsed(path);
}

}  // namespace irc
