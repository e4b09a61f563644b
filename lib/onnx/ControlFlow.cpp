#include <optional>
#include <utility>

#include "GraphImporter.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

/// Gives both the extents of the one that `condition` picks. False if they differ in more than extents.
bool unifyExtents(const Site& site, const Term& condition, Term& then, Term& otherwise) {
  if (!then.type().isTensor() || !otherwise.type().isTensor()) return false;
  if (then.dtype() != otherwise.dtype() || then.rank() != otherwise.rank()) return false;
  Extents shape = then.extents();
  for (int axis = 0; axis < then.rank(); ++axis) {
    const Extent other = otherwise.extent(axis);
    if (shape[axis] == other) continue;
    const Term picked = where(condition, number(site.builder(), shape[axis]), number(site.builder(), other));
    shape[axis] = sizeOf(site, picked, maximum(shape[axis], other));
  }
  then = then.reshape(shape);
  otherwise = otherwise.reshape(shape);
  return true;
}

/// Nothing if the branches have no type in common, or if one of them does not import at these shapes.
std::optional<Terms> chooseAtRunTime(Site& site, const Graph& thenBranch, const Graph& elseBranch) {
  const Term condition = site[0].reshape({});
  // Fixed extents are worth specialising on a condition that was given.
  const bool mayUnify = !isComputedNow(site, condition) &&
                        !site.importer().evaluator().dependenceOf(condition.value()).isKnown(Dependence::Given);
  try {
    Terms then = site.importer().import(thenBranch, {});
    Terms otherwise = site.importer().import(elseBranch, {});
    if (then.size() != otherwise.size()) return std::nullopt;
    for (size_t i = 0; i < then.size(); ++i) {
      if (then[i].type() == otherwise[i].type()) continue;
      if (!mayUnify || !unifyExtents(site, condition, then[i], otherwise[i])) return std::nullopt;
    }
    // One `if` for all results, since what two of them need would run on either side.
    Builder& builder = site.builder();
    const auto packed = [&](const Terms& side) { return (side.size() == 1 ? side[0] : tuple(builder, side)).value(); };
    const Value first = packed(then);
    const Term chosen(builder, builder.ifElse(condition.value(), first, packed(otherwise)));
    return then.size() == 1 ? Terms{chosen} : chosen.fields();
  } catch (const Error&) {
    return std::nullopt;
  }
}

Outputs convertIf(Site& site) {
  const Graph& thenBranch = site.graph("then_branch");
  const Graph& elseBranch = site.graph("else_branch");
  if (!site.importer().evaluator().dependenceOf(site[0].value()).isKnown(Dependence::None)) {
    if (std::optional<Terms> results = chooseAtRunTime(site, thenBranch, elseBranch)) return *std::move(results);
  }
  return site.importer().import(site.integerOf(0) != 0 ? thenBranch : elseBranch, {});
}

/// The place that an input gives in a sequence of `size`, up to `last`, which is also the default.
int64_t positionAt(Site& site, size_t input, int64_t size, int64_t last) {
  const int64_t position = site.has(input) ? site.integerOf(input) : last;
  if (position < -size || position > last) throw site.error("position {} is outside a sequence of {}", position, size);
  return position < 0 ? position + size : position;
}

/// A sequence is a tuple, so its length is known when the model is read.
void addSequences(Converters& table) {
  table["SequenceConstruct"] = [](Site& site) { return tuple(site.builder(), site.tensors()); };
  table["SequenceEmpty"] = [](Site& site) {
    site.ignore({"dtype"});
    return tuple(site.builder(), {});
  };
  table["SequenceLength"] = [](Site& site) { return site.constant({}, {std::ssize(site.sequence(0))}); };
  table["SequenceAt"] = [](Site& site) {
    const Terms items = site.sequence(0);
    return items[positionAt(site, 1, std::ssize(items), std::ssize(items) - 1)];
  };
  table["SequenceErase"] = [](Site& site) {
    Terms items = site.sequence(0);
    items.erase(items.begin() + positionAt(site, 1, std::ssize(items), std::ssize(items) - 1));
    return tuple(site.builder(), items);
  };
  table["SequenceInsert"] = [](Site& site) {
    Terms items = site.sequence(0);
    items.insert(items.begin() + positionAt(site, 2, std::ssize(items), std::ssize(items)), site[1]);
    return tuple(site.builder(), items);
  };
  table["ConcatFromSequence"] = [](Site& site) {
    const Terms items = site.sequence(0);
    if (items.empty()) throw site.error("the sequence is empty");
    return (site.flag("new_axis") ? stack : concatenate)(items, site.integer("axis"));
  };
}

}  // namespace

void addControlFlow(Converters& table) {
  table["If"] = convertIf;
  addSequences(table);
}

}  // namespace irc::onnx
