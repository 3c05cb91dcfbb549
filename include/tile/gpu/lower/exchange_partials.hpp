// Reductions across the blocks of a spread launch, through distributed shared memory.
#pragma once

#include "tile/ir/instructions.hpp"
#include "tile/ir/region.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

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
///
///   partials[warp] = x     becomes     for each peer: cluster_store(partials[warp], x, barrier: arrived)
///                                      mbarrier_wait(arrived)
struct ExchangePartials {
  static constexpr Contract contract{.name = "exchange_partials",
                                     .needs = Form::NoTileOperations | Form::NoParallelLoops};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      if (!launch.spread.defined()) return launch.body;
      const int64_t blocks = integer_of(launch.spread);
      Block set_up;
      Block body;
      for (const auto* stmt = launch.body.begin(); stmt != launch.body.end(); ++stmt) {
        const auto* found = stmt->as<Allocate>();
        // In a spread launch only a reduction's partials are pinned, and the next statement stores them. An
        // asynchronous ClusterStore moves one register.
        if (found == nullptr || !found->pinned || bytes_of(found->buffer->type) != register_bytes) {
          body.push_back(*stmt);
          continue;
        }
        Allocate partials = *found;
        partials.self_ordered = true;
        const Access arrived = origin(make_tile("arrived", DType::UInt64, Scope::Shared, {1}));
        append(set_up,
               {Allocate{.buffer = arrived.buffer, .pinned = true, .self_ordered = true},
                PerThread{only_if(
                    equal(floor_mod(launch.thread, integer_of(launch.threads) / blocks), 0),
                    {MbarrierInit{arrived, 1},
                     MbarrierExpect{arrived, register_bytes * product(integers_of(partials.buffer->shape))}})}});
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
};

}  // namespace tile::detail
