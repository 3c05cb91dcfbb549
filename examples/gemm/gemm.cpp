// C = A * B with either operand transposed, for any shape: gemm_nt has B as [N, K].
#include "tiling.hpp"
using namespace tiling;

template <bool a_transposed, bool b_transposed>
void product(std::conditional_t<a_transposed, Tensor<bfloat16, K, M>, Tensor<bfloat16, M, K>> A,
             std::conditional_t<b_transposed, Tensor<bfloat16, N, K>, Tensor<bfloat16, K, N>> B,
             Tensor<bfloat16, M, N> C) {
  offer_tiles();
  for_each_tile(M, N, [&](Index row, Index column) {
    std::conditional_t<a_transposed, Shared<bfloat16, BK, BM>, Shared<bfloat16, BM, BK>> a{"a"};
    std::conditional_t<b_transposed, Shared<bfloat16, BN, BK>, Shared<bfloat16, BK, BN>> b{"b"};
    Fragment<float, BM, BN> acc{"acc"};

    clear(acc);
    for (auto k : steps_along(K, BK, (BM + BN) * BK * 2)) {
      a_transposed ? copy(A(k * BK, row), a) : copy(A(row, k * BK), a);
      b_transposed ? copy(B(column, k * BK), b) : copy(B(k * BK, column), b);
      if constexpr (a_transposed && b_transposed) gemm(a, b, acc, transpose_a, transpose_b);
      if constexpr (a_transposed && !b_transposed) gemm(a, b, acc, transpose_a);
      if constexpr (!a_transposed && b_transposed) gemm(a, b, acc, transpose_b);
      if constexpr (!a_transposed && !b_transposed) gemm(a, b, acc);
    }
    copy(acc, C(row, column));
  });
}

TILE_REGISTER(prim_func("gemm_nt", product<false, true>, {"A", "B", "C"}));
TILE_REGISTER(prim_func("gemm_nn", product<false, false>, {"A", "B", "C"}));
TILE_REGISTER(prim_func("gemm_tn", product<true, false>, {"A", "B", "C"}));
TILE_REGISTER(prim_func("gemm_tt", product<true, true>, {"A", "B", "C"}));
