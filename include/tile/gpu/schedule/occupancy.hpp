// Occupancy: how a multiprocessor's registers and shared memory are divided between blocks, and within one between its
// roles. While one block starts, waits for its gemms or stores its results, another's keep the tensor cores busy.
#pragma once

#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/statements.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/pack_memory.hpp"

namespace tile::detail {

inline bool tiles_fit(int64_t bytes, const TileMemory& memory, int64_t blocks) {
  constexpr int64_t for_barriers = 1024;
  return bytes + for_barriers <= shared_bytes_for_each(memory, blocks);
}

/// At most: every tile, and a version for each stage of those that a pipelined loop loads.
inline int64_t estimated_shared_bytes(const Block& body, int64_t stage_limit = INT64_MAX) {
  Map<Buffer, int64_t> versions;
  const auto count = [&](const auto& self, const Block& block, int64_t stages) -> void {
    for (const Stmt& stmt : block) {
      const auto* tile = stmt.as<Allocate>();
      if (tile != nullptr && tile->buffer->scope == Scope::Shared) versions[tile->buffer] = 1;
      if (const Optional<TileLoad> load = TileLoad::of(stmt))
        versions[load->tile] = std::max(versions[load->tile], stages);
      const auto* loop = stmt.as<For>();
      const bool pipelined = loop != nullptr && loop->kind == LoopKind::Pipelined;
      for_blocks(stmt, [&](const Block& inner) {
        self(self, inner, pipelined ? std::min(integer_of(loop->stages), stage_limit) : stages);
      });
    }
  };
  count(count, body, 1);
  int64_t bytes = 0;
  for (const auto& [tile, number] : versions) bytes += bytes_in(tile) * number;
  return bytes;
}

/// What a launch's results want on their way out.
inline int64_t staging_bytes(const Launch& launch) {
  constexpr int64_t for_each_thread = 128;
  return for_each_thread * integer_of(launch.threads);
}

/// Where the first block of a split reduction receives the others' sums.
inline int64_t inbox_bytes(const Launch& launch) {
  int64_t bytes = 0;
  walk(launch.body, [&](const Stmt& stmt) {
    if (const auto* sum = stmt.as<SumOverCluster>()) bytes += bytes_in(sum->sums.buffer) * (launch.cluster_size - 1);
  });
  return bytes;
}

/// A block of consumers and one producer.
struct BlockShape {
  int64_t blocks;  // on a multiprocessor
  int64_t producer_warps;
  int64_t at_launch;     // the registers that each thread starts with
  int64_t consumer;      // and those that it has in the end
  int64_t producer = 0;  // if not 0, the producer hands the rest of its registers to the consumers

  /// Every thread keeps what it starts with. One warp is enough to start TMA, but cp.async takes a warpgroup.
  static BlockShape even(const GpuCapabilities& gpu, int64_t threads, int64_t blocks, bool moves) {
    const int64_t warps = moves ? gpu.warpgroup_warps : 1;
    const int64_t registers = gpu.registers_at_launch(threads + warps * gpu.warp_width, blocks);
    return {blocks, warps, registers, registers};
  }

  /// A producer that moves data itself holds many addresses, and one that starts TMA few. A `frugal` one may spill
  /// some.
  static BlockShape budgeted(const GpuCapabilities& gpu, int64_t threads, int64_t blocks, bool moves, bool frugal) {
    constexpr int64_t for_moves = 72;
    constexpr int64_t for_tma = 40;
    constexpr int64_t most_for_consumers = 240;  // two warpgroups beside the least producer
    const int64_t group = gpu.warpgroup_threads();
    const int64_t step = gpu.registers.step;
    const int64_t even = gpu.registers_at_launch(threads + group, blocks);
    const auto rest_beside = [&](int64_t producer) {
      return std::min(most_for_consumers, (even * (threads + group) - producer * group) / threads / step * step);
    };
    int64_t producer = !frugal ? (moves ? for_moves : for_tma) : moves ? for_tma : gpu.registers.least;
    while (rest_beside(producer + step) == rest_beside(producer) && producer + step <= even) producer += step;
    return {blocks, gpu.warpgroup_warps, even, rest_beside(producer), producer};
  }
};

}  // namespace tile::detail
