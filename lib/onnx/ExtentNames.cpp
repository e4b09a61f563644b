#include "ExtentNames.h"

#include <algorithm>
#include <array>
#include <utility>

#include "irc/support/DType.h"

namespace irc::onnx {
namespace {

constexpr size_t kLongestName = 64;
/// The words that mean something else where Relay text has an extent.
constexpr auto kKeywords =
    std::to_array<std::string_view>({"False",   "None", "Tensor",  "True", "floor_divide", "fn",        "free_var",
                                     "if",      "inf",  "inff",    "let",  "match",        "maximum",   "meta",
                                     "minimum", "nanf", "nullptr", "ref",  "ref_read",     "ref_write", "return"});

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordCharacter(char c) { return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

}  // namespace

std::string identifierFor(std::string_view text) {
  std::string word;
  bool followsGap = false;
  for (const char c : text.substr(0, kLongestName)) {
    if (std::exchange(followsGap, !isWordCharacter(c)) && !followsGap && !word.empty()) word += '_';
    if (!followsGap) word += c;
  }
  if (word.empty() || isDigit(word[0]) || word == "_") return "n" + word;
  return std::ranges::count(kKeywords, word) > 0 || parseDType(word) ? word + "_" : word;
}

std::string ExtentNames::fresh(std::string_view text) {
  const std::string stem = identifierFor(text);
  std::string name = stem;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++repeats_[stem] + 1);
  return name;
}

}  // namespace irc::onnx
