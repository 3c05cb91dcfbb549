// Which of a thread's registers hold the sums of a gemm on the tensor cores.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"

namespace tile::detail {

/// A thread has two rows of each piece, and so one sum for every two of its warp's columns.
inline constexpr int64_t columns_per_sum = warp_lanes / mma_piece.rows;

inline int64_t columns_per_warp(int64_t columns, const GemmPlan& plan) {
  return round_up(ceil_div(columns, plan.column_warps), mma_piece.columns);
}

/// The first sum of a thread's piece `m` down the rows, at `column` of its warp's share. The gemm may take only some
/// of its fragment's columns.
inline Access sums_at(const Gemm& gemm, const RegisterFile& registers, const Expr& m, const Expr& column) {
  const Region& sums = gemm.accumulator;
  const bool sliced = !is_whole(sums);
  const int64_t width = columns_per_warp(sliced ? integer_of(sums.buffer->shape[1]) : gemm.columns(), gemm.plan);
  return {registers.array(sums.buffer),
          {m * (width / columns_per_sum) + floor_div(sliced ? sums.indices[1] + column : column, columns_per_sum)}};
}

inline Stmt zeroed_sums(const Gemm& gemm, const RegisterFile& registers) {
  if (is_whole(gemm.accumulator)) return zeroed(registers.array(gemm.accumulator.buffer));
  return unrolled("m", gemm.rows() / (mma_piece.rows * gemm.plan.row_warps), [&](const Expr& m) -> Block {
    return {unrolled("r", gemm.columns() / columns_per_sum, [&](const Expr& r) -> Block {
      return {Store{shifted(sums_at(gemm, registers, m, 0), r), number(gemm.sum_type(), 0)}};
    })};
  });
}

}  // namespace tile::detail
