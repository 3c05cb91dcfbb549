// Causal attention for the last `seq` tokens of each sequence, whose keys and values are already in a paged cache. Key
// t of sequence b is row t % page of page table(b, t / page).
#include "online_softmax.hpp"
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Dyn<"pages"> pages;
constexpr Dyn<"pages_each"> pages_each;
constexpr Const<"page"> page;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Cache = Tensor<bfloat16, pages, page, kv_heads, dim>;

// Whole pages are read, and rows past a sequence's end get a weight of zero. So V must be finite there, as it is in a
// cache that starts as zeros.
TILE_KERNEL(paged_prefill, Queries Q, Cache K, Cache V, Tensor<int32_t, batch, pages_each> table,
            Tensor<int32_t, batch> lengths, Queries O) {
  require(heads % kv_heads == 0 && BN % page == 0);
  const auto tiles = ceildiv(seq, BM);
  for (auto [place, h, b] : Kernel(tiles, heads, batch, threads(2 * BM))) {
    Shared<bfloat16, BM, dim> q{"q"};
    Shared<bfloat16, BN, dim> k{"k"};
    Shared<bfloat16, BN, dim> v{"v"};
    Fragment<bfloat16, BM, BN> weight{"weight"};
    Fragment<float, BM, dim> out{"out"};
    const online::Softmax<BM, BN> softmax{1.44269504f * rsqrt(cast<float>(dim))};
    const auto kv = h / (heads / kv_heads);
    const auto first = (tiles - 1 - place) * BM;  // the last queries see the most keys, so they start first
    const Index length = lengths(b);
    const auto position = length - seq + first;

    copy(Q(b, Slice(first, BM), h, All), q);
    softmax.start();
    clear(out);
    for (auto step : Pipelined(ceildiv(min(length, position + BM), BN))) {
      for (auto part : Unroll(BN / page)) {
        const Index found = table(b, step * (BN / page) + part);
        copy(K(found, All, kv, All), k(Slice(part * page, page), All));
        copy(V(found, All, kv, All), v(Slice(part * page, page), All));
      }
      gemm(q, k, softmax.score, transpose_b, clear_accum);
      softmax.weigh([&](Index i, Index j) { return step * BN + j <= position + i; });
      copy(softmax.score, weight);
      for (auto [i, j] : Parallel(BM, dim)) out(i, j) *= softmax.decay(i);
      gemm(weight, v, out);
    }
    for (auto [i, j] : Parallel(BM, dim)) O(b, first + i, h, j) = out(i, j) * fast_reciprocal(softmax.sum(i));
  }
}
