#include "irc/driver/Compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "Ranges.h"
#include "Timed.h"
#include "codegen/Emit.h"
#include "codegen/Target.h"
#include "ir/MissingConstants.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "loop/Print.h"
#include "ops/Builtins.h"
#include "passes/Expand.h"
#include "passes/FakeQuantToInteger.h"
#include "passes/FoldConstants.h"
#include "passes/Fuse.h"
#include "passes/MergeComposites.h"
#include "passes/Partition.h"
#include "passes/Raise.h"
#include "passes/Rewrite.h"
#include "passes/Simplify.h"

namespace irc {
namespace {

constexpr std::string_view kWholePipeline = "default";

std::vector<Pass> defaultPipeline() {
  return {
      {"rewrite", applyRewrites},  // First: users' rules and patterns name the operators as written.
      {"merge-composites", mergeComposites},
      {"partition", partition},
      {"fold-constants", foldConstants},
      {"raise", raiseOps},  // After folding, which turns a traced LTQ's thresholds into constants.
      {"fake-quant-to-integer", fakeQuantToInteger},
      {"simplify", simplify},
      {"fuse", fuseOps},  // Last: a fused group hides its members.
  };
}

auto named(std::string_view name) {
  return [name](const Pass& pass) { return pass.name == name; };
}

std::string howToFix(const OpenExtent& cause) {
  return fmt::format(
      "if an input has that extent, give its value, as in --shape {}=128; `compileFile` compiles for each "
      "value by itself",
      cause.names().empty() ? "NAME" : cause.names().front());
}

}  // namespace

NeedsFixedExtent::NeedsFixedExtent(const OpenExtent& cause)
    : Error({cause.reason().loc, cause.reason().message, howToFix(cause), {}}), cause_(cause) {}

Compiler::Compiler(Options options)
    : options_(std::move(options)),
      registry_(std::make_shared<const Registry>(builtinOps())),
      pipeline_(defaultPipeline()),
      optionalPasses_{{"expand", expandOps}} {}

void Compiler::addBackend(const std::string& name, Backend backend) {
  if (!backend) throw error({}, "the back end '{}' has no function", name);
  if (!backends_.emplace(name, std::move(backend)).second) throw error({}, "two back ends are named '{}'", name);
}

const Pass& Compiler::findPass(std::string_view name) const {
  std::vector<std::string> names;
  for (const std::vector<Pass>* passes : {&pipeline_, &optionalPasses_}) {
    for (const Pass& pass : *passes) {
      if (pass.name == name) return pass;
      names.push_back(pass.name);
    }
  }
  const std::optional<std::string> nearest = nearestName(name, names);
  throw error({}, "unknown pass '{}'", name)
      .hint(nearest ? fmt::format("did you mean '{}'?", *nearest)
                    : fmt::format("there are {}", fmt::join(names, ", ")));
}

Pass Compiler::checked(Pass pass) const {
  if (pass.name.empty() || !pass.run) throw error({}, "a pass needs a name and a function");
  if (pass.name == kWholePipeline || std::any_of(pipeline_.begin(), pipeline_.end(), named(pass.name)) ||
      std::any_of(optionalPasses_.begin(), optionalPasses_.end(), named(pass.name))) {
    throw error({}, "the pass name '{}' is taken", pass.name);
  }
  std::string name = pass.name;
  return {std::move(name), [inner = std::move(pass)](const Module& module, const PassContext& context) {
            try {
              Module result = inner.run(module, context);
              verify(result);
              return result;
            } catch (const Error& failure) {
              throw Error(failure).note({}, fmt::format("in the pass '{}'", inner.name));
            }
          }};
}

void Compiler::insertPass(Pass pass, std::string_view before) {
  auto place = pipeline_.begin();
  if (!before.empty()) {
    place = std::find_if(pipeline_.begin(), pipeline_.end(), named(findPass(before).name));
    if (place == pipeline_.end()) throw error({}, "the pass '{}' is not in the pipeline", before);
  }
  pipeline_.insert(place, checked(std::move(pass)));
  hasOwnPasses_ = true;
}

void Compiler::addPass(Pass pass) { optionalPasses_.push_back(checked(std::move(pass))); }

void Compiler::removePass(std::string_view name) {
  Pass pass = findPass(name);
  if (std::erase_if(pipeline_, named(pass.name)) > 0) optionalPasses_.push_back(std::move(pass));
}

Module Compiler::runPasses(Module module, std::span<const std::string> names) const {
  std::vector<const Pass*> passes;
  for (const std::string& name : names) {
    if (name != kWholePipeline) {
      passes.push_back(&findPass(name));
      continue;
    }
    for (const Pass& pass : pipeline_) passes.push_back(&pass);
  }
  // Constants are computed on this machine, whichever one the model is for.
  const Evaluator evaluateLarge = [threads = options_.threads](const Function& fn, std::span<const Tensor> inputs) {
    return Executable::compile(fn, {.target = codegen::describeTarget({}, threads)}).run(inputs);
  };
  const PassContext context{evaluateLarge, observer_.remarks, options_.entry};
  if (observer_.graph) observer_.graph("read", module);
  for (const Pass* pass : passes) {
    module = timed(observer_, pass->name, [&] { return pass->run(module, context); });
    if (observer_.graph) observer_.graph(pass->name, module);
  }
  return module;
}

Module Compiler::optimise(Module module) const {
  const std::string names[] = {std::string(kWholePipeline)};
  return runPasses(std::move(module), names);
}

Module Compiler::settleExtents(Module module) const {
  const FunctionRef fn = entry(module);
  if (!hasOpenInputs(*fn)) return module;
  return compilerStep([&] { return bindExtents(module, narrowedByRequirements(*fn, generousRanges(*fn))); });
}

FunctionRef Compiler::optimisedEntry(Module module) const {
  // Passes add and remove functions, which could change the default entry.
  const std::string name = entry(module)->name();
  return optimise(std::move(module)).entry(name);
}

schedule::LowerOptions Compiler::lowerOptions() const {
  const CompilerStep scope;
  const auto external = [this](const Function& region) -> ExternalKernel {
    const Attr* name = region.attrs().find("Codegen");
    // TVM's Relay partitioner writes `Compiler`.
    if (!name) name = region.attrs().find("Compiler");
    if (!name || !name->is<std::string>()) return {};
    const auto found = backends_.find(name->text());
    return found == backends_.end() ? ExternalKernel() : found->second(region);
  };
  return {.target = codegen::describeTarget(options_.cpu, options_.threads, options_.triple),
          .bfloat16 = options_.bfloat16,
          .external = external,
          .dump = observer_.stage,
          .remarks = observer_.remarks,
          .choices = options_.choices};
}

loop::Program Compiler::lowerEntry(const Function& fn, const schedule::LowerOptions& options) const {
  requireConstants(fn);
  schedule::LowerOptions withStates = options;
  withStates.states = statesOf(fn);
  loop::Program program = timed(observer_, "lower", [&] { return schedule::lower(fn, withStates); });
  Choices unused = options.choices;
  for (const Decision& decision : program.decisions) {
    const auto given = unused.find(decision.question);
    if (given != unused.end() && given->second == decision.options[decision.taken]) unused.erase(given);
  }
  if (!unused.empty()) {
    report({{{},
             fmt::format("{} of {} choices do not fit this model, CPU and thread count, such as the {}", unused.size(),
                         options.choices.size(), unused.begin()->first)}});
  }
  if (observer_.stage) observer_.stage("loops", loop::print(program));
  return program;
}

loop::Program Compiler::lower(Module module) const {
  const schedule::LowerOptions options = lowerOptions();
  return lowerEntry(*optimisedEntry(settleExtents(std::move(module))), options);
}

std::string Compiler::emit(Module module, Stage stage) const {
  schedule::LowerOptions options = lowerOptions();
  std::string stages;
  if (stage == Stage::Te) {
    options.dump = [&](const std::string& step, const std::string& text) {
      if (observer_.stage) observer_.stage(step, text);
      stages = text;
    };
  }
  const loop::Program program = lowerEntry(*optimisedEntry(settleExtents(std::move(module))), options);
  return compilerStep([&] {
    switch (stage) {
      case Stage::Te: return stages;
      case Stage::Loops: return loop::print(program);
      case Stage::Llvm: return codegen::llvmText(program, options.target);
      default: return codegen::assemblyText(program, options.target);
    }
  });
}

std::vector<Tensor> Compiler::interpret(const Module& module, std::span<const Tensor> inputs) const {
  const std::string names[] = {"rewrite"};
  const FunctionRef fn = entry(module.rules.empty() ? module : runPasses(module, names));
  return timed(observer_, "interpret", [&] { return irc::interpret(*fn, inputs); });
}

}  // namespace irc
