// Attention forward with both products in 8-bit floats. The tensor cores take those only with the depth along their
// rows, so a first launch transposes V.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"heads"> heads;  // of all sequences
constexpr Dyn<"seq"> seq;
constexpr Const<"dim"> dim;
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};
constexpr Const<"depth"> depth{3};

/// Of every 16 keys, a thread has the scores of two pairs, and multiplies four neighbours. A sum may take its terms in
/// any order, so with the keys in this one, each weight stays with the thread that computed it.
Index key_at(Index k) { return k / 16 * 16 + k / 4 % 4 * 2 + k / 2 % 2 * 8 + k % 2; }

using Sequences = Tensor<float8_e4m3, heads, seq, dim>;

// `score_scale` takes in the scales of Q and K, and `value_scale` is that of V.
TILE_KERNEL(attention_float8, Sequences Q, Sequences K, Sequences V, Scalar<float> score_scale,
            Scalar<float> value_scale, Tensor<bfloat16, heads, seq, dim> O,
            Workspace<float8_e4m3, heads, dim, ceildiv(seq, 16) * 16> Columns) {
  annotate_candidates({{BN = 128}, {BN = 224, depth = 2}});
  for (auto [bx, h] : Kernel(ceildiv(seq, 128), heads)) {
    Shared<float8_e4m3, 128, dim> v{"v"};
    copy(V(h, All, All)(bx * 128, 0), v);
    for (auto [d, k] : Parallel(dim, 128)) Columns(h, d, bx * 128 + k) = v(key_at(k), d);
  }

  for (auto [bx, h] : Kernel(ceildiv(seq, BM), heads, threads(2 * BM))) {
    Shared<float8_e4m3, BM, dim> q{"q"};
    Shared<float8_e4m3, BN, dim> k{"k"};
    Shared<float8_e4m3, dim, BN> v{"v"};
    Fragment<float, BM, BN> score{"score"};
    Fragment<float8_e4m3, BM, BN> weight{"weight"};
    Fragment<float, BM, dim> out{"out"};
    Fragment<float, BM> peak{"peak"};
    Fragment<float, BM> decay{"decay"};
    Reducer<float, BM> total{"total"};

    const auto scale = 1.44269504f * score_scale;
    copy(Q(h, All, All)(bx * BM, 0), q);
    fill(peak, -1e30f);
    clear(total);
    clear(out);
    for (auto step : Pipelined(ceildiv(seq, BN), stages(depth))) {
      copy(K(h, All, All)(step * BN, 0), k);
      copy(Columns(h, All, All)(0, step * BN), v);
      gemm(q, k, score, transpose_b, clear_accum, fast_accum);
      for (auto [i, j] : Parallel(BM, BN)) score(i, j) = select(step * BN + j < seq, score(i, j), -infinity<float>);

      copy(peak, decay);
      reduce_max<1>(score, peak, accumulate);
      for (auto i : Parallel(BM)) decay(i) = fast_exp2((decay(i) - peak(i)) * scale);
      // The weights reach 256, so that small ones keep their bits.
      for (auto [i, j] : Parallel(BM, BN)) score(i, j) = fast_exp2(score(i, j) * scale - (peak(i) * scale - 8));
      for (auto i : Parallel(BM)) total(i) *= decay(i);
      reduce_sum<1>(score, total, accumulate);

      for (auto [i, j] : Parallel(BM, BN)) weight(i, j) = score(i, key_at(j));
      for (auto [i, j] : Parallel(BM, dim)) out(i, j) *= decay(i);
      gemm(weight, v, out, transpose_b, fast_accum);
    }

    for (auto i : Parallel(BM)) decay(i) = value_scale * fast_reciprocal(total(i));
    for (auto [i, j] : Parallel(BM, dim)) O(h, bx * BM + i, j) = out(i, j) * decay(i);
  }
}
