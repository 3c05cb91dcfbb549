// C = A * B^T in float on the tensor cores, about as exactly as without them.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};
constexpr Const<"BK"> BK{32};
constexpr Const<"depth"> depth{4};
constexpr Const<"blocks_per_sm"> blocks_per_sm{1};

TILE_KERNEL(gemm_tf32x3, Tensor<float, M, K> A, Tensor<float, N, K> B, Tensor<float, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, BN), ceildiv(M, BM), threads(2 * BM))) {
    Shared<float, BM, BK> a{"a"};
    Shared<float, BN, BK> b{"b"};
    Fragment<float, BM, BN> acc{"acc"};

    annotate_min_blocks_per_sm(blocks_per_sm);
    use_swizzle(8);
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, BK), stages(depth))) {
      copy(A(by * BM, k * BK), a);
      copy(B(bx * BN, k * BK), b);
      gemm(a, b, acc, transpose_b, tf32x3);
    }
    copy(acc, C(by * BM, bx * BN));
  }
}
