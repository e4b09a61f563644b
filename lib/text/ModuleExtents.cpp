#include "ModuleExtents.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "Names.h"
#include "TypeMatcher.h"
#include "irc/ir/Signature.h"

namespace irc::text {
namespace {

/// The entry for a parameter, whose name may have gained a `v` from TVM's printer.
template <typename T>
const T* entryFor(const std::map<std::string, T>& entries, std::string_view param) {
  auto found = entries.find(std::string(param));
  if (found == entries.end() && param.starts_with('v')) found = entries.find(std::string(param.substr(1)));
  return found == entries.end() ? nullptr : &found->second;
}

/// Calls `each` on the names of extents in a type.
template <typename Each>
void forEachName(const Syntax& type, const Each& each) {
  forEachNode(type, [&](const Syntax& node) {
    if (node.form == Form::Name && !parseDType(node.text)) each(node);
  });
}

/// "input_1" for "input.1".
std::string wordLike(std::string_view text) {
  std::string word;
  for (const char c : text) word += isWordChar(c) && (c & 0x80) == 0 ? c : '_';
  return isPlainWord(word) ? word : '_' + word;
}

bool hasFormula(const Binding* param) {
  if (param->type.form != Form::TensorType) return false;
  return std::ranges::any_of(param->type[0].items, [](const Syntax& extent) { return !extent.items.empty(); });
}

std::string rangeText(const Extent& extent) {
  return extent.isOpen() ? fmt::format("{}..{}", extent.min(), extent.max()) : extent.str();
}

/// Binds the names in the parameter's type.
void fitShape(const Binding& param, const Shape& shape, Statics& statics) {
  TypeMatcher matcher(statics);
  matcher.add(param.type, {statics.evaluateDType(param.type[1]), shape});
  if (!matcher.solve()) return;
  throw error(statics.tree().loc(param.type), "the shape given for %{} is {}, which does not fit {}", param.name,
              shapeText(shape), statics.describeType(param.type));
}

}  // namespace

ModuleExtents::ModuleExtents(const SyntaxTree& tree, const ReadOptions& options) : tree_(tree), options_(options) {
  for (const ExtentDeclaration& each : tree.extents) {
    if (const auto [first, added] = declarations_.emplace(each.name, &each); !added) {
      throw error(tree.loc(each.range), "the extent {} is declared twice", each.name)
          .note(tree.loc(first->second->range), "the first is here");
    }
  }
  for (const FunctionSyntax* function : tree.globals) {
    for (const Binding* param : function->params) taken_.emplace(param->name);
  }
  for (const FunctionSyntax* function : tree.globals) {
    for (const Binding* param : function->params) {
      Binding& named = params_[function].emplace_back(*param);
      nameUnknowns(named.type, wordLike(param->name));
    }
  }
  checkShapeNames();
}

void ModuleExtents::nameUnknowns(Syntax& type, const std::string& stem) {
  if (type.form == Form::TensorType) return nameUnknowns(type.items[0], stem);
  for (size_t i = 0; type.form == Form::Tuple && i < type.items.size(); ++i) {
    Syntax& item = type.items[i];
    if (item.form == Form::Tuple || item.form == Form::TensorType) nameUnknowns(item, fmt::format("{}_{}", stem, i));
    if (item.form != Form::Unknown) continue;
    item.form = Form::Name;
    item.text = freshName(fmt::format("{}_{}", stem, i));
  }
}

std::string_view ModuleExtents::freshName(std::string name) {
  // A declaration may give such a name its range, so it does not count as another use.
  const std::string stem = name;
  for (int copy = 2; tree_.names.contains(name) || taken_.contains(name); ++copy)
    name = fmt::format("{}_{}", stem, copy);
  return *taken_.insert(std::move(name)).first;
}

void ModuleExtents::checkShapeNames() const {
  if (tree_.globals.empty() || options_.shapes.empty()) return;
  std::vector<std::string> names;
  for (const FunctionSyntax* function : tree_.globals) {
    if (function->params.empty()) continue;
    for (const Binding& param : params_.at(function)) {
      names.emplace_back(param.name);
      if (param.name.starts_with('v')) names.emplace_back(param.name.substr(1));
      forEachName(param.type, [&](const Syntax& name) { names.emplace_back(name.text); });
    }
  }
  for (const ExtentDeclaration& each : tree_.extents) names.emplace_back(each.name);
  for (const auto& [name, shape] : options_.shapes) {
    if (std::find(names.begin(), names.end(), name) != names.end()) continue;
    Error failure =
        error(tree_.loc(tree_.globals.back()->range), "a shape is given for {}, which is no parameter", name);
    const auto nearest = nearestName(name, names);
    throw nearest ? std::move(failure).hint(fmt::format("did you mean {}?", *nearest)) : failure;
  }
}

void ModuleExtents::checkGivenNames() const {
  for (const auto& [name, value] : options_.extents) {
    if (tree_.globals.empty() || values_.find(name)) continue;
    std::vector<std::string> names;
    for (size_t i = 0; i < values_.size(); ++i) names.emplace_back(values_.name(i));
    Error failure = error(tree_.loc(tree_.globals.back()->range), "there is no extent called {}", name);
    const auto nearest = nearestName(name, names);
    throw nearest ? std::move(failure).hint(fmt::format("did you mean {}?", *nearest)) : failure;
  }
}

std::optional<Extent> ModuleExtents::givenExtent(std::string_view name, const Params& params) const {
  const auto shape = options_.shapes.find(std::string(name));
  if (shape != options_.shapes.end() && shape->second.size() == 1 &&
      std::ranges::find(params, name, &Binding::name) == params.end())
    return shape->second[0];
  const auto given = options_.extents.find(std::string(name));
  return given == options_.extents.end() ? std::nullopt : std::optional(given->second);
}

bool ModuleExtents::staysOpen(std::string_view name) const {
  const auto given = options_.extents.find(std::string(name));
  return given != options_.extents.end() && given->second.isOpen();
}

/// What the shapes say comes first, then the extents, then the inputs.
Statics ModuleExtents::decideNames(const Params& params) const {
  Statics decided(tree_);
  const auto bindGiven = [&](bool fromShapes) {
    for (const Binding& param : params) {
      forEachName(param.type, [&](const Syntax& name) {
        if (decided.find(name.text) || (fromShapes && !options_.shapes.contains(std::string(name.text)))) return;
        const std::optional<Extent> given = givenExtent(name.text, params);
        if (given && !given->isOpen()) decided.bind(name.text, *given);
      });
    }
  };
  // A formula such as `past + tokens` can only be checked once other shapes have decided its names.
  std::vector<const Binding*> tensors;
  for (const Binding& param : params) {
    if (param.type.form == Form::TensorType) tensors.push_back(&param);
  }
  std::ranges::stable_partition(tensors, std::not_fn(hasFormula));

  bindGiven(true);
  for (const Binding* param : tensors) {
    if (const Shape* shape = entryFor(options_.shapes, param->name)) fitShape(*param, *shape, decided);
  }
  bindGiven(false);
  Statics seen = decided;
  for (const Binding* param : tensors) {
    const Tensor* input = entryFor(options_.inputs, param->name);
    if (input == nullptr || seen.decides(param->type)) continue;
    fitShape(*param, input->shape(), seen);
  }
  for (const Binding* param : tensors) {
    forEachNode(param->type, [&](const Syntax& node) {
      if ((node.form != Form::Name && node.form != Form::Spread) || decided.find(node.text)) return;
      if (const Attr* value = seen.find(node.text); value && !staysOpen(node.text)) decided.bind(node.text, *value);
    });
  }
  return decided;
}

void ModuleExtents::checkRange(std::string_view name, const Extent& value, Range where) const {
  const auto declared = declarations_.find(name);
  if (declared == declarations_.end()) return;
  const Extent& range = declared->second->extent;
  if (value.min() >= range.min() && value.max() <= range.max()) return;
  Error failure =
      error(tree_.loc(where), "{} is given as {}, but is declared as {}", name, rangeText(value), rangeText(range));
  const Range declaration = declared->second->range;
  throw declaration.offset == where.offset ? failure
                                           : std::move(failure).note(tree_.loc(declaration), "the declaration is here");
}

/// For a name that no parameter's shape decides.
Extent ModuleExtents::valueOf(std::string_view name, const Params& params, Range where) {
  if (const Attr* known = values_.find(name)) return known->extent();
  // TVM names some extents by their place in the metadata.
  const std::string word(name.starts_with("meta[") ? freshName(wordLike(name)) : name);
  const auto declared = declarations_.find(name);
  const Extent value = givenExtent(word, params)
                           .value_or(declared != declarations_.end() ? declared->second->extent : Extent::named(word));
  checkRange(name, value, where);
  values_.push(name, value);
  if (word != name) values_.push(*taken_.find(word), value);
  return value;
}

void ModuleExtents::introduce(std::string_view name, Range where) { valueOf(name, {}, where); }

std::optional<Type> ModuleExtents::typeOf(const Binding& param, const Statics& statics) const {
  if (param.type) return statics.decides(param.type) ? std::optional(statics.evaluateType(param.type)) : std::nullopt;
  if (const Tensor* input = entryFor(options_.inputs, param.name)) return Type::of(*input);
  const Shape* shape = entryFor(options_.shapes, param.name);
  return shape != nullptr ? std::optional(Type(DType::F32, *shape)) : std::nullopt;
}

EntryParams ModuleExtents::addParams(const FunctionSyntax& function) {
  const Params& params = params_[&function];
  for (const Binding& param : params) Statics(tree_).checkWritten(param.type);
  EntryParams entry{decideNames(params), {}};
  for (const Binding& param : params) {
    forEachName(param.type, [&](const Syntax& name) {
      if (!entry.statics.find(name.text)) entry.statics.bind(name.text, valueOf(name.text, params, name.range));
      const Attr& value = *entry.statics.find(name.text);
      if (!value.is<int64_t>()) return;
      checkRange(name.text, value.extent(), name.range);
      if (!values_.find(name.text)) values_.push(name.text, value);
    });
  }

  // A type such as `(n / 2)` needs a fixed `n`, and the caller must hear of the parameters even then.
  std::vector<TensorSpec> specs;
  std::optional<OpenExtent> open;
  for (const Binding& param : params) {
    try {
      entry.types.push_back(typeOf(param, entry.statics));
    } catch (OpenExtent& failure) {
      failure.blame(fmt::format("the type of %{}", param.name), tree_.loc(param.type));
      entry.types.emplace_back();
      open = failure;
    }
    if (param.type || entry.types.back())
      specs.push_back({std::string(param.name), entry.types.back().value_or(Type())});
  }
  if (options_.declared) options_.declared(std::string(function.name), specs);
  if (open) throw OpenExtent(*open);
  for (size_t i = 0; i < params.size(); ++i) {
    if (entry.types[i] || !params[i].type) continue;
    throw error(tree_.loc(params[i].type), "the shape of %{} is not known: {}", params[i].name,
                entry.statics.describeType(params[i].type))
        .hint(fmt::format("give it as --shape {}=2x3, or give the input itself", params[i].name));
  }
  return entry;
}

}  // namespace irc::text
