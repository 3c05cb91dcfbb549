// Reductions and scans with the user's own associative function, over one tile or several together.
#pragma once

#include <tuple>

#include "tile/lang/reductions.hpp"

namespace tile {
namespace detail {

/// std::ignore, in place of a result that is not wanted.
template <class T>
concept Ignored = std::same_as<std::remove_cvref_t<T>, std::remove_cvref_t<decltype(std::ignore)>>;

template <class Target>
RegionRef region_if_wanted(const Target& target) {
  if constexpr (TileLike<Target>) return target.region();
  return {};
}

template <class T>
auto as_tuple(const T& one_or_several) {
  if constexpr (requires { std::tuple_size<T>::value; }) {
    return one_or_several;
  } else {
    return std::tuple<T>(one_or_several);
  }
}

template <size_t position, class Tuple>
using Member = std::remove_cvref_t<std::tuple_element_t<position, Tuple>>;

template <TileLike Source, class Target>
inline constexpr DType combined_type =
    common_type(dtype_of<typename Source::ElementT>,
                dtype_of<typename std::conditional_t<Ignored<Target>, Source, Target>::ElementT>);

template <size_t axis, bool scans, TileLike Source, class Target>
constexpr bool suits_as_target() {
  if constexpr (Ignored<Target>) {
    return true;
  } else if constexpr (Target::rank != (scans || Source::rank == 1 ? Source::rank : Source::rank - 1)) {
    return false;
  } else {
    return []<size_t... axes>(std::index_sequence<axes...>) {
      return (may_agree(Source::extents[scans || axes < axis ? axes : axes + 1], Target::extents[axes]) && ...);
    }(std::make_index_sequence<Source::rank - (scans ? 0 : 1)>());
  }
}

template <class Function, class... Values>
concept Combines = requires(const Function& function, const Values&... values) {
  requires std::tuple_size_v<decltype(as_tuple(function(values..., values...)))> == sizeof...(Values);
};

template <size_t axis, bool scans, class Sources, class Targets, class Function, size_t... tiles>
void combine_each(Combining kind, const Sources& sources, const Targets& targets, const Function& function,
                  SourceLocation where, std::index_sequence<tiles...> /*tiles*/) {
  if constexpr (!(TileLike<Member<tiles, Sources>> && ...) ||
                !((TileLike<Member<tiles, Targets>> || Ignored<Member<tiles, Targets>>)&&...) ||
                (Ignored<Member<tiles, Targets>> && ...)) {
    static_assert(never<Sources>,
                  "tile: this takes tiles and regions, and std::ignore for some targets. For a corner, use a Slice");
  } else if constexpr (axis >= Member<0, Sources>::rank) {
    static_assert(never<Sources>, "tile: wrong rank. The axis must be one of the tile's");
  } else if constexpr (!((suits_as_target<axis, true, Member<0, Sources>, Member<tiles, Sources>>() &&
                          suits_as_target<axis, scans, Member<0, Sources>, Member<tiles, Targets>>()) &&
                         ...)) {
    static_assert(never<Sources>,
                  "tile: the extents disagree. The sources have one shape. A scan's targets have it too, and a "
                  "reduction's its other axes");
  } else if constexpr (!Combines<Function,
                                 Value<TypeFor<combined_type<Member<tiles, Sources>, Member<tiles, Targets>>>>...>) {
    static_assert(never<Sources>,
                  "tile: the function must take a value of each source, and then a later one of each. It gives a "
                  "value, or a std::tuple with one for each");
  } else {
    static constexpr DType types[] = {combined_type<Member<tiles, Sources>, Member<tiles, Targets>>...};
    const CombinedRegion regions[] = {
        {std::get<tiles>(sources).region(), region_if_wanted(std::get<tiles>(targets)), types[tiles]}...};
    const auto call = [&](const ExprRef* operands, ExprRef* results) {
      const auto given = as_tuple(function(Value<TypeFor<types[tiles]>>(operands[tiles])...,
                                           Value<TypeFor<types[tiles]>>(operands[sizeof...(tiles) + tiles])...));
      ((results[tiles] = expr_of(std::get<tiles>(given))), ...);
    };
    recorder().combine(kind, regions, static_cast<int>(axis), call, where);
  }
}

template <size_t axis, bool scans, class Sources, class Targets, class Function>
void combine_tuples(Combining kind, const Sources& sources, const Targets& targets, const Function& function,
                    SourceLocation where) {
  if constexpr (std::tuple_size_v<Sources> != std::tuple_size_v<Targets>) {
    static_assert(never<Sources>, "tile: give a target for each source, or std::ignore in its place");
  } else {
    combine_each<axis, scans>(kind, sources, targets, function, where,
                              std::make_index_sequence<std::tuple_size_v<Sources>>());
  }
}

}  // namespace detail

/// Folds one axis with `function(earlier, later)`, which must be associative. With std::tuples of tiles, it is
/// `function(earlier..., later...)`, and gives a std::tuple.
template <size_t axis, class Sources, class Targets, class Function>
void reduce_with(const Sources& sources, const Targets& targets, const Function& function,
                 SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  combine_tuples<axis, false>(Combining::Reduce, as_tuple(sources), as_tuple(targets), function, where);
}

/// Each element is such a fold of those up to and including it. With `reversed`, the last element is the earliest.
template <size_t axis, class Sources, class Targets, class Function, class Option = detail::NoOption>
void scan_with(const Sources& sources, const Targets& targets, const Function& function, const Option& /*option*/ = {},
               SourceLocation where = SourceLocation::here()) {
  using namespace detail;
  OptionSet<Reversed>::check<false, Option>();
  combine_tuples<axis, true>(has_option<Reversed, Option> ? Combining::ReversedScan : Combining::Scan,
                             as_tuple(sources), as_tuple(targets), function, where);
}

TILE_DETAIL_NEEDS_AXIS(reduce_with)
TILE_DETAIL_NEEDS_AXIS(scan_with)

}  // namespace tile
