// Layouts as plain data. A number (a thread, a register, an offset) is written in mixed radix, fastest digit first, and
// each digit moves along one axis of the tile.
#pragma once

#include <cstdint>

#include "tile/support/list.hpp"

namespace tile::detail {

inline constexpr int no_axis = -1;

/// A digit's value, from 0 to `extent`, adds value * stride to the coordinate on `axis`. With no axis it is
/// replication.
struct Digit {
  int64_t extent = 1;
  int axis = no_axis;
  int64_t stride = 0;

  bool operator==(const Digit&) const = default;
};
using Digits = List<Digit>;

/// Which thread and register hold each element. The digits may cover more than `shape`; the excess is masked.
struct FragmentLayout {
  List<int64_t> shape;
  Digits threads;
  Digits registers;

  bool operator==(const FragmentLayout&) const = default;
};

/// Where each element lies in memory. After the digits give an offset, the 16-byte pieces within each `swizzle_bytes`
/// are permuted by XOR with the offset's bits from 128 bytes up, as the tensor cores and TMA expect.
struct SharedLayout {
  Digits digits;
  int64_t swizzle_bytes = 0;  // 0, 32, 64 or 128

  bool operator==(const SharedLayout&) const = default;
};

}  // namespace tile::detail
