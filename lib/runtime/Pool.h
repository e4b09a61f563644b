#pragma once

#include <stdint.h>

namespace irc::runtime {

/// A generated kernel. It does the tasks from `begin` up to `end - 1`.
using KernelFunction = void (*)(void* const* buffers, int64_t begin, int64_t end, void* scratch);

inline constexpr int kMaxThreads = 256;

struct Job {
  KernelFunction kernel;
  void* const* buffers;
  int64_t tasks;
  /// Thread number i gets `scratch + i * scratchStride`, whose first int64 is zeroed before its first task.
  char* scratch;
  int64_t scratchStride;
};

/// The entry points of an OpenMP runtime.
struct Team {
  /// GOMP_parallel: calls `work` on every thread of the caller's team, and waits for them all.
  void (*run)(void (*work)(void*), void* context, unsigned threads, unsigned flags);
  /// omp_get_thread_num.
  int (*self)();
  /// omp_get_max_threads.
  int (*size)();
};

/// A team's threads, while they wait for one caller's jobs.
struct Crew;

/// Calls `body` on this thread, with the rest of `team` as a crew. One parallel region for many jobs has one barrier,
/// which is all that a member without a CPU can hold up.
void withCrew(const Team& team, void (*body)(void* context, Crew& crew), void* context);

/// Does every task of `job` once, on the caller and at most `threads - 1` workers of the process's pool. Thread i
/// starts on the i-th contiguous share of the tasks, so it meets the same data from one job to the next. The caller
/// does whatever no worker has begun: all of it if the pool is busy, or in a forked child. Kernels run in the
/// default floating-point mode, whatever the caller's is. A `crew` stands in for the workers.
void runJob(const Job& job, int threads, Crew* crew = nullptr);

}  // namespace irc::runtime
