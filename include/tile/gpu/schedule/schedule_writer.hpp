// Writes the schedule of a launch with a producer and a consumer, in the form that a user's has.
#pragma once

#include "tile/gpu/schedule/loop_plan.hpp"
#include "tile/gpu/schedule/occupancy.hpp"
#include "tile/gpu/schedule/producer_work.hpp"

namespace tile::detail {

class ScheduleWriter {
 public:
  ScheduleWriter(const ProducerWork& work, const Team& consumers) : work_(work), team_(consumers) {
    work.tree().root().for_all([&](const Task& task) {
      if (task.is_scope) add_steps(task);
    });
  }

  /// The consumers have `warps`, in `sets` that each make up a team.
  WarpSchedule schedule(const BlockShape& shape, int64_t warps, int64_t sets) const {
    WarpSchedule whole = schedule_;
    whole.warps = warps + shape.producer_warps;
    whole.roles = {{consumer, 0, warps, shape.producer != 0 ? shape.consumer : 0, sets},
                   {producer, warps, whole.warps, shape.producer}};
    return whole;
  }
  const List<Note>& notes() const { return notes_; }
  /// The most that the fragments of an innermost loop take in each thread.
  int64_t registers() const { return registers_; }

 private:
  static constexpr const char* producer = "producer";
  static constexpr const char* consumer = "consumer";

  /// Tiles that share their barriers.
  struct Group {
    List<Buffer> tiles;
    TilePoints points;
    std::string name{};

    bool has(const Buffer& tile) const { return find_item(tiles, tile) != tiles.end(); }
  };

  void add_steps(const Task& scope) {
    List<const Task*> tasks;
    List<LoadedTile> tiles;
    for (const Task& task : scope.tasks) {
      if (work_.plan_of(task) == nullptr) {
        tasks.push_back(&task);
      } else if (const Buffer tile = task.as_load()->tile;
                 !any_of(tiles, [&](const auto& one) { return one.tile == tile; })) {
        tiles.push_back({tile, work_.depth_of(tile)});
      }
    }
    const LoopPlan plan(work_.tree().root(), scope, tasks, tiles, team_, true);
    const List<Group> groups = groups_of(tiles, plan);
    schedule_.sequences.push_back({scope.id, consumer, consumer_steps(plan, groups)});
    schedule_.sequences.push_back({scope.id, producer, producer_steps(scope, groups)});
    for (const Note& note : plan.notes()) notes_.push_back(note);
    if (!any_of(tasks, [](const Task* task) { return task->is_scope; }))
      registers_ = std::max(registers_, plan.registers());
  }

  /// In the order in which they are needed. Tiles that are held for the same time share a ring. To wait for all of an
  /// iteration's tiles at once keeps stages from the producer, which a deep ring can afford.
  List<Group> groups_of(const List<LoadedTile>& tiles, const LoopPlan& plan) {
    constexpr int64_t least_depth_to_join = 4;
    List<Group> groups;
    for (const auto& [tile, depth] : tiles) {
      const TilePoints points = plan.points(tile);
      const auto can_join = [&, &tile = tile, &depth = depth](const Group& group) {
        const bool only_releases_late = points.release.first > points.wait.first &&
                                        points.release == group.points.release &&
                                        points.wait.first == group.points.wait.first;
        return work_.has_one_scope(tile) && work_.has_one_scope(group.tiles[0]) &&
               (group.points == points || only_releases_late ||
                (depth >= least_depth_to_join && !plan.has_late_operations()));
      };
      Group* group = find_if(groups, can_join);
      if (group == groups.end()) group = &groups.emplace_back(Group{{}, points});
      group->tiles.push_back(tile);
      group->points = {std::min(group->points.wait, points.wait), std::max(group->points.release, points.release)};
    }
    sort_stably(groups, [](const Group& a, const Group& b) { return a.points.wait < b.points.wait; });
    for (Group& group : groups) {
      if (names_.insert(group.tiles[0], formatted("ring{}", names_.size()))) {
        SchedulePipeline pipeline{names_.at(group.tiles[0]), work_.depth_of(group.tiles[0]), {}};
        for (const Buffer& tile : group.tiles) pipeline.tiles.push_back(origin(tile));
        schedule_.pipelines.push_back(pipeline);
      }
      group.name = names_.at(group.tiles[0]);
    }
    return groups;
  }

  static ScheduleSteps consumer_steps(const LoopPlan& plan, const List<Group>& groups) {
    ScheduleSteps steps;
    for (size_t place = 0; place <= plan.size(); ++place) {
      for (const Group& group : groups) {
        if (group.points.release.second == place)
          steps.push_back({StepKind::Release, group.name, group.points.release.first});
      }
      for (const Group& group : groups) {
        if (group.points.wait.second == place) steps.push_back({StepKind::Wait, group.name, group.points.wait.first});
      }
      if (place < plan.size()) steps.push_back({StepKind::Run, plan.task_at(place).id, plan.stage_at(place)});
    }
    return steps;
  }

  /// Loads do not depend on each other, so those between two other steps go ring by ring.
  ScheduleSteps producer_steps(const Task& scope, const List<Group>& groups) const {
    Map<const Group*, int64_t> left;
    const auto group_of = [&](const Task& load) {
      return find_if(groups, [&](const Group& group) { return group.has(load.as_load()->tile); });
    };
    for (const Task& task : scope.tasks) {
      if (work_.plan_of(task) != nullptr) ++left[group_of(task)];
    }
    ScheduleSteps steps;
    List<const Task*> loads;
    Set<const Group*> acquired;
    const auto start_loads = [&] {
      sort_stably(loads, [&](const Task* a, const Task* b) { return group_of(*a) < group_of(*b); });
      for (const Task* load : std::exchange(loads, {})) {
        const Group* group = group_of(*load);
        if (acquired.insert(group)) steps.push_back({StepKind::Acquire, group->name});
        steps.push_back({StepKind::Run, load->id});
        if (--left.at(group) == 0) steps.push_back({StepKind::Commit, group->name});
      }
    };
    for (const Task& task : scope.tasks) {
      if (work_.plan_of(task) != nullptr) loads.push_back(&task);
      if (!task.is_scope && !work_.is_shared_scalar(task)) continue;
      start_loads();
      steps.push_back({StepKind::Run, task.id});
    }
    start_loads();
    return steps;
  }

  const ProducerWork& work_;
  Team team_;
  WarpSchedule schedule_;
  Map<Buffer, std::string> names_;  // of the ring that a tile is the first of
  List<Note> notes_;
  int64_t registers_ = 0;
};

}  // namespace tile::detail
