// First drafts of products with other operands, depths and epilogues. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Dyn<"B"> B;
constexpr Dyn<"D"> D;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

template <class T, int depth, class Sum>
void multiply(const auto& a_rows, const auto& b_rows, const Fragment<Sum, 128, 128>& acc, const Index& row,
              const Index& column, const Index& first, const Index& length) {
  Shared<T, 128, depth> a, b;
  clear(acc);
  for (auto k : Pipelined(ceildiv(length, depth), stages(3))) {
    copy(a_rows(row, first + k * depth), a);
    copy(b_rows(column, first + k * depth), b);
    gemm(a, b, acc, transpose_b);
  }
}

// Each head of 32 columns is normalised, and then turned.
TILE_KERNEL(d_project_rope, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> W, Tensor<float, M, 32> Angles,
            Tensor<bfloat16, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Fragment<float, 128, 128> acc;
    Fragment<float, 128, 4> peak;
    multiply<bfloat16, 64>(X, W, acc, by * 128, bx * 128, 0, K);
    reduce_absmax<2>(reshape<128, 4, 32>(acc), peak);
    for (auto [i, j] : Parallel(128, 128)) {
      const auto row = by * 128 + i;
      Y(row, bx * 128 + j) = (acc(i, j) + acc(i, j ^ 2) * Angles(row, j % 32)) / peak(i, j / 32);
    }
  }
}

TILE_KERNEL(d_gated_project, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> W, Tensor<bfloat16, M, N / 2> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Fragment<float, 128, 128> acc;
    multiply<bfloat16, 64>(X, W, acc, by * 128, bx * 128, 0, K);
    for (auto [i, j] : Parallel(128, 64))
      Y(by * 128 + i, bx * 64 + j) = acc(i, 2 * j) * sigmoid(acc(i, 2 * j)) * acc(i, 2 * j + 1);
  }
}

TILE_KERNEL(d_split_add, Tensor<half, M, K> X, Tensor<half, N, K> W, Tensor<half, M, N> Y) {
  for (auto [bx, by, part] : Kernel(ceildiv(N, 128), ceildiv(M, 128), 4, threads(256))) {
    Fragment<float, 128, 128> acc;
    multiply<half, 64>(X, W, acc, by * 128, bx * 128, part * (K / 4), K / 4);
    atomic_add(Y(by * 128, bx * 128), acc);
  }
}

TILE_KERNEL(d_transposed_result, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> W, Tensor<bfloat16, N, M> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Fragment<float, 128, 128> acc;
    multiply<bfloat16, 64>(X, W, acc, by * 128, bx * 128, 0, K);
    transpose(acc, Y(bx * 128, by * 128));
  }
}

TILE_KERNEL(d_residual_project, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> W, Tensor<bfloat16, N> Bias,
            Tensor<bfloat16, M, N> Residual, Tensor<bfloat16, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Fragment<float, 128, 128> acc;
    multiply<bfloat16, 64>(X, W, acc, by * 128, bx * 128, 0, K);
    for (auto [i, j] : Parallel(128, 128)) {
      const auto row = by * 128 + i, column = bx * 128 + j;
      Y(row, column) = acc(i, j) + Bias(column) + Residual(row, column);
    }
  }
}

TILE_KERNEL(d_any_depth, Tensor<half, M, D> X, Tensor<half, N, D> W, Tensor<half, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Fragment<float, 128, 128> acc;
    multiply<half, 64>(X, W, acc, by * 128, bx * 128, 0, D);
    copy(acc, Y(by * 128, bx * 128));
  }
}

TILE_KERNEL(d_int8_rows, Tensor<int8_t, M, K> A, Tensor<int8_t, K, N> W, Tensor<int32_t, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<int8_t, 128, 128> a, b;
    Fragment<int32_t, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, 128), stages(3))) {
      copy(A(by * 128, k * 128), a);
      copy(W(k * 128, bx * 128), b);
      gemm(a, b, acc);
    }
    copy(acc, Y(by * 128, bx * 128));
  }
}

TILE_KERNEL(d_fp8_weights, Tensor<half, M, K> A, Tensor<float8_e4m3, N, K> W, Tensor<half, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<half, 128, 64> a, w;
    Shared<float8_e4m3, 128, 64> q;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, 64), stages(3))) {
      copy(A(by * 128, k * 64), a);
      copy(W(bx * 128, k * 64), q);
      copy(q, w);
      gemm(a, w, acc, transpose_b);
    }
    copy(acc, Y(by * 128, bx * 128));
  }
}

// 4-bit weights along K, with a scale and a zero for each group of 128.
TILE_KERNEL(d_grouped_int4, Tensor<half, M, K> A, Tensor<uint8_t, N, K / 2> W, Tensor<half, N, K / 128> Scales,
            Tensor<uint8_t, N, K / 128> Zeros, Tensor<half, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<half, 128, 128> a, w;
    Shared<uint8_t, 128, 64> q;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(K / 128, stages(3))) {
      copy(A(by * 128, k * 128), a);
      copy(W(bx * 128, k * 64), q);
      for (auto [i, j] : Parallel(128, 128))
        w(i, j) = (((q(i, j / 2) >> j % 2 * 4) & 15) - Zeros(bx * 128 + i, k)) * Scales(bx * 128 + i, k);
      gemm(a, w, acc, transpose_b);
    }
    copy(acc, Y(by * 128, bx * 128));
  }
}

TILE_KERNEL(d_small_batches, Tensor<half, B, 32, 64> A, Tensor<half, B, 64, 32> W, Tensor<half, B, 32, 32> Y) {
  for (auto block : Kernel(ceildiv(B, 4))) {
    Shared<half, 4, 32, 64> a;
    Shared<half, 4, 64, 32> b;
    Fragment<float, 4, 32, 32> acc;
    copy(A(block * 4, 0, 0), a);
    copy(W(block * 4, 0, 0), b);
    gemm(a, b, acc, clear_accum);
    copy(acc, Y(block * 4, 0, 0));
  }
}

using NarrowHeads = Tensor<bfloat16, B, M, K>;
TILE_KERNEL(d_narrow_attention, NarrowHeads Q, NarrowHeads Keys, NarrowHeads V, NarrowHeads O) {
  for (auto [bx, b] : Kernel(ceildiv(M, 128), B, threads(256))) {
    Shared<bfloat16, 128, K> q, k, v;
    Fragment<float, 128, 128> s;
    Fragment<float, 128, K> o;
    Fragment<bfloat16, 128, 128> p;
    Fragment<float, 128> peak, decay, total;
    copy(Q(b, Slice(bx * 128, 128), All), q);
    fill(peak, -1e30f);
    clear(total);
    clear(o);
    const auto scale = 1.44269504f * rsqrt(cast<float>(K));
    for (auto t : Pipelined(M / 128, stages(2))) {
      copy(Keys(b, Slice(t * 128, 128), All), k);
      gemm(q, k, s, transpose_b, clear_accum);
      copy(peak, decay);
      reduce_max<1>(s, peak, accumulate);
      for (auto i : Parallel(128)) {
        decay(i) = fast_exp2((decay(i) - peak(i)) * scale);
        total(i) *= decay(i);
      }
      for (auto [i, j] : Parallel(128, 128)) s(i, j) = fast_exp2((s(i, j) - peak(i)) * scale);
      reduce_sum<1>(s, total, accumulate);
      for (auto [i, j] : Parallel(128, K)) o(i, j) *= decay(i);
      copy(s, p);
      copy(V(b, Slice(t * 128, 128), All), v);
      gemm(p, v, o);
    }
    for (auto [i, j] : Parallel(128, K)) O(b, bx * 128 + i, j) = o(i, j) / total(i);
  }
}
