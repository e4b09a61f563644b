#include <algorithm>
#include <unordered_set>

#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// Past this cost per point, more consumers would only spill registers and lengthen the compile.
constexpr double kMaxCost = 400;
constexpr size_t kMaxStores = 8;

/// Copies and conversions of bytes are duplicated into their readers' groups, and are best done where the bytes are
/// made.
bool mayJoin(const Stage& consumer, const Stage& producer) {
  const Exprs loads = consumer.loads();
  const Expr& value = consumer.stores[0].value;
  const bool converts =
      loads.size() == 1 && (value.same(loads[0]) || (byteSize(loads[0].dtype()) == 1 && cost(value) <= 6));
  return consumer.group == producer.group || consumer.group == Stage::kAnyGroup || converts;
}

/// The consumer's axes in terms of the producer's, if it visits each element that `store` writes exactly once.
std::optional<Exprs> alignAxes(const Stage& consumer, const Stage& producer, const Store& store) {
  if (store.guard.defined() || sizes(consumer.axes).product() != sizes(producer.axes).product()) return std::nullopt;
  const Exprs loads = consumer.loads();
  const auto load =
      std::find_if(loads.begin(), loads.end(), [&](const Expr& e) { return e.tensor() == store.tensor(); });
  if (load == loads.end() || !hasAsManyPoints(producer.axes, store.tensor())) return std::nullopt;
  Exprs aligned;
  for (const Expr& axis : consumer.axes) {
    const auto index =
        std::find_if(load->args().begin(), load->args().end(), [&](const Expr& e) { return e.same(axis); });
    if (index == load->args().end()) return std::nullopt;
    const auto dimension = static_cast<size_t>(index - load->args().begin());
    if (axis.size() != store.tensor().extents()[dimension]) return std::nullopt;
    aligned.push_back(store.target.arg(dimension));
  }
  return aligned;
}

bool merge(Stage consumer, Stage& producer) {
  const Exprs values = consumer.values();
  if (std::any_of(values.begin(), values.end(), std::mem_fn(&Expr::hasReduce)) || !mayJoin(consumer, producer))
    return false;
  if (producer.stores.size() + values.size() > kMaxStores || cost(values) > kMaxCost) return false;
  std::optional<Exprs> aligned;
  te::ExprMap<Expr> stored;
  for (const Store& store : producer.stores) {
    if (!aligned) aligned = alignAxes(consumer, producer, store);
    stored.emplace(store.target, store.value);
  }
  if (!aligned) return false;
  consumer.substitute(consumer.axes, *aligned);
  consumer.update([&](const Expr& e) { return te::substitute(e, stored); });
  const std::vector<te::Tensor> written = producer.writes();
  for (const te::Tensor& tensor : consumer.reads()) {
    if (std::find(written.begin(), written.end(), tensor) != written.end()) return false;
  }
  producer.stores.insert(producer.stores.end(), consumer.stores.begin(), consumer.stores.end());
  producer.addOrigins(consumer.origins);
  return true;
}

void removeDeadStores(Graph& graph) {
  std::unordered_set<uint64_t> read;
  for (auto stage = graph.stages.rbegin(); stage != graph.stages.rend(); ++stage) {
    std::erase_if(stage->stores, [&](const Store& store) {
      return graph[store.tensor()].role != Role::Output && !read.contains(store.tensor().id());
    });
    for (const te::Tensor& tensor : stage->reads()) read.insert(tensor.id());
  }
  std::erase_if(graph.stages, [](const Stage& stage) { return !stage.external && stage.stores.empty(); });
}

}  // namespace

void mergeConsumers(Graph& graph) {
  removeDeadStores(graph);
  std::vector<Stage> merged;
  std::unordered_map<uint64_t, size_t> lastWriter;
  size_t lastExternal = 0;
  for (Stage& stage : graph.stages) {
    // Only the latest writer of an operand has all the other operands ready.
    std::optional<size_t> producer;
    for (const te::Tensor& tensor : stage.reads()) {
      const auto writer = lastWriter.find(tensor.id());
      if (writer != lastWriter.end() && !graph.isKnown(tensor) && !stage.isRigid())
        producer = std::max(producer.value_or(0), writer->second);
    }
    // An external stage may set an extent, or test a requirement on one.
    if (stage.external) lastExternal = merged.size();
    if (producer < lastExternal && anyOpen(stage.expressions())) producer.reset();
    const bool joined =
        producer && !stage.external && !merged[*producer].sequential.defined() && merge(stage, merged[*producer]);
    const size_t position = joined ? *producer : merged.size();
    for (const te::Tensor& tensor : stage.writes())
      lastWriter[tensor.id()] = std::max(lastWriter[tensor.id()], position);
    if (!joined) merged.push_back(std::move(stage));
  }
  // A consumer that moved up may now come before the constants that it reads.
  std::stable_partition(merged.begin(), merged.end(), [&](const Stage& stage) { return graph.isKnown(stage); });
  graph.stages = std::move(merged);
  removeDeadStores(graph);
}

}  // namespace irc::plan
