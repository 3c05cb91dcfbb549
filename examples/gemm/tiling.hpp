// What the GEMM examples share: their constants, the candidates for those, and a persistent launch over the tiles of
// the result.
#pragma once

#include <tile/lang.hpp>

namespace tiling {
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

// The defaults suit large products on an H100. A kernel that offers candidates gets what suits each call.
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{256};
constexpr Const<"BK"> BK{64};
constexpr Const<"depth"> depth{8};  // at most
constexpr Const<"splits"> splits{1};
constexpr Const<"warps"> warps{8};
constexpr Const<"blocks_per_sm"> blocks_per_sm{1};
constexpr Const<"cluster_m"> cluster_m{2};
constexpr Const<"cluster_n"> cluster_n{1};
constexpr Const<"alternate", bool> alternate{false};
constexpr Const<"panel"> panel{8};

/// Tiles for any shape, of which the compiler picks a few. Some kernels have a step along K of their own.
inline void offer_tiles(bool has_own_step = false) {
  std::vector<std::vector<Keyword>> all;
  const auto offer = [&](int rows, int columns, int parts, int blocks, int down, int across) {
    const bool is_small = rows + columns <= 192 && blocks == 1;
    all.push_back({BM = rows, BN = columns,
                   warps = rows == 192 ? 12
                           : rows > 64 ? 8
                                       : 4,
                   splits = parts, blocks_per_sm = blocks, cluster_m = down, cluster_n = across});
    if (!has_own_step) all.back().push_back(BK = is_small || rows < 64 ? 128 : 64);
  };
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
  annotate_candidates(all);
}

/// The loop along K. It has as many stages of `stage_bytes` as fit beside the other blocks' sums and the epilogue's
/// rows.
inline auto steps_along(Index length, Index step, Index stage_bytes) {
  const auto epilogue = select(BM % 64 == 0, min(BM * BN * 2, warps * 4096), BM * BN * 2);
  const auto room = 227 * 1024 / blocks_per_sm - 2048 - (splits - 1) * BM * BN * 4 - epilogue;
  return Pipelined(ceildiv(length, step), stages(clamp(room / stage_bytes, 1, depth)), split_reduction(splits));
}

/// Calls `body` with the corner of each BM x `width` tile of `rows` x `columns`.
template <std::invocable<Index, Index> Body>
void for_each_tile(Index rows, Index columns, const Body& body, Index width = BN) {
  for (auto block : Kernel(sm_count() * blocks_per_sm, threads(32 * warps), cluster(cluster_m, cluster_n),
                           ping_pong(alternate), dependent_launch)) {
    annotate_min_blocks_per_sm(blocks_per_sm);
    for (auto [i, j] : Persistent(ceildiv(rows, BM), ceildiv(columns, width), group(panel))) body(i * BM, j * width);
  }
}

}  // namespace tiling
