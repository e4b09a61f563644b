#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "irc/support/Tensor.h"

namespace irc {

/// Allocates the outputs of one model. It keeps the last large block that each output has freed: malloc would hand
/// that back to the system, and the next call's page faults would take several times as long as a simple kernel.
class OutputMemory : public std::enable_shared_from_this<OutputMemory> {
 public:
  explicit OutputMemory(size_t outputs) : spares_(outputs) {}
  OutputMemory(const OutputMemory&) = delete;
  OutputMemory& operator=(const OutputMemory&) = delete;
  ~OutputMemory();

  /// A tensor for a call to overwrite, which may outlive this. Threads may call it at once.
  Tensor allocate(size_t output, DType dtype, Shape shape);

 private:
  /// Owned, or null. They take no lock, so a tensor may be freed anywhere, in a forked child too.
  std::vector<std::atomic<Tensor*>> spares_;
};

}  // namespace irc
