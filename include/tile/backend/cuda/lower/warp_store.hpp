// Lowers a WarpStore, the epilogue by TMA. Each warp stages its own rows in shared memory and sends them, so warps need
// no barrier between them, and go on while their rows leave.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/statements.hpp"

namespace tile::detail {

/// The register of a lane's element, by its place in a piece of 16 rows.
using HeldElement = FunctionRef<Access(const Expr& row, const Expr& column)>;

inline Block stage_matrices(HeldElement held, const Buffer& staged, const Expr& first_row, const Expr& lane) {
  return {make_loop("part", integer_of(staged->shape[1]) / 16, LoopKind::Unrolled, [&](const Expr& part) -> Block {
    const Access row{staged, {first_row + floor_mod(lane, 16), part * 16 + floor_div(lane, 16) * 8}};
    return {MoveMatrices{held(0, part * 16), row, 4, false, true}};
  })};
}

/// The same for a slab that has `width` of the piece's columns as its rows.
inline Block stage_transposed(HeldElement held, const Buffer& staged, const Expr& first_row, const Expr& lane,
                              int64_t width) {
  const int64_t step = power_of_two_factor(width, 16);
  return {make_loop("part", width / step, LoopKind::Unrolled, [&](const Expr& part) -> Block {
    const Expr own = floor_mod(floor_div(lane, 16) * 8, step) + floor_mod(lane, 8);
    const Access row{staged, {first_row + part * step + own, floor_mod(floor_div(lane, 8), 2) * 8}};
    return {MoveMatrices{held(0, part * step), row, step / 4, true, true}};
  })};
}

/// How many of a warp's `columns` a transposed slab takes, if the slabs have `room` for so many: all, or else so few
/// that one slab can be filled while another leaves.
inline int64_t transposed_width(int64_t columns, int64_t room) {
  int64_t width = columns <= room ? columns : room / 2;
  while (columns % width != 0) width -= mma_piece.columns;
  return width;
}

/// The swizzle leaves the pairs of two neighbouring rows in the same banks. So where a row is a whole line, the lanes
/// of odd rows start in its other half.
inline Block stage_pairs(HeldElement held, const Buffer& staged, const Expr& first_row, const Expr& lane) {
  constexpr int64_t line = 32;
  const int64_t width = integer_of(staged->shape[1]);
  return {make_loop("part", width / 4, LoopKind::Unrolled, [&](const Expr& part) -> Block {
    const Expr row = floor_mod(part, 2) * 8;
    const Expr column = floor_div(part, 2) * 8;
    const auto place = [&](const Expr& start) {
      return Access{staged, {first_row + row + floor_div(lane, 4), start + floor_mod(lane, 4) * 2}};
    };
    if (width != line) return {Move{place(column), held(row, column), 2}};
    const Expr odd = floor_mod(floor_div(lane, 4), 2);
    const Expr across = floor_mod(column + line / 2, line);
    const Buffer pair = make_tile("pair", staged->type, Scope::Local, {2});
    Block block{Allocate{pair}};
    for (const int64_t i : {0, 1}) {
      // Both are read first. A choice between two loads would become one between addresses, which registers lack.
      const Expr near = add_let(block, "near", load(held(row, column + i)));
      const Expr far = add_let(block, "far", load(held(row, across + i)));
      block.emplace_back(Store{{pair, {i}}, choose(equal(odd, 0), near, far)});
    }
    block.emplace_back(Move{place(floor_mod(column + odd * (line / 2), line)), origin(pair), 2});
    return block;
  })};
}

inline Block lower_warp_store(const WarpStore& store, const RegisterFile& registers) {
  constexpr int64_t rows = mma_piece.rows;
  const Buffer& fragment = store.source.buffer;
  const bool is_swapped = registers.gpu().column_axis(registers.layout(fragment)) == 0;
  const FragmentLayout layout = registers.gpu().as_accumulator(registers.layout(fragment));
  const int64_t bytes = bytes_of(fragment->type);
  const int64_t warps = span(layout.threads) / warp_lanes;
  const int64_t columns = registers.gpu().accumulator_columns(layout);
  const int64_t room = store.slabs * bank_line_bytes / bytes;  // in columns
  const int64_t width = store.transposes ? transposed_width(columns, room) : widest_swizzle(columns * bytes) / bytes;
  const auto in_tensor = [&](const auto& row, const auto& column) {
    return store.transposes ? std::pair(column, row) : std::pair(row, column);
  };
  const std::pair<int64_t, int64_t> slab = in_tensor(int64_t{rows}, width);
  const int64_t row_step = rows * warps / (layout.shape[1] / columns);
  const int64_t pieces = layout.shape[0] / row_step * (columns / width);
  const int64_t slabs = std::min(store.transposes ? room / width : store.slabs, pieces);
  const int64_t staged_rows = warps * slabs * slab.first;
  const Buffer staged = make_tile("slabs", fragment->type, Scope::Shared, {staged_rows, slab.second});

  const Expr warp = floor_div(registers.thread(), warp_lanes);
  const Expr lane = floor_mod(registers.thread(), warp_lanes);
  const Exprs warp_corner = coordinate_of(layout.threads, warp * warp_lanes, 2);
  List<int64_t> box;
  for (const Expr& extent : store.target.extents) box.push_back(extent.defined() ? slab.first : 1);
  box.back() = slab.second;

  const auto offset_of = [&](const Expr& piece) {
    return Exprs{floor_div(piece, columns / width) * row_step, floor_mod(piece, columns / width) * width};
  };
  const auto first_row_of = [&](const Expr& piece) { return (warp * slabs + floor_mod(piece, slabs)) * slab.first; };
  const auto fill = [&](const Expr& piece) {
    const Exprs offset = offset_of(piece);
    const auto held = [&](const Expr& row, const Expr& column) {
      Exprs at{offset[0] + row, offset[1] + column};
      if (is_swapped) std::swap(at[0], at[1]);
      return registers.at(fragment, at);
    };
    if (store.transposes) return stage_transposed(held, staged, first_row_of(piece), lane, width);
    return bytes == 2 ? stage_matrices(held, staged, first_row_of(piece), lane)
                      : stage_pairs(held, staged, first_row_of(piece), lane);
  };
  const auto send = [&](const Expr& piece) -> Block {
    const Exprs offset = offset_of(piece);
    const auto [row, column] = in_tensor(warp_corner[0] + offset[0], warp_corner[1] + offset[1]);
    const Access corner = with_small_indices(element_of(store.target, {row, column}));
    return {TensorStore{{staged, {first_row_of(piece), 0}}, corner, box, slab.second * bytes, store.adds}};
  };
  const auto each = [&](const auto& body) { return make_loop("piece", pieces, LoopKind::Unrolled, body); };

  // A fence waits for the stores before it, so the pieces share one if each has a slab.
  Block all{StoreWait{0}, WarpBarrier{}};
  if (pieces == slabs) {
    append(all, {each(fill), ProxyFence{}, WarpBarrier{}, OneLane{{each(send), StoreCommit{}}}});
  } else {
    all.push_back(each([&](const Expr& piece) {
      Block block{Branch{less_equal(slabs, piece), {StoreWait{slabs - 1}, WarpBarrier{}}}};
      append(block, fill(piece));
      append(block, {ProxyFence{}, WarpBarrier{}, OneLane{{send(piece)[0], StoreCommit{}}}});
      return block;
    }));
  }
  return {Allocate{.buffer = staged,
                   .shared = swizzled_layout(staged_rows, slab.second, bytes),
                   .pinned = true,
                   .self_ordered = true},
          registers.on_holders(all)};
}

}  // namespace tile::detail
