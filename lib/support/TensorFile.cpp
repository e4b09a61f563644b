#include "irc/support/TensorFile.h"

#include <utility>
#include <vector>

#include "Archives.h"
#include "Npy.h"
#include "irc/support/Limits.h"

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
  throw error(loc, "a tensor has an unsupported dtype: code {}, {} bits, {} lanes", record.code, record.bits,
              record.lanes);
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

Tensor takeRecord(std::string_view& bytes, const SourceLoc& loc, std::shared_ptr<const void> owner) {
  if (take<uint64_t>(bytes, loc) != kRecordMagic) throw error(loc, "this is not a tensor record: its magic is wrong");
  takeBytes(bytes, 16, loc);  // A reserved word and the device.
  const auto rank = take<uint32_t>(bytes, loc);
  if (rank > kMaxRank) throw error(loc, "a tensor of rank {} is past the limit of {}", rank, kMaxRank);
  const DType dtype = dtypeOf(take<RecordDType>(bytes, loc), loc);
  Shape shape(rank);
  for (int64_t& extent : shape) extent = take<int64_t>(bytes, loc);
  checkShape(dtype, shape, loc);
  const int64_t needed = elementCount(shape) * byteSize(dtype);
  if (const auto stated = take<int64_t>(bytes, loc); stated != needed) {
    throw error(loc, "a {} tensor of shape {} has {} bytes, but its record says {}", dtype, shapeText(shape), needed,
                stated);
  }
  return tensorOfBytes(dtype, std::move(shape), takeBytes(bytes, needed, loc), std::move(owner));
}

NamedTensors decodeParams(const FileBytes& file, const SourceLoc& loc) {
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
  NamedTensors tensors;
  for (const std::string_view name : names) tensors[std::string(name)] = takeRecord(bytes, loc, file.owner);
  return tensors;
}

}  // namespace

Tensor tensorOfBytes(DType dtype, Shape shape, std::string_view bytes, std::shared_ptr<const void> owner) {
  const bool aligned = reinterpret_cast<uintptr_t>(bytes.data()) % byteSize(dtype) == 0;
  if (owner && aligned && dtype != DType::Bool) {
    return Tensor::view(dtype, std::move(shape), const_cast<char*>(bytes.data()), std::move(owner));
  }
  Tensor tensor(dtype, std::move(shape));
  bytes.copy(static_cast<char*>(tensor.data()), bytes.size());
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

NamedTensors readTensors(const std::string& path) {
  const SourceLoc loc = SourceLoc::named(path);
  const FileBytes file = readFile(path);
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

void writeNpy(const std::string& path, const Tensor& tensor) { writeFile(path, encodeNpy(tensor)); }

void writeNpz(const std::string& path, const NamedTensors& tensors) {
  writeFile(path, encodeNpz(tensors, SourceLoc::named(path)));
}

Tensor readTensorRecord(std::string_view& bytes, const SourceLoc& loc) { return takeRecord(bytes, loc, nullptr); }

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
