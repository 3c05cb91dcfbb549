// How a Parallel loop uses fragments, and the layouts that Allocates hold.
#pragma once

#include "tile/ir/region.hpp"
#include "tile/ir/visit.hpp"
#include "tile/layout/algebra.hpp"

namespace tile::detail {

using FragmentLayouts = Map<Buffer, FragmentLayout>;

inline FragmentLayouts fragment_layouts(const Block& block) {
  FragmentLayouts layouts;
  walk(block, [&](const Stmt& stmt) {
    const auto* allocate = stmt.as<Allocate>();
    if (allocate != nullptr && allocate->fragment) layouts[allocate->buffer] = *allocate->fragment;
  });
  return layouts;
}

using SharedLayouts = Map<Buffer, SharedLayout>;

inline SharedLayouts shared_layouts(const Block& block) {
  SharedLayouts layouts;
  walk(block, [&](const Stmt& stmt) {
    const auto* allocate = stmt.as<Allocate>();
    if (allocate != nullptr && allocate->shared) layouts[allocate->buffer] = *allocate->shared;
  });
  return layouts;
}

/// Per axis of the fragment, the axis of the loop that runs over all of it; no_axis where its extent is 1 and the loop
/// has no such axis. Nothing if an index is anything else, which computed_indices.hpp deals with.
inline Optional<List<int>> loop_axes_of(const Access& access, const ParallelFor& loop) {
  List<int> axes;
  for (size_t axis = 0; axis < access.indices.size(); ++axis) {
    const Expr& extent = access.buffer->shape[axis];
    const bool is_only_index = is_literal(extent, 1) && is_literal(access.indices[axis], 0);
    int match = no_axis;
    for (int candidate = static_cast<int>(loop.variables.size()); candidate-- > 0;) {
      const bool unused = find_item(axes, candidate) == axes.end();
      if (unused && same(loop.extents[candidate], extent) &&
          (is_only_index || access.indices[axis]->variable == loop.variables[candidate])) {
        match = candidate;
      }
    }
    if (match == no_axis && !is_only_index) return std::nullopt;
    axes.push_back(match);
  }
  return axes;
}

struct FragmentUse {
  Buffer fragment;
  Optional<List<int>> axes;
  bool writes;
  bool spans_loop;  // each iteration has an element of its own
  Access access;
};

inline List<FragmentUse> fragment_uses(const ParallelFor& loop) {
  const bool fixed = all_of(loop.extents, [](const Expr& extent) { return is_literal(extent); });
  List<FragmentUse> uses;
  for_accesses(loop.body, [&](const Access& access, Use use) {
    if (access.buffer->scope != Scope::Fragment) return;
    FragmentUse found{access.buffer, fixed ? loop_axes_of(access, loop) : std::nullopt, is_write(use), false, access};
    found.spans_loop = found.axes && product(integers_of(access.buffer->shape)) == product(integers_of(loop.extents));
    if (found.writes && !found.spans_loop) found.axes.reset();
    uses.push_back(std::move(found));
  });
  return uses;
}

/// Whether, under the loop's layout, each thread that runs an iteration holds the element it uses, and for a write
/// each that holds the element runs the iteration.
inline bool stays_in_registers(const FragmentUse& use, const FragmentLayout& loop, const FragmentLayout& fragment) {
  if (!use.axes) return false;
  const FragmentLayout needed = project(loop, *use.axes);
  return same_owners(needed, fragment) && (!use.writes || replicas(needed) == replicas(loop));
}

/// The layout of a loop that follows a fragment which spans it.
inline FragmentLayout loop_layout_from(const FragmentLayout& fragment, const List<int>& axes, size_t loop_rank) {
  List<int> fragment_axes(loop_rank, no_axis);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] != no_axis) fragment_axes[axes[axis]] = static_cast<int>(axis);
  }
  return project(fragment, fragment_axes);
}

/// The loop's axis along which its tensors, or else its shared tiles, are contiguous; by default the last that is
/// not 1.
inline int fast_axis_of(const ParallelFor& loop) {
  int fast = static_cast<int>(loop.extents.size()) - 1;
  while (fast > 0 && is_literal(loop.extents[fast], 1)) --fast;
  for (const Scope scope : {Scope::Shared, Scope::Global}) {
    for_accesses(loop.body, [&](const Access& access, Use) {
      if (access.buffer->scope != scope || access.indices.empty() || uses(access.indices.back(), loop.variables[fast]))
        return;
      for (size_t axis = 0; axis < loop.variables.size(); ++axis) {
        if (uses(access.indices.back(), loop.variables[axis]) && access.indices.size() >= loop.variables.size())
          fast = static_cast<int>(axis);
      }
    });
  }
  return fast;
}

}  // namespace tile::detail
