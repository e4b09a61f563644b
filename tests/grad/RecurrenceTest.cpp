#include "Recurrences.h"
#include "grad/Differences.h"

namespace irc::test {
namespace {

/// The inputs are `%a`, `%b` and so on.
Module call(const std::string& body, const std::vector<std::string>& shapes) {
  std::string params;
  char name = 'a';
  for (const std::string& shape : shapes)
    params += fmt::format("{}%{}: Tensor[({}), float64]", params.empty() ? "" : ", ", name++, shape);
  return moduleOf(fmt::format("{} def @main({}) {{ {} }}", recurrentOperators(), params, body));
}

TEST(Recurrence, GradientsAgreeWithFiniteDifferences) {
  const std::pair<const char*, std::vector<std::string>> calls[] = {
      {"my.selective_scan(%a, %b, %c, %d, %e)", {"7, 9", "7, 9", "9, 3", "7, 3", "7, 3"}},
      {"my.linear_attention(%a, %b, %c, decay=0.9f)", {"2, 6, 3", "2, 6, 3", "2, 6, 4"}},
      {"my.iir(%a, %b, %c)", {"2, 9", "3", "2"}},
      {"my.dtw(%a, %b)", {"6", "8"}},
      {"my.rnn(%a, %b, %c)", {"5, 2, 9", "9, 9", "9, 9"}},
      {"my.forward(%a, %b)", {"5, 4", "4, 4"}},
      {"my.viterbi(%a, %b)", {"6, 9", "9, 9"}},
      {"my.solve(%a, %b)", {"10, 10", "10, 2"}},
      {"my.down_tree(%a, const([0, 0, 1, 0, 9, -3, 2]))", {"7, 2"}},
      {"my.diffuse(%a, steps=4)", {"6"}},
      {"my.areas(%a)", {"3, 4, 2"}}};
  for (const auto& [body, shapes] : calls) EXPECT_TRUE(agreesWithDifferences(call(body, shapes), 1, {}, true)) << body;
}

TEST(Recurrence, TheLengthStaysOpenInItsGradient) {
  const Module scan = call("my.selective_scan(%a, %b, %c, %d, %e)", {"n, 9", "n, 9", "9, 3", "n, 3", "n, 3"});
  for (const int64_t length : {1, 6}) EXPECT_TRUE(agreesWithDifferences(scan, 2, {{"n", length}}, true));
}

TEST(Recurrence, ItsGradientHasAGradient) {
  EXPECT_TRUE(agreesWithDifferences(gradientOfAll(call("my.gated(%a, %b)", {"2, 5, 3", "2, 5, 3"}))));
}

}  // namespace
}  // namespace irc::test
