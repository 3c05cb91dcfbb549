// Lowers a gemm to mma.sync, with operands that ldmatrix brings from shared memory. The register numbers follow the
// atom's layouts.
#pragma once

#include "tile/backend/cuda/lower/accumulator.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// One warp's share of a gemm: pieces of 16 x 8 sums, and for each step the operands of a row and a column of them.
class WarpGemm {
 public:
  WarpGemm(const Gemm& gemm, const RegisterFile& registers)
      : gemm_(gemm),
        registers_(registers),
        atom_(registers.gpu().atom_of(gemm)),
        row_pieces_(ceil_div(gemm.rows(), mma_piece.rows * gemm.plan.row_warps)),
        column_pieces_(ceil_div(gemm.columns(), mma_piece.columns * gemm.plan.column_warps)),
        pieces_per_load_(column_pieces_ % 2 == 0 ? 2 : 1),
        piece_(atom_.depth / 2) {}

  int64_t steps() const { return ceil_div(gemm_.depth(), atom_.depth); }
  /// A depth that ends after half a step has one more, in whose operands zeros follow.
  int64_t whole_steps() const { return gemm_.depth() / atom_.depth; }
  /// How many loads bring one step of b.
  int64_t b_loads() const { return column_pieces_ / pieces_per_load_; }
  Buffer make_a() const { return make_tile("a", gemm_.a.buffer->type, Scope::Local, {piece_ * row_pieces_}); }
  Buffer make_b(int64_t loads) const { return make_tile("b", gemm_.b.buffer->type, Scope::Local, {b_size() * loads}); }
  /// Where load `n` goes in an array for several.
  Access b_place(const Buffer& b, const Expr& n) const { return {b, {n * b_size()}}; }

  // Lane 8m + r points to row r of matrix m. A piece that is padding reads the last real one.
  Stmt load_a(const Buffer& a, const Expr& step) const {
    return unrolled("m", row_pieces_, [&](const Expr& m) -> Block {
      if (gemm_.a.buffer->scope == Scope::Fragment) return {copy_half_step({a, {m * piece_}}, a_in_fragment(step, m))};
      const Expr top = (m * gemm_.plan.row_warps + floor_mod(warp(), gemm_.plan.row_warps)) * mma_piece.rows;
      if (has_doubles()) {
        return {unrolled("half", 2, [&](const Expr& half) {
          const Expr own = minimum(top + half * 8 + own_line(), gemm_.rows() - 1);
          return load_pair({a, {m * piece_ + half}}, 2, !gemm_.transpose_a, step,
                           [&](const Expr& k) { return gemm_.a_at(own, k); });
        })};
      }
      const Expr row = top + odd_matrix() * 8;
      const Expr k = is_half(step) ? step * atom_.depth : step * atom_.depth + upper_matrix() * piece_;
      const Access from = gemm_.transpose_a
                              ? gemm_.a_at(minimum(row, round_up(gemm_.rows(), 8) - 8), k + row_in_matrix())
                              : gemm_.a_at(minimum(row + row_in_matrix(), gemm_.rows() - 1), k);
      const Access into{a, {m * piece_}};
      if (!is_half(step)) return {MoveMatrices{into, from, 4, gemm_.transpose_a}};
      return {MoveMatrices{into, from, 2, gemm_.transpose_a}, zeros(shifted(into, piece_ / 2), piece_ / 2)};
    });
  }

  Stmt load_b(const Access& into, const Expr& step, const Expr& n) const {
    const Expr left =
        (floor_div(warp(), gemm_.plan.row_warps) * column_pieces_ + n * pieces_per_load_) * mma_piece.columns;
    if (has_doubles()) {
      return unrolled("part", pieces_per_load_, [&](const Expr& part) {
        const Expr own = minimum(left + part * 8 + own_line(), gemm_.columns() - 1);
        return load_pair(shifted(into, part * 2), 1, gemm_.transpose_b, step,
                         [&](const Expr& k) { return gemm_.b_at(k, own); });
      });
    }
    const auto row_at = [&](const Expr& k, const Expr& column) {
      return gemm_.transpose_b ? gemm_.b_at(k, minimum(column + row_in_matrix(), gemm_.columns() - 1))
                               : gemm_.b_at(k + row_in_matrix(), minimum(column, round_up(gemm_.columns(), 8) - 8));
    };
    if (is_half(step)) {
      return unrolled("part", pieces_per_load_, [&](const Expr& part) -> Block {
        const Access own = shifted(into, part * (piece_ / 2));
        return {MoveMatrices{own, row_at(step * atom_.depth, left + part * 8), 1, !gemm_.transpose_b},
                zeros(shifted(own, piece_ / 4), piece_ / 4)};
      });
    }
    const Access from =
        row_at(step * atom_.depth + odd_matrix() * piece_, left + upper_matrix() * 8 * (pieces_per_load_ - 1));
    return MoveMatrices{into, from, 2 * pieces_per_load_, !gemm_.transpose_b};
  }

  /// Where a fragment has a step of piece `m` of a.
  Access a_in_fragment(const Expr& step, const Expr& m) const {
    return {registers_.array(gemm_.a.buffer), {m * (gemm_.depth() / 2) + step * piece_}};
  }

  /// The MMAs of load `n` of b with each row's piece of a. Those are `a_stride` apart, or else neighbours.
  Stmt multiply(const Access& a, const Access& b, const Expr& n, int64_t a_stride = 0) const {
    return unrolled("part", pieces_per_load_, [&](const Expr& part) -> Block {
      return {unrolled("m", row_pieces_, [&](const Expr& along) -> Block {
        // In serpentine order, so that each MMA shares an operand with the one before.
        const Expr m = along + part * (row_pieces_ - 1 - along * 2);
        const Access total = sums_at(gemm_, registers_, m, (n * pieces_per_load_ + part) * mma_piece.columns);
        const Access left = shifted(a, m * (a_stride > 0 ? a_stride : piece_));
        const Access right = shifted(b, part * (piece_ / 2));
        if (!atom_.promotes(gemm_)) return {WarpMma{total, left, right}};
        const Access partial = origin(make_tile("partial", DType::Float, Scope::Local, {sums_per_lane}));
        return {Allocate{partial.buffer}, zeroed(partial.buffer), WarpMma{partial, left, right},
                added(total, partial.buffer)};
      })};
    });
  }

 private:
  static constexpr int64_t sums_per_lane = mma_piece.rows * mma_piece.columns / warp_lanes;

  bool has_doubles() const { return atom_.operand == DType::Double; }
  bool is_half(const Expr& step) const { return is_literal(step, whole_steps()); }

  static Stmt zeros(const Access& first, int64_t count) {
    return unrolled("r", count, [&](const Expr& r) -> Block {
      return {Store{shifted(first, r), number(first.buffer->type, 0)}};
    });
  }

  Stmt copy_half_step(const Access& into, const Access& from) const {
    return unrolled("r", piece_ / 2, [&](const Expr& r) -> Block {
      return {Store{shifted(into, r), load(shifted(from, r))},
              Store{shifted(into, r + piece_ / 2), number(into.buffer->type, 0)}};
    });
  }

  /// A lane's two doubles of one row of a or column of b, into registers `stride` apart. ldmatrix cannot move those.
  ///
  /// Any order of the depth will do if a and b agree. So a lane takes neighbours, and of 16 in a swizzled tile the four
  /// lanes of a line take the pairs 0, 2, 5 and 7, and then the others. No two then meet in a bank, whichever way the
  /// tile runs.
  Block load_pair(const Access& into, int64_t stride, bool k_major, const Expr& step,
                  FunctionRef<Access(const Expr&)> at) const {
    const Expr lane = floor_mod(registers_.thread(), 4);
    const Expr pair = steps() % 2 != 0 ? step * 4 + lane
                                       : floor_div(step, 2) * 8 + lane * 2 + floor_mod(floor_div(lane, 2) + step, 2);
    if (!k_major) return {Store{into, load(at(pair * 2))}, Store{shifted(into, stride), load(at(pair * 2 + 1))}};
    const Access both = origin(make_tile("pair", DType::Double, Scope::Local, {2}));
    return {Allocate{both.buffer}, Move{both, at(pair * 2), 2}, Store{into, load(both)},
            Store{shifted(into, stride), load(shifted(both, 1))}};
  }

  Expr own_line() const { return floor_div(floor_mod(registers_.thread(), warp_lanes), 4); }
  int64_t b_size() const { return piece_ / 2 * pieces_per_load_; }
  Expr warp() const { return floor_div(registers_.thread(), warp_lanes); }
  Expr row_in_matrix() const { return floor_mod(registers_.thread(), 8); }
  Expr odd_matrix() const { return floor_mod(floor_div(registers_.thread(), 8), 2); }
  Expr upper_matrix() const { return floor_mod(floor_div(registers_.thread(), 16), 2); }

  const Gemm& gemm_;
  const RegisterFile& registers_;
  const MatrixAtom& atom_;
  int64_t row_pieces_;
  int64_t column_pieces_;
  int64_t pieces_per_load_;
  int64_t piece_;  // half the depth: what a lane holds of a piece of a
};

inline Stmt lower_warp_gemm(const Gemm& gemm, const RegisterFile& registers) {
  const WarpGemm warp(gemm, registers);
  const auto step = [&](const Expr& k, bool a_in_place) {
    const Buffer a = warp.make_a();
    const Access b = origin(warp.make_b(1));
    Block one;
    if (!a_in_place) one = {Allocate{a}, warp.load_a(a, k)};
    one.push_back(unrolled("n", warp.b_loads(), [&](const Expr& n) -> Block {
      return {Allocate{b.buffer}, warp.load_b(b, k, n),
              a_in_place ? warp.multiply(warp.a_in_fragment(k, 0), b, n, gemm.depth() / 2)
                         : warp.multiply(origin(a), b, n)};
    }));
    return one;
  };
  Block block;
  if (gemm.clears) block.push_back(zeroed_sums(gemm, registers));
  if (warp.whole_steps() > 0) {
    block.push_back(unrolled("step", warp.whole_steps(),
                             [&](const Expr& k) { return step(k, gemm.a.buffer->scope == Scope::Fragment); }));
  }
  if (warp.steps() > warp.whole_steps()) append(block, step(warp.whole_steps(), false));
  return registers.on_holders(std::move(block));
}

}  // namespace tile::detail
