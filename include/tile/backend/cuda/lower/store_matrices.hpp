// Lowers a Parallel loop that copies a 16-bit accumulator to shared memory to stmatrix.
#pragma once

#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ops/copy.hpp"

namespace tile::detail {

/// stmatrix, for a plain copy of a 16-bit accumulator-shaped fragment to a shared matrix.
inline Optional<Block> store_as_matrices(const ParallelFor& loop, const RegisterFile& registers) {
  const auto* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
  if (!loop.layout || !registers.gpu().has(CopyKind::MatrixStore) || registers.launch().spread.defined() ||
      store == nullptr || store->value->op != Op::Load)
    return std::nullopt;
  const Buffer& tile = store->target.buffer;
  const Buffer& fragment = store->value->buffer;
  const Exprs indices = to_exprs(loop.variables);
  // The matrix may be one of several, as in a ring.
  const Exprs& place = store->target.indices;
  const auto matrix = static_cast<int64_t>(std::min<size_t>(place.size(), 2));
  const Exprs which(place.begin(), place.end() - matrix);
  const auto varies = [&](const Expr& index) {
    return index->reads_memory || any_of(loop.variables, [&](const Variable& own) { return uses(index, own); });
  };
  if (tile->scope != Scope::Shared || fragment->scope != Scope::Fragment || bytes_of(tile->type) != 2 ||
      indices.size() != 2 || !same_shape({place.end() - matrix, place.end()}, indices) || any_of(which, varies) ||
      !same_shape(store->value->args, indices) ||
      !same_shape({tile->shape.end() - matrix, tile->shape.end()}, fragment->shape)) {
    return std::nullopt;
  }
  const FragmentLayout& own = registers.layout(fragment);
  const Digits lanes = split_at(own.threads, warp_lanes);
  const Digits& held = own.registers;
  // The digits of mma_piece, with an even number of pieces side by side, since one instruction stores 16 x 16.
  if (own != *loop.layout || is_padded(own) || replicas(own) != 1 || lanes.size() < 2 || lanes[0] != Digit{4, 1, 2} ||
      lanes[1] != Digit{8, 0, 1} || held.size() < 3 || held[0] != Digit{2, 1, 1} || held[1] != Digit{2, 0, 8} ||
      held[2] != Digit{held[2].extent / 2 * 2, 1, 8}) {
    return std::nullopt;
  }
  Digits pieces(held.begin() + 2, held.end());
  pieces[0] = {pieces[0].extent / 2, 1, 16};
  const Expr thread = registers.thread();
  const Exprs warp = coordinate_of(own.threads, floor_div(thread, warp_lanes) * warp_lanes, 2);
  return Block{registers.on_holders(for_each_register(pieces, 2, [&](const Exprs& offset) -> Block {
    Access row{tile, which};
    row.indices.push_back(warp[0] + offset[0] + floor_mod(thread, 16));
    row.indices.push_back(warp[1] + offset[1] + floor_mod(floor_div(thread, 16), 2) * 8);
    return {MoveMatrices{registers.at(fragment, offset), row, 4, false, true}};
  }))};
}

}  // namespace tile::detail
