// Reductions (reduce_sum, reduce_max...) and scans (cumsum...) of tiles, with the static checks of their shapes.
#pragma once

#include "tile/lang/tile_ops.hpp"

namespace tile {
namespace detail {

template <Op op, Fold fold, TileLike Source>
constexpr void check_terms() {
  static_assert(!needs_integers(op) || is_integer(dtype_of<typename Source::ElementT>),
                "tile: a bitwise reduction needs integers. Use view<uint32_t>, or convert with copy");
}

template <Op op, Fold fold, size_t axis, TileLike Source, TileLike Target, class... Options>
void reduce(const Source& source, const Target& target, SourceLocation where, const Options&... options) {
  std::conditional_t<fold == Fold::Position, OptionSet<IdOption>,
                     OptionSet<Accumulate, IdOption>>::template check<false, Options...>();
  if constexpr (axis >= Source::rank || Target::rank != (Source::rank > 1 ? Source::rank - 1 : 1)) {
    static_assert(never<Source>, "tile: wrong rank. A reduction's target has the source's other axes, or one element");
  } else if constexpr ((fold == Fold::Position || needs_integers(op)) &&
                       !is_integer(dtype_of<typename Target::ElementT>)) {
    static_assert(never<Source>, "tile: this reduction gives integers. Make its target int32_t");
  } else {
    constexpr bool agree = []<size_t... axes>(std::index_sequence<axes...>) {
      return (may_agree(Source::extents[axes < axis ? axes : axes + 1], Target::extents[axes]) && ...);
    }(std::make_index_sequence<Source::rank - 1>());
    static_assert(agree, "tile: the extents disagree. A reduction's target has the source's other extents");
    check_terms<op, fold, Source>();
  }
  const auto record = [&] {
    recorder().reduce(op, fold, source.region(), target.region(), static_cast<int>(axis),
                      has_option<Accumulate, Options...>, where);
  };
  record_with_id(where, record, options...);
}

template <Op op, Fold fold, size_t axis, RegionOperand Source, RegionOperand Target, class... Options>
  requires(Corner<Source> || Corner<Target>)
void reduce(const Source& source, const Target& target, SourceLocation where, const Options&... options) {
  if constexpr (Corner<Source>) {
    static_assert(never<Source>, "tile: a corner does not say how many terms to reduce. Use a Slice");
  } else {
    const auto extent = [&](size_t kept) {
      return Source::rank > 1 ? extent_of(source, kept < axis ? kept : kept + 1) : expr_of(int64_t{1});
    };
    reduce<op, fold, axis>(source, tile_at(target, extent), where, options...);
  }
}

template <Op op, Fold fold, TileLike Source>
auto reduce_all(const Source& source, SourceLocation where) {
  check_terms<op, fold, Source>();
  static_assert(fold != Fold::Position || Source::rank == 1,
                "tile: wrong rank. Give the axis and a target, or reshape to one axis");
  using Result = TypeFor<fold == Fold::Position ? DType::Int32 : promoted(dtype_of<typename Source::ElementT>)>;
  return Value<Result>(recorder().reduce_all(op, fold, source.region(), where));
}

template <Op op, size_t axis, RegionOperand Source, RegionOperand Target, class... Options>
void scan(const Source& source, const Target& target, SourceLocation where, const Options&... options) {
  OptionSet<Reversed, IdOption>::check<false, Options...>();
  static_assert(axis < rank_of<Source>(), "tile: wrong rank. The scan's axis must be one of the tile's");
  check_same_shape<Source, Target>();
  const auto record = [&] {
    recorder().scan(op, region_of(source), region_of(target), static_cast<int>(axis), has_option<Reversed, Options...>,
                    where);
  };
  record_with_id(where, record, options...);
}

template <class Source>
constexpr void refuse_missing_axis() {
  static_assert(never<Source>, "tile: this works along an axis. Give it, as in reduce_sum<1>(source, target)");
}

}  // namespace detail

/// The overload for a call that left out the axis.
#define TILE_DETAIL_NEEDS_AXIS(function)                                               \
  template <detail::RegionOperand Source, detail::RegionOperand Target, class... Rest> \
  void function(const Source&, const Target&, const Rest&...) {                        \
    detail::refuse_missing_axis<Source>();                                             \
  }

#define TILE_DETAIL_ALONG_AXIS(function, ...)                                                                     \
  TILE_DETAIL_NEEDS_AXIS(function)                                                                                \
  template <size_t axis, detail::RegionOperand Source, detail::RegionOperand Target, class O1 = detail::NoOption, \
            class O2 = detail::NoOption>                                                                          \
  void function(const Source& source, const Target& target, const O1& o1 = {}, const O2& o2 = {},                 \
                SourceLocation where = SourceLocation::here()) {                                                  \
    detail::__VA_ARGS__(source, target, where, o1, o2);                                                           \
  }

/// `reduce_sum<axis>(source, target[, accumulate])` folds one axis, and `reduce_sum(source)` gives the fold of all.
#define TILE_DETAIL_REDUCTION(function, op, fold)                                      \
  TILE_DETAIL_ALONG_AXIS(function, reduce<detail::Op::op, detail::Fold::fold, axis>)   \
  template <detail::TileLike Source>                                                   \
  auto function(const Source& source, SourceLocation where = SourceLocation::here()) { \
    return detail::reduce_all<detail::Op::op, detail::Fold::fold>(source, where);      \
  }
TILE_DETAIL_REDUCTION(reduce_sum, Add, Values)
TILE_DETAIL_REDUCTION(reduce_max, Max, Values)
TILE_DETAIL_REDUCTION(reduce_min, Min, Values)
TILE_DETAIL_REDUCTION(reduce_abssum, Add, Magnitudes)
TILE_DETAIL_REDUCTION(reduce_absmax, Max, Magnitudes)
TILE_DETAIL_REDUCTION(reduce_bitand, BitAnd, Values)
TILE_DETAIL_REDUCTION(reduce_bitor, BitOr, Values)
TILE_DETAIL_REDUCTION(reduce_bitxor, BitXor, Values)
TILE_DETAIL_REDUCTION(reduce_argmax, Max, Position)
TILE_DETAIL_REDUCTION(reduce_argmin, Min, Position)

/// `cumsum<axis>(source, target[, reversed])`: each element is the fold of those up to and including it.
TILE_DETAIL_ALONG_AXIS(cumsum, scan<detail::Op::Add, axis>)
TILE_DETAIL_ALONG_AXIS(cummax, scan<detail::Op::Max, axis>)
TILE_DETAIL_ALONG_AXIS(cummin, scan<detail::Op::Min, axis>)
#undef TILE_DETAIL_REDUCTION
#undef TILE_DETAIL_ALONG_AXIS

}  // namespace tile
