// Attention for one new token of each sequence, over a paged cache. Blocks share each sequence's keys out, and a second
// launch combines their results. Key t of sequence b is row t % page of page table(b, t / page).
#include <tile/kernels/attention.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"pages"> pages;
constexpr Const<"page"> page;
constexpr Const<"pages_each"> pages_each;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"splits"> splits{4};
constexpr Const<"BN"> BN{32};
constexpr Const<"depth"> depth{3};
constexpr Const<"warps"> warps{1};

using Table = Tensor<int32_t, batch, pages_each>;
using Parts = Workspace<float, batch, heads, splits, dim>;
using LogSums = Workspace<float, batch, heads, splits>;
using Cache = Tensor<bfloat16, pages, page, kv_heads, dim>;

TILE_KERNEL(paged_decode, Tensor<bfloat16, batch, heads, dim> Q, Cache K, Cache V, Table table,
            Tensor<int32_t, batch> lengths, Tensor<bfloat16, batch, heads, dim> O, Parts parts, LogSums log_sums) {
  kernels::decode_attention(Q, K, V, table, lengths, O, parts, log_sums,
                            {.tiles = kernels::choose_decode_tiles(splits, BN, depth, warps)});
}
