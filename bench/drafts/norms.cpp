// First drafts of norms, losses and their gradients. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"C"> C;

TILE_KERNEL(d_layer_norm, Tensor<bfloat16, M, N> X, Tensor<bfloat16, N> Gain, Tensor<bfloat16, N> Bias,
            Tensor<bfloat16, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> x, square;
    copy(X(row, All), x);
    const auto mean = reduce_sum(x) / N;
    for (auto j : Parallel(N)) square(j) = (x(j) - mean) * (x(j) - mean);
    const auto scale = rsqrt(reduce_sum(square) / N + 1e-5f);
    for (auto j : Parallel(N)) Y(row, j) = (x(j) - mean) * scale * Gain(j) + Bias(j);
  }
}

TILE_KERNEL(d_add_rms_norm, Tensor<half, M, N> X, Tensor<half, M, N> Residual, Tensor<half, N> Gain,
            Tensor<half, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> x, square;
    for (auto j : Parallel(N)) {
      x(j) = X(row, j) + Residual(row, j);
      Residual(row, j) = x(j);
      square(j) = x(j) * x(j);
    }
    const auto scale = rsqrt(reduce_sum(square) / N + 1e-5f);
    for (auto j : Parallel(N)) Y(row, j) = x(j) * scale * Gain(j);
  }
}

TILE_KERNEL(d_rms_norm_backward, Tensor<bfloat16, M, N> X, Tensor<bfloat16, M, N> Dy, Tensor<bfloat16, N> Gain,
            Tensor<float, M> Scale, Tensor<bfloat16, M, N> Dx, Tensor<float, N> Dgain) {
  for (auto block : Kernel(ceildiv(M, 16), threads(256))) {
    Fragment<float, N> x, dy, product, dgain;
    clear(dgain);
    for (auto i : Serial(16)) {
      const auto row = block * 16 + i;
      copy(X(row, All), x);
      copy(Dy(row, All), dy);
      for (auto j : Parallel(N)) {
        x(j) *= Scale(row);
        product(j) = dy(j) * Gain(j) * x(j);
        dgain(j) += dy(j) * x(j);
      }
      const auto mean = reduce_sum(product) / N;
      for (auto j : Parallel(N)) Dx(row, j) = (dy(j) * Gain(j) - x(j) * mean) * Scale(row);
    }
    atomic_add(Dgain, dgain);
  }
}

TILE_KERNEL(d_layer_norm_backward, Tensor<float, M, N> X, Tensor<float, M, N> Dy, Tensor<float, N> Gain,
            Tensor<float, M> Mean, Tensor<float, M> Scale, Tensor<float, M, N> Dx) {
  for (auto block : Kernel(ceildiv(M, 4))) {
    Fragment<float, 4, N> x, g, product;
    Fragment<float, 4> total, along;
    for (auto [i, j] : Parallel(4, N)) {
      const auto row = block * 4 + i;
      x(i, j) = (X(row, j) - Mean(row)) * Scale(row);
      g(i, j) = Dy(row, j) * Gain(j);
      product(i, j) = x(i, j) * g(i, j);
    }
    reduce_sum<1>(g, total);
    reduce_sum<1>(product, along);
    for (auto [i, j] : Parallel(4, N))
      Dx(block * 4 + i, j) = (g(i, j) - (total(i) + x(i, j) * along(i)) / N) * Scale(block * 4 + i);
  }
}

// Groups of four channels, each of N pixels.
TILE_KERNEL(d_group_norm, Tensor<float, M, C, N> X, Tensor<float, C> Gain, Tensor<float, C> Bias,
            Tensor<float, M, C, N> Y) {
  for (auto [g, image] : Kernel(C / 4, M, threads(256))) {
    Fragment<float, 4, N> x, square;
    copy(X(image, Slice(g * 4, 4), All), x);
    const auto mean = reduce_sum(x) / (4 * N);
    for (auto [c, j] : Parallel(4, N)) square(c, j) = (x(c, j) - mean) * (x(c, j) - mean);
    const auto scale = rsqrt(reduce_sum(square) / (4 * N) + 1e-5f);
    for (auto [c, j] : Parallel(4, N))
      Y(image, g * 4 + c, j) = (x(c, j) - mean) * scale * Gain(g * 4 + c) + Bias(g * 4 + c);
  }
}

TILE_KERNEL(d_l2_normalize, Tensor<float, M, N> X, Tensor<float, M, N> Y) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, N> square;
    for (auto j : Parallel(N)) square(j) = X(row, j) * X(row, j);
    const auto length = sqrt(reduce_sum(square));
    for (auto j : Parallel(N)) Y(row, j) = X(row, j) / length;
  }
}

TILE_KERNEL(d_batch_norm, Tensor<half, M, C, N> X, Tensor<float, C> Mean, Tensor<float, C> Variance,
            Tensor<half, M, C, N> Y) {
  for (auto [c, image] : Kernel(C, M))
    for (auto j : Parallel(N)) Y(image, c, j) = (X(image, c, j) - Mean(c)) * rsqrt(Variance(c) + 1e-5f);
}

TILE_KERNEL(d_cross_entropy, Tensor<bfloat16, M, N> X, Tensor<int64_t, M> Labels, Tensor<float, M> Loss) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, 4096> x;
    Var<float> peak = -infinity<float>;
    Var<float> total = 0;
    for (auto first : Serial(0, N, 4096)) {
      copy(X(row, Slice(first, 4096)), x, pad(-infinity<float>));
      const auto next = max(peak, reduce_max(x));
      for (auto j : Parallel(4096)) x(j) = exp(x(j) - next);
      total = total * exp(peak - next) + reduce_sum(x);
      peak = next;
    }
    Loss(row) = peak + log(total) - X(row, Labels(row));
  }
}

TILE_KERNEL(d_cross_entropy_backward, Tensor<bfloat16, M, N> X, Tensor<int64_t, M> Labels, Tensor<float, M> LogSum,
            Tensor<bfloat16, M, N> Dx) {
  for (auto row : Kernel(M, threads(512)))
    for (auto j : Parallel(N)) Dx(row, j) = exp(X(row, j) - LogSum(row)) - select(j == Labels(row), 1.f, 0.f);
}

// Both distributions are given as logarithms.
TILE_KERNEL(d_kl_divergence, Tensor<float, M, N> P, Tensor<float, M, N> Q, Tensor<float, M> Loss) {
  for (auto row : Kernel(M, threads(256))) {
    Fragment<float, 1024> sum;
    clear(sum);
    for (auto first : Serial(0, N, 1024))
      for (auto j : Parallel(1024)) {
        const auto at = first + j;
        If(at < N, [&] { sum(j) += exp(P(row, at)) * (P(row, at) - Q(row, at)); });
      }
    Loss(row) = reduce_sum(sum);
  }
}

TILE_KERNEL(d_squared_error, Tensor<float, M> X, Tensor<float, M> Target, Tensor<float, 1> Loss) {
  for (auto block : Kernel(ceildiv(M, 8192), threads(256))) {
    Fragment<float, 8192> square;
    for (auto i : Parallel(8192)) {
      const auto error = X(block * 8192 + i) - Target(block * 8192 + i);
      square(i) = error * error;
    }
    atomic_add(Loss(0), reduce_sum(square));
  }
}

TILE_KERNEL(d_softmax_backward, Tensor<half, M, N> Y, Tensor<half, M, N> Dy, Tensor<half, M, N> Dx) {
  for (auto block : Kernel(ceildiv(M, 16))) {
    Fragment<float, 16, N> y, dy, product;
    Fragment<float, 16> total;
    copy(Y(block * 16, 0), y);
    copy(Dy(block * 16, 0), dy);
    for (auto [i, j] : Parallel(16, N)) product(i, j) = y(i, j) * dy(i, j);
    reduce_sum<1>(product, total);
    for (auto [i, j] : Parallel(16, N)) dy(i, j) = y(i, j) * (dy(i, j) - total(i));
    copy(dy, Dx(block * 16, 0));
  }
}
