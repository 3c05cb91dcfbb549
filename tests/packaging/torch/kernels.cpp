// A kernel for each form that an operator can take.
#include <tile/lang.hpp>

using namespace tile;

constexpr Dyn<"M"> M;
constexpr Dyn<"pitch"> pitch;
constexpr Dyn<"bins"> bins;
constexpr Const<"N"> N;
constexpr Const<"width"> width;
constexpr Const<"squared", bool> squared{false};

TILE_KERNEL(add, Tensor<float, M> A, Tensor<float, M> B, Output<float, M> C) {
  for (auto block : Kernel(ceildiv(M, 1024)))
    for (auto i : Parallel(1024)) C(block * 1024 + i) = A(block * 1024 + i) + B(block * 1024 + i);
}

/// It writes a strided argument, and has scalars of three kinds.
TILE_KERNEL(update, StridedTensor<float, Shape<M, N>, Strides<pitch, 1>> X, Tensor<float, N> in, Scalar<half> scale,
            Scalar<int8_t> shift, Scalar<bool> negate) {
  require(shift != 13);
  for (auto row : Kernel(M))
    for (auto j : Parallel(N)) X(row, j) += select(negate, -1, 1) * (in(j)*scale + shift);
}

/// It needs its result zeroed, and no input says how long that is.
TILE_KERNEL(histogram, Tensor<int32_t, M> labels, Output<int32_t, bins> counts) {
  for (auto block : Kernel(ceildiv(M, 128)))
    for (auto i : Parallel(128)) If(block * 128 + i < M, [&] { atomic_add(counts(labels(block * 128 + i)), 1); });
}

/// Two launches, with a workspace between them, from and to 4-bit elements.
TILE_KERNEL(mirrored, Tensor<int4_t, M> X, Workspace<int32_t, M> W, Output<int4_t, M> Y) {
  for (auto block : Kernel(ceildiv(M, 128)))
    for (auto i : Parallel(128)) W(block * 128 + i) = X(block * 128 + i);
  for (auto block : Kernel(ceildiv(M, 128)))
    for (auto i : Parallel(128)) Y(block * 128 + i) = W(M - 1 - block * 128 - i);
}

/// Sums of `width` neighbours. Its constants are keywords, and its second result has no gradient.
TILE_KERNEL(pooled, Tensor<double, M> X, Output<double, ceildiv(M, width)> Y, Output<double, M> slopes) {
  for (auto block : Kernel(ceildiv(M, width))) {
    Var<double> sum = 0;
    for (auto k : Serial(width)) {
      const auto x = X(block * width + k);
      sum += select(squared, x * x, x);
      slopes(block * width + k) = select(squared, 2 * x, 1);
    }
    Y(block) = sum;
  }
}

TILE_KERNEL(pooled_backward, Tensor<double, ceildiv(M, width)> dY, Tensor<double, M> slopes, Output<double, M> dX) {
  for (auto i : Kernel(M)) dX(i) = dY(i / width) * slopes(i);
}

/// Its gradient needs an extent that none of its own inputs has.
TILE_KERNEL(total, Tensor<double, M> X, Output<double, 1> sum) {
  for (auto i : Kernel(M)) atomic_add(sum(0), X(i));
}

TILE_KERNEL(total_backward, Tensor<double, 1> d_sum, Output<double, M> dX) {
  for (auto i : Kernel(M)) dX(i) = d_sum(0);
}

/// Two results that have gradients, and an input that has none.
TILE_KERNEL(product, Tensor<double, M> a, Tensor<double, M> b, Tensor<double, M> bias, Scalar<double> scale,
            Output<double, M> times, Output<double, M> minus) {
  for (auto i : Kernel(M)) {
    times(i) = a(i) * b(i) * scale + bias(i);
    minus(i) = a(i) - b(i);
  }
}

TILE_KERNEL(product_backward, Tensor<double, M> d_minus, Tensor<double, M> grad_times, Scalar<double> scale,
            Tensor<double, M> b, Tensor<double, M> a, Output<double, M> db, Output<double, M> da) {
  for (auto i : Kernel(M)) {
    da(i) = grad_times(i) * b(i) * scale + d_minus(i);
    db(i) = grad_times(i) * a(i) * scale - d_minus(i);
  }
}
