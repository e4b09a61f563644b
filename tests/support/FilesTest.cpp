#include "support/Files.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>

#include "Errors.h"
#include "irc/support/Random.h"
#include "irc/support/TensorFile.h"
#include "support/FileSnapshot.h"

namespace irc {
namespace {

using namespace std::string_literals;

class Files : public ::testing::Test {
 protected:
  void TearDown() override {
    std::remove(path.c_str());
    std::remove(link.c_str());
  }

  const std::string& holding(const std::string& bytes) const {
    writeFile(path, bytes);
    return path;
  }
  std::string content() const { return std::string(readFile(path).bytes); }

  const std::string path = ::testing::TempDir() + "irc-files-" + std::to_string(getpid());
  const std::string link = path + "-link";
};

std::string word(uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + word(header.size()).substr(0, 2) + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return word(header.size()) + header + data;
}

std::string params(const std::string& name, const Tensor& tensor) {
  return word(0xF7E58D4F05049CB7) + word(0) + word(1) + word(name.size()) + name + word(1) + tensorRecord(tensor);
}

TEST_F(Files, WritesThroughLinksAndToDevices) {
  ASSERT_EQ(symlink(path.c_str(), link.c_str()), 0);
  writeFile(link, "first");
  ASSERT_EQ(chmod(path.c_str(), 0640), 0);
  writeFile(link, "second");
  EXPECT_EQ(content(), "second");
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0640U);
  writeFile("/dev/null", "gone");
  EXPECT_EQ(readFile("/dev/null").bytes, "");
  EXPECT_REFUSED(writeFile(path + "/inside", ""), "cannot write");
}

TEST_F(Files, ReadsTextWithoutItsByteOrderMark) {
  EXPECT_EQ(readSource(holding("\xef\xbb\xbfop"))->text, "op");
  EXPECT_EQ(readSource(holding("\xff\xfeo\0\xe9\0"s))->text, "oé");
  EXPECT_EQ(readSource(holding("\xfe\xff\0o\0\xe9"s))->text, "oé");
  EXPECT_EQ(readSource(holding("\xff\xfe"))->text, "");
  EXPECT_REFUSED(readSource(holding("\xff\xfeo\0p"s)), "UTF-16 text, but is cut short");
}

TEST_F(Files, EveryDTypeComesBackFromEveryFormat) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0, 3}, Shape{2, 3, 4}}) {
      const Tensor tensor = randomTensor(static_cast<DType>(i), shape, i);
      writeNpy(path, tensor);
      EXPECT_TRUE(readNpy(path).identical(tensor));
      writeNpz(path, {{"a/é", tensor}});
      EXPECT_TRUE(readTensors(path).at("a/é").identical(tensor));
      EXPECT_TRUE(readTensors(holding(params("odd", tensor))).at("odd").identical(tensor));
    }
  }
  writeNpz(path, {});
  EXPECT_TRUE(readTensors(path).empty());
}

TEST_F(Files, ReadsFortranOrderBigEndianAndLooseBools) {
  const int64_t rowMajor[] = {1, 3, 5, 2, 4, 6};
  const Tensor tensor =
      readNpy(holding(npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L)}", "\0\1\0\2\0\3\0\4\0\5\0\6"s)));
  EXPECT_TRUE(tensor.identical(Tensor::fromIntegers(DType::I16, {2, 3}, rowMajor)));
  EXPECT_EQ(readNpy(holding(npy("{'shape': (), 'fortran_order': False, 'descr': '|b1'}", "\xff"))).integer(0), 1);
}

TEST_F(Files, RefusesBadNpyHeaders) {
  const auto read = [&](const std::string& descr, const std::string& shape) {
    readNpy(holding(npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", "1234")));
  };
  EXPECT_REFUSED(read("'<f4'", "(1000000000,)"), "cut short");
  EXPECT_REFUSED(read("'<f4'", "(4294967296, 4294967296)"), "too large");
  EXPECT_REFUSED(read("'<f4'", "(-1,)"), "negative");
  EXPECT_REFUSED(read("'<f4'", "(99999999999999999999,)"), "damaged");
  EXPECT_REFUSED(read("'<f2'", "(1,)"), "too long");
  EXPECT_REFUSED(read("'|O'", "(1,)"), "pickled");
  EXPECT_REFUSED(read("[('a', '<f4')]", "(1,)"), "structured");
}

TEST_F(Files, ReadsSafetensors) {
  const auto file = [&](const std::string& entry) {
    return holding(safetensors(R"({"__metadata__": {"format": "pt"}, "w": )" + entry + "}", "..\x80\x3f\x00\xc0"s));
  };
  const Tensor tensor = readTensors(file(R"({"dtype": "BF16", "shape": [2], "data_offsets": [2, 6]})")).at("w");
  const double values[] = {1, -2};
  EXPECT_TRUE(tensor.identical(Tensor::fromReals(DType::BF16, {2}, values)));
  EXPECT_REFUSED(readTensors(file(R"({"dtype": "BF16", "shape": [2], "data_offsets": [4, 8]})")), "cut short");
  EXPECT_REFUSED(readTensors(file(R"({"dtype": "BF16", "shape": [2], "data_offsets": [-2, 2]})")), "damaged");
  EXPECT_REFUSED(readTensors(file(R"({"dtype": "BF16", "shape": [1e99], "data_offsets": [2, 6]})")), "damaged");
  EXPECT_REFUSED(readTensors(file("3")), "damaged");
}

TEST_F(Files, ReadsPastEntriesOfOtherDTypes) {
  const Tensor tensor = Tensor::scalar(DType::U8, '2');
  std::string eightBitFloat = tensorRecord(tensor);
  eightBitFloat[28] = 2;
  const std::string records = word(0xF7E58D4F05049CB7) + word(0) + word(2) + word(1) + "a" + word(1) + "w" + word(2) +
                              eightBitFloat + tensorRecord(tensor);
  const std::string header = R"({"a": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [0, 1]},
                                 "w": {"dtype": "U8", "shape": [], "data_offsets": [1, 2]}})";
  for (const auto& [bytes, reason] : {std::pair(records, "code 2, 8 bits"), {safetensors(header, "12"), "F8_E4M3"}}) {
    const TensorArchive archive = readArchive(holding(bytes));
    EXPECT_EQ(archive.tensors.size(), 1);
    EXPECT_TRUE(archive.tensors.at("w").identical(tensor));
    EXPECT_REFUSED(throw Error(archive.unsupported.at("a")), reason);
  }
}

TEST_F(Files, TensorsOutliveTheContentOfTheirFile) {
  const Tensor tensor = randomTensor(DType::U8, {1 << 20}, 0);
  const Tensor read = readTensors(holding(params("w", tensor))).at("w");
  std::ofstream(path) << "shorter";
  EXPECT_TRUE(read.identical(tensor));
}

TEST_F(Files, ASnapshotKeepsALargeFileOutOfMemory) {
  const std::string large(20 << 20, 'x');
  FileSnapshot snapshot;
  const auto read = [&] { return snapshot.read(path, [&] { return readFile(path); }); };
  holding(large);
  const std::weak_ptr inMemory = read().owner;
  holding("changed");
  EXPECT_FALSE(inMemory.expired());
  snapshot.moveToDisk();
  EXPECT_TRUE(inMemory.expired());
  EXPECT_TRUE(read().bytes == large);
}

TEST_F(Files, GivesBackTheMemoryThatNoPartCovers) {
  constexpr size_t kMiB = 1 << 20;
  FileBytes whole = readFile(holding(std::string(4 * kMiB, 'x')));
  const auto isResident = [start = const_cast<char*>(whole.bytes.data())](size_t offset) {
    unsigned char state = 0;
    return mincore(start + offset, 1, &state) == 0 && (state & 1) != 0;
  };
  FileBytes first = whole.part(whole.bytes.substr(5, 2 * kMiB));
  const FileBytes overlapping = whole.part(whole.bytes.substr(kMiB + 5, kMiB));
  whole = {};
  EXPECT_TRUE(isResident(0));
  EXPECT_FALSE(isResident(3 * kMiB));
  first = {};
  EXPECT_FALSE(isResident(0));
  EXPECT_EQ(overlapping.bytes, std::string(kMiB, 'x'));
}

TEST_F(Files, ProtectsWhatWasReadButNoDevice) {
  const ProtectedInputs inputs;
  holding("first");
  holding("second");
  EXPECT_EQ(content(), "second");
  EXPECT_REFUSED(holding("third"), "would replace the input");
  EXPECT_NO_THROW(writeFile("/dev/null", readFile("/dev/null").bytes));
}

TEST_F(Files, AppendsOnlyToAFileThatIsNoLink) {
  appendToOwnFile(path, "a");
  appendToOwnFile(path, "b");
  for (const auto makeLink : {symlink, ::link}) {
    ASSERT_EQ(makeLink(path.c_str(), link.c_str()), 0);
    EXPECT_REFUSED(appendToOwnFile(link, "c"), "it is a link");
    std::remove(link.c_str());
  }
  EXPECT_EQ(content(), "ab");
}

TEST_F(Files, RefusesEveryPrefixOfAFile) {
  const Tensor tensor = randomTensor(DType::F32, {3}, 0);
  writeNpz(path, {{"w", tensor}});
  const std::string npz = content();
  const std::string header = R"({"w": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}})";
  for (const std::string& whole : {npz, params("w", tensor), safetensors(header, "12")}) {
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_REFUSED(readTensors(holding(whole.substr(0, size))), "cut short") << size;
    }
  }
  writeNpy(path, tensor);
  const std::string whole = content();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_REFUSED(readNpy(holding(whole.substr(0, size))), "cut short");
}

TEST_F(Files, NoticesAFlippedBitInAnNpz) {
  const Tensor tensor = randomTensor(DType::F32, {4}, 0);
  writeNpz(path, {{"w", tensor}});
  std::string bytes = content();
  bytes[bytes.find(static_cast<const char*>(tensor.data()), 0, tensor.bytes())] ^= 1;
  EXPECT_REFUSED(readTensors(holding(bytes)), "[w]: error: the array is damaged");
}

}  // namespace
}  // namespace irc
