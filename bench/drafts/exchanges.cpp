// First drafts whose elements meet their neighbours: butterflies, shifts, scans and packed bits. None is ever rewritten
// to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Dyn<"L"> L;
constexpr Const<"N"> N;
constexpr Const<"H"> H;

TILE_KERNEL(d_hadamard, Tensor<bfloat16, M, 128> X, Tensor<bfloat16, M, 128> Y) {
  for (auto block : Kernel(ceildiv(M, 32))) {
    Fragment<float, 32, 128> x, y;
    copy(X(block * 32, 0), x);
    for (int half_width = 1; half_width < 128; half_width *= 2) {
      for (auto [i, j] : Parallel(32, 128))
        y(i, j) = select((j & half_width) == 0, x(i, j), -x(i, j)) + x(i, j ^ half_width);
      copy(y, x);
    }
    copy(x, Y(block * 32, 0));
  }
}

TILE_KERNEL(d_bitonic_sort, Tensor<float, M, 64> X, Tensor<float, M, 64> Y) {
  for (auto block : Kernel(ceildiv(M, 32))) {
    Fragment<float, 32, 64> x, other;
    copy(X(block * 32, 0), x);
    for (int run = 2; run <= 64; run *= 2) {
      for (int step = run / 2; step > 0; step /= 2) {
        for (auto [i, j] : Parallel(32, 64)) other(i, j) = x(i, j ^ step);
        for (auto [i, j] : Parallel(32, 64))
          x(i, j) = select(((j & run) == 0) == ((j & step) == 0), min(x(i, j), other(i, j)), max(x(i, j), other(i, j)));
      }
    }
    copy(x, Y(block * 32, 0));
  }
}

TILE_KERNEL(d_norm_rope, Tensor<bfloat16, M, H, 128> X, Tensor<float, M, 128> Cos, Tensor<float, M, 128> Sin,
            Tensor<bfloat16, M, H, 128> Y) {
  for (auto t : Kernel(M, threads(256))) {
    Fragment<float, H, 128> x, square;
    Fragment<float, H> total;
    copy(X(t, All, All), x);
    for (auto [h, j] : Parallel(H, 128)) square(h, j) = x(h, j) * x(h, j);
    reduce_sum<1>(square, total);
    for (auto [h, j] : Parallel(H, 128)) x(h, j) *= rsqrt(total(h) / 128 + 1e-5f);
    for (auto [h, j] : Parallel(H, 128))
      Y(t, h, j) = x(h, j) * Cos(t, j) + select(j < 64, -x(h, j + 64), x(h, j - 64)) * Sin(t, j);
  }
}

TILE_KERNEL(d_differences, Tensor<float, M, 128> X, Tensor<float, M, 128> Y) {
  for (auto block : Kernel(ceildiv(M, 16))) {
    Fragment<float, 16, 128> x;
    copy(X(block * 16, 0), x);
    for (auto [i, j] : Parallel(16, 128)) Y(block * 16 + i, j) = x(i, j) - select(j > 0, x(i, j - 1), 0.f);
  }
}

TILE_KERNEL(d_chunk_cumsum, Tensor<float, M, 64> X, Tensor<float, M, 64> Y) {
  for (auto block : Kernel(ceildiv(M, 64))) {
    Fragment<float, 64, 64> x;
    copy(X(block * 64, 0), x);
    cumsum<1>(x, x);
    copy(x, Y(block * 64, 0));
  }
}

TILE_KERNEL(d_top_p_sums, Tensor<bfloat16, M, N> X, Tensor<float, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> p;
    for (auto j : Parallel(N)) p(j) = exp(X(row, j));
    cumsum<0>(p, p);
    copy(p, Y(row, All));
  }
}

TILE_KERNEL(d_log_sum_exp, Tensor<bfloat16, M, N> X, Tensor<float, M> Y) {
  for (auto row : Kernel(M, threads(512))) {
    Fragment<float, N> e;
    for (auto j : Parallel(N)) e(j) = exp(X(row, j) - 8);
    Y(row) = log(reduce_sum(e)) + 8;
  }
}

TILE_KERNEL(d_segment_max, Tensor<float, L> X, Tensor<int32_t, M, 2> Bounds, Tensor<float, M> Y) {
  for (auto s : Kernel(M, threads(256))) Y(s) = reduce_max(window<0>(X, Bounds(s, 0), Bounds(s, 1) - Bounds(s, 0)));
}

TILE_KERNEL(d_column_argmin, Tensor<half, H, M, N> X, Tensor<int32_t, H, N> Y) {
  for (auto [bx, h] : Kernel(ceildiv(N, 64), H, threads(256)))
    reduce_argmin<0>(X(h, All, Slice(bx * 64, 64)), Y(h, Slice(bx * 64, 64)));
}

TILE_KERNEL(d_odd_softmax, Tensor<half, M, N> X, Tensor<half, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> x;
    copy(X(row, All), x);
    const auto peak = reduce_max(x);
    for (auto j : Parallel(N)) x(j) = exp(x(j) - peak);
    const auto scale = 1 / reduce_sum(x);
    for (auto j : Parallel(N)) Y(row, j) = x(j) * scale;
  }
}

TILE_KERNEL(d_complex_product, Tensor<half, M, 2> A, Tensor<half, M, 2> B, Tensor<half, M, 2> C) {
  for (auto block : Kernel(ceildiv(M, 2048), threads(256)))
    for (auto i : Parallel(2048)) {
      const auto at = block * 2048 + i;
      C(at, 0) = A(at, 0) * B(at, 0) - A(at, 1) * B(at, 1);
      C(at, 1) = A(at, 0) * B(at, 1) + A(at, 1) * B(at, 0);
    }
}

TILE_KERNEL(d_planar_image, Tensor<uint8_t, M, N, 3> X, Tensor<half, M, 3, N> Y) {
  for (auto [bx, image] : Kernel(ceildiv(N, 4096), M, threads(256)))
    for (auto [c, p] : Parallel(3, 4096)) Y(image, c, bx * 4096 + p) = X(image, bx * 4096 + p, c) / 255.f - 0.5f;
}

TILE_KERNEL(d_pixel_shuffle, Tensor<half, M, 2, 2, H, N> X, Tensor<half, M, 2 * H, 2 * N> Y) {
  for (auto [by, image] : Kernel(ceildiv(2 * H, 32), M, threads(256)))
    for (auto [i, x] : Parallel(32, 2 * N)) {
      const auto y = by * 32 + i;
      Y(image, y, x) = X(image, y % 2, x % 2, y / 2, x / 2);
    }
}

TILE_KERNEL(d_flip, Tensor<half, M, N> X, Tensor<half, M, N> Y) {
  for (auto row : Kernel(M, threads(256)))
    for (auto j : Parallel(N)) Y(row, j) = X(row, N - 1 - j);
}

TILE_KERNEL(d_transpose_bytes, Tensor<uint8_t, M, N> X, Tensor<uint8_t, N, M> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<uint8_t, 128, 128> s;
    copy(X(by * 128, bx * 128), s);
    transpose(s, Y(bx * 128, by * 128));
  }
}

TILE_KERNEL(d_sign_bits, Tensor<bfloat16, M, N> X, Tensor<uint32_t, M, N / 32> Y) {
  for (auto row : Kernel(M, threads(256)))
    for (auto w : Parallel(N / 32)) {
      Var<uint32_t> word = 0;
      for (auto b : Unroll(32)) word |= select(X(row, w * 32 + b) > 0, 1U, 0U) << b;
      Y(row, w) = word;
    }
}

// Blocks of 32 weights in 22 bytes: a half scale, the fifth bits, and the low nibbles of weights j and j + 16.
TILE_KERNEL(d_dequantise_q5, Tensor<uint8_t, M, 22> Q, Tensor<half, M, 32> Y) {
  for (auto block : Kernel(ceildiv(M, 256), threads(256)))
    for (auto [i, j] : Parallel(256, 32)) {
      const auto at = block * 256 + i;
      const auto low = (Q(at, 6 + j % 16) >> j / 16 * 4) & 15;
      const auto high = (Q(at, 2 + j / 8) >> j % 8) & 1;
      Y(at, j) = ((low | high << 4) - 16) * view<half>(Q)(at, 0);
    }
}

TILE_KERNEL(d_scatter_add, Tensor<bfloat16, M, N> X, Tensor<int32_t, M> Ids, Tensor<bfloat16, M, N> Y) {
  for (auto row : Kernel(M, threads(256)))
    for (auto j : Parallel(N)) atomic_add(Y(Ids(row), j), X(row, j));
}
