// The schedule of one scope's operations for the threads that compute, and what the report says about it.
#pragma once

#include "tile/gpu/schedule/pipeline_points.hpp"

namespace tile::detail {

/// The registers of each thread that hold fragments from before `scope` until after it, which it never touches.
inline int64_t registers_held_across(const Task& scope, const Task& root, int64_t threads) {
  Effects before;
  BufferSet after;
  bool passed = false;
  root.for_all([&](const Task& task) {
    passed = passed || &task == &scope;
    if (!task.is_scope) passed ? after.insert_all(task.effects.read) : before.written.insert_all(task.effects.written);
  });
  int64_t registers = 0;
  for (const Buffer& buffer : before.written) {
    if (buffer->scope == Scope::Fragment && after.contains(buffer) && !scope.effects.touches(buffer))
      registers += IterationGraph::registers_of(buffer, threads);
  }
  return registers;
}

class LoopPlan {
 public:
  /// The scope runs `work` on `tiles` that are loaded ahead. Only with `may_delay` may an operation be late.
  LoopPlan(const Task& root, const Task& scope, const List<const Task*>& work, const List<LoadedTile>& tiles,
           const Team& team, bool may_delay)
      : scope_(scope),
        team_(team),
        graph_(work, team_),
        tiles_(tiles),
        held_(registers_held_across(scope, root, team.threads)) {
    for (const LoadedTile& tile : tiles) depth_ = std::min(depth_, tile.depth);
    // An operation or a release that is late keeps a stage from the producer.
    last_stage_ = may_delay && !tiles.empty() ? std::min(scope.most_stage(), depth_ - 1) : 0;
    IterationGraph::Mask may_lag;
    for (size_t i = 0; i < work.size() && graph_.is_complete(); ++i)
      may_lag[i] = last_stage_ > 0 && scope.may_delay(*work[i]);
    is_innermost_ = !any_of(work, [](const Task* task) { return task->is_scope; });
    const auto within = [&](int64_t registers) { return ModuloScheduler(graph_, tiles_, may_lag, registers); };
    unlimited_ = is_innermost_ ? within(INT32_MAX).best() : within(INT32_MAX).as_written();
    const int64_t registers = team.registers - registers_beside_mma - held_;
    schedule_ = unlimited_.registers <= registers || !is_innermost_ ? unlimited_ : within(registers).best();
  }
  LoopPlan(const LoopPlan&) = delete;
  LoopPlan& operator=(const LoopPlan&) = delete;

  /// That the fragments take in each thread.
  int64_t registers() const { return schedule_.registers + held_; }
  size_t size() const { return graph_.size(); }
  const Task& task_at(size_t place) const { return *graph_[schedule_.order[place]].task; }
  int64_t stage_at(size_t place) const { return schedule_.stage(schedule_.order[place]); }
  bool has_late_operations() const { return schedule_.late.any(); }
  bool keeps_order() const { return std::is_sorted(schedule_.order.begin(), schedule_.order.end()); }

  /// A release is late only if that leaves the producer a stage to fill beside the one that is being read.
  TilePoints points(const Buffer& tile) const {
    return points_of(tile, graph_, schedule_, std::min(last_stage_, depth_ - 2));
  }

  List<Note> notes() const {
    if (!is_innermost_ || !graph_.is_complete() || scope_.id.empty() || !contains<Gemm>(scope_.body)) return {};
    List<Note> notes{{scope_.where, formatted("an iteration takes about {} cycles, which is set by {}",
                                              std::llround(schedule_.interval), schedule_.limit)}};
    if (unlimited_.score < schedule_.score) {
      notes.push_back({scope_.where, formatted("more would overlap with {} registers for each thread, but it has {}",
                                               unlimited_.registers + held_ + registers_beside_mma, team_.registers)});
    }
    for (size_t place = 0; place < size(); ++place) {
      if (const std::string why = why_alone(place); !why.empty())
        notes.push_back({task_at(place).where, "its threads wait for the gemm at once, because " + why});
    }
    return notes;
  }

 private:
  /// Why the operation, if it is a gemm that a warpgroup could leave in flight, overlaps none of that one's own work.
  std::string why_alone(size_t place) const {
    const size_t own = schedule_.order[place];
    const auto* gemm = graph_[own].task->as<Gemm>();
    if (gemm != nullptr && team_.atom_for(*gemm).asynchronous && !graph_[own].is_asynchronous())
      return "they add its sums to the accumulator themselves";
    if (!graph_[own].is_asynchronous() || (place > 0 && graph_[schedule_.order[place - 1]].is_asynchronous()))
      return "";
    if (place + 1 < size() || !graph_[own].accumulates) {
      const size_t next = (place + 1) % size();
      const bool waits = next == 0 || graph_[schedule_.order[next]].awaits[own];
      const auto* user = find_if(schedule_.order, [&](size_t other) { return graph_[other].awaits[own]; });
      if (!waits) return "";
      if (user == schedule_.order.end()) return "its left operand is in registers";
      return formatted("line {} needs its registers", (next == 0 ? *graph_[*user].task : task_at(next)).where.line);
    }
    if (depth_ < 3) return "the loop has fewer than three stages";
    return scope_.most_stage() == 0 ? "its branch is not all that an iteration does" : "";
  }

  const Task& scope_;
  Team team_;
  IterationGraph graph_;
  List<LoadedTile> tiles_;
  int64_t held_;
  int64_t depth_ = INT32_MAX;
  int64_t last_stage_ = 0;
  bool is_innermost_ = false;
  LoopSchedule unlimited_;  // by registers
  LoopSchedule schedule_;
};

}  // namespace tile::detail
