#include "Guards.h"

#include <utility>

#include "support/Limits.h"

namespace irc::program {

static_assert(runtime::kMostAxes == kMaxRank && runtime::kMostTensorBytes == kMaxTensorBytes);

void Guards::requireRange(Quantity value, int64_t least, int64_t most, const std::string& subject,
                          const SourceLoc& loc) {
  add({value, least, most}, {loc, subject + " is ", fmt::format(", outside its range {}..{}", least, most)}, {});
}

void Guards::requireEqual(Quantity value, const Extent& expected, const std::string& subject, const SourceLoc& loc) {
  const Quantity other = formulas_.of(expected);
  add({value, other, other}, {loc, subject + " is ", ", but must be " + expected.str()}, {expected});
}

void Guards::require(const Requirement& requirement) {
  const Condition& condition = requirement.condition;
  const Quantity left = formulas_.of(condition.left());
  const Quantity right = formulas_.of(condition.right());
  const std::string text = condition.str();
  add({right, left, condition.isEquality() ? left : INT64_MAX},
      {requirement.loc, requirement.message + (hasInternalName(text) ? "" : ": that needs " + text)},
      {condition.left(), condition.right()});
}

Quantity Guards::size(const Extent& bytes, const std::string& name) {
  const Quantity value = formulas_.of(bytes);
  if (bytes.isOpen()) requireSize(value, bytes, name);
  return value;
}

Quantity Guards::size(DType dtype, const Extents& extents, const std::string& name) {
  using Op = Formulas::Op;
  Quantity bytes = byteSize(dtype);
  // Without the extents that are 0, so that no stride overflows either.
  Quantity span = bytes;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const Quantity extent = formulas_.of(extents[axis]);
    if (extents[axis].min() < 0) {
      add({extent, 0, INT64_MAX}, {{}, fmt::format("axis {} of '{}' would be ", axis, name), " long"}, {extents[axis]});
    }
    bytes = formulas_.apply(Op::Multiply, bytes, extent);
    span = formulas_.apply(Op::Multiply, span, formulas_.apply(Op::Maximum, extent, 1));
  }
  if (extents.isOpen()) requireSize(span, extents.product(), name);
  return bytes;
}

void Guards::requireSize(Quantity bytes, const Extent& formula, const std::string& name) {
  if (known_.contains({bytes, 0, kMaxTensorBytes})) return;
  add({bytes, 0, kMaxTensorBytes},
      {{}, fmt::format("the size of '{}' would be outside the limits of 0 and {} bytes", name, kMaxTensorBytes)},
      {formula});
}

void Guards::add(runtime::Guard guard, Refusal refusal, const Extents& involved) {
  const auto [value, least, most] = guard;
  const auto isAtMost = [](Quantity a, Quantity b) {
    return a == b || b == INT64_MAX || (runtime::isNumber(a) && runtime::isNumber(b) && a <= b);
  };
  if ((isAtMost(least, value) && isAtMost(value, most)) || !known_.emplace(value, least, most).second) return;
  std::set<std::string> names;
  for (const Extent& extent : involved) {
    for (const Extent& name : extent.names()) {
      if (!hasInternalName(name.name())) names.insert(name.name());
    }
  }
  refusal.names.assign(names.begin(), names.end());
  layout_.guards.push_back(guard);
  layout_.refusals.push_back(std::move(refusal));
}

}  // namespace irc::program
