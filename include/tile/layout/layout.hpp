// Layouts as plain data: which thread and register hold each element of a fragment, and where each element of a shared
// tile lies. A number (a thread, a register, an offset) is written in mixed radix, fastest digit first, and each digit
// moves along one axis of the tile. Scripts and the report spell a digit as `extent: axis*stride`.
//
// A 4 x 8 fragment on 8 threads, each of which holds two pairs of neighbours (T is the thread, r the register):
//
//   threads [4: axis1*2, 2: axis0*1]  registers [2: axis1*1, 2: axis0*2]
//
//   T0r0 T0r1 T1r0 T1r1 T2r0 T2r1 T3r0 T3r1     Thread 6 has the digits (2, 1), which give column 4 and row 1.
//   T4r0 T4r1 T5r0 T5r1 T6r0 T6r1 T7r0 T7r1     Register 3 has the digits (1, 1), which give column 1 and row 2.
//   T0r2 T0r3 T1r2 T1r3 T2r2 T2r3 T3r2 T3r3     So T6r3 holds the element (3, 5).
//   T4r2 T4r3 T5r2 T5r3 T6r2 T6r3 T7r2 T7r3
//
// The sums of its rows. The digits on axis 1 are gone, so four threads hold each element alike:
//
//   threads [4: same, 2: axis0*1]  registers [2: axis0*2]      T0 to T3 hold sums 0 and 2, and T4 to T7 sums 1 and 3
//
// A shared 8 x 128 tile of 2-byte elements, as two slabs of 64 columns:
//
//   offsets [64: axis1*1, 8: axis0*1, 2: axis1*64] swizzle 128
//
// The element (3, 72) has the digits (8, 3, 1), so its offset is 8 + 3 * 64 + 1 * 512 = 712, or byte 1424. That is
// piece 1 of the 128-byte line 11. The swizzle moves it to piece 1 ^ (11 % 8) = 2, at byte 1440. So the eight rows of a
// column fall in eight different groups of banks.
#pragma once

#include <cstdint>

#include "tile/support/list.hpp"

namespace tile::detail {

inline constexpr int no_axis = -1;

/// A swizzle permutes pieces of this size, by the number of their line. A line spans all banks of shared memory.
inline constexpr int64_t swizzle_piece_bytes = 16;
inline constexpr int64_t bank_line_bytes = 128;
/// The rows of a slab after which every swizzle repeats.
inline constexpr int64_t swizzle_rows = 8;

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
