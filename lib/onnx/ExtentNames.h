#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace irc::onnx {

/// `text` as a word that Relay text reads as the name of an extent: "past + 1" gives "past_1".
std::string identifierFor(std::string_view text);

/// Hands out the names of one model's extents.
class ExtentNames {
 public:
  /// `identifierFor(text)`, with a number behind it if that has been handed out before.
  std::string fresh(std::string_view text);

 private:
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
};

}  // namespace irc::onnx
