// Attention for one new token of each sequence, over a paged cache. Blocks share each sequence's keys out, and a second
// launch combines their results. Key t of sequence b is row t % page of page table(b, t / page).
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"pages"> pages;
constexpr Const<"page"> page;
constexpr Const<"pages_each"> pages_each;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"splits"> splits{4};
constexpr Const<"BN"> BN{32};
constexpr Const<"depth"> depth{3};
constexpr Const<"warps"> warps{1};

using Table = Tensor<int32_t, batch, pages_each>;
using Parts = Workspace<float, batch, heads, splits, dim>;
using LogSums = Workspace<float, batch, heads, splits>;

/// The online softmax of `rows` heads over one split's keys.
template <auto rows, auto keys>
struct Softmax {
  Fragment<float, rows, keys> score{"score"};
  Fragment<bfloat16, rows, keys> weight{"weight"};
  Fragment<float, rows, dim> out{"out"};
  Fragment<float, rows> peak{"peak"};
  Fragment<float, rows> decay{"decay"};
  Reducer<float, rows> total{"total"};

  Softmax() {
    fill(peak, -1e30f);
    clear(total);
    clear(out);
  }

  /// Turns the first `visible` columns of `score` into weights.
  void weigh(Index visible, const auto& scale) const {
    for (auto [i, j] : Parallel(rows, keys)) score(i, j) = select(j < visible, score(i, j), -infinity<float>);
    copy(peak, decay);
    reduce_max<1>(score, peak, accumulate);
    for (auto i : Parallel(rows)) decay(i) = fast_exp2((decay(i) - peak(i)) * scale);
    for (auto [i, j] : Parallel(rows, keys)) score(i, j) = fast_exp2(score(i, j) * scale - peak(i) * scale);
    for (auto i : Parallel(rows)) total(i) *= decay(i);
    reduce_sum<1>(score, total, accumulate);
    copy(score, weight);
  }
  void rescale() const {
    for (auto [i, j] : Parallel(rows, dim)) out(i, j) *= decay(i);
  }

  /// A split with no keys leaves zeros, and a sum so small that it counts for nothing.
  void store(const auto& parts, const auto& log_sums, Index first, const auto& scale) const {
    for (auto i : Parallel(rows)) decay(i) = max(total(i), 1e-30f);
    for (auto i : Parallel(rows)) log_sums(first + i) = peak(i) * scale + fast_log2(decay(i));
    for (auto [i, j] : Parallel(rows, dim)) parts(first + i, j) = out(i, j) * fast_reciprocal(decay(i));
  }
};

void combine(const Parts& parts, const LogSums& log_sums, const Tensor<bfloat16, batch, heads, dim>& O) {
  for (auto [h, b] : Kernel(heads, batch, threads(64), dependent_launch)) {
    for (auto j : Parallel(dim)) {
      Var<float> peak = -infinity<float>;
      for (auto split : Unroll(splits)) peak = max(peak, log_sums(b, h, split));
      Var<float> total = 0;
      Var<float> sum = 0;
      for (auto split : Unroll(splits)) {
        const auto weight = fast_exp2(log_sums(b, h, split) - peak);
        total += weight;
        sum += weight * parts(b, h, split, j);
      }
      O(b, h, j) = sum / total;
    }
  }
}

using Cache = Tensor<bfloat16, pages, page, kv_heads, dim>;

TILE_KERNEL(paged_decode, Tensor<bfloat16, batch, heads, dim> Q, Cache K, Cache V, Table table,
            Tensor<int32_t, batch> lengths, Tensor<bfloat16, batch, heads, dim> O, Parts parts, LogSums log_sums) {
  constexpr auto group = heads / kv_heads;
  require(heads % kv_heads == 0);
  annotate_candidates(splits, {1, 2, 4, 8, 16, 32, 64});
  annotate_typical_value(lengths, pages_each * page);
  const auto scale = 1.44269504f * rsqrt(cast<float>(dim));
  for (auto [kv, split, b] : Kernel(kv_heads, splits, batch, threads(32 * warps))) {
    Shared<bfloat16, group, dim> q{"q"};
    Shared<bfloat16, BN, dim> k{"k"};
    Shared<bfloat16, BN, dim> v{"v"};
    const Index length = lengths(b);
    const auto each = ceildiv(ceildiv(length, BN), splits) * BN;
    const auto first = split * each;
    // Rows past the end may hold anything, so they are read from outside the cache, as zeros.
    const auto load = [&](const Cache& cache, const auto& tile, Index keys) {
      for (auto [i, j] : Parallel(BN, dim))
        tile(i, j) = cache(table(b, (keys + i) / page), select(keys + i < length, (keys + i) % page, -1), kv, j);
    };

    copy(Q(b, Slice(kv * group, group), All), q);
    const Softmax<group, BN> softmax;
    for (auto step : Pipelined(ceildiv(min(each, length - first), BN), stages(depth))) {
      load(K, k, first + step * BN);
      load(V, v, first + step * BN);
      gemm(q, k, softmax.score, transpose_b, clear_accum);
      softmax.weigh(length - first - step * BN, scale);
      softmax.rescale();
      gemm(softmax.weight, v, softmax.out);
    }
    softmax.store(parts(b, All, split, All), log_sums(b, All, split), kv * group, scale);
  }
  combine(parts, log_sums, O);
}
