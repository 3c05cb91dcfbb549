// A parameter for weights that were packed ahead.
#pragma once

#include "tile/data/packed_order.hpp"
#include "tile/lang/scalar_ops.hpp"
#include "tile/lang/tiles.hpp"

namespace tile {

/// A matrix of `rows` by `depth` that the caller passes as pack_weights() left it. The kernel indexes it like a Tensor,
/// and a CPU's gemm that sums along its rows reads it in place.
template <class T, auto rows, auto depth>
struct PackedTensor
    : detail::Indexable<T, detail::Scope::Global, detail::literal_extent(rows), detail::literal_extent(depth)> {
  static_assert(detail::Packable<T>, "tile: 4-bit elements cannot be packed ahead. Use a Tensor");

  explicit PackedTensor(detail::ParameterTag tag)
      : PackedTensor::Indexable(
            detail::recorder().unpacked(Words(tag).region(), {detail::expr_of(rows), detail::expr_of(depth)})) {}

 private:
  static constexpr int64_t lines = detail::packed_lines;
  static constexpr int64_t group = detail::packed_group<T>;
  using Words = Tensor<T, (rows + (lines - 1)) / lines, (depth + (group - 1)) / group, lines, group>;
};

}  // namespace tile
