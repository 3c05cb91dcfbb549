// A block that is spread is lowered as one with that many times the threads, and then cut into a cluster.
#pragma once

#include "tile/backend/cuda/roles.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

inline std::string spread_obstacle(const Launch& launch, const Abilities& gpu) {
  bool has_shared = false;
  walk(launch.body, [&](const Stmt& stmt) {
    has_shared |= stmt.is<Allocate>() && stmt.as<Allocate>()->buffer->scope == Scope::Shared;
  });
  if (!gpu.clusters) return formatted("{} has no clusters", gpu.name);
  if (integer_of(launch.threads) % warp_size != 0) return "its threads are not whole warps";
  if (has_shared || contains<Gemm>(launch.body) || contains<PerThread>(launch.body) ||
      contains<Schedule>(launch.body) || contains<GridBarrier>(launch.body) || contains<MemoryFence>(launch.body))
    return "it has a Shared tile, a gemm, Threads() or a wait for other blocks";
  return "";
}

inline Function widen_spread_blocks(Function function) {
  for (Stmt& stmt : function.body) {
    Launch launch = *stmt.as<Launch>();
    if (!launch.spread.defined()) continue;
    const std::string obstacle = spread_obstacle(launch, Abilities(function));
    if (!obstacle.empty() && integer_of(launch.spread) > 1)
      function.report.push_back({stmt.location(), "the block is not spread, because " + obstacle});
    if (!obstacle.empty() || integer_of(launch.spread) == 1) launch.spread = {};
    if (launch.spread.defined()) launch.threads = integer_of(launch.threads) * integer_of(launch.spread);
    stmt = Stmt(std::move(launch), stmt.location());
  }
  return function;
}

/// The 16-bit arrays that the statements from `first` on read, and that are declared before.
inline KeepPacked packed_registers_at(const Block& body, const Stmt* first) {
  const BufferSet written = effects_of({body.begin(), first}).written;
  const BufferSet read = effects_of({first, body.end()}).read;
  KeepPacked keep;
  for (const auto* stmt = body.begin(); stmt != first; ++stmt) {
    const Buffer array = stmt->is<Allocate>() ? stmt->as<Allocate>()->buffer : nullptr;
    if (written.contains(array) && read.contains(array) && array->scope == Scope::Local && is_float16(array->type) &&
        array->shape.size() == 1 && integer_of(array->shape[0]) % 2 == 0)
      keep.registers.push_back(origin(array));
  }
  return keep;
}

/// A reduction outside any loop writes each of its partial results once. They are sent asynchronously and counted by an
/// mbarrier, which spares the cluster a barrier and its fence.
inline Function exchange_partials(Function function) {
  return map_launches(std::move(function), [](const Launch& launch) {
    if (!launch.spread.defined()) return launch.body;
    const int64_t blocks = integer_of(launch.spread);
    Block set_up;
    Block body;
    for (const auto* stmt = launch.body.begin(); stmt != launch.body.end(); ++stmt) {
      const auto* found = stmt->as<Allocate>();
      if (found == nullptr || !found->pinned || bytes_of(found->buffer->type) != 4) {
        body.push_back(*stmt);
        continue;
      }
      Allocate partials = *found;
      partials.self_ordered = true;
      const Access arrived = origin(make_tile("arrived", DType::UInt64, Scope::Shared, {1}));
      append(set_up, {Allocate{.buffer = arrived.buffer, .pinned = true, .self_ordered = true},
                      PerThread{only_if(equal(floor_mod(launch.thread, integer_of(launch.threads) / blocks), 0),
                                        {MbarrierInit{arrived, 1},
                                         MbarrierExpect{arrived, 4 * product(integers_of(partials.buffer->shape))}})}});
      const Block sends = rewrite({*++stmt}, [&](const Stmt& inner) -> Block {
        const auto* store = inner.as<Store>();
        if (store == nullptr) return {inner};
        return {make_loop("peer", blocks, LoopKind::Unrolled, [&](const Expr& rank) -> Block {
          return {ClusterStore{store->target, store->value, rank, arrived}};
        })};
      });
      append(body, located({partials, sends[0], MbarrierWait{arrived, 0}, packed_registers_at(launch.body, stmt)},
                           stmt->location()));
    }
    append(set_up, body);
    return set_up;
  });
}

/// Each block keeps a copy of all shared memory: a store goes to every one, and a barrier is the cluster's.
inline Block with_cluster_stores(const Block& body, int64_t blocks) {
  const auto everywhere = [&](const Access& target, const Expr& value) {
    return make_loop("peer", blocks, LoopKind::Unrolled, [&](const Expr& rank) -> Block {
      return {ClusterStore{target, value, rank}};
    });
  };
  return rewrite(body, [&](const Stmt& stmt) -> Block {
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->target.buffer->scope == Scope::Shared) {
      const Variable value = make_variable("sent", store->value->type);
      return {Let{value, store->value}, everywhere(store->target, value)};
    }
    if (const auto* move = stmt.as<Move>(); move != nullptr && move->target.buffer->scope == Scope::Shared) {
      return {make_loop("lane", move->count, LoopKind::Unrolled, [&](const Expr& lane) -> Block {
        return {everywhere(shifted(move->target, lane), load(shifted(move->source, lane)))};
      })};
    }
    if (stmt.is<ExitBlock>()) return {ClusterBarrier{true}, stmt};
    return {stmt.is<Barrier>() ? ClusterBarrier{true} : stmt};
  });
}

/// Barriers must be in place.
inline Function cut_spread_blocks(Function function) {
  for (Stmt& stmt : function.body) {
    Launch launch = *stmt.as<Launch>();
    if (!launch.spread.defined()) continue;
    launch.cluster_size = integer_of(std::exchange(launch.spread, {}));
    launch.threads = integer_of(launch.threads) / launch.cluster_size;
    launch.rank = make_variable("rank");
    const Variable own = make_variable("thread");
    Block body;
    bool started = false;
    bool sending = false;
    for (const Stmt& inner : with_cluster_stores(
             substitute(launch.body, {{launch.thread, launch.rank * launch.threads + own}}), launch.cluster_size)) {
      const bool sends = contains<ClusterStore>({inner});
      if (sends && !std::exchange(started, true)) body.emplace_back(ClusterBarrier{}, inner.location());
      walk({inner}, [&](const Stmt& one) {
        sending = sending || (one.is<ClusterStore>() && !one.as<ClusterStore>()->barrier.buffer);
      });
      sending = sending && !inner.is<ClusterBarrier>();
      body.push_back(inner);
    }
    if (sending) body.emplace_back(ClusterBarrier{true}, stmt.location());
    launch.thread = own;
    launch.body = std::move(body);
    stmt = Stmt(std::move(launch), stmt.location());
  }
  return function;
}

}  // namespace tile::detail
