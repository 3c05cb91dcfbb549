// A launch may be followed by its merged form, each block of which does the work of two. A call runs one of them.
#pragma once

#include "tile/ir/function.hpp"
#include "tile/ir/statements.hpp"

namespace tile::detail {

/// A merged block takes as long as this many thirds of a plain one.
inline constexpr int64_t merged_block_thirds = 5;

/// Fewer blocks may leave multiprocessors idle, so waves are what is compared.
inline bool merged_form_runs(int64_t plain_blocks, int64_t merged_blocks, int64_t multiprocessors) {
  return ceil_div(merged_blocks, multiprocessors) * merged_block_thirds < ceil_div(plain_blocks, multiprocessors) * 3;
}

inline bool has_merged_form(const Function& function, size_t place) {
  return place + 1 < function.body.size() && function.body[place + 1].as<Launch>()->merged;
}

/// Whether a call runs the launch at that place in the body, if `blocks` gives each place's grid. Of a launch and its
/// merged form, it runs one.
template <std::invocable<size_t> Blocks>
bool launch_runs(const Function& function, size_t place, int64_t multiprocessors, const Blocks& blocks) {
  const auto merges = [&](size_t plain) { return merged_form_runs(blocks(plain), blocks(plain + 1), multiprocessors); };
  if (place > 0 && has_merged_form(function, place - 1)) return merges(place - 1);
  return !has_merged_form(function, place) || !merges(place);
}

/// Of the launch at that place in the body, among those of the kernel as it was written.
inline size_t launch_number(const Function& function, size_t place) {
  size_t number = function.first_launch;
  for (size_t i = 0; i < place; ++i) number += has_merged_form(function, i) ? 0 : 1;
  return number;
}

}  // namespace tile::detail
