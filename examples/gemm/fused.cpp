// Products with something more: a batch, a bias and GELU, a residual, and SwiGLU.
#include "tiling.hpp"
using namespace tiling;
using kernels::with_epilogue;

constexpr Dyn<"batch"> batch;

TILE_KERNEL(gemm_batched, Tensor<bfloat16, batch, M, K> A, Tensor<bfloat16, batch, N, K> B,
            Tensor<bfloat16, batch, M, N> C) {
  kernels::batched_linear(batch, A, B, C, offered_tiles());
}

// C = gelu(A * B^T + bias), with GELU's tanh form.
TILE_KERNEL(gemm_bias_gelu, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, N> bias,
            Tensor<bfloat16, M, N> C) {
  const auto activated = [&](Index, Index n, Value<float> sum) { return kernels::gelu_tanh(sum + bias(n)); };
  kernels::linear(A, B, with_epilogue(C, activated), offered_tiles());
}

// C = A * B^T + residual.
TILE_KERNEL(gemm_residual, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, M, N> residual,
            Tensor<bfloat16, M, N> C) {
  const auto added = [&](Index m, Index n, Value<float> sum) { return sum + residual(m, n); };
  kernels::linear(A, B, with_epilogue(C, added), offered_tiles());
}

// Y = silu(X * Gate^T) * (X * Up^T). Each product has half of a tile's BN columns.
TILE_KERNEL(swiglu, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> Gate, Tensor<bfloat16, N, K> Up,
            Tensor<bfloat16, M, N> Y) {
  const auto gated = [](Index, Index, Value<float> gate, Value<float> up) { return kernels::silu(gate) * up; };
  kernels::linear(X, std::tuple(Gate, Up), with_epilogue(Y, gated), offered_tiles());
}
