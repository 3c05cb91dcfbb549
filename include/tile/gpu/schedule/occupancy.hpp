// Occupancy: whether two blocks of a launch can share a multiprocessor. Where threads wait for each of their gemms, one
// block's then run while the other's threads wait, load operands or store results.
#pragma once

#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

inline constexpr int64_t paired_blocks = 2;

/// What each of `blocks` may have. The driver keeps some for each, which the limit for one has taken away already.
inline int64_t shared_bytes_for_each(const TileMemory& memory, int64_t blocks) {
  constexpr int64_t kept_by_driver = 1024;
  return (memory.limit.value() + kept_by_driver) / blocks - kept_by_driver;
}

/// At most: every tile, and one for each stage of those that a pipelined loop loads.
inline int64_t estimated_shared_bytes(const Block& block, int64_t stages = 1) {
  int64_t bytes = 0;
  for (const Stmt& stmt : block) {
    const auto* tile = stmt.as<Allocate>();
    if (tile != nullptr && tile->buffer->scope == Scope::Shared) bytes += bytes_in(tile->buffer);
    if (const Optional<TileLoad> load = TileLoad::of(stmt)) bytes += (stages - 1) * bytes_in(load->tile);
    const auto* loop = stmt.as<For>();
    const int64_t inner = loop != nullptr && loop->kind == LoopKind::Pipelined ? integer_of(loop->stages) : stages;
    for_blocks(stmt, [&](const Block& body) { bytes += estimated_shared_bytes(body, inner); });
  }
  return bytes;
}

/// Whether the user has left the occupancy open, the tiles leave room, and no gemm can stay in flight. A reduction's
/// kernel needs more registers than its fragments show.
inline bool gains_from_paired_blocks(const Launch& launch, const GpuCapabilities& gpu) {
  bool waits = true;
  walk(launch.body, [&](const Stmt& stmt) {
    const auto* gemm = stmt.as<Gemm>();
    waits = waits && (gemm == nullptr || gemm->a.buffer->scope == Scope::Fragment ||
                      gpu.atom_for(*gemm, MmaScope::Warpgroup) == nullptr);
  });
  constexpr int64_t for_barriers = 1024;
  return waits && !launch.min_blocks.defined() && launch.cluster.empty() && !contains<PersistentFor>(launch.body) &&
         !contains<Reduce>(launch.body) && !contains<Scan>(launch.body) &&
         estimated_shared_bytes(launch.body) + for_barriers <= shared_bytes_for_each(gpu.memory, paired_blocks);
}

}  // namespace tile::detail
