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
  Index most_stages = 12;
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
    const auto epilogue = min(rows * columns * 2, warps * 4096);
    const auto room = shared_bytes / blocks_per_sm - 2048 - (splits - 1) * rows * columns * 4 - epilogue;
    const Index fit = clamp(room / stage_bytes, 1, most_stages);
    // Where the tensor cores bound it, five stages measure 5% slower than four. Tall tiles also serve few rows, which
    // memory bounds.
    return Pipelined(count, stages(select(fit == 5 && rows >= 128 && columns > rows, 4, fit)), split_reduction(splits));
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

/// Tiles for any shape of 16-bit operands, of which the compiler picks a few. The first is the default. The others are
/// those that the choice gained by on an H100, of some 200, and some sizes between them.
inline std::vector<GemmCandidate> gemm_candidates() {
  using Sizes = std::initializer_list<std::pair<int, int>>;
  std::vector<GemmCandidate> all;
  const auto offer = [&](Sizes sizes, int parts, int down, int across) {
    for (const auto& [rows, columns] : sizes) {
      const bool is_small = rows + columns <= 192 && rows % 64 == 0 && (down * across < 8 || columns == 64);
      const int warps = rows == 192 || (columns == 192 && rows % 64 != 0)
                            ? 12
                            : (rows + columns <= 192 || (columns == 64 && rows % 64 != 0) ? 4 : 8);
      all.push_back({rows, columns, is_small ? 128 : 64, warps, parts, 1, down, across});
    }
  };
  // Many sizes, so that some fills the last wave and pads few rows. The blocks of a cluster share one operand's copies.
  offer({{128, 256}, {128, 224}, {128, 192}, {128, 160}, {128, 128}, {128, 96}}, 1, 2, 1);
  offer({{208, 128}, {160, 128}, {144, 128}, {96, 128}, {80, 128}, {64, 128}, {96, 64}, {80, 64}, {64, 64}}, 1, 2, 1);
  offer({{232, 128}, {168, 128}, {120, 128}, {104, 128}, {72, 128}, {112, 64}, {72, 64}}, 1, 2, 1);
  offer({{128, 256}, {128, 192}, {128, 160}, {128, 128}, {256, 160}, {192, 160}, {192, 96}, {96, 64}}, 1, 1, 2);
  offer({{352, 128}, {224, 128}, {144, 128}}, 1, 1, 2);
  offer({{256, 128}, {208, 128}, {176, 128}, {160, 128}, {112, 128}, {96, 128}, {80, 128}}, 1, 1, 2);
  offer({{192, 192}, {192, 128}, {128, 192}, {128, 128}, {128, 96}, {64, 256}, {64, 128}, {64, 96}, {64, 64}}, 1, 1, 1);
  offer({{136, 192}, {168, 256}, {192, 160}, {136, 128}, {88, 128}}, 1, 2, 1);
  offer({{112, 256}, {72, 64}}, 1, 1, 1);
  // Small tiles are bound by the cache, unless more blocks share their copies.
  offer({{64, 128}}, 1, 4, 1);
  offer({{64, 64}, {88, 64}}, 1, 2, 2);
  offer({{64, 32}, {64, 64}, {96, 64}, {128, 96}}, 1, 1, 4);
  offer({{64, 128}, {64, 96}}, 1, 4, 2);
  offer({{112, 64}}, 1, 2, 4);
  // Few tiles share K out.
  offer({{128, 128}, {128, 96}, {160, 64}, {96, 64}, {80, 64}, {64, 128}, {64, 96}, {64, 64}, {64, 32}}, 2, 1, 1);
  offer({{144, 64}, {112, 64}}, 2, 1, 1);
  offer({{64, 64}}, 3, 1, 1);
  offer({{64, 64}, {64, 32}}, 4, 1, 1);
  // Few rows only stream B, most with room left for the next launch to start.
  for (const auto& [rows, parts] : Sizes{{8, 1}, {8, 2}, {8, 3}, {8, 8}, {16, 1}, {16, 2}, {16, 3}, {32, 1}, {32, 2}})
    all.push_back({rows, 64, 128, 4, parts, 2});
  for (const int parts : {2, 4}) all.push_back({16, 64, 256, 4, parts});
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
