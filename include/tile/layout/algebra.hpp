// Operations on layouts. Each states its postcondition, which is its property test.
#pragma once

#include <algorithm>
#include <string>

#include "tile/layout/layout.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/format.hpp"
#include "tile/support/integer.hpp"
#include "tile/support/list.hpp"
#include "tile/support/text.hpp"

namespace tile::detail {

/// How many numbers the digits can write.
inline int64_t span(const Digits& digits) {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

/// Adds what `number` contributes to `coordinate`.
inline void advance(List<int64_t>& coordinate, const Digits& digits, int64_t number) {
  for (const Digit& digit : digits) {
    if (digit.axis != no_axis) coordinate[digit.axis] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
}

inline List<int64_t> coordinate_of(const FragmentLayout& layout, int64_t thread, int64_t reg) {
  List<int64_t> coordinate(layout.shape.size());
  advance(coordinate, layout.threads, thread);
  advance(coordinate, layout.registers, reg);
  return coordinate;
}

/// The same map with the fewest digits, so that equal maps have equal digits.
inline Digits normalized(const Digits& digits) {
  Digits merged;
  for (Digit digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.axis == no_axis) digit.stride = 0;
    if (!merged.empty() && merged.back().axis == digit.axis &&
        merged.back().extent * merged.back().stride == digit.stride) {
      merged.back().extent *= digit.extent;
    } else {
      merged.push_back(digit);
    }
  }
  return merged;
}

/// The same map, with a digit boundary at `place`. The digit that straddles it must divide there.
inline Digits split_at(const Digits& digits, int64_t place) {
  Digits result;
  int64_t below = 1;
  for (const Digit& digit : digits) {
    if (below < place && below * digit.extent > place) {
      const int64_t low = place / below;
      result.push_back({low, digit.axis, digit.stride});
      result.push_back({digit.extent / low, digit.axis, digit.stride * low});
    } else {
      result.push_back(digit);
    }
    below *= digit.extent;
  }
  return result;
}

/// The extent that the digits cover on `axis`: the shape's, or more where the layout is padded.
inline int64_t cover(const FragmentLayout& layout, int axis) {
  int64_t extent = 1;
  for (const Digits* digits : {&layout.threads, &layout.registers}) {
    for (const Digit& digit : *digits) extent *= digit.axis == axis ? digit.extent : 1;
  }
  return extent;
}

inline bool is_padded(const FragmentLayout& layout) {
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (cover(layout, static_cast<int>(axis)) != layout.shape[axis]) return true;
  }
  return false;
}

/// How many threads hold each element.
inline int64_t replicas(const FragmentLayout& layout) {
  int64_t count = 1;
  for (const Digit& digit : layout.threads) count *= digit.axis == no_axis ? digit.extent : 1;
  return count;
}

/// The layout of a tile of `shape` whose axis `a` follows axis `source_axes[a]` of `source`, or has extent 1 where that
/// is no_axis. A thread that holds an element of `source` holds the matching element of the result: axes that are
/// dropped become replication. This is a transpose, the result of a reduction and the operand of a broadcast.
inline FragmentLayout project(const FragmentLayout& source, const List<int>& source_axes) {
  FragmentLayout result;
  for (const int axis : source_axes) result.shape.push_back(axis == no_axis ? 1 : source.shape[axis]);
  const auto moved = [&](Digit digit) {
    const auto* found = find_item(source_axes, digit.axis);
    const bool kept = digit.axis != no_axis && found != source_axes.end();
    digit.axis = kept ? static_cast<int>(found - source_axes.begin()) : no_axis;
    return digit;
  };
  for (const Digit& digit : source.threads) result.threads.push_back(moved(digit));
  for (const Digit& digit : source.registers) {
    if (moved(digit).axis != no_axis) result.registers.push_back(moved(digit));
  }
  result.threads = normalized(result.threads);
  result.registers = normalized(result.registers);
  return result;
}

/// If true, each element has the same threads in both, so that moving between them is a renaming of registers.
inline bool same_owners(const FragmentLayout& a, const FragmentLayout& b) {
  return a.shape == b.shape && normalized(a.threads) == normalized(b.threads);
}

/// The element offset before the swizzle: the number that `digits` write for `coordinate`.
inline int64_t linear_offset(const Digits& digits, const List<int64_t>& coordinate) {
  int64_t offset = 0;
  int64_t place = 1;
  for (const Digit& digit : digits) {
    if (digit.axis != no_axis) offset += coordinate[digit.axis] / digit.stride % digit.extent * place;
    place *= digit.extent;
  }
  return offset;
}

/// Its own inverse. It keeps each 16-byte piece whole, and within its row of `swizzle_bytes`.
constexpr int64_t swizzled(int64_t byte_address, int64_t swizzle_bytes) {
  if (swizzle_bytes == 0) return byte_address;
  return byte_address ^ (byte_address / bank_line_bytes % (swizzle_bytes / swizzle_piece_bytes) * swizzle_piece_bytes);
}

inline std::string to_string(const Digits& digits) {
  const auto spell = [](const Digit& digit) {
    return digit.axis == no_axis ? formatted("{}: same", digit.extent)
                                 : formatted("{}: axis{}*{}", digit.extent, digit.axis, digit.stride);
  };
  return formatted("[{}]", join(digits, ", ", spell));
}

inline std::string to_string(const FragmentLayout& layout) {
  return formatted("threads {} registers {}", to_string(layout.threads), to_string(layout.registers));
}

inline std::string to_string(const SharedLayout& layout) {
  return formatted("offsets {} swizzle {}", to_string(layout.digits), layout.swizzle_bytes);
}

}  // namespace tile::detail
