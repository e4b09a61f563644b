#include "Layout.h"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>

#include "Ports.h"
#include "Uses.h"
#include "ir/CallNumber.h"

namespace irc::program {
namespace {

using Control = loop::Launch::Control;
using Kind = loop::Buffer::Kind;
using Op = Formulas::Op;
using runtime::Argument;
using runtime::Update;

template <typename T>
runtime::Table<T> tableOf(const std::vector<T>& items) {
  return {items.data(), std::ssize(items)};
}

class LayoutBuilder {
 public:
  LayoutBuilder(const loop::Program& program, const Signature& signature) : program_(program), signature_(signature) {}

  Layout build() {
    orderPorts(program_, signature_, layout_);
    bindInputs(program_, signature_, layout_, formulas_, guards_);
    bindLateExtents();
    chooseCapacities(program_, signature_, formulas_);
    for (const Requirement& requirement : program_.requirements) guards_.require(requirement);
    describePorts(program_, signature_, layout_, formulas_, guards_);
    placePorts();
    placeTemporaries();
    for (const loop::Launch& launch : program_.launches) addLaunch(launch);
    for (const loop::Check& check : program_.checks)
      layout_.checks.push_back({places_.at(check.buffer).position, formulas_.of(check.range.count())});
    addUpdates();

    layout_.formulas = formulas_.table();
    layout_.names.assign(formulas_.names().begin(), formulas_.names().end());
    for (const auto& [use, bytes] : layout_.regions) {
      int64_t& total = use == runtime::Region::PerThread ? layout_.scratchBytes : layout_.arenaBytes;
      total = (Extent(total) + formulas_.typical(bytes)).value();
    }
    return std::move(layout_);
  }

 private:
  void bindLateExtents() {
    for (int step = 0; step < std::ssize(program_.launches); ++step) {
      const loop::Launch& launch = program_.launches[step];
      if (launch.control == Control::SetExtent) setters_[step] = lateValue(launch);
    }
  }

  /// Where a `SetExtent` puts its value. If its extent is known already, the value is only compared with that.
  Quantity lateValue(const loop::Launch& launch) {
    const Extent& extent = launch.extent;
    const bool isNamed = extent.kind() == Extent::Kind::Named;
    const auto known = isNamed ? formulas_.names().find(extent.name()) : formulas_.names().end();
    const bool isKnown = known != formulas_.names().end();
    if (isKnown && formulas_.lateSources(known->second).contains(known->second)) return known->second;

    const Quantity value = formulas_.late(std::max<int64_t>(extent.min(), 0), extent.typical());
    const SourceLoc loc = launch.origins.empty() ? SourceLoc() : launch.origins.front().loc;
    const std::string subject = hasInternalName(extent.str()) || !isNamed ? "a size from the data"
                                                                          : fmt::format("'{}', from the data,", extent);
    if (isNamed && !isKnown) {
      formulas_.define(extent.name(), value);
      guards_.requireRange(value, extent.min(), extent.max(), subject, loc);
    } else {
      guards_.requireEqual(value, extent, subject, loc);
    }
    return value;
  }

  void placePorts() {
    int64_t block = runtime::FirstTensorBlock;
    inputBlocks_.resize(layout_.inputOrder.size());
    outputBlocks_.resize(layout_.outputOrder.size());
    for (const int input : layout_.inputOrder) inputBlocks_[input] = block++;
    for (const int output : layout_.outputOrder) outputBlocks_[output] = block++;
  }

  bool isResizedDuring(const Use& use, Quantity bytes) const {
    const Formulas::LateSources& sources = formulas_.lateSources(bytes);
    return !sources.empty() && std::any_of(setters_.lower_bound(use.first), setters_.upper_bound(use.last),
                                           [&](const auto& setter) { return sources.contains(setter.second); });
  }

  /// Temporaries share a region if the same late extents decide their sizes, so setting one moves no others.
  void placeTemporaries() {
    struct Tenants {
      std::vector<int> buffers;
      std::vector<Lifetime> lifetimes;
    };
    layout_.regions = {{runtime::Region::Shared, 0}, {runtime::Region::PerThread, scratchBytes()}};
    std::vector<Tenants> tenants(layout_.regions.size());
    std::map<Formulas::LateSources, size_t> shared = {{{}, runtime::ArenaRegion}};
    const std::vector<Use> uses = usesOf(program_);
    for (int id = 0; id < std::ssize(uses); ++id) {
      const loop::Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Kind::Temporary || uses[id].first < 0) continue;
      const Quantity bytes = guards_.size(buffer.bytes, buffer.name);
      const bool isKept = isResizedDuring(uses[id], bytes);
      const size_t region =
          isKept ? tenants.size() : shared.try_emplace(formulas_.lateSources(bytes), tenants.size()).first->second;
      if (region == tenants.size()) {
        layout_.regions.push_back({isKept ? runtime::Region::Kept : runtime::Region::Shared, 0});
        tenants.emplace_back();
      }
      tenants[region].buffers.push_back(id);
      tenants[region].lifetimes.push_back({bytes, uses[id].first, uses[id].last});
    }

    places_.resize(uses.size(), {kUnplaced, 0});
    for (int64_t region = 0; region < std::ssize(tenants); ++region) {
      const auto& [buffers, lifetimes] = tenants[region];
      if (buffers.empty()) continue;
      const ArenaPlan plan = planArena(lifetimes, formulas_);
      layout_.regions[region].bytes = plan.bytes;
      const int64_t block = layout_.model().regionBlock(region);
      for (size_t i = 0; i < buffers.size(); ++i) places_[buffers[i]] = {block, plan.offsets[i]};
    }
  }

  Quantity scratchBytes() {
    std::set<Quantity> sizes;
    for (const loop::Launch& launch : program_.launches) {
      if (launch.kernel >= 0) sizes.insert(guards_.size(program_.kernels[launch.kernel].scratchBytes, launch.name));
    }
    return std::accumulate(sizes.begin(), sizes.end(), Quantity{0},
                           [&](Quantity a, Quantity b) { return formulas_.apply(Op::Maximum, a, b); });
  }

  /// Of a buffer that is no temporary.
  Argument placeOf(int id) {
    const loop::Buffer& buffer = program_.buffers[id];
    if (buffer.kind == Kind::Input) return {inputBlocks_.at(buffer.index), 0};
    if (buffer.kind == Kind::Output) return {outputBlocks_.at(buffer.index), 0};
    if (buffer.kind == Kind::Extent) {
      const Quantity value = formulas_.stored(formulas_.of(Extent::named(buffer.name)));
      return {runtime::ValuesBlock, ~value * int64_t{sizeof(int64_t)}};
    }
    layout_.weights.push_back(id);
    return {runtime::WeightsBlock, std::ssize(layout_.weights) - 1};
  }

  void addLaunch(const loop::Launch& launch) {
    runtime::Launch placed{nullptr, runtime::Launch::External, 0, std::ssize(layout_.arguments)};
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      Argument& place = places_[launch.buffers[i]];
      if (place.block == kUnplaced) place = placeOf(launch.buffers[i]);
      layout_.arguments.emplace_back(place).offset = launch.offsetOf(i);
    }
    if (launch.kernel >= 0) {
      placed.action = runtime::Launch::Kernel;
      placed.operand = formulas_.of(program_.kernels[launch.kernel].tasks);
    } else if (givesCallNumber(launch.external)) {
      placed.action = runtime::Launch::CallNumber;
    } else if (launch.control == Control::SetExtent) {
      placed.action = runtime::Launch::SetExtent;
    } else if (launch.control != Control::None) {
      if (launch.target < 0 || launch.target > std::ssize(program_.launches))
        throw std::logic_error("a jump leaves the program");
      placed.action = launch.control == Control::Jump ? runtime::Launch::Jump : runtime::Launch::JumpUnless;
      placed.operand = launch.target;
    }
    layout_.launches.push_back(placed);
    layout_.symbols.push_back(launch.kernel >= 0 ? kernelSymbol(program_, launch.kernel) : "");
  }

  /// Lists, for each `SetExtent`, all that depends on its value.
  void addUpdates() {
    const runtime::Model model = layout_.model();
    std::map<Quantity, std::vector<Update>> dependents;
    const auto note = [&](Update update, std::initializer_list<Quantity> quantities) {
      for (const Quantity source : sourcesOf(quantities)) dependents[source].push_back(update);
    };
    for (int64_t i = 0; i < std::ssize(formulas_.table()); ++i) {
      note({formulas_.table()[i].op == Op::Constant ? Update::Assign : Update::OfFormula, i}, {~i});
    }
    for (int64_t i = 0; i < model.guards.size; ++i)
      note({Update::OfGuard, i}, {model.guards[i].value, model.guards[i].least, model.guards[i].most});
    // Of each block, the size with which it may move.
    std::vector<Quantity> sizes(model.regionBlock(model.regions.size));
    for (int64_t i = 0; i < model.regions.size; ++i)
      note({Update::OfRegion, i}, {sizes[model.regionBlock(i)] = model.regions[i].bytes});
    for (int64_t i = 0; model.output(i) < model.tensors.size; ++i)
      note({Update::OfOutput, i},
           {sizes[runtime::FirstTensorBlock + model.output(i)] = model.tensors[model.output(i)].bytes});
    for (int64_t i = 0; !setters_.empty() && i < model.arguments.size; ++i)
      note({Update::OfArgument, i}, {sizes[model.arguments[i].block]});

    Formulas::LateSources setSoFar;
    for (const auto& [step, value] : setters_) {
      setSoFar.insert(value);
      layout_.launches[step].operand = std::ssize(layout_.updates);
      std::ranges::copy_if(dependents[value], std::back_inserter(layout_.updates), [&](const Update& update) {
        if (update.kind != Update::OfGuard) return true;
        // A guard on several late extents waits for the last of them.
        const runtime::Guard& guard = model.guards[update.index];
        return std::ranges::includes(setSoFar, sourcesOf({guard.value, guard.least, guard.most}));
      });
      layout_.updates.push_back({Update::End, 0});
    }
  }

  Formulas::LateSources sourcesOf(std::initializer_list<Quantity> quantities) const {
    Formulas::LateSources sources;
    for (const Quantity each : quantities)
      sources.insert(formulas_.lateSources(each).begin(), formulas_.lateSources(each).end());
    return sources;
  }

  static constexpr int64_t kUnplaced = -1;

  const loop::Program& program_;
  const Signature& signature_;
  Layout layout_;
  Formulas formulas_;
  Guards guards_{layout_, formulas_};
  /// The value that each `SetExtent` sets, by its position among the launches.
  std::map<int, Quantity> setters_;
  /// By position in the signature.
  std::vector<int64_t> inputBlocks_;
  std::vector<int64_t> outputBlocks_;
  /// Of each buffer.
  std::vector<Argument> places_;
};

}  // namespace

std::string kernelSymbol(const loop::Program& program, int kernel) {
  constexpr size_t kLongestName = 80;
  std::string name = program.kernels[kernel].name.substr(0, kLongestName);
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return fmt::format("irc_{}_k{}", name, kernel);
}

runtime::Model Layout::model() const {
  return {.launches = tableOf(launches),
          .arguments = tableOf(arguments),
          .checks = tableOf(checks),
          .formulas = tableOf(formulas),
          .guards = tableOf(guards),
          .updates = tableOf(updates),
          .regions = tableOf(regions),
          .tensors = tableOf(tensors),
          .extents = tableOf(extents),
          .states = tableOf(states),
          .inputCount = std::ssize(inputOrder) - std::ssize(states),
          .outputCount = std::ssize(outputOrder) - std::ssize(states)};
}

Layout layOut(const loop::Program& program, const Signature& signature) {
  return LayoutBuilder(program, signature).build();
}

SignatureParts::SignatureParts(const Signature& signature, const Layout& layout) {
  const runtime::Model model = layout.model();
  for (const int input : layout.inputOrder)
    (std::ssize(passed.inputs) < model.inputCount ? passed.inputs : states).push_back(signature.inputs[input]);
  for (int64_t i = 0; i < model.outputCount; ++i) passed.outputs.push_back(signature.outputs[layout.outputOrder[i]]);
}

}  // namespace irc::program
