#pragma once

#include <cstdint>
#include <string_view>

namespace irc {

/// Operations on 32-bit words that pack a group of narrow values, first value lowest. Every target has them all, in
/// one instruction or several. The Dot forms and PairBytes take (sum, a, b) and give the new sum.
enum class Intrinsic : uint8_t {
  DotBytes,    ///< int32 sum + four products of a's uint8 and b's int8 values; exact.
  DotShorts,   ///< int32 sum + two products of int16 values. An int16 `b` holds them as two int8s.
  DotBfloats,  ///< float32 sum + two products of bfloat16 values; a and b are int32 words.
  PairBytes,   ///< Each int16 half of sum + its two products of uint8 and int8 values; the caller rules out overflow.
  AddHalves,   ///< (word): the int32 sum of its two int16 halves.
  MulAdd,      ///< (sum, a, b) on floats of any width: sum + a * b, fused or not.
  Word,        ///< (load): the word that starts at that element. It becomes a load, so the loop IR never holds it.
  /// (a sum of a * b over two steps, phase, direct), as the body of a float32 sum: (a0 + b1) * (a1 + b0) where `phase`
  /// over the target's lanes is even, unless `direct`, and else that pair's sum. The loop IR never holds it either.
  CrossedPair,
  /// (condition): true where that holds, and also elsewhere in the same register tile. Lowering branches on it, so
  /// a tile computes only the side of a select that is picked, and nothing for stores that it guards in vain.
  AnyInTile,
  /// (sum, condition), as the body of a sum: its first operand, which is zero unless the condition holds. Lowering
  /// skips it for a tile in which the condition holds nowhere.
  ZeroUnless,
};

/// For dumps, in the order of `Intrinsic`.
inline constexpr std::string_view kIntrinsicNames[] = {"dot_bytes",   "dot_shorts", "dot_bfloats", "pair_bytes",
                                                       "add_halves",  "mul_add",    "word",        "crossed_pair",
                                                       "any_in_tile", "zero_unless"};

}  // namespace irc
