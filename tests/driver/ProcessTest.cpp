// What the program around irc may do: fork, and change the floating-point mode.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <future>
#include <thread>
#include <vector>

#include "irc/irc.h"

namespace irc {
namespace {

constexpr const char* kOpenModel = "def @main(%x: Tensor[(?), float32]) { %x + 1f }";

bool addsOne(const Executable& model, int64_t size) {
  return model.run(std::vector{Tensor(DType::F32, {size})}).at(0).real(size - 1) == 1;
}

/// The wait status of a child that runs `model` on a new shape. One that hangs is ended by SIGALRM.
int statusOfChild(const Executable& model, int64_t size) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(addsOne(model, size) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Fork, ChildCompilesWhileTheParentIsHalfwayThroughAShape) {
  std::promise<void> halfway;
  std::promise<void> forked;
  bool isFirst = true;
  Compiler compiler;
  compiler.observer().start = [&](const std::string& step) {
    if (step != "lower" || !std::exchange(isFirst, false)) return;
    halfway.set_value();
    forked.get_future().wait();
  };
  const Executable model = compiler.compileText(kOpenModel);
  const std::jthread compiling([&] { EXPECT_TRUE(addsOne(model, 3)); });
  halfway.get_future().wait();
  EXPECT_EQ(statusOfChild(model, 5), 0);
  forked.set_value();
}

TEST(Fork, ChildCompilesWhateverTheOtherThreadsWereDoing) {
  Compiler compiler({.maxShapes = 1});
  compiler.insertPass({"needs-the-size", [](const Module& module, const PassContext&) {
                         module.entry()->resultType().size();
                         return module;
                       }});
  const Executable model = compiler.compileText(kOpenModel);
  std::atomic<bool> done = false;
  const std::jthread shapes([&] {
    for (int64_t size = 1; !done; ++size) EXPECT_TRUE(addsOne(model, size));
  });
  const std::jthread models([&] {
    while (!done) EXPECT_TRUE(addsOne(Compiler().compileText(kOpenModel), 2));
  });
  for (int round = 0; round < 20; ++round) EXPECT_EQ(statusOfChild(model, 10'000), 0);
  done = true;
}

TEST(Fork, APassMayFork) {
  const Executable other = Compiler().compileText(kOpenModel);
  Compiler compiler;
  compiler.insertPass({"forks", [&](const Module& module, const PassContext&) {
                         EXPECT_EQ(statusOfChild(other, 2), 0);
                         return module;
                       }});
  EXPECT_TRUE(addsOne(compiler.compileText(kOpenModel), 4));
}

TEST(FloatMode, ChangesNeitherReadingNorFoldingNorKernels) {
  const std::vector<Tensor> inputs = {randomTensor(DType::F32, {1 << 16}, 0)};
  const auto results = [&] {
    const Compiler compiler({.threads = 2});
    const Module module = compiler.parse("def @main(%x: Tensor[(65536), float32]) { %x * (0.7f / 3f) + 0.1f }");
    return std::pair(compiler.compile(module).run(inputs).at(0), compiler.interpret(module, inputs).at(0));
  };
  std::fesetround(FE_DOWNWARD);
  const auto [compiled, interpreted] = results();
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  std::fesetround(FE_TONEAREST);
  const auto usual = results();
  EXPECT_TRUE(compiled.identical(usual.first));
  EXPECT_TRUE(interpreted.identical(usual.second));
}

}  // namespace
}  // namespace irc
