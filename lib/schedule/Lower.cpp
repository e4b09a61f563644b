#include "irc/schedule/Lower.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "irc/loop/Emit.h"
#include "irc/plan/Analysis.h"
#include "irc/plan/Axes.h"
#include "irc/schedule/Automatic.h"
#include "irc/te/Walk.h"

namespace irc::schedule {
namespace {

using loop::StageSchedule;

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
  std::vector<int64_t> words{kernel.tasks};
  for (const loop::Instr& instr : kernel.instrs) {
    words.insert(words.end(), {static_cast<int64_t>(instr.opcode), static_cast<int64_t>(instr.op), instr.bits});
    words.insert(words.end(), instr.args.begin(), instr.args.end());
  }
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

std::string nameFor(const std::vector<loop::Origin>& origins) {
  constexpr size_t kMostParts = 4;
  std::vector<std::string> parts;
  for (const loop::Origin& origin : origins) {
    std::string part = origin.op.substr(origin.op.starts_with("nn.") ? 3 : 0);
    std::replace_if(part.begin(), part.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (parts.size() < kMostParts && std::find(parts.begin(), parts.end(), part) == parts.end()) parts.push_back(part);
  }
  std::string name;
  for (const std::string& part : parts) name += (name.empty() ? "" : "_") + part;
  return name.empty() ? "copy" : name;
}

/// Adds the multiplications and additions of a stage's contractions, or else its elementwise operations.
void countOperations(const plan::Graph& graph, const plan::Stage& stage, double tasks, loop::Launch& launch) {
  using plan::Intrinsic;
  double perPoint = 0;
  for (const plan::Reduction& sum : plan::reductionsOf(graph, stage)) {
    const auto is = [&](Intrinsic which) { return plan::isIntrinsic(sum.body, which); };
    const int group = is(Intrinsic::DotBytes) || is(Intrinsic::PairBytes) ? 4
                      : sum.body.op() == te::Op::Intrinsic                ? 2
                                                                          : 1;
    if (group > 1) launch.operandType = group == 4 ? DType::I8 : is(Intrinsic::DotShorts) ? DType::I16 : DType::BF16;
    perPoint += plan::points(sum.axes) * (group > 1 || sum.body.op() == te::Op::Mul ? 2 * group : 1);
  }
  launch.reduces |= perPoint > 0;
  if (perPoint == 0) perPoint = std::max(plan::cost(stage.values()) - static_cast<double>(stage.loads().size()), 0.0);
  launch.operations += static_cast<int64_t>(tasks * plan::points(stage.axes) * perPoint);
}

class ProgramBuilder {
 public:
  ProgramBuilder(plan::Plan& plan, const LowerOptions& options) : graph_(plan.graph), options_(options) {
    for (const te::Tensor& tensor : plan.inputs) bufferOf(tensor);
    for (const te::Tensor& tensor : plan.outputs) bufferOf(tensor);
    for (const auto& [tensor, range] : plan.checks) {
      const int buffer = bufferOf(tensor);
      program_.buffers[buffer].kind = loop::Buffer::Kind::Temporary;
      program_.checks.push_back({buffer, range});
    }
    for (plan::Kernel& kernel : plan.kernels) add(kernel);
  }

  loop::Program take() { return std::move(program_); }

 private:
  int bufferOf(const te::Tensor& tensor) {
    using Kind = loop::Buffer::Kind;
    const auto [entry, isNew] = buffers_.try_emplace(tensor.id(), static_cast<int>(program_.buffers.size()));
    if (isNew) {
      constexpr Kind kKinds[] = {Kind::Input, Kind::Output, Kind::Constant, Kind::Prepared, Kind::Temporary};
      const plan::TensorInfo& info = graph_[tensor];
      const int64_t bytes = info.role == plan::Role::Temporary ? loop::allocatedBytes(tensor) : plan::byteCount(tensor);
      program_.buffers.push_back({tensor.name(), kKinds[static_cast<int>(info.role)], bytes, info.index, info.data});
    }
    return entry->second;
  }

  void addExternal(const plan::Stage& stage) {
    loop::Launch launch{.external = stage.external->kernel,
                        .name = nameFor(stage.origins),
                        .origins = stage.origins,
                        .schedule = "external"};
    for (const te::Tensor& tensor : stage.reads()) launch.buffers.push_back(bufferOf(tensor));
    launch.externalInputs = static_cast<int>(launch.buffers.size());
    for (const te::Tensor& tensor : stage.writes()) launch.buffers.push_back(bufferOf(tensor));
    program_.launches.push_back(std::move(launch));
  }

  /// Appends the stage's schedule to `into`, after those of the packs that run in each task. Other packs are launched.
  void scheduleStage(const plan::Kernel& kernel, plan::Stage& stage, int threads, std::vector<StageSchedule>& into) {
    plan::flattenStage(graph_, stage);
    StageSchedule schedule(graph_, kernel, stage);
    if (stage.own) {
      stage.own->apply(schedule);
    } else {
      scheduleAutomatically(graph_, schedule, threads);
    }
    schedule.check();
    for (const StageSchedule::Pack& pack : schedule.packs()) {
      if (pack.perTask) {
        scheduleStage(kernel, packs_.emplace_back(pack.stage), 1, into);
      } else {
        plan::Kernel packing{{}, {pack.stage}};
        add(packing, "pack_");
      }
    }
    into.push_back(std::move(schedule));
  }

  void add(plan::Kernel& kernel, const std::string& prefix = "") {
    if (kernel.stages[0].external) return addExternal(kernel.stages[0]);
    plan::Stage all;
    for (const plan::Stage& stage : kernel.stages) all.addOrigins(stage.origins);
    loop::Launch launch{.name = prefix + nameFor(all.origins), .origins = all.origins};
    if (options_.dump) launch.stages = plan::print(kernel);
    for (const plan::Stage& stage : kernel.stages) countOperations(graph_, stage, plan::points(kernel.axes), launch);

    std::vector<StageSchedule> stages;
    std::vector<StageSchedule> fills;
    blockForPacking(graph_, kernel);
    const bool ownsTasks = kernel.stages.size() == 1 && kernel.axes.empty();
    for (plan::Stage& stage : kernel.stages)
      scheduleStage(kernel, stage, ownsTasks ? graph_.target.threads : 1, stages);
    for (plan::Stage& fill : kernel.fills) {
      scheduleStage(kernel, fill, 1, fills);
      if (!fills.back().levels().empty()) fills.back().parallel({fills.back().levels()[0].id});
    }
    if (plan::points(kernel.axes) > 1)
      launch.schedule = fmt::format("parallel({} blocks): ", plan::points(kernel.axes));
    for (const StageSchedule& stage : stages)
      launch.schedule += (&stage == stages.data() ? "" : "; ") + stage.describe();

    loop::EmittedKernel emitted = loop::emitKernel(graph_, kernel.axes, stages, fills);
    for (const te::Tensor& tensor : emitted.tensors) launch.buffers.push_back(bufferOf(tensor));
    launch.offsets = std::move(emitted.offsets);
    launch.kernel = share(std::move(emitted.kernel), launch.name);
    (graph_.isKnown(kernel.stages[0]) ? program_.setup : program_.launches).push_back(std::move(launch));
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

  plan::Graph& graph_;
  const LowerOptions& options_;
  loop::Program program_;
  std::unordered_map<uint64_t, int> buffers_;
  std::unordered_map<uint64_t, std::vector<int>> kernelsByHash_;
  /// Schedules refer to their stages, so these must not move.
  std::deque<plan::Stage> packs_;
};

}  // namespace

loop::Program lower(const Function& fn, const LowerOptions& options) {
  plan::Plan plan = plan::makePlan(fn, options);
  return ProgramBuilder(plan, options).take();
}

}  // namespace irc::schedule
