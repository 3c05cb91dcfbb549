// A whole mixture-of-experts layer, with no help from the host. Each token x chooses the `top` experts with the largest
// logits x Router^T, and gets the sum of their results, weighted by the softmax of those logits. Expert e gives
//
//   (silu(x Gate(e)^T) * (x Up(e)^T)) Down(e)^T
#include <tile/lang.hpp>
using namespace tile;

constexpr Dyn<"tokens"> tokens;
constexpr Const<"experts"> experts;
constexpr Const<"width"> width;
constexpr Const<"inner"> inner;
constexpr Const<"top"> top{8};
constexpr Const<"BM"> BM{128};
constexpr Const<"BN"> BN{256};
constexpr Const<"BK"> BK{64};
constexpr Const<"depth"> depth{4};

constexpr int routed = 64;  // tokens that one block routes

// Each expert's tokens fill tiles of BM rows, of which the last may be partly empty.
constexpr auto most_tiles = tokens * top / BM + experts;

/// Each token joins the members of its experts, and notes which they are and its place among them.
void route(const auto& X, const auto& Router, const auto& Counts, const auto& Members, const auto& Choices,
           const auto& Weights) {
  for (auto block : Kernel(1, dependent_launch)) clear(Counts);

  for (auto block : Kernel(ceildiv(tokens, routed), dependent_launch)) {
    Shared<bfloat16, routed, BK> x{"x"};
    Shared<bfloat16, experts, BK> router{"router"};
    Shared<int32_t, routed, top> chosen{"chosen"};
    Shared<float, routed, top> logit{"logit"};
    Fragment<float, routed, experts> logits{"logits"};
    Fragment<float, routed> peak{"peak"};
    Fragment<int32_t, routed> best{"best"};
    clear(logits);
    for (auto k : Pipelined(ceildiv(width, BK), stages(depth))) {
      copy(X(block * routed, k * BK), x);
      copy(Router(0, k * BK), router);
      gemm(x, router, logits, transpose_b);
    }
    for (auto choice : Serial(top)) {
      reduce_max<1>(logits, peak);
      reduce_argmax<1>(logits, best);
      copy(peak, logit(All, choice));
      copy(best, chosen(All, choice));
      for (auto [i, e] : Parallel(routed, experts)) logits(i, e) = select(e == best(i), -infinity<float>, logits(i, e));
    }
    for (auto [i, choice] : Parallel(min(routed, tokens - block * routed), top)) {
      const auto token = block * routed + i;
      const auto place = atomic_add(Counts(chosen(i, choice)), 1);
      Members(chosen(i, choice), place) = token;
      Choices(token, choice, 0) = chosen(i, choice);
      Choices(token, choice, 1) = place;
      Var<float> total = 0;
      for (auto other : Unroll(top)) total += exp(logit(i, other) - logit(i, 0));
      Weights(token, choice) = exp(logit(i, choice) - logit(i, 0)) / total;
    }
  }
}

TILE_KERNEL(moe_layer, Tensor<bfloat16, tokens, width> X, Tensor<bfloat16, experts, width> Router,
            Tensor<bfloat16, experts, inner, width> Gate, Tensor<bfloat16, experts, inner, width> Up,
            Tensor<bfloat16, experts, width, inner> Down, Tensor<bfloat16, tokens, width> Y,
            Workspace<int32_t, experts> Counts, Workspace<int32_t, experts, tokens> Members,
            Workspace<int32_t, tokens, top, 2> Choices, Workspace<float, tokens, top> Weights,
            Workspace<int32_t, experts + 1> FirstTiles, Workspace<int32_t, most_tiles> Owners,
            Workspace<bfloat16, most_tiles, BM, inner> Hidden, Workspace<bfloat16, most_tiles, BM, width> Results) {
  require(top <= experts);
  route(X, Router, Counts, Members, Choices, Weights);

  // The experts' tiles are numbered through.
  for (auto block : Kernel(1, dependent_launch)) {
    Fragment<int32_t, experts> tiles{"tiles"};
    Fragment<int32_t, experts> ends{"ends"};
    for (auto e : Parallel(experts)) tiles(e) = ceildiv(Counts(e), BM);
    cumsum<0>(tiles, ends);
    FirstTiles(0) = 0;
    for (auto e : Parallel(experts)) {
      FirstTiles(e + 1) = ends(e);
      for (auto tile : Serial(ends(e) - tiles(e), ends(e))) Owners(tile) = e;
    }
  }

  // The two products have half of a tile's BN columns each.
  for (auto block : Kernel(sm_count(), threads(2 * BM), dependent_launch)) {
    constexpr auto columns = ceildiv(inner, BN / 2);
    for (auto [tile, column] : Persistent(FirstTiles(experts), columns, group(columns))) {
      Shared<bfloat16, BM, BK> x{"x"};
      Shared<bfloat16, BN / 2, BK> gate_weights{"gate_weights"};
      Shared<bfloat16, BN / 2, BK> up_weights{"up_weights"};
      Fragment<float, BM, BN / 2> gate{"gate"};
      Fragment<float, BM, BN / 2> up{"up"};
      const Index expert = Owners(tile);
      const auto members = window<0>(Members(expert, All), 0, Counts(expert));
      const auto rows = Slice((tile - FirstTiles(expert)) * BM, BM);
      const auto first = column * (BN / 2);

      clear(gate);
      clear(up);
      for (auto k : Pipelined(ceildiv(width, BK), stages(depth))) {
        copy(X(Gather(members(rows)), Slice(k * BK, BK)), x);
        copy(Gate(expert, Slice(first, BN / 2), Slice(k * BK, BK)), gate_weights);
        copy(Up(expert, Slice(first, BN / 2), Slice(k * BK, BK)), up_weights);
        gemm(x, gate_weights, gate, transpose_b);
        gemm(x, up_weights, up, transpose_b);
      }
      for (auto [i, j] : Parallel(BM, BN / 2))
        Hidden(tile, i, first + j) = gate(i, j) * up(i, j) * fast_reciprocal(1 + fast_exp(-gate(i, j)));
    }
  }

  for (auto block : Kernel(sm_count(), threads(2 * BM), dependent_launch)) {
    constexpr auto columns = ceildiv(width, BN);
    for (auto [tile, column] : Persistent(FirstTiles(experts), columns, group(columns))) {
      Shared<bfloat16, BM, BK> hidden{"hidden"};
      Shared<bfloat16, BN, BK> down_weights{"down_weights"};
      Fragment<float, BM, BN> result{"result"};
      const Index expert = Owners(tile);
      clear(result);
      for (auto k : Pipelined(ceildiv(inner, BK), stages(depth))) {
        copy(Hidden(tile, All, Slice(k * BK, BK)), hidden);
        copy(Down(expert, Slice(column * BN, BN), Slice(k * BK, BK)), down_weights);
        gemm(hidden, down_weights, result, transpose_b);
      }
      copy(result, Results(tile, All, Slice(column * BN, BN)));
    }
  }

  // The sum has a fixed order, so the places that the atomics dealt out do not show in it.
  for (auto token : Kernel(tokens, dependent_launch)) {
    Fragment<float, width> sum{"sum"};
    clear(sum);
    for (auto choice : Unroll(top)) {
      const Index place = Choices(token, choice, 1);
      const Index tile = FirstTiles(Choices(token, choice, 0)) + place / BM;
      const auto weight = Weights(token, choice);
      for (auto j : Parallel(width)) sum(j) += weight * Results(tile, place % BM, j);
    }
    copy(sum, Y(token, All));
  }
}
