// Models of mbarriers, and of the stores to another block of the cluster that they may count. An mbarrier's phase
// completes when all its arrivals have been made and all the bytes that it expects have landed.
#pragma once

#include "tile/check/models/flights.hpp"
#include "tile/check/step_compiler.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

class MbarrierModels {
 public:
  using Sent = std::pair<Moment, const Stmt*>;

  struct Mbarrier {
    int64_t arrivals = 0;
    int64_t arrivals_left = 0;
    int64_t bytes_left = 0;
    int64_t phase = 0;
    List<Flight*> arriving{};
    Signal arrived{};
    // Of the phase before this one.
    List<Flight*> completed{};
    Clock released{};
    List<Sent> waits{};
  };

  MbarrierModels(StepCompiler& steps, Flights& flights) : steps_(steps), flights_(flights) {}

  void start_cohort() {
    mbarriers_.clear();
    exits_.assign(static_cast<size_t>(machine_.ordering().cohort_size()), {});
  }

  /// A block's shared memory goes when it exits, so what its peers did to it must come before that.
  void expect_no_late_signals(std::span<Thread> threads) {
    const size_t block_size = threads.size() / exits_.size();
    for (size_t rank = 0; rank < exits_.size(); ++rank) {
      const std::span<Thread> block = threads.subspan(rank * block_size, block_size);
      for (const auto& [sender, signal] : exits_[rank]) {
        const Moment& sent = signal.first;
        // An arrival carries no data, so it need only have been made.
        if (signal.second->is<MbarrierArrive>() && machine_.ordering().has_met_since(sent)) continue;
        if (any_of(block, [&](const Thread& thread) { return machine_.ordering().precedes(sent, thread); })) continue;
        fail(signal.second->location(), "data in flight: block {} may exit before this {} from block {} reaches it",
             block[0].block, signal.second->keyword(), sent.block);
      }
    }
  }

  void model(const MbarrierInit& init) {
    steps_.emit([this, barrier = machine_.compile(init.barrier), arrivals = init.arrivals](Thread& thread) {
      const int64_t element = machine_.locate_aligned(thread, barrier, 1);
      machine_.write(thread, *barrier.storage, element, {});
      mbarriers_[machine_.place_of(thread, *barrier.storage, element)] = {arrivals, arrivals};
    });
  }

  void model(const MbarrierExpect& expect) {
    steps_.emit([this, &expect, barrier = machine_.compile(expect.barrier)](Thread& thread) {
      Mbarrier& state = mbarrier_at(thread, barrier, thread.rank);
      state.bytes_left += expect.bytes;
      expect.arrives ? arrive(thread, state) : complete_if_ready(state);
    });
  }

  void model(const MbarrierComplete& complete) {
    steps_.emit([this, &complete, barrier = machine_.compile(complete.barrier),
                 bytes = machine_.compile(complete.bytes),
                 receivers = machine_.compile(complete.receivers.defined() ? complete.receivers : 0)](Thread& thread) {
      const Bits blocks =
          complete.receivers.defined() ? to_bits(machine_.decide(thread, receivers)) : Bits{1} << thread.rank;
      for (int64_t rank = 0; blocks >> rank != 0; ++rank) {
        if ((blocks >> rank & 1U) == 0) continue;
        Flight& flight = flights_.start(thread, true);
        land(mbarrier_at(thread, barrier, rank, &flight), flight, machine_.decide(thread, bytes));
      }
    });
  }

  void model(const MbarrierArrive& arrival) {
    steps_.emit([this, barrier = machine_.compile(arrival.barrier), remote = arrival.rank.defined(),
                 rank = machine_.compile(arrival.rank.defined() ? arrival.rank : 0)](Thread& thread) {
      arrive(thread, mbarrier_at(thread, barrier, remote ? machine_.decide(thread, rank) : thread.rank));
    });
  }

  void model(const MbarrierWait& wait) {
    steps_.emit_waiting(
        [this, barrier = machine_.compile(wait.barrier), parity = machine_.compile(wait.parity)](Thread& thread) {
          Mbarrier& state = mbarrier_at(thread, barrier, thread.rank);
          if (state.phase % 2 == machine_.decide(thread, parity)) return false;
          machine_.ordering().acquire(thread, state.released);
          for (Flight* flight : state.completed) flights_.wait_for(thread, *flight);
          state.waits.emplace_back(machine_.ordering().now(thread), &machine_.site(thread));
          return true;
        });
  }

  void model(const ClusterStore& store) {
    steps_.emit([this, to = machine_.compile(store.target), value = machine_.compile(store.value),
                 rank = machine_.compile(store.rank),
                 barrier = store.barrier.buffer ? machine_.compile(store.barrier) : Code()](Thread& thread) {
      const int64_t receiver = machine_.decide(thread, rank);
      if (machine_.ordering().now(thread).meetings == 0)
        fail(machine_.where(thread), "this stores to block {} of the cluster, which may not have started", receiver);
      Flight* flight = barrier.storage != nullptr ? &flights_.start(thread, false) : nullptr;
      note_sent(thread, receiver, flight);
      const Storage tile = machine_.in_block(thread, *to.storage, receiver);
      const int64_t element = machine_.locate(thread, to);
      machine_.touch(thread, tile, element, 1, Touch::Write, flight);
      machine_.set(thread, tile, element, machine_.evaluate(thread, value));
      if (flight != nullptr) land(mbarrier_at(thread, barrier, receiver, flight), *flight, bytes_of(to.type));
    });
  }

  void model(const ClusterMove& move) {
    steps_.emit([this, to = machine_.compile(move.target), from = machine_.compile(move.source), count = move.count,
                 rank = machine_.compile(move.rank), barrier = machine_.compile(move.barrier)](Thread& thread) {
      const int64_t receiver = machine_.decide(thread, rank);
      if (machine_.ordering().now(thread).meetings == 0)
        fail(machine_.where(thread), "this stores to block {} of the cluster, which may not have started", receiver);
      Flight& flight = flights_.start(thread, false);
      note_sent(thread, receiver, &flight);
      const Storage tile = machine_.in_block(thread, *to.storage, receiver);
      const int64_t element = machine_.locate_aligned(thread, to, count);
      const int64_t first = machine_.locate_aligned(thread, from, count);
      machine_.touch(thread, *from.storage, first, count, Touch::Read);
      machine_.touch(thread, tile, element, count, Touch::Write, &flight);
      for (int64_t i = 0; i < count; ++i)
        machine_.set(thread, tile, element + i, machine_.get(thread, *from.storage, first + i));
      land(mbarrier_at(thread, barrier, receiver, &flight), flight, count * bytes_of(to.type));
    });
  }

  /// The one in the cluster's block `rank`, for `thread` or a `flight` of its own to use.
  Mbarrier& mbarrier_at(Thread& thread, const Code& barrier, int64_t rank, Flight* flight = nullptr) {
    note_sent(thread, rank, flight);
    const int64_t element = machine_.locate_aligned(thread, barrier, 1);
    const Storage storage = machine_.in_block(thread, *barrier.storage, rank);
    machine_.touch(thread, storage, element, 1, Touch::Read, flight);
    auto* found = mbarriers_.find(machine_.place_of(thread, storage, element));
    if (found == nullptr)
      fail(machine_.where(thread), "read of unwritten memory: thread {} uses an mbarrier that nothing has initialised",
           thread.agent);
    return *found;
  }

  /// Counts the bytes of an asynchronous write towards the current phase.
  void land(Mbarrier& state, Flight& flight, int64_t bytes) {
    state.arriving.push_back(&flight);
    state.bytes_left -= bytes;
    complete_if_ready(state);
  }

  void arrive(Thread& thread, Mbarrier& state) {
    if (state.arrivals_left == 0)
      fail(machine_.where(thread), "thread {} arrives at an mbarrier whose phase has all its arrivals", thread.agent);
    machine_.ordering().release(thread, state.arrived);
    --state.arrivals_left;
    complete_if_ready(state);
  }

 private:
  /// A wait knows its phase only by parity, so one that the next phase can overtake may never end.
  void complete_if_ready(Mbarrier& state) {
    if (state.arrivals_left != 0 || state.bytes_left != 0) return;
    ++state.phase;
    state.arrivals_left = state.arrivals;
    state.completed = std::exchange(state.arriving, {});
    state.released = std::exchange(state.arrived, {}).clock();
    const Agent completion{.block = -1, .known = state.released};
    for (const auto& [moment, wait] : state.waits) {
      if (!machine_.ordering().precedes(moment, completion))
        fail(wait->location(),
             "deadlock: thread {} may miss the phase of this mbarrier, since the next does not wait for it",
             moment.agent);
    }
    state.waits.clear();
  }

  /// What is in flight is known to have arrived once the receiver has waited for it.
  void note_sent(const Thread& thread, int64_t rank, Flight* flight) {
    if (rank < 0 || rank >= std::ssize(exits_))
      fail(machine_.where(thread), "out of bounds: the cluster has no block {}", rank);
    if (flight != nullptr) flight->receiver = thread.block - thread.rank + static_cast<int32_t>(rank);
    if (rank != thread.rank && flight == nullptr)
      exits_[static_cast<size_t>(rank)][machine_.index_of(thread)] = {machine_.ordering().now(thread),
                                                                      &machine_.site(thread)};
  }

  StepCompiler& steps_;
  Machine& machine_ = steps_.machine();
  Flights& flights_;
  Map<int64_t, Mbarrier> mbarriers_;
  List<Map<size_t, Sent>> exits_;  // per block, the last that each thread of another sent it
};

}  // namespace tile::detail
