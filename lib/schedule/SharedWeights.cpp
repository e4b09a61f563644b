#include "SharedWeights.h"

#include <map>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace irc::schedule {
namespace {

using Kind = loop::Buffer::Kind;

class WeightSharer {
 public:
  explicit WeightSharer(loop::Program& program)
      : program_(program), kept_(program.buffers.size()), writers_(program.buffers.size()) {
    std::iota(kept_.begin(), kept_.end(), 0);
    for (const loop::Launch& launch : program.setup) {
      for (size_t i = 0; i < launch.buffers.size(); ++i) writers_[launch.buffers[i]] += writes(launch, i) ? 1 : 0;
    }
  }

  void run() {
    std::map<std::string_view, int> constants;
    for (int id = 0; id < std::ssize(kept_); ++id) {
      const Tensor& data = program_.buffers[id].data;
      if (program_.buffers[id].kind != Kind::Constant) continue;
      kept_[id] = constants.try_emplace({static_cast<const char*>(data.data()), data.bytes()}, id).first->second;
    }
    for (loop::Launch& launch : std::exchange(program_.setup, {})) {
      repoint(launch);
      if (!repeatsEarlier(launch)) program_.setup.push_back(std::move(launch));
    }
    for (loop::Launch& launch : program_.launches) repoint(launch);
  }

 private:
  bool writes(const loop::Launch& launch, size_t parameter) const {
    return program_.kernels[launch.kernel].params[parameter].written;
  }

  void repoint(loop::Launch& launch) const {
    for (int& buffer : launch.buffers) buffer = kept_[buffer];
  }

  /// If so, the earlier launch's results stand for its own.
  bool repeatsEarlier(const loop::Launch& launch) {
    std::vector<int64_t> key{launch.kernel};
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      const int buffer = launch.buffers[i];
      if (writes(launch, i) && writers_[buffer] > 1) return false;
      key.push_back(writes(launch, i) ? program_.buffers[buffer].bytes.value() : buffer);
      key.push_back(launch.offsetOf(i));
    }
    const auto [earlier, isNew] = buffersOf_.try_emplace(std::move(key), launch.buffers);
    for (size_t i = 0; i < launch.buffers.size(); ++i) kept_[launch.buffers[i]] = earlier->second[i];
    return !isNew;
  }

  loop::Program& program_;
  /// For each buffer: the one that stands for it, and how many setup launches write it.
  std::vector<int> kept_;
  std::vector<int> writers_;
  /// Of each setup launch, by its kernel, what it reads, and the sizes of what it writes.
  std::map<std::vector<int64_t>, std::vector<int>> buffersOf_;
};

}  // namespace

void shareWeights(loop::Program& program) { WeightSharer(program).run(); }

}  // namespace irc::schedule
