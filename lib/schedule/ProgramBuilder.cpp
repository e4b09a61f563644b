#include "ProgramBuilder.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "KernelShape.h"
#include "loop/Emit.h"
#include "runtime/Cpu.h"
#include "support/Parallel.h"

namespace irc::schedule {
namespace {

bool sameCode(const loop::Kernel& a, const loop::Kernel& b) {
  const auto fields = [](const loop::Instr& i) {
    return std::tie(i.opcode, i.type, i.args, i.op, i.bits, i.buffer, i.active, i.pattern, i.strand, i.body,
                    i.otherwise);
  };
  return a.tasks == b.tasks && a.scratchBytes == b.scratchBytes && a.body == b.body &&
         std::equal(a.instrs.begin(), a.instrs.end(), b.instrs.begin(), b.instrs.end(),
                    [&](const loop::Instr& x, const loop::Instr& y) { return fields(x) == fields(y); });
}

/// Equal for kernels of the same code.
uint64_t hashOf(const loop::Kernel& kernel) {
  std::vector<int64_t> words{kernel.tasks.typical()};
  for (const loop::Instr& instr : kernel.instrs) {
    words.insert(words.end(), {static_cast<int64_t>(instr.opcode), static_cast<int64_t>(instr.op), instr.bits});
    words.insert(words.end(), instr.args.begin(), instr.args.end());
  }
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

class ProgramBuilder {
 public:
  explicit ProgramBuilder(const Plan& plan) : graph_(plan.graph) {
    for (const te::Tensor& tensor : plan.inputs) bufferOf(tensor);
    for (const te::Tensor& tensor : plan.outputs) bufferOf(tensor);
    for (const auto& [tensor, range] : plan.checks) {
      const int buffer = bufferOf(tensor);
      program_.buffers[buffer].kind = loop::Buffer::Kind::Temporary;
      program_.checks.push_back({buffer, range});
    }
    program_.requirements = plan.requirements;
  }

  /// Emits those of the kernels whose shapes are new, on all cores, and launches them all.
  void add(std::span<const ScheduledKernel* const> batch) {
    constexpr size_t kFewestShared = 4;
    std::vector<KernelShape> shapes;
    std::vector<Code*> codes;
    std::vector<size_t> fresh;
    for (const ScheduledKernel* each : batch) {
      const auto [entry, isNew] = codes_.try_emplace(shapes.emplace_back(shapeOf(graph_, *each)).words);
      if (isNew && !each->kernel.stages[0].external) fresh.push_back(codes.size());
      codes.push_back(&entry->second);
    }
    std::vector<loop::EmittedKernel> emitted(batch.size());
    inParallel(fresh.size(), fresh.size() < kFewestShared ? 1 : runtime::usableCpus(), [&](size_t i) {
      const ScheduledKernel& each = *batch[fresh[i]];
      emitted[fresh[i]] = loop::emitKernel(graph_, each.kernel.axes, each.stages, each.fills, each.innerLoop);
    });
    for (const size_t i : fresh) {
      *codes[i] = {share(std::move(emitted[i].kernel), batch[i]->launch.name),
                   {},
                   std::move(emitted[i].offsets),
                   std::move(emitted[i].extents)};
      for (const te::Tensor& tensor : emitted[i].tensors)
        codes[i]->params.push_back(std::ranges::find(shapes[i].tensors, tensor) - shapes[i].tensors.begin());
    }
    for (size_t i = 0; i < batch.size(); ++i) addLaunch(*batch[i], *codes[i], shapes[i]);
  }

  loop::Program take() { return std::move(program_); }

 private:
  /// What the kernels of one shape have in common.
  struct Code {
    int kernel = -1;
    /// Positions in `KernelShape::tensors`.
    std::vector<size_t> params;
    std::vector<int64_t> offsets;
    std::vector<Extent> extents;
  };

  void addLaunch(const ScheduledKernel& scheduled, const Code& code, const KernelShape& shape) {
    loop::Launch launch = scheduled.launch;
    launch.kernel = code.kernel;
    launch.offsets = code.offsets;
    for (const size_t param : code.params) launch.buffers.push_back(bufferOf(shape.tensors[param]));
    for (const Extent& name : code.extents) launch.buffers.push_back(bufferOf(name));
    if (!launch.offsets.empty()) launch.offsets.resize(launch.buffers.size());
    const Stage& first = scheduled.kernel.stages[0];
    if (first.external) {
      launch.external = first.external->kernel;
      launch.externalInputs = static_cast<int>(first.external->inputs.size());
      for (const te::Tensor& tensor : first.reads()) launch.buffers.push_back(bufferOf(tensor));
      for (const te::Tensor& tensor : first.writes()) launch.buffers.push_back(bufferOf(tensor));
    }
    (graph_.isKnown(first) ? program_.setup : program_.launches).push_back(std::move(launch));
  }

  int bufferOf(const te::Tensor& tensor) {
    using Kind = loop::Buffer::Kind;
    const auto [entry, isNew] = buffers_.try_emplace(tensor.id(), static_cast<int>(program_.buffers.size()));
    if (isNew) {
      constexpr Kind kKinds[] = {Kind::Input, Kind::Output, Kind::Constant, Kind::Prepared, Kind::Temporary};
      const TensorInfo& info = graph_[tensor];
      const Extent bytes = info.role == Role::Temporary ? loop::allocatedBytes(tensor)
                                                        : tensor.extents().product() * byteSize(tensor.dtype());
      program_.buffers.push_back({tensor.name(), kKinds[static_cast<int>(info.role)], bytes, info.index, info.data});
    }
    return entry->second;
  }

  int bufferOf(const Extent& name) {
    const auto [entry, isNew] = extentBuffers_.try_emplace(name.name(), static_cast<int>(program_.buffers.size()));
    if (isNew) program_.buffers.push_back({name.name(), loop::Buffer::Kind::Extent, sizeof(int64_t), 0, {}});
    return entry->second;
  }

  int share(loop::Kernel kernel, const std::string& name) {
    std::vector<int>& alike = kernelsByHash_[hashOf(kernel)];
    const auto found =
        std::find_if(alike.begin(), alike.end(), [&](int each) { return sameCode(program_.kernels[each], kernel); });
    if (found != alike.end()) return *found;
    kernel.name = fmt::format("{}_{}", name, program_.kernels.size());
    program_.kernels.push_back(std::move(kernel));
    return alike.emplace_back(static_cast<int>(program_.kernels.size()) - 1);
  }

  const Graph& graph_;
  loop::Program program_;
  std::unordered_map<uint64_t, int> buffers_;
  std::map<std::string, int> extentBuffers_;
  std::map<std::vector<int64_t>, Code> codes_;
  std::unordered_map<uint64_t, std::vector<int>> kernelsByHash_;
};

}  // namespace

loop::Program buildProgram(const Plan& plan, const std::list<ScheduledKernel>& kernels) {
  // Kernels that differ only in their offsets turn out equal once emitted, so only a batch is held at a time.
  constexpr size_t kBatch = 256;
  ProgramBuilder builder(plan);
  for (auto next = kernels.begin(); next != kernels.end();) {
    std::vector<const ScheduledKernel*> batch;
    for (; next != kernels.end() && batch.size() < kBatch; ++next) batch.push_back(&*next);
    builder.add(batch);
  }
  return builder.take();
}

}  // namespace irc::schedule
