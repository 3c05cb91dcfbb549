// A mixture of experts, with no help from the host: choosing experts, sorting tokens by expert, the experts' products,
// and their weighted sum.
//
// Each choice of a token gets a slot. Expert e has the slots from starts(e) up to starts(e + 1), which may be none.
#pragma once

#include "tile/kernels/elementwise.hpp"
#include "tile/kernels/gemm.hpp"

namespace tile::kernels {

/// What the softmax of a router's logits runs over.
enum class RouterSoftmax : uint8_t { OfChosen, OfAll };

/// For logits of [tokens, experts], `chosen` and `weights` of [tokens, top] get the largest, in order, and their
/// softmax.
template <Matrix Logits, TensorOfRank<2> Chosen, TensorOfRank<2> Shares>
void choose_experts(const Logits& logits, const Chosen& chosen, const Shares& weights,
                    RouterSoftmax softmax = RouterSoftmax::OfChosen, SourceLocation where = SourceLocation::here()) {
  constexpr int lines = 4;
  const Index experts = detail::columns_of(logits);
  const Index top = extent_of<1>(chosen);
  require({top <= experts && extent_of<0>(chosen) == detail::rows_of(logits), where},
          "each token must have a row of choices, and no more of them than there are experts");
  detail::require_shape(weights, extent_of<0>(chosen), top, where);
  for (auto block : Kernel(ceildiv(extent_of<0>(chosen), lines), dependent_launch)) {
    const Index first = block * lines;
    const auto all = shared_of<float>("logits", lines, experts);
    const auto best = shared_of<float>("best", lines, top);
    const auto& summed = softmax == RouterSoftmax::OfAll ? all : best;
    const auto terms = fragment_of<float>("terms", lines, extent_of<1>(summed));
    const auto totals = fragment_of<float>("totals", lines);
    for (auto [i, e] : Parallel(lines, experts)) all(i, e) = logits(first + i, e);
    reduce_topk<1>(all, best, chosen(Slice(first, lines), All));
    for (auto [i, e] : Parallel(lines, extent_of<1>(summed))) terms(i, e) = exp(summed(i, e) - best(i, 0));
    reduce_sum<1>(terms, totals);
    for (auto [i, c] : Parallel(lines, top)) weights(first + i, c) = exp(best(i, c) - best(i, 0)) / totals(i);
  }
}

/// Deals out the slots, in the tokens' order within each expert. `token_of` has one element for each of `chosen`, and
/// `slot_of` its shape. A choice that is no expert, such as -1, gets the slot -1.
template <TensorOfRank<2> Chosen, TensorOfRank<1> Starts, TensorOfRank<1> Tokens, TensorOfRank<2> Slots>
void sort_by_expert(const Chosen& chosen, const Starts& starts, const Tokens& token_of, const Slots& slot_of,
                    SourceLocation where = SourceLocation::here()) {
  constexpr int chunk = 1024;
  const Index experts = extent_of<0>(starts) - 1;
  const Index top = extent_of<1>(chosen);
  const Index count = extent_of<0>(chosen) * top;
  require({extent_of<0>(token_of) == count, where}, "there must be a slot for each choice of each token");
  detail::require_shape(slot_of, extent_of<0>(chosen), top, where);
  // The last block takes the choices that are no expert.
  for (auto e : Kernel(experts + 1, threads(256), dependent_launch)) {
    const Fragment<int32_t, chunk> marks{"marks"};
    const Fragment<int32_t, chunk> ranks{"ranks"};
    const auto owner = [&](const Index& at) {
      const Index choice = chosen(at / top, at % top);
      return select(at >= count, experts + 1, select(choice >= 0 && choice < experts, choice, experts));
    };
    Var<int32_t> next = 0;
    for (auto first : Serial(0, count, chunk)) {
      for (auto i : Parallel(chunk)) marks(i) = owner(first + i) < e;
      next += reduce_sum(marks);
    }
    starts(e) = next;
    for (auto first : Serial(0, count, chunk)) {
      const Value<int32_t> before = next;
      for (auto i : Parallel(chunk)) marks(i) = owner(first + i) == e;
      cumsum<0>(marks, ranks);
      for (auto i : Parallel(chunk)) {
        const Index at = first + i;
        If(marks(i) != 0, [&] {
          token_of(before + ranks(i) - 1) = at / top;
          slot_of(at / top, at % top) = select(e < experts, before + ranks(i) - 1, -1);
        });
      }
      next += reduce_sum(marks);
    }
  }
}

/// y(token) is the sum over its choices of their weight times their slot's row of `results`, in a fixed order.
template <Matrix Results, TensorOfRank<2> Slots, TensorOfRank<2> Shares, class Result>
void combine_experts(const Results& results, const Slots& slot_of, const Shares& weights, const Result& y,
                     SourceLocation where = SourceLocation::here()) {
  detail::require_shape(weights, extent_of<0>(slot_of), extent_of<1>(slot_of), where,
                        "the shares must have the shape of the slots");
  const auto weighted = [&](const Index& token, const Index& j) {
    Var<float> sum = 0;
    for (auto c : Unroll(extent_of<1>(slot_of))) sum += weights(token, c) * results(slot_of(token, c), j);
    return Value<float>(sum);
  };
  evaluate(computed<float>(extent_of<0>(slot_of), detail::columns_of(results), weighted), y, where);
}

namespace detail {

inline constexpr int fewest_grouped_rows = 16;

/// The columns of grouped_linear's table, which has a row for each tile of slots. A panel is the tiles of one expert
/// that run together, and share its weights in L2. The last row has the number of tiles.
enum TableColumn : uint8_t { ExpertOf, FirstSlot, SlotCount, PanelStart, PanelSize, TableColumns };

void list_tiles(const auto& starts, const auto& table, const GemmTiles& tiles) {
  const Index last = extent_of<0>(table) - 1;
  for (auto block : Kernel(ceildiv(last, 128), dependent_launch)) {
    for (auto i : Parallel(128)) {
      const Index tile = block * 128 + i;
      const auto entry = [&](int column) { return table(tile, column); };
      Var<int64_t> left = tile;
      for (auto expert : Serial(extent_of<0>(starts) - 1)) {
        const Index count = starts(expert + 1) - starts(expert);
        If(left >= 0 && left * tiles.rows < count, [&] {
          entry(ExpertOf) = expert;
          entry(FirstSlot) = starts(expert) + left * tiles.rows;
          entry(SlotCount) = min(count - left * tiles.rows, tiles.rows);
          entry(PanelStart) = tile - left % tiles.panel;
          entry(PanelSize) = min(ceildiv(count, tiles.rows) - left / tiles.panel * tiles.panel, tiles.panel);
        });
        left -= ceildiv(count, tiles.rows);
      }
      If(tile == 0, [&] { table(last, 0) = -left; });
    }
  }
}

template <Matrix X, Matrix W, Matrix... Others>
GemmTiles grouped_tiles(const X& /*x*/, const std::tuple<W, Others...>& /*w*/) {
  constexpr int step = OwnTiles<W> ? 128 : 64;
  constexpr Const<"grouped_rows"> rows{128};
  annotate_candidates(rows, {fewest_grouped_rows, 64, 128});
  return {.rows = rows,
          .columns = select(rows == 128 && step == 64, 256, 128),
          .step = step,
          .warps = select(rows == 128, 8, 4),
          .most_stages = 4,
          .panel = 18};
}

}  // namespace detail

/// The workspace of grouped_linear.
template <auto slots, auto experts, auto rows = detail::fewest_grouped_rows>
using GroupTable = Workspace<int32_t, slots / rows + experts + 1, int{detail::TableColumns}>;

/// y(slot) = x(slot) * w(expert)^T. x is often gathered(tokens, token_of). w is as for batched_linear.
template <Matrix X, class Ws, TensorOfRank<1> Starts, class Result, TensorOfRank<2> Table>
void grouped_linear(const X& x, const Ws& w, const Starts& starts, const Result& y, const Table& table,
                    const std::optional<GemmTiles>& given = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  const auto weights = as_tuple(member_of(w, 0));
  const GemmTiles tiles = given ? *given : grouped_tiles(x, weights);
  const Index experts = extent_of<0>(starts) - 1;
  const Index width = tiles.columns / static_cast<int>(std::tuple_size_v<decltype(weights)>);
  const Index columns = rows_of(std::get<0>(weights));
  const Index across = ceildiv(columns, width);
  require_members(w, experts, where);
  require_product(x, weights, y, where);
  require_step(tiles, weights, where);
  require({extent_of<0>(table) > rows_of(x) / (given ? tiles.rows : fewest_grouped_rows) + experts, where},
          "the table is too short. Declare it as a GroupTable of the slots and experts");
  require({extent_of<1>(table) == int{TableColumns}, where}, "the table must be declared as a GroupTable");
  annotate_typical_value(table, rows_of(x) / tiles.rows + min(rows_of(x), experts));

  list_tiles(starts, table, tiles);
  for (auto block : Kernel(sm_count(), threads(32 * tiles.warps))) {
    for (auto [turn, step] : Persistent(table(extent_of<0>(table) - 1, 0), across, group(across))) {
      const auto entry = [&](const Index& tile, int column) -> Index { return table(tile, column); };
      const Index panel_start = entry(turn, PanelStart);
      const Index panel_size = max(entry(turn, PanelSize), 1);
      const Index within = (turn - panel_start) * across + step;
      const Index tile = panel_start + within % panel_size;
      const Index column = within / panel_size * width;
      const Index first = entry(tile, FirstSlot);
      const Index count = entry(tile, SlotCount);
      const auto own = as_tuple(member_of(w, entry(tile, ExpertOf)));
      const auto sums = [&] {
        if constexpr (requires { x.ids; }) {
          return multiply_tile(tiles, gathered(x.source, window<0>(x.ids, first, count)), own, 0, column);
        } else {
          return multiply_tile(tiles, x, own, first, column);
        }
      }();
      if constexpr (TensorOfRank<Result, 2>) {
        store_tile(window<0>(y, first, count), count, columns, 0, column, sums);
      } else if constexpr (requires { y.epilogue; }) {
        const auto shifted = [&](const Index& i, const Index& n, auto... values) {
          // The rows after these are other blocks' to write.
          return y.epilogue(select(i < count, first + i, -1), n, values...);
        };
        store_tile(with_epilogue(window<0>(y.target, first, count), shifted), count, columns, 0, column, sums);
      } else {
        store_tile(y, first + count, columns, first, column, sums);
      }
    }
  }
}

}  // namespace tile::kernels
