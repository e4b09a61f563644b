#include "irc/support/Files.h"

#include <fcntl.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ConvertUTF.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

namespace irc {
namespace {

/// A pipe or a device has no size to check beforehand, and may never end.
constexpr size_t kMaxStreamBytes = size_t{512} << 20;

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }
  operator int() const { return fd_; }

 private:
  int fd_;
};

Error fileError(const std::string& path, std::string_view action) {
  const int code = errno;
  return error(SourceLoc::named(path), "cannot {} the file: {}", action, std::strerror(code));
}

FileBytes readStream(int fd, const std::string& path) {
  auto bytes = std::make_shared<std::string>();
  char buffer[1 << 16];
  while (const ssize_t count = read(fd, buffer, sizeof buffer)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw fileError(path, "read");
    if (bytes->size() + count > kMaxStreamBytes) {
      throw error(SourceLoc::named(path), "the stream is longer than the limit of {} bytes", kMaxStreamBytes)
          .hint("save it to a regular file first");
    }
    bytes->append(buffer, count);
  }
  return {*bytes, bytes};
}

bool writeAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

std::string folderOf(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// The file at the end of any symbolic links, whether or not it exists yet.
std::string followLinks(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string current = path;
  for (int i = 0; i < kMaxLinks; ++i) {
    char target[PATH_MAX];
    const ssize_t length = readlink(current.c_str(), target, sizeof target);
    if (length <= 0) return current;
    current = (target[0] == '/' ? "" : folderOf(current)) + std::string(target, length);
  }
  errno = ELOOP;
  throw fileError(path, "write");
}

/// The standard stream that is open on this file, or -1.
int standardStream(const struct stat& file) {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream{};
    if (fstat(fd, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino) return fd;
  }
  return -1;
}

/// The files that `readFile` has mapped: their sizes by their first byte.
struct Mappings {
  std::mutex mutex;
  std::map<char*, size_t, std::less<>> sizes;
};

/// Never destroyed, since a static tensor may let go of its file later.
Mappings& mappings() {
  static auto* const all = new Mappings;
  return *all;
}

std::shared_ptr<void> ownMapping(char* start, size_t size) {
  const std::lock_guard lock(mappings().mutex);
  mappings().sizes[start] = size;
  return {start, [size](char* first) {
            const std::lock_guard lock(mappings().mutex);
            mappings().sizes.erase(first);
            munmap(first, size);
          }};
}

}  // namespace

void dropFilePages(std::string_view bytes) {
  const std::lock_guard lock(mappings().mutex);
  const auto after = mappings().sizes.upper_bound(bytes.data());
  if (after == mappings().sizes.begin()) return;
  const auto [start, size] = *std::prev(after);
  const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(start);
  if (offset + bytes.size() > size) return;
  const size_t inPage = offset % sysconf(_SC_PAGESIZE);
  madvise(start + offset - inPage, bytes.size() + inPage, MADV_DONTNEED);
}

FileBytes readFile(const std::string& path) {
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (fd < 0 || fstat(fd, &status) != 0) throw fileError(path, "read");
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return readStream(fd, path);
  const size_t size = status.st_size;
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (mapping == MAP_FAILED) throw fileError(path, "map");
  return {{static_cast<const char*>(mapping), size}, ownMapping(static_cast<char*>(mapping), size)};
}

std::shared_ptr<const Source> readSource(const std::string& path) {
  const FileBytes file = readFile(path);
  std::string_view text = file.bytes;
  std::string converted;
  // This is what `>` writes in Windows PowerShell.
  if (const llvm::ArrayRef bytes(text.data(), text.size()); llvm::hasUTF16ByteOrderMark(bytes)) {
    if (!llvm::convertUTF16ToUTF8String(bytes, converted)) {
      throw error(SourceLoc::named(path), "the file starts as UTF-16 text, but is cut short or damaged");
    }
    text = converted;
  }
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return std::make_shared<const Source>(Source{path, std::string(text)});
}

bool hasExtension(std::string_view path, std::string_view extension) {
  return llvm::StringRef(path).ends_with_insensitive(extension);
}

void writeFile(const std::string& path, std::string_view bytes) {
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (const int stream = exists ? standardStream(existing) : -1; stream >= 0) {
    std::fflush(nullptr);
    if (!writeAll(stream, bytes)) throw fileError(path, "write");
    return;
  }
  if (exists && !S_ISREG(existing.st_mode)) {
    const Descriptor fd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (fd < 0 || !writeAll(fd, bytes)) throw fileError(path, "write");
    return;
  }
  if (exists && access(path.c_str(), W_OK) != 0) throw fileError(path, "write");

  static std::atomic<unsigned> serial = 0;
  const std::string target = followLinks(path);
  const std::string temporary = fmt::format("{}.irc-{}-{}.tmp", folderOf(target), getpid(), serial++);
  const Descriptor fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (fd < 0) throw fileError(path, "write");
  if (exists) fchmod(fd, existing.st_mode & 0777);
  if (!writeAll(fd, bytes) || std::rename(temporary.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    errno = code;
    throw fileError(path, "write");
  }
}

}  // namespace irc
