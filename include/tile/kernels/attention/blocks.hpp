// Finds the squares of a mask that are not empty, so that attention can skip the rest.
#pragma once

#include "tile/kernels/attention/steps.hpp"

namespace tile::kernels {

/// How many queries or keys each sequence has: one number for all, a tensor with one for each, or a Ragged.
struct SequenceLengths {
  template <tile::detail::IntegerOperand Length>
  SequenceLengths(const Length& length) : common(length), of([all = Index(length)](const Index&) { return all; }) {}
  template <TensorOfRank<1> Lengths>
  SequenceLengths(const Lengths& lengths)
      : count(extent_of<0>(lengths)), of([lengths](const Index& b) { return Index(lengths(b)); }) {}
  SequenceLengths(const Ragged& ragged)
      : count(ragged.count), of([ragged](const Index& b) { return ragged.start(b + 1) - ragged.start(b); }) {}

  std::optional<Index> count;
  std::optional<Index> common;
  std::function<Index(const Index&)> of;
};

/// Fills `blocks` for the options `causal`, `window` and `mask`. They then serve every call with that mask.
inline void find_blocks(const BlockLists& blocks, const SequenceLengths& queries, const SequenceLengths& keys,
                        const AttentionOptions& options, SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (!options.mask) tile::detail::fail(where, "find_blocks has no mask. Give it the option `mask`");
  const auto& lists = blocks.lists;
  const Index heads = extent_of<1>(lists);
  const Index lines = extent_of<3>(lists);
  for (const SequenceLengths* lengths : {&queries, &keys}) {
    require_room(blocks, lengths->common.value_or(0), where);
    if (lengths->count)
      require({*lengths->count == extent_of<0>(lists), where}, "the lists must have one batch for each length");
  }

  // First each square's place in its two lists says what it holds.
  constexpr int32_t some_seen = 1;
  constexpr int32_t some_hidden = 2;
  for (auto [column, row, head] : Kernel(lines, lines, extent_of<0>(lists) * heads, threads(256))) {
    const Index b = head / heads;
    const Index query_count = queries.of(b);
    const Index key_count = keys.of(b);
    const QueryTile own{b, head % heads, row * blocks.side, key_count - query_count, key_count};
    if (!queries.common || !keys.common)
      device_assert({max(query_count, key_count) <= lines * blocks.side, where},
                    "a sequence is too long for the block lists");
    const auto kinds = fragment_of<int32_t>("kinds", blocks.side, blocks.side);
    for (auto [i, j] : Parallel(blocks.side, blocks.side)) {
      const ScoreIndex at = own.scores(column * blocks.side)(i, j);
      const auto counts = at.query < query_count && at.key < key_count && in_band(options, at);
      kinds(i, j) = select(counts, select(options.mask(at), some_seen, some_hidden), 0);
    }
    const auto found = reduce_bitor(kinds);
    lists(b, own.head, int{ListOfKeys}, row, 1 + column) = found;
    lists(b, own.head, int{ListOfQueries}, column, 1 + row) = found;
  }

  // Then each list closes up.
  for (auto [kind, h, b] : Kernel(2, heads, extent_of<0>(lists))) {
    for (auto line : Parallel(lines)) {
      const auto list = lists(b, h, kind, line, All);
      Var<int32_t> count = 0;
      for (auto square : Serial(lines)) {
        const Value<int32_t> found = list(1 + square);
        const Value<int32_t> entry = 2 * square + select((found & some_hidden) != 0, 1, 0);
        If((found & some_seen) != 0, [&] {
          ++count;
          list(count) = entry;
        });
      }
      list(0) = count;
    }
  }
}

}  // namespace tile::kernels
