// ONNX models as callers get them: with their indices checked, and independent of their files.

#include <onnx/defs/parser.h>

#include <fstream>
#include <thread>

#include "Errors.h"
#include "driver/Scratch.h"
#include "irc/driver/Inputs.h"
#include "support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;
using Tensors = std::vector<Tensor>;

Tensor integers(const Shape& shape, const Shape& values, DType dtype = DType::I64) {
  return Tensor::fromIntegers(dtype, shape, values);
}

/// 0, 1, 2 and so on.
Tensor ramp(const Shape& shape) {
  Shape values(elementCount(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = i;
  return integers(shape, values, DType::F32);
}

class OnnxFile : public testing::Scratch {
 protected:
  void SetUp() override { fs::create_directories(folder); }

  /// From ONNX's own text syntax.
  void save(const std::string& graph) {
    const std::string text = R"(<ir_version: 8, opset_import: ["" : 17, "local" : 1]> )" + graph;
    proto.Clear();
    const auto status = ::onnx::OnnxParser::Parse(proto, text.c_str());
    ASSERT_TRUE(status.IsOK()) << status.ErrorMessage();
    writeFile(path, proto.SerializeAsString());
  }

  const std::string path = folder + "/m.onnx";
  ::onnx::ModelProto proto;
};

class CheckedIndices : public OnnxFile {
 protected:
  /// Interpreted, compiled, from the cache, and printed after all passes and read back.
  std::vector<std::function<Tensor(const Tensors&)>> everyWay() {
    const Compiler compiler({.cacheDir = folder + "/cache"});
    const Module module = compiler.load(path);
    std::vector<std::function<Tensor(const Tensors&)>> ways = {
        [=](const Tensors& inputs) { return compiler.interpret(module, inputs).at(0); }};
    for (const Module& each : {module, module, compiler.parse(printRelay(compiler.optimise(module)))}) {
      ways.emplace_back([model = compiler.compile(each)](const Tensors& inputs) { return model.run(inputs).at(0); });
    }
    return ways;
  }

  void expectResult(const Tensors& inputs, const Shape& want) {
    for (const auto& run : everyWay()) {
      const Tensor got = run(inputs);
      EXPECT_EQ(difference(got, integers(got.shape(), want, DType::F32)), "");
    }
  }

  void expectRefusal(const Tensors& inputs, const std::string& message) {
    for (const auto& run : everyWay()) EXPECT_REFUSED(run(inputs), message);
  }

  /// The largest value in each of the inputs that `--random` makes, which the model must accept.
  Shape largestRandomValues() const {
    const Compiler compiler;
    const Module module = compiler.load(path);
    const Tensors inputs = Inputs().arguments(*module.entry(), 0);
    compiler.interpret(module, inputs);
    Shape largest;
    for (const Tensor& input : inputs) {
      largest.push_back(0);
      for (int64_t i = 0; i < input.size(); ++i) largest.back() = std::max(largest.back(), input.integer(i));
    }
    return largest;
  }
};

TEST_F(CheckedIndices, Gather) {
  save("g (float[5] x, int64[3] i) => (float[3] y) { y = Gather(x, i) }");
  expectResult({ramp({5}), integers({3}, {4, -5, -1})}, {4, 0, 4});
  for (const int64_t index : {int64_t{5}, int64_t{-6}, int64_t{1} << 32, INT64_MAX, INT64_MIN}) {
    expectRefusal({ramp({5}), integers({3}, {0, index, 1})},
                  fmt::format("Gather 'Gather#0': index {} is outside an axis of extent 5", index));
  }
}

TEST_F(CheckedIndices, AnyOneOfMany) {
  constexpr int64_t kCount = 70'001;
  save("g (float[5] x, int32[70001] i) => (float[70001] y) { y = Gather(x, i) }");
  for (const int64_t place : {int64_t{0}, kCount / 2, kCount - 1}) {
    const Tensor indices = randomTensor(DType::I32, {kCount}, 0, -5, 5);
    indices.elements<int32_t>()[place] = -9;
    expectRefusal({ramp({5}), indices}, "index -9 is outside");
  }
}

TEST_F(CheckedIndices, GatherElementsWithRepeatedIndices) {
  save(R"(g (float[3, 2] x, int32[2, 1] i) => (float[2, 2] y) {
    shape = Constant<value = int64[2] {2, 2}>()
    rows = Expand(i, shape)
    y = GatherElements<axis = 0>(x, rows)
  })");
  expectResult({ramp({3, 2}), integers({2, 1}, {-1, 1}, DType::I32)}, {4, 5, 2, 3});
  expectRefusal({ramp({3, 2}), integers({2, 1}, {0, 3}, DType::I32)}, "index 3 is outside an axis of extent 3");
}

TEST_F(CheckedIndices, GatherNDChecksEachCoordinateAgainstItsOwnAxis) {
  save("g (float[2, 7] x, int64[2, 2] i) => (float[2] y) { y = GatherND(x, i) }");
  expectResult({ramp({2, 7}), integers({2, 2}, {1, 6, -2, -3})}, {13, 4});
  expectRefusal({ramp({2, 7}), integers({2, 2}, {1, 6, 2, 0})}, "index 2 is outside an axis of extent 2");
  expectRefusal({ramp({2, 7}), integers({2, 2}, {1, 7, 0, 0})}, "index 7 is outside an axis of extent 7");
}

TEST_F(CheckedIndices, Scatters) {
  save("g (float[4] x, int64[2] i, float[2] u) => (float[4] y) { y = ScatterElements(x, i, u) }");
  expectResult({ramp({4}), integers({2}, {-1, 2}), ramp({2})}, {0, 1, 1, 0});
  expectRefusal({ramp({4}), integers({2}, {0, 4}), ramp({2})}, "'ScatterElements#0': index 4 is outside");
  save("g (float[2, 3] x, int64[1, 2] i, float[1] u) => (float[2, 3] y) { y = ScatterND(x, i, u) }");
  expectResult({ramp({2, 3}), integers({1, 2}, {-1, 1}), ramp({1})}, {0, 1, 2, 3, 0, 5});
  expectRefusal({ramp({2, 3}), integers({1, 2}, {0, 3}), ramp({1})}, "index 3 is outside an axis of extent 3");
}

TEST_F(CheckedIndices, LabelsOfALossUnlessIgnored) {
  save(R"(g (float[2, 3] x, int64[2] i) => (float[2] y) {
    y = NegativeLogLikelihoodLoss<reduction = "none", ignore_index = -100>(x, i)
  })");
  expectResult({ramp({2, 3}), integers({2}, {-100, 2})}, {0, -5});
  expectRefusal({ramp({2, 3}), integers({2}, {0, 3})}, "index 3 is outside an axis of extent 3");
  expectRefusal({ramp({2, 3}), integers({2}, {-1, 0})}, "index -1 is outside");
}

TEST_F(CheckedIndices, RotaryPositions) {
  save(R"(g (float[1, 1, 1, 2] x, float[4, 1] c, float[4, 1] s, int64[1, 1] at) => (float[1, 1, 1, 2] y) {
    y = RotaryEmbedding(x, c, s, at)
  })");
  expectResult({ramp({1, 1, 1, 2}), ramp({4, 1}), ramp({4, 1}), integers({1, 1}, {3})}, {-3, 3});
  expectRefusal({ramp({1, 1, 1, 2}), ramp({4, 1}), ramp({4, 1}), integers({1, 1}, {4})}, "index 4 is outside");
}

TEST_F(CheckedIndices, NoIndicesPassEvenOnAnEmptyAxis) {
  save("g (float[0] x, int64[0] i) => (float[0] y) { y = Gather(x, i) }");
  expectResult({ramp({0}), integers({0}, {})}, {});
}

TEST_F(CheckedIndices, ComputedConstantsFailWhileCompiling) {
  save(R"(g (float[128] table) => (float[131] y) {
    start = Constant<value = int64 {0}>()
    limit = Constant<value = int64 {131}>()
    step = Constant<value = int64 {1}>()
    count = Range(start, limit, step)
    positions = Mul(count, step)
    y = Gather(table, positions)
  })");
  EXPECT_REFUSED(Compiler().compileFile(path), "index 130 is outside an axis of extent 128");
}

TEST_F(CheckedIndices, CountOnlyInTheBranchThatIsTaken) {
  save(R"(g (float[5] x, int64[1] i, bool outer, bool inner) => (float[1] y) {
    y = If(outer) <
      then_branch = t () => (float[1] a) { a = Cast<to = 1>(i) },
      else_branch = e () => (float[1] b) {
        b = If(inner) <
          then_branch = u () => (float[1] c) { c = local.Pick(x, i) },
          else_branch = v () => (float[1] d) { d = Cast<to = 1>(i) }>
      }>
  }
  <domain: "local", opset_import: ["" : 17]>
  Pick (data, at) => (picked) { picked = Gather(data, at) })");
  const auto inputs = [](int64_t index, bool outer, bool inner) -> Tensors {
    return {ramp({5}), integers({1}, {index}), Tensor::scalar(DType::Bool, outer), Tensor::scalar(DType::Bool, inner)};
  };
  expectResult(inputs(9, true, true), {9});
  expectResult(inputs(9, false, false), {9});
  expectResult(inputs(-2, false, true), {3});
  expectRefusal(inputs(9, false, true), "Gather 'Pick/Gather#0': index 9 is outside");
}

TEST_F(CheckedIndices, OneCallsFailureIsNoOthers) {
  save("g (float[5] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }");
  const Executable model = Compiler().compileFile(path);
  std::vector<std::jthread> callers;
  for (int64_t index = 3; index < 7; ++index) {
    callers.emplace_back([&model, index] {
      const Tensors inputs = {ramp({5}), integers({1}, {index})};
      for (int call = 0; call < 2000; ++call) {
        if (index < 5) {
          EXPECT_EQ(model.run(inputs).at(0).real(0), index);
        } else {
          EXPECT_REFUSED(model.run(inputs), fmt::format("index {} is", index));
        }
      }
    });
  }
}

TEST_F(CheckedIndices, RandomInputsPass) {
  save(R"(g (float[7] x, float[900] table, int32[2, 400] types, int64[800] tokens, int64[800] mask) => (float[800] y) {
    shape = Constant<value = int64[1] {800}>()
    flat = Reshape(types, shape)
    wide = Cast<to = 7>(flat)
    a = Gather(x, wide)
    b = Gather(table, tokens)
    axis = Constant<value = int64 {0}>()
    positions = CumSum(mask, axis)
    c = Gather(table, positions)
    y = Sum(a, b, c)
  })");
  EXPECT_EQ(largestRandomValues(), (Shape{0, 0, 6, 99, 1}));
}

class ChangedFiles : public OnnxFile {
 protected:
  /// Large enough that calls read it where it is, and that an open model keeps it on the disk.
  static constexpr int64_t kRows = 1 << 22;

  void saveTable(const std::string& indexShape, bool external) {
    save(fmt::format("g (int64[{0}] i) => (float[{0}] y) {{ y = Gather(table, i) }}", indexShape));
    const Tensor data = ramp({kRows});
    const std::string bytes(static_cast<const char*>(data.data()), data.bytes());
    ::onnx::TensorProto& table = *proto.mutable_graph()->add_initializer();
    table.set_name("table");
    table.set_data_type(::onnx::TensorProto::FLOAT);
    table.add_dims(kRows);
    if (external) {
      table.set_data_location(::onnx::TensorProto::EXTERNAL);
      auto& location = *table.add_external_data();
      location.set_key("location");
      location.set_value("table.bin");
      writeFile(folder + "/table.bin", bytes);
    } else {
      table.set_raw_data(bytes);
    }
    writeFile(path, proto.SerializeAsString());
  }

  /// In place, as `cp` and `onnx.save` do it.
  void overwriteAll() const {
    for (const fs::path& file : fs::directory_iterator(folder)) std::ofstream(file) << "something else";
  }

  static double lastRow(const Executable& model) { return model.run(Tensors{integers({1}, {-1})}).at(0).real(0); }
};

TEST_F(ChangedFiles, ChangeNoModuleAndNoExecutable) {
  for (const bool external : {false, true}) {
    saveTable("1", external);
    const Module module = Compiler().load(path);
    const Executable fixed = Compiler().compileFile(path);
    saveTable("N", external);
    const Executable open = Compiler().compileFile(path);
    overwriteAll();
    EXPECT_EQ(lastRow(Compiler().compile(module)), kRows - 1);
    EXPECT_EQ(lastRow(fixed), kRows - 1);
    EXPECT_EQ(lastRow(open), kRows - 1);
  }
}

}  // namespace
}  // namespace irc
