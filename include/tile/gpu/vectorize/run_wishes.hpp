// How many neighbouring iterations of a Parallel loop a thread should take, so that its accesses are whole vectors.
#pragma once

#include <bit>
#include "tile/gpu/vectorize/straighten.hpp"

namespace tile::detail {

/// What the accesses that run along one axis of a loop ask of a thread's run of iterations.
struct RunWishes {
  int64_t run = 1;          // fills the widest vector
  int64_t tensor_run = 0;   // fills the widest that a tensor allows; 0 if none of them is a tensor's
  bool stores = false;      // one stores to a tensor
  bool transposes = false;  // one has the other axis in its rows

  bool in_tensor() const { return tensor_run > 0; }
};

/// The index as it is where no clamp or window acts on it.
inline Expr away_from_edges(const Expr& index, const Variable& lane) {
  if (!uses(index, lane) || index->buffer) return index;
  if (index->op == Op::Select) return away_from_edges(index->args[1], lane);
  if (index->op == Op::Min || index->op == Op::Max)
    return away_from_edges(index->args[uses(index->args[0], lane) ? 0 : 1], lane);
  return map_args(index, [&](const Expr& arg) { return away_from_edges(arg, lane); });
}

/// The loop's indices must be written out.
inline RunWishes run_wishes(Analyzer& analyzer, const VectorFacts& facts, const ParallelFor& loop, size_t axis,
                            size_t other_axis) {
  const Lanes lanes{make_variable("lane"), widest_access_bytes};
  const Analyzer::Scope scope(analyzer);
  analyzer.bind_range(lanes.variable, lanes.count);
  const Bindings split{{loop.variables[axis], make_variable("run") * lanes.count + lanes.variable}};
  Bindings unrolled;  // the loops of the body will be, if they walk along the row
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* inner = stmt.as<For>()) unrolled[inner->variable] = 0;
  });
  RunWishes wishes;
  int64_t limit = lanes.count;
  for_accesses(loop.body, [&](const Access& access, Use use) {
    if (!is_in_memory(access.buffer) || access.indices.empty() || !uses(access.indices.back(), loop.variables[axis]) ||
        (use == Use::Update && !facts.vector_atomics))
      return;
    Access inner{access.buffer, substitute(access.indices, split)};
    for (Expr& index : inner.indices) index = away_from_edges(index, lanes.variable);
    Optional<Footprint> reach = Footprint::of(analyzer, inner, lanes);
    if (!reach || reach->low() == reach->high()) return;
    reach->base.indices.back() = substitute(reach->base.indices.back(), unrolled);
    // The elements that all those lanes span.
    const auto span = static_cast<int64_t>(std::bit_ceil(to_bits(reach->high() - reach->low() + 1)));
    const int64_t count = aligned_count(analyzer, reach->base, widest_access_bytes, facts.aligned);
    const int64_t run = std::max<int64_t>(count * lanes.count / span, 1);
    wishes.run = std::max(wishes.run, run);
    wishes.transposes = wishes.transposes || any_of(access.indices, [&](const Expr& index) {
                          return uses(index, loop.variables[other_axis]);
                        });
    if (access.buffer->scope != Scope::Global) return;
    // With more, a warp's store would leave parts of sectors to the next, and its loads would outrun the L1 cache.
    const int64_t most_bytes = widest_access_bytes * (is_write(use) && count > 1 ? 1 : 4);
    limit = std::min(limit, std::max<int64_t>(lanes.count * most_bytes / (span * bytes_of(access.buffer->type)), 1));
    wishes.tensor_run = std::max(wishes.tensor_run, run);
    wishes.stores = wishes.stores || is_write(use);
  });
  wishes.run = facts.vectors ? std::min(wishes.run, limit) : 1;
  while (wishes.run > 1 && wishes.run > analyzer.range(loop.extents[axis]).high) wishes.run /= 2;
  return wishes;
}

}  // namespace tile::detail
