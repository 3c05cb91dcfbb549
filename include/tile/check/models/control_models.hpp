// Models of the instructions that steer threads and move no data: barriers, fences, the election of a lane, ping-pong
// between warpgroups, and setmaxnreg.
#pragma once

#include "tile/check/step_compiler.hpp"
#include "tile/ir/instructions.hpp"

namespace tile::detail {

class ControlModels {
 public:
  explicit ControlModels(StepCompiler& steps) : steps_(steps) {}

  void start_cohort(size_t threads) {
    turns_.assign(threads, 0);
    registers_taken_.assign(static_cast<size_t>(machine_.ordering().cohort_size()), 0);
  }

  void model(const OneLane& elected) {
    const StepCompiler::Label end = steps_.new_label();
    steps_.emit_together(warp_lanes, [](std::span<Thread>) {});
    steps_.emit([end](Thread& thread) {
      if (thread.agent % warp_lanes != 0) StepCompiler::jump(thread, end);
    });
    steps_.compile(elected.body);
    steps_.mark(end);
  }

  void model(const WarpBarrier& /*barrier*/) {
    steps_.emit_together(Step::whole_warp, [this](std::span<Thread> warp) { machine_.ordering().meet(warp); });
  }

  void model(const ClusterBarrier& barrier) {
    steps_.emit_together(Step::whole_cohort, [this, orders_memory = barrier.orders_memory](std::span<Thread>) {
      orders_memory ? machine_.ordering().cohort_barrier() : machine_.ordering().cohort_meeting();
    });
  }

  void model(const ProxyFence& /*fence*/) {
    steps_.emit([this](Thread& thread) { machine_.proxy_fence(thread); });
  }

  /// Launches are simulated one after another, so the previous one is complete.
  void model(const AwaitPreviousLaunch& /*wait*/) {}
  void model(const AdmitNextLaunch& /*admit*/) {}

  /// The clock ticks whenever a thread reads it, so it gives the order of events and nothing about their speed.
  void model(const Timestamp& stamp) {
    steps_.emit([this, event = to_bits(stamp.event), target = machine_.compile(stamp.target),
                 when = machine_.compile(stamp.when)](Thread& thread) {
      if (machine_.decide(thread, when) == 0) return;
      machine_.write(thread, *target.storage, machine_.locate(thread, target), {event << 32U | ++clock_});
    });
  }

  /// A turn orders no memory, but one that never comes is a deadlock.
  void model(const TakeTurn& turn) {
    if (!turn.passes) {
      return steps_.emit_waiting(
          [this](Thread& thread) { return std::exchange(turns_[machine_.index_of(thread)], 0) != 0; });
    }
    steps_.emit([this, threads = turn.groups * Step::warpgroup](Thread& thread) {
      const size_t next = machine_.index_of(thread) - thread.agent + (thread.agent + Step::warpgroup) % threads;
      if (++turns_[next] > 1)
        fail(machine_.where(thread), "thread {} passes on a turn that it does not have", thread.agent);
    });
  }

  /// The counts of all the warpgroups must fit the block's registers, or the ones that grow wait for ever.
  void model(const SetRegisters& set) {
    steps_.emit_together(Step::warpgroup, [this, &set](std::span<Thread> group) {
      if (set.count < fewest_registers || set.count > most_registers || set.count % 8 != 0)
        fail(machine_.where(group[0]), "setmaxnreg cannot give {} registers", set.count);
      int64_t& taken = registers_taken_[static_cast<size_t>(group[0].rank)];
      taken += set.count * Step::warpgroup;
      if (taken > block_registers)
        fail(machine_.where(group[0]), "deadlock: the warpgroups wait for {} registers", taken);
    });
  }

 private:
  static constexpr int64_t fewest_registers = 24;  // that setmaxnreg gives a thread
  static constexpr int64_t most_registers = 256;
  static constexpr int64_t block_registers = 65536;

  StepCompiler& steps_;
  Machine& machine_ = steps_.machine();
  uint32_t clock_ = 0;
  List<int> turns_;                // per thread, those passed to it and not yet taken
  List<int64_t> registers_taken_;  // per block
};

}  // namespace tile::detail
