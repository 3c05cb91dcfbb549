// Asynchronous operations between their start and the wait that ends them. Data moves when an operation starts; Memory
// then refuses to let anyone see or change it until the right wait.
#pragma once

#include "tile/check/machine.hpp"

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

/// All that the threads of one cohort have started.
class Flights {
 public:
  explicit Flights(Machine& machine) : machine_(machine) {}

  void start_cohort() { started_.clear(); }

  Flight& start(const Thread& thread, bool by_proxy, size_t warps = 0) {
    return started_.emplace_back(Flight{by_proxy, warps, thread.block}, &machine_.site(thread)).first;
  }

  void wait_for(const Thread& thread, Flight& flight) {
    const auto agent = static_cast<size_t>(thread.agent);
    if (flight.waited[agent] || (flight.warps > 0 && agent % warp_lanes != 0)) return;
    flight.fences.push_back(machine_.fence_count(thread));
    flight.waited[agent] = true;
    flight.waits.push_back(machine_.ordering().now(thread));
  }

  /// Hardware may still be writing shared memory that the next block has been given.
  void expect_all_landed() const {
    for (const auto& [flight, site] : started_) {
      if (!flight.has_landed())
        fail(site->location(), "data in flight: the block ends before anything has waited for this {}",
             site->keyword());
    }
  }

 private:
  Machine& machine_;
  std::deque<std::pair<Flight, const Stmt*>> started_;
};

}  // namespace tile::detail
