// When the lanes of a vector can share one memory access.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/context.hpp"
#include "tile/arith/linear.hpp"
#include "tile/ir/region.hpp"

namespace tile::detail {

/// The access at lane 0, if each next lane is the next element in memory.
inline Optional<Access> contiguous_start(Analyzer& analyzer, Access access, const Variable& lane) {
  if (access.indices.empty() || !is_literal(strides_of(access.buffer).back(), 1)) return std::nullopt;
  access.indices.back() = access.indices.back() - lane;
  for (Expr& index : access.indices) {
    index = analyzer.simplify(index);
    if (uses(index, lane)) return std::nullopt;
  }
  return access;
}

/// How many elements, up to `limit` and 16 bytes, one aligned access at `start` can move. Swizzles keep 16-byte pieces
/// whole, so the row-major offset answers for every layout.
inline int64_t aligned_count(Analyzer& analyzer, const Access& start, int64_t limit, bool aligned_tensors) {
  if (start.buffer->scope == Scope::Global && !aligned_tensors) return 1;
  const int64_t multiple = analyzer.divisor(analyzer.simplify(offset_of(start)));
  return power_of_two_factor(multiple, std::min(limit, widest_access_bytes / bytes_of(start.buffer->type)));
}

/// The offset of an element is `residue` more than a multiple of `step`, a power of two.
struct Alignment {
  int64_t step = 1;
  int64_t residue = 0;
};

/// Like aligned_count, but it leaves the constant out, and sees that `x - x % 8` is a multiple of 8.
inline Alignment alignment_of(Analyzer& analyzer, const Access& start, bool aligned_tensors) {
  const int64_t widest = widest_access_bytes / bytes_of(start.buffer->type);
  if (start.buffer->scope == Scope::Global && !aligned_tensors) return {};
  const auto of_sum = [&](const Linear& sum) {
    int64_t step = widest;
    for (const Term& term : sum.terms)
      step = power_of_two_factor(term.coefficient % widest * (analyzer.divisor(term.atom) % widest), step);
    return Alignment{step, floor_mod(sum.constant, step)};
  };
  const Linear offset = to_linear(analyzer.simplify(offset_of(start)));
  const Alignment plain = of_sum(offset);
  if (plain.step == widest) return plain;

  // Modulo `step`, a remainder by a multiple of it is its dividend.
  for (int64_t step = widest; step > plain.step; step /= 2) {
    const auto congruent = [&](const auto& self, const Linear& sum) -> Expr {
      Expr result = floor_mod(sum.constant, step);
      for (const auto& [atom, coefficient] : sum.terms) {
        const bool is_remainder =
            atom->op == Op::FloorMod && is_literal(atom->args[1]) && integer_of(atom->args[1]) % step == 0;
        result = result + (is_remainder ? self(self, to_linear(atom->args[0])) : atom) * floor_mod(coefficient, step);
      }
      return result;
    };
    const Alignment found = of_sum(to_linear(congruent(congruent, offset)));
    if (found.step >= step) return {step, found.residue % step};
  }
  return plain;
}

/// Whether an access of `count` elements lies either all inside its tensor or all outside.
inline bool never_straddles(Analyzer& analyzer, const Access& start, int64_t count) {
  return analyzer.is_multiple(start.indices.back(), count) && analyzer.is_multiple(start.buffer->shape.back(), count);
}

}  // namespace tile::detail
