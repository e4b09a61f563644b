#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "irc/support/DType.h"
#include "irc/support/Extent.h"

namespace irc {

/// The value of an attribute: None, a bool, an integer, an open extent, a real, a string (dtypes too) or a list.
class Attr {
 public:
  using List = std::vector<Attr>;

  /// None.
  Attr() = default;
  Attr(bool value) : value_(value) {}
  template <std::integral T>
  Attr(T value) : value_(static_cast<int64_t>(value)) {}
  Attr(double value) : value_(value) {}
  Attr(std::string value) : value_(std::move(value)) {}
  Attr(const char* value) : value_(std::string(value)) {}
  Attr(DType value) : value_(std::string(dtypeName(value))) {}
  Attr(List values) : value_(std::move(values)) {}
  Attr(const std::vector<int64_t>& values) : value_(List(values.begin(), values.end())) {}
  /// A fixed extent is an integer.
  Attr(const Extent& value);
  Attr(const std::vector<Extent>& values) : value_(List(values.begin(), values.end())) {}

  bool isNone() const { return value_.index() == 0; }
  /// T is bool, int64_t, Extent (an open one), double, std::string or List.
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(value_);
  }
  bool flag() const;
  int64_t integer() const;
  /// Of a real or an integer.
  double real() const;
  const std::string& text() const;
  const List& list() const;
  /// A list of integers; one integer gives a list of one, and None an empty list.
  std::vector<int64_t> integers() const;
  /// Like `integer` and `integers`, which throw `OpenExtent` for an open extent.
  Extent extent() const;
  Extents extents() const;
  /// Whether it is an open extent, or a list with one.
  bool isOpen() const;
  Attr with(const ExtentValues& values) const;

  /// As in Relay text; reads back exactly.
  std::string str() const;
  /// Reals compare by their bits.
  bool operator==(const Attr& other) const;

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Extent> value_;
};

/// Named attributes, in order.
class Attrs {
 public:
  using Entry = std::pair<std::string, Attr>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries) : entries_(entries) {}

  /// Null if absent.
  const Attr* find(std::string_view name) const;
  /// Must be present.
  const Attr& operator[](std::string_view name) const;
  /// Replaces the value, or appends it.
  Attrs& set(std::string name, Attr value);

  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool operator==(const Attrs& other) const = default;

 private:
  std::vector<Entry> entries_;
};

}  // namespace irc
