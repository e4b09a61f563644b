#include <algorithm>
#include <random>
#include <set>

#include "Graphs.h"
#include "passes/MergeComposites.h"
#include "passes/Partition.h"

namespace irc::test {
namespace {

const std::string kRules = R"(
  pattern "near.chain"(%a) { tanh(exp(%a)) }
  pattern "near.exp"(%a) { exp(%a) }
  pattern "near.add"(%a, %b) { add(%a, %b) }
  pattern "near.split"(%a) { split(%a) }
  pattern "near.join"(%parts) { concatenate(%parts) }
  pattern "near.ones"() { ones() }
  pattern "far.relu"(%a) { nn.relu(%a) }
  pattern "far.mul"(%a, %b) { multiply(%a, %b) }
)";

std::string model(const std::string& body) {
  return kRules + "def @net(%x: Tensor[(2, 3), float32], %y: Tensor[(2, 3), float32]) {\n" + body + "\n}";
}

Outcome partitioned(const std::string& body) { return transform(model(body), {mergeComposites, partition}); }

TEST(Composites, EarlierPatternsWin) {
  const Outcome outcome = transform(model("exp(tanh(exp(%x)))"), {mergeComposites});
  EXPECT_EQ(outcome.outline(), "[near.chain] [near.exp]");
  EXPECT_NE(printRelay(outcome.module).find(R"(PartitionedFromPattern="exp_tanh_")"), std::string::npos);
}

TEST(Composites, HideNoValueThatIsUsedOutside) {
  const Outcome outcome = transform(model("%0 = exp(%x);\n(tanh(%0), %0)"), {mergeComposites});
  EXPECT_EQ(outcome.outline(), "[near.exp] tanh");
  EXPECT_TRUE(outcome.says("pattern \"near.chain\" does not match: the exp at test.relay:11:6 is also used by"));
}

TEST(Composites, ARepeatedValueIsOneParameter) {
  EXPECT_EQ(transform(model("%x + %x"), {mergeComposites}).module.entry()->nodes().back().operands.size(), 1);
}

TEST(Partition, JoinsNeighboursOfOneBackEnd) {
  const Outcome outcome = partitioned("nn.relu(exp(%x) + exp(%y) + 2f) * %x");
  EXPECT_EQ(outcome.outline(), "@near_0 @far_0");
  const FunctionRef near = outcome.module.find("near_0");
  EXPECT_EQ(near->attrs()["Codegen"].text(), "near");
  EXPECT_EQ(near->params().size(), 2) << "the constant moves inside";
}

TEST(Partition, MakesNoCycle) {
  const Outcome outcome = partitioned("%0 = exp(%x); %0 + nn.relu(%0)");
  EXPECT_EQ(outcome.outline(), "@near_0 @far_0 @near_1");
  EXPECT_TRUE(outcome.says("a path from there leaves the region and comes back"));
  EXPECT_EQ(partitioned("%0 = split(%x, indices_or_sections=2); %0.1 + sigmoid(%0.0)").outline(),
            "@near_0 sigmoid @near_1");
  EXPECT_EQ(partitioned(R"(%0 = ones(shape=[3], dtype="float32"); %0 + -%0)").outline(), "@near_0 negative @near_1");
  // Either pair could be joined, but not both.
  EXPECT_EQ(partitioned("%0 = exp(%x); %1 = nn.relu(%y); (%0 + %1, %0 * %1)").module.functions.size(), 4);
}

TEST(Partition, JoinsThroughTuplesAndAcrossAnEarlyOutput) {
  EXPECT_EQ(partitioned("%0 = split(%x, indices_or_sections=2); concatenate((%0.1, exp(%0.0)))").outline(), "@near_0");
  EXPECT_EQ(partitioned("%0 = exp(%x); %1 = -%0; (%1, %0 + sigmoid(exp(%y)))").outline(),
            "@near_0 sigmoid @near_1 negative");
}

TEST(Partition, WorksOnEveryFunctionAndOnlyOnce) {
  const std::string text = kRules + R"(
    def @near_0(%a: Tensor[(3), float32]) { exp(exp(%a)) }
    def @forward(%x: Tensor[(3), float32]) { %0 = fn (%b: Tensor[(3), float32]) { %b + %b }; exp(%0(@near_0(%x))) })";
  const Outcome outcome = transform(text, {mergeComposites, partition});
  EXPECT_EQ(Outcome::outlineOf(*outcome.module.find("near_0")), "@near_1");
  EXPECT_EQ(outcome.module.functions.size(), 5);
  EXPECT_EQ(printRelay(runPasses(outcome.module, {mergeComposites, partition}).module), printRelay(outcome.module));
}

TEST(Partition, HandlesALongLadder) {
  std::string body = "%0 = exp(%x); %1 = -%y;";
  for (int i = 2; i < 10'000; i += 2) {
    body += fmt::format("%{} = %{} + %{}; %{} = -%{};\n", i, i - 2, i - 1, i + 1, i - 1);
  }
  const Module module = partition(mergeComposites(read(model(body + "%9998")), {}), {});
  ASSERT_EQ(module.functions.size(), 2);
  EXPECT_EQ(Outcome{module}.count("negative"), 4999);
}

TEST(Partition, KeepsRegionsWholeAcrossManyLongSkipEdges) {
  constexpr int kDepth = 3'000;
  std::string body = "%0 = exp(%x);";
  for (int i = 1; i < kDepth; ++i) body += fmt::format("%{} = exp(%{});\n", i, i - 1);
  body += fmt::format("%{} = -%{};\n", kDepth, kDepth - 1);
  for (int i = 1; i <= kDepth; ++i) body += fmt::format("%{} = %{} + %{};\n", kDepth + i, kDepth + i - 1, kDepth - i);
  const Module module = partition(mergeComposites(read(model(fmt::format("{}%{}", body, 2 * kDepth))), {}), {});
  EXPECT_EQ(Outcome{module}.outline(), "@near_0 negative @near_1");
}

/// Random graphs and random pattern tables over the same few operators.
class RandomText {
 public:
  explicit RandomText(unsigned seed) : random_(seed) {}

  std::string module() {
    std::string text;
    for (size_t i = 0, count = 3 + below(8); i < count; ++i) {
      used_.clear();
      const std::string body = pattern(1 + static_cast<int>(below(2)) * static_cast<int>(below(3)));
      std::string params;
      for (const std::string& name : used_) params += name + ", ";
      text += fmt::format("pattern \"{}.p{}\"({}) {{ {} }}\n", pick({"red", "red", "blue"}), i, params, body);
    }
    text += "pattern \"red.split\"(%a) { split(%a) }\npattern \"red.join\"(%a) { concatenate(%a) }\n";
    text += "def @net(%x: Tensor[(2, 3), float32], %y: Tensor[(2, 3), float32]) {\n";
    std::vector<std::string> values{"%x", "%y"};
    const auto operand = [&] { return values[values.size() - 1 - below(std::min<size_t>(values.size(), 5))]; };
    for (size_t i = 0, count = 5 + below(30); i < count; ++i) {
      const std::string a = operand(), b = below(8) == 0 ? "0.5f" : operand();
      if (below(8) == 0) {
        text += fmt::format("%{0} = split({1}, indices_or_sections=2);\n%{2} = concatenate((%{0}.1, {3}(%{0}.0)));\n",
                            100 + i, a, i, unary());
      } else if (below(2) == 0) {
        text += fmt::format("%{} = {}({});\n", i, unary(), a);
      } else {
        text += fmt::format("%{} = {}({}, {});\n", i, binary(), a, b);
      }
      values.push_back(fmt::format("%{}", i));
    }
    return text + fmt::format("({}, {}, {})\n}}", values.back(), operand(), values[below(values.size())]);
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  std::string pick(const std::vector<std::string>& choices) { return choices[below(choices.size())]; }
  std::string unary() { return pick({"tanh", "negative", "nn.relu"}); }
  std::string binary() { return pick({"add", "subtract", "maximum"}); }

  std::string pattern(int depth) {
    if (depth == 0) return *used_.insert(pick({"%a", "%b", "%c", "%d", "%e"})).first;
    const std::string first = pattern(depth - 1);
    const std::string optional = depth > 1 && below(3) == 0 ? "?" : "";
    if (below(2) == 0) return unary() + optional + "(" + first + ")";
    const std::string second = pattern(static_cast<int>(below(depth)));
    const std::string call = binary() + optional + "(" + first + ", " + second + ")";
    return below(4) == 0 ? "(" + call + " | " + pattern(depth) + ")" : call;
  }

  std::mt19937 random_;
  std::set<std::string> used_;
};

/// Fails if a region feeds another of its back end directly, and by no path through a third operator or region.
void expectNoRegionsCouldJoin(const Function& fn) {
  const auto backend = [&](Value v) { return fn[v].callee ? fn[v].callee->attrs()["Codegen"].text() : ""; };
  for (Value first{0}; first.id < fn.nodes().size(); ++first.id) {
    if (backend(first).empty()) continue;
    std::set<Value> direct{first}, indirect;
    for (Value v{first.id + 1}; v.id < fn.nodes().size(); ++v.id) {
      const auto reads = [&](const std::set<Value>& values) {
        return std::any_of(fn[v].operands.begin(), fn[v].operands.end(), [&](Value o) { return values.contains(o); });
      };
      EXPECT_FALSE(backend(v) == backend(first) && reads(direct) && !reads(indirect)) << fn[v].callee->name();
      if (reads(indirect) || reads(direct))
        (fn[v].kind == NodeKind::Field && !reads(indirect) ? direct : indirect).insert(v);
    }
  }
}

TEST(Partition, RandomGraphsKeepTheirResultsAndGetTheLargestAcyclicRegions) {
  size_t regions = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    // A cycle would leave a value undefined, which the verifier in `transform` refuses.
    const Outcome outcome = transform(RandomText(seed).module(), {mergeComposites, partition});
    EXPECT_EQ(outcome.outline().find('['), std::string::npos) << "every composite is in a region";
    expectNoRegionsCouldJoin(*outcome.module.entry());
    regions += outcome.module.functions.size() - 1;
  }
  EXPECT_GT(regions, 400);
}

}  // namespace
}  // namespace irc::test
