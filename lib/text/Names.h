#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "Lexer.h"
#include "irc/ir/Attr.h"

namespace irc::text {

/// `name` as it is written after `%` or `@`: in quotes unless it is a plain word.
inline std::string nameText(std::string_view name) {
  const bool plain = !name.empty() && !isDigit(name[0]) && std::all_of(name.begin(), name.end(), isWordChar);
  return plain && name.find(kNoBreakSpace) == std::string_view::npos ? std::string(name)
                                                                     : Attr(std::string(name)).str();
}

/// The name of an operator or an attribute: in quotes unless it is words with dots between them, and no keyword.
inline std::string dottedNameText(std::string_view name) {
  bool plain = !name.empty() && name.back() != '.' && name.find(kNoBreakSpace) == std::string_view::npos;
  for (size_t i = 0; plain && i < name.size(); ++i) {
    const bool startsWord = i == 0 || name[i - 1] == '.';
    plain = startsWord ? isWordChar(name[i]) && !isDigit(name[i]) : isWordChar(name[i]) || name[i] == '.';
  }
  for (const std::string_view keyword :
       {"fn", "if", "let", "meta", "match", "ref", "Tensor", "True", "False", "None"}) {
    plain = plain && name != keyword;
  }
  return plain ? std::string(name) : Attr(std::string(name)).str();
}

}  // namespace irc::text
