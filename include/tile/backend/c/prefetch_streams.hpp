// Software prefetching for nests of loops that go through a tensor in order.
#pragma once

#include "tile/backend/c/prefetch_next_block.hpp"

namespace tile::detail::cpu {

class StreamPrefetcher {
 public:
  explicit StreamPrefetcher(const Launch& launch)
      : launch_(launch), left_alone_(effects_of(launch.body).written), inner_(variables_bound_in(launch.body)) {
    walk(launch.body, [&](const Stmt& stmt) {
      if (stmt.is<Prefetch>()) left_alone_.insert(stmt.as<Prefetch>()->element.buffer);
    });
  }

  Block with_prefetches(const Block& block) {
    Block result = has_serial_ && has_parallel_ ? prefetches_for(block) : Block();
    for (const Stmt& stmt : block) {
      const size_t depth = loops_.size();
      const std::pair kinds(has_serial_, has_parallel_);
      if (const auto* loop = stmt.as<For>()) {
        loops_.push_back({loop->variable, loop->extent});
        has_serial_ = true;
      } else if (const auto* nest = stmt.as<ParallelFor>()) {
        for (size_t i = 0; i < nest->extents.size(); ++i) loops_.push_back({nest->variables[i], nest->extents[i]});
        has_parallel_ = true;
      }
      result.push_back(map_blocks(stmt, [&](const Block& inner) { return with_prefetches(inner); }));
      loops_.resize(depth);
      std::tie(has_serial_, has_parallel_) = kinds;
    }
    return result;
  }

 private:
  struct Counter {
    Variable variable;
    Expr extent;
  };

  /// For the loads that the block's own statements make.
  Block prefetches_for(const Block& block) const {
    Map<Buffer, Set<Expr, ByStructure>> places;
    for (const Stmt& stmt : block) {
      for_own_accesses(stmt, [&](const Access& access, Use) {
        if (access.buffer->scope == Scope::Global && access.indices.size() == 1 && !access.buffer->addressed &&
            !left_alone_.contains(access.buffer)) {
          places[access.buffer].insert(access.indices[0]);
        }
      });
    }
    Block prefetches;
    for (const auto& [tensor, indices] : places) {
      const int64_t size = bytes_of(tensor->type);
      if (!are_a_stream(indices, size)) continue;
      for (const Expr& index : indices)
        prefetches.emplace_back(Prefetch{{tensor, {index + prefetch_distance / size}}, true}, block[0].location());
    }
    return prefetches;
  }

  /// Whether, in all the loops, they read about once each element of a range, and the next block the range after it.
  bool are_a_stream(const Set<Expr, ByStructure>& indices, int64_t size) const {
    constexpr int64_t shortest = 1024;  // bytes a block
    constexpr size_t most_loads = 4;
    if (indices.size() > most_loads) return false;
    auto reads = static_cast<double>(indices.size());
    for (const Counter& loop : loops_)
      reads *= is_literal(loop.extent) ? static_cast<double>(integer_of(loop.extent)) : 0;
    return reads * static_cast<double>(size) >= shortest && all_of(indices, [&](const Expr& index) {
             Linear rest = to_linear(index);
             double reach = 0;
             for (const Counter& loop : loops_) {
               const int64_t step = rest.coefficient_of(loop.variable);
               if (step <= 0 && !is_literal(loop.extent, 1)) return false;
               reach += static_cast<double>(step) * static_cast<double>(integer_of(loop.extent) - 1);
               rest.add(loop.variable, -step);
             }
             // A scale may be one of a few that are stored together.
             const auto pitch = static_cast<double>(rest.coefficient_of(launch_.blocks[0]));
             return reach < pitch && pitch <= 2 * reads && !may_fault(index) && !uses_any(to_expr(rest), inner_);
           });
  }

  const Launch& launch_;
  BufferSet left_alone_;
  Set<Variable> inner_;
  List<Counter> loops_;
  bool has_serial_ = false;
  bool has_parallel_ = false;
};

/// The processor's own prefetcher stops at each page, and the work between the loads then keeps it from catching up.
/// So where each block reads its own range of a tensor once, each load asks for the line that is a page ahead.
///
///   for g: parallel j:                            for g: parallel j:
///     s[j] += W[512 * block + 16g + j]      ->      prefetch W[512 * block + 16g + j + 1024]
///                                                   s[j] += W[512 * block + 16g + j]
struct PrefetchStreams {
  static constexpr Contract contract{.name = "prefetch_streams", .needs = Form::Flat};

  static Function run(Function function) {
    if (streams_best_alone(cpu_of(function.target.value()))) return function;
    return map_launches(std::move(function), [](const Launch& launch) {
      return launch.panel.defined() ? launch.body : StreamPrefetcher(launch).with_prefetches(launch.body);
    });
  }
};

}  // namespace tile::detail::cpu
