#include "OnnxModelTest.h"
#include "irc/support/Random.h"
#include "passes/FoldConstants.h"

namespace irc {
namespace {

constexpr int64_t kFeatures = 3;
constexpr int64_t kHidden = 8;

/// Scalars aside.
size_t constantBytes(const Function& fn) {
  size_t bytes = 0;
  for (const Node& each : fn.nodes()) {
    if (each.kind == NodeKind::Constant && each.type.rank() > 0) bytes += each.constant.bytes();
    if (each.callee) bytes += constantBytes(*each.callee);
  }
  return bytes;
}

class RecurrentTest : public OnnxModelTest {
 protected:
  void addWeight(const std::string& name, const Shape& shape) {
    const Tensor values = randomTensor(DType::F32, shape, proto.graph().initializer_size());
    ::onnx::TensorProto& weight = *proto.mutable_graph()->add_initializer();
    weight.set_name(name);
    weight.set_data_type(::onnx::TensorProto::FLOAT);
    for (const int64_t extent : shape) weight.add_dims(extent);
    weight.set_raw_data(values.data(), values.bytes());
  }

  /// Of the constants that are left after folding.
  size_t weightBytes(const std::string& node, int64_t gates, int64_t steps) {
    parse(fmt::format("g (float[{}, 1, {}] x) => (float y) {{ y = {} }}", steps, kFeatures, node));
    addWeight("w", {2, gates * kHidden, kFeatures});
    addWeight("r", {2, gates * kHidden, kHidden});
    addWeight("b", {2, 2 * gates * kHidden});
    addWeight("p", {2, 3 * kHidden});
    return constantBytes(*foldConstants(import(), {}).entry());
  }
};

TEST_F(RecurrentTest, AllStepsShareTheirWeights) {
  const std::pair<const char*, int64_t> layers[] = {
      {R"(RNN<direction = "bidirectional">(x, w, r, b))", 1},
      {R"(GRU<direction = "bidirectional">(x, w, r, b))", 3},
      {R"(GRU<direction = "bidirectional", linear_before_reset = 1>(x, w, r, b))", 3},
      {R"(LSTM<direction = "bidirectional">(x, w, r, b, none, none, none, p))", 4}};
  for (const auto& [node, gates] : layers) {
    const size_t bytes = weightBytes(node, gates, 3);
    EXPECT_GE(bytes, 2 * gates * kHidden * kHidden * sizeof(float)) << node;
    EXPECT_EQ(weightBytes(node, gates, 9), bytes) << node;
  }
}

}  // namespace
}  // namespace irc
