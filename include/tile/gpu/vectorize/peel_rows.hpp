// Loop peeling, for rows that do not start at a vector's boundary. Each row has its own head, up to its first boundary.
//
//   parallel i, j < 256: Y[i, j] = ...     becomes     parallel i, j < 248: Y[i, head(i) + j] = ...
//                                                      parallel i, j < 8:   Y[i, j < head(i) ? j : 248 + j] = ...
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/gpu/vectorize/lanes.hpp"

namespace tile::detail {

struct PeeledRows {
  int64_t width;  // of a vector, in elements
  ParallelFor middles;
  ParallelFor ends;
};

/// The start of the row that the loop should be aligned to: of a tensor that it stores to, or else of one that it
/// reads.
inline Optional<Access> leading_row(const ParallelFor& loop, size_t axis) {
  const Variable& counter = loop.variables[axis];
  const Set<Variable> inner = variables_bound_in(loop.body);
  Optional<Access> found;
  bool is_store = false;
  for_accesses(loop.body, [&](const Access& access, Use use) {
    if (access.buffer->scope != Scope::Global || access.indices.empty() || is_store || (found && !is_write(use)) ||
        !is_literal(strides_of(access.buffer).back(), 1) || step_of(access.indices.back(), counter) != 1 ||
        std::any_of(access.indices.begin(), access.indices.end() - 1,
                    [&](const Expr& index) { return uses(index, counter); }) ||
        any_of(access.indices, [&](const Expr& index) { return may_fault(index) || uses_any(index, inner); }))
      return;
    found = Access{access.buffer, substitute(access.indices, {{counter, 0}})};
    is_store = is_write(use);
  });
  return found;
}

/// Nothing if the rows are aligned well enough as they are, or too short. A thread may take `share` iterations at once.
inline Optional<PeeledRows> peel_rows(Analyzer& analyzer, const ParallelFor& loop, size_t axis, int64_t share) {
  constexpr int64_t fewest_vectors = 8;
  const Optional<Access> row = leading_row(loop, axis);
  if (!row) return std::nullopt;
  const Expr& extent = loop.extents[axis];
  const int64_t width = std::min(widest_access_bytes / bytes_of(row->buffer->type), share);
  if (2 * aligned_count(analyzer, *row, width, true) >= width || analyzer.range(extent).high < fewest_vectors * width)
    return std::nullopt;

  const Expr head = floor_mod(Expr(0) - offset_of(*row), width);
  const Expr middle = analyzer.simplify(floor_div(maximum(extent - (width - 1), 0), width) * width);
  const Expr left = analyzer.simplify(extent - middle);
  const Variable& counter = loop.variables[axis];
  PeeledRows rows{width, loop, loop};
  rows.middles.extents[axis] = middle;
  rows.middles.body = substitute(loop.body, {{counter, head + counter}});
  rows.ends.extents[axis] = is_literal(left) ? left : Expr(2 * width);
  const Expr place = choose(less(counter, head), counter, middle + counter);
  rows.ends.body =
      only_if(is_literal(left) ? truth(true) : less(counter, left), with_new_names(loop.body, {{counter, place}}));
  return rows;
}

}  // namespace tile::detail
