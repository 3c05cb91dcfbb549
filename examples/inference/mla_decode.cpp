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

constexpr int BM = 64;          // heads in a block
constexpr auto side = dim / 2;  // each half of a page is loaded again as soon as it has been used

TILE_KERNEL(mla_decode, Tensor<bfloat16, batch, heads, dim> Q, Tensor<bfloat16, batch, heads, rope> QRope,
            Tensor<bfloat16, pages, page, dim + rope> Latents, Tensor<int32_t, batch, pages_each> table,
            Tensor<int32_t, batch> lengths, Scalar<float> softmax_scale, Tensor<bfloat16, batch, heads, dim> O,
            Workspace<float, batch, heads, splits, dim> Parts, Workspace<float, batch, heads, splits> LogSums) {
  const auto scale = 1.44269504f * softmax_scale;
  require(dim % 2 == 0);
  annotate_candidates(splits, {1, 2, 4, 8, 16, 32});
  annotate_typical_value(lengths, pages_each * page);
  for (auto [block, split, b] : Kernel(ceildiv(heads, BM), splits, batch, threads(256), dependent_launch)) {
    Shared<bfloat16, BM, rope> q_rope{"q_rope"};
    Shared<bfloat16, BM, side> q_left{"q_left"};
    Shared<bfloat16, BM, side> q_right{"q_right"};
    Shared<bfloat16, page, rope> k_rope{"k_rope"};
    Shared<bfloat16, page, side> left{"left"};
    Shared<bfloat16, page, side> right{"right"};
    Shared<bfloat16, BM, page> weight{"weight"};
    Shared<float, BM> decay{"decay"};
    Shared<float, BM> share{"share"};
    Fragment<float, BM, side> out_left{"out_left"};
    Fragment<float, BM, side> out_right{"out_right"};
    const online::Softmax<BM, page> softmax{scale};
    const Index length = lengths(b);
    const auto each = ceildiv(ceildiv(length, page), splits);
    const auto first = block * BM;

    // The output fills the registers of two warpgroups. A third finds the next page's weights while they add this one.
    annotate_ws_schedule({
        .warps = 16,
        .roles = {{"output", 0, 8, 160}, {"scores", 8, 12, 168}, {"loader", 12, 16, 24}},
        .pipelines = {{"q", 1, {q_rope, q_left, q_right}},
                      {"rope", 2, {k_rope}},
                      {"left", 2, {left}},
                      {"right", 2, {right}},
                      {"decay", 1, {decay}},
                      {"weight", 1, {weight}},
                      {"share", 1, {share}}},
        .scopes =
            {{ws_root,
              {{"loader", {ws_acquire("q"), "load q_rope", "load q_left", "load q_right", ws_commit("q"), "pages"}},
               {"scores",
                {"start", ws_wait("q"), "pages", ws_release("q"), ws_acquire("share"), "finish", ws_commit("share")}},
               {"output", {"clear", "pages", ws_wait("share"), "store", ws_release("share")}}}},
             {"pages",
              {{"loader",
                {ws_acquire("rope"), "load rope", ws_commit("rope"), ws_acquire("left"), "load left", ws_commit("left"),
                 ws_acquire("right"), "load right", ws_commit("right")}},
               {"scores",
                {ws_wait("rope"), "score rope", ws_wait("left"), "score left", ws_wait("right"), "score right",
                 ws_release("rope"), ws_release("left"), ws_release("right"), "find decay", ws_acquire("decay"),
                 "pass decay", ws_commit("decay"), "exponentiate", ws_acquire("weight"), "pass weight",
                 ws_commit("weight"), "add up"}},
               {"output",
                {ws_wait("decay"), "rescale", ws_release("decay"), ws_wait("left"), ws_wait("right"), ws_wait("weight"),
                 "add left", "add right", ws_release("left"), ws_release("right"), ws_release("weight")}}}}},
    });

    copy(QRope(b, Slice(first, BM), All), q_rope, ws_id("load q_rope"));
    copy(Q(b, Slice(first, BM), Slice(0, side)), q_left, ws_id("load q_left"));
    copy(Q(b, Slice(first, BM), Slice(side, side)), q_right, ws_id("load q_right"));
    ws_op("start", [&] { softmax.start(); });
    ws_op("clear", [&] {
      clear(out_left);
      clear(out_right);
    });
    for (auto step : Pipelined(split * each, min((split + 1) * each, ceildiv(length, page)), ws_id("pages"))) {
      // The last page's spare rows may hold anything. As many rows from before the page, which are zeros, stand for
      // them.
      const auto spare = (step + 1) * page - length;
      const auto rows = Slice(-max(spare, 0), page);
      const Index place = table(b, step);
      copy(Latents(place, rows, Slice(dim, rope)), k_rope, ws_id("load rope"));
      copy(Latents(place, rows, Slice(0, side)), left, ws_id("load left"));
      copy(Latents(place, rows, Slice(side, side)), right, ws_id("load right"));

      gemm(q_rope, k_rope, softmax.score, transpose_b, clear_accum, ws_id("score rope"));
      gemm(q_left, left, softmax.score, transpose_b, ws_id("score left"));
      gemm(q_right, right, softmax.score, transpose_b, ws_id("score right"));
      ws_op("find decay", [&] { softmax.find_decay([&](Index, Index j) { return j >= spare; }); });
      copy(softmax.decay, decay, ws_id("pass decay"));
      ws_op("exponentiate", [&] { softmax.exponentiate(); });
      copy(softmax.score, weight, ws_id("pass weight"));
      ws_op("add up", [&] { softmax.add_up(); });

      for (auto [i, j] : Parallel(BM, side, ws_id("rescale"))) {
        out_left(i, j) *= decay(i);
        out_right(i, j) *= decay(i);
      }
      gemm(weight, left, out_left, ws_id("add left"));
      gemm(weight, right, out_right, ws_id("add right"));
    }

    for (auto i : Parallel(BM, ws_id("finish"))) {
      share(i) = fast_reciprocal(softmax.sum(i));
      LogSums(b, first + i, split) = softmax.peak(i) * scale + fast_log2(softmax.sum(i));
    }
    const auto store = [&](const auto& target) {
      for (auto [i, j] : Parallel(BM, side)) target(first + i, j) = out_left(i, j) * share(i);
      for (auto [i, j] : Parallel(BM, side)) target(first + i, side + j) = out_right(i, j) * share(i);
    };
    ws_op("store", [&] {
      If(
          splits == 1, [&] { store(O(b, All, All)); }, [&] { store(Parts(b, All, split, All)); });
    });
  }

  for (auto [h, b] : Kernel(select(splits == 1, 0, heads), batch, threads(64), dependent_launch)) {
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
