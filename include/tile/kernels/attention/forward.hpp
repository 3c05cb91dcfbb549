// Attention's forward pass, for even or ragged batches.
#pragma once

#include "tile/kernels/attention/candidates.hpp"
#include "tile/kernels/attention/sequences.hpp"
#include "tile/kernels/attention/softmax.hpp"

namespace tile::kernels {
namespace detail::flash {

struct NoLogSums {};

template <Sequences Q, Sequences K, Sequences V, Sequences O, class LogSums>
void forward(const Q& q, const K& k, const V& v, const O& o, const LogSums& log_sums, const AttentionOptions& options,
             SourceLocation where) {
  const auto batches = checked_batches(q, k, v, o, options, where);
  const auto& queries = batches.first;
  const auto& keys = batches.second;
  const AttentionTiles tiles = forward_tiles(options, dim_of(v));
  const Value<float> scale = checked_scale(options, queries.dim, where);
  if constexpr (!std::same_as<LogSums, NoLogSums>) require_same_extents<Q::rank - 1>(q, log_sums, where);
  require_blocks_fit(options, tiles, queries.count, queries.heads,
                     Q::rank == 3 ? Index(0) : Index(max(queries.rows, keys.rows)), where);

  const auto attend = [&](const auto& asking, const Index& h, const Index& tile) {
    const auto asked = Q::rank == 3 && !options.keys ? asking : keys[asking.batch];
    const OnlineAttention<Q, K, V> state(options, scale, tiles.queries, tiles.keys, queries.dim, dim_of(v));
    const Index first = asking.from_end(tile, tiles.queries);
    const QueryTile own{asking.batch, h, first, asked.length - asking.length, asked.length};
    const Index kv = h / (queries.heads / keys.heads);
    const Steps steps = own.steps(options, tiles, 1);
    copy(asking.unclipped(q, h, first), state.q);
    state.start();
    for (auto number : Pipelined(steps.count, stages(tiles.stages))) {
      const Step step = steps.at(number);
      if_wanted(options, own.scores(step.first), [&] {
        copy(asked.unclipped(k, kv, step.first), state.k);
        // A weight of zero does not hide a NaN.
        copy(options.finite_padding ? asked.unclipped(v, kv, step.first) : asked.of(v, kv)(step.first, 0), state.v);
        state.add(step, own.scores(step.first), own.keys);
      });
    }
    state.store(asking.of(o, h), first);
    if constexpr (!std::same_as<LogSums, NoLogSums>) state.store_log_sums(asking.of(log_sums, h), first);
  };

  const auto workers = threads(2 * tiles.queries);
  if (Q::rank == 3 || options.filter) return queries.launch(tiles.queries, attend, workers);
  const Index each = ceildiv(queries.rows, tiles.queries);
  const Index blocks = select(tiles.persistent, sm_count(),
                              ceildiv(each, tiles.cluster) * tiles.cluster * queries.heads * queries.count);
  for (auto block : Kernel(blocks, workers, cluster(tiles.cluster), dependent_launch)) {
    for (auto [tile, head] : Persistent(each, queries.count * queries.heads, group(tiles.heads_in_l2)))
      attend(queries[head / queries.heads], head % queries.heads, tile);
  }
}

}  // namespace detail::flash

/// O = softmax(Q K^T * scale) V for each head. Neighbouring heads of Q share one of K and V.
template <detail::flash::Sequences Q, detail::flash::Sequences K, detail::flash::Sequences V,
          detail::flash::Sequences O>
void attention(const Q& q, const K& k, const V& v, const O& o, const AttentionOptions& options = {},
               SourceLocation where = SourceLocation::here()) {
  detail::flash::forward(q, k, v, o, detail::flash::NoLogSums(), options, where);
}

/// The same, with log2 of each row's sum of exponentials, which the gradients need.
template <detail::flash::Sequences Q, detail::flash::Sequences K, detail::flash::Sequences V,
          detail::flash::Sequences O, TensorOfRank<Q::rank - 1> LogSums>
void attention(const Q& q, const K& k, const V& v, const O& o, const LogSums& log_sums,
               const AttentionOptions& options = {}, SourceLocation where = SourceLocation::here()) {
  detail::flash::forward(q, k, v, o, log_sums, options, where);
}

}  // namespace tile::kernels
