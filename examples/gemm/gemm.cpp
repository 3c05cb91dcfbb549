// C = A * B with either operand transposed, for any shape: gemm_nt has B as [N, K].
#include "tiling.hpp"
using namespace tiling;
using kernels::transposed;

TILE_KERNEL(gemm_nt, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, M, N> C) {
  kernels::matmul(A, transposed(B), C, offered_tiles());
}

TILE_KERNEL(gemm_nn, Tensor<bfloat16, M, K> A, Tensor<bfloat16, K, N> B, Tensor<bfloat16, M, N> C) {
  kernels::matmul(A, B, C, offered_tiles());
}

TILE_KERNEL(gemm_tn, Tensor<bfloat16, K, M> A, Tensor<bfloat16, K, N> B, Tensor<bfloat16, M, N> C) {
  kernels::matmul(transposed(A), B, C, offered_tiles());
}

TILE_KERNEL(gemm_tt, Tensor<bfloat16, K, M> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, M, N> C) {
  kernels::matmul(transposed(A), transposed(B), C, offered_tiles());
}
