// The rule that picks a variant for a call: a table over ranges of the dynamic extents and scalars that matter.
#pragma once

#include <algorithm>

#include "tile/ir/function.hpp"

namespace tile::detail {

/// Where a call keeps a variable's value: the parameters come first, and then the dynamic extents. Past those if it is
/// neither.
inline size_t slot_of(const Function& function, const Variable& variable) {
  const auto* scalar = find_if(function.parameters, [&](const Parameter& one) { return one.scalar == variable; });
  const auto slot = static_cast<size_t>(scalar - function.parameters.begin());
  if (slot < function.parameters.size()) return slot;
  return slot + static_cast<size_t>(find_item(function.dynamic, variable) - function.dynamic.begin());
}

/// Null for a tensor's slot.
inline const Variable& variable_in(const Function& function, size_t slot) {
  const size_t parameters = function.parameters.size();
  return slot < parameters ? function.parameters[slot].scalar : function.dynamic[slot - parameters];
}

struct VariantRule {
  struct Axis {
    size_t slot;
    List<int64_t> ends;  // the last value of each range, but for the last range

    size_t ranges() const { return ends.size() + 1; }
    size_t range_of(int64_t value) const {
      return static_cast<size_t>(std::lower_bound(ends.begin(), ends.end(), value) - ends.begin());
    }
  };

  List<Axis> axes;
  List<size_t> table{0};  // row-major

  /// `value_on` gives the call's value for the axis of that number.
  template <std::invocable<size_t> Value>
  size_t cell(const Value& value_on) const {
    size_t place = 0;
    for (size_t axis = 0; axis < axes.size(); ++axis)
      place = place * axes[axis].ranges() + axes[axis].range_of(value_on(axis));
    return place;
  }
  template <std::invocable<size_t> Value>
  size_t pick(const Value& value_on) const {
    return table[cell(value_on)];
  }

  /// The range on each axis.
  List<size_t> ranges_of(size_t place) const {
    List<size_t> ranges(axes.size(), 0);
    for (size_t axis = axes.size(); axis-- > 0; place /= axes[axis].ranges())
      ranges[axis] = place % axes[axis].ranges();
    return ranges;
  }

  /// Joins neighbouring ranges that pick alike, and drops the axes that are left with one.
  void compact() {
    size_t inner = table.size();
    for (Axis& axis : axes) {
      inner /= axis.ranges();
      const size_t ranges = axis.ranges();
      List<bool> kept(ranges, false);
      kept.back() = true;
      for (size_t place = 0; place < table.size(); ++place) {
        const size_t range = place / inner % ranges;
        if (range + 1 < ranges && table[place] != table[place + inner]) kept[range] = true;
      }
      size_t next = 0;
      table.erase_if([&](size_t) { return !kept[next++ / inner % ranges]; });
      next = 0;
      axis.ends.erase_if([&](int64_t) { return !kept[next++]; });
    }
    axes.erase_if([](const Axis& axis) { return axis.ends.empty(); });
  }
};

}  // namespace tile::detail
