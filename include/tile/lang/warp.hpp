// Shuffles, votes and warp reductions, for use inside Threads(). Every thread of the warp must get to the same one.
#pragma once

#include "tile/lang/scalar_ops.hpp"

namespace tile {

/// The `value` of another lane. Where the warp has no such lane, a thread gets its own.
#define TILE_DETAIL_SHUFFLE(function, kind)                                                              \
  template <detail::KernelValue A>                                                                       \
  auto function(const A& value, const detail::IndexArgument& lane) {                                     \
    return Value<typename A::ValueType>(                                                                 \
        detail::recorder().shuffle(detail::ShuffleKind::kind, value.expr(), lane.value, lane.location)); \
  }
TILE_DETAIL_SHUFFLE(shuffle, Index)
TILE_DETAIL_SHUFFLE(shuffle_xor, Xor)
TILE_DETAIL_SHUFFLE(shuffle_up, Up)
TILE_DETAIL_SHUFFLE(shuffle_down, Down)
#undef TILE_DETAIL_SHUFFLE

/// Bit i is the condition of the warp's lane i.
inline Value<uint32_t> ballot(const detail::Located& condition) {
  return Value<uint32_t>(detail::recorder().ballot(condition.value, condition.location));
}

inline Value<bool> vote_any(const detail::Located& condition) { return ballot(condition) != 0U; }

inline Value<bool> vote_all(const detail::Located& condition) {
  return ballot({!Value<bool>(detail::recorder().cast(DType::Bool, condition.value)), condition.location}) == 0U;
}

/// `combine(earlier, later)`, which must be associative, over the warp's lanes in order. Every lane gets the result.
template <detail::KernelValue A, class Combine>
auto warp_reduce(const A& value, const Combine& combine, SourceLocation where = SourceLocation::here()) {
  using Term = Value<detail::TypeFor<detail::promoted(detail::type_of<A>)>>;
  static_assert(
      requires(const Term& term) { Term(combine(term, term)); },
      "tile: the function must take two values and give one");
  const detail::Extents place = detail::recorder().place_in_warp(where);
  const Index lane(place.items[0]);
  const Index lanes(place.items[1]);
  detail::ExprRef total = Term(value).expr();
  for (int64_t distance = 1; distance < detail::warp_lanes; distance *= 2) {
    const Term own(total);
    const Term next = shuffle_down(own, {distance, where});
    // In a whole warp, the lanes that lack a partner play no part in the first lane's result.
    const Term both(combine(own, next));
    total = select(lanes == detail::warp_lanes || lane + distance < lanes, both, own).expr();
  }
  return shuffle(Term(total), {0, where});
}

#define TILE_DETAIL_WARP_REDUCTION(function, op)                                                         \
  template <detail::KernelValue A>                                                                       \
  auto function(const A& value, SourceLocation where = SourceLocation::here()) {                         \
    return warp_reduce(                                                                                  \
        value, [](const auto& a, const auto& b) { return detail::apply<detail::Op::op>(a, b); }, where); \
  }
TILE_DETAIL_WARP_REDUCTION(warp_reduce_sum, Add)
TILE_DETAIL_WARP_REDUCTION(warp_reduce_max, Max)
TILE_DETAIL_WARP_REDUCTION(warp_reduce_min, Min)
#undef TILE_DETAIL_WARP_REDUCTION

}  // namespace tile
