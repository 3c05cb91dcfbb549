// Dropout, whose mask a backward pass can draw again, and the linear recurrence of state-space models.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"span"> span{2048};
constexpr Const<"warps"> warps{4};

TILE_KERNEL(dropout, Scalar<uint64_t> seed, Scalar<float> p, Tensor<bfloat16, M> X, Output<bfloat16, M> Y) {
  for (auto block : Kernel(ceildiv(M, span), threads(32 * warps))) {
    const Var<float> gain = 1 / (1 - p);
    for (auto i : Parallel(span)) {
      const auto at = block * span + i;
      Y(at) = X(at) * select(random_uniform(seed, at) < p, 0.0f, gain);
    }
  }
}

// H(row, t) = A(row, t) * H(row, t - 1) + X(row, t)
TILE_KERNEL(recurrence, Tensor<bfloat16, M, N> A, Tensor<bfloat16, M, N> X, Output<bfloat16, M, N> H) {
  for (auto row : Kernel(M, threads(32 * warps))) {
    scan_with<0>(std::tuple(A(row, All), X(row, All)), std::tuple(std::ignore, H(row, All)),
                 [](auto a0, auto h0, auto a1, auto h1) { return std::tuple(a0 * a1, a1 * h0 + h1); });
  }
}
