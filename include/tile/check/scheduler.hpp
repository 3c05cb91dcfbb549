// Runs simulated threads through their steps, and reports a deadlock or a divergent barrier when none can go on.
#pragma once

#include "tile/check/machine.hpp"

namespace tile::detail {

/// Each thread runs until it must wait. Any order will do, since Memory judges races by what orders accesses.
class Scheduler {
 public:
  Scheduler(Machine& machine, int64_t step_limit) : machine_(machine), step_limit_(step_limit) {}

  void start_cohort() { steps_in_loops_ = 0; }

  /// Runs the threads, `block_size` of them for each block, to a step that has nothing to run, which is the end.
  void run(std::span<Thread> threads, size_t block_size) {
    while (!all_of(threads, [&](const Thread& thread) { return has_ended(thread); })) {
      bool progress = false;
      for (size_t start = 0; start < threads.size(); start += block_size) {
        const std::span<Thread> block = threads.subspan(start, block_size);
        for (size_t first = 0; first < block_size; first += warp_lanes) {
          do {
            for (Thread& thread : block.subspan(first, std::min<size_t>(warp_lanes, block_size - first)))
              progress = run_alone(thread) || progress;
          } while (run_together(threads, block, first) && (progress = true));
        }
      }
      if (!progress) report_standstill(threads);
    }
  }

 private:
  const Step& step_of(const Thread& thread) const { return machine_.steps()[thread.step]; }
  bool has_ended(const Thread& thread) const { return !step_of(thread).run && !step_of(thread).together; }

  /// Whether it got anywhere.
  bool run_alone(Thread& thread) {
    for (bool moved = false;; moved = true) {
      const Step& step = step_of(thread);
      if (step.endless_loop != nullptr && ++steps_in_loops_ > step_limit_) {
        fail(step.endless_loop->location(),
             "this While has not ended after {} steps of one block. If it does end, pass a larger step_limit(n)",
             step_limit_);
      }
      if (!step.run || !step.run(thread)) return moved;
      ++thread.step;
    }
  }

  /// Runs the step that thread `first` waits at, if its whole group is there.
  bool run_together(std::span<Thread> cohort, std::span<Thread> block, size_t first) {
    const size_t at = block[first].step;
    const Step& step = machine_.steps()[at];
    if (!step.together) return false;
    std::span<Thread> group = step.group == Step::whole_cohort ? cohort : block;
    if (step.group == Step::whole_warp)
      group = block.subspan(first, std::min<size_t>(warp_lanes, block.size() - first));
    if (step.group > 0) {
      const int64_t start =
          step.first_thread + floor_div(static_cast<int64_t>(first) - step.first_thread, step.group) * step.group;
      if (start < 0 || start + step.group > std::ssize(block)) return false;
      group = block.subspan(static_cast<size_t>(start), static_cast<size_t>(step.group));
    }
    if (!std::all_of(group.rbegin(), group.rend(), [&](const Thread& thread) { return thread.step == at; }))
      return false;
    step.together(group);
    for (Thread& thread : group) ++thread.step;
    return true;
  }

  [[noreturn]] void report_standstill(std::span<Thread> threads) const {
    Map<size_t, List<int64_t>> waiting;
    for (const Thread& thread : threads) waiting[thread.step].push_back(thread.agent);
    const Step* culprit = nullptr;
    bool only_barriers = true;
    const std::string places = join(waiting, "; ", [&](const auto& entry) {
      const Step& step = machine_.steps()[entry.key];
      const std::string who = entry.value.size() == 1
                                  ? formatted("thread {}", entry.value[0])
                                  : formatted("{} threads from {}", entry.value.size(), entry.value[0]);
      if (!step.run && !step.together) return who + " finished";
      if (culprit == nullptr) culprit = &step;
      only_barriers = only_barriers && (step.group == Step::whole_block || step.group == Step::whole_cohort);
      return formatted("{} at the {} of {}", who, step.site->keyword(), to_string(step.site->location()));
    });
    fail(culprit != nullptr ? culprit->site->location() : SourceLocation(), "{}: {}{}",
         only_barriers ? "divergent barrier" : "deadlock", places,
         culprit != nullptr && (culprit->site->is<Shuffle>() || culprit->site->is<Ballot>())
             ? ". Every lane must reach a warp's shuffle, vote or reduction. Take it out of the branch"
             : "");
  }

  Machine& machine_;
  int64_t step_limit_;
  int64_t steps_in_loops_ = 0;
};

}  // namespace tile::detail
