// Measures what no kernel can beat on this machine. The benchmark compiles it for the host, with FMA allowed.
//
//   machine-limits THREADS peak             prints the float32 GFLOP/s of multiply-adds in registers
//   machine-limits THREADS copy BYTES...    prints the microseconds that a copy of each size takes

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
// Enough independent sums to hide the latency of every FMA unit, and few enough to stay in registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kSums = 24;
#else
constexpr int kSums = 12;
#endif
using Vector = float __attribute__((vector_size(4 * kLanes)));

/// Gives the calling thread a CPU of its own: two spinning threads on one CPU would time the system's scheduler.
void pin(int thread) {
  static const cpu_set_t allowed = [] {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    return set;
  }();
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed) || thread-- > 0) continue;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    return;
  }
}

/// The sorted microseconds of rounds in which every thread, already spinning, does `work(thread)`.
template <typename Work>
std::vector<double> timeRounds(int threads, std::chrono::milliseconds duration, const Work& work) {
  alignas(64) std::atomic<int> round = 0;
  alignas(64) std::atomic<int> pending = 0;
  pin(0);
  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < threads; ++thread) {
    helpers.emplace_back([&, thread] {
      pin(thread);
      for (int done = 0, current = 0; (current = round) >= 0; done = current) {
        if (current == done) continue;
        work(thread);
        --pending;
      }
    });
  }
  std::vector<double> times;
  for (const Clock::time_point end = Clock::now() + duration; times.size() < 5 || Clock::now() < end;) {
    const Clock::time_point start = Clock::now();
    pending = threads - 1;
    ++round;
    work(0);
    while (pending != 0) continue;
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  round = -1;
  std::sort(times.begin(), times.end());
  return times;
}

[[gnu::noinline]] void multiplyAdd(int steps) {
  volatile float seed = 0.5F;
  const Vector factor = Vector{} + seed;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + seed;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) seed = sum[lane];
  }
}

double peakGflops(int threads) {
  constexpr int kSteps = 500'000;
  const std::vector<double> times =
      timeRounds(threads, std::chrono::milliseconds(700), [](int) { multiplyAdd(kSteps); });
  // The fastest rounds: an interruption only ever makes a round slower.
  return 2.0 * kSteps * kSums * kLanes * threads / times[times.size() / 50] / 1e3;
}

[[gnu::noinline]] void copyByLoop(const Vector* source, Vector* target, size_t count) {
  // Volatile, or the compiler would call memcpy.
  volatile Vector* out = target;
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i) out[i] = source[i];
}

void copyByLibrary(const Vector* source, Vector* target, size_t count) {
  std::memcpy(target, source, count * sizeof(Vector));
}

/// The best of two ways to copy, on one thread and on all.
double copyMicroseconds(int threads, size_t bytes) {
  // The two blocks are whole pages apart: some CPUs copy ten times slower between nearly equal offsets in a page.
  constexpr size_t kPage = 4096;
  const size_t stride = (bytes / kPage + 1) * kPage;
  const std::unique_ptr<void, decltype(&std::free)> memory(std::aligned_alloc(kPage, 2 * stride), std::free);
  if (!memory) return 0;
  auto* source = static_cast<Vector*>(std::memset(memory.get(), 1, 2 * stride));
  Vector* target = source + stride / sizeof(Vector);
  const size_t vectors = bytes / sizeof(Vector);

  std::vector<double> medians;
  for (const auto copy : {copyByLoop, copyByLibrary}) {
    for (const int count : {1, threads}) {
      const std::vector<double> times = timeRounds(count, std::chrono::milliseconds(10), [&](int thread) {
        const size_t begin = vectors * thread / count;
        copy(source + begin, target + begin, vectors * (thread + 1) / count - begin);
      });
      medians.push_back(times[times.size() / 2]);
    }
  }
  return *std::min_element(medians.begin(), medians.end());
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc >= 3 ? std::atoi(argv[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: machine-limits THREADS peak | machine-limits THREADS copy BYTES...\n", stderr);
    return 2;
  }
  if (std::string_view(argv[2]) == "peak") std::printf("%.1f\n", peakGflops(threads));
  for (int i = 3; i < argc; ++i) std::printf("%.3f\n", copyMicroseconds(threads, std::strtoull(argv[i], nullptr, 10)));
}
