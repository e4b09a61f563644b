#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "Characters.h"
#include "irc/support/Diagnostic.h"

namespace irc::text {

constexpr std::string_view kPowerHint = "a power is written power(a, b)";

/// A range of bytes in the text that is being read.
struct Range {
  size_t offset = 0;
  size_t length = 0;

  size_t end() const { return offset + length; }
};

enum class TokenKind : uint8_t {
  End,
  Word,    ///< A name, perhaps dotted, or a keyword.
  Local,   ///< `%name`, `%7` or `%"any text"`.
  Global,  ///< `@name` or `@"any text"`.
  Number,  ///< With its suffix and without a sign.
  Field,   ///< `.3`.
  String,
  Symbol,
};

struct Token {
  TokenKind kind = TokenKind::End;
  /// As written, with its sigil and quotes.
  std::string_view text;
  size_t offset = 0;
  bool startsLine = false;
  /// Where the type in a `ty=` comment before this token starts; 0 if there is none.
  size_t typeComment = 0;
  /// The `///` lines before this token.
  std::string_view doc;

  Range range() const { return {offset, text.size()}; }
  /// Of a Local or a Global.
  bool quoted() const { return text.size() > 1 && text[1] == '"'; }
};

/// A stream of tokens with one token of lookahead. Every failure throws a located `Error`.
class Lexer {
 public:
  explicit Lexer(std::shared_ptr<const Source> source, size_t offset = 0);

  const Token& peek() const { return token_; }
  Token take();
  /// Goes on from `offset`, as if the last token had ended there.
  void seek(size_t offset);
  /// Where the last token that was taken ends.
  size_t lastEnd() const { return lastEnd_; }
  /// From `offset` to the end of the last token that was taken.
  Range since(size_t offset) const { return {offset, lastEnd_ - offset}; }

  /// Whether the next token is this word or symbol.
  bool at(std::string_view text) const { return token_.text == text; }
  bool at(TokenKind kind) const { return token_.kind == kind; }
  bool accept(std::string_view text);
  Token expect(std::string_view text);
  /// `what` names the token in the error, such as "an attribute's name".
  Token expect(TokenKind kind, std::string_view what);
  /// "expected `what`, found ...", at the next token.
  Error expected(std::string_view what) const;

  /// The text from the first token at or after `offset`.
  std::string_view textAfter(size_t offset) const;
  /// Whether the first token at or after `offset` is `=`.
  bool assignsAt(size_t offset) const;
  /// Skips from an opening bracket past its partner, over text that need not consist of tokens.
  void skipBrackets();
  /// The longest name that TVM's printer may have meant by the next token, an unquoted Local or Global.
  std::string_view looseName() const;
  /// The text of a String, or the name of a Local or Global, without sigil, quotes and escapes.
  std::string contents(const Token& token) const;

  /// Whether a `# ty=` comment has gone by: the mark of dumps that end their statements with no `;`.
  bool sawOldComment() const { return sawOldComment_; }
  const std::shared_ptr<const Source>& source() const { return source_; }
  SourceLoc loc(Range range) const { return {source_, range.offset, range.length}; }
  SourceLoc loc(const Token& token) const { return loc(token.range()); }

 private:
  char charAt(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }
  bool startsWith(size_t offset, std::string_view prefix) const { return text_.substr(offset).starts_with(prefix); }
  const Lookalike* lookalike(size_t offset) const { return lookalikeAt(text_.substr(offset)); }
  size_t skipBlanks(size_t offset, Token& notes) const;
  size_t endOfComment(size_t offset) const;
  size_t endOfString(size_t offset) const;
  size_t endOfDigits(size_t offset) const;
  size_t endOfWord(size_t offset) const;
  size_t endOfNumber(size_t offset) const;
  size_t endOfSymbol(size_t offset) const;

  std::shared_ptr<const Source> source_;
  std::string_view text_;
  Token token_;
  size_t lastEnd_ = 0;
  mutable bool sawOldComment_ = false;
};

}  // namespace irc::text
