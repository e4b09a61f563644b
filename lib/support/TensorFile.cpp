#include "irc/support/TensorFile.h"

#include <utility>
#include <vector>

#include "Archives.h"
#include "Limits.h"
#include "Npy.h"

namespace irc {
namespace {

constexpr uint64_t kRecordMagic = 0xDD5E40F096B4A13F;
constexpr uint64_t kParamsMagic = 0xF7E58D4F05049CB7;

/// DLPack's description of a dtype, as a tensor record holds it.
struct RecordDType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const RecordDType&) const = default;
};

RecordDType recordDType(DType dtype) {
  const auto bits = static_cast<uint8_t>(8 * byteSize(dtype));
  if (dtype == DType::Bool) return {1, 1};
  if (dtype == DType::BF16) return {4, bits};
  if (isFloat(dtype)) return {2, bits};
  return {static_cast<uint8_t>(isSigned(dtype) ? 0 : 1), bits};
}

DType dtypeOf(RecordDType record, const SourceLoc& loc) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    if (recordDType(static_cast<DType>(i)) == record) return static_cast<DType>(i);
  }
  throw UnsupportedDType(error(loc, "a tensor has an unsupported dtype: code {}, {} bits, {} lanes", record.code,
                               record.bits, record.lanes));
}

std::string_view takeBytes(std::string_view& bytes, uint64_t count, const SourceLoc& loc) {
  if (count > bytes.size()) {
    throw error(loc, "the tensor data is cut short: {} more bytes are needed, but there are {}", count, bytes.size());
  }
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <typename T>
T take(std::string_view& bytes, const SourceLoc& loc) {
  T value{};
  takeBytes(bytes, sizeof value, loc).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <typename T>
std::string_view bytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// `bytes` lie in `file`, if that has an owner.
Tensor takeRecord(std::string_view& bytes, const SourceLoc& loc, const FileBytes& file) {
  if (take<uint64_t>(bytes, loc) != kRecordMagic) throw error(loc, "this is not a tensor record: its magic is wrong");
  takeBytes(bytes, 16, loc);  // A reserved word and the device.
  const auto rank = take<uint32_t>(bytes, loc);
  if (rank > kMaxRank) throw error(loc, "a tensor of rank {} is past the limit of {}", rank, kMaxRank);
  const auto recorded = take<RecordDType>(bytes, loc);
  Shape shape(rank);
  for (int64_t& extent : shape) extent = take<int64_t>(bytes, loc);
  // The data is taken before the dtype can be refused, so that the next record can be read.
  const std::string_view data = takeBytes(bytes, take<uint64_t>(bytes, loc), loc);
  const DType dtype = dtypeOf(recorded, loc);
  checkShape(dtype, shape, loc);
  if (const int64_t needed = elementCount(shape) * byteSize(dtype); std::ssize(data) != needed) {
    throw error(loc, "a {} tensor of shape {} has {} bytes, but its record says {}", dtype, shapeText(shape), needed,
                data.size());
  }
  return tensorOfBytes(dtype, std::move(shape), file.part(data));
}

TensorArchive decodeParams(const FileBytes& file, const SourceLoc& loc) {
  std::string_view bytes = file.bytes;
  takeBytes(bytes, 16, loc);  // The magic and a reserved word.
  std::vector<std::string_view> names;
  for (auto count = take<uint64_t>(bytes, loc); count > 0; --count) {
    const auto length = take<uint64_t>(bytes, loc);
    names.push_back(takeBytes(bytes, length, loc));
  }
  if (const auto count = take<uint64_t>(bytes, loc); count != names.size()) {
    throw error(loc, "the .params file is damaged: it has {} names but {} tensors", names.size(), count);
  }
  TensorArchive archive;
  for (const std::string_view name : names) {
    addEntry(archive, std::string(name), loc, [&](const SourceLoc& entry) { return takeRecord(bytes, entry, file); });
  }
  return archive;
}

}  // namespace

void addEntry(TensorArchive& archive, const std::string& name, const SourceLoc& file,
              const std::function<Tensor(const SourceLoc&)>& read) {
  try {
    archive.tensors.insert_or_assign(name, read(SourceLoc::named(fmt::format("{}[{}]", file.str(), name))));
  } catch (const UnsupportedDType& failure) {
    archive.unsupported[name] = failure.diagnostic();
  }
}

Tensor tensorOfBytes(DType dtype, Shape shape, const FileBytes& data) {
  const bool aligned = reinterpret_cast<uintptr_t>(data.bytes.data()) % byteSize(dtype) == 0;
  if (data.owner && aligned && dtype != DType::Bool) {
    return Tensor::view(dtype, std::move(shape), const_cast<char*>(data.bytes.data()), data.owner);
  }
  Tensor tensor(dtype, std::move(shape));
  data.bytes.copy(static_cast<char*>(tensor.data()), data.bytes.size());
  normaliseBools(tensor);
  return tensor;
}

Tensor readNpy(const std::string& path) {
  const SourceLoc loc = SourceLoc::named(path);
  const FileBytes file = readFile(path);
  std::string_view rest = file.bytes;
  if (rest.starts_with("PK")) throw error(loc, "this is a .npz archive, where one array in a .npy file is needed");
  const auto read = [&](void* buffer, size_t count) {
    rest.remove_prefix(rest.copy(static_cast<char*>(buffer), count));
  };
  return decodeNpy(rest.size(), read, loc);
}

TensorArchive readArchive(const std::string& path) { return decodeArchive(readFile(path), path); }

TensorArchive decodeArchive(const FileBytes& file, const std::string& path) {
  const SourceLoc loc = SourceLoc::named(path);
  const std::string_view bytes = file.bytes;
  if (bytes.size() > 8 && bytes[8] == '{' && bytes.substr(4, 4) == bytesOf(uint32_t{0})) {
    return decodeSafetensors(file, loc);
  }
  if (bytes.starts_with("PK")) return decodeNpz(bytes, loc);
  if (bytes.starts_with(bytesOf(kParamsMagic))) return decodeParams(file, loc);
  if (bytes.starts_with(kNpyMagic)) {
    throw error(loc, "this .npy file holds one array, which has no name").hint("save named arrays with numpy.savez");
  }
  if (bytes.size() <= 8) throw error(loc, "the file is cut short: it has only {} bytes", bytes.size());
  throw error(loc, "this is not a .npz, .safetensors or .params file");
}

NamedTensors readTensors(const std::string& path) { return readArchive(path).tensors; }

void writeNpy(const std::string& path, const Tensor& tensor) { writeFile(path, encodeNpy(tensor)); }

void writeNpz(const std::string& path, const NamedTensors& tensors) {
  writeFile(path, encodeNpz(tensors, SourceLoc::named(path)));
}

Tensor readTensorRecord(std::string_view& bytes, const SourceLoc& loc) { return takeRecord(bytes, loc, {}); }

std::string tensorRecord(const Tensor& tensor) {
  constexpr int32_t kCpu[] = {1, 0};
  std::string bytes;
  bytes += bytesOf(kRecordMagic);
  bytes += bytesOf(uint64_t{0});
  bytes += bytesOf(kCpu);
  bytes += bytesOf(static_cast<int32_t>(tensor.shape().size()));
  bytes += bytesOf(recordDType(tensor.dtype()));
  for (const int64_t extent : tensor.shape()) bytes += bytesOf(extent);
  bytes += bytesOf(static_cast<int64_t>(tensor.bytes()));
  bytes.append(static_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes;
}

}  // namespace irc
