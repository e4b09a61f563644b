// A back end as a plug-in: oneDNN runs dense and conv2d layers, each with its bias and relu, and irc runs the rest.
//
//   irc run examples/onednn/convnet.relay --params weights.npz --random --plugin build/lib/onednn_plugin.so

#include <dnnl.hpp>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "irc/driver/Plugin.h"
#include "irc/ir/Rule.h"
#include "irc/pattern/Matcher.h"

namespace {

using dnnl::memory;
using irc::Match;
using irc::Node;
using irc::Pattern;
using irc::Shape;
using irc::Value;

constexpr auto kFloat = memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

irc::Objection supported(const Match& match, Value) {
  const irc::Type &input = match.type("x"), &weight = match.type("weight"), &result = match.type("product");
  if (input.dtype() != irc::DType::F32 || result.dtype() != irc::DType::F32) return "oneDNN is set up for float32 only";
  if (input.rank() != weight.rank() || input.size() == 0 || result.size() == 0) return "the input is no plain batch";
  const Node& product = match.node("product");
  if (product.is("nn.conv2d") && weight.dim(0) != result.dim(1)) return "the weight has a depth multiplier";
  if (!match.has("bias")) return std::nullopt;
  const irc::Type& bias = match.type("bias");
  const Node& sum = match.node("sum");
  const bool onChannels = sum.is("nn.bias_add")
                              ? (sum.attrs["axis"].integer() - 1) % result.rank() == 0
                              : bias.rank() >= result.rank() - 1 && bias.dim(1 - result.rank()) == result.dim(1);
  if (!onChannels || bias.size() != result.dim(1) || sum.type != result) return "the bias is not one value per channel";
  return std::nullopt;
}

/// `op` on constant weights, then perhaps a bias, then perhaps a relu.
Pattern layer(const std::string& op, irc::AttrPatterns attrs = {}) {
  const Pattern product =
      Pattern::call(op, {Pattern::any("x"), Pattern::constant("weight")}, std::move(attrs)).named("product");
  const Pattern bias = Pattern::constant("bias");
  const Pattern sum = Pattern::call("nn.bias_add", {product, bias}) | Pattern::call("add", {product, bias});
  return Pattern::optional("nn.relu", {sum.named("sum") | product}).where(supported);
}

const Pattern kDense = layer("nn.dense");
const Pattern kConv2d =
    layer("nn.conv2d", {{"data_layout", "NCHW"}, {"kernel_layout", "OIHW"}})
        .where([](const Match& match, Value) -> irc::Objection {
          const std::string& layout = match.node("product").attrs["out_layout"].text();
          return layout.empty() || layout == "NCHW" ? irc::Objection() : "the result is not in NCHW";
        });

memory::desc rowMajor(const Shape& shape) { return {shape, kFloat, irc::denseStrides(shape)}; }
memory::desc anyLayout(const Shape& shape) { return {shape, kFloat, memory::format_tag::any}; }

/// A region as a list of primitives. Weights are packed once, and values stay in oneDNN's layouts between layers.
class Program {
 public:
  /// False if the region holds a composite that these patterns did not make.
  bool build(const irc::Function& region) {
    std::vector<memory> values(region.nodes().size());
    for (size_t id = 0; id < values.size(); ++id) {
      const Node& node = region.nodes()[id];
      if (node.kind == irc::NodeKind::Param && node.type.isTensor()) {
        values[id] = inputs_.emplace_back(rowMajor(node.type.shape()), engine_, nullptr);
      } else if (node.constant.defined()) {
        values[id] = constant(node.constant, node.type.shape(), rowMajor(node.type.shape()));
      } else if (node.callee && node.operands.size() == 1) {
        const std::optional<Match> match = irc::matchAt(*node.callee, node.callee->result(), kDense | kConv2d);
        if (!match || match->node("x").kind != irc::NodeKind::Param) return false;
        values[id] = addLayer(*match, values[node.operands[0].id]);
      } else if (node.kind != irc::NodeKind::Tuple || id != region.result().id) {
        return false;
      }
    }
    const Node& result = region[region.result()];
    for (Value value : result.kind == irc::NodeKind::Tuple ? result.operands : irc::Values{region.result()}) {
      outputs_.emplace_back(rowMajor(region[value].type.shape()), engine_, nullptr);
      addCopy(values[value.id], outputs_.back());
    }
    return true;
  }

  void run(const void* const* inputs, void* const* outputs) {
    // Calls share the buffers between layers, and each call keeps oneDNN's threads busy anyway.
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].set_data_handle(const_cast<void*>(inputs[i]));
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].set_data_handle(outputs[i]);
    for (const auto& [primitive, arguments] : steps_) primitive.execute(stream_, arguments);
    stream_.wait();
  }

 private:
  using Arguments = std::unordered_map<int, memory>;

  /// With oneDNN's own scratch memory, a primitive may run only on the thread that made it.
  static dnnl::primitive_attr withOwnScratch() {
    dnnl::primitive_attr attr;
    attr.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return attr;
  }

  void addStep(const dnnl::primitive_desc_base& plan, Arguments arguments) {
    arguments.emplace(DNNL_ARG_SCRATCHPAD, memory(plan.scratchpad_desc(), engine_));
    steps_.emplace_back(dnnl::primitive(plan.get()), std::move(arguments));
  }

  void addCopy(const memory& from, const memory& to) {
    addStep(dnnl::reorder::primitive_desc(from, to, withOwnScratch()), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  memory constant(const irc::Tensor& data, const Shape& shape, const memory::desc& layout) {
    if (!data.defined()) throw irc::error({}, "oneDNN needs the values of the weights");
    memory source(rowMajor(shape), engine_, data.data()), packed(layout, engine_);
    dnnl::reorder(source, packed).execute(stream_, source, packed);
    stream_.wait();
    return packed;
  }

  dnnl::primitive_desc planLayer(const Match& match, const Shape& weight, const memory::desc& bias) const {
    dnnl::primitive_attr attr = withOwnScratch();
    if ((*match.function)[match.root].is("nn.relu")) {
      dnnl::post_ops relu;
      relu.append_eltwise(1, dnnl::algorithm::eltwise_relu, 0, 0);
      attr.set_post_ops(relu);
    }
    const Node& product = match.node("product");
    const memory::desc input = anyLayout(match.type("x").shape()), result = anyLayout(product.type.shape());
    if (product.is("nn.dense")) {
      return dnnl::inner_product_forward::primitive_desc({kInference, input, anyLayout(weight), bias, result}, attr,
                                                         engine_);
    }
    // Each of these attributes has short forms that repeat themselves.
    const auto pair = [&](const char* name, size_t first = 0, int64_t offset = 0) {
      const Shape values = product.attrs[name].integers();
      return Shape{values[first % values.size()] + offset, values[(first + 1) % values.size()] + offset};
    };
    return dnnl::convolution_forward::primitive_desc(
        {kInference, dnnl::algorithm::convolution_direct, input, anyLayout(weight), bias, result, pair("strides"),
         pair("dilation", 0, -1), pair("padding"), pair("padding", 2)},
        attr, engine_);
  }

  memory addLayer(const Match& match, memory input) {
    const Node& product = match.node("product");
    const Shape channels{product.type.dim(1)};
    Shape weight = match.type("weight").shape();
    if (const int64_t groups = product.is("nn.conv2d") ? product.attrs["groups"].integer() : 1; groups > 1) {
      weight[0] /= groups;
      weight.insert(weight.begin(), groups);
    }
    const dnnl::primitive_desc plan = planLayer(match, weight, match.has("bias") ? rowMajor(channels) : memory::desc());
    if (input.get_desc() != plan.src_desc(0)) {
      const memory converted(plan.src_desc(0), engine_);
      addCopy(std::exchange(input, converted), converted);
    }
    memory result(plan.dst_desc(0), engine_);
    Arguments arguments{{DNNL_ARG_SRC, input},
                        {DNNL_ARG_WEIGHTS, constant(match.node("weight").constant, weight, plan.weights_desc(0))},
                        {DNNL_ARG_DST, result}};
    if (match.has("bias"))
      arguments[DNNL_ARG_BIAS] = constant(match.node("bias").constant, channels, rowMajor(channels));
    addStep(plan, std::move(arguments));
    return result;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<memory> inputs_;
  std::vector<memory> outputs_;
  std::vector<std::pair<dnnl::primitive, Arguments>> steps_;
  std::mutex mutex_;
};

/// An empty kernel leaves the region to irc.
irc::ExternalKernel compileRegion(const irc::Function& region) {
  try {
    auto program = std::make_shared<Program>();
    if (!program->build(region)) return {};
    return [program](const void* const* inputs, void* const* outputs) { program->run(inputs, outputs); };
  } catch (const dnnl::error& failure) {
    if (failure.status == dnnl_unimplemented) return {};
    throw irc::error(region.loc(), "oneDNN cannot compile @{}: {}", region.name(), failure.what());
  }
}

}  // namespace

IRC_PLUGIN(compiler) {
  compiler.addRule(irc::Rule::composite("dnnl.dense", kDense));
  compiler.addRule(irc::Rule::composite("dnnl.conv2d", kConv2d));
  compiler.addBackend("dnnl", compileRegion);
}
