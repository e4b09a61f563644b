#include <zip.h>

#include <deque>
#include <memory>

#include "Archives.h"
#include "Npy.h"

namespace irc {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Zip = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using ZipEntry = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

constexpr std::string_view kExtension = ".npy";

/// The archive takes a reference of its own to `source`.
Zip openZip(const ZipSource& source, int flags, const SourceLoc& loc) {
  zip_error_t status;
  zip_error_init(&status);
  Zip zip(source ? zip_open_from_source(source.get(), flags, &status) : nullptr, zip_discard);
  const std::string reason = zip_error_strerror(&status);
  zip_error_fini(&status);
  if (!zip) throw error(loc, "the .npz file is cut short or damaged: {}", reason);
  zip_source_keep(source.get());
  return zip;
}

Tensor readEntry(zip_t* zip, const zip_stat_t& stat, const SourceLoc& loc) {
  const ZipEntry entry(zip_fopen_index(zip, stat.index, 0), zip_fclose);
  if (!entry) throw error(loc, "cannot read the array: {}", zip_strerror(zip));
  const auto read = [&](void* buffer, size_t count) {
    while (count > 0) {
      const zip_int64_t got = zip_fread(entry.get(), buffer, count);
      if (got < 0) throw error(loc, "the array is damaged: {}", zip_file_strerror(entry.get()));
      if (got == 0) throw error(loc, "the array is cut short");
      buffer = static_cast<char*>(buffer) + got;
      count -= got;
    }
  };
  Tensor tensor = decodeNpy(stat.size, read, loc);
  // libzip compares the checksum when a read meets the end.
  char extra = 0;
  if (zip_fread(entry.get(), &extra, 1) != 0) throw error(loc, "the array is damaged: its checksum or size is wrong");
  return tensor;
}

}  // namespace

TensorArchive decodeNpz(std::string_view bytes, const SourceLoc& loc) {
  const ZipSource source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  const Zip zip = openZip(source, ZIP_RDONLY, loc);
  TensorArchive archive;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index) {
    zip_stat_t stat;
    if (zip_stat_index(zip.get(), index, 0, &stat) != 0) {
      throw error(loc, "the .npz file is damaged: {}", zip_strerror(zip.get()));
    }
    std::string name = stat.name;
    if (name.ends_with('/')) continue;
    if (name.ends_with("data.pkl")) {
      throw error(loc, "this is a PyTorch checkpoint").hint("save the tensors with safetensors or numpy.savez");
    }
    if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    addEntry(archive, name, loc, [&](const SourceLoc& entry) { return readEntry(zip.get(), stat, entry); });
  }
  return archive;
}

std::string encodeNpz(const NamedTensors& tensors, const SourceLoc& loc) {
  // libzip writes nothing for an archive without entries, but NumPy needs its end record.
  if (tensors.empty()) return std::string("PK\x05\x06").append(18, '\0');
  // One fixed time, so that equal tensors give equal files.
  constexpr time_t kModified = 946728000;
  const ZipSource output(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::deque<std::string> contents;
  Zip zip = openZip(output, ZIP_TRUNCATE, loc);
  const auto failure = [&] { return error(loc, "cannot write the .npz file: {}", zip_strerror(zip.get())); };
  for (const auto& [name, tensor] : tensors) {
    const std::string& content = contents.emplace_back(encodeNpy(tensor));
    const ZipSource entry(zip_source_buffer(zip.get(), content.data(), content.size(), 0), zip_source_free);
    const zip_int64_t index = zip_file_add(zip.get(), (name + std::string(kExtension)).c_str(), entry.get(), 0);
    if (index < 0) throw failure();
    zip_source_keep(entry.get());
    zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0);
    zip_file_set_mtime(zip.get(), index, kModified, 0);
  }
  zip_t* const closing = zip.release();
  if (zip_close(closing) != 0) {
    zip.reset(closing);
    throw failure();
  }

  zip_stat_t stat;
  zip_source_stat(output.get(), &stat);
  std::string bytes(stat.size, '\0');
  zip_source_open(output.get());
  const zip_int64_t count = zip_source_read(output.get(), bytes.data(), bytes.size());
  zip_source_close(output.get());
  if (count != static_cast<zip_int64_t>(bytes.size())) throw error(loc, "cannot write the .npz file");
  return bytes;
}

}  // namespace irc
