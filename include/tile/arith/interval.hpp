// Interval arithmetic on integers, from which the analyzer gets the range of an index.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tile/support/integer.hpp"

namespace tile::detail {

/// The integers from `low` to `high`. The extreme values stand for no bound, and arithmetic saturates to them.
struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;

  bool is_point() const { return low == high && is_bounded(); }
  bool is_bounded() const { return is_bound(low) && is_bound(high); }
  bool within(Interval outer) const { return low >= outer.low && high <= outer.high; }

  static bool is_bound(int64_t end) { return end != INT64_MIN && end != INT64_MAX; }
};

inline constexpr Interval int32_range{INT32_MIN, INT32_MAX};

inline Interval intersect(Interval a, Interval b) { return {std::max(a.low, b.low), std::min(a.high, b.high)}; }
inline Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

inline Interval operator+(Interval a, Interval b) {
  const auto add = [](int64_t x, int64_t y, int64_t unbounded) {
    int64_t sum = 0;
    return !Interval::is_bound(x) || !Interval::is_bound(y) || __builtin_add_overflow(x, y, &sum) ? unbounded : sum;
  };
  return {add(a.low, b.low, INT64_MIN), add(a.high, b.high, INT64_MAX)};
}

/// The hull of `combine` on the four pairs of ends, for a function that is monotonic in each operand.
template <class Combine>
Interval over_corners(Interval a, Interval b, const Combine& combine) {
  const auto [low, high] =
      std::minmax({combine(a.low, b.low), combine(a.low, b.high), combine(a.high, b.low), combine(a.high, b.high)});
  return {low, high};
}

inline Interval operator*(Interval a, Interval b) {
  return over_corners(a, b, [](int64_t x, int64_t y) -> int64_t {
    int64_t product = 0;
    if (x == 0 || y == 0) return 0;
    if (Interval::is_bound(x) && Interval::is_bound(y) && !__builtin_mul_overflow(x, y, &product)) return product;
    return (x < 0) != (y < 0) ? INT64_MIN : INT64_MAX;
  });
}

/// For a divisor that is positive throughout.
inline Interval floor_div(Interval a, Interval divisor) {
  return over_corners(a, divisor, [](int64_t x, int64_t y) { return Interval::is_bound(x) ? floor_div(x, y) : x; });
}

}  // namespace tile::detail
