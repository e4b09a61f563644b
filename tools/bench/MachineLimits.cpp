// Measures what no kernel can beat on this machine. The benchmark compiles it for the host, with FMA allowed.
//
//   machine-limits THREADS peak             prints the float32 GFLOP/s of multiply-adds in registers
//   machine-limits THREADS copy BYTES...    prints the microseconds that a copy of each size takes

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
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

/// The sorted microseconds of rounds in which every thread, already spinning, does `work(thread)`.
template <typename Work>
std::vector<double> timeRounds(int threads, std::chrono::milliseconds duration, const Work& work) {
  alignas(64) std::atomic<int> round = 0;
  alignas(64) std::atomic<int> pending = 0;
  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < threads; ++thread) {
    helpers.emplace_back([&, thread] {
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
  // The fastest tenth: an interruption only ever makes a round slower.
  return 2.0 * kSteps * kSums * kLanes * threads / times[times.size() / 10] / 1e3;
}

double copyMicroseconds(int threads, size_t bytes) {
  const std::vector<char> source(bytes + 1, 1);
  std::vector<char> target(bytes + 1);
  const auto medianOn = [&](int count) {
    const std::vector<double> times = timeRounds(count, std::chrono::milliseconds(20), [&](int thread) {
      const size_t begin = bytes * thread / count;
      std::memcpy(&target[begin], &source[begin], bytes * (thread + 1) / count - begin);
    });
    return times[times.size() / 2];
  };
  return std::min(medianOn(1), medianOn(threads));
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
