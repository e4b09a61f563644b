#include "runtime/Pool.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

namespace irc::runtime {
namespace {

void countTasks(void* const* buffers, int64_t begin, int64_t end, void* scratch) {
  for (int64_t task = begin; task < end; ++task) ++static_cast<int*>(buffers[0])[task];
  *static_cast<int64_t*>(scratch) += end - begin;
}

bool doesEachTaskOnce(int64_t tasks, int threads, Crew* crew = nullptr) {
  std::vector<int> counts(tasks);
  std::vector<int64_t> perThread(threads);
  void* buffers[] = {counts.data()};
  runJob({countTasks, buffers, tasks, reinterpret_cast<char*>(perThread.data()), sizeof(int64_t)}, threads, crew);
  int64_t total = 0;
  for (const int64_t done : perThread) total += done;
  return total == tasks && std::all_of(counts.begin(), counts.end(), [](int count) { return count == 1; });
}

TEST(Pool, DoesEachTaskOnce) {
  for (int round = 0; round < 20000; ++round) ASSERT_TRUE(doesEachTaskOnce(round % 97, 1 + round % 7)) << round;
}

TEST(Pool, ServesConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([] {
      for (int round = 0; round < 2000; ++round) ASSERT_TRUE(doesEachTaskOnce(round % 50, 3));
    });
  }
}

/// Each of two tasks waits for the other to begin, so this returns only if a worker takes part.
void meet(void* const* buffers, int64_t, int64_t, void*) {
  auto& arrived = *static_cast<std::atomic<int>*>(buffers[0]);
  ++arrived;
  for (int wait = 0; arrived < 2 && wait < 10000; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(arrived, 2);
}

constexpr int kTeamSize = 3;
thread_local int member = 0;

void runRegion(void (*work)(void*), void* context, unsigned /*threads*/, unsigned /*flags*/) {
  std::vector<std::jthread> others;
  for (int self = 1; self < kTeamSize; ++self) {
    others.emplace_back([=] {
      member = self;
      work(context);
    });
  }
  work(context);
}

TEST(Pool, SharesJobsWithACrew) {
  const auto body = [](void*, Crew& crew) {
    for (int round = 0; round < 500; ++round) ASSERT_TRUE(doesEachTaskOnce(round % 97, 1 + round % 4, &crew)) << round;
    std::atomic<int> arrived = 0;
    void* buffers[] = {&arrived};
    runJob({meet, buffers, 2, nullptr, 0}, 2, &crew);
  };
  for (int round = 0; round < 5; ++round) withCrew({runRegion, [] { return member; }, nullptr}, body, nullptr);
}

TEST(Pool, WakesSleepingWorkers) {
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::atomic<int> arrived = 0;
    void* buffers[] = {&arrived};
    runJob({meet, buffers, 2, nullptr, 0}, 2);
  }
}

/// Runs `each` on the caller, as task 0, and on a worker.
void onBothThreads(std::function<void(int64_t task)> each) {
  std::atomic<int> arrived = 0;
  void* buffers[] = {&arrived, &each};
  const auto kernel = [](void* const* shared, int64_t task, int64_t end, void* scratch) {
    meet(shared, task, end, scratch);
    (*static_cast<std::function<void(int64_t)>*>(shared[1]))(task);
  };
  runJob({kernel, buffers, 2, nullptr, 0}, 2);
}

/// Runs `test` in a new process, whose pool has no workers yet.
void expectInNewProcess(void (*test)()) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((test(), _exit(::testing::Test::HasFailure())), ::testing::ExitedWithCode(0), "");
}

TEST(Pool, RunsKernelsInTheDefaultFloatMode) {
  expectInNewProcess([] {
    std::fesetround(FE_UPWARD);
#ifdef __x86_64__
    constexpr unsigned kFlushToZero = 0x8040;
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | kFlushToZero);
#endif
    const volatile float tiny = 0x1p-140F;
    onBothThreads([&](int64_t) {
      EXPECT_TRUE(tiny * 0x1p100F == 0x1p-40F);
      EXPECT_TRUE(tiny * 0x1p100F + 1 == 1);
    });
    const volatile float small = 0x1p-40F;
    EXPECT_TRUE(small + 1 > 1);
  });
}

cpu_set_t ownCpus() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}

void pinToCurrentCpu() {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof(one), &one);
}

void expectWorkerOn(const cpu_set_t& wanted) {
  onBothThreads([&](int64_t task) {
    const cpu_set_t cpus = ownCpus();
    EXPECT_TRUE(task == 0 || CPU_EQUAL(&cpus, &wanted));
  });
}

TEST(Pool, WorkersTakeTheProcessCpusWhoeverCalledFirst) {
  expectInNewProcess([] {
    const cpu_set_t all = ownCpus();
    std::jthread([&] {
      pinToCurrentCpu();
      expectWorkerOn(all);
    }).join();
    pinToCurrentCpu();
    expectWorkerOn(ownCpus());
  });
}

TEST(Pool, WorksInAForkedChild) {
  ASSERT_TRUE(doesEachTaskOnce(100, 4));
  const pid_t child = fork();
  if (child == 0) _exit(doesEachTaskOnce(100, 4) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace irc::runtime
