// Sorting along an axis, and finding the first few of that order.
#pragma once

#include "tile/lang/combine.hpp"

namespace tile {

/// Either way, equal elements keep their order, 0 equals -0, and NaNs come last.
enum class SortOrder : uint8_t { Ascending, Descending };

namespace detail {

template <size_t axis, bool shortens, TileLike Source, class Target>
constexpr bool holds_sorted() {
  if constexpr (Ignored<Target>) {
    return true;
  } else if constexpr (Target::rank != Source::rank) {
    return false;
  } else {
    return []<size_t... axes>(std::index_sequence<axes...>) {
      return ((may_agree(Source::extents[axes], Target::extents[axes]) ||
               (shortens && axes == axis && Target::extents[axes] < Source::extents[axes])) &&
              ...);
    }(std::make_index_sequence<Source::rank>());
  }
}

template <class Target>
concept HoldsIndices =
    Ignored<Target> || (is_integer(dtype_of<typename Target::ElementT>) && sizeof(typename Target::ElementT) >= 4);

template <size_t axis, bool shortens, class Source, class Values, class Indices>
void record_sort(const Source& source, const Values& values, const Indices& indices, SortOrder order,
                 SourceLocation where) {
  if constexpr (std::same_as<Indices, Reversed>) {
    static_assert(never<Source>, "tile: `reversed` is for scans. Use SortOrder::Descending");
  } else if constexpr (!TileLike<Source> || !(TileLike<Values> || Ignored<Values>) ||
                       !(TileLike<Indices> || Ignored<Indices>) || (Ignored<Values> && Ignored<Indices>)) {
    static_assert(never<Source>,
                  "tile: this takes tiles and regions, and std::ignore for one target. For a corner, use a Slice");
  } else if constexpr (axis >= Source::rank) {
    static_assert(never<Source>, "tile: wrong rank. The axis must be one of the tile's");
  } else if constexpr (!holds_sorted<axis, shortens, Source, Values>() ||
                       !holds_sorted<axis, shortens, Source, Indices>()) {
    static_assert(never<Source>,
                  "tile: the extents disagree. The targets have the source's shape; those of reduce_topk may be "
                  "shorter on the axis");
  } else {
    constexpr bool holds_indices = HoldsIndices<Indices>;  // a concept would explain itself at length
    static_assert(holds_indices, "tile: indices are integers of 32 or 64 bits. Make their target int32_t");
    recorder().sort(source.region(), region_if_wanted(values), region_if_wanted(indices), static_cast<int>(axis),
                    order == SortOrder::Descending, shortens, where);
  }
}

}  // namespace detail

/// `values` gets each line of `source` in order, and `indices` where they were. Either may be std::ignore.
template <size_t axis, class Source, class Values, class Indices>
void sort(const Source& source, const Values& values, const Indices& indices, SortOrder order = SortOrder::Ascending,
          SourceLocation where = SourceLocation::here())
  requires(detail::RegionOperand<Source> && !std::same_as<Indices, SortOrder>)
{
  detail::record_sort<axis, false>(source, values, indices, order, where);
}

template <size_t axis, detail::RegionOperand Source, class Values>
void sort(const Source& source, const Values& values, SortOrder order = SortOrder::Ascending,
          SourceLocation where = SourceLocation::here()) {
  detail::record_sort<axis, false>(source, values, std::ignore, order, where);
}

/// As many of the first of that order as the targets hold: by default, the largest.
template <size_t axis, detail::RegionOperand Source, class Values, class Indices>
void reduce_topk(const Source& source, const Values& values, const Indices& indices,
                 SortOrder order = SortOrder::Descending, SourceLocation where = SourceLocation::here()) {
  detail::record_sort<axis, true>(source, values, indices, order, where);
}

TILE_DETAIL_NEEDS_AXIS(sort)
TILE_DETAIL_NEEDS_AXIS(reduce_topk)

}  // namespace tile
