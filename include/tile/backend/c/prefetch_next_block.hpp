// Software prefetching from one block of the grid to the next.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// In bytes: what memory delivers in some multiples of its latency.
inline constexpr int64_t prefetch_distance = 4096;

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

/// About how many bytes the loop reads by `access`, or 0 unless its last axis goes through them in order.
inline double dense_bytes(const ParallelFor& loop, const Access& access) {
  Analyzer analyzer;
  const Variable& counter = loop.variables.back();
  const int64_t count = integer_of(loop.extents.back());
  analyzer.bind_range(counter, count);
  const Expr& index = access.indices.back();
  const Interval moved = analyzer.range(analyzer.simplify(index - substitute(index, {{counter, 0}})));
  // A word that is joined from bytes takes steps of up to 4, and 4-bit elements share theirs.
  const int64_t size = bytes_of(access.buffer->type);
  if (!moved.within({0, count * std::max<int64_t>(4 / size, 1)}) || moved.high + 1 < count / 4) return 0;
  auto bytes = static_cast<double>((moved.high + 1) * size);
  for (size_t axis = 0; axis + 1 < loop.extents.size(); ++axis)
    bytes *= static_cast<double>(integer_of(loop.extents[axis]));
  return moved.high > 0 ? bytes : 0;
}

/// What the loop reads along rows of tensors, as a later block will read it: the next, or the first that is a page on.
inline List<Prefetch> streamed_reads(const ParallelFor& loop, const Variable& block) {
  constexpr int64_t smallest = 1024;      // bytes a block, below which the processor's own prefetcher is ahead
  constexpr int64_t largest = 128 << 10;  // and above which the lines would be gone before their use
  List<Prefetch> reads;
  if (!all_of(loop.extents, [](const Expr& e) { return is_literal(e); })) return reads;
  const Set<Variable> inner = variables_bound_in(loop.body);
  BufferSet seen;
  for_accesses(loop.body, [&](const Access& access, Use use) {
    const Exprs& at = access.indices;
    if (use != Use::Read || access.buffer->scope != Scope::Global || at.empty()) return;
    const bool moves = any_of(at, [&](const Expr& index) { return uses(index, block); });
    const bool known = !any_of(at, [&](const Expr& index) { return may_fault(index) || uses_any(index, inner); });
    const double bytes = moves && known ? dense_bytes(loop, access) : 0;
    if (bytes >= smallest && bytes <= largest && seen.insert(access.buffer)) {
      const int64_t ahead = ceil_div(prefetch_distance, static_cast<int64_t>(bytes));
      reads.push_back({{access.buffer, substitute(at, {{block, block + ahead}})}, bytes <= 2 * prefetch_distance});
    }
  });
  return reads;
}

/// On Zen 4, prefetching costs a loop that only reads and reduces up to two fifths of its bandwidth. These features
/// are the nearest that a target comes to naming that family.
inline bool streams_best_alone(const CpuArchitecture& cpu) { return cpu.has(Avx512Bf16) && !cpu.has(Amx); }

/// A thread runs neighbouring blocks in turn. Where a block loads its data and then works on it, memory would stand
/// idle during the work, so the busiest loop of the same shape, or else the last, prefetches the next block's data.
///
///   parallel i: x[i] = X[block, i]              parallel i: x[i] = X[block, i]
///   parallel i: y[i] = exp(x[i])        ->      parallel i: y[i] = exp(x[i]); prefetch X[block + 1, i]
struct PrefetchNextBlock {
  static constexpr Contract contract{.name = "prefetch_next_block", .needs = Form::NoTileOperations};

  static Function run(Function function) {
    const CpuArchitecture cpu = cpu_of(function.target.value());
    return map_launches(std::move(function), [&](const Launch& launch) {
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
        if (busiest == reader && contains<Fold>(loop->body) && streams_best_alone(cpu)) continue;
        ParallelFor ahead{loop->variables, loop->extents};
        for (const Prefetch& read : streamed_reads(*loop, launch.blocks[0])) ahead.body.emplace_back(read);
        ParallelFor host = *body[busiest].as<ParallelFor>();
        append(host.body, located(body_at(ahead, to_exprs(host.variables)), body[reader].location()));
        body[busiest] = Stmt(std::move(host), body[busiest].location());
      }
      return body;
    });
  }
};

}  // namespace tile::detail::cpu
