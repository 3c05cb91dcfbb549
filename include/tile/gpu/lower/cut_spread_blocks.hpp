// The second half of spread(). A block that is spread is lowered as one with that many times the threads, and is cut
// into a cluster here.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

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

/// Turns a spread block into a cluster of blocks, whose shared memories are kept alike.
///
///   launch(threads: 256, spread: 2):     becomes     launch(threads: 128, cluster_size: 2):
///     S[i] = x;  barrier()                             for each peer: cluster_store(S[i], x);  cluster_barrier()
struct CutSpreadBlocks {
  static constexpr Contract contract{.name = "cut_spread_blocks", .needs = Form::Synchronized};

  static Function run(Function function) {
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
};

}  // namespace tile::detail
