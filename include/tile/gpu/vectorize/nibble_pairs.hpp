// Two 4-bit numbers that lie 16 bits apart in a word become two 16-bit floats in two instructions.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// For a `value` of the form (word >> shift & 15) - offset, whose shift is 16 more in lane 1 than in lane 0.
inline Optional<WidenPair> as_nibble_pair(Analyzer& analyzer, const Access& target, Expr value, const Variable& lane) {
  const auto exact = [](Expr cast) {
    while (cast->op == Op::Cast && (is_float(cast->type) || is_signed(cast->type))) cast = Expr(cast->args[0]);
    return cast;
  };
  if (!is_float16(value->type)) return std::nullopt;
  value = exact(value);
  int64_t offset = 0;
  if (value->op == Op::Sub && is_signed(value->type) && !is_float(value->type) && is_literal(value->args[1])) {
    offset = integer_of(value->args[1]);
    value = exact(value->args[0]);
  }
  if (offset < 0 || offset > 15 || value->op != Op::BitAnd || !is_literal(value->args[1], 15)) return std::nullopt;
  const Expr shifted_word = value->args[0];
  if (shifted_word->op != Op::ShiftRight) return std::nullopt;
  const auto in_lane = [&](const Expr& part, int number) {
    return analyzer.simplify(substitute(part, {{lane, number}}));
  };
  const Expr word = exact(shifted_word->args[0]);
  Expr shift = shifted_word->args[1];
  if (shift->op == Op::Cast) shift = Expr(shift->args[0]);
  if (word->type != DType::UInt32 || shift->type != index_type || !same(in_lane(word, 0), in_lane(word, 1)) ||
      !analyzer.range(in_lane(shift, 0)).within({0, 12}) ||
      !analyzer.proves(equal(in_lane(shift, 0) + 16, in_lane(shift, 1))))
    return std::nullopt;
  return WidenPair{target, binary(Op::ShiftRight, in_lane(word, 0), cast_to(DType::UInt32, in_lane(shift, 0))), offset};
}

}  // namespace tile::detail
