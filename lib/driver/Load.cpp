#include <dlfcn.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "GivenExtents.h"
#include "ModelSource.h"
#include "Params.h"
#include "State.h"
#include "Timed.h"
#include "irc/driver/Compiler.h"
#include "irc/driver/Plugin.h"
#include "irc/ir/Builder.h"
#include "onnx/Importer.h"
#include "support/Files.h"
#include "text/Reader.h"

namespace irc {
namespace {

void addGlobalCallees(const Function& fn, std::unordered_set<const Function*>& seen,
                      std::vector<FunctionRef>& globals) {
  for (const Node& node : fn.nodes()) {
    if (!node.callee || !seen.insert(node.callee.get()).second) continue;
    addGlobalCallees(*node.callee, seen, globals);
    if (!node.callee->name().empty()) globals.push_back(node.callee);
  }
}

/// Names a tuple's tensors as a `Signature` does, but keeps the empty tuple, which stands for an open rank.
void appendTensors(const TensorSpec& param, std::vector<TensorSpec>& tensors) {
  const std::vector<Type>& fields = param.type.fields();
  if (fields.empty()) tensors.push_back(param);
  for (size_t i = 0; i < fields.size(); ++i) appendTensors({fmt::format("{}.{}", param.name, i), fields[i]}, tensors);
}

Module readModule(ModelSource& source, const ReadOptions& options) {
  if (source.isOnnx) return readOnnx(source.path, options, source.files);
  if (!source.text && hasExtension(source.path, ".pt2")) {
    throw error({}, "this is a program that PyTorch has exported, and only PyTorch can open it")
        .hint("in Python, with the package irc-compiler: irc_compiler.compile(torch.export.load(PATH))");
  }
  if (!source.text) source.text = readSource(source.path);
  return readRelay(source.text, options);
}

}  // namespace

void Compiler::report(const std::vector<Note>& notes) const {
  if (observer_.note) std::for_each(notes.begin(), notes.end(), observer_.note);
}

OpRef Compiler::addOp(OpDef def) {
  // Modules keep the registry that they were made with, so it is copied, not changed.
  auto grown = std::make_shared<Registry>(*registry_);
  const std::span<const OpRef> earlier = registry_->find(def.name);
  if (!def.builtin && !earlier.empty() && earlier.front()->builtin) {
    report({{def.loc, fmt::format("this definition of {} shadows the built-in operator", def.name)}});
  }
  OpRef op = grown->add(std::move(def));
  registry_ = std::move(grown);
  return op;
}

void Compiler::addRule(std::shared_ptr<const Rule> rule) { rules_.push_back(std::move(rule)); }

void Compiler::addLibrary(const std::string& path) { addDefinitions(readSource(path)); }

void Compiler::addLibraryText(std::string text, std::string name) {
  addDefinitions(std::make_shared<const Source>(Source{std::move(name), std::move(text)}));
}

void Compiler::useDefinitionsOf(const Compiler& other) {
  auto defaults = std::make_shared<Registry>(*other.registry_);
  defaults->markAsDefaults();
  registry_ = std::move(defaults);
  rules_ = other.rules_;
}

void Compiler::addDefinitions(const std::shared_ptr<const Source>& source) {
  std::vector<Note> notes;
  const Module library = [&] {
    const CompilerStep scope;
    return readRelay(source, {.registry = registry_, .notes = &notes});
  }();
  report(notes);
  if (!library.functions.empty()) {
    const Function& fn = *library.functions.front();
    report({{fn.loc(), "only a library's `op`, `pattern` and `rewrite` definitions are used, not its functions"}});
  }
  registry_ = library.registry;
  rules_.insert(rules_.end(), library.rules.begin(), library.rules.end());
}

void Compiler::addPlugin(const std::string& path) {
  const SourceLoc loc = SourceLoc::named(path);
  // Without a slash, dlopen would search the system's folders. It is never closed: graphs point into its code.
  void* library = dlopen((path.find('/') == std::string::npos ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw error(loc, "cannot load the plug-in: {}", dlerror());
  const auto version = reinterpret_cast<const char* (*)()>(dlsym(library, "ircPluginVersion"));
  const auto start = reinterpret_cast<void (*)(Compiler&)>(dlsym(library, "ircRegisterPlugin"));
  if (!version || !start) {
    throw error(loc, "this library is not a plug-in").hint("define its entry with IRC_PLUGIN(compiler) { ... }");
  }
  if (std::string_view(version()) != IRC_VERSION) {
    throw error(loc, "the plug-in was built for irc {}, but this is {}", version(), IRC_VERSION).hint("build it again");
  }
  try {
    start(*this);
  } catch (const Error& failure) {
    Diagnostic diagnostic = failure.diagnostic();
    if (!diagnostic.loc) diagnostic.loc = loc;
    throw Error(std::move(diagnostic));
  }
}

Module Compiler::read(ModelSource& source, const LoadOptions& options) const {
  std::vector<Note> notes;
  try {
    Module module = timed(observer_, "read", [&] {
      const ParamFiles params(options, source.files);
      ReadOptions how{.registry = registry_,
                      .shapes = options.shapes,
                      .extents = options.extents,
                      .inputs = options.inputs,
                      .notes = &notes};
      std::erase_if(how.inputs, [&](const auto& entry) { return namesInput(options.state, entry.first); });
      params.offerTo(how.inputs);
      NamedTensors bound;
      params.offerTo(bound);
      for (const auto& entry : options.specialisesOnValues ? how.inputs : bound) how.fixedInputs.insert(entry.first);
      bool hasEntry = false;
      how.declared = [&](const std::string& function, const std::vector<TensorSpec>& declared) {
        if (hasEntry) return;
        hasEntry = function == options_.entry || "@" + function == options_.entry ||
                   (options_.entry.empty() && function == "main");
        source.inputs.clear();
        for (const TensorSpec& param : declared) {
          if (!bound.contains(param.name)) appendTensors(param, source.inputs);
        }
      };
      Module parsed = readModule(source, how);
      parsed.rules.insert(parsed.rules.begin(), rules_.begin(), rules_.end());
      if (!options_.entry.empty()) entry(parsed);
      if (!params.empty()) parsed = params.bind(parsed, entry(parsed), notes);
      return options.state.empty() ? parsed : withState(parsed, entry(parsed), options.state);
    });
    report(notes);
    return module;
  } catch (const NeedsFixedExtent&) {
    throw;
  } catch (const Error& failure) {
    Diagnostic diagnostic = failure.diagnostic();
    if (!diagnostic.loc) diagnostic.loc = SourceLoc::named(source.path);
    diagnostic.notes.insert(diagnostic.notes.end(), notes.begin(), notes.end());
    throw Error(std::move(diagnostic));
  }
}

Module Compiler::load(const std::string& path, const LoadOptions& options) const {
  ModelSource source = ModelSource::ofFile(path);
  return read(source, options);
}

Module Compiler::parse(std::string text, const LoadOptions& options, std::string name) const {
  ModelSource source = ModelSource::ofText(std::move(name), std::move(text));
  return read(source, options);
}

Module Compiler::parseOnnx(std::string_view bytes, const LoadOptions& options, std::string name) const {
  ModelSource source = ModelSource::ofOnnx(std::move(name), bytes);
  return read(source, options);
}

Module Compiler::bind(Module module, const LoadOptions& options) const {
  return compilerStep([&] {
    FileSnapshot files;
    const ParamFiles params(options, files);
    NamedTensors known = options.inputs;
    params.offerTo(known);
    const ExtentValues values = givenExtents(*entry(module), options, known);
    if (!values.empty()) module = bindExtents(module, values);
    std::vector<Note> notes;
    if (!params.empty()) module = params.bind(module, entry(module), notes);
    report(notes);
    return options.state.empty() ? module : withState(module, entry(module), options.state);
  });
}

Module Compiler::moduleOf(const FunctionRef& fn) const {
  if (fn->name().empty()) throw error(fn->loc(), "a module's function needs a name").hint("give its Builder one");
  Module module{fn->registry(), {}, rules_};
  std::unordered_set<const Function*> seen;
  addGlobalCallees(*fn, seen, module.functions);
  module.functions.push_back(fn);
  return module;
}

}  // namespace irc
