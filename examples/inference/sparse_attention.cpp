// Block-sparse attention: each block of BM queries sees only the blocks of BN keys that a mask lets through.
#include <tile/kernels/attention.hpp>
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"kv_heads"> kv_heads;
constexpr Const<"dim"> dim;
constexpr Const<"causal", bool> causal{false};
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{128};

using Queries = Tensor<bfloat16, batch, seq, heads, dim>;
using Keys = Tensor<bfloat16, batch, seq, kv_heads, dim>;

// A query that sees no key gives zeros.
TILE_KERNEL(sparse_attention, Queries Q, Keys K, Keys V,
            Tensor<bool, batch, heads, ceildiv(seq, BM), ceildiv(seq, BN)> Mask, Queries O) {
  const auto wanted = [&](const kernels::BlockIndex& at) { return Mask(at.batch, at.head, at.queries, at.keys); };
  kernels::attention(Q, K, V, O,
                     {.causal = causal, .filter = {{BM, BN, wanted}}, .tiles = {{.queries = BM, .keys = BN}}});
}
