#include "Builtins.h"

#include "Families.h"
#include "Surrogates.h"

namespace irc {

Registry builtinOps() {
  Registry registry;
  ops::defineElementwise(registry);
  ops::defineDerivedMath(registry);
  ops::defineCreation(registry);
  ops::defineReshaping(registry);
  ops::defineSlicing(registry);
  ops::defineIndexing(registry);
  ops::definePicking(registry);
  ops::defineSorting(registry);
  ops::defineReductions(registry);
  ops::defineNormalization(registry);
  ops::defineMatmuls(registry);
  ops::defineEinsum(registry);
  ops::defineConvolutions(registry);
  ops::definePooling(registry);
  ops::defineImage(registry);
  ops::defineGridSample(registry);
  ops::defineRandomNumbers(registry);
  ops::defineBoxSuppression(registry);
  ops::defineRegionSampling(registry);
  ops::defineCol2Im(registry);
  ops::defineUnique(registry);
  ops::defineDeterminant(registry);
  ops::defineFourier(registry);
  ops::defineAttention(registry);
  ops::defineRecurrent(registry);
  ops::defineQuantization(registry);
  ops::defineQuantizedOps(registry);
  ops::defineBlocks(registry);
  ops::defineLtq(registry);
  ops::defineQonnx(registry);
  ops::defineSurrogate(registry);
  return registry;
}

}  // namespace irc
