#pragma once

#include "ops/Formulas.h"

namespace irc::onnx {

using ops::broadcast;
using ops::call;
using ops::chained;
using ops::concatenate;
using ops::differ;
using ops::equals;
using ops::extentsTensor;
using ops::full;
using ops::iota;
using ops::joined;
using ops::matmul;
using ops::moveAxis;
using ops::number;
using ops::pick;
using ops::reduce;
using ops::scaled;
using ops::section;
using ops::stack;
using ops::Term;
using ops::Terms;
using ops::transpose;
using ops::tuple;
using ops::unitsOf;
using ops::unroundedProduct;
using ops::valuesOf;
using ops::where;
using ops::widened;
using ops::widestFloat;

}  // namespace irc::onnx
