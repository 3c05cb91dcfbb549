// Works round a fault of ptxas 13.0. Where a wgmma in a loop takes A from registers that the loop never changes, ptxas
// may give those registers to other values after it, so that the next iteration multiplies garbage.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/rename.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// The arrays that a loop computes from shared memory or from an MMA. No compiler can move that work out of the loop.
inline BufferSet renewed_by(const Block& body) {
  BufferSet arrays;
  Set<Variable> values;
  for (size_t known = SIZE_MAX; std::exchange(known, arrays.size() + values.size()) != arrays.size() + values.size();) {
    walk(body, [&](const Stmt& stmt) {
      if (!KindList<Let, Store, Move, ConvertPair, WidenPair, MoveMatrices, Shuffle, WarpMma, WarpgroupMma>::holds(
              stmt))
        return;
      bool renews = stmt.is<WarpMma>() || stmt.is<WarpgroupMma>();
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        renews = renews || (is_read(use) && (access.buffer->scope == Scope::Shared || arrays.contains(access.buffer)));
      });
      for_own_exprs(stmt, [&](const Expr& value) { renews = renews || uses_any(value, values); });
      if (!renews) return;
      values.insert_all(bound_by(stmt));
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        if (is_write(use)) arrays.insert(access.buffer);
      });
    });
  }
  return arrays;
}

/// `renewed` is that of the innermost loop around the block, or null if there is none.
inline Block with_operands_refreshed(const Block& block, const BufferSet* renewed) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* fence = stmt.as<WarpgroupFence>();
    if (fence != nullptr && fence->registers.size() > 1 && renewed != nullptr &&
        !renewed->contains(fence->registers.back().buffer)) {
      result.emplace_back(WarpgroupFence{fence->registers, true}, stmt.location());
      continue;
    }
    const bool repeats = stmt.is<Loop>() || (stmt.is<For>() && stmt.as<For>()->kind != LoopKind::Unrolled);
    result.push_back(map_blocks(stmt, [&](const Block& inner) {
      if (!contains<WarpgroupFence>(inner)) return inner;
      const BufferSet own = repeats ? renewed_by(inner) : BufferSet();
      return with_operands_refreshed(inner, repeats ? &own : renewed);
    }));
  }
  return result;
}

/// Has each iteration write such an operand again, at the cost of an instruction for each of its registers.
///
///   Q = ...;  for k: fence(S, Q); wgmma(S, Q, K)     becomes     Q = ...;  for k: fence(S, Q, refreshes); wgmma(S, Q,
///   K)
struct RefreshOperands {
  static constexpr Contract contract{.name = "refresh_operands", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    function.body = with_operands_refreshed(function.body, nullptr);
    return function;
  }
};

}  // namespace tile::detail
