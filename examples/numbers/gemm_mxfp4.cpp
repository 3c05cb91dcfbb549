// Y = X * W^T for a few tokens, with weights as MXFP4 checkpoints store them: 4-bit floats in order, and a power of two
// for every 32. The depth is split, so that every multiprocessor has weights to read.
#include <tile/lang.hpp>
using namespace tile;

constexpr int block_size = 32;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"tokens"> tokens{16};
constexpr Const<"rows"> rows{64};
constexpr Const<"BK"> BK{512};  // with less, a row's scales are too few bytes for TMA
constexpr Const<"warps"> warps{4};
constexpr Const<"splits"> splits{2};
constexpr Const<"depth"> depth{3};
constexpr Const<"blocks_per_sm"> blocks_per_sm{2};

TILE_KERNEL(gemm_mxfp4, Tensor<bfloat16, M, K> X, Tensor<float4_e2m1, N, K> W,
            Tensor<float8_e8m0, N, K / block_size> Scales, Tensor<bfloat16, M, N> Y) {
  annotate_candidates({{tokens = 8, depth = 3}, {tokens = 16, depth = 3}, {tokens = 32, depth = 2}});
  for (auto [bx, by] : Kernel(ceildiv(N, rows), ceildiv(M, tokens), threads(32 * warps), dependent_launch)) {
    Shared<bfloat16, tokens, BK> x{"x"};
    Shared<float4_e2m1, rows, BK> w{"w"};
    Shared<float8_e8m0, rows, BK / block_size> scales{"scales"};
    Fragment<float, rows, tokens> acc{"acc"};

    annotate_min_blocks_per_sm(blocks_per_sm);
    clear(acc);
    for (auto step : Pipelined(ceildiv(K, BK), stages(depth), split_reduction(splits))) {
      copy(W(bx * rows, step * BK), w, evict_first);
      copy(Scales(bx * rows, step * (BK / block_size)), scales);
      copy(X(by * tokens, step * BK), x);
      gemm(block_scaled(w, scales), x, acc, transpose_b);
    }
    transpose(acc, Y(by * tokens, bx * rows));
  }
}
