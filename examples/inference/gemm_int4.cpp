// Y = X * W^T for 4-bit weights. They are widened in registers and are the left operand, so that the tokens take the
// tensor cores' side that has any width.
#include "int4_packing.hpp"
using namespace tile;

constexpr Dyn<"M"> M;
constexpr Const<"N"> N;
constexpr Const<"groups"> groups;
constexpr Const<"tokens"> tokens{16};
constexpr Const<"rows"> rows{128};
constexpr Const<"warps"> warps{4};
constexpr Const<"splits"> splits{1};
constexpr Const<"depth"> depth{4};  // at most
constexpr Const<"blocks_per_sm"> blocks_per_sm{2};
constexpr Const<"sharing"> sharing{1};  // blocks that share their tokens' copies

// As many stages as fit beside the other blocks' sums and the results.
constexpr auto room = 227 * 1024 / blocks_per_sm - 2048 - rows * tokens * (4 * (splits - 1) + 2);
constexpr auto stage_bytes = rows * (int4::group_size / 2 + 2) + tokens * int4::group_size * 2;

void offer_tiles() {
  std::vector<std::vector<Keyword>> all;
  const auto offer = [&](int width, int height, int team, std::initializer_list<int> parts, int blocks) {
    for (const int count : parts)
      all.push_back({tokens = width, rows = height, warps = team, splits = count, blocks_per_sm = blocks});
  };
  offer(8, 64, 4, {1, 2, 4}, 4);
  offer(8, 64, 4, {8}, 5);
  all.push_back({tokens = 8, rows = 128, warps = 8, splits = 2, depth = 8});
  offer(16, 64, 4, {1, 2, 4}, 4);
  offer(16, 128, 8, {2}, 2);
  offer(32, 64, 4, {2, 4}, 3);
  offer(32, 64, 4, {2}, 4);
  offer(32, 128, 8, {1}, 2);
  offer(64, 64, 4, {2}, 2);
  offer(64, 128, 8, {1}, 2);
  offer(128, 128, 8, {1, 2}, 1);
  offer(128, 192, 12, {1}, 1);
  offer(128, 256, 8, {1}, 1);
  offer(256, 128, 8, {1}, 1);
  annotate_candidates(all);
}

TILE_KERNEL(gemm_int4, Tensor<bfloat16, M, groups * int4::group_size> X,
            Tensor<uint32_t, groups, N, int4::group_words> W, Tensor<bfloat16, groups, N> Scales,
            Tensor<bfloat16, M, N> Y) {
  offer_tiles();
  for (auto [bx, by] :
       Kernel(ceildiv(N, rows), ceildiv(M, tokens), threads(32 * warps), cluster(sharing), dependent_launch)) {
    Shared<uint32_t, rows, int4::group_words> words{"words"};
    Shared<bfloat16, 1, rows> scales{"scales"};
    Shared<bfloat16, tokens, int4::group_size> x{"x"};
    Fragment<bfloat16, rows, int4::group_size> w{"w"};
    Fragment<float, rows, tokens> acc{"acc"};
    const auto steps = [&](Index i, Index k) {
      return cast<int32_t>(words(i, int4::word_of(k)) >> cast<uint32_t>(int4::shift_of(k)) & 15U) - 8;
    };
    // With few tokens there are fewer sums to scale than weights.
    const auto scale_sums = [&] {
      Fragment<float, rows, tokens> part{"part"};
      for (auto [i, k] : Parallel(rows, int4::group_size)) w(i, k) = steps(i, k);
      gemm(w, x, part, transpose_b, clear_accum);
      for (auto [i, j] : Parallel(rows, tokens)) acc(i, j) += part(i, j) * scales(0, i);
    };
    const auto scale_weights = [&] {
      for (auto [i, k] : Parallel(rows, int4::group_size)) w(i, k) = steps(i, k) * scales(0, i);
      gemm(w, x, acc, transpose_b);
    };

    annotate_min_blocks_per_sm(blocks_per_sm);
    clear(acc);
    for (auto group : Pipelined(groups, stages(clamp(room / stage_bytes, 1, depth)), split_reduction(splits))) {
      copy(W(group, Slice(bx * rows, rows), All), words, evict_first);
      copy(Scales(group, bx * rows), scales);
      copy(X(by * tokens, group * int4::group_size), x);
      If(tokens <= 16, scale_sums, scale_weights);
    }
    for (auto [i, j] : Parallel(rows, tokens)) Y(by * tokens + j, bx * rows + i) = acc(i, j);
  }
}
