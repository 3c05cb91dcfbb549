// What statements read and write, and whether they may fault or jump.
#pragma once

#include "tile/ir/visit.hpp"

namespace tile::detail {

struct Effects {
  BufferSet read;
  BufferSet written;

  bool touches(const Buffer& buffer) const { return read.contains(buffer) || written.contains(buffer); }
};
TILE_API Effects effects_of(const Block& block);
/// Whether `buffers` holds `buffer`, or a tensor that may share memory with it.
TILE_API bool overlaps(const BufferSet& buffers, const Buffer& buffer);
/// Whether evaluating `value` where the kernel does not could go wrong: it reads memory, divides or shifts by a
/// variable.
TILE_API bool may_fault(const Expr& value);
/// Whether the operation itself has no value for some operands.
TILE_API bool is_partial(const Expr& value);
/// Whether a break or return may leave `block`.
TILE_API bool may_jump_out(const Block& block);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/analysis/effects_impl.hpp"
#endif
