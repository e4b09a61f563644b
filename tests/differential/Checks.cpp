#include "Checks.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <exception>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "Targets.h"
#include "irc/driver/Compiler.h"
#include "irc/inspect/Oracle.h"
#include "irc/interp/Interpreter.h"
#include "irc/ops/Builtins.h"
#include "irc/passes/Expand.h"
#include "irc/passes/Fuse.h"
#include "irc/text/Printer.h"
#include "irc/text/Reader.h"

namespace irc::differential {
namespace {

using inspect::Oracle;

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

/// Lives in memory that a child process shares with its parent.
struct Progress {
  char check[128];
  char message[4096];
};

class Checker {
 public:
  Checker(const Case& test, const CheckOptions& options, Progress& progress)
      : test_(test), options_(options), progress_(progress) {}

  void run() {
    try {
      checkAll();
    } catch (const std::exception& failure) {
      std::snprintf(progress_.message, sizeof progress_.message, "%s", failure.what());
    }
  }

 private:
  static const Function& mainOf(const Module& module) { return *module.find("main"); }
  static void require(const std::optional<std::string>& difference) {
    if (difference) throw std::runtime_error(*difference);
  }

  /// Whether the check is asked for. A failure from here on is this check's either way.
  bool begin(const std::string& name, bool enabled) {
    std::snprintf(progress_.check, sizeof progress_.check, "%s", name.c_str());
    return options_.only.empty() ? enabled : options_.only == name;
  }

  /// Each step is judged against its own input, so that the first one to go wrong gets the blame.
  Oracle& oracleOf(const Module& module) {
    if (judged_ != module.find("main")) oracle_.emplace(mainOf(module), test_.inputs);
    judged_ = module.find("main");
    return *oracle_;
  }

  void checkAll() {
    Module module = test_.module;
    if (begin("interpreter", true)) oracleOf(module);
    if (begin("print", options_.passes)) checkPrinting(module);
    if (begin("expand", options_.passes)) checkPass(module, expandOps(module, {}));
    if (begin("fuse alone", options_.passes)) checkPass(module, fuseOps(module, {}));
    Remarks remarks;
    Compiler compiler;
    compiler.observer().remarks = &remarks;
    for (const Pass& pass : compiler.pipeline()) {
      const bool wanted = begin(pass.name, options_.passes);
      Module next = compiler.runPasses(module, {&pass.name, 1});
      verify(next);
      // That one may move a result by a whole step, and whatever follows it by any amount.
      if (wanted && pass.name != "fake-quant-to-integer") checkPass(module, next);
      module = std::move(next);
    }
    if (begin("fuse twice", options_.passes) && printRelay(fuseOps(module, {})) != printRelay(module)) {
      require("fusing again changes the module");
    }
    if (begin("print fused", options_.passes)) checkPrinting(module);
    checkTargets(module);
  }

  void checkPass(const Module& before, const Module& after) {
    verify(after);
    if (before.find("main") != after.find("main"))
      require(oracleOf(before).judge(interpret(mainOf(after), test_.inputs)));
  }

  void checkPrinting(const Module& module) {
    static const RegistryRef kBuiltins = std::make_shared<Registry>(builtinOps());
    const std::string text = printRelay(module);
    const Module again = readRelay(std::make_shared<Source>(Source{"printed", text}), {.registry = kBuiltins});
    if (printRelay(again) != text) require("the module prints differently after reading it back");
    const std::vector<Tensor> outputs = interpret(mainOf(again), test_.inputs);
    const std::vector<Tensor>& expected = oracleOf(module).expected();
    require(oracleOf(module).judge(outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].identical(expected[i])) require(fmt::format("out{} has other bits after reading back", i));
    }
  }

  /// Small graphs then get the blocks, packs and prefetches of large ones.
  bool hasSmallCaches() const { return options_.variant % 7 < 3; }

  void checkTargets(const Module& module) {
    const size_t cpus = options_.cpus.size();
    const size_t counts = options_.threads.size();
    for (size_t cpu = 0; cpu < cpus; ++cpu) {
      for (size_t count = 0; count < counts; ++count) {
        const bool isSampled = (cpu == 0 || cpu == 1 + options_.variant / counts % (cpus - 1)) &&
                               count == (options_.variant + cpu) % counts;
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
    plan::Target target = testing::runnableTarget(cpu, threads);
    if (hasSmallCaches()) {
      target.l1Bytes = 1 << 10;
      target.l2Bytes = 8 << 10;
    }
    const Executable model = Executable::compile(mainOf(module), {.target = target});
    // The second call also shows that nothing is left over from the first.
    for (const bool atEnd : {true, false}) {
      std::vector<Tensor> inputs;
      std::vector<Tensor> outputs;
      for (const Tensor& input : test_.inputs) {
        inputs.push_back(guardedTensor(Type::of(input), atEnd));
        if (input.bytes() > 0) std::memcpy(inputs.back().data(), input.data(), input.bytes());
      }
      for (const TensorSpec& output : model.outputs()) outputs.push_back(guardedTensor(output.type, atEnd));
      model.run(inputs, outputs);
      require(oracleOf(module).judge(outputs));
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs[i].identical(test_.inputs[i])) require(fmt::format("the call wrote to input {}", i));
      }
    }
  }

  const Case& test_;
  const CheckOptions& options_;
  Progress& progress_;
  FunctionRef judged_;
  std::optional<Oracle> oracle_;
};

/// How the child ended, unless it was by returning.
std::string runInChild(Checker& checker, int timeoutSeconds) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    alarm(timeoutSeconds);
    checker.run();
    _exit(0);
  }
  int status = 0;
  if (waitpid(child, &status, 0) < 0) throw std::system_error(errno, std::generic_category(), "waitpid");
  if (WIFEXITED(status)) return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
  return WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status));
}

}  // namespace

std::optional<Failure> check(const Case& test, const CheckOptions& options) {
  const std::shared_ptr<void> page = mapPages(sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED);
  Progress& progress = *static_cast<Progress*>(page.get());
  Checker checker(test, options, progress);
  std::string message;
  if (options.isolated) {
    message = runInChild(checker, options.timeoutSeconds);
  } else {
    checker.run();
  }
  message += progress.message;
  if (message.empty()) return std::nullopt;
  return Failure{progress.check, std::move(message)};
}

}  // namespace irc::differential
