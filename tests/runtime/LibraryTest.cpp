#include "runtime/Library.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <numeric>
#include <thread>
#include <vector>

namespace irc::runtime {
namespace {

TEST(Variant, HasTheMostFeaturesAndThenTheNearestTuning) {
  constexpr uint64_t kAvx2 = 0b0011;
  constexpr uint64_t kAvx512 = 0b1111;
  const Variant variants[] = {{.cpu = "zen3", .requiredFeatures = kAvx2, .amdFamily = 0x19},
                              {.cpu = "sse", .requiredFeatures = 0b0001},
                              {.cpu = "avx2", .requiredFeatures = kAvx2},
                              {.cpu = "zen5", .requiredFeatures = kAvx512, .amdFamily = 0x1a}};
  const auto best = [&](uint64_t features, int64_t family) { return bestVariant({variants, 4}, features, family).cpu; };
  EXPECT_STREQ(best(0b1101, 0), "sse");
  EXPECT_STREQ(best(kAvx2, 0), "avx2");
  EXPECT_STREQ(best(kAvx2, 0x17), "avx2");
  EXPECT_STREQ(best(kAvx2, 0x19), "zen3");
  EXPECT_STREQ(best(kAvx2, 0x1b), "zen3");
  EXPECT_STREQ(best(kAvx512, 0), "zen5");
  EXPECT_FALSE(bestVariant({variants, 4}, 0, 0).runsWith(0));
}

// A library whose kernels are in C++, where ThreadSanitizer sees them: `total += x * weights`, with the total as state.
// Packing doubles the stored weights twice, through a temporary.

constexpr int64_t kSize = 64;
using Row = std::array<int64_t, kSize>;
constexpr int64_t kBytes = sizeof(Row);

std::atomic<int64_t> doubledElements;

int64_t* elementsOf(void* buffer) { return static_cast<int64_t*>(buffer); }

void doubleWeights(void* const* buffers, int64_t begin, int64_t end, void*) {
  for (int64_t i = begin; i < end; ++i) elementsOf(buffers[1])[i] = 2 * elementsOf(buffers[0])[i];
  doubledElements += end - begin;
}

void multiply(void* const* buffers, int64_t begin, int64_t end, void*) {
  for (int64_t i = begin; i < end; ++i)
    elementsOf(buffers[2])[i] = elementsOf(buffers[0])[i] * elementsOf(buffers[1])[i];
}

/// Reads the products backwards, so that they pass between threads.
void accumulate(void* const* buffers, int64_t begin, int64_t end, void*) {
  for (int64_t i = begin; i < end; ++i) {
    elementsOf(buffers[2])[i] = elementsOf(buffers[3])[i] =
        elementsOf(buffers[0])[kSize - 1 - i] + elementsOf(buffers[1])[i];
  }
}

enum TestBlock : uint8_t { Input = FirstTensorBlock, OldTotal, Output, NewTotal, Arena };

constexpr Launch kLaunches[] = {{multiply, Launch::Kernel, kSize, 0}, {accumulate, Launch::Kernel, kSize, 3}};
constexpr Argument kArguments[] = {{Input, 0},    {WeightsBlock, 0}, {Arena, 0},   {Arena, 0},
                                   {OldTotal, 0}, {Output, 0},       {NewTotal, 0}};
constexpr Region kRegions[] = {{Region::Shared, kBytes}, {Region::PerThread, 0}};
constexpr Port kRow{kBytes, sizeof(int64_t), 1, 0};
constexpr Port kPorts[] = {kRow, kRow, kRow, kRow};
constexpr State kState{.isInPlace = 0, .axis = -1, .capacity = 1, .bytes = kBytes};
constexpr Packing::Buffer kBuffers[] = {{kBytes, 0, -1, 0}, {kBytes, -1, -1, 1}, {kBytes, -1, 0, 1}};
constexpr Packing::Launch kSetup[] = {{doubleWeights, kSize, 0, 0, 2}, {doubleWeights, kSize, 0, 2, 2}};
constexpr Packing::Argument kSetupArguments[] = {{0, 0}, {1, 0}, {1, 0}, {2, 0}};
constexpr Variant kVariant{.model = {.launches = {kLaunches, 2},
                                     .arguments = {kArguments, 7},
                                     .regions = {kRegions, 2},
                                     .tensors = {kPorts, 4},
                                     .extents = {&kSize, 1},
                                     .states = {&kState, 1},
                                     .inputCount = 1,
                                     .outputCount = 1},
                           .packing = {{kBuffers, 3}, {kSetup, 2}, {kSetupArguments, 4}, kBytes}};

void runSession(const Library& library, int64_t factor) {
  constexpr int64_t kSteps = 200;
  Session* session = irc_library_session_create(&library);
  Row x;
  x.fill(factor);
  Row total{};
  const void* inputs[] = {x.data()};
  void* outputs[] = {total.data()};
  for (int64_t step = 0; step < kSteps; ++step)
    ASSERT_EQ(irc_library_session_run(&library, session, inputs, nullptr, outputs, nullptr, nullptr), Success);
  irc_library_session_free(&library, session);
  for (int64_t i = 0; i < kSize; ++i) EXPECT_EQ(total[i], kSteps * factor * 4 * (kSize - 1 - i));
}

TEST(Library, PacksItsWeightsOnceForSessionsOnManyThreads) {
  Row weights;
  std::iota(weights.begin(), weights.end(), 0);
  LibraryState state{};
  const Library library{.variants = {&kVariant, 1},
                        .defaultThreads = 3,
                        .weights = reinterpret_cast<const char*>(weights.data()),
                        .weightBytes = kBytes,
                        .state = &state};
  for (int round = 0; round < 2; ++round) {
    doubledElements = 0;
    std::vector<std::jthread> callers;
    for (int64_t factor = 1; factor <= 4; ++factor) callers.emplace_back([&, factor] { runSession(library, factor); });
    callers.clear();
    EXPECT_EQ(doubledElements, 2 * kSize);
    irc_library_release(&library);
  }
}

}  // namespace
}  // namespace irc::runtime
