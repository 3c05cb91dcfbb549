// First drafts of products that bench/drafts.cpp lacks. None is ever rewritten to suit the compiler.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;

TILE_KERNEL(d_sgemm_nt, Tensor<float, M, K> A, Tensor<float, N, K> B, Tensor<float, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, 128), ceildiv(M, 128), threads(256))) {
    Shared<float, 128, 16> a, b;
    Fragment<float, 128, 128> acc;
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, 16), stages(3))) {
      copy(A(by * 128, k * 16), a);
      copy(B(bx * 128, k * 16), b);
      gemm(a, b, acc, transpose_b);
    }
    copy(acc, C(by * 128, bx * 128));
  }
}
