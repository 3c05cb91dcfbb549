// What the GEMM examples share: their constants, under which the kernel library's candidates are offered.
#pragma once

#include <tile/kernels/activations.hpp>
#include <tile/kernels/gemm.hpp>

namespace tiling {
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

// The defaults suit large products on an H100. A kernel that offers candidates gets what suits each call.
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{256};
constexpr Const<"BK"> BK{64};
constexpr Const<"depth"> depth{12};  // at most
constexpr Const<"splits"> splits{1};
constexpr Const<"warps"> warps{8};
constexpr Const<"blocks_per_sm"> blocks_per_sm{1};
constexpr Const<"cluster_m"> cluster_m{2};
constexpr Const<"cluster_n"> cluster_n{1};
constexpr Const<"alternate", bool> alternate{false};
constexpr Const<"panel"> panel{8};

/// The tiles that those constants describe. Some kernels have a step along K of their own.
inline kernels::GemmTiles tiles(const Index& step = BK) {
  return {BM, BN, step, warps, splits, blocks_per_sm, cluster_m, cluster_n, depth, panel, alternate};
}

/// The same, with the constants that no keyword fixes left to the compiler.
inline kernels::GemmTiles offered_tiles(const Index& step = BK) {
  kernels::choose_tiles(kernels::gemm_candidates(), BM, BN, BK, warps, splits, blocks_per_sm, cluster_m, cluster_n);
  return tiles(step);
}

}  // namespace tiling
