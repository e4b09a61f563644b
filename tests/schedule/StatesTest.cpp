#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "Loading.h"
#include "Lowering.h"

namespace irc::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// A model whose first input, `%old`, is fed by its first output.
class Stateful {
 public:
  explicit Stateful(const std::string& text)
      : module_(compiler_.parse(text)),
        optimised_(compiler_.optimise(module_).entry()),
        program_(schedule::lower(*optimised_, {.target = target_, .states = {{0, 0}}})),
        session_(load(program_, *optimised_, target_)) {}

  const loop::Program& program() const { return program_; }
  const loop::State& state() const { return program_.states.at(0); }

  void start(const Tensor& value) {
    state_ = value;
    session_.setState(0, value);
  }

  /// Expects what the interpreter gives when it is handed the state.
  void step(Tensors inputs) {
    Tensors got = session_.model().run(inputs, &session_);
    got.insert(got.begin(), session_.state(0));
    inputs.insert(inputs.begin(), state_);
    const Tensors expected = compiler_.interpret(module_, inputs);
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(got[i], expected[i], {}), "") << "output " << i;
    state_ = expected[0];
  }

 private:
  Compiler compiler_;
  Machine target_ = runnableTarget("host", 2);
  Module module_;
  FunctionRef optimised_;
  loop::Program program_;
  LoadedSession session_;
  Tensor state_;
};

Stateful appending(const std::string& body) {
  return Stateful(fmt::format(
      "def @main(%old: Tensor[(2, past, 16), float32], %x: Tensor[(2, tokens, 16), float32]) {{ {} }}", body));
}

void checkAppending(Stateful& model) {
  model.start(random({2, 0, 16}));
  for (const int64_t tokens : {3, 1, 0, 1, 300, 1}) model.step({random({2, tokens, 16})});
}

TEST(States, ThreadsShareTheHeadsOfOneRow) {
  Stateful model(R"(def @main(%old: Tensor[(8, past, 64), float32], %x: Tensor[(8, tokens, 64), float32]) {
    %keys = concatenate((%old, %x), axis=1);
    %scores = nn.softmax(nn.batch_matmul(%x, %keys, transpose_b=True));
    %heads = nn.batch_matmul(%scores, %keys, transpose_b=False);
    (%keys, max(transpose(%heads, axes=[1, 0, 2]), axis=[1, 2])) })");
  model.start(random({8, 0, 64}));
  for (const int64_t tokens : {1, 70, 0, 1, 2}) model.step({random({8, tokens, 64})});
  std::vector<int64_t> tasks;
  for (const loop::Launch& launch : model.program().launches) {
    if (launch.name.find("batch_matmul") == std::string::npos) continue;
    tasks.push_back(model.program().kernels[launch.kernel].tasks.with({{"tokens", 1}, {"past", 200}}).value());
  }
  // The second version is for more rows.
  EXPECT_EQ(tasks, (std::vector<int64_t>{8, 0}));
}

TEST(States, GroupedHeadsReadTheCacheWhereItLies) {
  Stateful model = appending(R"(
    %keys = concatenate((%old, tanh(%x)), axis=1);
    %repeated = repeat(%keys, repeats=3, axis=0);
    %queries = repeat(%x, repeats=3, axis=0);
    (%keys, nn.batch_matmul(%queries, %repeated, transpose_b=True)))");
  EXPECT_TRUE(model.state().isInPlace);
  EXPECT_EQ(model.state().axis, 1);
  for (const loop::Buffer& buffer : model.program().buffers) {
    if (buffer.kind != loop::Buffer::Kind::Temporary) continue;
    EXPECT_EQ(buffer.bytes.with({{"past", 5}}), buffer.bytes) << buffer.name << " grows with the cache";
  }
  checkAppending(model);
}

TEST(States, TheOldStepsMayBeReadAndTheNewCacheReturnedAgain) {
  Stateful model = appending(R"(
    %mean = sum(%old, axis=[1], keepdims=True) * 0.01f;
    %all = concatenate((%old, %x + %mean), axis=1);
    (%all, %all, %old, %all + cumsum(%all, axis=2)))");
  EXPECT_TRUE(model.state().isInPlace);
  checkAppending(model);
}

TEST(States, AReaderOfTheCacheWaitsForTheNewSteps) {
  Stateful model = appending(R"(
    %early = nn.softmax(%x);
    %all = concatenate((%old, %early * sum(%early, axis=[1], keepdims=True)), axis=1);
    %last = strided_slice(%all, begin=[past], end=[past + tokens], strides=[1], axes=[1]);
    (%all, %early, %early + %last))");
  checkAppending(model);
}

TEST(States, StepsInFrontAreNotAppended) {
  Stateful model = appending("(concatenate((%x, %old), axis=1), %x)");
  EXPECT_FALSE(model.state().isInPlace);
  checkAppending(model);
}

Stateful replacing(const std::string& update, const std::string& other) {
  return Stateful(fmt::format(R"(
def @main(%old: Tensor[(2, 9, 16), float32], %x: Tensor[(2, 1, 16), float32], %at: int64) {{
  %new = {};
  (%new, {})
}})",
                              update, other));
}

void checkReplacing(Stateful& model) {
  model.start(random({2, 9, 16}));
  for (const int at : {0, 8, 3, 3}) model.step({random({2, 1, 16}, DType::F32, at), Tensor::scalar(DType::I64, at)});
}

constexpr const char* kWhere =
    R"(where(equal(reshape(arange(0i64, 9i64, 1i64, dtype="int64"), newshape=[9, 1]), %at), exp(%x), %old))";

TEST(States, AReplacedSliceIsWrittenInPlace) {
  for (const char* update : {
           kWhere,
           "scatter_elements(%old, broadcast_to(%at, shape=[2, 1, 16]), %x, axis=1)",
           R"(reshape(scatter_elements(reshape(%old, newshape=[18, 16]), broadcast_to(%at, shape=[1, 16]),
                                       sum(%x, axis=[0]), axis=0), newshape=[2, 9, 16]))",
           R"(concatenate((strided_slice(%old, begin=[0], end=[4], strides=[1], axes=[1]), %x,
                           strided_slice(%old, begin=[5], end=[9], strides=[1], axes=[1])), axis=1))",
       }) {
    SCOPED_TRACE(update);
    Stateful model = replacing(update, "sum(%new, axis=[1])");
    EXPECT_TRUE(model.state().isInPlace);
    checkReplacing(model);
  }
}

TEST(States, OldValuesThatAreStillNeededAreKept) {
  for (const auto& [update, other] :
       {std::pair(kWhere, "%new - %old"), {"where(greater(%x, 0f), reverse(%old, axis=1), %old)", "%x"}}) {
    Stateful model = replacing(update, other);
    EXPECT_FALSE(model.state().isInPlace);
    checkReplacing(model);
  }
}

}  // namespace
}  // namespace irc::testing
