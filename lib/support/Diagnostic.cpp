#include "irc/support/Diagnostic.h"

#include <llvm/Support/ConvertUTF.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "Process.h"
#include "Terminal.h"

namespace irc {
namespace {

/// How many bytes of a long line are shown on each side of the caret.
constexpr size_t kContext = 100;
/// Past this many bytes into a line, columns count bytes, so that finding one takes constant time.
constexpr size_t kMaxCountedColumn = 4096;

constexpr std::string_view kBold = "1";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kCyan = "1;36";

bool continuesCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

size_t characterCount(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), continuesCharacter);
}

struct Line {
  int number;
  std::string_view text;
  size_t caret;
};

Line lineAt(const SourceLoc& loc) {
  const std::lock_guard lock(forkSafeMutex());
  const std::string_view text = loc.source->text;
  std::vector<size_t>& starts = loc.source->lineStarts;
  if (starts.empty()) {
    starts.push_back(0);
    for (size_t end = text.find('\n'); end < text.size() - 1; end = text.find('\n', end + 1)) starts.push_back(end + 1);
  }
  const auto next = std::upper_bound(starts.begin(), starts.end(), loc.offset);
  const size_t start = next[-1];
  std::string_view line = text.substr(start, (next == starts.end() ? text.size() : *next) - start);
  if (line.ends_with('\n')) line.remove_suffix(1);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return {static_cast<int>(next - starts.begin()), line, std::min(loc.offset - start, line.size())};
}

bool hasText(const SourceLoc& loc) { return loc && !loc.source->text.empty(); }

std::string excerpt(const SourceLoc& loc, bool colour) {
  if (!hasText(loc)) return {};
  const Line line = lineAt(loc);
  size_t begin = line.caret > kContext ? line.caret - kContext : 0;
  size_t end = std::min(line.text.size(), begin + 2 * kContext);
  while (begin < line.caret && continuesCharacter(line.text[begin])) ++begin;
  while (end > line.caret && end < line.text.size() && continuesCharacter(line.text[end])) --end;

  const std::string before = (begin > 0 ? "  ..." : "  ") + printable(line.text.substr(begin, line.caret - begin));
  const std::string_view after = line.text.substr(line.caret, end - line.caret);
  std::string indent;
  for (const char c : before) {
    if (!continuesCharacter(c)) indent += c == '\t' ? '\t' : ' ';
  }
  const size_t width = std::max<size_t>(characterCount(after.substr(0, loc.length)), 1);
  return fmt::format("{}{}{}\n{}{}\n", before, printable(after), end < line.text.size() ? "..." : "", indent,
                     paint("^" + std::string(width - 1, '~'), kGreen, colour));
}

/// `message` without its middle, if that is a huge type or list.
std::string shortened(const std::string& message) {
  constexpr size_t kEnds = 1000;
  if (message.size() <= 3 * kEnds) return message;
  return message.substr(0, kEnds) + " ... " + message.substr(message.size() - kEnds);
}

std::string report(const SourceLoc& loc, const std::string& label, std::string_view message, bool colour) {
  const std::string place = loc ? paint(printable(loc.str()) + ":", kBold, colour) + " " : "";
  return fmt::format("{}{} {}\n{}", place, label, printable(message), excerpt(loc, colour));
}

/// Insertions, deletions, substitutions and swaps of neighbours, whatever the case.
size_t editDistance(std::string_view a, std::string_view b) {
  const auto same = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> old(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (same(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

std::string_view withoutNamespace(std::string_view name) { return name.substr(name.rfind('.') + 1); }

}  // namespace

std::string paint(std::string_view text, std::string_view style, bool colour) {
  return colour ? fmt::format("\033[{}m{}\033[0m", style, text) : std::string(text);
}

std::string printable(std::string_view text) {
  std::string shown(text);
  const auto* const bytes = reinterpret_cast<const llvm::UTF8*>(shown.data());
  for (size_t at = 0; at < shown.size();) {
    const bool control = std::iscntrl(bytes[at]) && bytes[at] != '\t' && bytes[at] != '\n';
    if (control || !llvm::isLegalUTF8Sequence(bytes + at, bytes + shown.size())) shown[at] = '?';
    at += llvm::getNumBytesForUTF8(bytes[at]);
  }
  return shown;
}

SourceLoc SourceLoc::named(std::string name) { return {std::make_shared<const Source>(Source{std::move(name), {}})}; }

int SourceLoc::line() const { return hasText(*this) ? lineAt(*this).number : 0; }

int SourceLoc::column() const {
  if (!hasText(*this)) return 0;
  const Line at = lineAt(*this);
  return 1 + static_cast<int>(at.caret > kMaxCountedColumn ? at.caret : characterCount(at.text.substr(0, at.caret)));
}

std::string SourceLoc::str() const {
  if (!source) return {};
  return hasText(*this) ? fmt::format("{}:{}:{}", source->name, line(), column()) : source->name;
}

std::string Note::render(bool colour) const {
  return report(loc, paint("note:", kCyan, colour), shortened(message), colour);
}

std::string Diagnostic::render(bool colour) const {
  std::string text = report(loc, paint("error:", kRed, colour), shortened(message), colour);
  if (!hint.empty()) text += report({}, paint("hint:", kGreen, colour), hint, colour);
  for (const Note& note : notes) text += note.render(colour);
  return text;
}

Error::Error(Diagnostic diagnostic) : diagnostic_(std::move(diagnostic)), rendered_(diagnostic_.render()) {}

Error&& Error::hint(std::string text) && {
  diagnostic_.hint = std::move(text);
  rendered_ = diagnostic_.render();
  return std::move(*this);
}

Error&& Error::note(SourceLoc loc, std::string message) && {
  diagnostic_.notes.push_back({std::move(loc), std::move(message)});
  rendered_ += diagnostic_.notes.back().render();
  return std::move(*this);
}

std::optional<std::string> nearestName(std::string_view name, std::span<const std::string> candidates) {
  constexpr size_t kLongestName = 256;
  if (name.size() > kLongestName) return std::nullopt;
  const std::string_view stem = withoutNamespace(name);
  const size_t allowed = std::max<size_t>(1, (stem.size() + 1) / 3);
  std::optional<std::string> best;
  std::pair<size_t, size_t> bestScore = {allowed + 1, 0};
  const std::string* longer = nullptr;
  for (const std::string& candidate : candidates) {
    if (candidate == name || candidate.size() > kLongestName) continue;
    const bool abbreviated = stem.size() >= 3 && withoutNamespace(candidate).starts_with(stem);
    if (abbreviated && (!longer || candidate.size() < longer->size())) longer = &candidate;
    const size_t whole = editDistance(name, candidate);
    const std::pair<size_t, size_t> score = {std::min(whole, editDistance(stem, withoutNamespace(candidate))), whole};
    if (score < bestScore) {
      bestScore = score;
      best = candidate;
    }
  }
  if (!best && longer) return *longer;
  return best;
}

}  // namespace irc
