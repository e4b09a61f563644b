#pragma once

#include "irc/ir/Op.h"

/// Each of these defines the operators of the source file of its name.
namespace irc::ops {

void defineElementwise(Registry& ops);
void defineDerivedMath(Registry& ops);
void defineCreation(Registry& ops);
void defineReshaping(Registry& ops);
void defineSlicing(Registry& ops);
void defineIndexing(Registry& ops);
void definePicking(Registry& ops);
void defineSorting(Registry& ops);
void defineReductions(Registry& ops);
void defineNormalization(Registry& ops);
void defineMatmuls(Registry& ops);
void defineEinsum(Registry& ops);
void defineConvolutions(Registry& ops);
void definePooling(Registry& ops);
void defineImage(Registry& ops);
void defineGridSample(Registry& ops);
void defineRandomNumbers(Registry& ops);
void defineBoxSuppression(Registry& ops);
void defineRegionSampling(Registry& ops);
void defineCol2Im(Registry& ops);
void defineUnique(Registry& ops);
void defineDeterminant(Registry& ops);
void defineFourier(Registry& ops);
void defineAttention(Registry& ops);
void defineRecurrent(Registry& ops);
void defineQuantization(Registry& ops);
void defineQuantizedOps(Registry& ops);
void defineBlocks(Registry& ops);
void defineLtq(Registry& ops);
void defineQonnx(Registry& ops);

}  // namespace irc::ops
