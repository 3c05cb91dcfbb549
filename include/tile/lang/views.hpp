// Other ways to index the elements of a tensor or tile. A view moves no data.
#pragma once

#include "tile/lang/tile_ops.hpp"

namespace tile {

namespace detail {

template <class T, Scope scope, size_t... axes>
auto indexable(RegionRef region, std::index_sequence<axes...> /*axes*/) {
  return Indexable<T, scope, (static_cast<void>(axes), unknown_extent)...>(region);
}

}  // namespace detail

/// The same elements, in row-major order, with other extents.
template <auto... extents, detail::TileLike Source>
auto reshape(const Source& source, SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  using Result = Indexable<typename Source::ElementT, Source::scope, literal_extent(extents)...>;
  constexpr bool known = Source::bytes >= 0 && Result::bytes >= 0;
  static_assert(sizeof...(extents) > 0 && (!known || Source::bytes == Result::bytes),
                "tile: the extents disagree. A reshape keeps the number of elements");
  return Result(recorder().reshaped(source.region(), {expr_of(extents)...}, where));
}

/// The same bits as elements of another type. The last extent changes to hold them. A view with narrower elements than
/// its source can only be read.
template <ElementType T, detail::TileLike Source>
auto view(const Source& source, SourceLocation where = SourceLocation::here()) {
  static_assert(!std::same_as<T, bool> && !std::same_as<typename Source::ElementT, bool>,
                "tile: the bits of a bool have no view. Convert with copy");
  return detail::indexable<T, Source::scope>(detail::recorder().reinterpreted(source.region(), dtype_of<T>, where),
                                             std::make_index_sequence<Source::rank>());
}

/// The contiguous, row-major tensor at an address, such as one from a table of pointers. At address 0 it is empty.
template <ElementType T, detail::IntegerOperand... Extents>
auto tensor_at(const detail::IndexArgument& address, const Extents&... extents) {
  static_assert(sizeof...(Extents) > 0, "tile: a tensor needs at least one extent. Give them after the address");
  static_assert(!detail::NibbleType<T>, "tile: a 4-bit element has no address. Use view<T> of a tensor_at<uint8_t>");
  const detail::RegionRef tensor = detail::recorder().tensor_at(
      dtype_of<T>, address.value, {detail::IndexArgument(extents).value...}, address.location);
  return detail::indexable<T, detail::Scope::Global>(tensor, std::index_sequence_for<Extents...>());
}

/// target(j, i) = source(i, j), converted.
template <detail::RegionOperand Source, detail::RegionOperand Target>
void transpose(const Source& source, const Target& target, SourceLocation where = SourceLocation::here()) {
  if constexpr (detail::rank_of<Source>() != 2 || detail::rank_of<Target>() != 2) {
    static_assert(detail::never<Source>, "tile: wrong rank. transpose takes matrices; index away the other axes");
  } else if constexpr (detail::Corner<Source> && detail::Corner<Target>) {
    detail::check_same_shape<Source, Target>();
  } else if constexpr (detail::Corner<Source>) {
    transpose(detail::tile_at(source, [&](size_t axis) { return detail::extent_of(target, 1 - axis); }), target, where);
  } else {
    using Swapped =
        detail::TileOperand<typename Source::ElementT, Source::scope, Source::extents[1], Source::extents[0]>;
    copy(Swapped(detail::recorder().transposed(source.region())), target, {}, {}, {}, where);
  }
}

/// The matrix that turns a convolution of `images`, [batch, height, width, channels], into a gemm. It has a row for
/// each output pixel, and a column for each filter row, filter column and channel, the last fastest.
template <detail::TileLike Images>
auto im2col(const Images& images, const detail::IndexArgument& filter_height, const detail::IndexArgument& filter_width,
            const detail::IndexArgument& stride = 1, const detail::IndexArgument& padding = 0,
            const detail::IndexArgument& dilation = 1) {
  static_assert(Images::rank == 4 && Images::scope == detail::Scope::Global,
                "tile: wrong rank. im2col takes a tensor of [batch, height, width, channels]");
  const detail::RegionRef matrix = detail::recorder().patches(
      images.region(), {filter_height.value, filter_width.value, stride.value, padding.value, dilation.value},
      filter_height.location);
  return detail::indexable<typename Images::ElementT, Images::scope>(matrix, std::make_index_sequence<2>());
}

}  // namespace tile
