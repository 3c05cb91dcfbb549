// How a matrix product is cut into tiles, and the candidates among which the compiler chooses.
#pragma once

#include <vector>

#include "tile/kernels/operands.hpp"

namespace tile::kernels {

/// Constants that change only the speed. The defaults suit large products on an H100.
struct GemmTiles {
  Index rows = 128;
  Index columns = 256;  // which several weights share
  Index step = 64;      // along K
  Index warps = 8;
  Index splits = 1;  // blocks that share K out
  Index blocks_per_sm = 1;
  Index cluster_rows = 1;
  Index cluster_columns = 1;
  Index most_stages = 8;
  Index panel = 8;
  Value<bool> alternate = false;  // ping-pong scheduling

  /// A persistent launch that calls `body` with the row and column of each of `down` x `across` tiles.
  template <std::invocable<Index, Index> Body>
  void for_each(const Index& down, const Index& across, const Body& body) const {
    for (auto block : Kernel(sm_count() * blocks_per_sm, threads(32 * warps), cluster(cluster_rows, cluster_columns),
                             ping_pong(alternate), dependent_launch)) {
      annotate_min_blocks_per_sm(blocks_per_sm);
      for (auto [i, j] : Persistent(down, across, group(panel))) body(i, j);
    }
  }

  /// The loop along K. It has as many stages of `stage_bytes` as fit beside the other blocks' sums and the epilogue's
  /// rows.
  auto steps(const Index& count, const Index& stage_bytes) const {
    constexpr int shared_bytes = 227 * 1024;  // of an H100. Where a GPU has less, the compiler takes stages away
    const auto epilogue = select(rows % 64 == 0, min(rows * columns * 2, warps * 4096), rows * columns * 2);
    const auto room = shared_bytes / blocks_per_sm - 2048 - (splits - 1) * rows * columns * 4 - epilogue;
    return Pipelined(count, stages(clamp(room / stage_bytes, 1, most_stages)), split_reduction(splits));
  }
};

/// Values for the members of GemmTiles that have the same names.
struct GemmCandidate {
  int rows;
  int columns;
  int step;
  int warps;
  int splits = 1;
  int blocks_per_sm = 1;
  int cluster_rows = 1;
  int cluster_columns = 1;
};

/// Tiles for any shape of 16-bit operands, of which the compiler picks a few. The first is the default.
inline std::vector<GemmCandidate> gemm_candidates() {
  std::vector<GemmCandidate> all;
  const auto offer = [&](int rows, int columns, int parts, int blocks, int down, int across) {
    const bool is_small = rows + columns <= 192 && blocks == 1;
    const int warps = rows == 192 ? 12 : (rows > 64 ? 8 : 4);
    all.push_back({rows, columns, is_small || rows < 64 ? 128 : 64, warps, parts, blocks, down, across});
  };
  offer(128, 256, 1, 1, 2, 1);
  // Few rows only stream B, with room left for the next launch to start. Few tiles share K out.
  for (const int parts : {1, 2, 4, 8}) {
    for (const int rows : {8, 16, 32}) offer(rows, 64, parts, 2, 1, 1);
    for (const int columns : {32, 64, 128}) offer(64, columns, parts, 1, 1, 1);
    offer(64, 64, parts, 2, 1, 1);
  }
  for (const int columns : {32, 64, 96, 128}) {
    for (const int parts : {1, 2}) offer(128, columns, parts, 1, 1, 1);
  }
  offer(128, 64, 4, 1, 1, 1);
  offer(128, 64, 1, 1, 1, 2);
  // Many widths, so that some fills the last wave. Pairs of blocks share one operand's copies.
  for (const int columns : {96, 128, 160, 192, 224, 256}) {
    offer(128, columns, 1, 1, 2, 1);
    offer(128, columns, 1, 1, 1, 2);
  }
  // Other heights pad fewer rows.
  for (const int rows : {96, 144, 160, 176, 256}) offer(rows, 128, 1, 1, 1, 2);
  offer(192, 192, 1, 1, 1, 1);
  return all;
}

/// Lets the compiler choose among the candidates for each call. The other arguments are the Consts that take the
/// values.
GemmTiles choose_tiles(const std::vector<GemmCandidate>& candidates, const auto& rows, const auto& columns,
                       const auto& step, const auto& warps, const auto& splits, const auto& blocks_per_sm,
                       const auto& cluster_rows, const auto& cluster_columns) {
  std::vector<std::vector<Keyword>> all;
  all.reserve(candidates.size());
  for (const GemmCandidate& one : candidates) {
    all.push_back({rows = one.rows, columns = one.columns, step = one.step, warps = one.warps, splits = one.splits,
                   blocks_per_sm = one.blocks_per_sm, cluster_rows = one.cluster_rows,
                   cluster_columns = one.cluster_columns});
  }
  annotate_candidates(all);
  return {rows, columns, step, warps, splits, blocks_per_sm, cluster_rows, cluster_columns};
}

}  // namespace tile::kernels
