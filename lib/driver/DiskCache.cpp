#include "DiskCache.h"

#include <dlfcn.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/xxhash.h>
#include <sys/stat.h>

#include <cstring>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <utility>

#include "irc/ir/Rule.h"
#include "irc/support/Files.h"
#include "irc/text/Printer.h"

// An entry is its key, the checksum of the rest, and the model. Only the build of irc that wrote it has that key, so
// values are stored as they are in memory.
namespace irc {
namespace {

constexpr size_t kDigestLength = 32;

std::string digest(std::string_view bytes) {
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string_view bytesOf(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

/// Changes whenever irc's library is built or installed again. Empty if its file is gone.
std::string buildIdentity() {
  static const std::string identity = []() -> std::string {
    Dl_info library{};
    struct stat file{};
    if (dladdr(&kDigestLength, &library) == 0 || stat(library.dli_fname, &file) != 0) return {};
    return fmt::format("{} {}.{} LLVM {}", file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec,
                       LLVM_VERSION_STRING);
  }();
  return identity;
}

/// Adds what a summarised dump leaves out: the constants' data, and the places that a profile points to.
void describeNodes(const Function& fn, std::unordered_set<const void*>& seen, std::string& text) {
  if (!seen.insert(&fn).second) return;
  for (const Node& node : fn.nodes()) {
    if (const Source* source = node.loc.source.get()) {
      if (seen.insert(source).second) text += source->name + digest(source->text);
      text += fmt::format(" {} ", node.loc.offset);
    }
    if (node.constant.defined()) text += digest(bytesOf(node.constant));
    if (node.callee) describeNodes(*node.callee, seen, text);
  }
}

bool describeDefinition(const std::string& definition, std::string& text) {
  text += definition;
  // Constants in a file's metadata are not part of the text.
  return !definition.empty() && definition.find("meta[") == std::string::npos;
}

class Writer {
 public:
  std::string bytes;

  void raw(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  template <typename Sequence>
  void length(Sequence& sequence) {
    const size_t size = sequence.size();
    raw(&size, sizeof(size));
  }
  void weight(Tensor& tensor) {
    const std::string_view data = bytesOf(tensor);
    length(data);
    bytes += data;
  }
};

/// Reads an entry whose checksum is right.
class Reader {
 public:
  Reader(std::string_view bytes, std::shared_ptr<const void> owner) : rest_(bytes), owner_(std::move(owner)) {}

  void raw(void* data, size_t size) { std::memcpy(data, take(size), size); }
  template <typename Sequence>
  void length(Sequence& sequence) {
    sequence.resize(number());
  }
  void weight(Tensor& tensor) {
    const size_t size = number();
    tensor = Tensor::view(DType::U8, {static_cast<int64_t>(size)}, const_cast<char*>(take(size)), owner_);
  }

 private:
  size_t number() {
    size_t value = 0;
    raw(&value, sizeof(value));
    return value;
  }
  const char* take(size_t size) { return std::exchange(rest_, rest_.substr(size)).data(); }

  std::string_view rest_;
  std::shared_ptr<const void> owner_;
};

/// Writes or reads `value`, by the kind of archive.
template <typename Archive, typename T>
void transfer(Archive& archive, T& value) {
  const auto fields = [&](auto&... each) { (transfer(archive, each), ...); };
  if constexpr (std::is_trivially_copyable_v<T>) {
    archive.raw(&value, sizeof(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    archive.length(value);
    archive.raw(value.data(), value.size());
  } else if constexpr (std::is_same_v<T, Tensor>) {
    archive.weight(value);
  } else if constexpr (std::is_same_v<T, TensorSpec>) {
    DType dtype = value.type.dtype();
    Shape shape = value.type.shape();
    fields(value.name, dtype, shape);
    value.type = Type(dtype, shape);
  } else if constexpr (std::is_same_v<T, loop::Origin>) {
    std::string place = value.loc ? value.loc.str() : "";
    fields(value.op, place);
    if (!place.empty()) value.loc = SourceLoc::named(place);
  } else if constexpr (std::is_same_v<T, LaunchProfile>) {
    fields(value.name, value.origins, value.schedule, value.operations, value.operandType, value.reduces, value.bytes);
  } else if constexpr (std::is_same_v<T, codegen::Layout::Launch>) {
    fields(value.symbol, value.tasks, value.argumentCount);
  } else if constexpr (std::is_same_v<T, CompiledModel>) {
    fields(value.signature.inputs, value.signature.outputs, value.threads, value.layout.launches,
           value.layout.arguments, value.layout.arenaBytes, value.layout.scratchBytes, value.objects,
           value.descriptions, value.weights);
  } else {
    archive.length(value);
    for (auto& element : value) transfer(archive, element);
  }
}

}  // namespace

std::optional<CacheEntry> CacheEntry::of(const std::string& folder, const Module& module, const std::string& settings) {
  std::string text = buildIdentity();
  if (text.empty()) return std::nullopt;
  for (const OpRef& op : module.registry->userOps()) {
    if (!describeDefinition(op->text, text)) return std::nullopt;
  }
  for (const RuleRef& rule : module.rules) {
    if (!describeDefinition(rule->text, text)) return std::nullopt;
  }
  text += settings + printRelay(module, {.summarise = true});
  std::unordered_set<const void*> seen;
  for (const FunctionRef& fn : module.functions) describeNodes(*fn, seen, text);
  return CacheEntry(folder, digest(text));
}

std::optional<CompiledModel> CacheEntry::read() const {
  FileBytes file;
  try {
    file = readFile(path());
  } catch (const Error&) {
    return std::nullopt;
  }
  if (file.bytes.size() < 2 * kDigestLength || !file.bytes.starts_with(key_)) return std::nullopt;
  const std::string_view body = file.bytes.substr(2 * kDigestLength);
  if (file.bytes.substr(kDigestLength, kDigestLength) != digest(body)) return std::nullopt;
  CompiledModel model;
  Reader reader(body, file.owner);
  transfer(reader, model);
  model.weights = codegen::copyWeights(model.weights, model.threads);
  return model;
}

void CacheEntry::write(const CompiledModel& model) const {
  // Entries hold code, so only their owner may put one there.
  if (const std::error_code failure = llvm::sys::fs::create_directories(folder_, true, llvm::sys::fs::owner_all)) {
    throw error(SourceLoc::named(folder_), "cannot make the folder: {}", failure.message());
  }
  Writer writer{key_ + std::string(kDigestLength, ' ')};
  CompiledModel copy = model;
  transfer(writer, copy);
  writer.bytes.replace(kDigestLength, kDigestLength, digest(std::string_view(writer.bytes).substr(2 * kDigestLength)));
  writeFile(path(), writer.bytes);
}

}  // namespace irc
