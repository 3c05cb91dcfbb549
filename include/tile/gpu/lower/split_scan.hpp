// A parallel scan through shared memory, for choose_instructions.
#pragma once

#include "tile/ops/scan.hpp"

namespace tile::detail {

/// A scan with too few lines to occupy the threads, in chunks: each is scanned by one thread, their totals are scanned
/// in doubling steps, and each element then takes in the total before its chunk.
inline Block scan_in_chunks(const Scan& scan, int64_t threads, int64_t shared_bytes) {
  constexpr int64_t shortest_split = 32;
  const Reduce fold = scan.as_reduction();
  const Exprs shape = shape_of(scan.source);
  const int64_t length = integer_of(shape[scan.axis]);
  const int64_t lines = product(integers_of(shape)) / length;
  if (2 * lines > threads || length < shortest_split || 2 * lines * length * bytes_of(fold.fold_type()) > shared_bytes)
    return scan.meaning();

  // An odd length puts neighbouring chunks in different banks.
  const int64_t chunk = ceil_div(length, threads / lines) | 1;
  const int64_t chunks = ceil_div(length, chunk);
  Exprs grid = fold.kept_shape();
  grid.emplace_back(chunks);
  const Region partial = whole(make_tile("partial", fold.fold_type(), Scope::Shared, shape));
  Buffer totals = make_tile("totals", fold.fold_type(), Scope::Shared, grid);
  Buffer spare = make_tile("totals", fold.fold_type(), Scope::Shared, grid);
  Block block{Allocate{partial.buffer}, Allocate{totals}, Allocate{spare}, Copy{scan.source, partial}};

  block.emplace_back(make_parallel(grid, [&](const Exprs& at) -> Block {
    const Access total{make_tile("total", fold.fold_type(), Scope::Local, {})};
    const Stmt steps = make_loop("k", chunk, LoopKind::Serial, [&](const Expr& k) {
      const Expr step = at.back() * chunk + k;
      const Access element = element_of(partial, scan.along({at.begin(), at.end() - 1}, step));
      return only_if(less(step, length),
                     {Store{total, binary(scan.op, load(total), load(element))}, Store{element, load(total)}});
    });
    return {Allocate{total.buffer}, Store{total, fold.identity()}, steps, Store{{totals, at}, load(total)}};
  }));
  const auto after = [&](const Expr& own, const Access& chunk_total, int64_t distance) {
    return choose(less(chunk_total.indices.back(), distance), own,
                  binary(scan.op, load(shifted(chunk_total, -distance)), own));
  };
  for (int64_t distance = 1; distance < chunks; distance *= 2, std::swap(totals, spare)) {
    block.emplace_back(make_parallel(grid, [&](const Exprs& at) -> Block {
      return {Store{{spare, at}, after(load(totals, at), {totals, at}, distance)}};
    }));
  }
  block.emplace_back(make_parallel(shape, [&](const Exprs& at) -> Block {
    Exprs place = shape.size() > 1 ? at : Exprs{0, 0};
    place.erase(place.begin() + scan.axis);
    place.push_back(floor_div(scan.reverse ? length - 1 - at[scan.axis] : at[scan.axis], chunk));
    return {Store{element_of(scan.target, at),
                  cast_to(scan.target.buffer->type, after(load(element_of(partial, at)), {totals, place}, 1))}};
  }));
  return block;
}

}  // namespace tile::detail
