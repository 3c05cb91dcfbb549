// Attention over a paged cache of [pages, page, kv_heads, dim]. Sequence b has `lengths(b)` keys, and its key t is row
// t % page of page table(b, t / page).
#pragma once

#include "tile/kernels/attention/candidates.hpp"
#include "tile/kernels/attention/sequences.hpp"
#include "tile/kernels/attention/softmax.hpp"

namespace tile::kernels {

/// What each split of decode_attention leaves for the launch that combines them.
template <auto batch, auto heads, auto dim>
using DecodeParts = Workspace<float, batch, heads, decode_splits, dim>;
template <auto batch, auto heads>
using DecodeLogSums = Workspace<float, batch, heads, decode_splits>;

namespace detail::flash {

template <class K, class V, class Table, class Lengths>
void require_cache_fits(const K& k, const V& v, const Table& table, const Lengths& lengths, const Index& batch,
                        const Index& heads, const Index& dim, SourceLocation where) {
  require({heads % extent_of<2>(k) == 0, where}, "the cache's heads must divide Q's");
  require({dim_of(k) == dim, where}, "Q and K must have the same dim");
  require({extent_of<0>(table) == batch && extent_of<0>(lengths) == batch, where},
          "the table and the lengths must have a row for each sequence");
  require_same_extents<3>(k, v, where);
  annotate_typical_value(lengths, extent_of<1>(table) * extent_of<1>(k));
}

/// Where one head's keys and values of one sequence are.
template <class Table>
struct CachedHead {
  AnyTensor<typename Table::ElementT, 1> pages;
  Index head;
  Index length;

  /// A gather. Rows past the end may hold anything, so they are read from outside the cache, as zeros.
  template <class Cache, class Target>
  void load_rows(const Cache& cache, const Index& first, const Target& target) const {
    const Index page = extent_of<1>(cache);
    for (auto [i, j] : Parallel(extent_of<0>(target), dim_of(cache)))
      target(i, j) = cache(pages((first + i) / page), select(first + i < length, (first + i) % page, -1), head, j);
  }

  /// A copy for each `run` rows, which lie in one page. If they are `clipped`, those past the end are zeros.
  template <class Cache, class Target>
  void load_runs(const Cache& cache, const Index& first, const Index& run, bool clipped, const Target& target) const {
    const Index page = extent_of<1>(cache);
    for (auto part : Unroll(extent_of<0>(target) / run)) {
      const Index key = first + part * run;
      const Index found = pages(key / page);
      const Index row = select(run == page, 0, key % page);
      const auto source = clipped ? window<1>(cache, 0, length - (key - row)) : cache(All, All, All, All);
      copy(source(found, Slice(row, run), head, All), target(Slice(part * run, run), All));
    }
  }
};

/// A number of rows that divides both a page and a tile.
inline Index common_run(const Index& page, const Index& keys) {
  return select(keys % page == 0, page, select(page % keys == 0, keys, min(page & -page, keys & -keys)));
}

/// Weighs each split's result by its share of the sum of exponentials.
template <class Parts, class LogSums, class O>
void combine_splits(const Parts& parts, const LogSums& log_sums, const O& o) {
  const Index splits = extent_of<2>(parts);
  for (auto [h, b] : Kernel(extent_of<1>(o), select(splits > 1, extent_of<0>(o), 0), threads(64), dependent_launch)) {
    for (auto j : Parallel(extent_of<2>(o))) {
      Var<float> peak = -infinity<float>;
      for (auto split : Unroll(splits)) peak = max(peak, log_sums(b, h, split));
      Var<float> total = 0;
      Var<float> sum = 0;
      for (auto split : Unroll(splits)) {
        const auto weight = fast_exp2(log_sums(b, h, split) - peak);
        total += weight;
        sum += weight * parts(b, h, split, j);
      }
      o(b, h, j) = sum / total;
    }
  }
}

}  // namespace detail::flash

/// Attention for the last tokens of each sequence, whose keys and values are already in the cache: chunked prefill.
template <detail::flash::Sequences Q, TensorOfRank<4> K, TensorOfRank<4> V, TensorOfRank<2> Table,
          TensorOfRank<1> Lengths, TensorOfRank<Q::rank> O>
void paged_attention(const Q& q, const K& k, const V& v, const Table& table, const Lengths& lengths, const O& o,
                     const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (options.keys) tile::detail::fail(where, "a paged cache has its own lengths. Leave the option `keys` out");
  const auto queries = batch_of(q, options.queries, where);
  const AttentionTiles tiles = forward_tiles(options, dim_of(v));
  const Value<float> scale = checked_scale(options, queries.dim, where);
  const Index page = extent_of<1>(k);
  const Index run = common_run(page, tiles.keys);
  const Index group_size = queries.heads / extent_of<2>(k);
  require_cache_fits(k, v, table, lengths, queries.count, queries.heads, queries.dim, where);
  require({dim_of(o) == dim_of(v), where}, "O and V must have the same dim");
  require_same_extents<Q::rank - 1>(q, o, where);
  require_blocks_fit(options, tiles, queries.count, queries.heads, 0, where);

  const auto attend = [&](const auto& asking, const Index& h, const Index& tile) {
    const OnlineAttention<Q, K, V> state(options, scale, tiles.queries, tiles.keys, queries.dim, dim_of(v));
    const CachedHead<Table> cached{table(asking.batch, All), h / group_size, lengths(asking.batch)};
    const Index first = asking.from_end(tile, tiles.queries);
    const QueryTile own{asking.batch, h, first, cached.length - asking.length, cached.length};
    const Steps steps = own.steps(options, tiles, run);
    copy(asking.unclipped(q, h, first), state.q);
    state.start();
    for (auto number : Pipelined(steps.count, stages(tiles.stages))) {
      const Step step = steps.at(number);
      if_wanted(options, own.scores(step.first), [&] {
        // TMA takes boxes of whole swizzles, which have 8 rows.
        If(
            run % 8 == 0,
            [&] {
              cached.load_runs(k, step.first, run, false, state.k);
              cached.load_runs(v, step.first, run, !options.finite_padding, state.v);
            },
            [&] {
              cached.load_rows(k, step.first, state.k);
              cached.load_rows(v, step.first, state.v);
            });
        state.add(step, own.scores(step.first), own.keys);
      });
    }
    state.store(asking.of(o, h), first);
  };
  queries.launch(tiles.queries, attend, threads(2 * tiles.queries));
}

/// Attention for the last token of each sequence. Q and O are [batch, heads, dim]. A block takes the heads that share
/// their keys, and one split of those keys.
template <TensorOfRank<3> Q, TensorOfRank<4> K, TensorOfRank<4> V, TensorOfRank<2> Table, TensorOfRank<1> Lengths,
          TensorOfRank<3> O, TensorOfRank<4> Parts, TensorOfRank<3> LogSums>
void decode_attention(const Q& q, const K& k, const V& v, const Table& table, const Lengths& lengths, const O& o,
                      const Parts& parts, const LogSums& log_sums, const AttentionOptions& options = {},
                      SourceLocation where = SourceLocation::here()) {
  using namespace detail::flash;
  if (options.queries || options.keys || options.blocks || options.filter)
    tile::detail::fail(where, "decode_attention takes no `queries`, `keys`, `blocks` or `filter`. Use paged_attention");
  const Index splits = extent_of<2>(parts);
  const AttentionTiles tiles = decode_tiles(options);
  if (!options.tiles)
    require({splits == decode_splits, where},
            "the workspaces must have decode_splits parts. Declare them as DecodeParts and DecodeLogSums");
  const Value<float> scale = checked_scale(options, dim_of(q), where);
  const Index rows = extent_of<1>(q) / extent_of<2>(k);
  require_cache_fits(k, v, table, lengths, extent_of<0>(q), extent_of<1>(q), dim_of(q), where);
  require({dim_of(o) == dim_of(v) && dim_of(parts) == dim_of(v), where}, "O, V and the parts must have the same dim");
  require_same_extents<2>(q, o, where);
  require_same_extents<2>(q, parts, where);
  require_same_extents<3>(parts, log_sums, where);

  // A warp has registers for the results of 16 heads.
  const Index warps = max(tiles.warps, min(ceildiv(rows, 16), 8));
  for (auto [kv, part, sequence] :
       Kernel(extent_of<2>(k), splits, extent_of<0>(q), threads(32 * warps), dependent_launch)) {
    const Index split = part;
    const Index b = sequence;
    const Index first_head = kv * rows;
    const OnlineAttention<Q, K, V> state(options, scale, rows, tiles.keys, dim_of(q), dim_of(v));
    const CachedHead<Table> cached{table(b, All), kv, lengths(b)};
    const Index length = cached.length;
    const Index start = select(options.window > 0, max(length - options.window, 0) / tiles.keys * tiles.keys, 0);
    const Index each = ceildiv(ceildiv(length - start, tiles.keys), splits) * tiles.keys;
    const Index first = start + split * each;

    copy(q(b, Slice(first_head, rows), All), state.q);
    state.start();
    for (auto number : Pipelined(ceildiv(min(each, length - first), tiles.keys), stages(tiles.stages))) {
      const Step step{first + number * tiles.keys};
      cached.load_rows(k, step.first, state.k);
      cached.load_rows(v, step.first, state.v);
      const auto index = [&](const Index& i, const Index& j) {
        return ScoreTile{b, first_head + i, 0, step.first, length - 1}(0, j);
      };
      state.add(step, index, length);
    }
    If(
        splits == 1, [&] { state.store(o(b, All, All), first_head); },
        [&] {
          state.store(parts(b, All, split, All), first_head);
          state.store_log_sums(log_sums(b, All, split), first_head);
        });
  }
  combine_splits(parts, log_sums, o);
}

}  // namespace tile::kernels
