// Lowers a gemm to wgmma, which reads shared operands through matrix descriptors. The register numbers follow the
// atom's layouts.
#pragma once

#include "tile/backend/cuda/lower/accumulator.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// A shared operand of wgmma. Its descriptor follows from its layout.
class DescribedOperand {
 public:
  DescribedOperand(const char* name, const Region& operand, const SharedLayouts& layouts, bool mn_major)
      : variable_(make_variable(name, DType::UInt64)),
        layout_(layouts.at(operand.buffer)),
        first_column_(operand.indices.back()),
        piece_(unit_bytes / bytes_of(operand.buffer->type)),
        mn_major_(mn_major) {}

  Let declare(const Access& corner) const {
    const int64_t width = layout_.swizzle_bytes;
    const Bits mode = width == 128 ? 1 : width == 64 ? 2 : 3;
    const Bits slab_stride = mn_major_ ? to_bits(width * layout_.digits[1].extent / unit_bytes) : 1;
    const Bits eight_rows = to_bits(swizzle_rows * width / unit_bytes);
    const Expr address(
        ExprNode{.op = Op::Address, .type = DType::UInt32, .args = corner.indices, .buffer = corner.buffer});
    const Expr start = binary(Op::ShiftRight, binary(Op::BitAnd, address, literal(DType::UInt32, address_mask)),
                              literal(DType::UInt32, 4));
    return {variable_, binary(Op::BitOr, cast_to(DType::UInt64, start),
                              literal(DType::UInt64, mode << swizzle_bit | eight_rows << stride_offset_bit |
                                                         slab_stride << leading_offset_bit))};
  }

  /// The descriptor of the matrix `mn` rows or columns and `k` steps further on.
  Expr moved(const Expr& mn, const Expr& k) const {
    // Of a slice's start, only the place within a slab bears on the distance.
    const Expr start =
        mn_major_ || is_literal(first_column_, 0) ? 0 : floor_mod(first_column_, layout_.digits[0].extent);
    Exprs coordinate(layout_.digits.size() - 3, 0);  // a ring's slot, and the matrix of a batch
    coordinate.push_back(mn_major_ ? k : mn);
    coordinate.push_back(mn_major_ ? mn : start + k);
    return variable_ + cast_to(DType::UInt64, floor_div(number_of(layout_.digits, coordinate) - start, piece_));
  }

 private:
  // The fields of PTX's matrix descriptor. Its address and offsets count units of 16 bytes.
  static constexpr int64_t unit_bytes = 16;
  static constexpr Bits address_mask = 0x3ffff;
  static constexpr unsigned leading_offset_bit = 16;
  static constexpr unsigned stride_offset_bit = 32;
  static constexpr unsigned swizzle_bit = 62;

  Variable variable_;
  const SharedLayout& layout_;
  Expr first_column_;
  int64_t piece_;
  bool mn_major_;
};

inline Stmt lower_warpgroup_gemm(const Gemm& gemm, const RegisterFile& registers, const SharedLayouts& layouts) {
  const MatrixAtom& atom = registers.gpu().atom_of(gemm);
  const int64_t rows_per_piece = atom.piece->rows * gemm.plan.row_warps;
  const int64_t group_rows = atom.piece->rows * registers.gpu().warpgroup_warps;
  const int64_t row_groups = gemm.plan.row_warps / registers.gpu().warpgroup_warps;
  const int64_t columns = gemm.columns() / gemm.plan.column_warps;
  const Expr group = floor_div(registers.thread(), registers.gpu().warpgroup_threads());
  const Buffer& sums = registers.array(gemm.accumulator.buffer);

  const DescribedOperand b("b_descriptor", gemm.b, layouts, !gemm.transpose_b);
  Block block{b.declare(gemm.b_at(0, floor_div(group, row_groups) * columns))};
  List<Access> held{origin(sums)};
  Optional<DescribedOperand> a;
  if (gemm.a.buffer->scope == Scope::Shared) {
    a.emplace("a_descriptor", gemm.a, layouts, gemm.transpose_a);
    block.emplace_back(a->declare(gemm.a_at(floor_mod(group, row_groups) * group_rows, 0)));
  } else {
    held.push_back(origin(registers.array(gemm.a.buffer)));
  }

  const auto mma = [&](const Access& into, const Expr& m, const Expr& column, int64_t width, const Expr& k,
                       const Expr& accumulates) {
    return WarpgroupMma{into,
                        a ? origin(gemm.a.buffer) : shifted(held[1], m * (gemm.depth() / 2) + k * (atom.depth / 2)),
                        origin(gemm.b.buffer),
                        a ? a->moved(m * rows_per_piece, k * atom.depth) : Expr(),
                        b.moved(column, k * atom.depth),
                        accumulates,
                        width,
                        a && gemm.transpose_a,
                        !gemm.transpose_b};
  };
  const int64_t steps = gemm.depth() / atom.depth;
  const int64_t pieces = gemm.rows() / rows_per_piece;
  if (!atom.promotes(gemm)) {
    const Stmt mmas = unrolled("step", steps, [&](const Expr& k) -> Block {
      return {unrolled("m", pieces, [&](const Expr& m) -> Block {
        return {mma(sums_at(gemm, registers, m, 0), m, 0, columns, k, gemm.clears ? less(0, k) : truth(true))};
      })};
    });
    append(block, {WarpgroupFence{held}, mmas, WarpgroupCommit{}});
    if (!gemm.plan.left_in_flight) block.emplace_back(WarpgroupWait{0, held});
    return PerThread{std::move(block)};
  }

  // Accumulator promotion: each batch of MMAs sums into `partial` from zero, which is then added to the accumulator.
  const int64_t width = promotion_columns(atom, columns);
  const Access partial = origin(make_tile("partial", DType::Float, Scope::Local, {width / 2}));
  held[0] = partial;
  block.emplace_back(Allocate{partial.buffer});
  if (gemm.clears) block.push_back(zeroed_sums(gemm, registers));
  for (int64_t first = 0; first < steps; first += atom.exact_depth / atom.depth) {
    block.push_back(unrolled("part", pieces * (columns / width), [&](const Expr& part) -> Block {
      const Expr m = floor_div(part, columns / width);
      const Expr column = floor_mod(part, columns / width) * width;
      const Stmt mmas =
          unrolled("step", std::min(steps - first, atom.exact_depth / atom.depth),
                   [&](const Expr& k) -> Block { return {mma(partial, m, column, width, k + first, less(0, k))}; });
      return {WarpgroupFence{held}, mmas, WarpgroupCommit{}, WarpgroupWait{0, held},
              added(sums_at(gemm, registers, m, column), partial.buffer)};
    }));
  }
  return PerThread{std::move(block)};
}

}  // namespace tile::detail
