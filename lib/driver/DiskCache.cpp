#include "DiskCache.h"

#include <dlfcn.h>
#include <llvm/Config/llvm-config.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <functional>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <utility>

#include "irc/ir/Rule.h"
#include "irc/text/Printer.h"
#include "support/Files.h"

// An entry is its key, the checksum of the rest, and the model. Only the build of irc that wrote it has that key, so
// values are stored as they are in memory.
//
// It holds the code that packs the weights, not the packed weights, which differ from shape to shape. It names large
// constants by their digests. Those of the module are at hand whenever the key is; each of the others, such as a weight
// with a batch norm folded in, is a file that all entries share.
namespace irc {
namespace {

/// A file takes a block of this size anyway.
constexpr size_t kMaxInlineBytes = 4096;

std::string_view bytesOf(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

/// Changes whenever irc's library is built or installed again. Empty if its file is gone.
std::string buildIdentity() {
  static const std::string identity = []() -> std::string {
    Dl_info library{};
    struct stat file{};
    if (dladdr(&kMaxInlineBytes, &library) == 0 || stat(library.dli_fname, &file) != 0) return {};
    return fmt::format("{} {}.{} LLVM {}", file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec,
                       LLVM_VERSION_STRING);
  }();
  return identity;
}

void describeRanges(const Type& type, std::string& text) {
  for (const Type& leaf : type.leaves()) {
    for (const Extent& extent : leaf.extents()) {
      for (const Extent& name : extent.names())
        text += fmt::format(" {} {} {} {} ", name, name.min(), name.max(), name.typical());
    }
  }
}

/// Adds what a summarised dump leaves out: the constants' data, the extents' typical values, and the places that a
/// profile points to.
void describeNodes(const Function& fn, std::unordered_set<const void*>& seen, std::string& text,
                   CacheEntry::Constants& constants) {
  if (!seen.insert(&fn).second) return;
  for (const Node& node : fn.nodes()) {
    if (const Source* source = node.loc.source.get()) {
      if (seen.insert(source).second) text += source->name + digest(source->text);
      text += fmt::format(" {} ", node.loc.offset);
    }
    if (node.kind == NodeKind::Param && node.type.isOpen()) describeRanges(node.type, text);
    if (node.constant.defined()) text += constants.emplace(digest(bytesOf(node.constant)), node.constant).first->first;
    if (node.callee) describeNodes(*node.callee, seen, text, constants);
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
  /// Those that `bytes` only name.
  CacheEntry::Constants named;

  void raw(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  template <typename Sequence>
  void length(Sequence& sequence) {
    const size_t size = sequence.size();
    raw(&size, sizeof(size));
  }
  void constant(Tensor& tensor) {
    const std::string_view data = bytesOf(tensor);
    length(data);
    bytes += data.size() <= kMaxInlineBytes ? data : named.emplace(digest(data), tensor).first->first;
  }
};

/// Reads an entry whose checksum is right.
class Reader {
 public:
  Reader(std::string_view bytes, std::function<Tensor(const std::string& key)> find)
      : rest_(bytes), find_(std::move(find)) {}

  /// Whether every constant so far was found.
  bool isComplete() const { return isComplete_; }

  void raw(void* data, size_t size) { std::memcpy(data, take(size), size); }
  template <typename Sequence>
  void length(Sequence& sequence) {
    sequence.resize(number());
  }
  void constant(Tensor& tensor) {
    if (const size_t size = number(); size <= kMaxInlineBytes) {
      tensor = Tensor(DType::U8, {static_cast<int64_t>(size)});
      return raw(tensor.data(), size);
    }
    const std::string key(take(kDigestLength), kDigestLength);
    if (isComplete_) tensor = find_(key);
    isComplete_ = tensor.defined();
  }

 private:
  size_t number() {
    size_t value = 0;
    raw(&value, sizeof(value));
    return value;
  }
  const char* take(size_t size) { return std::exchange(rest_, rest_.substr(size)).data(); }

  std::string_view rest_;
  std::function<Tensor(const std::string& key)> find_;
  bool isComplete_ = true;
};

/// Writes or reads `value`, by the kind of archive.
template <typename Archive, typename T>
void transfer(Archive& archive, T& value);

/// As a tree of its operands. Writing builds it again too, to the same formula.
template <typename Archive>
Extent transferExtent(Archive& archive, const Extent& extent) {
  using Kind = Extent::Kind;
  Kind kind = extent.kind();
  transfer(archive, kind);
  if (kind == Kind::Fixed || kind == Kind::Named) {
    int64_t typical = extent.typical();
    transfer(archive, typical);
    if (kind == Kind::Fixed) return typical;
    std::string name = extent.str();
    std::array range = {extent.min(), extent.max()};
    transfer(archive, name);
    transfer(archive, range);
    return Extent::named(std::move(name), range[0], range[1], typical);
  }
  const auto [first, second] = extent.isOpen() ? extent.operands() : std::pair<Extent, Extent>();
  const Extent a = transferExtent(archive, first);
  const Extent b = transferExtent(archive, second);
  switch (kind) {
    case Kind::Sum: return a + b;
    case Kind::Product: return a * b;
    case Kind::Quotient: return floorDiv(a, b);
    case Kind::Minimum: return minimum(a, b);
    default: return maximum(a, b);
  }
}

template <typename Archive, typename T>
void transfer(Archive& archive, T& value) {
  const auto fields = [&](auto&... each) { (transfer(archive, each), ...); };
  if constexpr (std::is_trivially_copyable_v<T>) {
    archive.raw(&value, sizeof(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    archive.length(value);
    archive.raw(value.data(), value.size());
  } else if constexpr (std::is_same_v<T, Tensor>) {
    bool defined = value.defined();
    fields(defined);
    if (defined) archive.constant(value);
  } else if constexpr (std::is_same_v<T, Extent>) {
    value = transferExtent(archive, value);
  } else if constexpr (std::is_same_v<T, TensorSpec>) {
    DType dtype = value.type.dtype();
    Extents shape = value.type.extents();
    fields(value.name, dtype, shape);
    value.type = Type(dtype, shape);
  } else if constexpr (std::is_same_v<T, SourceLoc>) {
    std::string place = value ? value.str() : "";
    fields(place);
    if (!place.empty()) value = SourceLoc::named(place);
  } else if constexpr (std::is_same_v<T, loop::Origin>) {
    fields(value.op, value.loc);
  } else if constexpr (std::is_same_v<T, IndexRange>) {
    fields(value.extent, value.fromEnd, value.user, value.loc);
  } else if constexpr (std::is_same_v<T, codegen::WeightRecipe::Buffer>) {
    fields(value.bytes, value.data);
  } else if constexpr (std::is_same_v<T, codegen::WeightRecipe::Launch>) {
    fields(value.symbol, value.tasks, value.scratchBytes, value.buffers, value.offsets);
  } else if constexpr (std::is_same_v<T, codegen::WeightRecipe>) {
    fields(value.buffers, value.launches, value.objects, value.results);
  } else if constexpr (std::is_same_v<T, LaunchProfile>) {
    fields(value.name, value.origins, value.schedule, value.operations, value.operandType, value.reduces, value.bytes);
  } else if constexpr (std::is_same_v<T, CompiledModel::Work>) {
    fields(value.operations, value.bytes);
  } else if constexpr (std::is_same_v<T, program::Refusal>) {
    fields(value.loc, value.before, value.after, value.names);
  } else if constexpr (std::is_same_v<T, std::pair<std::string, program::Quantity>>) {
    fields(value.first, value.second);
  } else if constexpr (std::is_same_v<T, program::Layout>) {
    fields(value.launches, value.symbols, value.arguments, value.checks, value.formulas, value.guards, value.refusals,
           value.updates, value.regions, value.tensors, value.extents, value.states, value.inputOrder,
           value.outputOrder, value.names, value.arenaBytes, value.scratchBytes);
  } else if constexpr (std::is_same_v<T, CompiledModel>) {
    fields(value.signature.inputs, value.signature.outputs, value.threads, value.layout, value.objects,
           value.descriptions, value.work, value.recipe, value.checkedRanges);
  } else {
    archive.length(value);
    for (auto& element : value) transfer(archive, element);
  }
}

}  // namespace

std::optional<CacheEntry> CacheEntry::of(CacheFolder folder, const Module& module, const std::string& settings) {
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
  Constants constants;
  for (const FunctionRef& fn : module.functions) describeNodes(*fn, seen, text, constants);
  return CacheEntry(std::move(folder), digest(text), std::move(constants));
}

Tensor CacheEntry::storedConstant(const std::string& key) const {
  const std::optional<FileBytes> file = folder_.use(key, CacheFolder::kConstant);
  if (!file || digest(file->bytes) != key) return {};
  return Tensor::view(DType::U8, {std::ssize(file->bytes)}, const_cast<char*>(file->bytes.data()), file->owner);
}

std::optional<CompiledModel> CacheEntry::read() {
  Constants atHand;
  for (auto& [key, constant] : ofModule_) atHand[key] = std::exchange(constant, {});
  const std::optional<FileBytes> file = folder_.use(key_, CacheFolder::kEntry);
  if (!file || file->bytes.size() < 2 * kDigestLength || !file->bytes.starts_with(key_)) return std::nullopt;
  const std::string_view body = file->bytes.substr(2 * kDigestLength);
  if (file->bytes.substr(kDigestLength, kDigestLength) != digest(body)) return std::nullopt;
  Reader reader(body, [&](const std::string& key) {
    Tensor& constant = atHand[key];
    return constant.defined() ? constant : constant = storedConstant(key);
  });
  CompiledModel model;
  transfer(reader, model);
  return reader.isComplete() ? std::optional(std::move(model)) : std::nullopt;
}

void CacheEntry::write(const CompiledModel& model) const {
  Writer writer{key_ + std::string(kDigestLength, ' ')};
  CompiledModel copy = model;
  transfer(writer, copy);
  writer.bytes.replace(kDigestLength, kDigestLength, digest(std::string_view(writer.bytes).substr(2 * kDigestLength)));

  Constants& constants = writer.named;
  const auto bytesInAll = [&] {
    int64_t bytes = std::ssize(writer.bytes);
    for (const auto& entry : constants) bytes += static_cast<int64_t>(entry.second.bytes());
    return bytes;
  };
  std::erase_if(constants, [&](const auto& entry) { return ofModule_.contains(entry.first); });
  if (bytesInAll() > folder_.capacity()) {
    throw error(SourceLoc::named(folder_.path()), "it needs {} bytes, and the cache may take only {}", bytesInAll(),
                folder_.capacity());
  }
  // Looking a constant up counts as a use, so it is the last to make room.
  std::erase_if(constants, [&](const auto& entry) { return storedConstant(entry.first).defined(); });
  folder_.makeRoom(bytesInAll());
  for (const auto& [key, constant] : constants) folder_.write(key, CacheFolder::kConstant, bytesOf(constant));
  folder_.write(key_, CacheFolder::kEntry, writer.bytes);
}

}  // namespace irc
