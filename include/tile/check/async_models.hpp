// Models of moves, cp.async and barriers. Data moves when an operation starts; Memory then refuses to let anyone
// see or change it until the right wait.
#pragma once

#include "tile/check/step_compiler.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/layout/algebra.hpp"

namespace tile::detail {

/// A thread's asynchronous operations in the groups that it has committed, the oldest first.
template <class Operation>
struct CommitGroups {
  List<Operation> open;
  List<List<Operation>> committed;

  void commit() { committed.push_back(std::exchange(open, {})); }

  template <std::invocable<const Operation&> Finish>
  void wait(int64_t pending, const Finish& finish) {
    for (; std::ssize(committed) > pending; committed.erase(committed.begin())) {
      for (const Operation& operation : committed.front()) finish(operation);
    }
  }
};

class AsyncModels : public StepCompiler {
 protected:
  using StepCompiler::StepCompiler;

  void reset_async(size_t threads) {
    flights_.clear();

    moves_.assign(threads, {});
  }

  /// Hardware may still be writing shared memory that the next block has been given.
  void expect_all_landed() const {
    for (const auto& [flight, site] : flights_) {
      if (!flight.has_landed())
        fail(site->location(), "data in flight: the block ends before anything has waited for this {}",
             site->keyword());
    }
  }

  Flight& start_flight(const Thread& thread, bool by_proxy, size_t warps = 0) {
    return flights_.emplace_back(Flight{by_proxy, warps, thread.block}, &machine().site(thread)).first;
  }
  void wait_for(const Thread& thread, Flight& flight) {
    const auto agent = static_cast<size_t>(thread.agent);
    if (flight.waited[agent] || (flight.warps > 0 && agent % warp_lanes != 0)) return;
    if (flight.waits.empty()) flight.fences = machine().fence_count(thread);
    flight.waited[agent] = true;
    flight.waits.push_back(machine().ordering().now(thread));
  }

  /// The first of `count` elements that one access moves, and that must be aligned to their total size.
  int64_t locate_aligned(Thread& thread, const Code& access, int64_t count) {
    const Storage& storage = *access.storage;
    const int64_t element = machine().locate(thread, access, count);
    const int64_t bytes = bytes_of(storage.buffer->type);
    const int64_t start = storage.buffer->scope == Scope::Global
                              ? reinterpret_cast<int64_t>(storage.memory->at(storage.base))
                          : storage.memory != nullptr ? storage.base
                                                      : 0;
    if ((start + element * bytes) % (count * bytes) == 0) return element;
    fail(machine().where(thread), "misaligned: thread {} accesses {} bytes at element {} of `{}`", thread.agent,
         count * bytes, element, storage.buffer->name);
  }

  void model(const Move& move) {
    emit([this, to = machine().compile(move.target), from = machine().compile(move.source),
          count = move.count](Thread& thread) { transfer(thread, to, &from, count, nullptr); });
  }

  void model(const AsyncMove& move) {
    emit([this, to = machine().compile(move.target), from = machine().compile(move.source),
          inside = machine().compile(move.inside), count = move.count](Thread& thread) {
      const int64_t bytes = count * bytes_of(to.type);
      if (bytes != 4 && bytes != 8 && bytes != 16)
        fail(machine().where(thread), "cp.async cannot move {} bytes", bytes);
      Flight& flight = start_flight(thread, false);
      moves_[machine().index_of(thread)].open.push_back(&flight);
      transfer(thread, to, machine().decide(thread, inside) != 0 ? &from : nullptr, count, &flight);
    });
  }

  void model(const AsyncCommit& /*commit*/) {
    emit([this](Thread& thread) { moves_[machine().index_of(thread)].commit(); });
  }

  void model(const AsyncWait& wait) {
    emit([this, pending = wait.pending](Thread& thread) {
      moves_[machine().index_of(thread)].wait(pending, [&](Flight* flight) { wait_for(thread, *flight); });
    });
  }

  void model(const ProxyFence& /*fence*/) {
    emit([this](Thread& thread) { machine().proxy_fence(thread); });
  }

  void model(const AtomicAddVector& add) {
    emit([this, to = machine().compile(add.target), from = machine().compile(add.source),
          count = add.count](Thread& thread) {
      const int64_t source = locate_aligned(thread, from, count);
      const int64_t target = locate_aligned(thread, to, count);
      machine().touch(thread, *to.storage, target, count, Touch::Atomic);
      for (int64_t i = 0; i < count; ++i) {
        const Datum term = machine().get(thread, *from.storage, source + i);
        const float sum = as_float(machine().get(thread, *to.storage, target + i).bits) + as_float(term.bits);
        machine().set(thread, *to.storage, target + i, {to_bits(sum), term.unwritten});
      }
    });
  }

  void model(const OneLane& elected) {
    const Label end = new_label();
    emit_together(warp_lanes, [](std::span<Thread>) {});
    emit([end](Thread& thread) {
      if (thread.agent % warp_lanes != 0) jump(thread, end);
    });
    compile(elected.body);
    mark(end);
  }

  void model(const WarpBarrier& /*barrier*/) {
    emit_together(Step::whole_warp, [this](std::span<Thread> warp) { machine().ordering().meet(warp); });
  }
  void model(const ClusterBarrier& barrier) {
    emit_together(Step::whole_cohort, [this, orders_memory = barrier.orders_memory](std::span<Thread>) {
      orders_memory ? machine().ordering().cohort_barrier() : machine().ordering().cohort_meeting();
    });
  }

  /// Launches are simulated one after another, so the previous one is complete.
  void model(const AwaitPreviousLaunch& /*wait*/) {}

 private:
  /// Zeros if there is no source.
  void transfer(Thread& thread, const Code& to, const Code* from, int64_t count, const Flight* flight) {
    const int64_t source = from != nullptr ? locate_aligned(thread, *from, count) : 0;
    const int64_t target = locate_aligned(thread, to, count);
    if (from != nullptr) machine().touch(thread, *from->storage, source, count, Touch::Read);
    machine().touch(thread, *to.storage, target, count, Touch::Write, flight);
    for (int64_t i = 0; i < count; ++i) {
      machine().set(thread, *to.storage, target + i,
                    from != nullptr ? machine().get(thread, *from->storage, source + i) : Datum());
    }
  }

  std::deque<std::pair<Flight, const Stmt*>> flights_;

  List<CommitGroups<Flight*>> moves_;
};

}  // namespace tile::detail
