#include "Packing.h"

#include "Pages.h"
#include "Workspace.h"

namespace irc::runtime {
namespace {

class Packer {
 public:
  /// `addresses` is zeroed, and has room for one of each buffer and of each argument.
  Packer(const Packing& packing, const char* stored, char* packed, char** addresses)
      : packing_(packing), starts_(addresses), arguments_(addresses + packing.buffers.size) {
    for (int64_t i = 0; i < packing.buffers.size; ++i) {
      const Packing::Buffer& buffer = packing.buffers[i];
      if (buffer.packed >= 0) starts_[i] = packed + buffer.packed;
      if (buffer.stored < 0) continue;
      if (starts_[i]) __builtin_memcpy(starts_[i], stored + buffer.stored, buffer.bytes);
      starts_[i] = const_cast<char*>(stored) + buffer.stored;
    }
  }
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;
  ~Packer() {
    for (int64_t i = 0; i < packing_.buffers.size; ++i) releaseTemporary(i);
  }

  /// False if there is no memory.
  bool run(int64_t index, int threads) {
    const Packing::Launch& launch = packing_.launches[index];
    const Table<Packing::Argument> arguments{&packing_.arguments[launch.firstArgument], launch.argumentCount};
    for (int64_t i = 0; i < arguments.size; ++i) {
      char*& start = starts_[arguments[i].buffer];
      if (!start) start = static_cast<char*>(allocatePages(packing_.buffers[arguments[i].buffer].bytes));
      if (!start) return false;
      arguments_[i] = start + arguments[i].offset;
    }
    const int64_t stride = roundUp(launch.scratchBytes, kPartAlignment);
    auto* scratch = static_cast<char*>(allocatePages(stride * threads));
    if (!scratch) return false;
    runJob({launch.kernel, reinterpret_cast<void* const*>(arguments_), launch.tasks, scratch, stride}, threads);
    releasePages(scratch, stride * threads);
    for (const Packing::Argument& argument : arguments) {
      if (packing_.buffers[argument.buffer].lastLaunch == index) releaseTemporary(argument.buffer);
    }
    return true;
  }

 private:
  void releaseTemporary(int64_t index) {
    const Packing::Buffer& buffer = packing_.buffers[index];
    if (buffer.stored >= 0 || buffer.packed >= 0 || !starts_[index]) return;
    releasePages(starts_[index], buffer.bytes);
    starts_[index] = nullptr;
  }

  const Packing& packing_;
  char** starts_;
  char** arguments_;
};

}  // namespace

void* packWeights(const Packing& packing, const char* stored, int threads) {
  const int64_t addressBytes = (packing.buffers.size + packing.arguments.size) * int64_t{sizeof(char*)};
  void* addresses = allocatePages(addressBytes);
  if (!addresses) return nullptr;
  void* packed = allocatePages(packing.packedBytes);
  if (packed) {
    Packer packer(packing, stored, static_cast<char*>(packed), static_cast<char**>(addresses));
    for (int64_t i = 0; packed && i < packing.launches.size; ++i) {
      if (packer.run(i, threads)) continue;
      releasePages(packed, packing.packedBytes);
      packed = nullptr;
    }
  }
  releasePages(addresses, addressBytes);
  return packed;
}

}  // namespace irc::runtime
