#include <fcntl.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Path.h>
#include <sys/stat.h>

#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <list>

#include "Descriptor.h"
#include "Files.h"
#include "Process.h"
#include "UnnamedFile.h"

namespace irc {
namespace {

/// The only way to reach an unnamed file by a path.
constexpr const char* kOpenFiles = "/proc/self/fd";

std::string pathOfOpenFile(int fd) { return fmt::format("{}/{}", kOpenFiles, fd); }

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

/// Writes to a standard stream, a device or a pipe, which cannot be replaced. False if `file` is none of them.
bool writeInPlace(const OutputFile& file) {
  struct stat existing{};
  if (stat(file.path.c_str(), &existing) != 0) return false;
  if (const int stream = standardStream(existing); stream >= 0) {
    std::fflush(nullptr);
    if (!writeAll(stream, file.bytes)) throw fileError(file.path, "write");
    return true;
  }
  if (S_ISREG(existing.st_mode)) return false;
  Descriptor fd(open(file.path.c_str(), O_WRONLY | O_CLOEXEC));
  if (fd < 0 || !writeAll(fd, file.bytes) || !fd.close()) throw fileError(file.path, "write");
  return true;
}

/// A file's new content, on its way to replacing the old. Where the file system allows it, the content has no name
/// until it is complete, so even a killed process leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path), target_(followLinks(path)) {
    static std::atomic<unsigned> serial = 0;
    temporary_ = fmt::format("{}.irc-{}-{}.tmp", folderOf(target_), getpid(), serial++);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (isNamed_) unlink(temporary_.c_str());
  }

  void write(std::string_view bytes) {
    struct stat existing{};
    const bool exists = stat(target_.c_str(), &existing) == 0;
    check(!exists || access(target_.c_str(), W_OK) == 0);
    if (access(kOpenFiles, X_OK) == 0) fd_ = create(folderOf(target_) + ".", O_TMPFILE);
    if (fd_ < 0) {
      fd_ = create(temporary_, O_CREAT | O_EXCL);
      isNamed_ = fd_ >= 0;
    }
    check(fd_ >= 0);
    if (exists) fchmod(fd_, existing.st_mode & 0777);
    check(writeAll(fd_, bytes));
  }

  void close() {
    const std::string unnamed = pathOfOpenFile(fd_);
    isNamed_ = isNamed_ || linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    check(isNamed_ && fd_.close());
  }

  void replace() {
    check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
    isNamed_ = false;
  }

 private:
  static Descriptor create(const std::string& path, int how) {
    return Descriptor(open(path.c_str(), how | O_WRONLY | O_CLOEXEC, 0666));
  }

  void check(bool succeeded) const {
    if (!succeeded) throw fileError(path_, "write");
  }

  std::string path_;
  std::string target_;
  std::string temporary_;
  Descriptor fd_;
  /// Whether `temporary_` exists.
  bool isNamed_ = false;
};

}  // namespace

void writeFile(const std::string& path, std::string_view bytes) {
  const OutputFile file{path, bytes};
  writeFiles({&file, 1});
}

void writeFiles(std::span<const OutputFile> files) {
  for (const OutputFile& file : files) ProtectedInputs::requireOther(file.path);
  // These come first because a pipe may block, and Ctrl-C must then still work.
  std::vector<OutputFile> replaced;
  for (const OutputFile& file : files) {
    if (!writeInPlace(file)) replaced.push_back(file);
  }
  const InterruptDelay delay;
  std::list<Replacement> replacements;
  for (const OutputFile& file : replaced) replacements.emplace_back(file.path).write(file.bytes);
  for (Replacement& replacement : replacements) replacement.close();
  for (Replacement& replacement : replacements) replacement.replace();
}

UnnamedFile::UnnamedFile(std::string_view bytes) {
  llvm::SmallString<128> folder;
  llvm::sys::path::system_temp_directory(true, folder);
  std::string name = std::string(folder) + "/irc-XXXXXX";
  Descriptor fd;
  {
    const InterruptDelay delay;
    fd = Descriptor(mkostemp(name.data(), O_CLOEXEC));
    if (fd < 0 || unlink(name.c_str()) != 0) throw fileError(name, "write");
  }
  path_ = pathOfOpenFile(fd);
  if (access(path_.c_str(), R_OK) != 0 || !writeAll(fd, bytes)) throw fileError(name, "write");
  fd_ = fd.release();
}

UnnamedFile::~UnnamedFile() { close(fd_); }

void appendToOwnFile(const std::string& path, std::string_view bytes) {
  // Without O_NONBLOCK, a pipe of that name would hang the call.
  Descriptor fd(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644));
  if (fd < 0 && errno != ELOOP) throw fileError(path, "write");
  struct stat file{};
  if (fd < 0 || fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_nlink != 1 || file.st_uid != geteuid()) {
    throw error(SourceLoc::named(path), "cannot write the file: it is a link, or not this user's own file");
  }
  if (!writeAll(fd, bytes) || !fd.close()) throw fileError(path, "write");
}

}  // namespace irc
