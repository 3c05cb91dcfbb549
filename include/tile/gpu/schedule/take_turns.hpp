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

/// Whether a warpgroup can hold the turn meanwhile. It must not wait for another, or keep a stage from the producer. A
/// barrier under a branch is a padding fix-up's, and rare.
inline bool fits_in_turn(const Stmt& stmt) {
  bool fits = !may_jump_out({stmt});
  walk({stmt}, [&](const Stmt& inner) {
    fits = fits && !KindList<Barrier, MbarrierArrive, WarpgroupWait, TakeTurn>::holds(inner);
  });
  return fits;
}

/// Puts a turn around each run of MMAs that the threads then wait for, in order to compute with their results.
inline Block with_turns(const Block& block, int64_t groups) {
  Block out;
  for (size_t i = 0; i < block.size(); ++i) {
    const Stmt& stmt = block[i];
    if (!issues_wgmma(stmt)) {
      out.push_back(stmt.is<Branch>() ? map_blocks(stmt, [&](const Block& side) { return with_turns(side, groups); })
                                      : stmt);
      continue;
    }
    if (!fits_in_turn(stmt)) {
      out.push_back(with_turn_per_batch(stmt, groups));
      continue;
    }
    size_t last = i;
    size_t end = i;
    for (; end < block.size() && fits_in_turn(block[end]); ++end) last = issues_wgmma(block[end]) ? end : last;
    const auto* wait = end < block.size() ? block[end].as<WarpgroupWait>() : nullptr;
    const bool takes_results = wait != nullptr && last > i && any_of(wait->operands, [](const Access& held) {
                                 return held.buffer->scope == Scope::Local;
                               });
    if (takes_results) out.emplace_back(TakeTurn{groups, false}, stmt.location());
    out.insert(out.end(), block.begin() + i, block.begin() + last + 1);
    if (takes_results) out.emplace_back(TakeTurn{groups, true}, stmt.location());
    i = last;
  }
  return out;
}

/// Staggers warpgroups that would otherwise all want the tensor cores, and then all the ALUs, at once. Those that meet
/// at a barrier in each iteration cannot be. It follows insert_barriers, since a barrier within a turn would deadlock.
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
      const Block body = in_innermost_loops(role.body, groups);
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

 private:
  static bool loops_over_mmas(const Stmt& stmt) {
    if (KindList<For, Loop>::holds(stmt)) return contains<WarpgroupMma>({stmt});
    const auto* branch = stmt.as<Branch>();
    return branch != nullptr && (any_of(branch->then, loops_over_mmas) || any_of(branch->otherwise, loops_over_mmas));
  }

  static Block in_innermost_loops(Block block, int64_t groups) {
    for (Stmt& stmt : block) {
      if (!loops_over_mmas(stmt)) continue;
      stmt = map_blocks(stmt, [&](const Block& body) {
        if (stmt.is<Branch>() || any_of(body, loops_over_mmas)) return in_innermost_loops(body, groups);
        return any_of(body, KindList<Barrier>::holds) ? body : with_turns(body, groups);
      });
    }
    return block;
  }
};

}  // namespace tile::detail
