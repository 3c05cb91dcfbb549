// An atom is one instruction that multiplies or moves data, described as a row of a table. Passes choose among the rows
// that a back end gives them, and only that back end knows how to spell one.
#pragma once

#include "tile/layout/standard.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// sums += a * b, for one piece of the accumulator in each warp that takes part.
struct MatrixAtom {
  const char* name;  // in the report
  MmaScope scope;
  DType operand;  // float stands for tf32
  DType sum;
  int64_t depth;
  const WarpPiece* piece;       // how a warp holds the sums
  int64_t most_columns;         // of one instruction, in whole pieces
  bool asynchronous = false;    // it reads shared memory itself, while the threads go on
  bool a_in_registers = false;  // it takes a fragment that lies as an accumulator does
  bool mn_major = false;        // an operand's depth may run across its rows in shared memory
  int64_t exact_depth = 0;      // if not 0, it keeps too few bits for a sum of more terms

  FragmentLayout accumulator_layout(const Gemm& gemm) const {
    return tiled_layout(*piece, gemm.rows(), gemm.columns(), gemm.plan.row_warps, gemm.plan.column_warps);
  }
  FragmentLayout a_layout(const Gemm& gemm) const {
    return whole_rows_layout(*piece, gemm.rows(), gemm.depth(), gemm.plan.row_warps, gemm.plan.column_warps);
  }

  bool multiplies(const Gemm& gemm) const {
    return gemm.a.buffer->type == operand && gemm.sum_type() == sum && (operand != DType::Float || gemm.tf32);
  }

  /// Accumulator promotion: every `exact_depth` terms are summed from zero, and then added by ordinary arithmetic.
  bool promotes(const Gemm& gemm) const {
    return exact_depth != 0 && !gemm.fast_accum && (!gemm.clears || gemm.depth() > exact_depth);
  }
};

enum class CopyKind : uint8_t {
  Vector,       // between memory and a thread's registers
  VectorAdd,    // floats from a thread's registers, added atomically to a tensor
  Async,        // from a tensor to shared memory, by each thread, without waiting
  Box,          // between a tensor and shared memory, by a copy engine that one thread starts
  MatrixStore,  // a warp's piece of an accumulator, to shared memory
};

struct CopyAtom {
  const char* name;  // in the report
  CopyKind kind;
  int64_t least_bytes;     // what it moves, and where from, are multiples of this
  int64_t most_bytes = 0;  // for each thread
  int64_t most_axes = 0;   // of a box's tensor
  int64_t longest_side = 0;
};

}  // namespace tile::detail
