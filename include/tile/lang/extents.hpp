// For functions that take any tensor or view: its extents as values, and tiles whose extents are such values.
#pragma once

#include "tile/lang/views.hpp"

namespace tile {
namespace detail {

/// A tile's name with the line that it was written on, since no default argument can follow a pack.
struct TileName {
  TileName(const char* name, SourceLocation where = SourceLocation::here()) : text(name), location(where) {}

  const char* text;
  SourceLocation location;
};

template <class T, Scope scope, bool reducer = false, class... Extents>
auto allocated(const TileName& name, const Extents&... extents) {
  static_assert(sizeof...(Extents) > 0, "tile: a tile needs at least one extent. Use a Var for a scalar");
  const RegionRef tile =
      recorder().allocate(name.text, dtype_of<T>, scope, {IndexArgument(extents).value...}, reducer, name.location);
  return indexable<T, scope>(tile, std::index_sequence_for<Extents...>());
}

}  // namespace detail

/// The extent of a tensor, tile or view on one axis.
template <size_t axis, detail::TileLike Tile>
Index extent_of(const Tile& tile) {
  static_assert(axis < Tile::rank, "tile: wrong rank. extent_of takes one of the tile's axes");
  return Index(detail::extent_of(tile, axis));
}

/// A Fragment whose extents are values. They must be constant once the kernel is specialised.
template <ElementType T, detail::IntegerOperand... Extents>
auto fragment_of(const detail::TileName& name, const Extents&... extents) {
  return detail::allocated<T, detail::Scope::Fragment>(name, extents...);
}

/// Likewise a Reducer.
template <ElementType T, detail::IntegerOperand... Extents>
auto reducer_of(const detail::TileName& name, const Extents&... extents) {
  return detail::allocated<T, detail::Scope::Fragment, true>(name, extents...);
}

/// Likewise a Shared tile.
template <ElementType T, detail::IntegerOperand... Extents>
auto shared_of(const detail::TileName& name, const Extents&... extents) {
  return detail::allocated<T, detail::Scope::Shared>(name, extents...);
}

/// Likewise a reshape.
template <detail::TileLike Source, detail::IntegerOperand... Extents>
auto reshape_to(const Source& source, const detail::IndexArgument& first, const Extents&... rest) {
  const detail::RegionRef region =
      detail::recorder().reshaped(source.region(), {first.value, detail::IndexArgument(rest).value...}, first.location);
  return detail::indexable<typename Source::ElementT, Source::scope>(region,
                                                                     std::make_index_sequence<1 + sizeof...(rest)>());
}

}  // namespace tile
