// The gradients of attention_forward, full or causal, with grouped queries.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"causal", bool> causal{false};
constexpr Const<"BM"> BM{64};   // queries per iteration
constexpr Const<"BN"> BN{128};  // keys per block
constexpr Const<"depth"> depth{2};
constexpr Const<"heads_in_l2"> heads_in_l2{4};  // heads whose blocks start together, the longest first

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Keys = Tensor<bfloat16, batch, seq, kv_heads, dim>;

TILE_KERNEL(attention_backward, Queries Q, Keys K, Keys V, Queries O, Queries dO,
            Tensor<float, batch, seq, heads> LogSums, Queries dQ, Keys dK, Keys dV,
            Workspace<float, batch, heads, ceildiv(seq, BM), 2, BM> Rows,
            Workspace<float, batch, heads, seq, dim> Sums) {
  require(heads % kv_heads == 0);
  annotate_candidates(BM, {64, 128});
  constexpr auto group = heads / kv_heads;
  const auto scale = rsqrt(cast<float>(dim));
  const auto tiles = ceildiv(seq, BM);

  // For each query, its log sum and the product of its output and that output's gradient.
  for (auto [h, tile, b] : Kernel(heads, tiles, batch, threads(256), dependent_launch)) {
    Fragment<float, BM, dim> product{"product"};
    Fragment<float, BM> delta{"delta"};
    for (auto [i, j] : Parallel(BM, dim)) product(i, j) = O(b, tile * BM + i, h, j) * dO(b, tile * BM + i, h, j);
    reduce_sum<1>(product, delta);
    for (auto i : Parallel(BM)) Rows(b, h, tile, 1, i) = delta(i);
    for (auto i : Parallel(BM)) Rows(b, h, tile, 0, i) = LogSums(b, tile * BM + i, h);
    clear(Sums(b, h, Slice(tile * BM, BM), All));
  }

  // Scores are computed transposed, so that they feed the products for dK and dV from registers.
  for (auto [block, head] : Kernel(ceildiv(seq, BN), batch * kv_heads, threads(2 * BN))) {
    use_swizzle(heads_in_l2);
    Shared<bfloat16, BN, dim> k{"k"};
    Shared<bfloat16, BN, dim> v{"v"};
    Shared<bfloat16, BM, dim> q{"q"};
    Shared<bfloat16, BM, dim> d_out{"d_out"};
    Shared<float, 2, BM> rows{"rows"};
    Shared<bfloat16, BN, BM> d_score_shared{"d_score_shared"};
    Fragment<float, BN, BM> score{"score"};
    Fragment<float, BN, BM> d_weight{"d_weight"};
    Fragment<bfloat16, BN, BM> weight{"weight"};
    Fragment<bfloat16, BN, BM> d_score{"d_score"};
    Fragment<float, BN, dim> dk{"dk"};
    Fragment<float, BN, dim> dv{"dv"};
    Fragment<float, BM, dim> dq{"dq"};

    const auto b = head / kv_heads;
    const auto kv = head % kv_heads;
    const auto keys = block * BN;
    const auto first_tile = select(causal, keys / BM, 0);
    copy(K(b, Slice(keys, BN), kv, All), k);
    copy(V(b, Slice(keys, BN), kv, All), v);
    clear(dk);
    clear(dv);
    for (auto step : Pipelined((tiles - first_tile) * group, stages(depth))) {
      const auto tile = first_tile + step / group;
      const auto h = kv * group + step % group;
      copy(Q(b, Slice(tile * BM, BM), h, All), q);
      copy(Rows(b, h, tile, All, All), rows);
      copy(dO(b, Slice(tile * BM, BM), h, All), d_out);
      gemm(k, q, score, transpose_b, clear_accum);
      gemm(v, d_out, d_weight, transpose_b, clear_accum);
      for (auto [i, j] : Parallel(BN, BM))
        score(i, j) = select(keys + i < seq && (!causal || keys + i <= tile * BM + j), score(i, j), -infinity<float>);
      for (auto [i, j] : Parallel(BN, BM)) score(i, j) = fast_exp2(score(i, j) * (scale * 1.44269504f) - rows(0, j));
      for (auto [i, j] : Parallel(BN, BM)) d_score(i, j) = score(i, j) * (d_weight(i, j) - rows(1, j));
      copy(score, weight);
      copy(d_score, d_score_shared);
      gemm(weight, d_out, dv);
      gemm(d_score_shared, k, dq, transpose_a, clear_accum);
      gemm(d_score, q, dk);
      atomic_add(Sums(b, h, Slice(tile * BM, BM), All), dq);
    }

    // These leave through a tile that can share the loop's bytes, so that dq has all the room for staging outputs.
    Shared<bfloat16, BN, dim> leaving{"leaving"};
    for (auto [i, j] : Parallel(BN, dim)) leaving(i, j) = dk(i, j) * scale;
    copy(leaving, dK(b, Slice(keys, BN), kv, All));
    copy(dv, leaving);
    copy(leaving, dV(b, Slice(keys, BN), kv, All));
  }

  for (auto [h, tile, b] : Kernel(heads, tiles, batch, threads(256), dependent_launch)) {
    for (auto [i, j] : Parallel(BM, dim)) dQ(b, tile * BM + i, h, j) = Sums(b, h, tile * BM + i, j) * scale;
  }
}
