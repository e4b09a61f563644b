#include "CompiledModel.h"

#include <utility>

#include "irc/codegen/Jit.h"

namespace irc {
namespace {

LaunchProfile describe(const loop::Program& program, const loop::Launch& launch) {
  LaunchProfile profile{launch.name,       launch.origins,     launch.schedule,
                        launch.operations, launch.operandType, launch.reduces};
  for (const int id : launch.buffers) profile.bytes += program.buffers[id].bytes;
  return profile;
}

}  // namespace

CompiledModel compileModel(loop::Program program, Signature signature, const plan::Target& target) {
  CompiledModel model{std::move(signature), target.threads, codegen::layOut(program)};
  codegen::ProgramObjects objects = codegen::compileObjects(program, target);
  model.objects = std::move(objects.launches);
  model.weights =
      codegen::prepareWeights(program, model.layout.weights, codegen::LoadedCode(objects.setup), target.threads);
  for (loop::Launch& launch : program.launches) {
    model.descriptions.push_back(describe(program, launch));
    model.externals.push_back({std::move(launch.external), launch.externalInputs});
  }
  return model;
}

}  // namespace irc
