#include "OpenModel.h"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <utility>

#include "CallTensors.h"
#include "LoadedModel.h"
#include "Ranges.h"
#include "SharedWeights.h"
#include "Timed.h"
#include "codegen/Target.h"
#include "interp/MatchExtents.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

constexpr auto kLastUse = [](const auto& variant) { return variant->lastUse.load(); };

/// Whether its weights are worth a second parse, in the rare case that they are needed again.
bool isLarge(const Module& module) {
  constexpr size_t kLargeBytes = 16 << 20;
  size_t bytes = 0;
  for (const FunctionRef& fn : module.functions) {
    for (const Node& node : fn->nodes()) bytes += node.constant.defined() ? node.constant.bytes() : 0;
  }
  return bytes >= kLargeBytes;
}

std::optional<Requirement> firstUnmet(const Function& fn, const ExtentValues& values) {
  for (const Requirement& requirement : firmRequirements(fn)) {
    if (requirement.condition.with(values).neverHolds()) return requirement;
  }
  return std::nullopt;
}

bool hasOpenAttributes(const Module& module) {
  return std::ranges::any_of(module.functions, [](const FunctionRef& fn) {
    return std::ranges::any_of(fn->nodes(), [](const Node& node) {
      return std::ranges::any_of(node.attrs, [](const Attrs::Entry& attr) { return attr.second.isOpen(); });
    });
  });
}

bool keepsTypes(const Module& open, const Module& bound, const ExtentValues& values) {
  return std::ranges::equal(open.functions, bound.functions, [&](const FunctionRef& before, const FunctionRef& after) {
    return std::ranges::equal(before->nodes(), after->nodes(),
                              [&](const Node& a, const Node& b) { return a.type.with(values) == b.type; });
  });
}

/// Whether code with `outer` in place of the named extents serves all the values that `inner` has for them.
bool covers(const ExtentValues& outer, const ExtentValues& inner) {
  return !outer.empty() && std::ranges::equal(outer, inner, [&](const auto& wide, const auto& narrow) {
    const Extent& range = wide.second;
    if (range.kind() != Extent::Kind::Named || range.name() != wide.first) return range.with(inner) == narrow.second;
    return range.min() <= narrow.second.min() && narrow.second.max() <= range.max();
  });
}

}  // namespace

Note specialisingNote(const Note& reason) {
  return {reason.loc, reason.message + ", so the model is compiled for each value"};
}

void OpenModel::ProcessLock::lock() {
  const pid_t self = getpid();
  while (holder_.exchange(self) == self) holder_.wait(self);
}

void OpenModel::ProcessLock::unlock() {
  holder_ = 0;
  holder_.notify_all();
}

OpenModel::OpenModel(Compiler compiler, Module module, Origin origin)
    : compiler_(std::move(compiler)),
      signature_(Signature::of(*compiler_.entry(module))),
      stateNames_(stateNamesOf(*compiler_.entry(module))),
      isReadable_(true),
      origin_(std::move(origin)),
      module_(std::move(module)) {
  statesOf(*compiler_.entry(*module_));  // Refuses state that cannot feed, which a variant would only leave out.
  start();
  const ExtentValues names = namedExtents(inputs());
  if (std::ranges::all_of(names, [](const auto& entry) { return hasRange(entry.second); })) compileForRanges({});
}

OpenModel::OpenModel(Compiler compiler, Origin origin)
    : compiler_(std::move(compiler)),
      signature_{.inputs = origin.source->inputs},
      stateNames_(origin.options.state),
      isReadable_(false),
      origin_(std::move(origin)) {
  start();
}

void OpenModel::start() {
  const int kept = compiler_.options().maxShapes;
  if (kept < 1) throw error({}, "maxShapes is {}, but must be at least 1", kept);
  codegen::requireHostRuns(compiler_.lowerOptions().target);
}

std::shared_ptr<const OpenModel::Variants> OpenModel::variants() const {
  const std::lock_guard lock(forkSafeMutex());
  return variants_;
}

std::shared_ptr<const LoadedModel> OpenModel::latest() const {
  const auto all = variants();
  return all->empty() ? nullptr : (*std::ranges::max_element(*all, {}, kLastUse))->model;
}

std::shared_ptr<const LoadedModel> OpenModel::find(std::span<const Tensor> inputs) {
  const auto all = variants();
  for (const auto& variant : *all) {
    if (!variant->model->fits(inputs)) continue;
    variant->lastUse = ++clock_;
    return variant->model;
  }
  return nullptr;
}

bool OpenModel::hasVariantFor(const ExtentValues& values) const {
  return std::ranges::any_of(*variants(), [&](const auto& variant) { return covers(variant->extents, values); });
}

std::shared_ptr<const LoadedModel> OpenModel::modelFor(std::span<const Tensor> inputs) {
  if (auto model = find(inputs)) return model;
  requireDeclaredTypes(this->inputs(), inputs);
  const std::lock_guard compiling(compiling_);
  if (auto model = find(inputs)) return model;

  if (hasOpenRank(this->inputs())) return add({}, compile(read({}, inputs)));
  ExtentValues seen;
  try {
    seen = matchExtents(this->inputs(), inputs);
  } catch (const Error&) {
    // Exporters reuse a name for extents that differ. The reader knows whether that is allowed.
    if (!origin_.source) throw;
    return add({}, compile(read({}, inputs)));
  }
  // With nothing to compile from, the code that there is says which requirement fails.
  if (!origin_.source && !module_) return latest();
  if (!hasVariantFor(seen)) compileForRanges(seen);
  if (auto model = find(inputs)) return model;
  return add({}, compile(moduleForOneCall(seen)));
}

/// Adds no variant if `seen` fails a requirement, or lacks a value that the model needs.
void OpenModel::compileForRanges(const ExtentValues& seen) {
  while (fixed_.empty() || !seen.empty()) {
    try {
      return tryCompileForRanges(seen);
    } catch (const NeedsFixedExtent& need) {
      if (!fix(need.cause().names(), need.cause().reason())) throw;
    } catch (const Error& failure) {
      if (seen.empty() || fixed_.size() == seen.size()) throw;
      // Something may fail for the range that holds for this call. If it does not, this throws the usual error.
      add({}, compile(moduleForOneCall(seen)));
      std::vector<std::string> names;
      for (const auto& entry : seen) names.push_back(entry.first);
      fix(names, {failure.diagnostic().loc, "with open extents, " + failure.diagnostic().message});
      return;
    }
  }
}

void OpenModel::tryCompileForRanges(const ExtentValues& seen) {
  const ExtentValues generous = generousRanges(inputs(), stateNames_, seen, ranges_);
  ExtentValues numbers;
  for (const std::string& name : fixed_) numbers[name] = seen.at(name);
  Module module = module_ ? *module_ : read(numbers);
  if (!seen.empty() && firstUnmet(*compiler_.entry(module), seen)) return;

  ExtentValues extents = numbers;
  extents.insert(generous.begin(), generous.end());
  module = compilerStep([&] {
    extents = narrowedByRequirements(*compiler_.entry(module), std::move(extents));
    return bindExtents(module, extents);
  });
  const auto releaseWeights = [&] {
    if (!module_ || !fixed_.empty()) return;
    const bool servesAll = seen.empty() && firmRequirements(*compiler_.entry(*module_)).empty();
    if (origin_.source ? isLarge(*module_) : servesAll) module_.reset();
  };
  CompiledModel compiled = compile(std::move(module), releaseWeights);
  ranges_ = generous;
  add(std::move(extents), std::move(compiled));
}

/// Whether one of `names` is an extent of the inputs that was still open.
bool OpenModel::fix(const std::vector<std::string>& names, const Note& reason) {
  const ExtentValues ofInputs = namedExtents(inputs());
  const size_t before = fixed_.size();
  for (const std::string& name : names) {
    if (ofInputs.contains(name)) fixed_.insert(name);
  }
  if (fixed_.size() == before) return false;
  compiler_.report({specialisingNote(reason)});
  return true;
}

Module OpenModel::read(const ExtentValues& values, std::span<const Tensor> shapes) const {
  LoadOptions options = origin_.options;
  for (const auto& [name, value] : values) options.extents[name] = value;
  for (size_t i = 0; i < shapes.size(); ++i) options.shapes[inputs()[i].name] = shapes[i].shape();
  if (!shapes.empty()) std::erase_if(options.extents, [](const auto& entry) { return entry.second.isOpen(); });
  return compiler_.read(*origin_.source, options);
}

/// A reader computes attributes from types, on the assumption that the requirements hold. Where one does not and types
/// change, only reading again is sure to be right.
Module OpenModel::moduleForOneCall(const ExtentValues& values) const {
  if (origin_.source) return read(values);
  Module bound = compilerStep([&] { return bindExtents(*module_, values); });
  const std::optional<Requirement> unmet = firstUnmet(*compiler_.entry(*module_), values);
  if (!unmet || !hasOpenAttributes(*module_) || keepsTypes(*module_, bound, values)) return bound;
  throw error(unmet->loc, "{}: this call does not have {}", unmet->message, unmet->condition.str())
      .hint("load the model with this call's shapes, or use compileFile, which does so by itself");
}

/// Where the state's next shape is another variant's, this one has no state, and a session carries it over.
CompiledModel OpenModel::compile(Module module, const std::function<void()>& beforePacking) const {
  if (FunctionRef entry = compiler_.entry(module); !stateNames_.empty()) {
    const Signature signature = Signature::of(*entry);
    const bool feeds = canFeed(signature, resolveState(signature, stateNames_, entry->loc()));
    module = withState(module, entry, feeds ? stateNames_ : StateNames());
  }
  if (!origin_.source) return compiler_.compileOrFetch(std::move(module), beforePacking);
  // In memory, the files would hold every weight a second time. Planning leaves a core free to write them.
  const std::future<void> moved =
      std::async(std::launch::async | std::launch::deferred, [&] { origin_.source->files.moveToDisk(); });
  return compiler_.compileOrFetch(std::move(module), [&] {
    moved.wait();
    if (beforePacking) beforePacking();
  });
}

std::shared_ptr<const LoadedModel> OpenModel::add(ExtentValues extents, CompiledModel compiled) {
  ++compileCount_;
  // Unloading code delays forks, so `earlier` must outlive the lock.
  const auto earlier = variants();
  std::vector<Tensor> held;
  Variants kept;
  for (const auto& variant : *earlier) {
    const std::vector<Tensor>& weights = variant->model->compiled().weights;
    held.insert(held.end(), weights.begin(), weights.end());
    if (!covers(extents, variant->extents)) kept.push_back(variant);
  }
  shareWeights(compiled.weights, held);
  if (std::ssize(kept) >= compiler_.options().maxShapes) kept.erase(std::ranges::min_element(kept, {}, kLastUse));
  compiled.earlierCalls = earlierCalls_;
  auto model = std::make_shared<const LoadedModel>(std::move(compiled));
  kept.emplace_back(new Variant{std::move(extents), model, ++clock_});
  auto next = std::make_shared<const Variants>(std::move(kept));
  const std::lock_guard lock(forkSafeMutex());
  variants_ = std::move(next);
  return model;
}

}  // namespace irc
