// Block-sparse attention: each block of BM queries sees only the blocks of BN keys that a mask lets through.
#include "online_softmax.hpp"
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"causal", bool> causal{false};
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Keys = Tensor<bfloat16, batch, seq, kv_heads, dim>;

// A query that sees no key gives zeros.
TILE_KERNEL(sparse_attention, Queries Q, Keys K, Keys V,
            Tensor<bool, batch, heads, ceildiv(seq, BM), ceildiv(seq, BN)> Mask, Queries O) {
  require(heads % kv_heads == 0);
  const auto tiles = ceildiv(seq, BM);
  for (auto [place, h, b] : Kernel(tiles, heads, batch, threads(2 * BM))) {
    Shared<bfloat16, BM, dim> q{"q"};
    Shared<bfloat16, BN, dim> k{"k"};
    Shared<bfloat16, BN, dim> v{"v"};
    Fragment<bfloat16, BM, BN> weight{"weight"};
    Fragment<float, BM, dim> out{"out"};
    const online::Softmax<BM, BN> softmax{1.44269504f * rsqrt(cast<float>(dim))};
    const auto kv = h / (heads / kv_heads);
    const auto tile = tiles - 1 - place;  // the last queries see the most keys, so they start first
    const auto first = tile * BM;

    copy(Q(b, Slice(first, BM), h, All), q);
    softmax.start();
    clear(out);
    for (auto step : Pipelined(ceildiv(select(causal, min(seq, first + BM), seq), BN))) {
      If(Mask(b, h, tile, step), [&] {
        const auto keys = step * BN;
        copy(K(b, Slice(keys, BN), kv, All), k);
        copy(V(b, Slice(keys, BN), kv, All), v);
        gemm(q, k, softmax.score, transpose_b, clear_accum);
        softmax.weigh([&](Index i, Index j) { return keys + j < seq && (!causal || keys + j <= first + i); });
        copy(softmax.score, weight);
        for (auto [i, j] : Parallel(BM, dim)) out(i, j) *= softmax.decay(i);
        gemm(weight, v, out);
      });
    }
    for (auto [i, j] : Parallel(BM, dim)) O(b, first + i, h, j) = out(i, j) * fast_reciprocal(softmax.sum(i));
  }
}
