// The library's attention with a score or a mask of the user's, and no constants given. gpu/flex.py times these.
#include <tile/kernels/attention.hpp>
using namespace tile;
using kernels::Score;
using kernels::ScoreIndex;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"seq"> seq;
constexpr Const<"heads"> heads;
constexpr Const<"dim"> dim;

using Sequences = Tensor<bfloat16, batch, seq, heads, dim>;
using Documents = Tensor<int32_t, batch, seq>;
using Lists = kernels::BlockListTensor<batch, 1, seq>;

TILE_KERNEL(soft_capped, Sequences Q, Sequences K, Sequences V, Sequences O) {
  const auto cap = [](const Score& score, const ScoreIndex&) { return 50 * tanh(score / 50); };
  kernels::attention(Q, K, V, O, {.causal = true, .score = cap});
}

TILE_KERNEL(soft_capped_fast, Sequences Q, Sequences K, Sequences V, Sequences O) {
  const auto cap = [](const Score& score, const ScoreIndex&) { return 50 * fast_tanh(score / 50); };
  kernels::attention(Q, K, V, O, {.causal = true, .score = cap});
}

TILE_KERNEL(alibi, Sequences Q, Sequences K, Sequences V, Sequences O) {
  const auto bias = [](const Score& score, const ScoreIndex& at) {
    return score - exp2(-8.0F * (at.head + 1) / heads) * at.distance;
  };
  kernels::attention(Q, K, V, O, {.causal = true, .score = bias});
}

namespace {

kernels::AttentionOptions within(const Documents& ids, const Lists& lists) {
  const auto same_document = [ids](const ScoreIndex& at) { return ids(at.batch, at.query) == ids(at.batch, at.key); };
  return {.causal = true, .mask = same_document, .blocks = lists};
}

}  // namespace

TILE_KERNEL(list_documents, Documents Ids, Lists lists) { kernels::find_blocks(lists, seq, seq, within(Ids, lists)); }

TILE_KERNEL(documents, Sequences Q, Sequences K, Sequences V, Sequences O, Documents Ids, Lists lists) {
  kernels::attention(Q, K, V, O, within(Ids, lists));
}
