// The largest few of each row, and whole rows in order, with the places that they came from.
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"kept"> kept{50};
constexpr Const<"warps"> warps{16};
constexpr Const<"top_warps"> top_warps{32};

TILE_KERNEL(top_k_rows, Tensor<float, M, N> X, Output<float, M, kept> Values, Output<int64_t, M, kept> Places) {
  for (auto row : Kernel(M, threads(32 * top_warps))) reduce_topk<0>(X(row, All), Values(row, All), Places(row, All));
}

TILE_KERNEL(sort_rows, Tensor<float, M, N> X, Output<float, M, N> Values, Output<int64_t, M, N> Places) {
  for (auto row : Kernel(M, threads(32 * warps))) sort<0>(X(row, All), Values(row, All), Places(row, All));
}
