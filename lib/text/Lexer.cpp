#include "Lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "irc/support/DType.h"
#include "support/Terminal.h"

namespace irc::text {
namespace {

constexpr size_t kMaxLooseName = 4096;
constexpr size_t kMaxShownToken = 40;

bool isOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

}  // namespace

Lexer::Lexer(std::shared_ptr<const Source> source, size_t offset) : source_(std::move(source)), text_(source_->text) {
  seek(offset);
}

Token Lexer::take() {
  const Token taken = token_;
  seek(taken.range().end());
  return taken;
}

void Lexer::seek(size_t offset) {
  lastEnd_ = offset;
  token_ = {};
  const size_t start = skipBlanks(offset, token_);
  if (start == text_.size()) {
    token_.offset = offset;  // An error about the end belongs on the last line that has something on it.
    return;
  }
  if (const Lookalike* odd = lookalike(start)) {
    throw error(loc(Range{start, odd->written.size()}), "the character {} only looks like {}", odd->written, odd->meant)
        .hint(fmt::format("type {} in its place; a name that holds it is written in quotes", odd->meant));
  }
  const char first = text_[start];
  const char second = charAt(start + 1);
  size_t end = 0;
  if (first == '%' || first == '@') {
    token_.kind = first == '%' ? TokenKind::Local : TokenKind::Global;
    end = second == '"' ? endOfString(start + 1) : isDigit(second) ? endOfDigits(start + 1) : endOfWord(start + 1);
  } else if (isDigit(first)) {
    token_.kind = TokenKind::Number;
    end = endOfNumber(start);
  } else if (isWordChar(first)) {
    token_.kind = TokenKind::Word;
    end = endOfWord(start);
    while (charAt(end) == '.' && endOfWord(end + 1) > end + 1 && !isDigit(charAt(end + 1))) end = endOfWord(end + 1);
  } else if (first == '"') {
    token_.kind = TokenKind::String;
    end = endOfString(start);
  } else if (first == '.' && isDigit(second)) {
    token_.kind = TokenKind::Field;
    end = endOfDigits(start + 1);
  } else {
    token_.kind = TokenKind::Symbol;
    end = endOfSymbol(start);
  }
  token_.offset = start;
  token_.text = text_.substr(start, end - start);
}

size_t Lexer::skipBlanks(size_t offset, Token& notes) const {
  size_t docStart = std::string_view::npos;
  while (offset < text_.size()) {
    const char first = text_[offset];
    const char second = charAt(offset + 1);
    if (isSpace(first)) {
      notes.startsLine |= first == '\n' || first == '\r';
      ++offset;
    } else if (const Lookalike* odd = lookalike(offset); odd != nullptr && odd->isBlank()) {
      offset += odd->written.size();
    } else if (first == '/' && second == '*') {
      if (startsWith(offset, "/* ty=")) notes.typeComment = offset + 6;
      offset = endOfComment(offset);
    } else if ((first == '/' && second == '/') || (first == '#' && second != '[')) {
      const size_t end = std::min(text_.find_first_of("\r\n", offset), text_.size());
      if (startsWith(offset, "# ty=")) {
        notes.typeComment = offset + 5;
        sawOldComment_ = true;
      }
      if (startsWith(offset, "///") && charAt(offset + 3) != '/') {
        docStart = std::min(docStart, offset);
        notes.doc = text_.substr(docStart, end - docStart);
      } else {
        docStart = std::string_view::npos;
      }
      offset = end;
    } else {
      break;
    }
  }
  return offset;
}

size_t Lexer::endOfComment(size_t offset) const {
  int depth = 0;
  for (size_t i = offset; i + 1 < text_.size(); ++i) {
    if (text_[i] == '/' && text_[i + 1] == '*') {
      ++depth;
      ++i;
    } else if (text_[i] == '*' && text_[i + 1] == '/') {
      if (--depth == 0) return i + 2;
      ++i;
    }
  }
  throw error(loc(Range{offset, 2}), "this comment is never closed").hint("end it with */; comments nest");
}

size_t Lexer::endOfString(size_t offset) const {
  for (size_t i = offset + 1; i < text_.size() && text_[i] != '\n'; ++i) {
    if (text_[i] == '"') return i + 1;
    if (text_[i] == '\\') ++i;
  }
  throw error(loc(Range{offset, 1}), "this string is never closed").hint("end it with \" on the same line");
}

size_t Lexer::endOfDigits(size_t offset) const {
  while (isDigit(charAt(offset))) ++offset;
  return offset;
}

size_t Lexer::endOfWord(size_t offset) const { return offset + wordLength(text_.substr(offset)); }

size_t Lexer::endOfNumber(size_t offset) const {
  offset = endOfDigits(offset);
  if (charAt(offset) == '.' && charAt(offset + 1) != '.') offset = endOfDigits(offset + 1);
  if (isOneOf(charAt(offset), "eE") && isOneOf(charAt(offset + 1), "+-")) offset += 2;
  return endOfWord(offset);
}

size_t Lexer::endOfSymbol(size_t offset) const {
  const char first = text_[offset];
  if (isOneOf(first, "(),;[]{}")) return offset + 1;
  for (const std::string_view symbol : {"...", "->", "=>", "==", "!=", "<=", ">=", "&&", "||", "<<", ">>", "#["}) {
    if (first == symbol[0] && startsWith(offset, symbol)) return offset + symbol.size();
  }
  if (first < ' ' || first > '~') {
    throw error(loc(Range{offset, 1}), "unexpected byte 0x{:02x}", static_cast<unsigned char>(first))
        .hint(first == '\x1b' ? "this is a terminal's colour code; save the text without colour"
                              : "this looks like a binary file, or UTF-16 with no byte-order mark; save it as UTF-8");
  }
  return offset + 1;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

Token Lexer::expect(std::string_view text) {
  if (!at(text)) throw expected(fmt::format("'{}'", text));
  return take();
}

Token Lexer::expect(TokenKind kind, std::string_view what) {
  if (!at(kind)) throw expected(what);
  return take();
}

Error Lexer::expected(std::string_view what) const {
  if (at(TokenKind::End)) return error(loc(token_), "expected {}, but the file ends here", what);
  Error failure = error(loc(token_), "expected {}, found '{}'", what, token_.text.substr(0, kMaxShownToken));
  if (printable(token_.text) != token_.text)
    return std::move(failure).hint("this is not UTF-8; save the file as UTF-8");
  if (at("%")) return std::move(failure).hint("a remainder is written floor_mod(a, b)");
  if (at("?")) return std::move(failure).hint("a choice is written where(c, a, b)");
  if (text_.substr(0, token_.range().end()).ends_with("**")) return std::move(failure).hint(std::string(kPowerHint));
  if (at("in")) return std::move(failure).hint("an index and its extent are written k < K");
  if (at("'")) return std::move(failure).hint("a string is written in double quotes");
  return failure;
}

std::string_view Lexer::textAfter(size_t offset) const {
  Token ignored;
  return text_.substr(skipBlanks(offset, ignored));
}

bool Lexer::assignsAt(size_t offset) const {
  const std::string_view rest = textAfter(offset);
  return rest.starts_with('=') && !rest.starts_with("==") && !rest.starts_with("=>");
}

void Lexer::skipBrackets() {
  int depth = 0;
  for (size_t i = token_.offset; i < text_.size(); ++i) {
    if (text_[i] == '"') {
      i = endOfString(i) - 1;
    } else if (isOneOf(text_[i], "([{")) {
      ++depth;
    } else if (isOneOf(text_[i], ")]}") && --depth == 0) {
      seek(i + 1);
      return;
    }
  }
  throw error(loc(token_), "this '{}' is never closed", token_.text);
}

std::string_view Lexer::looseName() const {
  const size_t start = token_.offset + 1;
  size_t end = token_.range().end();
  for (; end < text_.size() && end - start < kMaxLooseName; ++end) {
    const char c = text_[end];
    if (const Lookalike* odd = lookalike(end); odd != nullptr && odd->isBlank()) break;
    if (isWordChar(c)) continue;
    if (isSpace(c) || isOneOf(c, ",(){};=%\"") || startsWith(end, "/*")) break;
    if (c != ':' || text_[end - 1] == ':') continue;
    const std::string_view word = text_.substr(end + 1, endOfWord(end + 1) - end - 1);
    const char next = charAt(end + 1);
    if (isSpace(next) || next == '(' || startsWith(end, ":Tensor[") || parseDType(word)) break;
  }
  return text_.substr(start, end - start);
}

std::string Lexer::contents(const Token& token) const {
  std::string_view text = token.text.substr(token.kind == TokenKind::Local || token.kind == TokenKind::Global);
  if (!text.starts_with('"')) return std::string(text);
  text = text.substr(1, text.size() - 2);
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\\') {
      result += text[i];
      continue;
    }
    const char kind = text[++i];
    const char* hex = text.data() + i + 1;
    unsigned char byte = 0;
    if (const size_t known = std::string_view("ntr\"\\").find(kind); known != std::string_view::npos) {
      result += "\n\t\r\"\\"[known];
    } else if (kind == 'x' && i + 2 < text.size() && std::from_chars(hex, hex + 2, byte, 16).ptr == hex + 2) {
      result += static_cast<char>(byte);
      i += 2;
    } else {
      throw error(loc(token), "unknown escape \\{} in a string", kind).hint(R"(the escapes are \" \\ \t \r \n \xHH)");
    }
  }
  return result;
}

}  // namespace irc::text
