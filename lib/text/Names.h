#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "Characters.h"
#include "irc/ir/Attr.h"

namespace irc::text {

inline bool isPlainWord(std::string_view name) {
  return !name.empty() && !isDigit(name[0]) && wordLength(name) == name.size();
}

/// `name` as it is written after `%` or `@`: in quotes unless it is a plain word.
inline std::string nameText(std::string_view name) {
  return isPlainWord(name) ? std::string(name) : Attr(std::string(name)).str();
}

/// The name of an operator or an attribute: in quotes unless it is words with dots between them, and no keyword.
inline std::string dottedNameText(std::string_view name) {
  bool plain = true;
  for (size_t start = 0, end = 0; plain && end < name.size(); start = end + 1) {
    end = std::min(name.find('.', start), name.size());
    plain = isPlainWord(name.substr(start, end - start));
  }
  for (const std::string_view keyword :
       {"", "fn", "if", "let", "meta", "match", "ref", "ref_read", "ref_write", "free_var", "return", "Tensor", "True",
        "False", "None", "nullptr", "inff", "nanf"}) {
    plain = plain && name != keyword;
  }
  return plain ? std::string(name) : Attr(std::string(name)).str();
}

}  // namespace irc::text
