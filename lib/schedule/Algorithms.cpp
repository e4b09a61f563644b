#include "Algorithms.h"

#include <algorithm>

#include "algorithms/Algorithm.h"

namespace irc::schedule {
namespace {

constexpr const Algorithm* kAlgorithms[] = {&kWinograd, &kCrossedPairs, &kRunningSoftmax, &kSymmetricProduct};

void choose(Site site, Algorithm::Phase phase, Decider& decider) {
  if (site.stage.external || site.stage.isRigid() || site.stage.isFallback() || site.graph.isKnown(site.stage)) return;
  for (const Algorithm* algorithm : kAlgorithms) {
    std::vector<Variant> variants = algorithm->phase == phase ? algorithm->enumerate(site) : std::vector<Variant>();
    if (variants.empty()) continue;
    variants.insert(variants.begin(), {"direct", 1, nullptr, algorithm->ifSlower ? algorithm->ifSlower : ""});
    std::ranges::stable_sort(variants, {}, &Variant::relativeTime);
    const Variant variant = decider.pick("algorithm", site.graph, {&site.stage, 1}, std::move(variants));
    const size_t earlier = site.before.size();
    const bool isApplied = variant.apply && variant.apply(site);
    const std::string remark = variant.apply && !isApplied ? algorithm->ifRefused : variant.remark;
    if (!remark.empty()) site.graph.remark(site.stage, "plan", remark);
    if (!isApplied) continue;
    for (size_t i = earlier; i < site.before.size(); ++i) site.before[i].algorithm = variant.name;
    site.stage.algorithm = variant.name;
    return;
  }
}

}  // namespace

void chooseAlgorithms(Graph& graph, Estimator& estimator, Decider& decider, FormedKernels& formed) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    choose({graph, stage, before, estimator, nullptr, &formed}, Algorithm::Phase::BeforeLayouts, decider);
  });
}

void chooseAlgorithms(Graph& graph, Kernel& kernel, Estimator& estimator, Decider& decider, int64_t panelWidth) {
  std::vector<Stage> stages;
  for (Stage& stage : kernel.stages) {
    choose({graph, stage, stages, estimator, &kernel, nullptr, panelWidth}, Algorithm::Phase::InKernels, decider);
    stages.push_back(std::move(stage));
  }
  kernel.stages = std::move(stages);
}

}  // namespace irc::schedule
