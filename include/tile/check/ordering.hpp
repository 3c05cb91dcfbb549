// The happens-before order between the accesses of simulated threads, which holds whatever the schedule.
//
// A block's barriers number its epochs, and those of its cohort (the cluster, or with sync_grid the grid) number eras.
// Anything finer, such as an mbarrier or a warp's barrier, passes on a vector clock. Between cohorts only an atomic
// between two memory fences orders anything.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// Per block of the cohort, its epoch and then a time for each thread. All that came earlier is known.
using Clock = std::shared_ptr<const List<uint32_t>>;

/// A thread, or an iteration of a Parallel.
struct Agent {
  int64_t agent = 0;
  int32_t block = 0;
  int32_t rank = 0;  // of its block in the cohort
  uint32_t time = 0;
  Clock known{};
};

/// A point in an agent's run.
struct Moment {
  int64_t agent = 0;
  int32_t block = 0;
  uint32_t era = 0;
  uint32_t epoch = 0;
  uint32_t time = 0;
  uint32_t memory_fences = 0;  // that its block had made
  uint32_t meetings = 0;       // of its cohort
  bool operator==(const Moment&) const = default;
};

/// What several agents release for others to acquire.
class Signal {
 public:
  const Clock& clock() {
    if (!clock_) clock_ = std::make_shared<const List<uint32_t>>(times_);
    return clock_;
  }

 private:
  friend class Ordering;
  List<uint32_t> times_;
  Clock last_merged_;
  Clock clock_;
};

class Ordering {
 public:
  Ordering(int64_t cohort_size, int64_t threads)
      : cohort_size_(cohort_size), slots_(static_cast<size_t>(threads) + 1) {}

  int64_t cohort_size() const { return cohort_size_; }
  void start_cohort(int64_t first_block) {
    first_block_ = first_block;
    era_ = meetings_ = 0;
    blocks_.assign(static_cast<size_t>(cohort_size_), {});
  }

  Moment now(const Agent& who) const {
    const BlockState& block = blocks_[static_cast<size_t>(who.rank)];
    return {who.agent, who.block, era_, block.epoch, who.time, block.memory_fences, meetings_};
  }
  bool in_cohort(const Moment& moment) const { return moment.block >= first_block_; }

  bool precedes(const Moment& before, const Agent& who) const {
    const BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    if (before.block == who.block) {
      if (before.epoch < own.epoch || before.agent == who.agent) return true;
    } else if (const uint32_t* fences = own.acquired.find(before.block);
               fences != nullptr && before.memory_fences < *fences) {
      return true;
    }
    if (!in_cohort(before)) return false;
    if (before.era < era_) return true;
    if (!who.known) return false;
    const uint32_t* block = who.known->data() + static_cast<size_t>(before.block - first_block_) * slots_;
    return before.epoch < block[0] || before.time < block[before.agent + 1];
  }

  void release(Agent& who, Signal& signal) const {
    signal.times_.resize(slots_ * blocks_.size());
    signal.clock_.reset();
    if (who.known && who.known != signal.last_merged_) merge(signal.times_, *(signal.last_merged_ = who.known));
    uint32_t* block = signal.times_.data() + static_cast<size_t>(who.rank) * slots_;
    block[0] = std::max(block[0], blocks_[static_cast<size_t>(who.rank)].epoch);
    block[who.agent + 1] = ++who.time;
  }
  void acquire(Agent& who, const Clock& clock) {
    if (!clock || !who.known) {
      who.known = clock ? clock : who.known;
      return;
    }
    // Neighbouring threads usually know the same.
    if (last_join_.first != who.known || last_join_.second != clock) {
      List<uint32_t> joined = *clock;
      merge(joined, *who.known);
      last_join_ = {who.known, clock};
      last_joined_ = std::make_shared<const List<uint32_t>>(std::move(joined));
    }
    who.known = last_joined_;
  }

  template <std::derived_from<Agent> Thread>
  void meet(std::span<Thread> group) const {
    Signal signal;
    for (Agent& thread : group) release(thread, signal);
    for (Agent& thread : group) thread.known = signal.clock();
  }
  template <std::derived_from<Agent> Thread>
  void block_barrier(std::span<Thread> block) {
    if (any_of(block, [](const Agent& thread) { return thread.known != nullptr; })) meet(block);
    next_epoch(block[0]);
  }
  void next_epoch(const Agent& who) { ++blocks_[static_cast<size_t>(who.rank)].epoch; }
  /// Every thread of the cohort waits for the others, which by itself orders no memory.
  void cohort_meeting() { ++meetings_; }
  bool has_met_since(const Moment& before) const { return before.meetings < meetings_; }

  void cohort_barrier() {
    cohort_meeting();
    ++era_;
    for (BlockState& block : blocks_) ++block.epoch;
  }

  /// Any block may take a Persistent loop's tile, so in tensors the tiles that one happens to take have no order.
  void start_tile(const Agent& who) {
    BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    own.this_tile = ++own.epoch;
    if (own.first_tile == 0) own.first_tile = own.this_tile;
  }
  void end_tiles(const Agent& who) {
    BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    own.first_tile = own.this_tile = 0;
  }
  bool in_earlier_tile(const Moment& before, const Agent& who) const {
    const BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    return before.block == who.block && before.epoch >= own.first_tile && before.epoch < own.this_tile;
  }

  void memory_fence(const Agent& who) {
    BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    ++own.memory_fences;
    learn(own.acquired, std::exchange(own.observed, {}));
  }
  /// An atomic on a tensor passes on what its block has fenced, and shows the block what earlier ones passed on.
  void atomic(const Agent& who, const void* address, bool writes) {
    BlockState& own = blocks_[static_cast<size_t>(who.rank)];
    if (const Fenced* passed_on = published_.find(address)) learn(own.observed, *passed_on);
    if (!writes || own.memory_fences == 0) return;
    learn(published_[address], own.acquired);
    published_[address][who.block] = own.memory_fences;
  }

 private:
  /// Per block, how many of its memory fences lie in the past.
  using Fenced = Map<int32_t, uint32_t>;
  struct BlockState {
    uint32_t epoch = 0;
    uint32_t first_tile = 0;  // the epochs at which they began
    uint32_t this_tile = 0;
    uint32_t memory_fences = 0;
    Fenced observed;
    Fenced acquired;
  };

  static void merge(List<uint32_t>& into, const List<uint32_t>& more) {
    for (size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], more[i]);
  }
  static void learn(Fenced& into, const Fenced& more) {
    for (const auto& [block, fences] : more) into[block] = std::max(into[block], fences);
  }

  int64_t cohort_size_;
  size_t slots_;
  int64_t first_block_ = 0;
  uint32_t era_ = 0;
  uint32_t meetings_ = 0;
  List<BlockState> blocks_;
  Map<const void*, Fenced> published_;
  std::pair<Clock, Clock> last_join_;
  Clock last_joined_;
};

}  // namespace tile::detail
