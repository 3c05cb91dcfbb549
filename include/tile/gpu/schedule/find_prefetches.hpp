// Which copies of a Pipelined loop may run ahead without changing the serial result.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/tile_load.hpp"

namespace tile::detail {

/// Whether anything in `block` outside `loop` may see what that loop leaves in `tile`.
inline bool is_used_elsewhere(const Block& block, const For& loop, const Buffer& tile) {
  return any_of(block, [&](const Stmt& stmt) {
    if (const auto* other = stmt.as<For>()) {
      if (other->variable == loop.variable) return false;
      bool encloses = false;
      walk(other->body,
           [&](const Stmt& inner) { encloses |= inner.is<For>() && inner.as<For>()->variable == loop.variable; });
      if (!encloses && starts_by_overwriting(other->body, tile)) return false;
    }
    bool used = false;
    for_own_accesses(stmt, [&](const Access& access, Use) { used |= access.buffer == tile; });
    for_blocks(stmt, [&](const Block& inner) { used = used || is_used_elsewhere(inner, loop, tile); });
    return used;
  });
}

struct Prefetch {
  size_t position;       // in the loop's body
  TileLoad load;         // with the body's Lets written out, so that it depends on the iteration alone
  std::string obstacle;  // why it must stay in place, or ""
};

inline std::string prefetch_obstacle(const Block& launch_body, const For& loop, const Stmt& stmt,
                                     const Set<Variable>& opaque) {
  const TileLoad load = TileLoad::of(stmt).value();
  const Buffer& tile = load.tile;
  const BufferSet written = effects_of(loop.body).written;
  int writers = 0;
  for_accesses(loop.body,
               [&](const Access& access, Use use) { writers += access.buffer == tile && is_write(use) ? 1 : 0; });
  bool place_is_known = !reads_scope(load.source.indices, Scope::Fragment);
  Exprs inputs = load.source.indices;
  if (load.copy && load.copy->pad.defined()) inputs.push_back(load.copy->pad);
  for (const Expr& value : inputs) {
    walk(value, [&](const Expr& node) {
      place_is_known &= !opaque.contains(node->variable) && !(node->buffer && overlaps(written, node->buffer));
    });
  }
  if (may_jump_out(loop.body)) return "the loop may end early";
  if (overlaps(written, load.source.buffer)) return "the loop writes the tensor";
  if (!place_is_known) return "its place depends on what the loop computes";
  if (load.source.buffer->type != tile->type) return "it converts";
  if (contains<GridBarrier>(loop.body) || contains<MemoryFence>(loop.body)) return "the loop waits for other blocks";
  if (writers > 1 || !starts_by_overwriting(loop.body, tile))
    return "it is not the first and only write to the whole tile in an iteration";
  return is_used_elsewhere(launch_body, loop, tile) ? "the tile is used outside the loop" : "";
}

/// Every load of a shared tile that stands directly in the loop.
inline List<Prefetch> find_prefetches(const Block& launch_body, const For& loop) {
  List<Prefetch> found;
  Bindings lets;
  Set<Variable> opaque;
  for (size_t position = 0; position < loop.body.size(); ++position) {
    const Stmt& stmt = loop.body[position];
    if (const auto* let = stmt.as<Let>()) {
      const Expr value = substitute(let->value, lets);
      if (value->size <= largest_inlined_expr) lets[let->variable] = value;
      if (value->size > largest_inlined_expr) opaque.insert(let->variable);
    }
    if (const auto* atomic = stmt.as<Atomic>(); atomic != nullptr && atomic->result) opaque.insert(atomic->result);
    if (!TileLoad::of(stmt)) continue;
    const Stmt expanded = substitute({stmt}, lets)[0];
    if (const Optional<TileLoad> load = TileLoad::of(expanded))
      found.push_back({position, *load, prefetch_obstacle(launch_body, loop, expanded, opaque)});
  }
  return found;
}

}  // namespace tile::detail
