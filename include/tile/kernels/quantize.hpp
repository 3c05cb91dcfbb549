// Rounds rows to 8 or 4 bits, with a scale for each group of their elements.
#pragma once

#include "tile/kernels/rows.hpp"

namespace tile::kernels {
namespace detail {

template <class T>
constexpr float largest_of() {
  if constexpr (std::same_as<T, int8_t>) return 127;
  if constexpr (std::same_as<T, int4_t>) return 7;
  if constexpr (std::same_as<T, float8_e4m3>) return 448;
  if constexpr (std::same_as<T, float8_e5m2>) return 57344;
  if constexpr (std::same_as<T, float4_e2m1>) return 6;
  return 0;
}

/// The scale that takes `peak` to the top of Q's range, as an S holds it. A power of two is the OCP's microscaling
/// formats': it takes the peak to the top binade, where it may saturate.
template <class Q, class S>
Value<float> scale_for(const Value<float>& peak) {
  const auto binade = [](const Value<float>& x) { return bit_cast<float>(bit_cast<uint32_t>(x) & 0x7f800000U); };
  if constexpr (std::same_as<S, float8_e8m0>) return cast<S>(binade(peak) / binade(largest_of<Q>()));
  return cast<S>(peak / largest_of<Q>());
}

template <Rows X, class Q, class Scales, class Sums>
void quantize_rows(const X& x, const Q& q, const Scales& scales, const Sums& sums, SourceLocation where) {
  using Code = typename Q::ElementT;
  constexpr float largest = largest_of<Code>();
  static_assert(largest > 0, "tile: quantize gives int8_t, int4_t or floats of 8 or 4 bits. Convert with evaluate");
  static_assert(!is_integer<typename Scales::ElementT>, "tile: scales are floats. For bytes of e8m0, take a view");
  const auto terms = without_factors(x);
  const Index width = columns_of(terms);
  const Index groups = extent_of<1>(scales);
  const Index size = width / groups;
  require_constant_row(width, where);
  require_shape(q, rows_of(terms), width, where);
  require({extent_of<0>(scales) == rows_of(terms) && size * groups == width, where},
          "the scales must have x's rows, and a number of groups that divides its columns");
  const Index parts = min(ceildiv(width, 32 * 1024), 8);
  const Index workers = min(ceildiv(width, 1024 * parts) * 32, 1024);
  for (auto m : Kernel(rows_of(terms), threads(workers), spread(parts), dependent_launch)) {
    const auto values = fragment_of<float>("values", groups, size);
    const auto steps = fragment_of<float>("steps", groups);
    const auto inverses = fragment_of<float>("inverses", groups);
    const Value<float> factor = factor_of(x, m);
    for (auto [g, k] : Parallel(groups, size)) values(g, k) = terms(m, g * size + k) * factor;
    reduce_absmax<1>(values, steps);
    for (auto g : Parallel(groups)) {
      steps(g) = scale_for<Code, typename Scales::ElementT>(steps(g));
      inverses(g) = select(steps(g) > 0x1p-128F, 1 / steps(g), 0);
      scales(m, g) = steps(g);
    }
    for (auto [g, k] : Parallel(groups, size)) {
      const auto scaled = values(g, k) * inverses(g);
      values(g, k) = is_integer<Code> ? Value<float>(clamp(rint(scaled), -largest, largest)) : scaled;
      q(m, g * size + k) = values(g, k);
    }
    if constexpr (TensorOfRank<Sums, 2>) {
      reduce_sum<1>(values, inverses);
      for (auto g : Parallel(groups)) sums(m, g) = inverses(g) * steps(g);
    }
  }
}

}  // namespace detail

/// x is about q * scales, for q of [M, K] and scales of [M, groups]. q is int8_t, int4_t or a float of 8 or 4 bits.
/// With float8_e8m0 scales for each 32, it is MXFP8 or MXFP4. x may be rms_normalized.
template <Rows X, TensorOfRank<2> Q, TensorOfRank<2> Scales>
void quantize(const X& x, const Q& q, const Scales& scales, SourceLocation where = SourceLocation::here()) {
  detail::quantize_rows(x, q, scales, std::ignore, where);
}

/// The same to int8_t, with the sum of each group of q * scales, as integer_linear takes it.
template <Rows X, TensorOfRank<2> Q, TensorOfRank<2> Scales, TensorOfRank<2> Sums>
  requires std::same_as<typename Q::ElementT, int8_t>
void quantize(const X& x, const Q& q, const Scales& scales, const Sums& sums,
              SourceLocation where = SourceLocation::here()) {
  detail::require_shape(sums, extent_of<0>(scales), extent_of<1>(scales), where);
  detail::quantize_rows(x, q, scales, sums, where);
}

}  // namespace tile::kernels
