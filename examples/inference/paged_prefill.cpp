// Causal attention for the last `seq` tokens of each sequence, whose keys and values are already in a paged cache. Key
// t of sequence b is row t % page of page table(b, t / page).
#include <tile/kernels/attention.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Dyn<"pages"> pages;
constexpr Dyn<"pages_each"> pages_each;
constexpr Const<"page"> page;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Cache = Tensor<bfloat16, pages, page, kv_heads, dim>;

// Whole pages are read, and rows past a sequence's end get a weight of zero. So V must be finite there, as it is in a
// cache that starts as zeros.
TILE_KERNEL(paged_prefill, Queries Q, Cache K, Cache V, Tensor<int32_t, batch, pages_each> table,
            Tensor<int32_t, batch> lengths, Queries O) {
  kernels::paged_attention(Q, K, V, table, lengths, O,
                           {.causal = true, .finite_padding = true, .tiles = {{.queries = BM, .keys = BN}}});
}
