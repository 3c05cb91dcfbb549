// Lowers a SumOverCluster. The blocks run the same code, so a thread's registers hold the same elements in each, and
// they travel in the order of the registers whatever the layout is.
#pragma once

#include <numeric>

#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/gpu/statements.hpp"

namespace tile::detail {

/// The others send their registers to an inbox in the first block, whose mbarrier counts the bytes. open_inboxes sets
/// that up.
inline Block lower_cluster_sum(const SumOverCluster& sum, const RegisterFile& registers) {
  const Launch& launch = registers.launch();
  const Buffer& sums = registers.array(sum.sums.buffer);
  const int64_t held = integer_of(sums->shape[0]);
  const int64_t width = std::gcd(held, int64_t{widest_access_bytes / register_bytes});
  const int64_t holders = fragment_threads(integer_of(launch.threads), registers.gpu().warp_width);
  const int64_t senders = launch.cluster_size - 1;
  const Buffer inbox = make_tile("inbox", sums->type, Scope::Shared, {senders * held * holders});
  const Access arrived = origin(make_tile("inbox_full", DType::UInt64, Scope::Shared, {1}));
  const auto slot = [&](const Expr& sender, const Expr& vector) {
    return Access{inbox, {((sender * (held / width) + vector) * holders + registers.thread()) * width}};
  };

  const Stmt send = unrolled("vector", held / width, [&](const Expr& vector) -> Block {
    return {ClusterMove{slot(Expr(launch.rank) - 1, vector), {sums, {vector * width}}, width, 0, arrived}};
  });
  const Stmt receive = unrolled("sender", senders, [&](const Expr& sender) -> Block {
    return {unrolled("vector", held / width, [&](const Expr& vector) -> Block {
      const Buffer part = make_tile("part", sums->type, Scope::Local, {width});
      return {Allocate{part}, Move{origin(part), slot(sender, vector), width}, added({sums, {vector * width}}, part)};
    })};
  });
  const Stmt expect = PerThread{
      only_if(equal(registers.thread(), 0), {MbarrierExpect{arrived, senders * held * holders * register_bytes}})};
  return {Allocate{.buffer = inbox, .pinned = true, .self_ordered = true},
          Allocate{.buffer = arrived.buffer, .pinned = true, .self_ordered = true},
          Branch{equal(launch.rank, 0),
                 {expect, MbarrierWait{arrived, 0}, registers.on_holders({receive})},
                 {registers.on_holders({send})}}};
}

}  // namespace tile::detail
