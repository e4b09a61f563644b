// The ways from a module to running code: the JIT with its disk cache, specialisation by shape, and built libraries.

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "DiskCache.h"
#include "LoadedModel.h"
#include "Specialiser.h"
#include "irc/codegen/Library.h"
#include "irc/codegen/Target.h"
#include "irc/driver/Compiler.h"
#include "irc/driver/Timed.h"
#include "irc/support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;

std::string identifier(std::string name) {
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return name.empty() || std::isdigit(name.front()) ? "model_" + name : name;
}

/// A file that is read again later, and must then still be the same one.
class WatchedFile {
 public:
  explicit WatchedFile(const std::string& path) {
    std::error_code ignored;
    path_ = fs::absolute(path, ignored);
    written_ = fs::last_write_time(path_, ignored);
  }

  std::string unchangedPath() const {
    std::error_code ignored;
    if (fs::last_write_time(path_, ignored) == written_) return path_;
    throw error(SourceLoc::named(path_), "the file has changed or gone, but a new shape needs it")
        .hint("keep a model's files as they are while its Executable lives");
  }

 private:
  fs::path path_;
  fs::file_time_type written_;
};

}  // namespace

std::optional<CacheEntry> Compiler::cacheEntry(const Module& module, const plan::Target& target) const {
  if (options_.cacheDir.empty() || observer_.graph || observer_.stage || observer_.remarks) return std::nullopt;
  std::string settings = fmt::format("{} {} {} {} {} {} {} {}", entry(module)->name(), options_.bfloat16, target.triple,
                                     target.cpu, target.features, target.threads, target.l1Bytes, target.l2Bytes);
  for (const Pass& pass : pipeline_) settings += " " + pass.name;
  std::optional<CacheEntry> found;
  if (!hasOwnPasses_ && backends_.empty()) found = CacheEntry::of(options_.cacheDir, module, settings);
  if (!found)
    report({{{}, "the cache is not used: it cannot tell when definitions, passes or back ends in C++ change"}});
  return found;
}

CompiledModel Compiler::compileOrFetch(Module module) const {
  const schedule::LowerOptions options = lowerOptions();
  codegen::requireHostRuns(options.target);
  const std::optional<CacheEntry> cached = cacheEntry(module, options.target);
  FixedInputs fixedInputs(*entry(module));
  if (cached) {
    if (auto model = timed(observer_, "read-cache", [&] { return cached->read(); })) {
      model->fixedInputs = std::move(fixedInputs);
      return std::move(*model);
    }
  }
  FunctionRef fn = optimisedEntry(std::move(module));
  Signature signature = Signature::of(*fn);
  loop::Program program = lowerEntry(*fn, options);
  fn.reset();  // The program now holds the last reference to each weight.
  CompiledModel model = timed(observer_, "codegen",
                              [&] { return compileModel(std::move(program), std::move(signature), options.target); });
  model.fixedInputs = std::move(fixedInputs);
  try {
    if (cached) cached->write(model);
  } catch (const Error& failure) {
    report({{failure.diagnostic().loc, "the model is not cached: " + failure.diagnostic().message}});
  }
  return model;
}

Executable Compiler::compile(Module module) const {
  return Executable(std::make_shared<const LoadedModel>(compileOrFetch(std::move(module))));
}

Executable Compiler::compileOpen(const LoadOptions& options, const ModuleSource& source) const {
  std::vector<std::string> openInputs;
  LoadOptions probing = options;
  probing.openInputs = &openInputs;
  try {
    return compile(source(*this, probing));
  } catch (const Error&) {
    if (openInputs.empty()) throw;
  }
  if (options_.maxShapes < 1) throw error({}, "maxShapes is {}, but must be at least 1", options_.maxShapes);
  codegen::requireHostRuns(lowerOptions().target);

  const std::vector<WatchedFile> params(options.params.begin(), options.params.end());
  const auto compileFor = [compiler = *this, source, params](const std::map<std::string, Shape>& shapes) {
    // Inputs give their shapes only: the code must be right for the values of later calls too.
    LoadOptions specific{.shapes = shapes};
    for (const WatchedFile& file : params) specific.params.push_back(file.unchangedPath());
    return compiler.compileOrFetch(source(compiler, specific));
  };
  return Executable(std::make_shared<Specialiser>(std::move(openInputs), compileFor, options_.maxShapes));
}

Executable Compiler::compileFile(const std::string& path, const LoadOptions& options) const {
  return compileOpen(options, [path, file = WatchedFile(path)](const Compiler& compiler, const LoadOptions& how) {
    return compiler.load(how.openInputs ? path : file.unchangedPath(), how);
  });
}

Executable Compiler::compileText(std::string text, const LoadOptions& options) const {
  return compileOpen(options, [text = std::move(text)](const Compiler& compiler, const LoadOptions& how) {
    return compiler.parse(text, how);
  });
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
  const codegen::LibraryOptions library{.prefix = how.name.empty() ? identifier(file.stem()) : how.name,
                                        .weightsFile = how.separateWeights ? weightsFile.filename().string() : "",
                                        .defaultThreads = options_.threads,
                                        .shared = file.extension() == ".so"};
  const schedule::LowerOptions options = lowerOptions();
  FunctionRef fn = optimisedEntry(std::move(module));
  const Signature signature = Signature::of(*fn);
  loop::Program program = lowerEntry(*fn, options);
  fn.reset();
  const codegen::LibraryFiles files = timed(observer_, "codegen", [&] {
    return codegen::buildLibrary(std::move(program), signature, options.target, library);
  });
  writeFile(path, files.code);
  if (how.separateWeights) writeFile(weightsFile, files.weights);
  writeFile(fs::path(file).replace_extension(".h"), files.header);
}

}  // namespace irc
