// First drafts, as a newcomer writes them from the manual, with their speed on an H100 in version 0.1.0.
#include <tile/lang.hpp>
using namespace tile;
// NOLINTBEGIN(readability-identifier-naming, performance-unnecessary-value-param): drafts are kept as first written.
using bf = bfloat16;
using i32 = int32_t;

constexpr Dyn<"M"> M;
constexpr Dyn<"B"> B;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"H"> H;
constexpr Const<"W"> W;
constexpr Const<"C"> C;
constexpr Const<"F"> F;

// 2048 x 32000: 0.73 of a copy
TILE_KERNEL(d_softmax, Tensor<bf, M, N> X, Tensor<bf, M, N> Y) {
  for (auto row : Kernel(M, threads(1024))) {
    Fragment<float, N> x;
    copy(X(row, All), x);
    const auto peak = reduce_max(x);
    for (auto j : Parallel(N)) x(j) = exp(x(j) - peak);
    const auto total = reduce_sum(x);
    for (auto j : Parallel(N)) Y(row, j) = x(j) / total;
  }
}

// 8192 x 32 x 128: 0.28 of a copy
TILE_KERNEL(d_rope, Tensor<bf, M, H, 128> X, Tensor<float, M, 64> cs, Tensor<float, M, 64> sn,
            Tensor<bf, M, H, 128> Y) {
  for (auto t : Kernel(M, threads(256)))
    for (auto [h, j] : Parallel(H, 64)) {
      const auto a = X(t, h, 2 * j), b = X(t, h, 2 * j + 1);
      Y(t, h, 2 * j) = a * cs(t, j) - b * sn(t, j);
      Y(t, h, 2 * j + 1) = a * sn(t, j) + b * cs(t, j);
    }
}

// 512 x 128256: refused
TILE_KERNEL(d_argmax, Tensor<float, M, N> X, Tensor<i32, M> Y) {
  for (auto row : Kernel(M, threads(512))) Y(row) = reduce_argmax(X(row, All));
}

template <class T, class Acc, int BM, int BN, int BK, int Threads, bool nt, class... Options>
void product(const auto& A, const auto& Bm, const auto& Cm, Index m, Index cols, Index depth, Options... options) {
  for (auto [bx, by] : Kernel(ceildiv(cols, BN), ceildiv(m, BM), threads(Threads))) {
    Shared<T, BM, BK> a;
    std::conditional_t<nt, Shared<T, BN, BK>, Shared<T, BK, BN>> b;
    Fragment<Acc, BM, BN> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(depth, BK), stages(3))) {
      copy(A(by * BM, k * BK), a);
      if constexpr (nt) {
        copy(Bm(bx * BN, k * BK), b);
        gemm(a, b, acc, transpose_b, options...);
      } else {
        copy(Bm(k * BK, bx * BN), b);
        gemm(a, b, acc, options...);
      }
    }
    copy(acc, Cm(by * BM, bx * BN));
  }
}

// 2048 x 4096 x 2048: 0.70 of cuBLAS
TILE_KERNEL(d_sgemm, Tensor<float, M, K> A, Tensor<float, K, N> Bm, Tensor<float, M, N> Cm) {
  product<float, float, 128, 128, 16, 256, false>(A, Bm, Cm, M, N, K);
}

// 2048 x 4096 x 2048: 0.27 of cuBLAS
TILE_KERNEL(d_dgemm, Tensor<double, M, K> A, Tensor<double, K, N> Bm, Tensor<double, M, N> Cm) {
  product<double, double, 64, 64, 16, 128, false>(A, Bm, Cm, M, N, K);
}

// 4096^3: 0.38 of cuBLAS
TILE_KERNEL(d_tf32, Tensor<float, M, K> A, Tensor<float, K, N> Bm, Tensor<float, M, N> Cm) {
  product<float, float, 128, 128, 32, 256, false>(A, Bm, Cm, M, N, K, tf32);
}

// 4096^3: 0.70 of cuBLAS
TILE_KERNEL(d_quickstart, Tensor<bf, M, K> A, Tensor<bf, K, N> Bm, Tensor<bf, M, N> Cm) {
  product<bf, float, 128, 128, 32, 128, false>(A, Bm, Cm, M, N, K);
}

// 4096 x 4096 x 4100: 0.41 of cuBLAS
TILE_KERNEL(d_readme, Tensor<bf, M, K> A, Tensor<bf, N, K> Bm, Tensor<bf, M, N> Cm) {
  product<bf, float, 128, 256, 64, 256, true>(A, Bm, Cm, M, N, K);
}

// 4096^3: 0.38 of bfloat16 cuBLAS
TILE_KERNEL(d_w8a16, Tensor<bf, M, K> A, Tensor<int8_t, N, K> Wq, Tensor<bf, N> S, Tensor<bf, M, N> Cm) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<bf, 128, 64> a, w;
    Shared<int8_t, 128, 64> q;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, 64), stages(3))) {
      copy(A(by * 128, k * 64), a);
      copy(Wq(bx * 128, k * 64), q);
      for (auto [i, j] : Parallel(128, 64)) w(i, j) = cast<float>(q(i, j));
      gemm(a, w, acc, transpose_b);
    }
    for (auto [i, j] : Parallel(128, 128)) Cm(by * 128 + i, bx * 128 + j) = acc(i, j) * S(bx * 128 + j);
  }
}

// 64 x 56 x 56 x 128, 128 filters: 0.61 of cuDNN
TILE_KERNEL(d_conv, Tensor<bf, B, H, W, C> X, Tensor<bf, 3, 3, C, F> Wt, Tensor<bf, B, H, W, F> Y) {
  const auto patches = im2col(X, 3, 3, 1, 1);
  const auto weights = reshape<9 * C, F>(Wt);
  const auto pixels = reshape<B * H * W, F>(Y);
  product<bf, float, 128, 128, 64, 256, false>(patches, weights, pixels, B * H * W, F, 9 * C);
}

// Causal, 4 x 16 x 4096 x 128: 0.66 of cuDNN
using Heads = Tensor<bf, B, H, M, 128>;
TILE_KERNEL(d_attention, Heads Q, Heads Km, Heads V, Heads O) {
  for (auto [bx, h, b] : Kernel(ceildiv(M, 128), H, B, threads(256))) {
    Shared<bf, 128, 128> q, k, v;
    Fragment<float, 128, 128> s, o;
    Fragment<bf, 128, 128> p;
    Fragment<float, 128> m, old, l, part;
    copy(Q(b, h, Slice(bx * 128, 128), All), q);
    fill(m, -infinity<float>);
    clear(l);
    clear(o);
    for (auto t : Pipelined(bx + 1, stages(2))) {
      copy(Km(b, h, Slice(t * 128, 128), All), k);
      for (auto [i, j] : Parallel(128, 128)) s(i, j) = select(bx * 128 + i >= t * 128 + j, 0.f, -infinity<float>);
      gemm(q, k, s, transpose_b);
      copy(m, old);
      reduce_max<1>(s, m, accumulate);
      for (auto [i, j] : Parallel(128, 128)) s(i, j) = exp((s(i, j) - m(i)) * 0.08838835f);
      reduce_sum<1>(s, part);
      for (auto i : Parallel(128)) {
        old(i) = exp((old(i) - m(i)) * 0.08838835f);
        l(i) = l(i) * old(i) + part(i);
      }
      for (auto [i, j] : Parallel(128, 128)) o(i, j) *= old(i);
      copy(s, p);
      copy(V(b, h, Slice(t * 128, 128), All), v);
      gemm(p, v, o);
    }
    for (auto [i, j] : Parallel(128, 128)) O(b, h, bx * 128 + i, j) = o(i, j) / l(i);
  }
}
// NOLINTEND(readability-identifier-naming, performance-unnecessary-value-param)
