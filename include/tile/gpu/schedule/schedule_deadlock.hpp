// Deadlock detection. Runs only the pipeline points of a schedule, to see whether its roles can wait for each other for
// ever.
#pragma once

#include <array>
#include "tile/analysis/task_tree.hpp"
#include "tile/gpu/schedule/warp_schedule.hpp"

namespace tile::detail {

class PointRun {
 public:
  /// Each loop runs one iteration, or enough to fill its pipelines and reuse them.
  PointRun(const WarpSchedule& schedule, const Task& root, bool one_iteration)
      : schedule_(schedule), one_iteration_(one_iteration) {
    for (const ScheduleRole& role : schedule.roles) {
      runners_.push_back({role.name});
      list_points(root, runners_.back());
    }
  }

  /// Who is left waiting, or "".
  std::string result() {
    for (bool moved = true; moved;) {
      moved = false;
      for (Runner& runner : runners_) {
        for (; runner.next < runner.points.size() && can_pass(runner); moved = true) {
          const ScheduleStep& point = *runner.points[runner.next++];
          ++runner.passed(point.kind, point.name);
        }
      }
    }
    runners_.erase_if([](const Runner& runner) { return runner.next == runner.points.size(); });
    return join(runners_, ", while ", [](const Runner& runner) {
      return formatted("role `{}` stands at `{}`", runner.role, to_string(*runner.points[runner.next]));
    });
  }

 private:
  struct Runner {
    std::string role;
    List<const ScheduleStep*> points{};
    size_t next = 0;
    Map<std::string, std::array<int64_t, 5>> counts{};  // by pipeline and StepKind

    int64_t& passed(StepKind kind, const std::string& pipeline) {
      return counts[pipeline].at(static_cast<size_t>(kind));
    }
  };

  int64_t iterations_of(const Task& scope) const {
    if (one_iteration_ || scope.id.empty() || (scope.as<Branch>() != nullptr && !scope.is_whole_iteration)) return 1;
    int64_t iterations = 1;
    for (const WarpSchedule::Sequence& sequence : schedule_.sequences) {
      for (const ScheduleStep& step : sequence.steps) {
        if (sequence.scope != scope.id || step.kind == StepKind::Run) continue;
        iterations =
            std::max(iterations, integer_of(schedule_.pipeline(step.name)->depth) + last_stage(sequence.steps) + 2);
      }
    }
    return iterations;
  }

  void list_points(const Task& scope, Runner& runner) const {
    const ScheduleSteps& steps = schedule_.steps(scope.id, runner.role);
    const int64_t iterations = iterations_of(scope);
    for (int64_t round = 0; round < iterations + last_stage(steps); ++round) {
      for (const ScheduleStep& step : steps) {
        if (round < step.stage || round - step.stage >= iterations) continue;
        if (step.kind != StepKind::Run) runner.points.push_back(&step);
        if (step.kind == StepKind::Run && scope.find(step.name)->is_scope) list_points(*scope.find(step.name), runner);
      }
    }
  }

  bool can_pass(Runner& runner) {
    const ScheduleStep& point = *runner.points[runner.next];
    if (point.kind != StepKind::Acquire && point.kind != StepKind::Wait) return true;
    const bool acquires = point.kind == StepKind::Acquire;
    const StepKind awaited = acquires ? StepKind::Release : StepKind::Commit;
    const int64_t needed =
        runner.passed(point.kind, point.name) + 1 - (acquires ? integer_of(schedule_.pipeline(point.name)->depth) : 0);
    const List<const ScheduleRole*> roles = schedule_.roles_with(awaited, point.name);
    return all_of(roles, [&](const ScheduleRole* role) {
      return runners_[role - schedule_.roles.data()].passed(awaited, point.name) >= needed;
    });
  }

  const WarpSchedule& schedule_;
  bool one_iteration_;
  List<Runner> runners_;
};

inline std::string deadlock_in(const WarpSchedule& schedule, const Task& root) {
  const std::string waits = PointRun(schedule, root, true).result();
  return !waits.empty() ? waits : PointRun(schedule, root, false).result();
}

}  // namespace tile::detail
