#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "Archives.h"
#include "Limits.h"
#include "Npy.h"

namespace irc {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 13> kCodes = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                                     "U32",  "U64", "F16", "BF16", "F32", "F64"};

Tensor readEntry(const nlohmann::json& entry, const FileBytes& data, const SourceLoc& loc) {
  const auto code = entry.at("dtype").get<std::string>();
  const auto* found = std::find(kCodes.begin(), kCodes.end(), code);
  if (found == kCodes.end()) throw UnsupportedDType(error(loc, "the dtype {} is not supported", code));
  const auto dtype = static_cast<DType>(found - kCodes.begin());

  const auto integers = [&](const char* key) {
    const nlohmann::json& list = entry.at(key);
    if (!std::all_of(list.begin(), list.end(), [](const auto& item) { return item.is_number_integer(); })) {
      throw error(loc, "the .safetensors header is damaged: '{}' must hold integers", key);
    }
    return list.get<std::vector<int64_t>>();
  };
  Shape shape = integers("shape");
  checkShape(dtype, shape, loc);
  const std::vector<int64_t> range = integers("data_offsets");
  const int64_t needed = elementCount(shape) * byteSize(dtype);
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] - range[0] != needed) {
    throw error(loc,
                "the .safetensors header is damaged: 'data_offsets' must span the {} bytes of a {} tensor of shape {}",
                needed, dtype, shapeText(shape));
  }
  if (static_cast<uint64_t>(range[1]) > data.bytes.size()) {
    throw error(loc, "the file is cut short: the tensor ends at byte {} of the data, but there are {}", range[1],
                data.bytes.size());
  }
  return tensorOfBytes(dtype, std::move(shape), data.part(data.bytes.substr(range[0], needed)));
}

}  // namespace

TensorArchive decodeSafetensors(const FileBytes& file, const SourceLoc& loc) {
  uint64_t headerBytes = 0;
  file.bytes.copy(reinterpret_cast<char*>(&headerBytes), sizeof headerBytes);
  const std::string_view rest = file.bytes.substr(sizeof headerBytes);
  if (headerBytes > rest.size()) {
    throw error(loc, "the file is cut short: its .safetensors header has {} bytes, but there are {}", headerBytes,
                rest.size());
  }
  try {
    const nlohmann::json header = nlohmann::json::parse(rest.substr(0, headerBytes));
    const FileBytes data{rest.substr(headerBytes), file.owner};
    TensorArchive archive;
    for (const auto& entry : header.items()) {
      if (entry.key() == "__metadata__") continue;
      addEntry(archive, entry.key(), loc, [&](const SourceLoc& at) { return readEntry(entry.value(), data, at); });
    }
    return archive;
  } catch (const nlohmann::json::exception& failure) {
    throw error(loc, "the .safetensors header is damaged: {:.200}", failure.what());
  }
}

}  // namespace irc
