// Models of mbarriers, and of the TMA copies that they count.
#pragma once

#include "tile/check/async_models.hpp"

namespace tile::detail {

class TmaModels : public AsyncModels {
 protected:
  using AsyncModels::AsyncModels;
  using AsyncModels::model;

  void reset_tma(size_t threads) {
    mbarriers_.clear();
    stores_.assign(threads, {});
    exits_.assign(static_cast<size_t>(machine().ordering().cohort_size()), {});
  }

  /// A block's shared memory goes when it exits, so what its peers did to it must come before that.
  void expect_no_late_signals(std::span<Thread> threads) {
    const size_t block_size = threads.size() / exits_.size();
    for (size_t rank = 0; rank < exits_.size(); ++rank) {
      const std::span<Thread> block = threads.subspan(rank * block_size, block_size);
      for (const auto& [sender, signal] : exits_[rank]) {
        const Moment& sent = signal.first;
        // An arrival carries no data, so it need only have been made.
        if (signal.second->is<MbarrierArrive>() && machine().ordering().has_met_since(sent)) continue;
        if (any_of(block, [&](const Thread& thread) { return machine().ordering().precedes(sent, thread); })) continue;
        fail(signal.second->location(), "data in flight: block {} may exit before this {} from block {} reaches it",
             block[0].block, signal.second->keyword(), sent.block);
      }
    }
  }

  void model(const MbarrierInit& init) {
    emit([this, barrier = machine().compile(init.barrier), arrivals = init.arrivals](Thread& thread) {
      const int64_t element = locate_aligned(thread, barrier, 1);
      machine().write(thread, *barrier.storage, element, {});
      mbarriers_[machine().place_of(thread, *barrier.storage, element)] = {arrivals, arrivals};
    });
  }
  void model(const MbarrierExpect& expect) {
    emit([this, &expect, barrier = machine().compile(expect.barrier)](Thread& thread) {
      Mbarrier& state = mbarrier_at(thread, barrier, thread.rank);
      state.bytes_left += expect.bytes;
      expect.arrives ? arrive(thread, state) : complete_if_ready(state);
    });
  }
  void model(const MbarrierArrive& arrival) {
    emit([this, barrier = machine().compile(arrival.barrier), remote = arrival.rank.defined(),
          rank = machine().compile(arrival.rank.defined() ? arrival.rank : 0)](Thread& thread) {
      arrive(thread, mbarrier_at(thread, barrier, remote ? machine().decide(thread, rank) : thread.rank));
    });
  }
  void model(const MbarrierWait& wait) {
    emit_waiting(
        [this, barrier = machine().compile(wait.barrier), parity = machine().compile(wait.parity)](Thread& thread) {
          Mbarrier& state = mbarrier_at(thread, barrier, thread.rank);
          if (state.phase % 2 == machine().decide(thread, parity)) return false;
          machine().ordering().acquire(thread, state.released);
          for (Flight* flight : state.completed) wait_for(thread, *flight);
          state.waits.emplace_back(machine().ordering().now(thread), &machine().site(thread));
          return true;
        });
  }

  void model(const TensorLoad& load) {
    emit([this, &load, to = machine().compile(load.target), corner = machine().compile(load.corner),
          barrier = machine().compile(load.barrier),
          receivers = machine().compile(load.receivers.defined() ? load.receivers : 0)](Thread& thread) {
      const int64_t first = machine().locate(thread, to, product(load.box));
      const Box box = checked_box(thread, load.map(), corner, Machine::address_of(*to.storage, first));
      const Bits blocks =
          load.receivers.defined() ? to_bits(machine().decide(thread, receivers)) : Bits{1} << thread.rank;
      for (int64_t rank = 0; blocks >> rank != 0; ++rank) {
        if ((blocks >> rank & 1U) == 0) continue;
        Flight& flight = start_flight(thread, true);

        Mbarrier& state = mbarrier_at(thread, barrier, rank, &flight);
        const Storage tile = machine().in_block(thread, *to.storage, rank);
        machine().touch(thread, tile, first, product(load.box), Touch::Write, &flight);
        for_box(box, *to.storage, first, [&](int64_t in_tile, int64_t in_tensor) {
          machine().set(thread, tile, in_tile,
                        in_tensor != Machine::outside ? machine().read(thread, *corner.storage, in_tensor) : Datum());
        });
        land(state, flight, product(load.box) * bytes_of(to.type));
      }
    });
  }

  /// Only the reading of shared memory is ever waited for, so the tensor's elements stay in flight.
  void model(const TensorStore& store) {
    emit([this, &store, from = machine().compile(store.source),
          corner = machine().compile(store.corner)](Thread& thread) {
      const int64_t first = machine().locate(thread, from, product(store.box));
      const Box box = checked_box(thread, store.map(), corner, Machine::address_of(*from.storage, first));
      if (*std::min_element(box.start.begin(), box.start.end()) < 0)
        fail(machine().where(thread), "this TMA copy to `{}` starts at a negative coordinate",
             corner.storage->buffer->name);
      Flight& flight = start_flight(thread, true);
      stores_[machine().index_of(thread)].open.push_back(&flight);
      machine().touch(thread, *from.storage, first, product(store.box), Touch::Read, &flight);
      for_box(box, *from.storage, first, [&](int64_t in_tile, int64_t in_tensor) {
        if (in_tensor == Machine::outside) return;
        machine().touch(thread, *corner.storage, in_tensor, 1, store.adds ? Touch::Atomic : Touch::Write,
                        &never_landing_);
        Datum datum = machine().get(thread, *from.storage, in_tile);
        if (store.adds)
          datum.bits = to_bits(as_float(datum.bits) + as_float(machine().get(thread, *corner.storage, in_tensor).bits));
        machine().set(thread, *corner.storage, in_tensor, datum);
      });
    });
  }
  void model(const ClusterStore& store) {
    emit([this, to = machine().compile(store.target), value = machine().compile(store.value),
          rank = machine().compile(store.rank),
          barrier = store.barrier.buffer ? machine().compile(store.barrier) : Code()](Thread& thread) {
      const int64_t receiver = machine().decide(thread, rank);
      if (machine().ordering().now(thread).meetings == 0)
        fail(machine().where(thread), "this stores to block {} of the cluster, which may not have started", receiver);
      Flight* flight = barrier.storage != nullptr ? &start_flight(thread, false) : nullptr;
      note_sent(thread, receiver, flight);
      const Storage tile = machine().in_block(thread, *to.storage, receiver);
      const int64_t element = machine().locate(thread, to);
      machine().touch(thread, tile, element, 1, Touch::Write, flight);
      machine().set(thread, tile, element, machine().evaluate(thread, value));
      if (flight != nullptr) land(mbarrier_at(thread, barrier, receiver, flight), *flight, bytes_of(to.type));
    });
  }

  void model(const StoreCommit& /*commit*/) {
    emit([this](Thread& thread) { stores_[machine().index_of(thread)].commit(); });
  }
  void model(const StoreWait& wait) {
    emit([this, pending = wait.pending](Thread& thread) {
      stores_[machine().index_of(thread)].wait(pending, [&](Flight* flight) { wait_for(thread, *flight); });
    });
  }

 private:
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

  struct Box {
    TensorMap map;
    const Storage& tensor;
    List<int64_t> start;
  };

  void arrive(Thread& thread, Mbarrier& state) {
    if (state.arrivals_left == 0)
      fail(machine().where(thread), "thread {} arrives at an mbarrier whose phase has all its arrivals", thread.agent);
    machine().ordering().release(thread, state.arrived);
    --state.arrivals_left;
    complete_if_ready(state);
  }
  void land(Mbarrier& state, Flight& flight, int64_t bytes) {
    state.arriving.push_back(&flight);
    state.bytes_left -= bytes;
    complete_if_ready(state);
  }

  /// A wait knows its phase only by parity, so one that the next phase can overtake may never end.
  void complete_if_ready(Mbarrier& state) {
    if (state.arrivals_left != 0 || state.bytes_left != 0) return;
    ++state.phase;
    state.arrivals_left = state.arrivals;
    state.completed = std::exchange(state.arriving, {});
    state.released = std::exchange(state.arrived, {}).clock();
    const Agent completion{.block = -1, .known = state.released};
    for (const auto& [moment, wait] : state.waits) {
      if (!machine().ordering().precedes(moment, completion))
        fail(wait->location(),
             "deadlock: thread {} may miss the phase of this mbarrier, since the next does not wait for it",
             moment.agent);
    }
    state.waits.clear();
  }

  /// What is in flight is known to have arrived once the receiver has waited for it.
  void note_sent(const Thread& thread, int64_t rank, Flight* flight) {
    if (rank < 0 || rank >= std::ssize(exits_))
      fail(machine().where(thread), "out of bounds: the cluster has no block {}", rank);
    if (flight != nullptr) flight->receiver = thread.block - thread.rank + static_cast<int32_t>(rank);
    if (rank != thread.rank && flight == nullptr)
      exits_[static_cast<size_t>(rank)][machine().index_of(thread)] = {machine().ordering().now(thread),
                                                                       &machine().site(thread)};
  }

  Mbarrier& mbarrier_at(Thread& thread, const Code& barrier, int64_t rank, Flight* flight = nullptr) {
    note_sent(thread, rank, flight);
    const int64_t element = locate_aligned(thread, barrier, 1);
    const Storage storage = machine().in_block(thread, *barrier.storage, rank);
    machine().touch(thread, storage, element, 1, Touch::Read, flight);
    auto* found = mbarriers_.find(machine().place_of(thread, storage, element));
    if (found == nullptr)
      fail(machine().where(thread), "read of unwritten memory: thread {} uses an mbarrier that nothing has initialised",
           thread.agent);
    return *found;
  }

  Box checked_box(Thread& thread, const TensorMap& map, const Code& corner, int64_t shared_address) {
    const Storage& tensor = *corner.storage;
    List<int64_t> start;
    start.reserve(corner.args.size());
    for (const Code& index : corner.args) start.push_back(machine().decide(thread, index));
    const auto require = [&](bool holds, const char* rule) {
      if (!holds)
        fail(machine().where(thread), "this TMA copy of `{}` breaks the rule that {}", tensor.buffer->name, rule);
    };
    const int64_t bytes = bytes_of(tensor.buffer->type);
    require(start.size() <= 5 && tensor.strides.back() == 1, "a tensor has at most 5 axes, and contiguous rows");
    require(reinterpret_cast<uintptr_t>(tensor.memory->at(tensor.base)) % 16 == 0 && start.back() * bytes % 16 == 0,
            "the tensor and the box start at multiples of 16 bytes");
    require(map.box.back() * bytes == map.swizzle_bytes && shared_address % 128 == 0,
            "a box is one swizzle wide, and lies at a multiple of 128 bytes");
    for (size_t axis = 0; axis < start.size(); ++axis) {
      require(tensor.shape[axis] > 0 && map.box[axis] <= 256, "no extent is 0, and no side of a box is over 256");
      require(start[axis] >= INT32_MIN && start[axis] <= INT32_MAX, "coordinates have 32 bits");
      require(axis + 1 == start.size() || tensor.strides[axis] * bytes % 16 == 0, "strides are multiples of 16 bytes");
    }
    return {map, tensor, std::move(start)};
  }

  /// Visits each element's place in the tile and in the tensor.
  template <std::invocable<int64_t, int64_t> Visit>
  static void for_box(const Box& box, const Storage& tile, int64_t first, const Visit& visit) {
    const List<int64_t>& sides = box.map.box;
    for (int64_t i = 0, count = product(sides); i < count; ++i) {
      int64_t element = 0;
      bool inside = true;
      for (int64_t axis = std::ssize(sides) - 1, rest = i; axis >= 0; rest /= sides[axis--]) {
        const int64_t index = box.start[axis] + rest % sides[axis];
        inside = inside && index >= 0 && index < box.tensor.shape[axis];
        if (inside) element += index * box.tensor.strides[axis];
      }
      const int64_t address = swizzled(Machine::address_of(tile, first + i), box.map.swizzle_bytes);
      visit((address - tile.base) / bytes_of(tile.buffer->type), inside ? element : Machine::outside);
    }
  }

  Map<int64_t, Mbarrier> mbarriers_;
  List<CommitGroups<Flight*>> stores_;
  List<Map<size_t, Sent>> exits_;  // per block, the last that each thread of another sent it
  Flight never_landing_{true};
};

}  // namespace tile::detail
