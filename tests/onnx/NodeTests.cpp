#include <gtest/gtest.h>
#include <onnx/onnx_pb.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <utility>

#include "RefusedCases.h"
#include "irc/driver/Compiler.h"
#include "irc/driver/Inputs.h"
#include "irc/support/Compare.h"
#include "irc/text/Printer.h"
#include "onnx/Importer.h"
#include "support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;

/// ONNX's own tolerance; 16-bit floats get two steps.
constexpr double kRelative = 1e-3;
constexpr double kAbsolute = 1e-7;

enum class Engine : uint8_t { Interpreter, Compiler };
enum class Shapes : uint8_t { Fixed, Open };

std::string differenceFrom(const Tensor& got, const Tensor& want) {
  if (!isFloat(got.dtype())) return difference(got, want);
  return difference(got, want,
                    {.relative = isHalf(got.dtype()) ? std::nullopt : std::optional(kRelative), .absolute = kAbsolute});
}

/// Such a case holds one draw of NumPy's generator, so only its types can be compared. It does not count as a pass.
bool isRandom(const fs::path& folder) { return folder.filename().string().starts_with("test_bernoulli"); }

std::string openedPath() { return fmt::format("{}irc-opened-{}.onnx", testing::TempDir(), getpid()); }

/// Writes `model` with a name for each extent above 1 of its first input and of those like it, and gives their ranges.
ExtentValues writeOpened(const std::string& model, const std::string& path) {
  ::onnx::ModelProto proto;
  proto.ParseFromString(std::string(readFile(model).bytes));
  ExtentValues ranges;
  const std::string first = proto.graph().input().empty() ? "" : proto.graph().input(0).type().SerializeAsString();
  for (::onnx::ValueInfoProto& input : *proto.mutable_graph()->mutable_input()) {
    const auto isInput = [&](const ::onnx::TensorProto& weight) { return weight.name() == input.name(); };
    if (input.type().SerializeAsString() != first || !input.type().has_tensor_type() ||
        std::ranges::any_of(proto.graph().initializer(), isInput))
      continue;
    for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      if (dim.dim_value() < 2) continue;
      dim.set_dim_param(fmt::format("n{}", dim.dim_value()));
      ranges[dim.dim_param()] = Extent::named(dim.dim_param());
    }
  }
  writeFile(path, proto.SerializeAsString());
  return ranges;
}

/// How the outputs differ from those expected; empty if they agree. Throws `Error` if irc refuses the case.
std::string runCase(const Compiler& compiler, const fs::path& folder, Engine engine, Shapes shapes) {
  std::string model = folder / "model.onnx";
  const std::string data = folder / "test_data_set_0";
  const std::vector<std::string> names = onnxInputNames(model);
  Inputs inputs;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string path = fmt::format("{}/input_{}.pb", data, i);
    inputs.add(names[i], readOnnxTensor(path), path);
  }
  LoadOptions options{.inputs = inputs.tensors()};
  if (shapes == Shapes::Open) {
    const std::string original = std::exchange(model, openedPath());
    options.extents = writeOpened(original, model);
  }
  Module module = compiler.load(model, options);
  // What `irc opt` prints must mean the same.
  if (engine == Engine::Interpreter) module = compiler.parse(printRelay(module));
  const std::vector<Tensor> arguments = inputs.arguments(*compiler.entry(module));
  const std::vector<Tensor> got =
      engine == Engine::Compiler ? compiler.compile(module).run(arguments) : compiler.interpret(module, arguments);
  const auto wanted = readTensorFolder(data, "output");
  if (got.size() != wanted.size()) return fmt::format("{} outputs for {}", got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) {
    if (isRandom(folder) && Type::of(got[i]) == Type::of(wanted[i].second)) continue;
    if (const std::string text = differenceFrom(got[i], wanted[i].second); !text.empty()) {
      return fmt::format("output {}: {}", i, text);
    }
  }
  return "";
}

using Names = std::set<std::string>;

/// Runs each case in the folder, none of which may give a wrong answer, and gives the names of those that are refused.
Names refusedCases(const fs::path& suite, Engine engine, Shapes shapes = Shapes::Fixed) {
  const Compiler compiler({.threads = 1});
  const std::set<fs::path> folders{fs::directory_iterator(suite), fs::directory_iterator()};
  Names refused;
  int passes = 0;
  for (const fs::path& folder : folders) {
    const std::string name = folder.filename();
    try {
      const std::string text = runCase(compiler, folder, engine, shapes);
      EXPECT_EQ(text, "") << name;
      passes += text.empty() && !isRandom(folder) ? 1 : 0;
    } catch (const Error& refusal) {
      EXPECT_TRUE(refusal.diagnostic().loc) << name << ": " << refusal.what();
      fmt::print("refused {}: {}\n", name, refusal.diagnostic().message);
      refused.insert(name.starts_with("test_") ? name.substr(name.find('_') + 1) : name);
    } catch (const std::exception& fault) {
      ADD_FAILURE() << name << ": " << fault.what();
    }
  }
  fs::remove(openedPath());
  fmt::print("{}: {} of {} pass\n", suite.string(), passes, folders.size());
  EXPECT_GT(passes, 0);
  return refused;
}

void expectRefused(const Names& refused, const Names& listed) {
  for (const std::string& name : refused) EXPECT_TRUE(listed.contains(name)) << name << " is newly refused";
  for (const std::string& name : listed) EXPECT_TRUE(refused.contains(name)) << name << " is no longer refused";
}

class OnnxSuite : public testing::TestWithParam<Engine> {};

TEST_P(OnnxSuite, NodeTests) { expectRefused(refusedCases(IRC_ONNX_TEST_DATA "/node", GetParam()), kRefusedCases); }

TEST_P(OnnxSuite, NodeTestsWithOpenExtents) {
  Names listed = kRefusedCases;
  listed.insert(kSpecialisingCases.begin(), kSpecialisingCases.end());
  expectRefused(refusedCases(IRC_ONNX_TEST_DATA "/node", GetParam(), Shapes::Open), listed);
}

TEST_P(OnnxSuite, OldPyTorchExports) {
  expectRefused(refusedCases(IRC_ONNX_TEST_DATA "/pytorch-converted", GetParam()), {});
  expectRefused(refusedCases(IRC_ONNX_TEST_DATA "/pytorch-operator", GetParam()), {});
}

TEST_P(OnnxSuite, FolderFromEnvironment) {
  const char* folder = std::getenv("IRC_ONNX_CASES");
  if (folder == nullptr) GTEST_SKIP() << "set IRC_ONNX_CASES to a folder of cases";
  refusedCases(folder, GetParam());
}

TEST(OnnxTensorFiles, ASequenceOrAnOptionalValueIsRefusedAsOne) {
  for (const char* file : {"sequence_insert_at_back/test_data_set_0/input_0", "loop13_seq/test_data_set_0/input_2",
                           "optional_get_element/test_data_set_0/input_0", "if_seq/test_data_set_0/output_0"}) {
    try {
      ADD_FAILURE() << file << " is read as "
                    << Type::of(readOnnxTensor(fmt::format(IRC_ONNX_TEST_DATA "/node/test_{}.pb", file))).str();
    } catch (const Error& refusal) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "holds a sequence or an optional value", refusal.what());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, OnnxSuite, testing::Values(Engine::Interpreter, Engine::Compiler),
                         [](const auto& info) { return info.param == Engine::Compiler ? "Compiled" : "Interpreted"; });

}  // namespace
}  // namespace irc
