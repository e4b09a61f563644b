#include "NumberedParams.h"

#include <utility>
#include <vector>

namespace irc {
namespace {

/// The parameters that the result depends on, depth first and from left to right.
Values paramsInOrderOfUse(const Function& fn) {
  Values params;
  std::vector<bool> isSeen(fn.nodes().size());
  for (Values pending{fn.result()}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (isSeen[value.id]) continue;
    isSeen[value.id] = true;
    if (fn[value].kind == NodeKind::Param) params.push_back(value);
    pending.insert(pending.end(), fn[value].operands.rbegin(), fn[value].operands.rend());
  }
  return params;
}

}  // namespace

Values matchNumberedParams(const Function& fn, std::span<const Tensor> tensors, const std::set<std::string>& inputs,
                           const std::string& file) {
  Values params = paramsInOrderOfUse(fn);
  std::erase_if(params, [&](Value param) { return inputs.contains(fn[param].name); });
  const auto fits = [&](size_t tensor, Value param) { return Type::of(tensors[tensor]) == fn[param].type; };

  // Every match in order lies between the earliest and the latest, so it is the only one if those two agree.
  Values earliest;
  for (const Value param : params) {
    if (earliest.size() < tensors.size() && fits(earliest.size(), param)) earliest.push_back(param);
  }
  if (const size_t stuck = earliest.size(); stuck < tensors.size()) {
    throw error(SourceLoc::named(file),
                "its tensors are numbered, not named, and no parameter{} has the type of p{}, {}",
                stuck == 0 ? "" : " that is used after %" + fn[earliest.back()].name, stuck, Type::of(tensors[stuck]))
        .hint(
            "TVM's build may have folded or transposed the weights; use those that its front end gave with the module");
  }
  Values latest(tensors.size());
  size_t left = tensors.size();
  for (size_t i = params.size(); i-- > 0 && left > 0;) {
    if (fits(left - 1, params[i])) latest[--left] = params[i];
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (earliest[i] == latest[i]) continue;
    throw error(SourceLoc::named(file), "its tensors are numbered, not named, and p{} could be %{} or %{}", i,
                fn[earliest[i]].name, fn[latest[i]].name)
        .hint("say which parameters are inputs, with --inputs or --shape");
  }
  return earliest;
}

}  // namespace irc
