#include "OutputMemory.h"

#include <cstdlib>
#include <utility>

#include "irc/support/Diagnostic.h"

namespace irc {
namespace {

/// Zeros would cost as much as a simple kernel does.
Tensor uninitialised(DType dtype, Shape shape) {
  // malloc reuses blocks up to this size. Larger ones it maps afresh in small pages, where `Tensor` takes huge ones.
  constexpr int64_t kReusedBytes = 31 << 20;
  constexpr size_t kAlignment = 64;
  if (elementCount(shape) > kReusedBytes / byteSize(dtype)) return {dtype, std::move(shape)};
  const size_t bytes = elementCount(shape) * byteSize(dtype);
  size_t space = bytes + kAlignment;
  const std::shared_ptr<void> memory(std::malloc(space), std::free);
  void* start = memory.get();
  if (start == nullptr) throw error({}, "out of memory: an output needs {} bytes", bytes);
  return Tensor::view(dtype, std::move(shape), std::align(kAlignment, bytes, start, space), memory);
}

}  // namespace

OutputMemory::~OutputMemory() {
  for (const std::atomic<Tensor*>& spare : spares_) delete spare.load();
}

Tensor OutputMemory::allocate(size_t output, DType dtype, Shape shape) {
  // glibc keeps up to this much free memory in any case.
  constexpr int64_t kLeastKeptBytes = 128 << 10;
  const int64_t count = elementCount(shape);
  if (count < kLeastKeptBytes / byteSize(dtype)) return uninitialised(dtype, std::move(shape));
  std::unique_ptr<Tensor> block(spares_[output].exchange(nullptr));
  if (!block || block->size() < count || block->size() / 2 > count) {
    block.reset();
    block = std::make_unique<Tensor>(uninitialised(dtype, shape));
  }
  void* data = block->data();
  const auto keep = [pool = weak_from_this(), output](Tensor* freed) {
    const std::shared_ptr<OutputMemory> alive = pool.lock();
    delete (alive ? alive->spares_[output].exchange(freed) : freed);
  };
  return Tensor::view(dtype, std::move(shape), data, std::shared_ptr<const Tensor>(block.release(), keep));
}

}  // namespace irc
