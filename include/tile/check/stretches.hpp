// Groups a call's tensors by the memory that they cover, so that those which overlap are tracked and copied as one.
#pragma once

#include <algorithm>

#include "tile/data/arguments.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"

namespace tile::detail {

/// Memory that one tensor covers, or several that overlap.
struct Stretch {
  std::byte* first;
  std::byte* end;
  List<size_t> tensors;  // their positions in the call
};

/// In order of address.
inline List<Stretch> stretches_of(const Arguments& arguments) {
  List<Stretch> each;
  for (size_t i = 0; i < arguments.positional().size(); ++i) {
    const std::optional<View>& view = arguments.positional()[i].tensor;
    if (!view) continue;
    auto* first = static_cast<std::byte*>(view->data());
    each.push_back({first, first + view->span_bytes(), {i}});
  }
  sort_stably(
      each, [](const Stretch& a, const Stretch& b) { return a.first != b.first ? a.first < b.first : a.end < b.end; });
  List<Stretch> merged;
  for (const Stretch& next : each) {
    if (merged.empty() || next.first >= merged.back().end) {
      merged.push_back(next);
    } else {
      merged.back().end = std::max(merged.back().end, next.end);
      merged.back().tensors.push_back(next.tensors[0]);
    }
  }
  return merged;
}

}  // namespace tile::detail
