// Copies, fills, reductions and scans as plain loops, which later passes fuse and vectorise.
#pragma once

#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// One loop over the whole source, which can fuse with the loop that computed it and be vectorised along any axis.
inline Block as_folds(const Reduce& reduce) {
  const Buffer& target = reduce.target.buffer;
  if (target->scope == Scope::Global || target->type != reduce.fold_type() || target == reduce.source.buffer) {
    Block block;
    for (const Stmt& stmt : reduce.through_whole_target())
      append(block, stmt.is<Reduce>() ? as_folds(*stmt.as<Reduce>()) : Block{stmt});
    return block;
  }
  Block block;
  if (!reduce.accumulates) block.emplace_back(Fill{reduce.target, reduce.identity()});
  block.emplace_back(make_parallel(shape_of(reduce.source), [&](const Exprs& at) -> Block {
    Exprs kept;
    for (const int axis : reduce.kept_axes()) kept.push_back(axis == no_axis ? Expr(0) : at[axis]);
    return {
        Fold{reduce.op, element_of(reduce.target, kept), cast_to(target->type, load(element_of(reduce.source, at)))}};
  }));
  return block;
}

/// Turns every tile operation into loops, except gemms into an accumulator of the type that they sum in.
///
///   reduce_sum<1>(x, s)      ->      parallel i: s[i] = 0
///                                    parallel i, j: fold s[i] += x[i, j]
struct LowerOperationsToLoops {
  static constexpr Contract contract{.name = "lower_operations_to_loops",
                                     .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(Function function) {
    const Block prepared = rewrite(function.body, [](const Stmt& stmt) -> Block {
      if (const auto* gemm = stmt.as<Gemm>()) {
        const Gemm plain = gemm->plan.swapped ? gemm->with_operands_swapped() : *gemm;
        const bool in_place = plain.accumulator.buffer->type == plain.sum_type();
        return in_place ? Block{plain} : plain.through_whole_accumulator();
      }
      return stmt.is<Reduce>() ? as_folds(*stmt.as<Reduce>()) : Block{stmt};
    });
    function.body = expand_operations(prepared, [](const Stmt& stmt) { return !stmt.is<Gemm>(); });
    return function;
  }
};

}  // namespace tile::detail::cpu
