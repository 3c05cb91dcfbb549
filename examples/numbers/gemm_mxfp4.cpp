// Y = X * W^T for a few tokens, with weights as MXFP4 checkpoints store them: 4-bit floats in order, and a power of two
// for every 32. The depth is split, so that every multiprocessor has weights to read.
#include <tile/lang.hpp>
using namespace tile;

constexpr int block_size = 32;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"tokens"> tokens{16};
constexpr Const<"rows"> rows{128};
constexpr Const<"BK"> BK{256};
constexpr Const<"warps"> warps{8};
constexpr Const<"splits"> splits{4};
constexpr Const<"depth"> depth{3};
constexpr Const<"blocks_per_sm"> blocks_per_sm{2};

TILE_KERNEL(gemm_mxfp4, Tensor<bfloat16, M, K> X, Tensor<float4_e2m1, N, K> W,
            Tensor<float8_e8m0, N, K / block_size> Scales, Tensor<bfloat16, M, N> Y,
            Workspace<float, splits, M, N> Parts) {
  annotate_candidates(tokens, {8, 16, 32});
  constexpr auto steps = ceildiv(K, splits * BK);
  for (auto [split, bx, by] :
       Kernel(splits, ceildiv(N, rows), ceildiv(M, tokens), threads(32 * warps), dependent_launch)) {
    Shared<bfloat16, tokens, BK> x{"x"};
    Shared<float4_e2m1, rows, BK> w{"w"};
    Shared<bfloat16, rows, steps * BK / block_size> scales{"scales"};  // widened once, and not by each thread
    Fragment<float, rows, tokens> acc{"acc"};

    annotate_min_blocks_per_sm(blocks_per_sm);
    copy(Scales(bx * rows, split * steps * (BK / block_size)), scales);
    clear(acc);
    for (auto step : Pipelined(steps, stages(depth))) {
      const auto k = (split * steps + step) * BK;
      copy(W(bx * rows, k), w, evict_first);
      copy(X(by * tokens, k), x);
      gemm(block_scaled(w, scales(All, Slice(step * (BK / block_size), BK / block_size))), x, acc, transpose_b);
    }
    transpose(acc, Parts(split, All, All)(by * tokens, bx * rows));
  }

  for (auto [bx, token] : Kernel(ceildiv(N, 512), M, dependent_launch)) {
    Fragment<float, 512> sum{"sum"};
    clear(sum);
    for (auto split : Unroll(splits))
      for (auto j : Parallel(512)) sum(j) += Parts(split, token, bx * 512 + j);
    copy(sum, Y(token, Slice(bx * 512, 512)));
  }
}
