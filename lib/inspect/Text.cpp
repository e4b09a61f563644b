#include "Text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <utility>

#include "support/Terminal.h"

namespace irc::inspect {
namespace {

/// The search takes time and memory in the square of this. Beyond it, all between the common ends counts as replaced.
constexpr int kMostEdits = 3000;

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordPart(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.'; }

/// The line without its indentation, and without the numbers of values (`%12`) and of constants (`][3]`).
std::string withoutNumbering(std::string_view line) {
  std::string rest;
  for (const char c : line) {
    if (c == ' ' && rest.empty()) continue;
    if (!isDigit(c) || !(rest.ends_with('%') || rest.ends_with("]["))) rest += c;
  }
  return rest;
}

/// The marks of a shortest edit script, by Myers' algorithm.
std::string shortestEdit(const std::vector<int>& a, const std::vector<int>& b) {
  const int n = static_cast<int>(a.size());
  const int m = static_cast<int>(b.size());
  // reach[d][j] is how far into `a` one gets with d edits, of which j are deletions.
  std::vector<std::vector<int>> reach;
  const auto inserts = [&](int d, int j) { return j == 0 || (j < d && reach[d - 1][j - 1] < reach[d - 1][j]); };
  const auto start = [&](int d, int j) {
    return d == 0 ? 0 : inserts(d, j) ? reach[d - 1][j] : reach[d - 1][j - 1] + 1;
  };
  for (int d = 0; d <= kMostEdits; ++d) {
    reach.emplace_back(d + 1);
    for (int j = 0; j <= d; ++j) {
      int x = start(d, j);
      int y = x + d - 2 * j;
      for (; x < n && y < m && a[x] == b[y]; ++y) ++x;
      reach[d][j] = x;
      if (x != n || y != m) continue;
      std::string marks;
      for (int edits = d, deletions = j; edits >= 0; --edits) {
        marks.append(reach[edits][deletions] - start(edits, deletions), ' ');
        if (edits == 0) break;
        marks += inserts(edits, deletions) ? '+' : '-';
        if (marks.back() == '-') --deletions;
      }
      return {marks.rbegin(), marks.rend()};
    }
  }
  return std::string(n, '-') + std::string(m, '+');
}

using Lines = std::vector<std::string_view>;

std::string editMarks(const Lines& before, const Lines& after, bool exactly) {
  std::unordered_map<std::string, int> ids;
  const auto idsOf = [&](const Lines& lines) {
    std::vector<int> all;
    for (const std::string_view line : lines) {
      all.push_back(ids.try_emplace(exactly ? std::string(line) : withoutNumbering(line), ids.size()).first->second);
    }
    return all;
  };
  const std::vector<int> a = idsOf(before);
  const std::vector<int> b = idsOf(after);
  const auto head = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  const auto tail = std::mismatch(a.rbegin(), a.rend() - head, b.rbegin(), b.rend() - head).first - a.rbegin();
  return std::string(head, ' ') + shortestEdit({a.begin() + head, a.end() - tail}, {b.begin() + head, b.end() - tail}) +
         std::string(tail, ' ');
}

/// The length of the token that starts `rest`, and its style, if it has one.
std::pair<size_t, std::string_view> nextToken(std::string_view rest) {
  constexpr std::string_view kKeywords[] = {"def", "fn",     "op",  "pattern", "rewrite", "compute", "let", "var",
                                            "for", "kernel", "run", "setup",   "if",      "else",    "out", "parallel"};
  if (rest.starts_with("//")) return {rest.size(), "2"};
  if (rest.starts_with("/*")) return {std::min(rest.find("*/"), rest.size() - 2) + 2, "2"};
  size_t end = 1;
  if (rest[0] == '"') {
    while (end < rest.size() && rest[end] != '"') end += rest[end] == '\\' ? 2 : 1;
    return {std::min(end + 1, rest.size()), "32"};
  }
  const bool isName = rest[0] == '%' || rest[0] == '@';
  if (!isName && !isWordPart(rest[0])) return {1, ""};
  while (end < rest.size() && isWordPart(rest[end])) ++end;
  if (isName) return {end, end > 1 ? "36" : ""};
  if (isDigit(rest[0])) return {end, "33"};
  if (std::find(std::begin(kKeywords), std::end(kKeywords), rest.substr(0, end)) != std::end(kKeywords)) {
    return {end, "35"};
  }
  return {end, rest.substr(end).starts_with('(') ? "1" : ""};
}

std::string highlightLine(std::string_view line) {
  if (line.starts_with('+') || line.starts_with('-')) return paint(line, line[0] == '+' ? "32" : "31", true);
  std::string text;
  while (!line.empty()) {
    const auto [length, style] = nextToken(line);
    text += paint(line.substr(0, length), style, !style.empty());
    line.remove_prefix(length);
  }
  return text;
}

}  // namespace

std::vector<std::string_view> linesOf(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    std::string_view& line = lines.emplace_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
  }
  return lines;
}

std::string shortened(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xc0) == 0x80) --bytes;
  return std::string(text.substr(0, bytes)) + "...";
}

std::string diff(std::string_view before, std::string_view after, size_t context) {
  const Lines old = linesOf(before);
  const Lines now = linesOf(after);
  std::string marks = editMarks(old, now, false);
  if (marks.find_first_not_of(' ') == std::string::npos) marks = editMarks(old, now, true);

  std::string text;
  size_t inOld = 0;
  size_t inNow = 0;
  for (size_t begin = 0, end = 0; begin < marks.size(); begin = end) {
    end = std::min(marks.find_first_not_of(marks[begin], begin), marks.size());
    const size_t count = end - begin;
    const size_t head = begin == 0 ? 0 : std::min(context, count);
    const size_t tail = end == marks.size() ? 0 : std::min(context, count);
    const bool folds = marks[begin] == ' ' && context != kAllLines && head + tail + 1 < count;
    for (size_t i = 0; i < count; ++i) {
      const std::string_view line = marks[begin] == '-' ? old[inOld + i] : now[inNow + i];
      if (!folds || i < head || i >= count - tail) {
        text += fmt::format("{}{}\n", marks[begin], line);
      } else if (i == head) {
        text += fmt::format("@@ {} unchanged lines\n", count - head - tail);
      }
    }
    if (marks[begin] != '+') inOld += count;
    if (marks[begin] != '-') inNow += count;
  }
  return text;
}

std::string highlight(std::string_view code, bool colour) {
  std::string plain = printable(code);
  if (!colour) return plain;
  std::string text;
  for (const std::string_view line : linesOf(plain)) text += highlightLine(line) + '\n';
  if (!text.empty() && !code.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace irc::inspect
