#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "irc/driver/Executable.h"
#include "irc/ir/Op.h"
#include "irc/passes/Pass.h"

namespace irc {

class CacheEntry;
struct CompiledModel;
struct ModelSource;

struct Options {
  /// The function to compile. By default `main`, else the only function that nothing calls.
  std::string entry;
  /// An LLVM CPU name; by default this machine's. For `build`, also "all", or several names with commas.
  std::string cpu;
  /// By default one per CPU that this process may use.
  int threads = 0;
  /// Lets contractions round their operands to bfloat16, where the CPU has dot products for it.
  bool bfloat16 = false;
  /// Another architecture to build or emit for: "aarch64-linux-gnu" or "x86_64-linux-gnu".
  std::string triple;
  /// A folder in which `compile` keeps its results, and finds them again. By default there is no cache.
  std::string cacheDir;
  /// How many variants an open `Executable` keeps, if its model has to be compiled for each value of an extent.
  int maxShapes = 16;
  /// Overrules the cost model, as `tune` advises.
  Choices choices = {};
  /// The most that the files in `cacheDir` may take. Those that were used longest ago make room.
  int64_t cacheBytes = int64_t{2} << 30;
};

struct BuildOptions {
  /// What the names in the C header start with. By default the file's name, made a C identifier.
  std::string name;
  /// Puts the weights into NAME.weights instead of the code.
  bool separateWeights = false;
};

struct LoadOptions {
  /// `.npz`, `.safetensors` or `.params` files. The entry's parameters that they name become constants.
  std::vector<std::string> params;
  /// Shapes by parameter name, for named and unknown extents.
  std::map<std::string, Shape> shapes;
  /// The inputs that the model will run on, if known. They give shapes and missing types, and stay parameters.
  NamedTensors inputs;
  /// What named extents stand for: a number, or a range as `Extent::named("length", 1, 512)`. A name with a range stays
  /// open whatever `inputs` hold, and so does one that nothing decides.
  ExtentValues extents = {};
  /// State: for some inputs, the output that a `Session` feeds into each. A `*` in both names stands for the same text,
  /// as in `{"past*", "present*"}`. These inputs take no shape from `inputs`.
  std::map<std::string, std::string> state = {};
  /// Lets the values of `inputs` decide the sizes that depend on data. The module then holds for no other values.
  bool specialisesOnValues = false;
  /// More tensors like those of `params`, in memory. They are shared with the module, so they must not change.
  NamedTensors constants = {};
};

/// A part of the model needs a number where it has an open extent. `Compiler::compile` and its kin do not throw this:
/// they compile for each value.
class NeedsFixedExtent : public Error {
 public:
  explicit NeedsFixedExtent(const OpenExtent& cause);

  const OpenExtent& cause() const { return cause_; }

 private:
  OpenExtent cause_;
};

/// Ways to watch a compiler at work. Each may be empty.
struct Observer {
  /// Gets what is worth hearing but is no error, such as a shadowed built-in operator.
  std::function<void(const Note&)> note;
  /// Gets the module before the first graph pass, as "read", and after each.
  std::function<void(const std::string& pass, const Module&)> graph;
  /// Gets the printed tensor expressions after each planning step that changed them, then the loops, as "loops".
  std::function<void(const std::string& step, const std::string& text)> stage;
  /// Gets the name of each step that `time` will hear of, as it starts.
  std::function<void(const std::string& step)> start;
  /// Gets the time of reading, of each pass, of lowering and of generating code.
  std::function<void(const std::string& step, double milliseconds)> time;
  /// Collects each decision, and the reason for each refusal.
  Remarks* remarks = nullptr;
  /// Is called many times a second while the compiler works. What it throws ends that work, and reaches the caller.
  std::function<void()> poll;
};

/// Turns a function with `Codegen="name"` into code. Returning an empty kernel leaves the function to irc.
using Backend = std::function<ExternalKernel(const Function& region)>;

struct Tuning {
  Choices choices;
  /// How many options were timed, and the median time of a call without the choices and with them.
  int optionsTried = 0;
  double microsecondsBefore = 0;
  double microsecondsAfter = 0;
};

enum class Stage : uint8_t { Te, Loops, Llvm, Asm };

/// Reads models and compiles them. Set it up first; its const members may then be called from several threads at once,
/// as far as its passes and observer allow. Bad input throws `Error`.
class Compiler {
 public:
  /// Starts with the built-in operators and the default pipeline.
  explicit Compiler(Options options = {});

  const Options& options() const { return options_; }
  Observer& observer() { return observer_; }
  const Observer& observer() const { return observer_; }
  /// The operators known so far, for a `Builder`.
  const RegistryRef& registry() const { return registry_; }

  /// Operators and rules hold for the modules that are loaded or made afterwards.
  OpRef addOp(OpDef def);
  void addRule(std::shared_ptr<const Rule> rule);
  /// Adds the `op`, `pattern` and `rewrite` definitions of a text file.
  void addLibrary(const std::string& path);
  /// The same for text in memory, which diagnostics call `name`.
  void addLibraryText(std::string text, std::string name = "<text>");
  /// Starts again from the operators and rules of `other`, as defaults: a later text may define their names anew.
  void useDefinitionsOf(const Compiler& other);
  void addBackend(const std::string& name, Backend backend);
  /// Runs the `IRC_PLUGIN` function of a shared library, which then stays loaded.
  void addPlugin(const std::string& path);

  /// The graph passes that `compile` runs, in order.
  const std::vector<Pass>& pipeline() const { return pipeline_; }
  /// Puts `pass` into the pipeline, before the pass of that name or else first. What it returns is verified.
  void insertPass(Pass pass, std::string_view before = {});
  /// Adds a pass that runs only when `runPasses` names it.
  void addPass(Pass pass);
  void removePass(std::string_view name);

  /// Reads Relay text, or an ONNX model if `path` ends in `.onnx`.
  Module load(const std::string& path, const LoadOptions& options = {}) const;
  /// Reads Relay text from memory. Diagnostics call it `name`.
  Module parse(std::string text, const LoadOptions& options = {}, std::string name = "<text>") const;
  /// Reads a serialised ONNX model from memory. Any external data lies beside the path `name`.
  Module parseOnnx(std::string_view bytes, const LoadOptions& options = {}, std::string name = "<onnx>") const;
  /// `module` with the parameters, shapes, extents and state of `options`, as `load` would have applied them.
  Module bind(Module module, const LoadOptions& options) const;
  /// A module of a function that a `Builder` made, the global functions that it calls, and this compiler's rules.
  Module moduleOf(const FunctionRef& fn) const;
  FunctionRef entry(const Module& module) const { return module.entry(options_.entry); }

  /// Runs the named passes in the order given; "default" stands for the whole pipeline.
  Module runPasses(Module module, std::span<const std::string> names) const;
  /// Runs the pipeline.
  Module optimise(Module module) const;
  /// `module` with the ranges and typical values that `lower`, `emit` and `build` compile it for. A named extent of the
  /// inputs that has no range gets one, and what the model requires of those extents narrows or unifies them.
  Module settleExtents(Module module) const;
  /// Runs the pipeline and generates native code for the entry. Pass the module with `std::move`, and each weight is
  /// released once it is packed. If an input's extent is open, so is the result, which keeps a copy of this compiler.
  /// Unless each such extent has a range, it compiles on its first call and keeps the module.
  Executable compile(Module module) const;
  /// Loads and compiles. An open result keeps a copy of the model's files, so it also takes calls that the open module
  /// does not hold for, such as one in which an open extent broadcasts as 1.
  Executable compileFile(const std::string& path, const LoadOptions& options = {}) const;
  /// The same for Relay text in memory.
  Executable compileText(std::string text, const LoadOptions& options = {}) const;
  /// The same for a serialised ONNX model in memory.
  Executable compileOnnx(std::string_view bytes, const LoadOptions& options = {}) const;
  /// Writes the entry as `path`, a shared library (NAME.so) or an object file (NAME.o), with the C header NAME.h.
  /// It replaces no header or weights file that irc did not write.
  void build(Module module, const std::string& path, const BuildOptions& how = {}) const;
  /// Times the best few options of each choice in the schedule, on `inputs` and on this machine. Gives those that beat
  /// the cost model's, for `Options::choices`; none unless the whole model gains.
  Tuning tune(Module module, std::span<const Tensor> inputs) const;
  /// The target, back ends and observer, for lowering a function without running a pass.
  schedule::LowerOptions lowerOptions() const;
  /// Runs the pipeline and lowers the entry to loops.
  loop::Program lower(Module module) const;
  /// The entry, as text, at a stage of `compile`. The CPU need not be one that this machine can run.
  std::string emit(Module module, Stage stage) const;
  /// Runs the entry with the reference interpreter, after the module's rewrites but no other pass.
  std::vector<Tensor> interpret(const Module& module, std::span<const Tensor> inputs) const;

 private:
  friend class OpenModel;

  Executable compileSource(std::unique_ptr<ModelSource> source, const LoadOptions& options) const;
  Module read(ModelSource& source, const LoadOptions& options) const;
  void addDefinitions(const std::shared_ptr<const Source>& source);
  const Pass& findPass(std::string_view name) const;
  Pass checked(Pass pass) const;
  FunctionRef optimisedEntry(Module module) const;
  loop::Program lowerEntry(const Function& fn, const schedule::LowerOptions& options) const;
  std::optional<CacheEntry> cacheEntry(const Module& module, const Machine& target) const;
  /// `beforePacking` is the caller's last chance to let go of the weights.
  CompiledModel compileOrFetch(Module module, const std::function<void()>& beforePacking = {}) const;
  void report(const std::vector<Note>& notes) const;

  Options options_;
  Observer observer_;
  RegistryRef registry_;
  std::vector<std::shared_ptr<const Rule>> rules_;
  std::vector<Pass> pipeline_;
  std::vector<Pass> optionalPasses_;
  bool hasOwnPasses_ = false;
  std::map<std::string, Backend> backends_;
};

}  // namespace irc
