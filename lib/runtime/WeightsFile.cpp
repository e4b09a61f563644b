#include "WeightsFile.h"

#include "Text.h"

namespace irc::runtime {
namespace {

bool readExactly(int file, void* into, int64_t bytes) {
  for (auto* next = static_cast<char*>(into); bytes > 0;) {
    const long count = sys::readFile(file, next, bytes);
    if (count <= 0) return false;
    next += count;
    bytes -= count;
  }
  return true;
}

bool readWeightsAt(const Library& library, const char* path, void* into) {
  const int file = sys::openFile(path, sys::kOpenReadOnly);
  if (file < 0) return false;
  const WeightsHeader wanted{.checksum = library.weightsChecksum, .bytes = library.weightBytes};
  WeightsHeader header;
  char extra = 0;
  const bool complete = readExactly(file, &header, sizeof(header)) &&
                        __builtin_memcmp(&header, &wanted, sizeof(header)) == 0 &&
                        readExactly(file, into, wanted.bytes) && sys::readFile(file, &extra, 1) == 0;
  sys::closeFile(file);
  return complete && weightsChecksum(into, wanted.bytes) == wanted.checksum;
}

bool readWeightsBeside(const Library& library, const char* code, void* into) {
  const char* slash = sys::findLast(code, '/');
  const int folderLength = slash ? static_cast<int>(slash + 1 - code) : 0;
  return readWeightsAt(library, Path("%.*s%s", folderLength, code, library.weightsFile).text, into);
}

/// The name by which the library or program that holds `address` was opened. It may be relative, or a link.
const char* openedName(uintptr_t address) {
  struct Search {
    uintptr_t address;
    const char* name;
  } search{address, ""};
  sys::forEachLoadedObject(
      [](const sys::LoadedObject* object, size_t, void* context) {
        auto& wanted = *static_cast<Search*>(context);
        for (int i = 0; i < object->segmentCount; ++i) {
          const sys::Segment& segment = object->segments[i];
          if (wanted.address - (object->base + segment.address) < segment.bytes) wanted.name = object->path;
        }
        return 0;
      },
      &search);
  // The loader has no name for the program, and argv[0] lacks the folder if the shell has searched PATH.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* program = reinterpret_cast<const char*>(sys::auxiliaryValue(sys::kProgramPath));
  return *search.name || !program ? search.name : program;
}

/// Tries the folder of the file that is mapped at `address`, which neither a link nor a change of folder hides.
bool readWeightsBesideMapping(const Library& library, uintptr_t address, void* into) {
  Lines mappings("/proc/self/maps");
  while (char* line = mappings.next()) {
    // START-END PERMISSIONS OFFSET DEVICE INODE PATH
    const auto start = static_cast<uintptr_t>(sys::parseLong(line, &line, 16));
    const auto end = static_cast<uintptr_t>(sys::parseLong(line + 1, &line, 16));
    while (*line && *line != '/') ++line;
    if (start <= address && address < end) return readWeightsBeside(library, line, into);
  }
  return false;
}

}  // namespace

uint64_t weightsChecksum(const void* weights, int64_t bytes) {
  // Independent lanes hide the multiplier's latency. Each step is one-to-one, so any change of one word shows.
  constexpr int kLanes = 8;
  const auto absorb = [](uint64_t state, uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t product = (state + word + 1) * kGoldenRatio;
    return product ^ product >> 32;
  };
  uint64_t lanes[kLanes] = {};
  for (int64_t line = 0; line < bytes; line += sizeof(lanes)) {
    uint64_t words[kLanes];
    __builtin_memcpy(words, static_cast<const char*>(weights) + line, sizeof(words));
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = absorb(lanes[lane], words[lane]);
  }
  uint64_t checksum = 0;
  for (const uint64_t lane : lanes) checksum = absorb(checksum, lane);
  return checksum;
}

bool readWeights(const Library& library, const char* path, void* into) {
  if (path) return readWeightsAt(library, path, into);
  const auto address = reinterpret_cast<uintptr_t>(library.weightsFile);
  return readWeightsBeside(library, openedName(address), into) || readWeightsBesideMapping(library, address, into);
}

}  // namespace irc::runtime
