// Attention forward: full, causal or in a sliding window, with grouped queries, for even or ragged batches.
#include <tile/lang.hpp>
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
constexpr Const<"persistent", bool> persistent{false};
constexpr Const<"sharing"> sharing{1};          // blocks of queries that share their keys' copies
constexpr Const<"heads_in_l2"> heads_in_l2{4};  // heads that are worked on together

/// BM queries from `first` of one head. Q, K, V and O are [length, dim]; `log_sums` gets log2 of each row's sum.
void attend(const auto& Q, const auto& K, const auto& V, const auto& O, Index first, Index length,
            const auto& log_sums) {
  Shared<bfloat16, BM, dim> q{"q"};
  Shared<bfloat16, BN, dim> k{"k"};
  Shared<bfloat16, BN, dim> v{"v"};
  Fragment<float, BM, BN> score{"score"};
  Fragment<bfloat16, BM, BN> weight{"weight"};
  Fragment<float, BM, dim> out{"out"};
  Fragment<float, BM> peak{"peak"};
  Fragment<float, BM> decay{"decay"};
  Reducer<float, BM> total{"total"};

  const auto scale = 1.44269504f * rsqrt(cast<float>(dim));
  const auto start = select(reach > 0, max(first - reach + 1, 0), 0);
  const auto end = select(causal, min(length, first + BM), length);
  copy(Q(first, 0), q);
  fill(peak, -1e30f);  // finite, since a row may see nothing in its first trip
  clear(total);
  clear(out);

  for (auto step : Pipelined(ceildiv(end - start, BN), stages(depth))) {
    const auto keys = start + step * BN;
    copy(K(keys, 0), k);
    copy(V(keys, 0), v);
    gemm(q, k, score, transpose_b, clear_accum);
    for (auto [i, j] : Parallel(BM, BN)) {
      const auto back = first + i - (keys + j);
      const auto visible = keys + j < length && (!causal || back >= 0) && (reach == 0 || back < reach);
      score(i, j) = select(visible, score(i, j), -infinity<float>);
    }

    copy(peak, decay);
    reduce_max<1>(score, peak, accumulate);
    for (auto i : Parallel(BM)) decay(i) = fast_exp2((decay(i) - peak(i)) * scale);
    for (auto [i, j] : Parallel(BM, BN)) score(i, j) = fast_exp2(score(i, j) * scale - peak(i) * scale);
    for (auto i : Parallel(BM)) total(i) *= decay(i);
    reduce_sum<1>(score, total, accumulate);

    copy(score, weight);
    for (auto [i, j] : Parallel(BM, dim)) out(i, j) *= decay(i);
    gemm(weight, v, out);
  }

  for (auto i : Parallel(BM)) decay(i) = fast_reciprocal(total(i));
  for (auto [i, j] : Parallel(BM, dim)) O(first + i, j) = out(i, j) * decay(i);
  for (auto i : Parallel(BM)) log_sums(first + i) = peak(i) * scale + fast_log2(total(i));
}

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Keys = Tensor<bfloat16, batch, seq, kv_heads, dim>;

TILE_KERNEL(attention_forward, Queries Q, Keys K, Keys V, Queries O, Tensor<float, batch, seq, heads> LogSums) {
  require(heads % kv_heads == 0);
  annotate_candidates(
      {{BM = 128, BN = 128}, {BM = 128, BN = 176}, {BM = 128, BN = 64}, {BM = 64, BN = 128}, {BM = 64, BN = 64}});
  const auto tiles = ceildiv(seq, BM);
  const auto blocks = select(persistent, sm_count(), ceildiv(tiles, sharing) * sharing * heads * batch);
  for (auto block : Kernel(blocks, threads(2 * BM), cluster(sharing), dependent_launch)) {
    for (auto [place, head] : Persistent(tiles, batch * heads, group(heads_in_l2))) {
      const auto b = head / heads;
      const auto h = head % heads;
      const auto kv = h / (heads / kv_heads);
      // The last queries see the most keys, so they start first.
      attend(Q(b, All, h, All), K(b, All, kv, All), V(b, All, kv, All), O(b, All, h, All), (tiles - 1 - place) * BM,
             seq, LogSums(b, All, h));
    }
  }
}

// Sequence b is the tokens from starts(b) up to starts(b + 1), and none is longer than `longest`.
TILE_KERNEL(attention_ragged, Tensor<bfloat16, tokens, heads, dim> Q, Tensor<bfloat16, tokens, kv_heads, dim> K,
            Tensor<bfloat16, tokens, kv_heads, dim> V, Tensor<int32_t, bounds> starts, Scalar<int32_t> longest,
            Tensor<bfloat16, tokens, heads, dim> O, Tensor<float, tokens, heads> LogSums) {
  require(heads % kv_heads == 0);
  const auto tiles = ceildiv(longest, BM);
  for (auto [place, h, b] : Kernel(tiles, heads, bounds - 1, threads(2 * BM))) {
    const Index start = starts(b);
    const Index length = starts(b + 1) - start;
    const auto own = [&](const auto& tensor) { return window<0>(tensor, start, length); };
    const auto kv = h / (heads / kv_heads);
    const auto first = (tiles - 1 - place) * BM;
    If(first >= length, [] { Return(); });
    attend(own(Q)(All, h, All), own(K)(All, kv, All), own(V)(All, kv, All), own(O)(All, h, All), first, length,
           own(LogSums)(All, h));
  }
}
