// Sorts, and reductions and scans with the user's function, as loops that suit the block's threads.
#pragma once

#include "tile/ops/operations.hpp"
#include "tile/passes/lines/combine_in_runs.hpp"
#include "tile/passes/lines/tournament.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

inline bool is_line_operation(const Stmt& stmt) { return KindList<Combine, Sort>::holds(stmt); }

inline Block for_threads(const Combine& combine, int64_t threads) {
  if (product(integers_of(combine.kept_shape())) < 1) return {};
  if (!RunCombiner(combine, threads).gains()) return combine.meaning();
  Block block;
  const Combine apart = combine.overwrites_sources() ? combine.on_copies(block) : combine;
  append(block, RunCombiner(apart, threads).result());
  return block;
}

inline Block for_threads(Sort sort, int64_t threads) {
  if (sort.is_empty()) return {};
  if (sort.source.buffer->scope == Scope::Local || !Tournament(sort, threads).gains()) return sort.by_merging(threads);
  Block block;
  if (sort.source.buffer->scope == Scope::Fragment) {
    const Region held = whole(make_tile("held", sort.source.buffer->type, Scope::Shared, shape_of(sort.source)));
    block = Block{Allocate{held.buffer}, Copy{std::exchange(sort.source, held), held}};
  }
  append(block, Tournament(sort, threads).result());
  return block;
}

/// One processor wants few of many by insertion, since it then turns most away with one comparison.
inline bool suits_insertion(const Sort& sort) {
  constexpr int64_t most_wanted = 256;
  constexpr int64_t least_ratio = 16;
  return !sort.is_empty() && is_literal(sort.length()) && sort.wanted() <= most_wanted &&
         sort.wanted() * least_ratio <= integer_of(sort.length());
}

/// Leaves no Combine and no Sort. If the block's threads `are_parallel`, they share each line.
///
///   combine(reduce) { terms(x[0 +: 512], y) ... }     becomes     parallel i < 128: totals[i] = the fold of x[4 * i +:
///   4]
///                                                                 parallel i < 16: totals_1[i] = that of totals[8 * i
///                                                                 +: 8] y[0] = that of totals_1
struct ExpandLineOperations {
  static constexpr Contract contract{.name = "expand_line_operations", .needs = Form::Specialized};

  static Function run(Function function, bool are_parallel) {
    return map_launches(std::move(function), [&](const Launch& launch) {
      const int64_t threads = integer_of(launch.threads);
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        if (!is_line_operation(stmt)) return {stmt};
        const auto* sort = stmt.as<Sort>();
        const Region target = sort != nullptr ? sort->any_target() : stmt.as<Combine>()->any_target();
        if (target.buffer->scope != Scope::Local) {
          if (are_parallel)
            return sort != nullptr ? for_threads(*sort, threads) : for_threads(*stmt.as<Combine>(), threads);
          if (sort != nullptr && suits_insertion(*sort)) return sort->by_insertion();
        }
        return expand_operations({stmt}, is_line_operation);
      });
    });
  }
};

}  // namespace tile::detail
