#include "irc/ir/Attr.h"

#include <algorithm>
#include <bit>

#include "irc/support/Diagnostic.h"

namespace irc {
namespace {

Error wrongKind(const Attr& value, std::string_view wanted) {
  return error({}, "expected {} in an attribute, but got {}", wanted, value.str());
}

std::string quoted(const std::string& text) {
  std::string out = "\"";
  for (const char c : text) {
    switch (c) {
      case '"': out += "\\\""; break;
      case '\\': out += "\\\\"; break;
      case '\n': out += "\\n"; break;
      case '\r': out += "\\r"; break;
      case '\t': out += "\\t"; break;
      default: out += c;
    }
  }
  return out + '"';
}

}  // namespace

Attr::Attr(const Extent& value) : value_(value) {
  if (!value.isOpen()) value_ = value.value();
}

bool Attr::flag() const {
  if (is<bool>()) return std::get<bool>(value_);
  if (is<int64_t>() || is<Extent>()) return integer() != 0;
  throw wrongKind(*this, "True or False");
}

int64_t Attr::integer() const { return extent().value(); }

Extent Attr::extent() const {
  if (is<Extent>()) return std::get<Extent>(value_);
  if (!is<int64_t>()) throw wrongKind(*this, "an integer");
  return std::get<int64_t>(value_);
}

double Attr::real() const {
  if (is<int64_t>() || is<Extent>()) return static_cast<double>(integer());
  if (!is<double>()) throw wrongKind(*this, "a number");
  return std::get<double>(value_);
}

const std::string& Attr::text() const {
  if (!is<std::string>()) throw wrongKind(*this, "a string");
  return std::get<std::string>(value_);
}

const Attr::List& Attr::list() const {
  if (!is<List>()) throw wrongKind(*this, "a list");
  return std::get<List>(value_);
}

std::vector<int64_t> Attr::integers() const { return extents().values(); }

Extents Attr::extents() const {
  if (isNone()) return {};
  if (!is<List>()) return {extent()};
  Extents values;
  values.reserve(list().size());
  for (const Attr& item : list()) values.push_back(item.extent());
  return values;
}

bool Attr::isOpen() const { return is<Extent>() || (is<List>() && std::ranges::any_of(list(), &Attr::isOpen)); }

Attr Attr::with(const ExtentValues& values) const {
  if (is<Extent>()) return extent().with(values);
  if (!is<List>()) return *this;
  List items;
  for (const Attr& item : list()) items.push_back(item.with(values));
  return items;
}

std::string Attr::str() const {
  if (isNone()) return "None";
  if (is<bool>()) return flag() ? "True" : "False";
  if (is<int64_t>() || is<Extent>()) return extent().str();
  if (is<double>()) return fmt::format("{}f", real());
  if (is<std::string>()) return quoted(text());
  std::string out = "[";
  for (const Attr& item : list()) out += (out.size() > 1 ? ", " : "") + item.str();
  return out + "]";
}

bool Attr::operator==(const Attr& other) const {
  if (is<double>() && other.is<double>())
    return std::bit_cast<uint64_t>(real()) == std::bit_cast<uint64_t>(other.real());
  return value_ == other.value_;
}

const Attr* Attrs::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

const Attr& Attrs::operator[](std::string_view name) const {
  if (const Attr* value = find(name)) return *value;
  throw error({}, "there is no attribute named '{}'", name);
}

Attrs& Attrs::set(std::string name, Attr value) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return *this;
    }
  }
  entries_.emplace_back(std::move(name), std::move(value));
  return *this;
}

}  // namespace irc
