#include "CompiledModel.h"

#include <malloc.h>

#include <utility>

#include "codegen/jit/Jit.h"

namespace irc {
namespace {

CompiledModel::Work workOf(const loop::Program& program, const loop::Launch& launch) {
  CompiledModel::Work work{launch.operations, 0};
  for (const int id : launch.buffers) work.bytes += program.buffers[id].bytes;
  return work;
}

/// The weights are about to become the largest thing in memory, so what compiling has left behind goes first.
void forgetInstructions(loop::Program& program) {
  // Returning memory walks the whole process's heap, which a small model does not repay.
  constexpr size_t kManyInstructions = 10'000;
  size_t count = 0;
  for (loop::Kernel& kernel : program.kernels) count += std::exchange(kernel.instrs, {}).size();
#ifdef __GLIBC__
  if (count >= kManyInstructions) malloc_trim(0);
#endif
}

}  // namespace

void CompiledModel::prepareWeights() { weights = codegen::prepareWeights(std::exchange(recipe, {}), threads); }

CompiledModel compileModel(loop::Program program, Signature signature, const Machine& target) {
  program::Layout layout = program::layOut(program, signature);
  CompiledModel model{std::move(signature), target.threads, std::move(layout)};
  codegen::ProgramObjects objects = codegen::compileObjects(program, target);
  model.objects = std::move(objects.launches);
  forgetInstructions(program);
  model.recipe = codegen::WeightRecipe::takeFrom(program, std::move(objects.setup), model.layout.weights);
  for (const loop::Check& check : program.checks) model.checkedRanges.push_back(check.range);
  for (loop::Launch& launch : program.launches) {
    const CompiledModel::Work& work = model.work.emplace_back(workOf(program, launch));
    model.descriptions.push_back({launch.name, launch.origins, launch.schedule, work.operations.typical(),
                                  launch.operandType, launch.reduces, work.bytes.typical()});
    model.externals.push_back({std::move(launch.external), launch.externalInputs});
  }
  return model;
}

}  // namespace irc
