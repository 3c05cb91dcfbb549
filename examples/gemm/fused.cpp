// Products with something more: a batch, a bias and GELU, a residual, and SwiGLU.
#include "tiling.hpp"
using namespace tiling;

constexpr Dyn<"batch"> batch;

/// acc = BM rows of A from `row`, times BN rows of B from `column`.
void multiply_tile(const auto& A, const auto& B, Index row, Index column, const Fragment<float, BM, BN>& acc) {
  Shared<bfloat16, BM, BK> a{"a"};
  Shared<bfloat16, BN, BK> b{"b"};
  clear(acc);
  for (auto k : steps_along(K, BK, (BM + BN) * BK * 2)) {
    copy(A(row, k * BK), a);
    copy(B(column, k * BK), b);
    gemm(a, b, acc, transpose_b);
  }
}

TILE_KERNEL(gemm_batched, Tensor<bfloat16, batch, M, K> A, Tensor<bfloat16, batch, N, K> B,
            Tensor<bfloat16, batch, M, N> C) {
  const auto rows_each = ceildiv(M, BM) * BM;
  offer_tiles();
  for_each_tile(batch * rows_each, N, [&](Index stacked_row, Index column) {
    const auto b = stacked_row / rows_each;
    const auto row = stacked_row % rows_each;
    Fragment<float, BM, BN> acc{"acc"};
    multiply_tile(A(b, All, All), B(b, All, All), row, column, acc);
    copy(acc, C(b, Slice(row, BM), Slice(column, BN)));
  });
}

// C = gelu(A * B^T + bias), with GELU's tanh form.
TILE_KERNEL(gemm_bias_gelu, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, N> bias,
            Tensor<bfloat16, M, N> C) {
  offer_tiles();
  for_each_tile(M, N, [&](Index row, Index column) {
    Fragment<float, BM, BN> acc{"acc"};
    multiply_tile(A, B, row, column, acc);
    for (auto [i, j] : Parallel(BM, BN)) {
      const auto x = acc(i, j) + bias(column + j);
      C(row + i, column + j) = 0.5f * x * (1 + fast_tanh(x * (0.7978845608f + 0.0356774081f * x * x)));
    }
  });
}

// C = A * B^T + residual.
TILE_KERNEL(gemm_residual, Tensor<bfloat16, M, K> A, Tensor<bfloat16, N, K> B, Tensor<bfloat16, M, N> residual,
            Tensor<bfloat16, M, N> C) {
  offer_tiles();
  for_each_tile(M, N, [&](Index row, Index column) {
    Fragment<float, BM, BN> acc{"acc"};
    multiply_tile(A, B, row, column, acc);
    for (auto [i, j] : Parallel(BM, BN)) C(row + i, column + j) = acc(i, j) + residual(row + i, column + j);
  });
}

// Y = silu(X * Gate^T) * (X * Up^T). Each product has half of a tile's BN columns.
TILE_KERNEL(swiglu, Tensor<bfloat16, M, K> X, Tensor<bfloat16, N, K> Gate, Tensor<bfloat16, N, K> Up,
            Tensor<bfloat16, M, N> Y) {
  const auto gated_tile = [&](Index row, Index column) {
    Shared<bfloat16, BM, BK> x{"x"};
    Shared<bfloat16, BN / 2, BK> gate_weights{"gate_weights"};
    Shared<bfloat16, BN / 2, BK> up_weights{"up_weights"};
    Fragment<float, BM, BN / 2> gate{"gate"};
    Fragment<float, BM, BN / 2> up{"up"};

    clear(gate);
    clear(up);
    for (auto k : steps_along(K, BK, (BM + BN) * BK * 2)) {
      copy(X(row, k * BK), x);
      copy(Gate(column, k * BK), gate_weights);
      copy(Up(column, k * BK), up_weights);
      gemm(x, gate_weights, gate, transpose_b);
      gemm(x, up_weights, up, transpose_b);
    }
    for (auto [i, j] : Parallel(BM, BN / 2))
      Y(row + i, column + j) = gate(i, j) * up(i, j) * fast_reciprocal(1 + fast_exp2(-1.44269504f * gate(i, j)));
  };
  offer_tiles();
  for_each_tile(M, N, gated_tile, BN / 2);
}
