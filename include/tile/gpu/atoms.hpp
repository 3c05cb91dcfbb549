// An atom is one instruction that multiplies or moves data, described as a row of a table. Passes choose among the rows
// that a back end gives them, and only that back end knows how to spell one.
#pragma once

#include "tile/layout/standard.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// The most elements, up to 16 bytes, that all rows of the operand's tile start at a multiple of.
inline int64_t row_alignment(const Region& operand) {
  return power_of_two_factor(integer_of(operand.buffer->shape.back()),
                             widest_access_bytes / bytes_of(operand.buffer->type));
}

/// The most neighbours that a register tile loads at once. More would take registers and save little.
inline int64_t register_tile_run(const Region& operand) { return std::min<int64_t>(row_alignment(operand), 4); }

/// sums += a * b, for one piece of the accumulator in each warp that takes part.
struct MatrixAtom {
  const char* name;  // in the report
  MmaScope scope;
  DType operand;  // float stands for tf32
  DType sum;
  int64_t depth;
  const WarpPiece* piece;              // how a warp holds the sums
  int64_t most_columns;                // of one instruction, in whole pieces
  bool asynchronous = false;           // it reads shared memory itself, while the threads go on
  bool a_in_registers = false;         // it takes a fragment for its left operand
  bool mn_major = false;               // an operand's depth may run across its rows in shared memory
  int64_t exact_depth = 0;             // if not 0, it keeps too few bits for a sum of more terms
  const WarpPiece* a_piece = nullptr;  // how a warp holds that fragment, if not as it holds the sums
  bool half_steps = false;             // the operands may end after half of `depth`

  /// Each thread multiplies by itself, so its sums lie as its loads are widest. Along an MN-major operand it has runs
  /// of neighbours. Along a K-major one neighbours go to different lanes, whose rows then lie in different banks.
  WarpPiece register_tile(const Gemm& gemm) const {
    const auto run = [](const Region& operand, bool contiguous, int64_t per_lane) {
      return contiguous ? power_of_two_factor(per_lane, register_tile_run(operand)) : 1;
    };
    const std::array runs{
        run(gemm.a, gemm.transpose_a, ceil_div(gemm.rows(), piece->rows * gemm.plan.row_warps)),
        run(gemm.b, !gemm.transpose_b, ceil_div(gemm.columns(), piece->columns * gemm.plan.column_warps))};
    WarpPiece tile{piece->rows * runs[0], piece->columns * runs[1], piece->lanes, {{{runs[1], 1, 1}, {runs[0], 0, 1}}}};
    for (Digit& digit : tile.lanes) digit.stride *= digit.axis == 1 ? runs[1] : runs[0];
    return tile;
  }

  /// The rows of a left operand in registers may come in any order, if the sums follow. What is loaded from an MN-major
  /// tile comes in this one: a lane's two rows are neighbours, and a half warp's words lie in different banks.
  FragmentLayout in_row_order(FragmentLayout layout, const Gemm& gemm) const {
    if (scope != MmaScope::Warpgroup || !gemm.plan.swapped || !gemm.transpose_a ||
        gemm.a.buffer->scope != Scope::Fragment || is_float16(operand))
      return layout;
    using Strides = std::array<int64_t, 5>;  // of a row's lowest bits
    const Strides new_strides = bytes_of(operand) == 1 ? Strides{2, 4, 8, 1, 16} : Strides{2, 16, 4, 1, 8};
    for (Digits* digits : {&layout.threads, &layout.registers}) {
      Digits moved;
      for (Digit digit : *digits) {
        for (; digit.axis == 0 && digit.extent > 1 && digit.stride < 32;
             digit = {digit.extent / 2, 0, digit.stride * 2})
          moved.push_back({2, 0, new_strides[std::countr_zero(static_cast<uint64_t>(digit.stride))]});
        moved.push_back(digit);
      }
      *digits = normalized(moved);
    }
    return layout;
  }

  /// Of a * b, which is the accumulator unless the operands are swapped.
  FragmentLayout product_layout(const Gemm& gemm) const {
    return tiled_layout(scope == MmaScope::Thread ? register_tile(gemm) : *piece, gemm.rows(), gemm.columns(),
                        gemm.plan.row_warps, gemm.plan.column_warps);
  }
  /// Of the whole fragment, also where the gemm takes only some of its columns.
  FragmentLayout accumulator_layout(Gemm gemm) const {
    gemm.accumulator = whole(gemm.accumulator.buffer);
    return gemm.plan.swapped ? project(in_row_order(product_layout(gemm), gemm), {1, 0}) : product_layout(gemm);
  }
  FragmentLayout a_layout(const Gemm& gemm) const {
    const FragmentLayout layout = whole_rows_layout(a_piece != nullptr ? *a_piece : *piece, gemm.rows(), gemm.depth(),
                                                    gemm.plan.row_warps, gemm.plan.column_warps);
    return gemm.transpose_a ? project(in_row_order(layout, gemm), {1, 0}) : layout;
  }

  /// A thread's own multiply-add takes any types.
  bool multiplies(const Gemm& gemm) const {
    return scope == MmaScope::Thread ||
           (gemm.a.buffer->type == operand && gemm.sum_type() == sum && (operand != DType::Float || gemm.tf32));
  }

  /// Whether it takes the operands without padding their depth.
  bool divides_depth(const Gemm& gemm) const { return gemm.depth() % (half_steps ? depth / 2 : depth) == 0; }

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
  int64_t window_bits = 0;   // that the spatial axes share for a corner or an offset, in the im2col mode if it has one
  int64_t longest_step = 0;  // between windows
};

}  // namespace tile::detail
