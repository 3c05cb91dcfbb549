// The order of weights that are packed ahead. Users save such weights, so it never changes.
//
// Element (n, k) of a matrix lies at [n / 32, k / g, n % 32, k % g], where g elements fill 32 bits. That is the order
// in which every CPU's dot-product instructions take the second operand of a gemm.
#pragma once

#include "tile/data/dtype.hpp"

namespace tile::detail {

template <class T>
concept Packable = ElementType<T> && !NibbleType<T>;

inline constexpr int64_t packed_lines = 32;
template <Packable T>
inline constexpr int64_t packed_group = sizeof(T) < 4 ? 4 / sizeof(T) : 1;

}  // namespace tile::detail
