// Folds the clearing of an accumulator into the gemm that follows, since wgmma can overwrite in place of adding.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/fill.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Moves `clear` into the first statement of `block`, from `first`, that uses its fragment. False if none takes it.
inline bool fold_clear(const Stmt& clear, Block& block, size_t first) {
  const Buffer& sums = clear.as<Fill>()->target.buffer;
  for (size_t i = first; i < block.size() && !may_jump_out({block[i]}); ++i) {
    Stmt& stmt = block[i];
    if (!effects_of({stmt}).touches(sums)) continue;
    if (const auto* found = stmt.as<Gemm>()) {
      if (found->accumulator.buffer != sums || !is_whole(found->accumulator) ||
          found->plan.scope != MmaScope::Warpgroup)
        return false;
      Gemm gemm = *found;
      gemm.clears = true;
      stmt = Stmt(gemm, stmt.location());
      return true;
    }
    if (!stmt.is<Branch>()) return false;
    Branch branch = *stmt.as<Branch>();
    if (branch.condition->reads_memory || !fold_clear(clear, branch.then, 0)) return false;
    branch.otherwise.insert(branch.otherwise.begin(), clear);
    stmt = Stmt(branch, stmt.location());
    return true;
  }
  return false;
}

inline Block fold_clears_in(Block block) {
  for (size_t i = block.size(); i-- > 0;) {
    block[i] = map_blocks(block[i], [](const Block& inner) { return fold_clears_in(inner); });
    const auto* fill = block[i].as<Fill>();
    const bool clears = fill != nullptr && fill->target.buffer->scope == Scope::Fragment && is_whole(fill->target) &&
                        is_literal(fill->value) && fill->value->bits == 0;
    if (clears && fold_clear(Stmt(block[i]), block, i + 1)) block.erase(block.begin() + static_cast<int64_t>(i));
  }
  return block;
}

/// An accumulator that is cleared for a wgmma is overwritten by it instead.
///
///   fill(C, 0);  gemm(A, B, C)     becomes     gemm(A, B, C, clear_accum: true)
struct FoldClears {
  static constexpr Contract contract{.name = "fold_clears", .needs = Form::PlannedGemms};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      return contains<Gemm>(launch.body) ? fold_clears_in(launch.body) : launch.body;
    });
  }
};

}  // namespace tile::detail
