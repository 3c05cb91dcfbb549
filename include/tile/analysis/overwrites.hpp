// Whether a tile's earlier contents can still matter.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/interval.hpp"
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

/// Parts of a tile with constant places, no two of which overlap.
class DisjointParts {
 public:
  /// False if the part is not one more such.
  bool add(const Region& part) {
    List<Interval> box;
    int64_t elements = 1;
    for (size_t axis = 0; axis < part.indices.size(); ++axis) {
      const Expr extent = part.extents[axis].defined() ? part.extents[axis] : Expr(1);
      if (!is_literal(part.indices[axis]) || !is_literal(extent)) return false;
      const int64_t first = integer_of(part.indices[axis]);
      if (first < 0 || first > integer_of(part.buffer->shape[axis]) - integer_of(extent)) return false;
      box.push_back({first, first + integer_of(extent) - 1});
      elements *= integer_of(extent);
    }
    const auto meets = [&](const List<Interval>& other) {
      return std::equal(box.begin(), box.end(), other.begin(),
                        [](Interval a, Interval b) { return a.low <= b.high && b.low <= a.high; });
    };
    if (any_of(boxes_, meets)) return false;
    boxes_.push_back(box);
    elements_ += elements;
    return true;
  }
  bool empty() const { return boxes_.empty(); }
  bool cover(const Buffer& tile) const { return elements_ == product(integers_of(tile->shape)); }

 private:
  List<List<Interval>> boxes_;
  int64_t elements_ = 0;
};

/// How many of the block's first statements it takes to write each element of `tile` once, without reading any.
inline std::optional<size_t> statements_to_fill(const Block& block, const Buffer& tile) {
  DisjointParts parts;
  for (size_t i = 0; i < block.size(); ++i) {
    const Effects effects = effects_of({block[i]});
    if (!effects.touches(tile)) continue;
    if (parts.empty() && overwrites(block[i], tile)) return i + 1;
    const auto* copy = block[i].as<Copy>();
    if (copy == nullptr || tile->scope == Scope::Global || effects.read.contains(tile) || !parts.add(copy->target))
      break;
    if (parts.cover(tile)) return i + 1;
  }
  return std::nullopt;
}

inline bool starts_by_overwriting(const Block& block, const Buffer& tile) {
  return statements_to_fill(block, tile).has_value();
}

/// Whether the `writes` together write each element of `tile`, and none twice.
inline bool fills_once(const Block& writes, const Buffer& tile) {
  return statements_to_fill(writes, tile) == writes.size();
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
