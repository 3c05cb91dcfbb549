// C = A * W^T with weights that pack_weights() has packed ahead. Only the type of W differs from an ordinary GEMM.
#include <tile/lang.hpp>
using namespace tile;

namespace {

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"BM"> BM{256};
constexpr Const<"BN"> BN{256};
constexpr Const<"BK"> BK{64};

template <class T, class Sum, class Result>
void product(Tensor<T, M, K> A, PackedTensor<T, N, K> W, Tensor<Result, M, N> C) {
  for (auto [bx, by] : Kernel(ceildiv(N, BN), ceildiv(M, BM))) {
    Shared<T, BM, BK> a{"a"};
    Shared<T, BN, BK> w{"w"};
    Fragment<Sum, BM, BN> acc{"acc"};
    clear(acc);
    for (auto k : Pipelined(ceildiv(K, BK))) {
      copy(A(by * BM, k * BK), a);
      copy(W(bx * BN, k * BK), w);
      gemm(a, w, acc, transpose_b);
    }
    copy(acc, C(by * BM, bx * BN));
  }
}

}  // namespace

TILE_REGISTER(prim_func("packed_bfloat16", product<bfloat16, float, bfloat16>, {"A", "W", "C"}));
TILE_REGISTER(prim_func("packed_int8", product<int8_t, int32_t, int32_t>, {"A", "W", "C"}));
