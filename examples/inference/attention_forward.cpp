// Attention forward: full, causal or in a sliding window, with grouped queries, for even or ragged batches.
#include <tile/kernels/attention.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Dyn<"tokens"> tokens;
constexpr Dyn<"bounds"> bounds;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"causal", bool> causal{false};
constexpr Const<"reach"> reach{0};  // if not 0, a query sees no key that many or more before it
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};
constexpr Const<"depth"> depth{2};
constexpr Const<"persistent", bool> persistent{false};  // also where tiles differ in length
constexpr Const<"sharing"> sharing{1};                  // blocks of queries that share their keys' copies
constexpr Const<"heads_in_l2"> heads_in_l2{4};          // heads that are worked on together

kernels::AttentionTiles tiling() {
  return {.queries = BM,
          .keys = BN,
          .stages = depth,
          .persistent = persistent || (!causal && reach == 0),
          .cluster = sharing,
          .heads_in_l2 = heads_in_l2};
}

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Keys = Tensor<bfloat16, batch, seq, kv_heads, dim>;

TILE_KERNEL(attention_forward, Queries Q, Keys K, Keys V, Queries O, Tensor<float, batch, seq, heads> LogSums) {
  annotate_candidates({{BM = 128, BN = 128},
                       {BM = 128, BN = 176},
                       {BM = 128, BN = 80},
                       {BM = 128, BN = 64},
                       {BM = 192, BN = 128, depth = 3},
                       {BM = 64, BN = 128},
                       {BM = 64, BN = 64}});
  kernels::attention(Q, K, V, O, LogSums, {.causal = causal, .window = reach, .tiles = tiling()});
}

// Sequence b is the tokens from starts(b) up to starts(b + 1). The grid is sized for the `longest`.
TILE_KERNEL(attention_ragged, Tensor<bfloat16, tokens, heads, dim> Q, Tensor<bfloat16, tokens, kv_heads, dim> K,
            Tensor<bfloat16, tokens, kv_heads, dim> V, Tensor<int32_t, bounds> starts, Scalar<int32_t> longest,
            Tensor<bfloat16, tokens, heads, dim> O, Tensor<float, tokens, heads> LogSums) {
  kernels::attention(Q, K, V, O, LogSums,
                     {.causal = causal, .window = reach, .queries = {{starts, longest}}, .tiles = tiling()});
}
