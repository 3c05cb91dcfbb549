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

  const auto offset_of = [&](const Expr& piece) {
    return Exprs{floor_div(piece, columns / width) * row_step, floor_mod(piece, columns / width) * width};
  };
  const auto first_row_of = [&](const Expr& piece) { return (warp * slabs + floor_mod(piece, slabs)) * rows; };
  const auto fill = [&](const Expr& piece) {
    const Exprs offset = offset_of(piece);
    const auto held = [&](const Expr& row, const Expr& column) {
      return registers.at(fragment, {offset[0] + row, offset[1] + column});
    };
    return bytes == 2 ? stage_matrices(held, staged, first_row_of(piece), lane)
                      : stage_pairs(held, staged, first_row_of(piece), lane);
  };
  const auto send = [&](const Expr& piece) -> Block {
    const Exprs offset = offset_of(piece);
    const Access corner =
        with_small_indices(element_of(store.target, {warp_corner[0] + offset[0], warp_corner[1] + offset[1]}));
    return {TensorStore{{staged, {first_row_of(piece), 0}}, corner, box, swizzle, store.adds}};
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
                   .shared = swizzled_layout(warps * slabs * rows, width, bytes),
                   .pinned = true,
                   .self_ordered = true},
          registers.on_holders(all)};
}

}  // namespace tile::detail
