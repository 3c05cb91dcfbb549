// Lowers a WarpStore, the epilogue by TMA. Each warp stages its own rows in shared memory and sends them, so warps need
// no barrier between them, and go on while their rows leave.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/gpu/schedule/async_copy.hpp"
#include "tile/gpu/statements.hpp"

namespace tile::detail {

inline Block lower_warp_store(const WarpStore& store, const RegisterFile& registers) {
  constexpr int64_t rows = mma_piece.rows;
  const Buffer& fragment = store.source.buffer;
  const FragmentLayout& layout = registers.layout(fragment);
  const int64_t bytes = bytes_of(fragment->type);
  const int64_t warps = span(layout.threads) / warp_lanes;
  const int64_t columns = registers.gpu().accumulator_columns(layout);
  const int64_t swizzle = widest_swizzle(columns * bytes);
  const int64_t width = swizzle / bytes;
  const int64_t row_step = rows * warps / (layout.shape[1] / columns);
  const int64_t pieces = layout.shape[0] / row_step * (columns / width);
  const int64_t slabs = std::min(store.slabs, pieces);
  const Buffer staged = make_tile("slabs", fragment->type, Scope::Shared, {warps * slabs * rows, width});

  const Expr warp = floor_div(registers.thread(), warp_lanes);
  const Expr lane = floor_mod(registers.thread(), warp_lanes);
  const Exprs warp_corner = coordinate_of(layout.threads, warp * warp_lanes, 2);
  List<int64_t> box;
  for (const Expr& extent : store.target.extents) box.push_back(extent.defined() ? rows : 1);
  box.back() = width;

  const Stmt all = make_loop("piece", pieces, LoopKind::Unrolled, [&](const Expr& piece) -> Block {
    const Exprs offset{floor_div(piece, columns / width) * row_step, floor_mod(piece, columns / width) * width};
    const Expr first_row = (warp * slabs + floor_mod(piece, slabs)) * rows;
    const auto held = [&](const Expr& row, const Expr& column) {
      return registers.at(fragment, {offset[0] + row, offset[1] + column});
    };
    const Stmt fill =
        make_loop("part", bytes == 2 ? width / 16 : width / 4, LoopKind::Unrolled, [&](const Expr& part) -> Block {
          if (bytes == 2)
            return {MoveMatrices{held(0, part * 16),
                                 {staged, {first_row + floor_mod(lane, 16), part * 16 + floor_div(lane, 16) * 8}},
                                 4,
                                 false,
                                 true}};
          const Expr row = floor_mod(part, 2) * 8;
          const Expr column = floor_div(part, 2) * 8;
          return {Move{
              {staged, {first_row + row + floor_div(lane, 4), column + floor_mod(lane, 4) * 2}}, held(row, column), 2}};
        });
    const Access corner =
        with_small_indices(element_of(store.target, {warp_corner[0] + offset[0], warp_corner[1] + offset[1]}));
    return {Branch{equal(piece, 0), {StoreWait{0}, WarpBarrier{}}},
            Branch{less_equal(slabs, piece), {StoreWait{slabs - 1}, WarpBarrier{}}},
            fill,
            ProxyFence{},
            WarpBarrier{},
            OneLane{{TensorStore{{staged, {first_row, 0}}, corner, box, swizzle, store.adds}, StoreCommit{}}}};
  });
  return {Allocate{.buffer = staged,
                   .shared = swizzled_layout(warps * slabs * rows, width, bytes),
                   .pinned = true,
                   .self_ordered = true},
          registers.on_holders({all})};
}

}  // namespace tile::detail
