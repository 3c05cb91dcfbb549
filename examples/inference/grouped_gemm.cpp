// A mixture of experts' products, with no help from the host. Expert e has the slots from starts(e) up to
// starts(e + 1), which may be none, and Y(slot) = X(token_of(slot)) * W(e)^T.
#include <tile/kernels/experts.hpp>
using namespace tile;

constexpr Dyn<"tokens"> tokens;
constexpr Dyn<"slots"> slots;
constexpr Const<"experts"> experts;
constexpr Const<"N"> N;
constexpr Const<"K"> K;
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{256};
constexpr Const<"BK"> BK{64};
constexpr Const<"depth"> depth{4};
constexpr Const<"panel"> panel{18};

TILE_KERNEL(grouped_gemm, Tensor<bfloat16, tokens, K> X, Tensor<int32_t, slots> token_of,
            Tensor<int32_t, experts + 1> starts, Tensor<bfloat16, experts, N, K> W, Tensor<bfloat16, slots, N> Y,
            kernels::GroupTable<slots, experts, BM> Tiles) {
  annotate_safe_value(token_of, -1);  // rows past an expert's last are zeros, which cost the least power
  kernels::grouped_linear(kernels::gathered(X, token_of), W, starts, Y, Tiles,
                          {{.rows = BM, .columns = BN, .step = BK, .most_stages = depth, .panel = panel}});
}
