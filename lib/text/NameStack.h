#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace irc::text {

/// The names in scope, innermost last, and what each stands for. A name hides an earlier one until it is dropped.
template <typename T = std::monostate>
class NameStack {
 public:
  static constexpr size_t kAbsent = static_cast<size_t>(-1);

  void push(std::string_view name, T value = {}) {
    const auto latest = latest_.try_emplace(name, kAbsent).first;
    entries_.push_back({name, std::move(value), std::exchange(latest->second, entries_.size())});
  }

  /// Drops all but the first `count` names.
  void truncate(size_t count) {
    for (; entries_.size() > count; entries_.pop_back()) latest_[entries_.back().name] = entries_.back().hidden;
  }

  /// Null unless `name` is in scope, at the place `first` or later.
  const T* find(std::string_view name, size_t first = 0) const {
    const auto found = latest_.find(name);
    const bool visible = found != latest_.end() && found->second != kAbsent && found->second >= first;
    return visible ? &entries_[found->second].value : nullptr;
  }

  /// Of a name that is in scope.
  size_t placeOf(std::string_view name) const { return latest_.at(name); }
  size_t size() const { return entries_.size(); }
  std::string_view name(size_t place) const { return entries_[place].name; }

 private:
  struct Entry {
    std::string_view name;
    T value;
    /// The place of the entry that this one hides.
    size_t hidden;
  };

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, size_t> latest_;
};

}  // namespace irc::text
