#include <fcntl.h>
#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ConvertUTF.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "Descriptor.h"
#include "Files.h"

// Files are copied, not mapped: a mapping shows later writes to the file, and faults once the file is cut short.
namespace irc {
namespace {

/// A pipe or a device has no size to check beforehand, and may never end.
constexpr size_t kMaxStreamBytes = size_t{512} << 20;
/// Memory is given back in blocks of this size, which is a multiple of every page size.
constexpr size_t kBlockBytes = 64 << 10;

size_t blocksFor(size_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

/// The memory for one file.
struct Blocks {
  Blocks(size_t bytes, const std::string& path) : size(std::max<size_t>(blocksFor(bytes), 1) * kBlockBytes) {
    start = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED) throw error(SourceLoc::named(path), "out of memory: the file has {} bytes", bytes);
    // Faulting in small pages would take longer than the copy.
    madvise(start, size, MADV_HUGEPAGE);
    holders = std::vector<std::atomic<uint32_t>>(size / kBlockBytes);
  }
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  ~Blocks() { munmap(start, size); }

  size_t size;
  char* start;
  /// For each block, how many parts of the file cover it.
  std::vector<std::atomic<uint32_t>> holders;
};

}  // namespace

/// Keeps the blocks under some bytes in memory.
class FileBytes::Hold {
 public:
  Hold(std::shared_ptr<Blocks> blocks, std::string_view bytes)
      : blocks_(std::move(blocks)),
        first_((bytes.data() - blocks_->start) / kBlockBytes),
        end_(blocksFor(bytes.data() - blocks_->start + bytes.size())) {
    for (size_t block = first_; block < end_; ++block) ++blocks_->holders[block];
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  ~Hold() {
    for (size_t block = first_; block < end_; ++block) {
      const size_t firstFree = block;
      while (block < end_ && --blocks_->holders[block] == 0) ++block;
      if (block == firstFree) continue;
      madvise(blocks_->start + firstFree * kBlockBytes, (block - firstFree) * kBlockBytes, MADV_DONTNEED);
    }
  }

  const std::shared_ptr<Blocks>& blocks() const { return blocks_; }

 private:
  std::shared_ptr<Blocks> blocks_;
  size_t first_;
  size_t end_;
};

namespace {

FileBytes wholeOf(const std::shared_ptr<Blocks>& blocks, size_t size) {
  const std::string_view bytes(blocks->start, size);
  return {bytes, std::make_shared<const FileBytes::Hold>(blocks, bytes)};
}

Descriptor openToRead(const std::string& path) {
  Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fd < 0) throw fileError(path, "read");
  return fd;
}

/// Fills `buffer` unless the file ends first, and tells how many bytes it has read.
size_t readUpTo(int fd, std::span<char> buffer, const std::string& path) {
  size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = read(fd, buffer.data() + done, buffer.size() - done);
    if (count == 0) break;
    if (count > 0) done += count;
    if (count < 0 && errno != EINTR) throw fileError(path, "read");
  }
  return done;
}

FileBytes readStream(int fd, const std::string& path) {
  std::string bytes;
  char buffer[1 << 16];
  while (const size_t count = readUpTo(fd, buffer, path)) {
    if (bytes.size() + count > kMaxStreamBytes) {
      throw error(SourceLoc::named(path), "the stream is longer than the limit of {} bytes", kMaxStreamBytes)
          .hint("save it to a regular file first");
    }
    bytes.append(buffer, count);
    if (count < sizeof buffer) break;
  }
  return copyAsFile(bytes, path);
}

struct stat statusOf(int fd, const std::string& path) {
  struct stat status{};
  if (fstat(fd, &status) != 0) throw fileError(path, "read");
  return status;
}

bool isSameVersion(const struct stat& a, const struct stat& b) {
  return a.st_size == b.st_size && a.st_mtim.tv_sec == b.st_mtim.tv_sec && a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

FileBytes FileBytes::part(std::string_view within) const {
  return {within, owner ? std::make_shared<const Hold>(owner->blocks(), within) : nullptr};
}

FileBytes copyAsFile(std::string_view bytes, const std::string& name) {
  const auto blocks = std::make_shared<Blocks>(bytes.size(), name);
  return wholeOf(blocks, bytes.copy(blocks->start, bytes.size()));
}

FileBytes readFile(const std::string& path) {
  const Descriptor fd = openToRead(path);
  ProtectedInputs::add(path);
  const struct stat before = statusOf(fd, path);
  if (!S_ISREG(before.st_mode) || before.st_size == 0) return readStream(fd, path);
  const size_t size = before.st_size;
  const auto blocks = std::make_shared<Blocks>(size, path);
  if (readUpTo(fd, {blocks->start, size}, path) != size || !isSameVersion(before, statusOf(fd, path))) {
    throw error(SourceLoc::named(path), "the file changed while it was being read");
  }
  return wholeOf(blocks, size);
}

std::string readFileStart(const std::string& path, size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(readUpTo(openToRead(path), bytes, path));
  return bytes;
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

}  // namespace irc
