// Composes a fragment layout with a slice, reshape, transpose or broadcast, or with the inverse of one.
//
// Such a map only moves runs of digits between axes. The access F[i, 32 * a + b] in a loop over 64 x 4 x 32 has three
// links:
//
//   loop i, stride 1  <->  F's axis 0, stride 1      extent 64
//   loop a, stride 1  <->  F's axis 1, stride 32     extent 4
//   loop b, stride 1  <->  F's axis 1, stride 1      extent 32
#pragma once

#include "tile/layout/algebra.hpp"
#include "tile/support/optional.hpp"

namespace tile::detail {

/// A number below `extent` that steps along an axis of one tile, and along an axis of another.
struct Link {
  struct End {
    int axis;
    int64_t stride;
  };
  End from;
  End to;
  int64_t extent;
};
using Links = List<Link>;

inline Links inverted(Links links) {
  for (Link& link : links) std::swap(link.from, link.to);
  return links;
}

/// Cuts each digit where links start and end, and moves the pieces across. One that no link covers gets no axis.
inline Optional<Digits> moved_across(const Digits& digits, const Links& links, const List<int64_t>& shape) {
  Digits moved;
  for (Digit digit : digits) {
    while (digit.axis != no_axis && digit.extent > 1) {
      const Link* covering = nullptr;
      int64_t end = digit.stride * digit.extent;
      for (const Link& link : links) {
        const int64_t link_end = link.from.stride * link.extent;
        if (link.from.axis != digit.axis || (link_end <= digit.stride && link_end < shape[digit.axis])) continue;
        if (link.from.stride <= digit.stride) covering = &link;
        // A link that reaches the end of the axis takes the layout's padding along.
        const int64_t cut = link.from.stride > digit.stride ? link.from.stride : link_end;
        if (cut < shape[digit.axis]) end = std::min(end, cut);
      }
      const int64_t extent = end / digit.stride;
      if (end % digit.stride != 0 || digit.extent % extent != 0 ||
          (covering != nullptr && digit.stride % covering->from.stride != 0))
        return std::nullopt;
      moved.push_back(covering != nullptr
                          ? Digit{extent, covering->to.axis, digit.stride / covering->from.stride * covering->to.stride}
                          : Digit{extent});
      digit = {digit.extent / extent, digit.axis, end};
    }
    moved.push_back(digit);
  }
  return normalized(moved);
}

/// The layout of a tile of `shape` in which a thread holds the elements that are linked to its own of `source`. Threads
/// that no link tells apart become replicas, and what no link reaches goes to more registers.
inline Optional<FragmentLayout> compose(const FragmentLayout& source, const Links& links, const List<int64_t>& shape) {
  const Optional<Digits> threads = moved_across(source.threads, links, source.shape);
  const Optional<Digits> registers = moved_across(source.registers, links, source.shape);
  if (!threads || !registers) return std::nullopt;
  FragmentLayout result{shape, *threads, *registers};
  result.registers.erase_if([](const Digit& digit) { return digit.axis == no_axis; });
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Digits along = result.threads;
    along.insert(along.end(), result.registers.begin(), result.registers.end());
    along.erase_if([&](const Digit& digit) { return digit.axis != axis; });
    sort_stably(along, [](const Digit& a, const Digit& b) { return a.stride < b.stride; });
    int64_t covered = 1;
    for (const Digit& digit : along) {
      if (digit.stride % covered != 0) return std::nullopt;
      result.registers.insert(covered == 1 ? result.registers.begin() : result.registers.end(),
                              {digit.stride / covered, axis, covered});
      covered = digit.stride * digit.extent;
    }
    result.registers.push_back({ceil_div(shape[axis], covered), axis, covered});
  }
  result.registers = normalized(result.registers);
  return result;
}

}  // namespace tile::detail
