#include "Ranges.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>

namespace irc {
namespace {

/// A capacity takes no memory. It only bounds indices for the simplifier, so it can be far above what calls need.
constexpr int64_t kLeastCapacity = 32768;
constexpr int64_t kHeadroom = 16;
/// A row of this many elements fills the threads by itself, so the number of rows is a batch.
constexpr int64_t kElementsOfSample = 4096;

int64_t capacityFor(int64_t value) {
  const auto wanted = static_cast<uint64_t>(std::max(kLeastCapacity, kHeadroom * std::min(value, Extent::kLargest)));
  return std::min(static_cast<int64_t>(std::bit_ceil(wanted)), Extent::kLargest);
}

Extent inRange(const Extent& name, int64_t min, int64_t max) {
  return Extent::named(name.name(), min, max, name.typical());
}

bool isBatchOf(const Extent& name, const Type& input) {
  const Extents extents = input.extents();
  if (extents.empty() || extents.front() != name) return false;
  const Extent row = Extents(extents.begin() + 1, extents.end()).product();
  if (!row.isOpen()) return row.value() >= kElementsOfSample;
  return std::ranges::any_of(row.names(), [&](const Extent& other) { return other != name; });
}

int64_t typicalOf(const Extent& name, std::span<const TensorSpec> inputs, int64_t seen) {
  const int64_t usual = Extent::named(name.name(), name.min(), name.max()).typical();
  if (name.typical() != usual) return name.typical();
  const bool isBatch = std::ranges::any_of(inputs, [&](const TensorSpec& spec) { return isBatchOf(name, spec.type); });
  return isBatch ? 1 : std::max(usual, seen);
}

void addFirm(const Function& fn, std::unordered_set<const Function*>& visited, std::set<std::string>& known,
             std::vector<Requirement>& requirements) {
  const std::vector<Node>& nodes = fn.nodes();
  std::vector<bool> runs(nodes.size());
  runs[fn.result().id] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    const Node& node = nodes[id];
    if (!runs[id]) continue;
    for (const Value operand : std::span(node.operands).first(node.kind == NodeKind::If ? 1 : node.operands.size())) {
      runs[operand.id] = true;
    }
  }
  for (size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (!runs[id]) continue;
    for (const Requirement& each : node.requirements) {
      if (known.insert(each.condition.str()).second) requirements.push_back(each);
    }
    if (node.kind == NodeKind::Call && visited.insert(node.callee.get()).second) {
      addFirm(*node.callee, visited, known, requirements);
    }
  }
}

/// Of the values from `end` towards `other`, the first that is not sure to fail `condition`.
int64_t firstPossible(const Condition& condition, const Extent& name, int64_t end, int64_t other) {
  const auto failsUpTo = [&](int64_t value) {
    return condition.with({{name.name(), inRange(name, std::min(end, value), std::max(end, value))}}).neverHolds();
  };
  if (!failsUpTo(end)) return end;
  int64_t failing = end;
  while (std::abs(other - failing) > 1) {
    const int64_t middle = failing + (other - failing) / 2;
    (failsUpTo(middle) ? failing : other) = middle;
  }
  return other;
}

class Narrower {
 public:
  Narrower(const Function& fn, ExtentValues ranges) : values_(std::move(ranges)) {
    for (const TensorSpec& input : Signature::of(fn).inputs) {
      for (const Extent& extent : input.type.extents()) {
        if (extent.kind() == Extent::Kind::Named) axes_.emplace(extent.name(), extent);
      }
    }
  }

  void obey(const Condition& written) {
    const Condition condition = written.with(values_);
    if (condition.alwaysHolds() || condition.neverHolds()) return;
    const Extent& left = condition.left();
    const Extent& right = condition.right();
    if (condition.isEquality() && (define(right, left) || define(left, right))) return;
    for (const Extent& name : (left - right).names()) narrow(name.name(), written);
    // Two ranges that have just been cut to what they share.
    const Condition rest = written.with(values_);
    if (rest.isEquality() && rest.left() != rest.right()) define(rest.right(), rest.left());
  }

  const ExtentValues& values() const { return values_; }

 private:
  /// The inputs' shapes must still tell each name's value, and a range that the user gave must still be checked.
  bool define(const Extent& name, const Extent& formula) {
    if (name.kind() != Extent::Kind::Named || !axes_.contains(name.name()) || !formula.isOpen()) return false;
    const auto isOtherAxis = [&](const Extent& each) { return each != name && axes_.contains(each.name()); };
    if (!std::ranges::all_of(formula.names(), isOtherAxis)) return false;
    const Extent& declared = axes_.at(name.name());
    if (formula.min() < declared.min() || (hasRange(declared) && formula.max() > declared.max())) return false;
    replace(name, formula);
    return true;
  }

  void narrow(const std::string& key, const Condition& written) {
    const auto found = values_.find(key);
    if (found == values_.end() || found->second.kind() != Extent::Kind::Named) return;
    const Extent name = found->second;
    const Condition condition = written.with(values_);
    const int64_t min = firstPossible(condition, name, name.min(), name.max());
    const int64_t max = firstPossible(condition, name, name.max(), name.min());
    if (min <= max) replace(name, inRange(name, min, max));
  }

  void replace(const Extent& name, const Extent& value) {
    const ExtentValues change = {{name.name(), value}};
    for (auto& entry : values_) entry.second = entry.second.with(change);
  }

  ExtentValues values_;
  /// The names that are an axis of an input by themselves, as declared.
  ExtentValues axes_;
};

}  // namespace

ExtentValues namedExtents(std::span<const TensorSpec> specs) {
  ExtentValues names;
  for (const TensorSpec& spec : specs) {
    if (!spec.type.isOpen()) continue;
    for (const Extent& extent : spec.type.extents()) {
      for (const Extent& name : extent.names()) names.emplace(name.name(), name);
    }
  }
  return names;
}

ExtentValues extentsOfState(std::span<const TensorSpec> inputs, const StateNames& state) {
  ExtentValues names = namedExtents(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (namesInput(state, inputs[i].name)) continue;
    for (const auto& entry : namedExtents(inputs.subspan(i, 1))) names.erase(entry.first);
  }
  return names;
}

bool hasOpenInputs(const Function& fn) {
  return std::ranges::any_of(fn.params(), [&](Value param) { return fn[param].type.isOpen(); });
}

bool hasOpenRank(std::span<const TensorSpec> inputs) {
  return std::ranges::any_of(inputs, [](const TensorSpec& input) { return input.type == Type(); });
}

ExtentValues generousRanges(std::span<const TensorSpec> inputs, const StateNames& state, const ExtentValues& seen,
                            const ExtentValues& earlier) {
  const ExtentValues ofState = extentsOfState(inputs, state);
  ExtentValues ranges = namedExtents(inputs);
  for (auto& [key, name] : ranges) {
    const int64_t value = seen.contains(key) ? seen.at(key).value() : std::max<int64_t>(name.min(), 1);
    // State starts empty.
    const int64_t least = std::max<int64_t>(name.min(), value > 0 && !ofState.contains(key) ? 1 : 0);
    const int64_t typical = typicalOf(name, inputs, value);
    if (hasRange(name)) {
      name = Extent::named(key, name.min(), name.max(), typical);
    } else if (const auto before = earlier.find(key); before != earlier.end()) {
      const Extent& old = before->second;
      name = inRange(old, std::min(old.min(), least), value > old.max() ? capacityFor(value) : old.max());
    } else {
      name = Extent::named(key, least, capacityFor(value), typical);
    }
  }
  return ranges;
}

ExtentValues generousRanges(const Function& fn) { return generousRanges(Signature::of(fn).inputs, stateNamesOf(fn)); }

std::vector<Requirement> firmRequirements(const Function& fn) {
  std::unordered_set<const Function*> visited;
  std::set<std::string> known;
  std::vector<Requirement> requirements;
  addFirm(fn, visited, known, requirements);
  return requirements;
}

ExtentValues narrowedByRequirements(const Function& fn, ExtentValues ranges) {
  Narrower narrower(fn, std::move(ranges));
  for (const Requirement& requirement : firmRequirements(fn)) narrower.obey(requirement.condition);
  return narrower.values();
}

ExtentValues typicalValues(const Function& fn, const ExtentValues& given) {
  ExtentValues values = given;
  values.merge(generousRanges(fn));
  if (values.size() == given.size()) return values;
  values = narrowedByRequirements(fn, std::move(values));
  for (auto& entry : values) entry.second = entry.second.typical();
  return values;
}

}  // namespace irc
