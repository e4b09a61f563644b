#include "Checks.h"

#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "Dice.h"
#include "Targets.h"
#include "inspect/Course.h"
#include "inspect/Graphs.h"
#include "inspect/Oracle.h"
#include "ir/SetExtents.h"
#include "irc/driver/Compiler.h"
#include "irc/inspect/Verify.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/text/Printer.h"
#include "passes/Expand.h"
#include "passes/Fuse.h"
#include "schedule/RunSteps.h"
#include "text/Reader.h"

namespace irc::differential {
namespace {

using inspect::Oracle;
using inspect::Tensors;

std::shared_ptr<void> mapPages(size_t bytes, int protection, int sharing) {
  void* pages = mmap(nullptr, bytes, protection, sharing | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {pages, [bytes](void* start) { munmap(start, bytes); }};
}

/// A tensor full of junk that touches a page which may not be touched, at its end or at its start.
Tensor guardedTensor(const Type& type, bool atEnd) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t bytes = type.size() * byteSize(type.dtype());
  const size_t usable = (bytes + page - 1) / page * page;
  std::shared_ptr<void> pages = mapPages(usable + 2 * page, PROT_NONE, MAP_PRIVATE);
  char* start = static_cast<char*>(pages.get()) + page;
  if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) throw std::system_error(errno, std::generic_category());
  std::memset(start, 0x5B, usable);
  return Tensor::view(type.dtype(), type.shape(), atEnd ? start + usable - bytes : start, std::move(pages));
}

Tensors guardedCopies(const Tensors& tensors, bool atEnd) {
  Tensors copies;
  for (const Tensor& tensor : tensors) {
    copies.push_back(guardedTensor(Type::of(tensor), atEnd));
    if (tensor.bytes() > 0) std::memcpy(copies.back().data(), tensor.data(), tensor.bytes());
  }
  return copies;
}

Tensors withNans(Tensors tensors) {
  for (Tensor& tensor : tensors) {
    if (isFloat(tensor.dtype()))
      tensor = Tensor::fromReals(tensor.dtype(), tensor.shape(), std::vector(tensor.size(), std::nan("")));
  }
  return tensors;
}

bool breaksRequirement(const Function& fn, const Tensors& inputs) {
  const ExtentValues extents = inspect::extentsOfInputs(fn, inputs);
  bool breaks = false;
  inspect::forEachNode(fn, [&](const Node& node) {
    for (const Requirement& each : node.requirements) breaks = breaks || each.condition.with(extents).neverHolds();
  });
  return breaks;
}

/// Whether these sizes break a requirement of the graph. Any other error of the interpreter is a fault.
bool isRefused(const Function& fn, const Tensors& inputs) {
  const FunctionRef primitives = primitiveForm(fn);
  if (breaksRequirement(fn, inputs) || breaksRequirement(*primitives, inputs)) return true;
  if (extentsSetIn(fn).empty()) return false;
  try {
    interpret(*primitives, inputs);
    return false;
  } catch (const Error& failure) {
    bool isRequired = false;
    inspect::forEachNode(*primitives, [&](const Node& node) {
      for (const Requirement& each : node.requirements) isRequired |= each.message == failure.diagnostic().message;
    });
    if (!isRequired) throw;
    return true;
  }
}

/// Runs it where it may fail, but must not crash.
void runRegardless(const Executable& model, const Tensors& inputs) {
  try {
    model.run(inputs);
  } catch (const Error&) {
    return;
  }
}

/// Lives in memory that a child process shares with its parent.
struct Progress {
  uint64_t seed;
  char check[128];
  size_t call;
  char sizes[128];
  char message[4096];
};

const Function& mainOf(const Module& module) { return *module.find("main"); }

void require(const std::optional<std::string>& difference) {
  if (difference) throw std::runtime_error(*difference);
}

void require(const std::optional<inspect::Fault>& fault) {
  if (fault) throw std::runtime_error(fault->diagnostic.message);
}

const Compiler& defaultCompiler() {
  static const Compiler kCompiler({.threads = 1});
  return kCompiler;
}

Module read(const std::string& text) {
  return readRelay(std::make_shared<Source>(Source{"printed", text}), {.registry = defaultCompiler().registry()});
}

/// A dump leaves out the data of large constants, so that is made up.
void checkStagesReadBack(const std::string& step, const std::string& text) {
  constexpr std::string_view kLeftOut = "= ...;";
  std::string whole = text;
  for (size_t at = 0; (at = whole.find(kLeftOut, at)) != std::string::npos;)
    whole.replace(at, kLeftOut.size(), "= random(0);");
  if (schedule::runSteps(std::make_shared<Source>(Source{"after " + step, whole}), {}, {}) != text)
    throw std::runtime_error(fmt::format("the stages after {} print differently after reading them back", step));
}

/// Throws what is wrong with one case.
class Checker {
 public:
  Checker(Case test, const CheckOptions& options, Progress& progress)
      : test_(std::move(test)), options_(options), progress_(progress) {}

  void run() {
    Module module = test_.module;
    const bool interprets = begin("interpreter", true);
    isOpen_ = !namedExtents(test_.main()).empty();
    calls_ = callsOf(test_);
    for (size_t i = 0; i < calls_.size(); ++i)
      (isOpen_ && isRefused(test_.main(), calls_[i]) ? refused_ : accepted_).push_back(i);
    if (interprets) {
      // This also holds the open type rules to the fixed ones.
      forEachCall(true, [&] {
        require(oracleOf(module).judge(isOpen_ ? interpret(test_.main(), inputs()) : oracleOf(module).expected()));
      });
    }
    if (begin("print", options_.passes)) checkPrinting(module);
    if (begin("expand", options_.passes)) checkPass(module, expandOps(module, {}));
    if (begin("fuse alone", options_.passes)) checkPass(module, fuseOps(module, {}));
    if (begin("verifier", options_.verifier)) {
      forEachCall(false,
                  [&] { require(inspect::verifyModel(defaultCompiler(), read(printRelay(module)), inputs()).fault); });
    }
    Remarks remarks;
    Compiler compiler = defaultCompiler();
    compiler.observer().remarks = &remarks;
    for (const Pass& pass : compiler.pipeline()) {
      const bool wanted = begin(pass.name, options_.passes);
      Module next = compiler.runPasses(module, {&pass.name, 1});
      verify(next);
      if (wanted && next.find("main") != module.find("main")) {
        if (pass.name == "raise" || pass.name == "fake-quant-to-integer") {
          checkValueByValue(module, pass);
        } else {
          checkPass(module, next);
        }
      }
      module = std::move(next);
    }
    if (begin("fuse twice", options_.passes) && printRelay(fuseOps(module, {})) != printRelay(module)) {
      throw std::runtime_error("fusing again changes the module");
    }
    if (begin("print fused", options_.passes)) checkPrinting(module);
    checkTargets(module);
  }

 private:
  /// Whether the check is asked for. A failure from here on is this check's either way.
  bool begin(const std::string& name, bool enabled) {
    std::snprintf(progress_.check, sizeof progress_.check, "%s", name.c_str());
    return options_.only.empty() ? enabled : options_.only == name;
  }

  const Tensors& inputs() const { return calls_[progress_.call]; }

  /// Makes each call the current one, or else the first and one other. A failure says which.
  void forEachCall(bool all, const std::function<void()>& work) {
    for (size_t i = 0; i < accepted_.size(); ++i) {
      if (!all && i != 0 && i != 1 + progress_.seed / 8 % (accepted_.size() - 1)) continue;
      progress_.call = accepted_[i];
      std::string sizes;
      for (const auto& [name, value] : inspect::extentsOfInputs(test_.main(), inputs()))
        sizes += fmt::format("{}{}={}", sizes.empty() ? "at " : ", ", name, value);
      std::snprintf(progress_.sizes, sizeof progress_.sizes, "%s", sizes.empty() ? "" : (sizes + ": ").c_str());
      work();
    }
    progress_.call = 0;
    progress_.sizes[0] = '\0';
  }

  Oracle& oracleOf(const Module& module) {
    const FunctionRef fn = module.find("main");
    return oracles_.try_emplace({fn, progress_.call}, *fn, inputs(), inspect::Latitude{}, interpreter_).first->second;
  }

  /// Each step is judged against its own input, so that the first one to go wrong gets the blame.
  void checkPass(const Module& before, const Module& after) {
    verify(after);
    forEachCall(false, [&] {
      // A scale that is folded into whole weights makes an exact sum inexact.
      Oracle oracle = oracleOf(before);
      oracle.allowRoundingOf(mainOf(after), inputs());
      require(oracle.judge(oracleOf(after).expected()));
    });
  }

  /// For a pass that may move a quantizer's result, and so whatever follows it by any amount. Values are paired by
  /// their places in the source, which they get by being printed.
  void checkValueByValue(const Module& before, const Pass& pass) {
    Compiler alone = defaultCompiler();
    for (const Pass& other : defaultCompiler().pipeline()) {
      if (other.name != pass.name) alone.removePass(other.name);
    }
    forEachCall(false, [&] { require(inspect::verifyPasses(alone, read(printRelay(before)), inputs())); });
  }

  void checkPrinting(const Module& module) {
    const std::string text = printRelay(module);
    const Module again = read(text);
    if (printRelay(again) != text) throw std::runtime_error("the module prints differently after reading it back");
    forEachCall(false, [&] {
      const Tensors outputs = interpret(mainOf(again), inputs());
      Oracle& oracle = oracleOf(module);
      require(oracle.judge(outputs));
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].identical(oracle.expected()[i])) continue;
        throw std::runtime_error(fmt::format("out{} has other bits after reading back", i));
      }
    });
  }

  /// Small graphs then get the blocks, packs and prefetches of large ones.
  bool hasSmallCaches() const { return progress_.seed % 7 < 3; }

  bool takesOtherOptions() const { return progress_.seed % 5 < 2; }

  void checkTargets(const Module& module) {
    const size_t cpus = options_.cpus.size();
    const size_t counts = options_.threads.size();
    for (size_t cpu = 0; cpu < cpus; ++cpu) {
      for (size_t count = 0; count < counts; ++count) {
        const bool isSampled =
            (cpu == 0 || cpu == 1 + progress_.seed / counts % (cpus - 1)) && count == (progress_.seed + cpu) % counts;
        const std::string name =
            fmt::format("compiled{} --cpu {} --threads {}", hasSmallCaches() ? " for small caches" : "",
                        options_.cpus[cpu], options_.threads[count]);
        if (begin(name, options_.compiled && (isSampled || options_.everyTarget))) {
          checkCompiled(module, options_.cpus[cpu], options_.threads[count]);
        }
      }
    }
  }

  void checkCompiled(const Module& module, const std::string& cpu, int threads) {
    Machine target = testing::runnableTarget(cpu, threads);
    if (hasSmallCaches()) {
      target.l1Bytes = 1 << 10;
      target.l2Bytes = 8 << 10;
    }
    schedule::LowerOptions options{.target = target};
    // Every option that `irc tune` can pick must be right too. An option raises new questions, so this asks twice.
    Dice dice(progress_.seed);
    for (int round = 0; round < 2 && takesOtherOptions(); ++round) {
      for (const Decision& decision : schedule::lower(mainOf(module), options).decisions)
        options.choices.try_emplace(decision.question, dice.oneOf(decision.options));
    }
    options.dump = checkStagesReadBack;
    // This compiles once, and throws `OpenExtent` where a `Compiler` would specialise.
    const Executable model = Executable::compile(mainOf(module), options);
    const Tensors nans = withNans(test_.inputs);
    forEachCall(true, [&] {
      // The second call also shows that nothing is left over from the first.
      for (const bool atEnd : {true, false}) {
        if (isOpen_ && atEnd) runRegardless(model, nans);  // Leaves NaN in the workspace.
        checkCall(model, oracleOf(module), atEnd);
      }
    });
    for (const size_t call : refused_) runRegardless(model, guardedCopies(calls_[call], true));
  }

  void checkCall(const Executable& model, Oracle& oracle, bool atEnd) const {
    const Tensors guarded = guardedCopies(inputs(), atEnd);
    Tensors outputs;
    for (const Tensor& expected : oracle.expected()) outputs.push_back(guardedTensor(Type::of(expected), atEnd));
    model.run(guarded, outputs);
    require(oracle.judge(outputs));
    for (size_t i = 0; i < guarded.size(); ++i) {
      if (!guarded[i].identical(inputs()[i])) throw std::runtime_error(fmt::format("the call wrote to input {}", i));
    }
  }

  Case test_;
  const CheckOptions& options_;
  Progress& progress_;
  std::shared_ptr<inspect::CachingInterpreter> interpreter_ = std::make_shared<inspect::CachingInterpreter>();
  bool isOpen_ = false;
  std::vector<Tensors> calls_;
  /// The positions of those that the graph takes, and of those that break one of its requirements.
  std::vector<size_t> accepted_;
  std::vector<size_t> refused_;
  std::map<std::pair<FunctionRef, size_t>, Oracle> oracles_;
};

/// CPU time does not depend on the machine's load. A deadlock takes none, so the clock has a limit too.
void limitTime(int seconds) {
  constexpr int kLongestWait = 120;
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
  alarm(seconds + kLongestWait);
}

/// How the child ended, unless it was by returning.
std::string runInChild(const std::function<void()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    work();
    _exit(0);
  }
  int status = 0;
  if (waitpid(child, &status, 0) < 0) throw std::system_error(errno, std::generic_category(), "waitpid");
  if (WIFEXITED(status)) return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
  return WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status));
}

std::optional<Failure> checkEach(uint64_t first, uint64_t count, const std::function<Case(uint64_t)>& caseOf,
                                 const CheckOptions& options) {
  const std::shared_ptr<void> page = mapPages(sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED);
  Progress& progress = *static_cast<Progress*>(page.get());
  const auto work = [&] {
    try {
      for (progress.seed = first; progress.seed - first < count; ++progress.seed) {
        if (options.isolated) limitTime(options.timeoutSeconds);
        std::snprintf(progress.check, sizeof progress.check, "%s", kGenerating);
        Checker(caseOf(progress.seed), options, progress).run();
      }
    } catch (const std::exception& failure) {
      std::snprintf(progress.message, sizeof progress.message, "%s", failure.what());
    }
  };
  std::string message;
  if (options.isolated) {
    message = runInChild(work);
  } else {
    work();
  }
  message += progress.message;
  if (message.empty()) return std::nullopt;
  return Failure{progress.seed, progress.check, progress.sizes + message, progress.call};
}

}  // namespace

std::optional<Failure> check(const Case& test, uint64_t seed, const CheckOptions& options) {
  return checkEach(seed, 1, [&](uint64_t) { return test; }, options);
}

std::optional<Failure> checkSeeds(uint64_t first, uint64_t count, const CheckOptions& options) {
  return checkEach(first, count, [&](uint64_t seed) { return options.caseOf(seed); }, options);
}

}  // namespace irc::differential
