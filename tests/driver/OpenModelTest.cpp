#include <gtest/gtest.h>

#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "Errors.h"
#include "irc/irc.h"

namespace irc {
namespace {

constexpr const char* kDense =
    "def @main(%x: Tensor[(batch, length, 2), float32]) { nn.relu(%x * const([3f, -2f])) + sum(%x, axis=[1], "
    "keepdims=True) }";
constexpr const char* kSum = "def @main(%x: Tensor[(n), float32], %y: Tensor[(m), float32]) { %x + %y }";

std::vector<Tensor> inputsOf(const std::vector<Shape>& shapes) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : shapes) inputs.push_back(randomTensor(DType::F32, shape, inputs.size()));
  return inputs;
}

/// Compares with the interpreter on the text as read for these shapes alone.
void expectRight(const Compiler& compiler, const std::string& text, const Executable& model,
                 const std::vector<Shape>& shapes) {
  const std::vector<Tensor> inputs = inputsOf(shapes);
  LoadOptions options;
  for (size_t i = 0; i < shapes.size(); ++i) options.shapes[model.inputNames()[i]] = shapes[i];
  EXPECT_EQ(difference(model.run(inputs).at(0), compiler.interpret(compiler.parse(text, options), inputs).at(0)), "");
}

ExtentValues settled(const std::string& text, const LoadOptions& options = {}) {
  const Compiler compiler;
  return namedExtents(*compiler.settleExtents(compiler.parse(text, options)).entry());
}

/// With `my.mirror`, which reverses the last axis and needs its extent: in its type rule, or only in its body.
Compiler withFixedOperator(bool whileReading, Options options = {}) {
  Compiler compiler(std::move(options));
  compiler.addOp(
      {.name = "my.mirror",
       .inputs = {"data"},
       .infer =
           [whileReading](const Call& c) {
             if (whileReading && c.type(0).dim(1) == 0) throw c.error("nothing to mirror");
             return c.type(0);
           },
       .compute = [](const Call& c, const te::Exprs& i) { return c.input(0)({i[0], c.type(0).dim(1) - 1 - i[1]}); }});
  return compiler;
}
constexpr const char* kMirror = "def @main(%x: Tensor[(rows, columns), float32]) {\n my.mirror(%x) }";

TEST(OpenModel, CompilesOnceForEverySize) {
  Compiler compiler;
  int reads = 0;
  compiler.observer().start = [&](const std::string& step) { reads += step == "read" ? 1 : 0; };
  const Executable model = compiler.compileText(kDense);
  EXPECT_TRUE(model.isOpen());
  EXPECT_EQ(model.outputs().at(0).type.str(), "Tensor[(batch, length, 2), float32]");
  EXPECT_EQ(model.compileCount(), 0);
  EXPECT_REFUSED(model.kernelCount(), "has not been compiled yet");
  for (const Shape& shape : {Shape{1, 7, 2}, {8, 45, 2}, {3, 1, 2}, {2, 5000, 2}})
    expectRight(Compiler(), kDense, model, {shape});
  EXPECT_EQ(model.compileCount(), 1);
  EXPECT_EQ(reads, 1);
}

TEST(OpenModel, GrowsItsRanges) {
  const Executable model = Compiler().compileText(kDense);
  for (const auto& [length, compiles] :
       {std::pair(5, 1), {32768, 1}, {32769, 2}, {100'000, 2}, {0, 3}, {5, 3}, {100'000, 3}}) {
    expectRight(Compiler(), kDense, model, {{1, length, 2}});
    EXPECT_EQ(model.compileCount(), compiles) << length;
  }
}

TEST(OpenModel, WithRangesCompilesAtOnceAndRefusesOtherSizes) {
  const LoadOptions options{.extents = {{"batch", 2}, {"length", Extent::named("length", 3, 40)}}};
  const Compiler compiler;
  for (const Executable& model :
       {compiler.compileText(kDense, options), compiler.compile(compiler.parse(kDense, options))}) {
    EXPECT_EQ(model.compileCount(), 1);
    for (const int length : {3, 17, 40}) expectRight(Compiler(), kDense, model, {{2, length, 2}});
    EXPECT_REFUSED(model.run(inputsOf({{2, 41, 2}})), "'length' has the range 3..40");
    EXPECT_REFUSED(model.run(inputsOf({{2, 2, 2}})), "'length' has the range 3..40");
    EXPECT_REFUSED(model.run(inputsOf({{1, 5, 2}})), "must be Tensor[(2, length, 2), float32]");
    EXPECT_EQ(model.compileCount(), 1);
  }
}

TEST(OpenModel, SpecialiseGivesShapesWithoutCompiling) {
  const Executable model = Compiler().compileText(kDense);
  model.run(inputsOf({{1, 3, 2}}));
  const std::vector<Tensor> inputs = inputsOf({{4, 9, 2}});
  const Executable sized = model.specialise(inputs);
  EXPECT_EQ(model.compileCount(), 1);
  EXPECT_FALSE(sized.isOpen());
  EXPECT_EQ(sized.inputs().at(0).type, Type(DType::F32, {4, 9, 2}));
  const std::vector<Tensor> outputs = sized.allocateOutputs();
  sized.run(inputs, outputs);
  EXPECT_TRUE(outputs.at(0).identical(model.run(inputs).at(0)));
  EXPECT_REFUSED(sized.run(inputsOf({{1, 3, 2}})), "must be Tensor[(4, 9, 2), float32]");
}

TEST(OpenModel, FixesOnlyTheExtentsThatAnOperatorNeeds) {
  for (const bool whileReading : {false, true}) {
    Compiler compiler = withFixedOperator(whileReading, {.maxShapes = 2});
    std::vector<Note> notes;
    compiler.observer().note = [&](const Note& note) { notes.push_back(note); };
    const Executable model = compiler.compileText(kMirror);
    for (const auto& [rows, columns, compiles] :
         {std::tuple(1, 4, 1), {9, 4, 1}, {9, 5, 2}, {2, 4, 2}, {2, 6, 3}, {3, 4, 3}, {3, 5, 4}}) {
      expectRight(compiler, kMirror, model, {{rows, columns}});
      EXPECT_EQ(model.compileCount(), compiles) << rows << "x" << columns;
    }
    ASSERT_EQ(notes.size(), 1);
    EXPECT_TRUE(notes[0].message.starts_with("my.mirror needs a fixed value for 'columns'")) << notes[0].message;
    EXPECT_EQ(notes[0].loc.line(), 2);
  }
}

TEST(OpenModel, SpecialisesWhatIsRefusedOnlyWithOpenExtents) {
  Compiler compiler;
  compiler.addOp({.name = "my.add",
                  .inputs = {"a", "b"},
                  .infer =
                      [](const Call& c) {
                        if (c.type(0) != c.type(1)) throw c.error("the types differ");
                        return c.type(0);
                      },
                  .compute = [](const Call& c, const te::Exprs& i) { return c.input(0)(i) + c.input(1)(i); }});
  const std::string text = "def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) { my.add(%x, %y) }";
  const Executable model = compiler.compileText(text);
  EXPECT_REFUSED(model.run(inputsOf({{3}, {4}})), "the types differ");
  for (const int size : {3, 5, 3}) expectRight(compiler, text, model, {{size}, {size}});
  EXPECT_EQ(model.compileCount(), 2);
  EXPECT_REFUSED(compiler.compileText("def @main(%x: Tensor[(?), float32]) { my.add(%x, 1f) }"), "the types differ");
}

TEST(OpenModel, WhatCannotSpecialiseSaysWhy) {
  const Compiler compiler = withFixedOperator(true);
  EXPECT_THROW(compiler.parse(kMirror), NeedsFixedExtent);
  EXPECT_REFUSED(compiler.parse(kMirror), "--shape columns=");
  EXPECT_NE(compiler.emit(compiler.parse(kMirror, {.extents = {{"columns", 4}}}), Stage::Te).find("rows"),
            std::string::npos);
}

TEST(OpenModel, SpecialisesACallThatFailsARequirement) {
  const Compiler compiler;
  for (const Executable& model : {compiler.compileText(kSum), compiler.compile(compiler.parse(kSum))}) {
    expectRight(Compiler(), kSum, model, {{5}, {5}});
    expectRight(Compiler(), kSum, model, {{9}, {9}});
    EXPECT_EQ(model.compileCount(), 1);
    expectRight(Compiler(), kSum, model, {{1}, {6}});
    expectRight(Compiler(), kSum, model, {{1}, {6}});
    EXPECT_REFUSED(model.run(inputsOf({{2}, {6}})), "broadcast");
    EXPECT_EQ(model.compileCount(), 2);
  }
}

TEST(OpenModel, TakesInputsOfOpenRank) {
  const std::string text = "def @main(%x: Tensor[S, float32]) { %x * 2f }";
  const Executable model = Compiler().compileText(text);
  for (const Shape& shape : {Shape{3}, {2, 5}, {3}}) expectRight(Compiler(), text, model, {shape});
  EXPECT_EQ(model.compileCount(), 2);
}

TEST(OpenModel, NamesItsOutputs) {
  const Executable model =
      Compiler().compileText(R"(def @main(%x: Tensor[(n), float32], Outputs=["twice"]) { (%x + %x, -%x) })");
  EXPECT_EQ(model.outputs().at(0).name, "twice");
  EXPECT_EQ(model.outputs().at(1).name, "out1");
}

TEST(Ranges, CostABatchAtOneAndOtherExtentsAt128) {
  const ExtentValues names = settled(
      "def @main(%a: Tensor[(batch, length), float32], %b: Tensor[(images, 64, 64), float32],"
      "          %c: Tensor[(rows, 4095), float32], %d: Tensor[(side, side), float32]) { (%a, %b, %c, %d) }");
  for (const char* name : {"batch", "images"}) EXPECT_EQ(names.at(name).typical(), 1) << name;
  for (const char* name : {"length", "rows", "side"}) EXPECT_EQ(names.at(name).typical(), 128) << name;
  EXPECT_EQ(names.at("rows").min(), 1);
  EXPECT_EQ(names.at("rows").max(), 32768);
}

TEST(Ranges, KeepWhatTheUserGave) {
  const Extent batch = settled(kDense, {.extents = {{"batch", Extent::named("batch", 0, 100'000, 16)}}}).at("batch");
  EXPECT_EQ(std::tuple(batch.min(), batch.max(), batch.typical()), std::tuple(0, 100'000, 16));
}

TEST(Ranges, FollowRequirements) {
  EXPECT_EQ(settled(kSum).size(), 1);

  const ExtentValues shared =
      settled(kSum, {.extents = {{"n", Extent::named("n", 2, 50)}, {"m", Extent::named("m", 9, 70)}}});
  ASSERT_EQ(shared.size(), 1);
  EXPECT_EQ(std::pair(shared.begin()->second.min(), shared.begin()->second.max()),
            (std::pair<int64_t, int64_t>(9, 50)));

  const ExtentValues sliced = settled(
      "def @main(%x: Tensor[(n), float32], %table: Tensor[(512), float32]) {"
      "  %x + strided_slice(%table, begin=[0], end=[n]) }");
  EXPECT_EQ(sliced.at("n").max(), 512);

  const ExtentValues joined = settled(
      "def @main(%a: Tensor[(p), float32], %b: Tensor[(q), float32], %mask: Tensor[(total), float32]) {"
      "  concatenate((%a, %b)) * %mask }");
  EXPECT_FALSE(joined.contains("total"));
}

}  // namespace
}  // namespace irc
