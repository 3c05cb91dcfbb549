// Modulo scheduling of the operations that one role runs in a loop. A schedule is an order, in which some operations
// act for the iteration before. For attention the search finds FlashAttention-3's:
//
//   as written:  S = Q K;  wait;  P = softmax(S);  O += P V;  wait
//   scheduled:   S = Q K;  O += P V [-1];  wait for S;  softmax(S);  wait for O;  P = S
//
// A role issues in order, so an order fixes every operation's time, and the initiation interval follows from running
// it. Fragments are not duplicated, so an operation is at most one iteration late.
#pragma once

#include <cmath>
#include <tuple>

#include "tile/gpu/schedule/iteration_graph.hpp"

namespace tile::detail {

/// A tile that is loaded ahead, into a ring of `depth` stages.
struct LoadedTile {
  Buffer tile;
  int64_t depth;
};

struct LoopSchedule {
  List<size_t> order;
  IterationGraph::Mask late{};
  double interval = 0;     // cycles from one iteration to the next
  const char* limit = "";  // what allows no shorter one
  int64_t registers = 0;   // that the loop's fragments take in each thread
  double score = 0;        // less is better

  int64_t stage(size_t operation) const { return operation < late.size() && late[operation] ? 1 : 0; }
};

class ModuloScheduler {
 public:
  using Mask = IterationGraph::Mask;

  /// Only the operations in `may_lag` may act for the iteration before. The fragments may take `registers`.
  ModuloScheduler(const IterationGraph& graph, const List<LoadedTile>& tiles, const Mask& may_lag, int64_t registers)
      : graph_(graph), may_lag_(may_lag), registers_(registers), starts_(graph.size()), ends_(graph.size()) {
    for (const auto& operation : graph.operations()) total_.add(operation.cost);
    for (const auto& [tile, depth] : tiles) {
      const auto bytes = double(product(integers_of(tile->shape)) * bytes_of(tile->type));
      total_[Unit::SharedMemory] += bytes / rates().shared_bytes;
      Ring& ring = rings_.emplace_back(Ring{{}, double(depth), rates().memory_latency + bytes / rates().load_bytes});
      for (size_t i = 0; i < graph.size(); ++i) {
        if (graph[i].task->effects.read.contains(tile)) ring.readers.push_back(i);
      }
    }
  }

  LoopSchedule as_written() {
    LoopSchedule schedule;
    for (size_t i = 0; i < graph_.size(); ++i) schedule.order.push_back(i);
    if (graph_.is_complete()) evaluate(schedule);
    return schedule;
  }

  /// Tries each way to cut the iteration in two, and then improves the best orders by moving single operations.
  LoopSchedule best() {
    LoopSchedule written = as_written();
    const auto is_asynchronous = [](const auto& operation) { return operation.is_asynchronous(); };
    if (!graph_.is_complete() || !any_of(graph_.operations(), is_asynchronous)) return written;
    registers_ = std::max(registers_, written.registers);
    List<LoopSchedule> starts;
    add_cuts({}, starts);
    sort_stably(starts, [](const LoopSchedule& a, const LoopSchedule& b) { return a.score < b.score; });
    constexpr size_t most_starts = 3;
    starts.cut_to(most_starts);
    if (Optional<LoopSchedule> uncut = list_schedule({})) starts.insert(starts.begin(), std::move(*uncut));
    LoopSchedule chosen = improved(as_written());
    for (const LoopSchedule& start : starts) {
      if (LoopSchedule found = improved(start); is_better(found, chosen)) chosen = std::move(found);
    }
    return chosen;
  }

 private:
  struct Ring {
    List<size_t> readers;
    double depth;
    double load_cycles;
  };

  const UnitRates& rates() const { return graph_.team().gpu.rates; }

  /// The costs are rough, so a change must gain more than their noise.
  static bool is_better(const LoopSchedule& a, const LoopSchedule& b) {
    constexpr double least_gain = 0.002;
    return a.score < b.score * (1 - least_gain);
  }

  /// Whether `a` must stand before `b`. An operation that is late follows its own iteration's early ones anyway, and
  /// must come before those of the next.
  bool precedes(size_t a, size_t b, const Mask& late) const {
    return graph_[a].conflicts[b] && (late[a] == late[b] ? a < b : late[a]);
  }

  /// With all that depends on it.
  Mask delayed(Mask late, size_t operation) const {
    late.set(operation);
    for (size_t i = operation + 1; i < graph_.size(); ++i) {
      for (size_t j = operation; j < i && !late[i]; ++j) late[i] = late[j] && graph_[i].conflicts[j];
    }
    return late;
  }

  /// Delays each further operation in turn, and goes on from the best of these cuts while that gains.
  void add_cuts(const Mask& late, List<LoopSchedule>& found, double to_beat = HUGE_VAL) {
    Optional<LoopSchedule> best;
    for (size_t i = graph_.size(); i-- > 0;) {
      const Mask cut = delayed(late, i);
      const auto is_known = [&](const LoopSchedule& other) { return other.late == cut; };
      if (late[i] || (cut & ~may_lag_).any() || cut.count() == graph_.size() || any_of(found, is_known)) continue;
      const Optional<LoopSchedule> schedule = list_schedule(cut);
      if (!schedule) continue;
      found.push_back(*schedule);
      if (schedule->score < (best ? best->score : to_beat)) best = schedule;
    }
    if (best) add_cuts(best->late, found, best->score);
  }

  /// For each operation, all that must stand before it, and itself. Nothing if the cut leaves no order.
  Optional<List<Mask>> ancestors_for(const Mask& late) const {
    List<Mask> ancestors(graph_.size());
    Mask done;
    for (bool grew = true; std::exchange(grew, false);) {
      for (size_t i = 0; i < graph_.size(); ++i) {
        bool ready = !done[i];
        for (size_t j = 0; ready && j < graph_.size(); ++j) {
          if (!precedes(j, i, late)) continue;
          ready = done[j];
          ancestors[i] |= ancestors[j];
        }
        if (!ready) continue;
        ancestors[i].set(i);
        done.set(i);
        grew = true;
      }
    }
    return done.count() == graph_.size() ? Optional(ancestors) : std::nullopt;
  }

  /// What is still to do before the MMA that is nearest to starting.
  Mask path_to_next_mma(const List<Mask>& ancestors, const Mask& placed) const {
    Mask nearest;
    double least = HUGE_VAL;
    for (size_t i = 0; i < graph_.size(); ++i) {
      if (placed[i] || !graph_[i].is_asynchronous()) continue;
      const Mask path = ancestors[i] & ~placed;
      double work = 0;
      for (size_t j = 0; j < graph_.size(); ++j) work += path[j] && j != i ? graph_[j].cost.longest() : 0;
      if (work < least) least = work, nearest = path;
    }
    return nearest;
  }

  /// List scheduling. What waits for fewer of the MMAs in flight comes first, then an MMA, and then what leads to one.
  Optional<LoopSchedule> list_schedule(const Mask& late) {
    const Optional<List<Mask>> ancestors = ancestors_for(late);
    if (!ancestors) return std::nullopt;
    LoopSchedule schedule{{}, late};
    Mask placed;
    List<size_t> in_flight;
    while (schedule.order.size() < graph_.size()) {
      const Mask urgent = path_to_next_mma(*ancestors, placed);
      const auto rank = [&](size_t i) {
        size_t waits = in_flight.size();
        while (waits > 0 && !graph_[i].awaits[in_flight[waits - 1]]) --waits;
        return std::tuple{waits, !graph_[i].is_asynchronous(), !urgent[i], bool(late[i])};
      };
      List<size_t> ready;
      for (size_t i = 0; i < graph_.size(); ++i) {
        if (!placed[i] && ((*ancestors)[i] & ~placed).count() == 1) ready.push_back(i);
      }
      size_t next = ready.front();
      for (const size_t i : ready) next = rank(i) < rank(next) ? i : next;
      in_flight.erase(in_flight.begin(), in_flight.begin() + std::get<0>(rank(next)));
      if (graph_[next].is_asynchronous()) in_flight.push_back(next);
      placed.set(next);
      schedule.order.push_back(next);
    }
    evaluate(schedule);
    return schedule;
  }

  /// Tries the operation at `from` in each place that it can reach by steps of `direction`. Gives how many there are.
  int64_t try_moving(LoopSchedule moved, int64_t from, int64_t direction, LoopSchedule& best) {
    int64_t tries = 0;
    for (int64_t to = from + direction; to >= 0 && to < std::ssize(moved.order); to += direction, ++tries) {
      size_t& own = moved.order[to - direction];
      if (graph_[own].conflicts[moved.order[to]]) break;
      std::swap(own, moved.order[to]);
      if (evaluate(moved); is_better(moved, best)) best = moved;
    }
    return tries;
  }

  /// Hill climbing. The budget keeps lowering quick for long iterations.
  LoopSchedule improved(LoopSchedule schedule) {
    int64_t tries_left = 300;
    for (bool gained = true; std::exchange(gained, false);) {
      for (int64_t from = 0; from < std::ssize(schedule.order) && tries_left > 0; ++from) {
        LoopSchedule best = schedule;
        for (const int64_t direction : {-1, 1}) tries_left -= try_moving(schedule, from, direction, best);
        gained = gained || is_better(best, schedule);
        schedule = std::move(best);
      }
    }
    return schedule;
  }

  /// The cycles of one round of one warpgroup that has the units to itself. Leaves each operation's times.
  double run_alone(const LoopSchedule& schedule) {
    constexpr double mma_latency = 60;
    constexpr double barrier_latency = 80;
    const double share = graph_.in_lockstep() ? 1 : 1 / double(graph_.team().warpgroups());
    double now = 0;
    double queue_ends = 0;
    double round_ends = 0;
    for (const size_t i : schedule.order) {
      const auto& operation = graph_[i];
      for (const size_t other : schedule.order) {
        if (other == i) break;
        if (operation.awaits[other]) now = std::max(now, ends_[other]);
      }
      if (operation.follows_barrier) now += barrier_latency;
      const double busy = operation.cost.longest() * share;
      starts_[i] = now;
      if (operation.is_asynchronous()) {
        queue_ends = std::max(queue_ends, now) + busy;
        ends_[i] = queue_ends + mma_latency;
      } else {
        ends_[i] = now += busy + operation.cost.latency;
      }
      round_ends = std::max(round_ends, operation.accumulates ? queue_ends : ends_[i]);
    }
    return std::max(round_ends, 1.0);
  }

  /// The most registers that are live between two operations, with those of MMAs in flight.
  int64_t register_pressure(const LoopSchedule& schedule) const {
    const size_t count = graph_.size();
    List<Mask> held(count);
    Mask live;
    for (size_t step = 2 * count; step-- > 0;) {
      const auto& operation = graph_[schedule.order[step % count]];
      held[step % count] = live;
      live = (live | operation.reads | operation.writes) & ~operation.overwrites;
    }
    Mask awaited;  // by place
    for (size_t at = 0; at < count; ++at) {
      bool ends = false;
      for (size_t before = at; before-- > 0;) {
        ends = ends || graph_[schedule.order[at]].awaits[schedule.order[before]];
        if (ends) awaited.set(before);
      }
      for (size_t before = 0; before <= at; ++before) {
        const auto& mma = graph_[schedule.order[before]];
        if (mma.is_asynchronous() && !awaited[before]) held[at] |= mma.reads | mma.writes;
      }
    }
    int64_t most = 0;
    for (const Mask& fragments : held) most = std::max(most, graph_.registers_of(fragments));
    return most;
  }

  /// A stage that is being read cannot be loaded, so the other stages must cover the load's time.
  double interval_for(const Ring& ring, const LoopSchedule& schedule, double round) const {
    double first = HUGE_VAL;
    double last = 0;
    for (const size_t reader : ring.readers) {
      first = std::min(first, double(schedule.stage(reader)) + starts_[reader] / round);
      last = std::max(last, double(schedule.stage(reader)) + ends_[reader] / round);
    }
    constexpr double least_spare = 0.1;
    return ring.readers.empty() ? 0 : ring.load_cycles / std::max(ring.depth - (last - first), least_spare);
  }

  void evaluate(LoopSchedule& schedule) {
    const double round = run_alone(schedule);
    schedule.interval = total_.longest();
    schedule.limit = unit_names.at(static_cast<size_t>(total_.busiest()));
    const auto at_least = [&](double interval, const char* limit) {
      if (interval <= schedule.interval) return;
      schedule.interval = interval;
      schedule.limit = limit;
    };
    at_least(round, "operations that wait for each other");
    for (const Ring& ring : rings_) at_least(interval_for(ring, schedule, round), "the time that loads take");
    schedule.registers = register_pressure(schedule);
    // Warpgroups never fill each other's gaps perfectly, so a shorter round still counts where a unit sets the
    // interval. A late operation is repeated after the loop, and a spill costs more than any overlap gains.
    constexpr double round_weight = 0.25;
    // Warpgroups in lockstep also wait together for what it carries over, and were measured to gain nothing by it.
    const double late_weight = graph_.in_lockstep() ? 0.2 : 0.01;
    const auto spilled = double(std::max<int64_t>(schedule.registers - registers_, 0));
    schedule.score =
        (schedule.interval + round_weight * round) * (1 + late_weight * double(schedule.late.count())) * (1 + spilled);
  }

  const IterationGraph& graph_;
  Mask may_lag_;
  int64_t registers_;
  Cost total_;
  List<Ring> rings_;
  List<double> starts_;
  List<double> ends_;
};

}  // namespace tile::detail
