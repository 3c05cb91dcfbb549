// Finds the buffers that statements read and write, and whether they may fault or jump.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

TILE_API Effects effects_of(const Block& block) {
  Effects effects;
  for_accesses(block, [&](const Access& access, Use use) {
    if (is_read(use)) effects.read.insert(access.buffer);
    if (is_write(use)) effects.written.insert(access.buffer);
  });
  return effects;
}

TILE_API bool overlaps(const BufferSet& buffers, const Buffer& buffer) {
  if (buffers.contains(buffer)) return true;
  return buffer->may_alias && any_of(buffers, [](const Buffer& other) { return other->may_alias; });
}

TILE_API bool is_partial(const Expr& value) {
  const bool divides = is_division(value->op) && !is_float(value->type);
  return (divides || value->op == Op::ShiftLeft || value->op == Op::ShiftRight) && !is_literal(value->args[1]);
}

TILE_API bool may_fault(const Expr& value) {
  return value->reads_memory || is_partial(value) || any_of(value->args, may_fault);
}

TILE_API bool may_jump_out(const Block& block) {
  return any_of(block, [](const Stmt& stmt) {
    if (const auto* branch = stmt.as<Branch>()) return may_jump_out(branch->then) || may_jump_out(branch->otherwise);
    if (const auto* named = stmt.as<Named>()) return may_jump_out(named->body);
    return stmt.is<BreakLoop>() || contains<ExitBlock>({stmt});
  });
}

}  // namespace tile::detail
