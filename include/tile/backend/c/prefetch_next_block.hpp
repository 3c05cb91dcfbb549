// Software prefetching from one block of the grid to the next.
#pragma once

#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// A rough count of the instructions in one iteration.
inline int64_t work_of(const Block& body) {
  int64_t work = 0;
  walk(body, [&](const Stmt& stmt) {
    for_own_exprs(stmt, [&](const Expr& value) {
      if (is_float(value->type)) walk(value, [&](const Expr& node) { work += is_math_function(node->op) ? 16 : 0; });
    });
  });
  return work;
}

/// What the loop reads along rows of tensors, and the next block will read elsewhere.
inline List<Access> streamed_reads(const ParallelFor& loop, const Variable& block) {
  constexpr int64_t smallest = 1024;      // bytes a block, below which the processor's own prefetcher is ahead
  constexpr int64_t largest = 128 << 10;  // and above which the lines would be gone before their use
  List<Access> reads;
  if (!all_of(loop.extents, [](const Expr& e) { return is_literal(e); })) return reads;
  const Set<Variable> inner = variables_bound_in(loop.body);
  BufferSet seen;
  for_accesses(loop.body, [&](const Access& access, Use use) {
    const Exprs& at = access.indices;
    if (use != Use::Read || access.buffer->scope != Scope::Global || at.empty()) return;
    auto bytes = static_cast<double>(bytes_of(access.buffer->type));
    for (const Expr& extent : loop.extents) bytes *= static_cast<double>(integer_of(extent));
    const bool moves = any_of(at, [&](const Expr& index) { return uses(index, block); });
    const bool known = !any_of(at, [&](const Expr& index) { return may_fault(index) || uses_any(index, inner); });
    // A word that is joined from bytes takes steps of up to 4, and 4-bit elements share theirs.
    const bool is_shared = at.back()->op == Op::FloorDiv && is_literal(at.back()->args[1], 2);
    const int64_t step = step_of(is_shared ? at.back()->args[0] : at.back(), loop.variables.back()).value_or(0);
    const bool is_dense = step == 1 || (step > 1 && step * bytes_of(access.buffer->type) <= 4);
    bytes *= static_cast<double>(step) / (is_shared ? 2 : 1);
    if (moves && known && bytes >= smallest && bytes <= largest && is_dense && seen.insert(access.buffer)) {
      reads.push_back(access);
    }
  });
  return reads;
}

/// A thread runs neighbouring blocks in turn. Where a block loads its data and then works on it, memory would stand
/// idle during the work, so the busiest loop of the same shape, or else the last, prefetches the next block's data.
///
///   parallel i: x[i] = X[block, i]              parallel i: x[i] = X[block, i]
///   parallel i: y[i] = exp(x[i])        ->      parallel i: y[i] = exp(x[i]); prefetch X[block + 1, i]
struct PrefetchNextBlock {
  static constexpr Contract contract{.name = "prefetch_next_block", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      Block body = launch.body;
      if (launch.panel.defined() || is_literal(launch.grid[0], 1)) return body;
      for (size_t reader = 0; reader < body.size(); ++reader) {
        const auto* loop = launch.body[reader].as<ParallelFor>();
        if (loop == nullptr || !is_plain(loop->body)) continue;
        size_t busiest = reader;
        for (size_t later = reader + 1; later < body.size(); ++later) {
          const auto* other = body[later].as<ParallelFor>();
          if (other != nullptr && same_shape(other->extents, loop->extents) && is_plain(other->body) &&
              work_of(other->body) >= work_of(body[busiest].as<ParallelFor>()->body)) {
            busiest = later;
          }
        }
        ParallelFor ahead{loop->variables, loop->extents};
        for (const Access& read : streamed_reads(*loop, launch.blocks[0]))
          ahead.body.emplace_back(
              Prefetch{{read.buffer, substitute(read.indices, {{launch.blocks[0], launch.blocks[0] + 1}})}});
        ParallelFor host = *body[busiest].as<ParallelFor>();
        append(host.body, located(body_at(ahead, to_exprs(host.variables)), body[reader].location()));
        body[busiest] = Stmt(std::move(host), body[busiest].location());
      }
      return body;
    });
  }
};

}  // namespace tile::detail::cpu
