// Warpgroup ping-pong ordering, as in FlashAttention-3. The warpgroups of a role issue their MMAs in a fixed rotation,
// so that one's MMAs run while the others do their arithmetic.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/gpu/roles.hpp"

namespace tile::detail {

inline bool issues_wgmma(const Stmt& stmt) { return stmt.is<PerThread>() && contains<WarpgroupMma>({stmt}); }

/// A gemm with accumulator promotion takes the turn for each batch of MMAs, and adds the batch up outside it.
inline Stmt with_turn_per_batch(const Stmt& gemm, int64_t groups) {
  return rewrite({gemm}, [&](const Stmt& stmt) -> Block {
    if (stmt.is<WarpgroupFence>()) return {TakeTurn{groups, false}, stmt};
    return stmt.is<WarpgroupCommit>() ? Block{stmt, TakeTurn{groups, true}} : Block{stmt};
  })[0];
}

/// Orders a loop body that has one gemm with accumulator promotion, or that issues two gemms back to back and then
/// waits for the first. Other bodies stay as they are.
inline Block with_ping_pong(Block iteration, int64_t groups) {
  const auto gemms = count_if(iteration, issues_wgmma);
  for (Stmt& stmt : iteration) {
    if (gemms == 1 && issues_wgmma(stmt) && contains<WarpgroupWait>({stmt})) stmt = with_turn_per_batch(stmt, groups);
  }
  if (gemms != 2) return iteration;
  List<int64_t> issued;
  for (int64_t i = 0; i < std::ssize(iteration); ++i) {
    const Stmt stmt = iteration[i];
    const auto* wait = stmt.as<WarpgroupWait>();
    if (issues_wgmma(stmt) && !contains<WarpgroupWait>({stmt})) {
      issued.push_back(i);
    } else if (wait != nullptr && wait->pending == 1 && issued.size() == 2) {
      iteration.insert(iteration.begin() + issued[1] + 1, {TakeTurn{groups, true}, stmt.location()});
      iteration.insert(iteration.begin() + issued[0], {TakeTurn{groups, false}, stmt.location()});
      break;
    } else if (!KindList<Let, Allocate, MbarrierWait>::holds(stmt)) {
      issued.clear();
    }
  }
  return iteration;
}

/// Staggers warpgroups that would otherwise all want the tensor cores, and then all the ALUs, at once. It follows
/// insert_barriers, since a barrier within a turn would deadlock.
///
///   for k:                            becomes     for k:
///     issue two gemms                               wait for the turn;  issue two gemms;  pass the turn on
///     wait for the first; softmax                   wait for the first; softmax
template <GpuBackend Gpu>
struct TakeTurns {
  static constexpr Contract contract{.name = "take_turns", .needs = Form::Synchronized};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      if (!stmt.is<Role>()) return {stmt};
      Role role = *stmt.as<Role>();
      const int64_t groups = role.threads / gpu.warpgroup_threads();
      // TakeTurn counts warpgroups from the block's first, and takes a named barrier for each.
      constexpr int64_t most_groups = 4;
      if (role.warps.first_warp != 0 || groups < 2 || groups > most_groups) return {stmt};
      const Block body = rewrite(role.body, [&](const Stmt& inner) {
        return Block{inner.is<For>()
                         ? map_blocks(inner, [&](const Block& iteration) { return with_ping_pong(iteration, groups); })
                         : inner};
      });
      if (!contains<TakeTurn>(body)) return {stmt};
      const Expr group = floor_div(role.thread, gpu.warpgroup_threads());
      // The last warpgroup gives the first its first turn, and the first takes the one that is left over at the end.
      // In a template, Clang 16 never destroys the temporary of `= {...}`, so the type is spelt out.
      role.body = Block{PerThread{only_if(equal(group, groups - 1), {TakeTurn{groups, true}})}};
      append(role.body, ending_with(body, {PerThread{only_if(equal(group, 0), {TakeTurn{groups, false}})}}));
      return {role};
    });
    return function;
  }
};

}  // namespace tile::detail
