// Which scores count, and which tiles of them a loop can skip.
#pragma once

#include "tile/kernels/attention/options.hpp"

namespace tile::kernels::detail::flash {

/// The part of the mask that is linear in the indices, which the compiler tests only in tiles at its edges.
inline Value<bool> in_band(const AttentionOptions& options, const ScoreIndex& at) {
  return (!options.causal || at.distance >= 0) && (options.window == 0 || at.distance < options.window);
}

/// A tile of queries or keys that a loop visits.
struct Step {
  Index first;
  Value<bool> needs_mask = true;
};

/// The tiles that a loop visits.
struct Steps {
  Index count;
  std::function<Step(const Index&)> at;
};

inline Steps steps_between(const Index& start, const Index& end, const Index& size) {
  return {ceildiv(end - start, size), [=](const Index& step) { return Step{start + step * size}; }};
}

/// The third axis of BlockLists: the keys that a row of squares sees, and the queries that see a column.
enum ListKind : uint8_t { ListOfKeys, ListOfQueries };

/// A list starts with its length. Each entry is twice the number of a square, plus one if the mask hides some of it.
inline Steps listed_steps(const BlockLists& blocks, ListKind kind, const Index& b, const Index& head,
                          const Index& first, const Index& size, const Index& length) {
  const auto entry = [=](const Index& place) -> Index {
    return blocks.lists(select(extent_of<0>(blocks.lists) == 1, 0, b), select(extent_of<1>(blocks.lists) == 1, 0, head),
                        int{kind}, first / blocks.side, place);
  };
  const Index each = blocks.side / size;
  const Index past_end =
      max(((entry(entry(0)) >> 1) + 1) * each - ceildiv(length, size), 0);  // of the last square's tiles
  return {entry(0) * each - past_end, [=](const Index& step) {
            const Index found = entry(1 + step / each);
            return Step{clamp(found >> 1, 0, extent_of<3>(blocks.lists) - 1) * blocks.side + step % each * size,
                        (found & 1) != 0};
          }};
}

/// The lists must have room for sequences of that length.
inline void require_room(const BlockLists& blocks, const Index& length, SourceLocation where) {
  require({extent_of<2>(blocks.lists) == 2 && extent_of<4>(blocks.lists) == extent_of<3>(blocks.lists) + 1, where},
          "the lists must be declared as a BlockListTensor");
  require({length <= extent_of<3>(blocks.lists) * blocks.side, where},
          "the lists are for shorter sequences than these");
}

/// Tiles may not straddle the blocks that are skipped, and lists must be those of this batch. Only find_blocks can
/// check the lengths of ragged sequences, so their `length` is 0.
inline void require_blocks_fit(const AttentionOptions& options, const AttentionTiles& tiles, const Index& batch,
                               const Index& heads, const Index& length, SourceLocation where) {
  if (const auto& filter = options.filter)
    require({filter->queries % tiles.queries == 0 && filter->keys % tiles.keys == 0, where},
            "the tiles must divide the filter's blocks");
  if (const auto& blocks = options.blocks) {
    if (!options.mask)
      tile::detail::fail(where, "the option `blocks` needs the `mask` that find_blocks had. Give both");
    require({blocks->side % tiles.queries == 0 && blocks->side % tiles.keys == 0, where},
            "the tiles must divide the lists' squares");
    require({extent_of<0>(blocks->lists) == 1 || extent_of<0>(blocks->lists) == batch, where},
            "the lists must have a batch of 1, or Q's");
    require({extent_of<1>(blocks->lists) == 1 || extent_of<1>(blocks->lists) == heads, where},
            "the lists must have 1 head, or Q's");
    require_room(*blocks, length, where);
    annotate_typical_value(blocks->lists, ceildiv(extent_of<3>(blocks->lists), 2));
  }
}

/// The scores of one head's queries and keys, from a corner on.
struct ScoreTile {
  Index batch;
  Index head;
  Index query;
  Index key;
  Index offset;  // the key at which query 0 stands

  /// Bounding the corner's distance lets each element's be computed in 32 bits.
  ScoreIndex operator()(const Index& row, const Index& column) const {
    constexpr int64_t far = int64_t{1} << 30;
    return {batch, head, query + row, key + column, clamp(query + offset - key, -far, far) + row - column};
  }
};

/// A tile of one head's queries, and the number of keys in their sequence.
struct QueryTile {
  Index batch;
  Index head;
  Index first;
  Index offset;
  Index keys;

  ScoreTile scores(const Index& key) const { return {batch, head, first, key, offset}; }

  /// The tiles of keys that these queries may see. They start at a multiple of `alignment`.
  Steps steps(const AttentionOptions& options, const AttentionTiles& tiles, const Index& alignment) const {
    if (options.blocks) return listed_steps(*options.blocks, ListOfKeys, batch, head, first, tiles.keys, keys);
    const Index multiple = options.filter ? tiles.keys : alignment;
    const Index start =
        select(options.window > 0, max(first + offset - options.window + 1, 0) / multiple * multiple, 0);
    return steps_between(start, select(options.causal, min(keys, first + offset + tiles.queries), keys), tiles.keys);
  }
};

/// Runs `work` unless the filter drops the tile.
template <std::invocable Work>
void if_wanted(const AttentionOptions& options, const ScoreTile& corner, const Work& work) {
  if (!options.filter) return work();
  const BlockFilter& filter = *options.filter;
  If(filter.wanted({corner.batch, corner.head, corner.query / filter.queries, corner.key / filter.keys}), work);
}

/// Sets the elements of `scores` that the user's mask hides to minus infinity. `index(i, j)` says where an element is.
template <class Scores, std::invocable<Index, Index> Place>
void apply_mask(const AttentionOptions& options, const Step& step, const Scores& scores, const Place& index) {
  if (!options.mask) return;
  // With no branch, the loop stays one operation that can overlap the products, and what the mask reads is loaded
  // ahead.
  for (auto [i, j] : Parallel(extent_of<0>(scores), extent_of<1>(scores)))
    scores(i, j) = select(options.mask(index(i, j)) || !step.needs_mask, scores(i, j), -infinity<float>);
}

}  // namespace tile::kernels::detail::flash
