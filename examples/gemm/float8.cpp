// C = A * B^T in 8-bit floats, with one scale for each tensor or for each block of it.
#include "tiling.hpp"
using namespace tiling;

constexpr int step = 128;
constexpr Const<"fast", bool> fast{false};  // leaves all the summing to the tensor cores' 14 bits

TILE_KERNEL(gemm_fp8, Tensor<float8_e4m3, M, K> A, Tensor<float8_e4m3, N, K> B, Tensor<float, 1> a_scale,
            Tensor<float, 1> b_scale, Tensor<bfloat16, M, N> C) {
  offered_tiles(step).for_each(ceildiv(M, BM), ceildiv(N, BN), [&](Index down, Index across) {
    const Index row = down * BM;
    const Index column = across * BN;
    Shared<float8_e4m3, BM, step> a{"a"};
    Shared<float8_e4m3, BN, step> b{"b"};
    Fragment<float, BM, BN> acc{"acc"};

    const auto scale = a_scale(0) * b_scale(0);
    clear(acc);
    for (auto k : tiles(step).steps(ceildiv(K, step), (BM + BN) * step)) {
      copy(A(row, k * step), a);
      copy(B(column, k * step), b);
      If(
          fast, [&] { gemm(a, b, acc, transpose_b, fast_accum); }, [&] { gemm(a, b, acc, transpose_b); });
    }
    for (auto [i, j] : Parallel(BM, BN)) C(row + i, column + j) = acc(i, j) * scale;
  });
}

// A has a scale for each 1 x 128 elements, and B for each 128 x 128.
TILE_KERNEL(gemm_fp8_blocks, Tensor<float8_e4m3, M, K> A, Tensor<float8_e4m3, N, K> B,
            Tensor<float, M, ceildiv(K, step)> a_scales, Tensor<float, ceildiv(N, step), ceildiv(K, step)> b_scales,
            Tensor<bfloat16, M, N> C) {
  tiles(step).for_each(ceildiv(M, BM), ceildiv(N, step), [&](Index down, Index across) {
    const Index row = down * BM;
    const Index column = across * step;
    Shared<float8_e4m3, BM, step> a{"a"};
    Shared<float8_e4m3, step, step> b{"b"};
    Fragment<float, BM, step> part{"part"};
    Fragment<float, BM, step> acc{"acc"};
    Fragment<float, BM> scale{"scale"};

    clear(acc);
    for (auto k : Pipelined(ceildiv(K, step), stages(min(depth, 4)))) {
      copy(A(row, k * step), a);
      copy(B(column, k * step), b);
      gemm(a, b, part, transpose_b, clear_accum);
      for (auto i : Parallel(BM)) scale(i) = a_scales(row + i, k) * b_scales(column / step, k);
      for (auto [i, j] : Parallel(BM, step)) acc(i, j) += part(i, j) * scale(i);
    }
    copy(acc, C(row, column));
  });
}
