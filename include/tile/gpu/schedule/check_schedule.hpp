// Checks a warp-specialised schedule, the user's or the planner's: that it keeps every dependence of the serial kernel,
// fits the block's warps and registers, and cannot deadlock.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/gpu/capabilities.hpp"
#include "tile/gpu/schedule/schedule_deadlock.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

class ScheduleChecker {
 public:
  ScheduleChecker(const WarpSchedule& schedule, const TaskTree& tree, const Launch& launch, const GpuCapabilities& gpu,
                  SourceLocation where)
      : schedule_(schedule), tree_(tree), launch_(launch), gpu_(gpu), where_(where) {}

  /// Throws an Error that says what is wrong.
  void check() {
    check_roles();
    check_registers();
    check_names();
    for (const SchedulePipeline& pipeline : schedule_.pipelines) check_pipeline(pipeline);
    tree_.root().for_all([&](const Task& task) { task.is_scope ? check_scope(task) : check_operation(task); });
    if (const std::string waits = deadlock_in(schedule_, tree_.root()); !waits.empty())
      refuse("would deadlock: {}. Release a version before waiting for more than the pipeline's depth", waits);
  }

 private:
  using Position = WarpSchedule::Position;

  template <class... Args>
  [[noreturn]] void refuse(Pattern<Args...> text, const Args&... args) const {
    fail(where_, "the schedule {}", formatted_list(text, {format_argument(args)...}));
  }
  static std::string named(const Task& task) {
    return task.id.empty() ? "the launch" : formatted("`{}` ({})", task.id, to_string(task.where));
  }
  List<const ScheduleRole*> roles_of(const Task& task) const { return schedule_.roles_with(StepKind::Run, task.id); }
  bool runs(const ScheduleRole& role, const Task& task) const {
    const List<const ScheduleRole*> roles = roles_of(task);
    return task.id.empty() || find_item(roles, &role) != roles.end();
  }

  void check_roles() const {
    constexpr int64_t role_limit = 8;  // each has a named barrier
    const int64_t most_warps = gpu_.most_threads / gpu_.warp_width;
    if (schedule_.warps < 1 || schedule_.warps > most_warps)
      refuse("has {} warps, but a block has 1 to {}", schedule_.warps, most_warps);
    int64_t sets = 0;
    for (const ScheduleRole& role : schedule_.roles) {
      if (role.first_warp < 0 || role.end_warp <= role.first_warp || role.end_warp > schedule_.warps || role.sets < 1 ||
          (role.end_warp - role.first_warp) % role.sets != 0) {
        refuse("gives role `{}` the warps from {} up to {}, but has {}", role.name, role.first_warp, role.end_warp,
               schedule_.warps);
      }
      for (const ScheduleRole* other = schedule_.roles.data(); other != &role; ++other) {
        if (other->name == role.name) refuse("has two roles named `{}`", role.name);
        if (other->first_warp < role.end_warp && role.first_warp < other->end_warp)
          refuse("overlaps roles: `{}` and `{}` both have warp {}", other->name, role.name,
                 std::max(other->first_warp, role.first_warp));
      }
      sets += role.sets;
    }
    if (sets < 1 || sets > role_limit) refuse("has {} roles, but needs 1 to {}", sets, role_limit);
  }

  void check_registers() const {
    const auto has_budget = [](const ScheduleRole& role) { return role.registers != 0; };
    if (!any_of(schedule_.roles, has_budget)) return;
    const RegisterLimits& limits = gpu_.registers;
    const int64_t most = round_up(limits.per_thread, limits.step);
    int64_t total = 0;
    int64_t warps = 0;
    for (const ScheduleRole& role : schedule_.roles) {
      if (role.registers < limits.least || role.registers > most || role.registers % limits.step != 0)
        refuse("gives role `{}` {} registers. Give every role a multiple of {} from {} to {}, or none a budget",
               role.name, role.registers, limits.step, limits.least, most);
      if (role.first_warp % gpu_.warpgroup_warps != 0 || role.end_warp % gpu_.warpgroup_warps != 0)
        refuse("gives role `{}` a register budget, which needs whole groups of {} warps", role.name,
               gpu_.warpgroup_warps);
      warps += role.end_warp - role.first_warp;
      total += (role.end_warp - role.first_warp) * gpu_.warp_width * role.registers;
    }
    if (warps != schedule_.warps) refuse("has register budgets, so each of its warps needs a role");
    const int64_t threads = schedule_.warps * gpu_.warp_width;
    const int64_t blocks = launch_.min_blocks.defined() ? integer_of(launch_.min_blocks) : 1;
    if (const int64_t pool = threads * (gpu_.registers_at_launch(threads, blocks) / limits.step * limits.step);
        total > pool)
      refuse("oversubscribes registers: its roles ask for {}, but the block has {}. Lower a budget", total, pool);
  }

  void check_names() {
    tree_.root().for_all([&](const Task& task) {
      if (!tasks_.insert(task.id, &task))
        refuse("cannot tell {} from {}. Give each its own id", named(*tasks_.at(task.id)), named(task));
    });
    for (const auto& [scope, role, steps] : schedule_.sequences) {
      const auto* known =
          find_if(schedule_.roles, [&, &name = role](const ScheduleRole& one) { return one.name == name; });
      if (known == schedule_.roles.end()) refuse("names the unknown role `{}`", role);
      if (!tasks_.contains(scope)) refuse("names the unknown id `{}` as a scope", scope);
      const Task& loop = *tasks_.at(scope);
      if (!loop.is_scope)
        refuse("opens {} as a scope, but that is no loop whose iterations every role can count", named(loop));
      if (&schedule_.steps(scope, role) != &steps) refuse("gives role `{}` two sequences in {}", role, named(loop));
      if (!runs(*known, loop))
        refuse("omits {} from the steps of role `{}`, which has steps inside it", named(loop), role);
      for (size_t i = 0; i < steps.size(); ++i) check_step(loop, steps, i);
    }
    tree_.root().for_all([&](const Task& task) {
      if (!task.id.empty() && roles_of(task).empty())
        refuse("omits the operation {}. Give it an id with ws_id or ws_op, and put that in a role's steps",
               named(task));
    });
  }

  void check_step(const Task& scope, const ScheduleSteps& steps, size_t place) const {
    constexpr int64_t stage_limit = 8;
    const ScheduleStep& step = steps[place];
    if (step.kind == StepKind::Run && scope.find(step.name) == nullptr) {
      refuse("names the unknown id `{}` in {}, which has {}", step.name, named(scope),
             join(scope.tasks, ", ", [](const Task& task) { return "`" + task.id + "`"; }));
    }
    if (step.kind != StepKind::Run && schedule_.pipeline(step.name) == nullptr)
      refuse("names the unknown pipeline `{}`", step.name);
    if (WarpSchedule::position_of(steps, step.kind, step.name)->second != place)
      refuse("repeats the step `{}` in {}", to_string(step), named(scope));
    if (step.stage < 0 || step.stage > stage_limit)
      refuse("gives `{}` the stage offset {}, but offsets are from 0 to {}", step.name, step.stage, stage_limit);
    if (step.stage > scope.most_stage() ||
        (step.stage > 0 && step.kind == StepKind::Run && !scope.may_delay(*scope.find(step.name)))) {
      refuse(
          "gives `{}` a stage offset, which needs a counted loop that sets no Var and cannot end early. In any other "
          "loop "
          "without a Return(), an operation that uses no Var may have the offset 1",
          step.name);
    }
  }

  /// Those with the pipeline's points, which take its stages in turn.
  List<const Task*> scopes_of(const SchedulePipeline& pipeline) const {
    List<const Task*> found;
    tree_.root().for_all([&](const Task& scope) {
      if (scope.is_scope && points_in(scope, pipeline) > 0) found.push_back(&scope);
    });
    return found;
  }

  int64_t points_in(const Task& scope, const SchedulePipeline& pipeline) const {
    int64_t points = 0;
    for (const WarpSchedule::Sequence& sequence : schedule_.sequences) {
      const auto is_point = [&](const ScheduleStep& step) {
        return step.kind != StepKind::Run && step.name == pipeline.name;
      };
      points += sequence.scope == scope.id ? count_if(sequence.steps, is_point) : 0;
    }
    return points;
  }

  void check_points(const SchedulePipeline& pipeline, const List<const Task*>& scopes) const {
    const List<const ScheduleRole*> producers = schedule_.roles_with(StepKind::Acquire, pipeline.name);
    const List<const ScheduleRole*> consumers = schedule_.roles_with(StepKind::Wait, pipeline.name);
    if (scopes.empty() || producers.size() != 1 || consumers.empty() ||
        find_item(consumers, producers[0]) != consumers.end()) {
      refuse("leaves pipeline `{}` unprotected. One role must acquire it, and others wait for it", pipeline.name);
    }
    if (schedule_.roles_with(StepKind::Commit, pipeline.name) != producers ||
        schedule_.roles_with(StepKind::Release, pipeline.name) != consumers) {
      refuse(
          "would deadlock on pipeline `{}`. The role that acquires it must commit it, and each that waits release it",
          pipeline.name);
    }
    for (const Task* scope : scopes) {
      bool alone = points_in(*scope, pipeline) == 2 * (1 + std::ssize(consumers));
      scope->for_all(
          [&](const Task& inner) { alone = alone && (&inner == scope || find_item(scopes, &inner) == scopes.end()); });
      if (!alone) {
        refuse("has points of pipeline `{}` in two scopes. Each needs all of them, and neither may be inside the other",
               pipeline.name);
      }
    }
  }

  void check_pipeline(const SchedulePipeline& pipeline) {
    if (schedule_.pipeline(pipeline.name) != &pipeline) refuse("has two pipelines named `{}`", pipeline.name);
    if (pipeline.tiles.empty()) refuse("gives pipeline `{}` no tile", pipeline.name);
    const List<const Task*> scopes = scopes_of(pipeline);
    check_points(pipeline, scopes);
    Set<const Task*> inside;
    for (const Task* scope : scopes) scope->for_all([&](const Task& task) { inside.insert(&task); });
    for (const Access& tile : pipeline.tiles) {
      if (!versioned_.insert(tile.buffer)) refuse("puts `{}` in a pipeline twice", tile.buffer->name);
      tree_.root().for_all([&](const Task& task) {
        if (!task.is_scope && !inside.contains(&task) && task.effects.touches(tile.buffer))
          refuse("leaves a dependency unprotected: {} uses `{}` outside its pipeline's scope", named(task),
                 tile.buffer->name);
      });
      for (const Task* scope : scopes) check_versions(*scope, tile.buffer);
    }
    for (const Task* scope : scopes) check_holding(*scope, pipeline);
  }

  void check_holding(const Task& scope, const SchedulePipeline& pipeline) const {
    for (const ScheduleRole& role : schedule_.roles) {
      const ScheduleSteps& steps = schedule_.steps(scope.id, role.name);
      const auto at = [&](StepKind kind) { return WarpSchedule::position_of(steps, kind, pipeline.name); };
      const bool produces = at(StepKind::Acquire).has_value();
      const std::optional<Position> first = at(produces ? StepKind::Acquire : StepKind::Wait);
      const std::optional<Position> last = at(produces ? StepKind::Commit : StepKind::Release);
      if (last < first) refuse("has role `{}` hand on pipeline `{}` before it holds it", role.name, pipeline.name);
      for (const Task& task : scope.tasks) {
        const std::optional<Position> position = WarpSchedule::position_of(steps, StepKind::Run, task.id);
        for (const Access& tile : position ? pipeline.tiles : List<Access>()) {
          const Effects& effects = effects_in(task, role);
          const bool held = first && first < position && position < last;
          if (!effects.touches(tile.buffer) || (held && (produces || !effects.written.contains(tile.buffer)))) continue;
          refuse("leaves a dependency unprotected: role `{}` must run {} between {} of pipeline `{}`, to use `{}`",
                 role.name, named(task),
                 effects.written.contains(tile.buffer) ? "an acquire and a commit" : "a wait and a release",
                 pipeline.name, tile.buffer->name);
        }
      }
    }
  }

  /// Each iteration has a version of its own, so it must write the tile anew before anything else reads it.
  void check_versions(const Task& scope, const Buffer& tile) const {
    Block uses;
    const Task* first = nullptr;
    const Task* reader = nullptr;
    for (const Task& task : scope.tasks) {
      if (!task.effects.touches(tile)) continue;
      if (first == nullptr) first = &task;
      append(uses, task.body);
      const bool writes = task.effects.written.contains(tile);
      if (writes && (reader != nullptr || roles_of(task).size() > 1))
        refuse("leaves a dependency unprotected: {} writes `{}` after another role may have read it", named(task),
               tile->name);
      if (!writes && roles_of(task) != roles_of(*first)) reader = &task;
    }
    const auto declares = [&](const Stmt& stmt) { return stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == tile; };
    if (first != nullptr && !starts_by_overwriting(uses, tile) && !any_of(scope.header, declares)) {
      refuse("keeps versions of `{}`, but {} does not write all of it first. Declare it inside the loop", tile->name,
             named(*first));
    }
  }

  const Effects& effects_in(const Task& task, const ScheduleRole& role) const {
    Map<const Task*, Effects>& known = effects_[&role];
    if (known.contains(&task)) return known.at(&task);
    Effects& all = known[&task];
    task.for_all([&](const Task& inner) {
      if (!runs(role, inner)) return;
      const BufferSet read = inner.is_scope ? tree_.inputs_of(inner.control).state : inner.effects.read;
      all.read.insert_all(read);
      const BufferSet written = inner.is_scope ? effects_of(inner.control).written : inner.effects.written;
      all.written.insert_all(written);
    });
    return all;
  }

  /// A header's name may have read the buffer, which the operation's own code does not show.
  bool meet_in(const Buffer& buffer, const Task& a, const Task& b) const {
    return !effects_of(a.body).touches(buffer) || !effects_of(b.body).touches(buffer) ||
           tree_.meet_in(buffer, a.body, b.body);
  }

  bool meets_role(const Buffer& buffer, const Task& task, const ScheduleRole& role) const {
    bool meets = false;
    tree_.root().for_all([&](const Task& other) {
      meets = meets || (!other.is_scope && runs(role, other) && conflict_on(buffer, task.effects, other.effects) &&
                        meet_in(buffer, task, other));
    });
    return meets;
  }

  BufferSet tiles_versioned_in(const Task& scope) const {
    BufferSet tiles;
    for (const SchedulePipeline& pipeline : schedule_.pipelines) {
      if (points_in(scope, pipeline) == 0) continue;
      for (const Access& tile : pipeline.tiles) tiles.insert(tile.buffer);
    }
    return tiles;
  }

  void check_scope(const Task& scope) const {
    const BufferSet new_each_iteration = tiles_versioned_in(scope);
    for (const ScheduleRole& role : schedule_.roles) {
      const ScheduleSteps& steps = schedule_.steps(scope.id, role.name);
      struct Placed {
        const Task* task;
        Position position;
        Effects effects;
      };
      List<Placed> earlier;
      for (const Task& task : scope.tasks) {
        if (task.is_scope && may_jump_out(task.body)) check_jump(scope, task, role);
        if (task.is_whole_iteration) check_picking_branch(scope, task, role);
        const std::optional<Position> position = WarpSchedule::position_of(steps, StepKind::Run, task.id);
        if (!position) continue;
        Effects effects = effects_in(task, role);
        if (contains<MemoryFence>(task.body)) effects.written.insert_all(published_in(effects_in(scope, role)));
        for (const auto& [other, before, its_effects] : earlier) {
          const bool swapped = *position < before;
          if (!swapped && *position < Position{before.first + 1, before.second}) continue;
          const bool fences = contains<MemoryFence>(task.body) || contains<MemoryFence>(other->body);
          const auto matters = [&, &before_task = other](const Buffer& buffer) {
            return (swapped || !new_each_iteration.contains(buffer)) && (fences || meet_in(buffer, task, *before_task));
          };
          if (const Buffer shared = conflict_between(its_effects, effects, matters))
            refuse("leaves a dependency unprotected: role `{}` reorders {} and {}, which both use `{}`", role.name,
                   named(*other), named(task), shared->name);
        }
        earlier.push_back({&task, *position, effects});
      }
    }
  }

  /// The branch's late steps run on after its loop, so nothing else can stand in that.
  void check_picking_branch(const Task& loop, const Task& branch, const ScheduleRole& role) const {
    const ScheduleSteps& steps = schedule_.steps(loop.id, role.name);
    if (last_stage(schedule_.steps(branch.id, role.name)) > 0 && (steps.size() > 1 || last_stage(steps) > 0))
      refuse("has stage offsets in {}, so that must be the only step of role `{}` in its loop", named(branch),
             role.name);
  }

  /// An inner scope that may end this one's iteration: all roles must leave at the same point, with no version in hand.
  void check_jump(const Task& scope, const Task& jump, const ScheduleRole& role) const {
    const ScheduleSteps& steps = schedule_.steps(scope.id, role.name);
    const std::optional<Position> own = WarpSchedule::position_of(steps, StepKind::Run, jump.id);
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].kind != StepKind::Run || steps[i].stage != 0)
        refuse(
            "lets {} end an iteration of {}, which has pipelines or stage offsets. Move the jump to the start of the "
            "iteration",
            named(jump), named(scope));
      if (!own || (scope.find(steps[i].name) < &jump) != (i < own->second))
        refuse("omits or moves a jump: role `{}` must run {} in its place", role.name, named(jump));
    }
  }

  /// The tensors that `effects` touches, of those that other blocks may see or change.
  BufferSet published_in(const Effects& effects) const {
    BufferSet tensors;
    for (const Buffer& buffer : tree_.written()) {
      if (buffer->scope == Scope::Global && (overlaps(effects.read, buffer) || overlaps(effects.written, buffer)))
        tensors.insert(buffer);
    }
    return tensors;
  }

  /// A fence orders only its own role's accesses.
  void check_fence(const Task& fence) const {
    for (const ScheduleRole& role : schedule_.roles) {
      const Effects& others = effects_in(tree_.root(), role);
      const Buffer tensor =
          runs(role, fence) ? nullptr
                            : conflict_between({{}, published_in(others)}, others, [](const Buffer&) { return true; });
      if (tensor)
        refuse("leaves a dependency unprotected: {} has a memory order, but role `{}` uses `{}`. Give both to one role",
               named(fence), role.name, tensor->name);
    }
  }

  void check_operation(const Task& task) const {
    if (may_jump_out(task.body) || contains<GridBarrier>(task.body))
      refuse("cannot give {} to one role, since it ends a loop or waits for the grid", named(task));
    if (contains<MemoryFence>(task.body)) check_fence(task);
    for (const ScheduleRole& role : schedule_.roles) {
      const int64_t threads = warps_of(role) * gpu_.warp_width;
      if (runs(role, task) && contains<PerThread>(task.body) && threads != integer_of(launch_.threads))
        refuse("gives {} to role `{}`, whose threads are not as many as the launch's", named(task), role.name);
      if (runs(role, task) && contains<Gemm>(task.body) && threads % gpu_.warpgroup_threads() == 0 &&
          role.first_warp % gpu_.warpgroup_warps != 0)
        refuse("gives a gemm to role `{}`, so that must start at a multiple of {} warps", role.name,
               gpu_.warpgroup_warps);
      // Each role has its own registers, so it must make every write to those that it reads.
      const Effects& others = effects_in(tree_.root(), role);
      Map<std::string, Buffer> unprotected;
      for (const Buffer& buffer : task.effects.written) {
        const bool in_registers = buffer->scope == Scope::Local || buffer->scope == Scope::Fragment;
        const bool alone = runs(role, task) && roles_of(task).size() == 1;
        if (in_registers ? !runs(role, task) && others.read.contains(buffer)
                         : !alone && !versioned_.contains(buffer) && conflict_on(buffer, task.effects, others) &&
                               meets_role(buffer, task, role))
          unprotected[buffer->name] = buffer;
      }
      if (unprotected.empty()) continue;
      refuse(
          "leaves a dependency unprotected: {} writes `{}`, which role `{}` also uses. Pass it in a pipeline's Shared "
          "tile",
          named(task), (*unprotected.begin()).key, role.name);
    }
  }

  const WarpSchedule& schedule_;
  const TaskTree& tree_;
  const Launch& launch_;
  const GpuCapabilities& gpu_;
  SourceLocation where_;
  Map<std::string, const Task*> tasks_;
  BufferSet versioned_;
  mutable Map<const ScheduleRole*, Map<const Task*, Effects>> effects_;
};

}  // namespace tile::detail
