// Which loops may keep a warp's last MMA of one iteration for the next, so that operands always load a step ahead.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/capabilities.hpp"

namespace tile::detail {

/// Whether the gemm only adds to its accumulator, from shared tiles, so that it may end after later statements start.
inline bool may_end_late(const Gemm& gemm, const GpuCapabilities& gpu, MmaScope scope) {
  return gemm.plan.scope == scope && gemm.a.buffer->scope == Scope::Shared && !gemm.clears &&
         !gpu.atom_of(gemm).promotes(gemm);
}

/// Whether nothing else in a loop's `body` needs the sums of its gemms, and the registers hold two steps' operands.
inline bool can_overlap_warp_mma(const Launch& launch, const GpuCapabilities& gpu, const Block& body) {
  int64_t steps = 0;
  int64_t operands = 0;
  BufferSet sums;
  Block others;
  for (const Stmt& stmt : body) {
    const auto* gemm = stmt.as<Gemm>();
    if (gemm == nullptr) {
      others.push_back(stmt);
      continue;
    }
    if (!may_end_late(*gemm, gpu, MmaScope::Warp)) return false;
    sums.insert(gemm->accumulator.buffer);
    const MatrixAtom& atom = gpu.atom_of(*gemm);
    steps += ceil_div(gemm->depth(), atom.depth);
    const int64_t lines = round_up(ceil_div(gemm->rows(), gemm->plan.row_warps), atom.piece->rows) +
                          round_up(ceil_div(gemm->columns(), gemm->plan.column_warps), atom.piece->columns);
    operands = std::max(operands, lines * atom.depth * bytes_of(atom.operand) / register_bytes / gpu.warp_width);
  }
  if (steps < 2 || may_jump_out(body)) return false;
  bool needs_sums = any_of(
      others, [&](const Stmt& stmt) { return stmt.is<Allocate>() && sums.contains(stmt.as<Allocate>()->buffer); });
  for_accesses(others, [&](const Access& access, Use) { needs_sums = needs_sums || sums.contains(access.buffer); });
  constexpr int64_t for_addresses = 40;  // of the operands and of the copies
  const int64_t threads = integer_of(launch.threads);
  const int64_t blocks = launch.min_blocks.defined() ? integer_of(launch.min_blocks) : 1;
  const int64_t registers = launch.registers != 0
                                ? launch.registers
                                : std::min(gpu.registers.per_thread, gpu.registers.per_block / (threads * blocks));
  return !needs_sums && FragmentLives(launch).peak() / threads + 2 * operands + for_addresses <= registers;
}

inline Block marked_in_flight(Block body) {
  for (Stmt& stmt : body) {
    if (!stmt.is<Gemm>()) continue;
    Gemm gemm = *stmt.as<Gemm>();
    gemm.plan.left_in_flight = true;
    stmt = Stmt(gemm, stmt.location());
  }
  return body;
}

/// A loop whose tiles a producer loads, with its gemms marked if they can overlap.
inline For overlapped_behind_producer(const Launch& launch, const GpuCapabilities& gpu, For loop) {
  if (any_of(loop.body, KindList<MbarrierWait>::holds) && can_overlap_warp_mma(launch, gpu, loop.body))
    loop.body = marked_in_flight(std::move(loop.body));
  return loop;
}

}  // namespace tile::detail
