// Causal attention and RMSNorm, each with its gradient, which PyTorch finds by the parameters' names.
#include <tile/kernels.hpp>
#include <tile/lang.hpp>

using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"dim"> dim;

using Heads = Tensor<bfloat16, batch, seq, heads, dim>;
using NewHeads = Output<bfloat16, batch, seq, heads, dim>;

TILE_KERNEL(attention, Heads Q, Heads K, Heads V, NewHeads O, Output<float, batch, seq, heads> LogSums) {
  kernels::attention(Q, K, V, O, LogSums, {.causal = true});
}

TILE_KERNEL(attention_backward, Heads Q, Heads K, Heads V, Heads O, Heads dO, Tensor<float, batch, seq, heads> LogSums,
            NewHeads dQ, NewHeads dK, NewHeads dV, kernels::GradientRows<batch, seq, heads> rows,
            kernels::GradientSums<batch, seq, heads, dim> sums) {
  using kernels::WithGradient;
  kernels::attention_gradients(WithGradient(Q, dQ), WithGradient(K, dK), WithGradient(V, dV), WithGradient(O, dO),
                               LogSums, rows, sums, {.causal = true});
}

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;

TILE_KERNEL(rms_norm, Tensor<float, M, N> X, Tensor<float, N> W, Scalar<float> epsilon, Output<float, M, N> Y) {
  kernels::rms_norm(X, W, epsilon, Y);
}

/// The blocks add into dW, which as an Output starts as zeros.
TILE_KERNEL(rms_norm_backward, Tensor<float, M, N> dY, Tensor<float, M, N> X, Tensor<float, N> W, Scalar<float> epsilon,
            Output<float, M, N> dX, Output<float, N> dW) {
  constexpr int64_t height = 16;
  for (auto block : Kernel(ceildiv(M, height))) {
    const Index first = block * height;
    Fragment<float, height, N> terms;
    Fragment<float, height> factor;
    Fragment<float, height> along;
    Fragment<float, N> down;
    for (auto [i, j] : Parallel(height, N)) terms(i, j) = X(first + i, j) * X(first + i, j);
    reduce_sum<1>(terms, factor);
    for (auto i : Parallel(height)) factor(i) = rsqrt(factor(i) / cast<float>(N) + epsilon);
    const auto normed = [&](const Index& i, const Index& j) { return X(first + i, j) * factor(i); };

    for (auto [i, j] : Parallel(height, N)) terms(i, j) = select(first + i < M, dY(first + i, j) * normed(i, j), 0);
    reduce_sum<0>(terms, down);
    atomic_add(dW, down);
    for (auto [i, j] : Parallel(height, N)) terms(i, j) *= W(j) / cast<float>(N);
    reduce_sum<1>(terms, along);
    for (auto [i, j] : Parallel(height, N))
      dX(first + i, j) = (dY(first + i, j) * W(j) - normed(i, j) * along(i)) * factor(i);
  }
}
