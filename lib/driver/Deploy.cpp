// The ways from a module to running code: the JIT with its disk cache, open models, and built libraries.

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "DiskCache.h"
#include "LoadedModel.h"
#include "OpenModel.h"
#include "Ranges.h"
#include "SharedWeights.h"
#include "Timed.h"
#include "codegen/Target.h"
#include "codegen/library/Fleet.h"
#include "codegen/library/Library.h"
#include "irc/driver/Compiler.h"
#include "stage/DeferredConstants.h"
#include "support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;

std::string identifier(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return name.empty() || std::isdigit(name.front()) ? "model_" + name : name;
}

/// The user has not named the files beside a library, so one that irc did not write may be anything.
void requireReplaceable(const std::string& path, std::string_view ownStart) {
  ProtectedInputs::requireOther(path);
  std::error_code missing;
  if (!fs::is_regular_file(path, missing)) return;
  if (const std::string start = readFileStart(path, ownStart.size()); start.empty() || start == ownStart) return;
  throw error(SourceLoc::named(path), "the build would replace this file, which irc did not write")
      .hint("move it away, or give the library another name");
}

}  // namespace

std::optional<CacheEntry> Compiler::cacheEntry(const Module& module, const Machine& target) const {
  if (options_.cacheDir.empty() || observer_.graph || observer_.stage || observer_.remarks) return std::nullopt;
  std::string settings = fmt::format("{} {} {} {} {} {} {} {}", entry(module)->name(), options_.bfloat16, target.triple,
                                     target.cpu, target.features, target.threads, target.l1Bytes, target.l2Bytes);
  for (const Pass& pass : pipeline_) settings += " " + pass.name;
  for (const auto& [question, option] : options_.choices) settings += fmt::format("\n{}\n{}", question, option);
  std::optional<CacheEntry> found;
  if (!hasOwnPasses_ && backends_.empty()) {
    const CompilerStep scope;
    found = CacheEntry::of({options_.cacheDir, options_.cacheBytes}, module, settings);
  }
  if (!found)
    report({{{}, "the cache is not used: it cannot tell when definitions, passes or back ends in C++ change"}});
  return found;
}

CompiledModel Compiler::compileOrFetch(Module module, const std::function<void()>& beforePacking) const {
  const schedule::LowerOptions options = lowerOptions();
  codegen::requireHostRuns(options.target);
  std::optional<CacheEntry> cached = cacheEntry(module, options.target);
  FixedInputs fixedInputs(*entry(module));
  if (cached) {
    std::optional<CompiledModel> model = timed(observer_, "read-cache", [&] {
      std::optional<CompiledModel> found = cached->read();
      if (!found) return found;
      module = {};
      if (beforePacking) beforePacking();
      found->prepareWeights();
      return found;
    });
    if (model) {
      model->fixedInputs = std::move(fixedInputs);
      return std::move(*model);
    }
  }
  FunctionRef fn = optimisedEntry(std::move(module));
  Signature signature = Signature::of(*fn);
  loop::Program program = lowerEntry(*fn, options);
  fn.reset();  // The program now holds the last reference to each weight.
  std::vector<Note> notes;
  CompiledModel model = timed(observer_, "codegen", [&] {
    CompiledModel compiled = compileModel(std::move(program), std::move(signature), options.target);
    try {
      if (cached) cached->write(compiled);
    } catch (const Error& failure) {
      notes.push_back({failure.diagnostic().loc, "the model is not cached: " + failure.diagnostic().message});
    }
    if (beforePacking) beforePacking();
    compiled.prepareWeights();
    return compiled;
  });
  report(notes);
  model.fixedInputs = std::move(fixedInputs);
  return model;
}

Executable Compiler::compile(Module module) const {
  if (hasOpenInputs(*entry(module)))
    return Executable(std::make_shared<OpenModel>(*this, std::move(module), OpenModel::Origin()));
  return Executable(std::make_shared<const LoadedModel>(compileOrFetch(std::move(module))));
}

Executable Compiler::compileSource(std::unique_ptr<ModelSource> source, const LoadOptions& options) const {
  // Whether it is only the open extents that the reader objects to.
  const auto readsAtOneSize = [&] {
    const ExtentValues ranges = generousRanges(source->inputs, options.state);
    LoadOptions sized = options;
    for (const auto& [name, range] : ranges) sized.extents[name] = range.typical();
    const std::vector<TensorSpec> declared = source->inputs;
    try {
      if (!ranges.empty()) read(*source, sized);
    } catch (const Error&) {
      return false;
    }
    source->inputs = declared;
    return !ranges.empty();
  };
  std::optional<Module> module;
  try {
    module = read(*source, options);
  } catch (const NeedsFixedExtent&) {
    if (namedExtents(source->inputs).empty() && !hasOpenRank(source->inputs)) throw;
  } catch (const Error&) {
    if (!hasOpenRank(source->inputs) && !readsAtOneSize()) throw;
  }
  if (module && !hasOpenInputs(*entry(*module))) {
    const bool mayNeedValues = !options.inputs.empty() && !namedExtents(*entry(*module)).empty();
    if (!mayNeedValues) source.reset();  // The module now holds the last reference to each weight.
    try {
      return compile(std::move(*module));
    } catch (const NeedsFixedExtent&) {
      if (!mayNeedValues) throw;
    }
    LoadOptions onValues = options;
    onValues.specialisesOnValues = true;
    return compile(read(*source, onValues));
  }
  OpenModel::Origin origin{std::move(source), options};
  // The caller's inputs may be views of memory that it frees.
  for (auto& entry : origin.options.inputs) entry.second = copyOf(entry.second);
  return Executable(module ? std::make_shared<OpenModel>(*this, std::move(*module), std::move(origin))
                           : std::make_shared<OpenModel>(*this, std::move(origin)));
}

Executable Compiler::compileFile(const std::string& path, const LoadOptions& options) const {
  return compileSource(std::make_unique<ModelSource>(ModelSource::ofFile(path)), options);
}

Executable Compiler::compileText(std::string text, const LoadOptions& options) const {
  return compileSource(std::make_unique<ModelSource>(ModelSource::ofText("<text>", std::move(text))), options);
}

Executable Compiler::compileOnnx(std::string_view bytes, const LoadOptions& options) const {
  return compileSource(std::make_unique<ModelSource>(ModelSource::ofOnnx("<onnx>", bytes)), options);
}

void Compiler::build(Module module, const std::string& path, const BuildOptions& how) const {
  const fs::path file(path);
  if (file.extension() != ".so" && file.extension() != ".o") {
    throw error(SourceLoc::named(path), "the output must be NAME.so, a shared library, or NAME.o, an object file");
  }
  if (!how.name.empty() && identifier(how.name) != how.name)
    throw error({}, "the name '{}' is not a C identifier", how.name);
  FixedInputs(*entry(module)).requireNone();
  const fs::path weightsFile = fs::path(file).replace_extension(".weights");
  const fs::path headerFile = fs::path(file).replace_extension(".h");
  requireReplaceable(headerFile, codegen::kHeaderStart);
  if (how.separateWeights) requireReplaceable(weightsFile, codegen::kWeightsStart);
  const codegen::LibraryOptions library{.prefix = how.name.empty() ? identifier(file.stem()) : how.name,
                                        .weightsFile = how.separateWeights ? weightsFile.filename().string() : "",
                                        .defaultThreads = options_.threads,
                                        .soname = file.extension() == ".so" ? file.filename().string() : ""};
  const std::vector<Machine> targets = codegen::describeFleet(options_.cpu, options_.threads, options_.triple);
  const ExtentValues declared = namedExtents(Signature::of(*entry(module)).inputs);
  FunctionRef fn = optimisedEntry(settleExtents(std::move(module)));
  const Signature signature = Signature::of(*fn);
  for (const auto& [name, extent] : namedExtents(signature.inputs)) {
    if (hasRange(declared.at(name))) continue;
    report({{fn->loc(), fmt::format("'{0}' has no range, so the library takes {1}..{2}; choose with --shape {0}=1..512",
                                    name, extent.min(), extent.max())}});
  }
  std::optional<plan::DeferredConstants> sharedConstants;
  if (targets.size() > 1) sharedConstants.emplace();
  Compiler forAnyCpu = *this;
  forAnyCpu.options_.cpu.clear();
  schedule::LowerOptions options = forAnyCpu.lowerOptions();
  std::vector<codegen::LibraryVariant> variants;
  for (const Machine& target : targets) {
    options.target = target;
    variants.push_back({target, lowerEntry(*fn, options)});
  }
  fn.reset();
  const codegen::LibraryFiles files =
      timed(observer_, "codegen", [&] { return codegen::buildLibrary(std::move(variants), signature, library); });
  std::vector<OutputFile> outputs = {{path, files.code}, {headerFile, files.header}};
  if (how.separateWeights) outputs.push_back({weightsFile, files.weights});
  writeFiles(outputs);
}

}  // namespace irc
