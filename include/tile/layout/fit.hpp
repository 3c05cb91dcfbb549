// Finds the digits of a fragment's layout from a table of which thread and register hold each element. This is how a
// function that the user gives to annotate_layout becomes a layout.
#pragma once

#include "tile/layout/algebra.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"
#include "tile/support/map.hpp"
#include "tile/support/optional.hpp"

namespace tile::detail {

/// The coordinate at each place: a thread and a register.
using Placement = Map<List<int64_t>, List<int64_t>>;

inline List<int64_t> last_place(const Placement& placement) {
  List<int64_t> last;
  for (const auto& [place, coordinate] : placement) last = std::max(last, place);
  return last;
}

/// The digits that the first `count` threads, or registers, would have if they have any.
inline Digits guess_digits(const Placement& placement, bool of_threads, int64_t count) {
  const auto at = [&](int64_t number) {
    const List<int64_t>* found = placement.find({of_threads ? number : 0, of_threads ? 0 : number});
    return found != nullptr ? *found : List<int64_t>();
  };
  Digits digits;
  for (int64_t place = 1; place < count; place *= digits.back().extent) {
    const List<int64_t> step = at(place);
    const auto* moved = find_if(step, [](int64_t index) { return index != 0; });
    if (moved == step.end()) break;
    Digit digit{2, static_cast<int>(moved - step.begin()), *moved};
    for (List<int64_t> next = step; (next[digit.axis] += digit.stride, at(place * digit.extent) == next);)
      ++digit.extent;
    digits.push_back(digit);
  }
  return digits;
}

/// A layout, or the remedy for the rule that a placement breaks.
struct FittedLayout {
  Optional<FragmentLayout> layout{};
  std::string remedy{};
};

/// The layout that puts every element where `placement` does, repeated over `threads`.
inline FittedLayout fit_fragment_layout(const List<int64_t>& shape, const Placement& placement, int64_t threads,
                                        int64_t warp_width) {
  const List<int64_t> last = last_place(placement);
  FragmentLayout layout{shape, guess_digits(placement, true, last[0] + 1), guess_digits(placement, false, last[1] + 1)};
  const int64_t used = span(layout.threads);
  bool has_digits = used * span(layout.registers) == product(shape);
  for (const auto& [place, coordinate] : placement) {
    has_digits = has_digits && place[0] < used && place[1] < span(layout.registers) &&
                 coordinate_of(layout, place[0], place[1]) == coordinate;
  }
  if (!has_digits)
    return {.remedy =
                "Make the thread and the register sums of quotients and remainders of single indices, with no gaps"};
  if (threads % used != 0)
    return {.remedy = formatted("It uses {} threads; use a number that divides {}", used, threads)};
  layout.threads.push_back({threads / used, no_axis, 0});
  layout.threads = normalized(layout.threads);
  // Shuffles need the lanes of a warp to be whole digits.
  int64_t place = 1;
  for (const Digit& digit : layout.threads) {
    if (place < warp_width && warp_width % (place * digit.extent) != 0 && place * digit.extent % warp_width != 0) {
      return {
          .remedy = formatted(
              "A run of {} threads along one index straddles two warps; make each run divide {} or be a multiple of it",
              place * digit.extent, warp_width)};
    }
    place *= digit.extent;
  }
  return {layout};
}

}  // namespace tile::detail
