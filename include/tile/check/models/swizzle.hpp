// The shared-memory swizzle of TMA and wgmma. It restates the PTX manual and is not taken from layout/, so that a
// mistake there does not cancel out.
#pragma once

#include <cstdint>

namespace tile::detail {

/// Bits 7 to 9 of an address flip bits 4 to 6: one of them for a `width` of 32 bytes, two for 64 and all three for 128.
constexpr int64_t swizzled_address(int64_t address, int64_t width) {
  return width == 0 ? address : address ^ (address >> 3 & (width - 16));
}

}  // namespace tile::detail
