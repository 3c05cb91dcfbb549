// A mixture of experts' products, with no help from the host. Expert e has the slots from starts(e) up to
// starts(e + 1), which may be none, and Y(slot) = X(token_of(slot)) * W(e)^T.
#include <tile/lang.hpp>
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

constexpr auto columns = ceildiv(N, BN);
constexpr auto most_tiles = slots / BM + experts;

TILE_KERNEL(grouped_gemm, Tensor<bfloat16, tokens, K> X, Tensor<int32_t, slots> token_of,
            Tensor<int32_t, experts + 1> starts, Tensor<bfloat16, experts, N, K> W, Tensor<bfloat16, slots, N> Y,
            Workspace<int32_t, most_tiles + 1, 5> Tiles) {
  annotate_safe_value(token_of, -1);  // rows past an expert's last are zeros, which cost the least power

  // Each tile of BM slots finds its expert, its first slot, how many slots it has, and its panel: the tiles of that
  // expert which run together and share its weights in L2. The last row counts the tiles.
  for (auto block : Kernel(ceildiv(most_tiles, 128), dependent_launch)) {
    for (auto i : Parallel(128)) {
      const auto tile = block * 128 + i;
      Var<int64_t> left = tile;
      for (auto expert : Serial(experts)) {
        const Index count = starts(expert + 1) - starts(expert);
        If(left >= 0 && left * BM < count, [&] {
          Tiles(tile, 0) = expert;
          Tiles(tile, 1) = starts(expert) + left * BM;
          Tiles(tile, 2) = min(count - left * BM, BM);
          Tiles(tile, 3) = tile - left % panel;
          Tiles(tile, 4) = min(ceildiv(count, BM) - left / panel * panel, panel);
        });
        left -= ceildiv(count, BM);
      }
      If(tile == 0, [&] { Tiles(most_tiles, 0) = -left; });
    }
  }

  for (auto block : Kernel(sm_count(), threads(256))) {
    for (auto [turn, step] : Persistent(Tiles(most_tiles, 0), columns, group(columns))) {
      const Index panel_start = Tiles(turn, 3);
      const Index panel_size = max(Tiles(turn, 4), 1);
      const auto within = (turn - panel_start) * columns + step;
      const auto tile = panel_start + within % panel_size;
      const auto column = within / panel_size;
      Shared<bfloat16, BM, BK> x{"x"};
      Shared<bfloat16, BN, BK> w{"w"};
      Fragment<float, BM, BN> acc{"acc"};
      const Index count = Tiles(tile, 2);

      const Index expert = Tiles(tile, 0);
      const Index first = Tiles(tile, 1);
      clear(acc);
      for (auto k : Pipelined(ceildiv(K, BK), stages(depth))) {
        copy(X(Gather(window<0>(token_of, first, count)(Slice(0, BM))), Slice(k * BK, BK)), x);
        copy(W(expert, Slice(column * BN, BN), Slice(k * BK, BK)), w);
        gemm(x, w, acc, transpose_b);
      }
      copy(acc, window<0>(Y, first, count)(0, column * BN));
    }
  }
}
