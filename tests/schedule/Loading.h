#pragma once

#include <memory>
#include <utility>

#include "driver/LoadedModel.h"

namespace irc::testing {

/// The code of one program, with no driver behind it that would compile again for a call that does not fit.
inline std::shared_ptr<const LoadedModel> load(loop::Program program, const Function& fn, const Machine& target) {
  CompiledModel model = compileModel(std::move(program), Signature::of(fn), target);
  model.prepareWeights();
  return std::make_shared<const LoadedModel>(std::move(model));
}

}  // namespace irc::testing
