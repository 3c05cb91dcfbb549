// Where attention's sequences lie: along an axis for the batch, or end to end.
#pragma once

#include "tile/kernels/attention/options.hpp"

namespace tile::kernels::detail::flash {

/// [batch, length, heads, dim], or [tokens, heads, dim] for ragged sequences.
template <class X>
concept Sequences = TensorOfRank<X, 4> || TensorOfRank<X, 3>;

template <Sequences X>
Index dim_of(const X& tensor) {
  return extent_of<X::rank - 1>(tensor);
}

template <bool ragged>
struct Sequence {
  Index batch;
  Index start;
  Index length;

  /// One head's rows of a tensor of vectors, such as Q, or of numbers, such as the log sums.
  template <class X>
  auto of(const X& tensor, const Index& head) const {
    if constexpr (!ragged && X::rank == 4) {
      return tensor(batch, All, head, All);
    } else if constexpr (!ragged) {
      return tensor(batch, All, head);
    } else if constexpr (X::rank == 3) {
      return window<0>(tensor, start, length)(All, head, All);
    } else {
      return window<0>(tensor, start, length)(All, head);
    }
  }

  /// The corner of a tile from row `first` of one head. Past a ragged sequence's end it has the next one's rows, which
  /// is quicker than filling it with zeros.
  template <class X>
  auto unclipped(const X& tensor, const Index& head, const Index& first) const {
    if constexpr (ragged) {
      return tensor(All, head, All)(start + first, 0);
    } else {
      return of(tensor, head)(first, 0);
    }
  }

  /// Calls `work` with each tile of `size` rows that falls to block `place` of `blocks`. That is at most one, unless a
  /// ragged sequence is longer than its caller said.
  template <std::invocable<Index> Work>
  void for_tiles(const Index& place, const Index& blocks, const Index& size, const Work& work) const {
    if constexpr (ragged) {
      for (auto round : Serial(ceildiv(ceildiv(length, size) - place, blocks))) work(place + round * blocks);
    } else {
      work(place);
    }
  }

  /// The first row of a tile, counted from the last, since the last queries see the most keys and should start first.
  Index from_end(const Index& tile, const Index& size) const { return (ceildiv(length, size) - 1 - tile) * size; }
};

/// The sizes of a tensor of sequences.
template <bool ragged>
struct Batch {
  Index count;
  Index longest;
  Index rows;  // of the tensor
  Index heads;
  Index dim;
  std::function<Index(const Index&)> start;

  Sequence<ragged> operator[](const Index& b) const {
    if constexpr (ragged) {
      const Index first = start(b);
      const Index length = start(b + 1) - first;
      // This is `length`, in a form that the cost model takes for `longest`.
      return {b, first, select(length <= longest, min(length, longest), length)};
    } else {
      return {b, 0, rows};
    }
  }

  /// The blocks for the tiles of one sequence and head.
  Index blocks(const Index& size) const {
    return ceildiv(ragged ? Index(clamp(longest, 1, max(rows, 1))) : rows, size);
  }

  /// A launch that calls `work(sequence, head, tile)` for each tile of `size` rows.
  template <std::invocable<Sequence<ragged>, Index, Index> Work, class... Options>
  void launch(const Index& size, const Work& work, const Options&... options) const {
    for (auto [place, head, b] : Kernel(blocks(size), heads, count, options...)) {
      const Index h = head;
      const Sequence<ragged> sequence = (*this)[b];
      sequence.for_tiles(place, blocks(size), size, [&](const Index& tile) { work(sequence, h, tile); });
    }
  }
};

template <Sequences X>
auto batch_of(const X& tensor, const std::optional<Ragged>& ragged, SourceLocation where) {
  if (ragged.has_value() != (X::rank == 3)) {
    tile::detail::fail(
        where, "attention takes [batch, length, heads, dim], or [tokens, heads, dim] with the option `queries`");
  }
  if constexpr (X::rank == 3) {
    return Batch<true>{ragged->count,        ragged->longest, extent_of<0>(tensor),
                       extent_of<1>(tensor), dim_of(tensor),  ragged->start};
  } else {
    return Batch<false>{extent_of<0>(tensor), extent_of<1>(tensor), extent_of<1>(tensor),
                        extent_of<2>(tensor), dim_of(tensor),       {}};
  }
}

/// The first `axes` extents must agree.
template <size_t axes, class A, class B>
void require_same_extents(const A& a, const B& b, SourceLocation where) {
  if constexpr (axes > 0) {
    require_same_extents<axes - 1>(a, b, where);
    require({extent_of<axes - 1>(a) == extent_of<axes - 1>(b), where},
            "two of attention's tensors differ in a batch, length or heads that they must share");
  }
}

/// The batches of the queries and of the keys, of tensors that fit together.
template <Sequences Q, Sequences K, Sequences V, Sequences O>
auto checked_batches(const Q& q, const K& k, const V& v, const O& o, const AttentionOptions& options,
                     SourceLocation where) {
  static_assert(K::rank == Q::rank && V::rank == Q::rank && O::rank == Q::rank,
                "tile: wrong rank. Give Q, K, V and O all an axis for the batch, or none of them");
  const auto queries = batch_of(q, options.queries, where);
  const auto keys = batch_of(k, options.keys ? options.keys : options.queries, where);
  require({queries.heads % keys.heads == 0, where}, "K's heads must divide Q's");
  require({queries.count == keys.count, where}, "Q and K must have the same number of sequences");
  require({queries.dim == keys.dim, where}, "Q and K must have the same dim");
  require({dim_of(o) == dim_of(v), where}, "O and V must have the same dim");
  require_same_extents<Q::rank - 1>(q, o, where);
  require_same_extents<K::rank - 1>(k, v, where);
  if (options.queries && !options.keys) require_same_extents<1>(q, k, where);
  return std::pair(queries, keys);
}

}  // namespace tile::kernels::detail::flash
