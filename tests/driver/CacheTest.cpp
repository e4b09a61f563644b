#include <vector>

#include "Errors.h"
#include "Scratch.h"
#include "support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kWidth = 512;
constexpr int64_t kWeightBytes = kWidth * kWidth * sizeof(float);

class Cache : public testing::Scratch {
 protected:
  /// Two layers: one with the weight as it is given, and one with a weight that folding computes from it.
  void runLayers(int64_t rows, uint64_t seed, int64_t capacity = Options().cacheBytes) {
    Compiler compiler = counting({.cacheDir = folder, .cacheBytes = capacity});
    compiler.observer().note = [this](const Note& note) { notes += note.message; };
    const std::vector<Tensor> inputs = {randomTensor(DType::F32, {rows, kWidth}, 0)};
    Builder b(compiler.registry(), "main");
    const Value x = b.param("x", Type::of(inputs[0]));
    const Value weight = b.constant(randomTensor(DType::F32, {kWidth, kWidth}, seed));
    const Value folded = b.call("abs", {weight});
    const Module module =
        compiler.moduleOf(b.finish(b.tuple({b.call("nn.dense", {x, weight}), b.call("nn.dense", {x, folded})})));
    const std::vector<Tensor> got = compiler.compile(module).run(inputs);
    const std::vector<Tensor> want = compiler.interpret(module, inputs);
    for (size_t i = 0; i < want.size(); ++i) EXPECT_EQ(difference(got[i], want[i], {.absolute = 1e-3}), "");
  }

  std::vector<fs::path> files(const std::string& extension) const {
    std::vector<fs::path> found;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      if (path.extension() == extension) found.push_back(path);
    }
    return found;
  }

  int64_t size() const {
    int64_t bytes = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) bytes += file.file_size();
    return bytes;
  }

  std::string notes;
};

TEST_F(Cache, StoresWeightsOnceForAllShapes) {
  for (int round = 0; round < 2; ++round) {
    for (const int64_t rows : {1, 2, 7, 24}) runLayers(rows, 1);
  }
  EXPECT_EQ(compiles, 4);
  EXPECT_EQ(files(".constant").size(), 1);
  EXPECT_LT(size(), kWeightBytes * 5 / 4);
}

TEST_F(Cache, RebuildsAWeightThatIsDamagedOrGone) {
  runLayers(1, 1);
  const fs::path weight = files(".constant").at(0);
  writeFile(weight, std::string(kWeightBytes, 'x'));
  runLayers(1, 1);
  fs::remove(weight);
  runLayers(1, 1);
  runLayers(1, 1);
  EXPECT_EQ(compiles, 3);
}

TEST_F(Cache, EvictsWhatWasUsedLongestAgoAndNothingOfTheUsers) {
  constexpr int64_t kRoomForTwo = kWeightBytes * 5 / 2;
  fs::create_directories(folder);
  writeFile(folder + "/mine.irc", "kept");
  for (const auto& [seed, total] : {std::pair(1, 1), {2, 2}, {1, 2}, {3, 3}, {1, 3}, {2, 4}}) {
    runLayers(1, seed, kRoomForTwo);
    EXPECT_EQ(compiles, total) << seed;
    EXPECT_LE(size(), kRoomForTwo);
  }
  EXPECT_EQ(readFile(folder + "/mine.irc").bytes, "kept");
  EXPECT_EQ(notes, "");
}

TEST_F(Cache, LeavesOutAModelThatCannotFit) {
  runLayers(1, 1, kWeightBytes / 2);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "the cache may take only 524288", notes);
  EXPECT_FALSE(fs::exists(folder));
}

}  // namespace
}  // namespace irc
