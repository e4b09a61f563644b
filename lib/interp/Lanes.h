#pragma once

#include <cstdint>

#include "irc/te/Expr.h"

/// The scalar operations of docs/numerics.md, each applied to `count` lanes. `out` may be one of the operands.
namespace irc::interp {

/// One element. Integers and bools are in `i`, extended to 64 bits; so are the bits of a 16-bit float.
union Lane {
  int64_t i = 0;
  float f;
  double d;
};

Lane constantLane(const te::Expr& constant);

/// `dtype` is that of the operands, and no 16-bit float. An operation on one operand ignores `b`.
void apply(te::Op op, DType dtype, const Lane* a, const Lane* b, Lane* out, int count);
void convert(DType from, DType to, const Lane* a, Lane* out, int count);
void reinterpret(DType from, DType to, const Lane* a, Lane* out, int count);

/// Reads the elements at `base + offsets`. An offset outside the tensor, which only the side of a select that is not
/// picked can hold, touches no memory and gives 0.
void load(const Tensor& tensor, int64_t base, const Lane* offsets, Lane* out, int count);
void store(const Lane* a, int count, const Tensor& tensor, int64_t offset);

}  // namespace irc::interp
