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

/// A kernel's code also depends on where its tensors start.
KernelShape shapeWithOffsets(const Graph& graph, const ScheduledKernel& scheduled) {
  KernelShape shape = shapeOf(graph, scheduled);
  for (size_t i = 0; i < shape.tensors.size(); ++i) {
    const Extent& offset = graph[shape.tensors[i]].offset;
    if (offset == 0) continue;
    const std::string text = fmt::format(";{}:{}", i, offset);
    shape.words.insert(shape.words.end(), text.begin(), text.end());
  }
  return shape;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const Plan& plan, const std::vector<std::list<ScheduledKernel>>& kernels)
      : plan_(plan), kernels_(kernels) {
    for (const te::Tensor& tensor : plan.inputs) bufferOf({0, tensor});
    for (const te::Tensor& tensor : plan.outputs) bufferOf({0, tensor});
    for (const auto& [tensor, range] : plan.checks) {
      const int buffer = bufferOf({0, tensor});
      program_.buffers[buffer].kind = loop::Buffer::Kind::Temporary;
      program_.checks.push_back({buffer, range});
    }
    program_.requirements = plan.requirements;
    addRegion(0);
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

  void addRegion(size_t region) {
    // Kernels that differ only in their offsets turn out equal once emitted, so only a batch is held at a time.
    constexpr size_t kBatch = 256;
    const std::list<ScheduledKernel>& kernels = kernels_[region];
    for (auto next = kernels.begin(); next != kernels.end();) {
      std::vector<const ScheduledKernel*> batch;
      for (; next != kernels.end() && batch.size() < kBatch; ++next) batch.push_back(&*next);
      add(region, batch);
    }
  }

  /// Emits those of the kernels whose shapes are new, on all cores, and launches them all.
  void add(size_t region, std::span<const ScheduledKernel* const> batch) {
    constexpr size_t kFewestShared = 4;
    const Graph& graph = plan_.regions[region].graph;
    std::vector<KernelShape> shapes;
    std::vector<Code*> codes;
    std::vector<size_t> fresh;
    for (const ScheduledKernel* each : batch) {
      const auto [entry, isNew] = codes_.try_emplace(shapes.emplace_back(shapeWithOffsets(graph, *each)).words);
      if (isNew && !each->kernel.stages[0].external) fresh.push_back(codes.size());
      codes.push_back(&entry->second);
    }
    std::vector<loop::EmittedKernel> emitted(batch.size());
    inParallel(fresh.size(), fresh.size() < kFewestShared ? 1 : runtime::usableCpus(), [&](size_t i) {
      const ScheduledKernel& each = *batch[fresh[i]];
      emitted[fresh[i]] = loop::emitKernel(graph, each.kernel.axes, each.stages, each.fills, each.innerLoop);
    });
    for (const size_t i : fresh) {
      *codes[i] = {share(std::move(emitted[i].kernel), batch[i]->launch.name),
                   {},
                   std::move(emitted[i].offsets),
                   std::move(emitted[i].extents)};
      for (const te::Tensor& tensor : emitted[i].tensors)
        codes[i]->params.push_back(std::ranges::find(shapes[i].tensors, tensor) - shapes[i].tensors.begin());
    }
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto control = plan_.controls.find(batch[i]->kernel.stages[0].external);
      if (batch[i]->routine) {
        addRoutine(region, *batch[i]);
      } else if (control == plan_.controls.end()) {
        addLaunch(region, *batch[i], *codes[i], shapes[i]);
      } else {
        addActions(region, control->second, batch[i]->launch.origins);
      }
    }
  }

  void addLaunch(size_t region, const ScheduledKernel& scheduled, const Code& code, const KernelShape& shape) {
    loop::Launch launch = scheduled.launch;
    launch.kernel = code.kernel;
    launch.offsets = code.offsets;
    for (const size_t param : code.params) launch.buffers.push_back(bufferOf({region, shape.tensors[param]}));
    for (const Extent& name : code.extents) launch.buffers.push_back(bufferOf(name));
    if (!launch.offsets.empty()) launch.offsets.resize(launch.buffers.size());
    const Stage& first = scheduled.kernel.stages[0];
    if (first.external) {
      launch.external = first.external->kernel;
      launch.externalInputs = static_cast<int>(first.external->inputs.size());
      for (const te::Tensor& tensor : first.reads()) launch.buffers.push_back(bufferOf({region, tensor}));
      for (const te::Tensor& tensor : first.writes()) launch.buffers.push_back(bufferOf({region, tensor}));
    }
    (plan_.regions[region].graph.isKnown(first) ? program_.setup : program_.launches).push_back(std::move(launch));
  }

  void addRoutine(size_t region, const ScheduledKernel& scheduled) {
    const Graph& graph = plan_.regions[region].graph;
    loop::EmittedKernel emitted = loop::emitKernel(graph, *scheduled.routine);
    loop::Launch launch = scheduled.launch;
    launch.kernel = share(std::move(emitted.kernel), launch.name);
    for (const te::Tensor& tensor : emitted.tensors) launch.buffers.push_back(bufferOf({region, tensor}));
    for (const Extent& name : emitted.extents) launch.buffers.push_back(bufferOf(name));
    const bool runsOnce = graph.isKnown(scheduled.kernel.stages[0].writes()[0]);
    (runsOnce ? program_.setup : program_.launches).push_back(std::move(launch));
  }

  void addActions(size_t region, const std::vector<Action>& actions, const std::vector<Origin>& origins) {
    using Control = loop::Launch::Control;
    constexpr std::pair<Control, const char*> kControls[] = {{Control::None, ""},
                                                             {Control::SetExtent, "set_extent"},
                                                             {Control::Jump, "jump"},
                                                             {Control::JumpUnless, "jump_unless"}};
    std::vector<loop::Launch>& launches = program_.launches;
    std::vector<int> starts;
    for (const Action& action : actions) {
      starts.push_back(static_cast<int>(launches.size()));
      if (action.kind == Action::Kind::Run) {
        addRegion(action.target);
        continue;
      }
      const auto& [control, name] = kControls[static_cast<int>(action.kind)];
      launches.push_back(
          {.name = name, .origins = origins, .schedule = "control", .control = control, .extent = action.extent});
      if (action.operand) launches.back().buffers = {bufferOf({region, action.operand})};
    }
    starts.push_back(static_cast<int>(launches.size()));
    for (size_t i = 0; i < actions.size(); ++i) {
      if (actions[i].kind == Action::Kind::Jump || actions[i].kind == Action::Kind::JumpUnless)
        launches[starts[i]].target = starts[actions[i].target];
    }
  }

  int bufferOf(const RegionTensor& placed) {
    using Kind = loop::Buffer::Kind;
    const auto home = plan_.homes.find(placed.tensor.id());
    const auto& [region, tensor] = home == plan_.homes.end() ? placed : home->second;
    const auto [entry, isNew] = buffers_.try_emplace(tensor.id(), static_cast<int>(program_.buffers.size()));
    if (isNew) {
      constexpr Kind kKinds[] = {Kind::Input, Kind::Output, Kind::Constant, Kind::Prepared, Kind::Temporary};
      const TensorInfo& info = plan_.regions[region].graph[tensor];
      Extent bytes = info.role == Role::Temporary ? loop::allocatedBytes(tensor)
                                                  : tensor.extents().product() * byteSize(tensor.dtype());
      // The extents of a region that does not run need not make sense.
      if (region != 0) bytes = maximum(bytes, 0);
      program_.buffers.push_back({tensor.name(), kKinds[static_cast<int>(info.role)], bytes, info.index, info.data});
    }
    return entry->second;
  }

  int bufferOf(const Extent& name) {
    if (const auto counter = plan_.counters.find(name.name()); counter != plan_.counters.end())
      return bufferOf(counter->second);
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

  const Plan& plan_;
  const std::vector<std::list<ScheduledKernel>>& kernels_;
  loop::Program program_;
  std::unordered_map<uint64_t, int> buffers_;
  std::map<std::string, int> extentBuffers_;
  std::map<std::vector<int64_t>, Code> codes_;
  std::unordered_map<uint64_t, std::vector<int>> kernelsByHash_;
};

}  // namespace

loop::Program buildProgram(const Plan& plan, const std::vector<std::list<ScheduledKernel>>& kernels) {
  return ProgramBuilder(plan, kernels).take();
}

}  // namespace irc::schedule
