#include "ExtentDeclaration.h"

#include <charconv>

#include "Names.h"

namespace irc::text {
namespace {

int64_t parseBound(Lexer& in) {
  const Token token = in.expect(TokenKind::Number, "a number that is not negative");
  int64_t value = 0;
  const char* end = token.text.data() + token.text.size();
  const auto [stop, status] = std::from_chars(token.text.data(), token.text.data() + token.text.size(), value);
  if (status != std::errc() || stop != end || value > Extent::kLargest)
    throw error(in.loc(token), "an extent is a whole number from 0 to {}, not {}", Extent::kLargest, token.text);
  return value;
}

/// The lexer would take the second dot of `1..512` for the start of a field.
bool acceptDots(Lexer& in) {
  const size_t offset = in.peek().offset;
  if (!in.at(".") || !in.textAfter(offset).starts_with("..")) return false;
  in.seek(offset + 2);
  return true;
}

}  // namespace

Token takeExtentName(Lexer& in) {
  Token name = in.expect(TokenKind::Word, "an extent's name");
  while (in.at(TokenKind::Field) && in.peek().offset == name.range().end())
    name.text = {name.text.data(), name.text.size() + in.take().text.size()};
  return name;
}

ExtentDeclaration parseExtentDeclaration(Lexer& in) {
  in.expect("extent");
  const Token word = takeExtentName(in);
  const std::string name(word.text);
  if ((isPlainWord(name) && dottedNameText(name) != name) || parseDType(name))
    throw error(in.loc(word), "an extent cannot be called {}", name);
  int64_t min = 0;
  int64_t max = Extent::kLargest;
  if (in.accept("=")) {
    const size_t start = in.peek().offset;
    min = parseBound(in);
    if (!acceptDots(in)) {
      max = min;
    } else if (in.at(TokenKind::Number)) {
      max = parseBound(in);
    }
    if (min > max) throw error(in.loc(in.since(start)), "the range of {} is empty: {} is above {}", name, min, max);
  }
  Extent extent = Extent::named(name, min, max);
  if (in.accept("typical")) extent = Extent::named(name, min, max, parseBound(in));
  if (!in.accept(";")) throw in.expected("';'").hint("for example: extent length = 1..512;");
  return {word.text, word.range(), std::move(extent)};
}

std::string declarationText(const Extent& named) {
  std::string text = "extent " + named.name();
  const bool isBounded = named.max() < Extent::kLargest;
  if (named.min() > 0 || isBounded) text += fmt::format(" = {}..", named.min());
  if (isBounded) text += std::to_string(named.max());
  if (named.typical() != Extent::named(named.name(), named.min(), named.max()).typical())
    text += fmt::format(" typical {}", named.typical());
  return text + ';';
}

bool hasDefaultRange(const Extent& named) {
  const Extent plain = Extent::named(named.name());
  return named.min() == plain.min() && named.max() == plain.max() && named.typical() == plain.typical();
}

}  // namespace irc::text
