#include <algorithm>

#include "GraphImporter.h"

namespace irc::onnx {
namespace {

/// Nothing if the branches differ in their types, or if one of them does not import at these shapes.
std::optional<Terms> chooseAtRunTime(Site& site, const Graph& thenBranch, const Graph& elseBranch) {
  const Term condition = site[0].reshape({});
  try {
    const Terms then = site.importer().import(thenBranch, {});
    const Terms otherwise = site.importer().import(elseBranch, {});
    if (!std::ranges::equal(then, otherwise, {}, &Term::type, &Term::type)) return std::nullopt;
    Terms results;
    for (size_t i = 0; i < then.size(); ++i) {
      results.emplace_back(site.builder(),
                           site.builder().ifElse(condition.value(), then[i].value(), otherwise[i].value()));
    }
    return results;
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
