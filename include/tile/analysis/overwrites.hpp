// Whether a tile's earlier contents can still matter.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

inline bool starts_by_overwriting(const Block& block, const Buffer& tile);

/// Whether `stmt` is sure to write all of `tile`, and reads none of it first.
inline bool overwrites(const Stmt& stmt, const Buffer& tile) {
  if (const auto* named = stmt.as<Named>()) return starts_by_overwriting(named->body, tile);
  if (effects_of({stmt}).read.contains(tile)) return false;
  if (const auto* store = stmt.as<Store>()) return store->target.buffer == tile && tile->shape.empty();
  if (const auto* loop = stmt.as<ParallelFor>()) {
    return same_shape(loop->extents, tile->shape) && any_of(loop->body, [&](const Stmt& inner) {
             const auto* store = inner.as<Store>();
             return store != nullptr && store->target.buffer == tile &&
                    same_shape(store->target.indices, to_exprs(loop->variables));
           });
  }
  struct Finder final : Fields {
    void region(const char* /*name*/, Region& region, Use use) override {
      found = found || (region.buffer == tile && use == Use::Write && is_whole(region));
    }
    Buffer tile;
    bool found = false;
  } finder;
  finder.tile = tile;
  stmt.inspect(finder);
  return finder.found;
}

inline bool starts_by_overwriting(const Block& block, const Buffer& tile) {
  for (const Stmt& stmt : block) {
    if (effects_of({stmt}).touches(tile)) return overwrites(stmt, tile);
  }
  return false;
}

/// Whether `block` may read what `tile` held before it.
inline bool may_read_earlier(const Block& block, const Buffer& tile) {
  for (const Stmt& stmt : block) {
    if (overwrites(stmt, tile)) return false;
    bool reads = effects_of({map_blocks(stmt, [](const Block&) { return Block(); })}).read.contains(tile);
    for_blocks(stmt, [&](const Block& inner) { reads = reads || may_read_earlier(inner, tile); });
    if (reads) return true;
  }
  return false;
}

}  // namespace tile::detail
