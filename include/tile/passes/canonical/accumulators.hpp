// Canonical accumulators: a gemm that starts from zeros overwrites, and a mask follows the gemm.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/tile_load.hpp"

namespace tile::detail {

/// What sets a whole fragment to zeros, or to zeros except where a mask on its indices applies.
struct InitialSums {
  Buffer sums;
  Block mask{};  // which adds the rest, to sums that started from zero

  static Optional<InitialSums> of(const Stmt& stmt) {
    const auto is_zero = [](const Expr& value) { return is_literal(value) && value->bits == 0; };
    if (const auto* fill = stmt.as<Fill>())
      return is_whole(fill->target) && is_zero(fill->value) ? Optional(InitialSums{fill->target.buffer}) : std::nullopt;
    const auto* loop = stmt.as<ParallelFor>();
    Optional<Stmt> only = loop != nullptr ? sole_statement(loop->body) : std::nullopt;
    if (only) only = as_select(*only);
    if (!only || !only->is<Store>()) return std::nullopt;
    const auto& [target, value] = *only->as<Store>();
    ParallelFor mask = *loop;
    mask.body = Block{*only};
    if (!overwrites(mask, target.buffer)) return std::nullopt;
    if (is_zero(value)) return InitialSums{target.buffer};
    if (value->op != Op::Select || !(is_zero(value->args[1]) || is_zero(value->args[2]))) return std::nullopt;
    const auto added = [&, &element = target](const Expr& side) {
      return is_zero(side) ? load(element) : binary(Op::Add, side, load(element));
    };
    mask.body = Block{Store{target, choose(value->args[0], added(value->args[1]), added(value->args[2]))}};
    return InitialSums{target.buffer, located({mask}, stmt.location())};
  }
};

/// A gemm sums in no particular order, so what the accumulator held may as well be added last.
///
///   S = select(seen, 0, -inf);  gemm(Q, K, S)     becomes     gemm(Q, K, S, clear_accum);  S = select(seen, S, -inf +
///   S)
inline Block with_overwriting_gemms(Block block) {
  for (size_t i = block.size(); i-- > 0;) {
    const Optional<InitialSums> initial = InitialSums::of(block[i]);
    if (!initial) continue;
    const Effects own = effects_of({block[i]});
    const auto depends = [&](size_t at) { return conflict(own, effects_of({block[at]})) || may_jump_out({block[at]}); };
    const auto adds = [&](size_t at) {
      const auto* gemm = at < block.size() ? block[at].as<Gemm>() : nullptr;
      return gemm != nullptr && gemm->accumulator.buffer == initial->sums && is_whole(gemm->accumulator) &&
             !gemm->clears && gemm->sum_type() == initial->sums->type;
    };
    size_t first = i + 1;
    while (first < block.size() && !depends(first)) ++first;
    if (!adds(first)) continue;
    size_t end = first + 1;
    for (size_t next = end; next < block.size() && (adds(next) || !depends(next)); ++next)
      end = adds(next) ? next + 1 : end;
    Gemm gemm = *block[first].as<Gemm>();
    gemm.clears = true;
    block[first] = Stmt(gemm, block[first].location());
    block.insert(block.begin() + end, initial->mask.begin(), initial->mask.end());
    block.erase(block.begin() + i);
  }
  return block;
}

}  // namespace tile::detail
