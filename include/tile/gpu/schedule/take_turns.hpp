#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/gpu/roles.hpp"

namespace tile::detail {

inline bool starts_products(const Stmt& stmt) { return stmt.is<PerThread>() && contains<WarpgroupMma>({stmt}); }

/// A gemm that sums in parts holds a turn while it starts each.
inline Stmt with_turn_per_part(const Stmt& gemm, int64_t groups) {
  return rewrite({gemm}, [&](const Stmt& stmt) -> Block {
    if (stmt.is<WarpgroupFence>()) return {TakeTurn{groups, false}, stmt};
    return stmt.is<WarpgroupCommit>() ? Block{stmt, TakeTurn{groups, true}} : Block{stmt};
  })[0];
}

/// In a trip that starts its two products and then works on the first, a turn is held while they are started.
inline Block with_turn(Block trip, int64_t groups) {
  const auto gemms = count_if(trip, starts_products);
  for (Stmt& stmt : trip) {
    if (gemms == 1 && starts_products(stmt) && contains<WarpgroupWait>({stmt})) stmt = with_turn_per_part(stmt, groups);
  }
  if (gemms != 2) return trip;
  List<int64_t> products;
  for (int64_t i = 0; i < std::ssize(trip); ++i) {
    const Stmt stmt = trip[i];
    const auto* wait = stmt.as<WarpgroupWait>();
    if (starts_products(stmt) && !contains<WarpgroupWait>({stmt})) {
      products.push_back(i);
    } else if (wait != nullptr && wait->pending == 1 && products.size() == 2) {
      trip.insert(trip.begin() + products[1] + 1, {TakeTurn{groups, true}, stmt.location()});
      trip.insert(trip.begin() + products[0], {TakeTurn{groups, false}, stmt.location()});
      break;
    } else if (!KindList<Let, Allocate, MbarrierWait>::holds(stmt)) {
      products.clear();
    }
  }
  return trip;
}

/// Lets one warpgroup's products run while the others do their arithmetic, where all would otherwise do the same at
/// once. It follows insert_barriers, since a barrier within a turn would deadlock.
template <GpuBackend Gpu>
struct TakeTurns {
  static constexpr Contract contract{.name = "take_turns", .needs = Form::Synchronized};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      if (!stmt.is<Role>()) return {stmt};
      Role role = *stmt.as<Role>();
      const int64_t groups = role.threads / gpu.warpgroup_threads();
      if (role.warps.first_warp != 0 || groups < 2 || groups > 4) return {stmt};
      const Block body = rewrite(role.body, [&](const Stmt& inner) {
        return Block{inner.is<For>() ? map_blocks(inner, [&](const Block& trip) { return with_turn(trip, groups); })
                                     : inner};
      });
      if (!contains<TakeTurn>(body)) return {stmt};
      const Expr group = floor_div(role.thread, gpu.warpgroup_threads());
      role.body = {PerThread{only_if(equal(group, groups - 1), {TakeTurn{groups, true}})}};
      append(role.body, ending_with(body, {PerThread{only_if(equal(group, 0), {TakeTurn{groups, false}})}}));
      return {role};
    });
    return function;
  }
};

}  // namespace tile::detail
