// The layouts that the compiler picks from: coalesced and MMA layouts for fragments, and row-major and swizzled ones
// for shared tiles.
#pragma once

#include <array>
#include <bit>
#include <numeric>

#include "tile/layout/algebra.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// The threads of a block that hold fragments: whole warps, or a power of two within one, so that shuffles are regular.
constexpr int64_t fragment_threads(int64_t threads, int64_t warp_width) {
  return threads < warp_width ? static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(threads)))
                              : threads / warp_width * warp_width;
}

/// Each thread holds runs of `run` elements along `fast_axis`, and up to `most_lanes` neighbouring lanes hold
/// neighbouring runs. Warps go to the slow axes first, which keeps reductions along the fast axis within a warp where
/// there are enough rows.
inline FragmentLayout coalesced_layout(const List<int64_t>& shape, int64_t threads, int64_t warp_width, int fast_axis,
                                       int64_t run, int64_t most_lanes = INT64_MAX) {
  FragmentLayout layout{shape, {}, {}};
  List<int64_t> covered(shape.size(), 1);
  const auto remaining = [&](int axis) { return ceil_div(shape[axis], covered[axis]); };
  const auto take = [&](Digits& digits, int axis, int64_t extent) {
    digits.push_back({extent, axis, covered[axis]});
    covered[axis] *= extent;
    return extent;
  };
  List<int> fast_to_slow{fast_axis};
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (axis != fast_axis) fast_to_slow.push_back(axis);
  }

  take(layout.registers, fast_axis, run);
  int64_t lanes = std::min(fragment_threads(threads, warp_width), warp_width);
  int64_t warps = fragment_threads(threads, warp_width) / lanes;
  for (const int axis : fast_to_slow) {
    const auto wanted = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(remaining(axis))));
    lanes /= take(layout.threads, axis, std::min({lanes, wanted, axis == fast_axis ? most_lanes : lanes}));
  }
  layout.threads.push_back({lanes, no_axis, 0});
  for (const int axis : reversed(fast_to_slow)) warps /= take(layout.threads, axis, std::gcd(warps, remaining(axis)));
  const int longest = *std::max_element(fast_to_slow.begin(), fast_to_slow.end(),
                                        [&](int a, int b) { return remaining(a) < remaining(b); });
  if (remaining(longest) > 1) warps /= take(layout.threads, longest, warps);
  layout.threads.push_back({warps, no_axis, 0});
  for (const int axis : fast_to_slow) take(layout.registers, axis, remaining(axis));

  layout.threads = normalized(layout.threads);
  layout.registers = normalized(layout.registers);
  return layout;
}

/// How one warp holds a small matrix. For example, with lanes {4: column * 2, 8: row} and registers {2: column, 2: row
/// * 8}, lane 5 holds (1, 2), (1, 3), (9, 2) and (9, 3) of 16 x 8.
struct WarpPiece {
  int64_t rows;
  int64_t columns;
  std::array<Digit, 3> lanes;
  std::array<Digit, 2> registers;
};

/// A matrix made of such pieces. Warps interleave down the rows, so that neighbouring ones hold neighbouring rows, and
/// split the columns into contiguous parts.
inline FragmentLayout tiled_layout(const WarpPiece& piece, int64_t rows, int64_t columns, int64_t row_warps,
                                   int64_t column_warps) {
  const int64_t across = ceil_div(columns, piece.columns * column_warps);
  const int64_t row_step = piece.rows * row_warps;
  return {{rows, columns},
          normalized({piece.lanes[0],
                      piece.lanes[1],
                      piece.lanes[2],
                      {row_warps, 0, piece.rows},
                      {column_warps, 1, piece.columns * across}}),
          normalized({piece.registers[0],
                      piece.registers[1],
                      {across, 1, piece.columns},
                      {ceil_div(rows, row_step), 0, row_step}})};
}

/// The same, where every column of warps holds its rows whole.
inline FragmentLayout whole_rows_layout(const WarpPiece& piece, int64_t rows, int64_t columns, int64_t row_warps,
                                        int64_t column_warps) {
  FragmentLayout layout = tiled_layout(piece, rows, columns, row_warps, 1);
  if (column_warps > 1) layout.threads.push_back({column_warps, no_axis, 0});
  return layout;
}

inline SharedLayout row_major_layout(const List<int64_t>& shape) {
  SharedLayout layout;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis)
    layout.digits.push_back({shape[axis], axis, 1});
  return layout;
}

/// The widest swizzle that divides a row, or 0.
constexpr int64_t widest_swizzle(int64_t row_bytes) {
  const int64_t width = power_of_two_factor(row_bytes, bank_line_bytes);
  return width >= 2 * swizzle_piece_bytes ? width : 0;
}

/// A matrix as slabs one swizzle wide, in which the same 16-byte column of eight rows in a row meets every bank once.
/// Rows that no swizzle divides stay row-major: an odd number of 16-byte pieces has that property as it is.
inline SharedLayout swizzled_layout(int64_t rows, int64_t columns, int64_t element_bytes, int64_t width = 0) {
  if (width == 0) width = widest_swizzle(columns * element_bytes);
  if (width == 0) return row_major_layout({rows, columns});
  const int64_t slab = width / element_bytes;
  return {{{slab, 1, 1}, {round_up(rows, swizzle_rows), 0, 1}, {columns / slab, 1, slab}}, width};
}

/// A tile for each of `count` pipeline stages, one after another along a new first axis.
inline SharedLayout stacked_layout(SharedLayout layout, int64_t count) {
  for (Digit& digit : layout.digits) digit.axis += digit.axis != no_axis ? 1 : 0;
  layout.digits.push_back({count, 0, 1});
  return layout;
}

/// A tile whose last two axes are such a matrix, for each index of the axes before them.
inline SharedLayout swizzled_matrices(const List<int64_t>& shape, int64_t element_bytes) {
  SharedLayout layout = swizzled_layout(shape[shape.size() - 2], shape.back(), element_bytes);
  for (size_t axis = shape.size() - 2; axis-- > 0;) layout = stacked_layout(layout, shape[axis]);
  return layout;
}

/// The swizzle acts on absolute addresses, and repeats after eight rows.
inline int64_t alignment_of(const SharedLayout& layout) {
  return std::max(swizzle_piece_bytes, swizzle_rows * layout.swizzle_bytes);
}

}  // namespace tile::detail
