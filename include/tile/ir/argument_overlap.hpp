// Which of a call's tensors may share memory, and the check that no others do.
#pragma once

#include "tile/data/arguments.hpp"
#include "tile/data/overlap.hpp"
#include "tile/ir/function.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Calls `visit` with the offset of each element, in row-major order.
inline void for_each_element(const View& view, FunctionRef<void(int64_t)> visit) {
  for (int64_t i = 0; i < view.size(); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (size_t axis = view.shape().size(); axis-- > 0; rest /= view.shape()[axis])
      offset += rest % view.shape()[axis] * view.strides()[axis];
    visit(offset);
  }
}

/// Whether only atomics touch `tensor`. They come out the same however its elements coincide.
inline bool is_only_accumulated(const Function& function, const Buffer& tensor) {
  bool only = true;
  walk(function.body, [&](const Stmt& stmt) {
    const bool is_atomic = std::string_view(stmt.keyword()).starts_with("atomic");
    for_own_accesses(stmt, [&](const Access& access, Use use) {
      only = only && (access.buffer != tensor || (is_atomic && use == Use::Update));
    });
  });
  return only;
}

/// Whether an element of `second` meets one of `first`, or without a `first` another of its own.
inline bool meet_by_element(const View* first, const View& second) {
  List<bool> taken(static_cast<size_t>(2 * second.span_bytes()));
  bool met = false;
  const auto for_each_place = [&](const View& view, FunctionRef<void(bool&)> visit) {
    const int64_t start = 2 * as_integer(reinterpret_cast<Bits>(view.data()) - reinterpret_cast<Bits>(second.data()));
    const int64_t size = nibbles_of(view.dtype());
    for_each_element(view, [&](int64_t element) {
      for (int64_t place = start + element * size; place < start + (element + 1) * size; ++place) {
        if (to_bits(place) < taken.size()) visit(taken[static_cast<size_t>(place)]);
      }
    });
  };
  for_each_place(second, [&](bool& place) { met = met || (place && first == nullptr), place = true; });
  if (first != nullptr) for_each_place(*first, [&](const bool& place) { met = met || place; });
  return met;
}

/// What to do where a short search cannot tell whether strided tensors share an element.
enum class OverlapCheck : uint8_t { Quick, Exhaustive };

inline void check_no_overlap(const Function& function, const List<bool>& written, const Arguments& arguments,
                             OverlapCheck check) {
  const auto meet = [&](const View* first, const View& second) {
    const Sharing sharing = first != nullptr ? sharing_between(*first, second) : sharing_within(second);
    return sharing == Sharing::Certain ||
           (sharing == Sharing::Undecided && check == OverlapCheck::Exhaustive && meet_by_element(first, second));
  };
  for (size_t b = 0; b < function.parameters.size(); ++b) {
    const Buffer& second = function.parameters[b].tensor;
    const std::optional<View>& view = arguments.positional()[b].tensor;
    if (!view) continue;
    if (written[b] && !second->strides.empty() && meet(nullptr, *view) && !is_only_accumulated(function, second)) {
      fail({}, "kernel `{}`: argument `{}` is written, but its strides make elements coincide. Use larger strides",
           function.name, second->name);
    }
    for (size_t a = 0; a < b; ++a) {
      const Buffer& first = function.parameters[a].tensor;
      const std::optional<View>& other = arguments.positional()[a].tensor;
      if (!other || !(written[a] || written[b]) || (first->may_alias && second->may_alias) || !meet(&*other, *view))
        continue;
      fail({},
           "kernel `{0}`: arguments `{1}` and `{2}` overlap, and one is written. Pass separate memory, or call "
           "annotate_restrict_buffers({1}, {2}) in the kernel",
           function.name, first->name, second->name);
    }
  }
}

}  // namespace tile::detail
