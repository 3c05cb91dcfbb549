// First drafts of transposes, gathers, scatters, routing, pooling and stencils. None is ever rewritten to suit the
// compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"C"> C;
constexpr Const<"H"> H;
constexpr Const<"W"> W;

TILE_KERNEL(d_transpose, Tensor<bfloat16, M, N> X, Tensor<bfloat16, N, M> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 64), ceildiv(M, 64))) {
    Shared<bfloat16, 64, 64> x;
    copy(X(by * 64, bx * 64), x);
    for (auto [j, i] : Parallel(64, 64)) Y(bx * 64 + j, by * 64 + i) = x(i, j);
  }
}

TILE_KERNEL(d_transpose_direct, Tensor<float, M, N> X, Tensor<float, N, M> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 32), ceildiv(M, 32)))
    for (auto [i, j] : Parallel(32, 32)) Y(bx * 32 + j, by * 32 + i) = X(by * 32 + i, bx * 32 + j);
}

TILE_KERNEL(d_split_heads, Tensor<half, M, N, H, 64> X, Tensor<half, M, H, N, 64> Y) {
  for (auto [t, b] : Kernel(N, M)) copy(X(b, t, All, All), Y(b, All, t, All));
}

TILE_KERNEL(d_channels_last, Tensor<half, M, C, N> X, Tensor<half, M, N, C> Y) {
  for (auto [bx, b] : Kernel(ceildiv(N, 64), M)) {
    Fragment<half, C, 64> x;
    copy(X(b, All, Slice(bx * 64, 64)), x);
    transpose(x, Y(b, Slice(bx * 64, 64), All));
  }
}

TILE_KERNEL(d_embedding, Tensor<bfloat16, C, N> Table, Tensor<int32_t, M> Ids, Tensor<bfloat16, M, N> Y) {
  for (auto block : Kernel(ceildiv(M, 8)))
    copy(Table(Gather(Ids(Slice(block * 8, 8))), All), Y(Slice(block * 8, 8), All));
}

TILE_KERNEL(d_embedding_backward, Tensor<bfloat16, M, N> Dy, Tensor<int64_t, M> Ids, Tensor<float, C, N> Dtable) {
  for (auto t : Kernel(M))
    for (auto j : Parallel(N)) atomic_add(Dtable(Ids(t), j), cast<float>(Dy(t, j)));
}

// Sends each token to the slots of its two experts.
TILE_KERNEL(d_dispatch, Tensor<bfloat16, M, N> X, Tensor<int32_t, M, 2> Slots, Tensor<bfloat16, 2 * M, N> Y) {
  for (auto t : Kernel(M))
    for (auto j : Parallel(N))
      for (auto k : Serial(2)) Y(Slots(t, k), j) = X(t, j);
}

TILE_KERNEL(d_combine, Tensor<bfloat16, 4 * M, N> X, Tensor<int32_t, M, 4> Slots, Tensor<float, M, 4> Weights,
            Tensor<bfloat16, M, N> Y) {
  for (auto t : Kernel(M))
    for (auto j : Parallel(N)) {
      Var<float> sum = 0;
      for (auto k : Serial(4)) If(Slots(t, k) >= 0, [&] { sum += Weights(t, k) * X(Slots(t, k), j); });
      Y(t, j) = sum;
    }
}

// The four best experts of each token, and the sigmoids of their scores.
TILE_KERNEL(d_top_k, Tensor<float, M, N> Scores, Tensor<int32_t, M, 4> Experts, Tensor<float, M, 4> Weights) {
  for (auto block : Kernel(ceildiv(M, 16))) {
    Fragment<float, 16, N> scores;
    Fragment<float, 16> peak;
    Fragment<int32_t, 16> best;
    copy(Scores(block * 16, 0), scores);
    for (auto k : Serial(4)) {
      reduce_max<1>(scores, peak);
      reduce_argmax<1>(scores, best);
      for (auto i : Parallel(16)) {
        Experts(block * 16 + i, k) = best(i);
        Weights(block * 16 + i, k) = sigmoid(peak(i));
      }
      for (auto [i, j] : Parallel(16, N)) scores(i, j) = select(j == best(i), -infinity<float>, scores(i, j));
    }
  }
}

// A window of 3 x 3, with a stride of 2 and a padding of 1.
TILE_KERNEL(d_max_pool, Tensor<float, M, H, W> X, Tensor<float, M, H / 2, W / 2> Y) {
  annotate_safe_value(X, -infinity<float>);
  for (auto plane : Kernel(M, threads(256)))
    for (auto [y, x] : Parallel(H / 2, W / 2)) {
      Var<float> peak = -infinity<float>;
      for (auto dy : Serial(3))
        for (auto dx : Serial(3)) peak = max(peak, X(plane, 2 * y + dy - 1, 2 * x + dx - 1));
      Y(plane, y, x) = peak;
    }
}

TILE_KERNEL(d_average_pool, Tensor<half, M, H, W, C> X, Tensor<half, M, H / 2, W / 2, C> Y) {
  for (auto [y, b] : Kernel(H / 2, M, threads(256)))
    for (auto [x, c] : Parallel(W / 2, C))
      Y(b, y, x, c) = (X(b, 2 * y, 2 * x, c) + X(b, 2 * y, 2 * x + 1, c) + X(b, 2 * y + 1, 2 * x, c) +
                       X(b, 2 * y + 1, 2 * x + 1, c)) /
                      4;
}

TILE_KERNEL(d_jacobi, Tensor<double, M, N> X, Tensor<double, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 16), threads(256)))
    for (auto [i, j] : Parallel(16, 128)) {
      const auto y = by * 16 + i, x = bx * 128 + j;
      Y(y, x) = (X(y - 1, x) + X(y + 1, x) + X(y, x - 1) + X(y, x + 1)) / 4;
    }
}

TILE_KERNEL(d_box_blur, Tensor<float, M, N> X, Tensor<float, M, N> Y) {
  for (auto [bx, by] : Kernel(ceildiv(N, 64), ceildiv(M, 32), threads(256))) {
    Shared<float, 34, 66> halo;
    copy(X(by * 32 - 1, bx * 64 - 1), halo);
    for (auto [i, j] : Parallel(32, 64)) {
      Var<float> sum = 0;
      for (int dy = 0; dy < 3; ++dy)
        for (int dx = 0; dx < 3; ++dx) sum += halo(i + dy, j + dx);
      Y(by * 32 + i, bx * 64 + j) = sum / 9;
    }
  }
}

TILE_KERNEL(d_causal_conv1d, Tensor<bfloat16, M, C, N> X, Tensor<float, C, 4> Taps, Tensor<bfloat16, M, C, N> Y) {
  for (auto [c, b] : Kernel(C, M))
    for (auto t : Parallel(N)) {
      Var<float> sum = 0;
      for (auto k : Unroll(4)) sum += Taps(c, k) * X(b, c, t + k - 3);
      Y(b, c, t) = sum * sigmoid(sum);
    }
}
