// Warp specialisation: carries out a schedule, whether the user wrote it or plan_schedules did.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/check_schedule.hpp"
#include "tile/gpu/schedule/role_builder.hpp"

namespace tile::detail {

inline const Stmt* schedule_of(const Launch& launch) {
  const Stmt* found = nullptr;
  walk(launch.body, [&](const Stmt& stmt) {
    if (!stmt.is<Schedule>()) return;
    if (found != nullptr) fail(stmt.location(), "this launch has a schedule already. Keep one");
    found = &stmt;
  });
  return found;
}

class ScheduleMaterializer {
 public:
  ScheduleMaterializer(const Function& function, const GpuCapabilities& gpu, const Stmt& launch, const Stmt& schedule,
                       List<Note>& report)
      : function_(function),
        gpu_(gpu),
        launch_(*launch.as<Launch>()),
        where_(schedule.location()),
        schedule_(WarpSchedule::of(*schedule.as<Schedule>())),
        tree_(function, launch, [&](const Task& task) { return schedule_.has_scope(task.id); }),
        plan_{gpu, schedule_, tree_.root(), launch_},
        report_(report) {
    ScheduleChecker(schedule_, tree_, launch_, gpu, where_).check();
  }

  Launch result(int64_t depth_limit) {
    limit_depths(depth_limit);
    for (const std::string& line : schedule_.lines()) report_.push_back({where_, "schedule: " + line});
    for (const SchedulePipeline& pipeline : schedule_.pipelines) add_ring(pipeline);
    if (!launch_.cluster.empty() && product(integers_of(launch_.cluster)) > 1) form_cluster();
    Block body = set_up();
    for (const ScheduleRole& role : schedule_.roles) {
      for (int64_t set = 0; set < role.sets; ++set) body.emplace_back(RoleBuilder(plan_, role, set).build());
    }
    // No block may end while another can still signal it.
    if (plan_.cluster != nullptr) body.emplace_back(ClusterBarrier{});
    Launch split = plan_.launch;
    split.threads = schedule_.warps * gpu_.warp_width;
    split.body = located(body, where_);
    split.ping_pong = {};
    split.cluster = {};
    return split;
  }

 private:
  void limit_depths(int64_t limit) {
    WarpSchedule shallower = schedule_;
    for (SchedulePipeline& pipeline : shallower.pipelines) pipeline.depth = std::min(integer_of(pipeline.depth), limit);
    if (!deadlock_in(shallower, tree_.root()).empty()) return;
    for (SchedulePipeline& pipeline : schedule_.pipelines) {
      if (integer_of(pipeline.depth) <= limit) continue;
      report_.push_back({where_, formatted("pipeline {} has {} stages instead of {}, to fit the shared memory of {}",
                                           pipeline.name, limit, integer_of(pipeline.depth), gpu_.architecture)});
      pipeline.depth = limit;
    }
  }

  void add_ring(const SchedulePipeline& pipeline) {
    Ring ring{&gpu_, pipeline.name, integer_of(pipeline.depth)};
    for (const Access& access : pipeline.tiles) {
      const Buffer& written = access.buffer;
      BufferNode versions = *written;
      versions.shape.insert(versions.shape.begin(), pipeline.depth);
      const List<Ring::Load> loads = asynchronous_loads(pipeline, written, ring.tiles.size());
      ring.tiles.push_back({written, make_buffer(versions), ring_layout(launch_.body, written, gpu_)});
      ring.has_stores = ring.has_stores || loads.empty();
      for (const Ring::Load& load : loads) {
        ring.loads.push_back(load);
        report_.push_back({load.task->where, load.plan.note});
      }
    }
    plan_.rings.insert(pipeline.name, std::move(ring));
  }

  /// All that the producer does to the tile, if that is to load it beside each acquire. Otherwise nothing.
  List<Ring::Load> asynchronous_loads(const SchedulePipeline& pipeline, const Buffer& tile, size_t number) const {
    const ScheduleRole& producer = *schedule_.roles_with(StepKind::Acquire, pipeline.name)[0];
    // The consumer does the padding fix-up, so there must be only one.
    const bool may_pad = schedule_.roles_with(StepKind::Wait, pipeline.name).size() == 1;
    List<Ring::Load> loads;
    bool possible = true;
    tree_.root().for_all([&](const Task& scope) {
      const ScheduleSteps& steps = schedule_.steps(scope.id, producer.name);
      Block writes;
      for (const ScheduleStep& step : scope.is_scope ? steps : ScheduleSteps()) {
        const Task* task = step.kind == StepKind::Run ? scope.find(step.name) : nullptr;
        if (task == nullptr || task->is_scope || !task->effects.touches(tile)) continue;
        const AsyncPlan plan = task->as_load() ? plan_async(*task, tree_, launch_, function_, gpu_) : AsyncPlan();
        possible = possible && plan.possible() && (may_pad || task->as_load()->padding_fix_up(plan.by_tma).empty());
        loads.push_back({task, &scope, number, plan});
        append(writes, task->body);
      }
      const bool acquires = WarpSchedule::position_of(steps, StepKind::Acquire, pipeline.name).has_value();
      possible = possible && (acquires ? fills_once(writes, tile) : writes.empty());
    });
    return possible ? loads : List<Ring::Load>();
  }

  /// Blocks with no tile run their producers in full, so those must leave no trace outside the block.
  bool producers_stay_on_chip() const {
    bool stay = true;
    const auto is_written = [&](const Buffer& buffer) {
      return buffer->scope == Scope::Global && overlaps(tree_.written(), buffer);
    };
    for (const auto& [name, ring] : plan_.rings) {
      const ScheduleRole* producer = schedule_.roles_with(StepKind::Acquire, name)[0];
      tree_.root().for_all([&](const Task& task) {
        const List<const ScheduleRole*> roles = schedule_.roles_with(StepKind::Run, task.id);
        if (task.is_scope || find_item(roles, producer) == roles.end()) return;
        stay = stay && !any_of(task.effects.read, is_written) && !any_of(task.effects.written, is_written) &&
               !contains<Print>(task.body) && !contains<Fail>(task.body);
      });
    }
    return stay;
  }

  void form_cluster() {
    BlockCluster& cluster = cluster_.emplace(launch_, tree_);
    std::string obstacle =
        producers_stay_on_chip() ? cluster.obstacle() : "a producer uses a tensor that the launch writes";
    if (!gpu_.multicast) obstacle = formatted("{} cannot multicast", gpu_.architecture);
    bool shares = false;
    for (auto& [name, ring] : plan_.rings) {
      for (Ring::Load& load : ring.loads) {
        const bool divides = load.plan.by_tma && ring.tiles[load.tile].layout.swizzle_bytes != 0;
        if (obstacle.empty() && divides) load.multicast = cluster.multicast_of(*load.task);
        if (load.multicast.blocks == 1) continue;
        ring.sharing_blocks = cluster.size();
        shares = true;
        report_.push_back({load.task->where, formatted("copy is multicast to {} blocks", load.multicast.blocks)});
      }
    }
    if (!shares) {
      return report_.push_back(
          {where_, "the blocks form no cluster, because " + (obstacle.empty() ? "they share no TMA copy" : obstacle)});
    }
    plan_.launch = cluster.regrid(launch_);
    plan_.cluster = &cluster;
  }

  Block set_up() {
    Block block;
    Block first_thread;
    for (const auto& [name, ring] : plan_.rings) {
      int64_t consumer_warps = 0;
      for (const ScheduleRole* role : schedule_.roles_with(StepKind::Wait, name)) consumer_warps += warps_of(*role);
      append(block, ring.declarations());
      append(first_thread,
             ring.initialization(warps_of(*schedule_.roles_with(StepKind::Acquire, name)[0]), consumer_warps));
    }
    for (const ScheduleRole& role : schedule_.roles) {
      if (role.sets == 1) continue;
      if (plan_.turns || sole_persistent_loop(tree_) == nullptr)
        fail(where_, "the schedule has sets of warps, which only one role can have, and only for one Persistent loop");
      plan_.turns = make_mbarriers("turns", role.sets);
      block.emplace_back(Allocate{.buffer = plan_.turns, .pinned = true, .self_ordered = true});
      first_thread.push_back(initialized(plan_.turns, warps_of(role)));
    }
    first_thread.emplace_back(ProxyFence{});
    block.emplace_back(PerThread{only_if(equal(launch_.thread, 0), first_thread)});
    block.push_back(plan_.cluster != nullptr ? Stmt(ClusterBarrier{}) : Stmt(Barrier{}));
    return block;
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  const Launch& launch_;
  SourceLocation where_;
  WarpSchedule schedule_;
  TaskTree tree_;
  RolePlan plan_;
  Optional<BlockCluster> cluster_;
  List<Note>& report_;
};

/// Checks each launch's schedule, and splits the launch into Roles that meet at the mbarriers of its pipelines. No
/// pipeline is deeper than `depth_limit`, unless that would deadlock.
///
///   schedule {...}       becomes     shared S[depth], full[depth], empty[depth]
///   for k:                           role producer: for k: wait empty[k % depth];  copy to S[k % depth];  signal full
///     copy to S                      role consumer: for k: wait full[k % depth];  gemm on S[k % depth];  signal empty
///     gemm on S
template <GpuBackend Gpu>
struct MaterializeWsSchedule {
  static constexpr Contract contract{.name = "MaterializeWSSchedule", .needs = Form::PlainLoops};

  static Function run(const Function& function, int64_t depth_limit) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    Function result = function;
    for (Stmt& stmt : result.body) {
      const Stmt* schedule = gpu.warp_specialization ? schedule_of(*stmt.as<Launch>()) : nullptr;
      if (schedule == nullptr) continue;
      Launch split = ScheduleMaterializer(function, gpu, stmt, *schedule, result.report).result(depth_limit);
      stmt = Stmt(std::move(split), stmt.location());
    }
    return result;
  }
};

}  // namespace tile::detail
