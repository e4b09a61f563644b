#include <algorithm>
#include <unordered_map>

#include "Steps.h"
#include "stage/Accesses.h"
#include "stage/ExactHalves.h"
#include "te/Walk.h"

namespace irc::plan {

/// table[ids[i], j]   becomes   float32(halves[ids[i], j]),   where the table's values are all 16-bit ones
void narrowTables(Graph& graph) {
  constexpr int64_t kLeastBytes = 1 << 20;
  const auto takesRows = [&](const te::Expr& load) {
    const te::Tensor& table = load.tensor();
    return graph[table].role == Role::Constant && table.rank() > 1 && byteCount(table) >= kLeastBytes &&
           !load.args().back().hasLoad() && std::ranges::any_of(load.args(), [&](const te::Expr& index) {
             return index.hasLoad() && !graph.isKnown(index);
           });
  };
  std::unordered_map<uint64_t, te::Tensor> copies;
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    te::Exprs wide;
    te::Exprs widened;
    for (const te::Expr& load : stage.own ? te::Exprs() : stage.loads()) {
      if (!takesRows(load)) continue;
      const te::Tensor& table = load.tensor();
      const auto [copy, isNew] = copies.try_emplace(table.id());
      if (const std::optional<DType> half = isNew ? exactHalfType(graph[table].data) : std::nullopt) {
        const te::Exprs axes = te::axes("i", table.extents());
        copy->second =
            graph.materialise(table.name() + "_narrow", axes, te::cast(*half, table(axes)), stage, before).tensor();
        graph.remark(stage, "plan", fmt::format("the table is stored as {}, which holds all its values", *half));
      }
      if (!copy->second) continue;
      wide.push_back(load);
      widened.push_back(te::cast(load.dtype(), copy->second(load.args())));
    }
    if (!wide.empty()) stage.substitute(wide, widened);
  });
}

}  // namespace irc::plan
