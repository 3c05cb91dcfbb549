// Lowers a Parallel loop that transposes an 8-bit operand into registers to ldmatrix.
#pragma once

#include "tile/backend/cuda/atoms.hpp"
#include "tile/gpu/lower/thread_mapping.hpp"

namespace tile::detail {

/// For a plain copy of a shared [K, M] matrix of bytes to a left operand whose lanes hold two neighbouring rows.
/// ldmatrix transposes pairs of bytes, so a word gets both rows at two depths, and two such words make up four depths
/// of each.
inline Optional<Block> load_as_matrices(const ParallelFor& loop, const RegisterFile& registers) {
  const auto* store = loop.body.size() == 1 ? loop.body[0].as<Store>() : nullptr;
  if (!loop.layout || loop.variables.size() != 2 || store == nullptr || store->value->op != Op::Load)
    return std::nullopt;
  const Buffer& fragment = store->target.buffer;
  const Access source{store->value->buffer, store->value->args};
  const Exprs indices = to_exprs(loop.variables);
  if (fragment->scope != Scope::Fragment || source.buffer->scope != Scope::Shared || bytes_of(fragment->type) != 1 ||
      source.indices.size() < 2 || !same_shape(store->target.indices, indices) ||
      !same_shape(fragment->shape, loop.extents) ||
      !same_shape({source.indices.end() - 2, source.indices.end()}, indices) ||
      integer_of(source.buffer->shape.back()) % widest_access_bytes != 0 ||
      std::any_of(source.indices.begin(), source.indices.end() - 2, [&](const Expr& index) {
        return index->reads_memory || uses(index, loop.variables[0]) || uses(index, loop.variables[1]);
      }))
    return std::nullopt;

  const FragmentLayout& own = registers.layout(fragment);
  const Digits lanes = split_at(own.threads, warp_lanes);
  const Digits& held = own.registers;
  if (own != *loop.layout || is_padded(own) || lanes.size() < 2 || lanes[0] != Digit{4, 0, 4} ||
      lanes[1] != Digit{8, 1, 2} || held.size() < 3 || held[0] != Digit{4, 0, 1} || held[1] != Digit{2, 1, 1} ||
      held[2] != Digit{held[2].extent / 2 * 2, 0, 16})
    return std::nullopt;

  Digits pieces(held.begin() + 2, held.end());
  pieces[0] = {pieces[0].extent / 2, 0, 32};
  const Expr thread = registers.thread();
  const Exprs warp = coordinate_of(own.threads, floor_div(thread, warp_lanes) * warp_lanes, 2);
  // Row r of matrix m has the depth 16 * (m / 2) + 4 * (r / 2) + 2 * (m % 2) + r % 2.
  const Expr depth = coordinate_of({{2, 0, 1}, {4, 0, 4}, {2, 0, 2}, {2, 0, 16}}, thread, 1)[0];
  return Block{registers.on_holders(for_each_register(pieces, 2, [&](const Exprs& offset) -> Block {
    const Buffer pairs = make_tile("pairs", fragment->type, Scope::Local, {widest_access_bytes});
    Access row = source;
    row.indices[row.indices.size() - 2] = warp[0] + offset[0] + depth;
    row.indices.back() = warp[1] + offset[1];
    const Stmt sorted = unrolled("byte", widest_access_bytes, [&](const Expr& byte) -> Block {
      const Exprs at = coordinate_of({{2, 1, 1}, {4, 0, 1}, {2, 0, 16}}, byte, 2);
      return {Store{registers.at(fragment, {offset[0] + at[0], offset[1] + at[1]}), load(pairs, {byte})}};
    });
    return {Allocate{pairs}, MoveMatrices{origin(pairs), row, 4, true}, sorted};
  }))};
}

}  // namespace tile::detail
