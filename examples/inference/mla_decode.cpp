// Multi-head latent attention for one new token of each sequence: all heads share one latent vector per token, which is
// both key and value. Token t of sequence b is row t % page of page table(b, t / page).
#include "online_softmax.hpp"
using namespace tile;

constexpr Dyn<"batch"> batch;
constexpr Dyn<"pages"> pages;
constexpr Const<"page"> page;
constexpr Const<"pages_each"> pages_each;
constexpr Const<"heads"> heads;
constexpr Const<"dim"> dim;
constexpr Const<"rope"> rope;
constexpr Const<"splits"> splits{4};  // blocks that share a sequence's pages out

TILE_KERNEL(mla_decode, Tensor<bfloat16, batch, heads, dim> Q, Tensor<bfloat16, batch, heads, rope> QRope,
            Tensor<bfloat16, pages, page, dim + rope> Latents, Tensor<int32_t, batch, pages_each> table,
            Tensor<int32_t, batch> lengths, Scalar<float> softmax_scale, Tensor<bfloat16, batch, heads, dim> O,
            Workspace<float, batch, heads, splits, dim> Parts, Workspace<float, batch, heads, splits> LogSums) {
  const auto scale = 1.44269504f * softmax_scale;
  annotate_candidates(splits, {1, 2, 4, 8, 16, 32});
  annotate_typical_value(lengths, pages_each * page);
  for (auto [block, split, b] : Kernel(ceildiv(heads, 64), splits, batch, threads(256))) {
    Shared<bfloat16, 64, dim> q{"q"};
    Shared<bfloat16, 64, rope> q_rope{"q_rope"};
    Shared<bfloat16, page, dim> latent{"latent"};
    Shared<bfloat16, page, rope> k_rope{"k_rope"};
    Shared<bfloat16, 64, page> weight{"weight"};
    Fragment<float, 64, dim> out{"out"};
    const online::Softmax<64, page> softmax{scale};
    const Index length = lengths(b);
    const auto each = ceildiv(ceildiv(length, page), splits);

    copy(Q(b, Slice(block * 64, 64), All), q);
    copy(QRope(b, Slice(block * 64, 64), All), q_rope);
    softmax.start();
    clear(out);
    for (auto step : Pipelined(split * each, min((split + 1) * each, ceildiv(length, page)), stages(2))) {
      const auto filled = window<1>(Latents, 0, length - step * page);
      const Index place = table(b, step);
      copy(filled(place, Slice(0, page), Slice(0, dim)), latent);
      copy(filled(place, Slice(0, page), Slice(dim, rope)), k_rope);
      gemm(q, latent, softmax.score, transpose_b, clear_accum);
      gemm(q_rope, k_rope, softmax.score, transpose_b);
      softmax.weigh([&](Index, Index j) { return step * page + j < length; });
      copy(softmax.score, weight);
      for (auto [i, j] : Parallel(64, dim)) out(i, j) *= softmax.decay(i);
      gemm(weight, latent, out);
    }
    for (auto i : Parallel(64)) LogSums(b, block * 64 + i, split) = softmax.peak(i) * scale + fast_log2(softmax.sum(i));
    for (auto [i, j] : Parallel(64, dim))
      Parts(b, block * 64 + i, split, j) = out(i, j) * fast_reciprocal(softmax.sum(i));
  }

  for (auto [h, b] : Kernel(heads, batch, threads(64), dependent_launch)) {
    Fragment<float, splits> share{"share"};
    const auto peak = reduce_max(LogSums(b, h, All));
    for (auto split : Parallel(splits)) share(split) = fast_exp2(LogSums(b, h, split) - peak);
    const auto total = reduce_sum(share);
    for (auto j : Parallel(dim)) {
      Var<float> sum = 0;
      for (auto split : Unroll(splits)) sum += share(split) * Parts(b, h, split, j);
      O(b, h, j) = sum / total;
    }
  }
}
