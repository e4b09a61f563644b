#pragma once

#include <cstddef>
#include <string_view>

/// The classes of characters in Relay text, which is UTF-8.
namespace irc::text {

constexpr bool isDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool isSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
/// Bytes of UTF-8 sequences count as letters.
constexpr bool isWordChar(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0;
}

/// A character that web pages, word processors and input methods put in the place of plain text.
struct Lookalike {
  std::string_view written;
  std::string_view meant;

  constexpr bool isBlank() const { return meant == " "; }
};

inline constexpr Lookalike kLookalikes[] = {
    {"\u00a0", " "},  {"\u2002", " "},  {"\u2003", " "},  {"\u2007", " "},   {"\u2009", " "},
    {"\u200b", " "},  {"\u202f", " "},  {"\u3000", " "},  {"\ufeff", " "},   {"\u00d7", "*"},
    {"\u2013", "-"},  {"\u2014", "-"},  {"\u2212", "-"},  {"\u2018", "\""},  {"\u2019", "\""},
    {"\u201c", "\""}, {"\u201d", "\""}, {"\u201e", "\""}, {"\u2026", "..."}, {"\u2192", "->"},
    {"\uff08", "("},  {"\uff09", ")"},  {"\uff0c", ","},  {"\uff1a", ":"},   {"\uff1b", ";"}};

/// The one that `text` starts with, or null.
constexpr const Lookalike* lookalikeAt(std::string_view text) {
  if (text.empty() || (text[0] & 0x80) == 0) return nullptr;
  for (const Lookalike& lookalike : kLookalikes) {
    if (text.starts_with(lookalike.written)) return &lookalike;
  }
  return nullptr;
}

/// The length of the word that `text` starts with.
constexpr size_t wordLength(std::string_view text) {
  size_t length = 0;
  while (length < text.size() && isWordChar(text[length]) &&
         ((text[length] & 0x80) == 0 || !lookalikeAt(text.substr(length))))
    ++length;
  return length;
}

}  // namespace irc::text
