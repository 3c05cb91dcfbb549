// What lowering may use on one GPU: what its architecture has, less what the pass switches take away.
#pragma once

#include "tile/gpu/atoms.hpp"
#include "tile/target/capabilities.hpp"

namespace tile::detail {

/// A multiprocessor's 32-bit registers.
struct RegisterLimits {
  int64_t per_block;
  int64_t per_thread;
  int64_t step;         // a thread gets a multiple of this
  int64_t least;        // that a role may keep
  int64_t spill_bytes;  // the memory of a thread's own, for what they cannot hold
};

/// What a multiprocessor does in a cycle.
struct UnitRates {
  double warp_mma_bytes;  // multiply-adds, times the bytes of an operand
  double warpgroup_mma_bytes;
  double arithmetic;  // results
  double special_functions;
  double shared_bytes;
  double load_bytes;      // from L2
  double memory_latency;  // in cycles
};

struct GpuCapabilities : Capabilities {
  int version = 0;  // by which the cost model finds its rates
  int64_t warp_width = 0;
  int64_t warpgroup_warps = 0;
  int64_t most_threads = 0;
  RegisterLimits registers{};
  UnitRates rates{1, 1, 1, 1, 1, 1, 0};
  List<MatrixAtom> matrix_atoms{};
  List<MatrixAtom> missing_atoms{};  // those of the back end's other architectures, for the report
  List<CopyAtom> copy_atoms{};
  bool warp_specialization = false;  // roles that meet at mbarriers
  bool clusters = false;
  bool multicast = false;  // one box goes to several blocks of a cluster
  bool dependent_launch = false;
  bool float8_pairs = false;  // two floats become 8-bit ones at once
  bool nibble_pairs = false;  // two 4-bit integers become 16-bit floats at once

  int64_t warpgroup_threads() const { return warpgroup_warps * warp_width; }

  /// What each of a block's threads starts with, when the kernel asks for all that `blocks` can have. The registers lie
  /// in as many banks as a warpgroup has warps, and a warp takes all of its own from one.
  int64_t registers_at_launch(int64_t threads, int64_t blocks) const {
    const int64_t share = registers.per_block / round_up(round_up(threads, warp_width) * blocks, warpgroup_threads());
    return std::min(registers.per_thread, share / registers.step * registers.step);
  }

  /// Null if there is none.
  const CopyAtom* copy(CopyKind kind) const {
    const auto* found = find_if(copy_atoms, [&](const CopyAtom& atom) { return atom.kind == kind; });
    return found != copy_atoms.end() ? found : nullptr;
  }
  bool has(CopyKind kind) const { return copy(kind) != nullptr; }

  /// Null if there is none.
  const MatrixAtom* atom_for(const Gemm& gemm, MmaScope scope) const {
    const auto* found =
        find_if(matrix_atoms, [&](const MatrixAtom& atom) { return atom.scope == scope && atom.multiplies(gemm); });
    return found != matrix_atoms.end() ? found : nullptr;
  }

  const MatrixAtom& atom_of(const Gemm& planned) const {
    const MatrixAtom* atom = atom_for(planned, planned.plan.scope);
    ensure(atom != nullptr, "a gemm's plan names an instruction that the GPU has");
    return *atom;
  }

  /// The fragment's axis that is the MMA's columns: 0 if it lies as the accumulator of a swapped gemm does, and else 1.
  int column_axis(const FragmentLayout& layout) const {
    return layout.shape.size() == 2 && accumulator_columns(layout) == 0 &&
                   accumulator_columns(project(layout, {1, 0})) > 0
               ? 0
               : 1;
  }
  /// The layout with that axis last.
  FragmentLayout as_accumulator(const FragmentLayout& layout) const {
    return column_axis(layout) == 0 ? project(layout, {1, 0}) : layout;
  }

  /// The columns that each warp holds, if the layout is that of some atom's accumulator; else 0.
  int64_t accumulator_columns(const FragmentLayout& layout) const {
    if (layout.shape.size() != 2) return 0;
    const int64_t warps = span(layout.threads) / warp_width;
    Set<const WarpPiece*> pieces;
    for (const MatrixAtom& atom : matrix_atoms) {
      if (atom.scope != MmaScope::Thread) pieces.insert(atom.piece);
    }
    for (const WarpPiece* piece : pieces) {
      for (int64_t row_warps = 1; row_warps <= warps; ++row_warps) {
        if (warps % row_warps == 0 &&
            layout == tiled_layout(*piece, layout.shape[0], layout.shape[1], row_warps, warps / row_warps))
          return round_up(ceil_div(layout.shape[1], warps / row_warps), piece->columns);
      }
    }
    return 0;
  }
};

}  // namespace tile::detail
