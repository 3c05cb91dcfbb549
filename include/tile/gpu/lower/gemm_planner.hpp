// Which matrix instruction can do a gemm, and how the warps then share its accumulator.
#pragma once

#include <array>

#include "tile/gpu/capabilities.hpp"
#include "tile/layout/standard.hpp"

namespace tile::detail {

/// What a thread needs for addresses and counters while its sums and operands are held.
inline constexpr int64_t registers_beside_mma = 32;

/// With accumulator promotion, a warpgroup sums this many of its `columns` at a time into a second accumulator. One as
/// wide as the first might not fit beside it.
inline int64_t promotion_columns(const MatrixAtom& atom, int64_t columns) {
  constexpr int64_t widest = 128;
  int64_t part = std::min(columns, widest);
  while (columns % part != 0) part -= atom.piece->columns;
  return part;
}

/// Whether the gemm takes all rows of a fragment but only some columns, in whole pieces of warps that each hold whole
/// rows. Such a part is a set of each thread's registers.
inline bool takes_some_columns(const Gemm& gemm, const GpuCapabilities& gpu, int64_t threads) {
  const Region& sums = gemm.accumulator;
  const MatrixAtom* atom = gpu.atom_for(gemm, MmaScope::Warp);
  return !is_whole(sums) && atom != nullptr && threads >= gpu.warp_width && sums.indices.size() == 2 &&
         same(sums.extents[0], sums.buffer->shape[0]) && !gemm.plan.swapped && gemm.split != WarpSplit::Columns &&
         gemm.rows() % (atom->piece->rows * (threads / gpu.warp_width)) == 0 &&
         gemm.columns() % atom->piece->columns == 0;
}

class GemmPlanner {
 public:
  /// Each thread has `registers`, or with 0 an even share.
  GemmPlanner(const Gemm& gemm, const GpuCapabilities& gpu, int64_t threads, int64_t registers, bool wants_whole_rows)
      : gemm_(gemm),
        gpu_(gpu),
        threads_(threads),
        registers_(registers != 0 ? registers : gpu.registers_at_launch(threads, 1)),
        wants_whole_rows_(wants_whole_rows),
        in_columns_(takes_some_columns(gemm, gpu, threads)) {}

  /// Why a warp's instruction cannot do it, or "".
  std::string warp_obstacle() const {
    const DType type = gemm_.a.buffer->type;
    const MatrixAtom* atom = gpu_.atom_for(gemm_, MmaScope::Warp);
    if (atom == nullptr) {
      return any_of(gpu_.missing_atoms, [&](const MatrixAtom& other) { return other.multiplies(gemm_); })
                 ? formatted("{} on {}", gemm_.tf32 ? "tf32" : name_of(type), gpu_.architecture)
                 : formatted("{} operands summed as {}", name_of(type), name_of(gemm_.sum_type()));
    }
    return threads_ < gpu_.warp_width ? "less than a warp of threads" : "";
  }

  /// Whether each thread would get enough sums to reuse what it loads, and few of them padding. Otherwise plain loops,
  /// which can take any layout, are as good.
  bool suits_register_tiles() const {
    const MatrixAtom* atom = gpu_.atom_for(gemm_, MmaScope::Thread);
    if (atom == nullptr || threads_ < gpu_.warp_width) return false;
    constexpr int64_t least_sums = 4;
    const int64_t sums = cost(*atom, best_plan(*atom).value())[0];
    return sums >= least_sums && sums * threads_ <= 2 * gemm_.rows() * gemm_.columns();
  }

  /// Why a warpgroup's cannot, or "". The GPU must have one for these types.
  std::string warpgroup_obstacle() const {
    const MatrixAtom& atom = *gpu_.atom_for(gemm_, MmaScope::Warpgroup);
    const int64_t rows = atom.piece->rows * gpu_.warpgroup_warps;
    if (threads_ % gpu_.warpgroup_threads() != 0)
      return formatted("the threads are not whole warpgroups of {}", gpu_.warpgroup_threads());
    if (gemm_.rows() % rows != 0) return formatted("M is not a multiple of {}", rows);
    // Any other depth needs padded copies for either instruction.
    if (!atom.divides_depth(gemm_) && gpu_.atom_for(gemm_, MmaScope::Warp)->divides_depth(gemm_))
      return formatted("the depth is not a multiple of {}", atom.depth);
    if (atom.mn_major && !gemm_.transpose_b && gemm_.columns() % 16 != 0 && !starts_wider_rows(gemm_.b))
      return "B's rows are not a multiple of 32 bytes";
    if (best_plan(atom)) return "";
    return formatted("no split over the warpgroups gives each {} to {} aligned columns that fit its registers",
                     atom.piece->columns, atom.most_columns);
  }

  bool can_use(MmaScope scope) const {
    if (scope == MmaScope::Thread) return suits_register_tiles();
    return warp_obstacle().empty() &&
           (scope == MmaScope::Warp || (gpu_.atom_for(gemm_, scope) != nullptr && warpgroup_obstacle().empty()));
  }

  /// For the sums of one instruction of the best plan, which must exist.
  int64_t instruction_registers(const MatrixAtom& atom) const {
    const int64_t columns = gemm_.columns() / best_plan(atom).value().column_warps;
    return atom.piece->rows * (atom.promotes(gemm_) ? promotion_columns(atom, columns) : columns) * bytes_of(atom.sum) /
           register_bytes / gpu_.warp_width;
  }

  Optional<GemmPlan> best_plan(const MatrixAtom& atom) const {
    const int64_t warps = threads_ / gpu_.warp_width;
    Optional<GemmPlan> best;
    for (int64_t row_warps = warps; row_warps >= 1; --row_warps) {
      const GemmPlan plan{.scope = atom.scope,
                          .row_warps = row_warps,
                          .column_warps = warps / row_warps,
                          .swapped = gemm_.plan.swapped};
      if (warps % row_warps != 0 || (atom.scope == MmaScope::Warpgroup && !suits_warpgroups(atom, plan))) continue;
      if (in_columns_ && row_warps != warps) continue;
      if (!best || cost(atom, plan) < cost(atom, *best)) best = plan;
    }
    return best;
  }

 private:
  /// Whether the operand is at the corner of a matrix whose rows can be swizzled.
  static bool starts_wider_rows(const Region& operand) {
    const Buffer& tile = operand.buffer;
    return tile->scope == Scope::Shared && widest_swizzle(integer_of(tile->shape.back()) * bytes_of(tile->type)) != 0 &&
           is_literal(operand.indices.back(), 0) && is_literal(operand.indices[operand.indices.size() - 2], 0);
  }

  bool suits_warpgroups(const MatrixAtom& atom, const GemmPlan& plan) const {
    const WarpPiece& piece = *atom.piece;
    if (plan.row_warps % gpu_.warpgroup_warps != 0 || gemm_.rows() % (piece.rows * plan.row_warps) != 0 ||
        gemm_.columns() % (piece.columns * plan.column_warps) != 0)
      return false;
    const int64_t columns = gemm_.columns() / plan.column_warps;
    const int64_t operand_bytes = bytes_of(atom.operand);
    const int64_t sum_bytes = bytes_of(atom.sum);
    // A descriptor cannot start in the middle of a swizzled slab of B.
    const int64_t slab = widest_swizzle(operand_bytes * gemm_.columns()) / operand_bytes;
    const bool starts_at_slab =
        gemm_.transpose_b || !atom.mn_major || plan.column_warps == 1 || (slab != 0 && columns % slab == 0);
    // The registers of an asynchronous instruction cannot spill.
    const auto registers_for = [&](int64_t width, int64_t bytes) {
      return piece.rows * width * bytes / register_bytes / gpu_.warp_width;
    };
    const int64_t operand = gemm_.a.buffer->scope == Scope::Fragment ? registers_for(gemm_.depth(), operand_bytes) : 0;
    const int64_t registers =
        (registers_for(columns, sum_bytes) + operand) * (gemm_.rows() / (piece.rows * plan.row_warps)) +
        (atom.promotes(gemm_) ? registers_for(promotion_columns(atom, columns), sum_bytes) : 0);
    // wgmma on integers has the widths 8, 16, 24 and 32, and then only multiples of 16.
    if (atom.sum == DType::Int32 && columns > 32 && columns % 16 != 0) return false;
    return columns <= atom.most_columns && starts_at_slab && registers + registers_beside_mma <= registers_;
  }

  /// Instructions per warp first, which padding adds to; then the policy; then operand loads.
  std::array<int64_t, 3> cost(const MatrixAtom& atom, const GemmPlan& plan) const {
    const int64_t row_pieces = ceil_div(gemm_.rows(), atom.piece->rows * plan.row_warps);
    const int64_t column_pieces = ceil_div(gemm_.columns(), atom.piece->columns * plan.column_warps);
    const bool by_rows = gemm_.split == WarpSplit::Rows || wants_whole_rows_ || atom.scope == MmaScope::Warpgroup;
    const int64_t preference = gemm_.split == WarpSplit::Columns ? plan.row_warps : by_rows ? plan.column_warps : 0;
    if (atom.scope == MmaScope::Thread) return {row_pieces * column_pieces, preference, row_pieces + column_pieces};
    return {row_pieces * column_pieces, preference,
            row_pieces * atom.piece->rows + column_pieces * atom.piece->columns};
  }

  const Gemm& gemm_;
  const GpuCapabilities& gpu_;
  int64_t threads_;
  int64_t registers_;
  bool wants_whole_rows_;
  bool in_columns_;
};

}  // namespace tile::detail
