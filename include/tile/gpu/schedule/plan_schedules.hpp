// Automatic warp specialisation. Plans a schedule with a producer that loads tiles, and a consumer that does the rest.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/lower/gemm_planner.hpp"
#include "tile/gpu/schedule/find_prefetches.hpp"
#include "tile/gpu/schedule/materialize_ws_schedule.hpp"
#include "tile/gpu/schedule/occupancy.hpp"

namespace tile::detail {

class SchedulePlanner {
 public:
  SchedulePlanner(const Function& function, const GpuCapabilities& gpu, const Stmt& launch, int64_t depth_limit)
      : function_(function),
        gpu_(gpu),
        launch_(*launch.as<Launch>()),
        depth_limit_(depth_limit),
        tree_(function, launch, [](const Task& task) { return has_pipelined_gemm(task.body); }) {}

  static bool has_pipelined_gemm(const Block& block) {
    bool found = false;
    walk(block, [&](const Stmt& stmt) {
      const auto* loop = stmt.as<For>();
      found = found || (loop != nullptr && loop->kind == LoopKind::Pipelined && contains<Gemm>(loop->body));
    });
    return found;
  }

  /// Nothing if the launch is better left whole, and then notes() may say why.
  Optional<WarpSchedule> plan() {
    if (contains<PerThread>(launch_.body) || contains<GridBarrier>(launch_.body))
      return refused("it has Threads() or sync_grid()");
    find_loads(tree_.root(), false);
    if (!obstacle_.empty()) return refused(obstacle_);
    if (!feeds_a_loop_) return std::nullopt;
    assign_roles();
    if (!gains_from_roles()) return std::nullopt;
    tree_.root().for_all([&](const Task& task) {
      if (task.is_scope) add_steps(task);
    });
    try {
      ScheduleChecker(schedule_, tree_, launch_, gpu_, {}).check();
    } catch (const Error& error) {
      return refused(error.what());
    }
    return schedule_;
  }
  const List<Note>& notes() const { return notes_; }

 private:
  using Tasks = List<const Task*>;
  static constexpr const char* producer = "producer";
  static constexpr const char* consumer = "consumer";

  // Registers for each thread. A producer that moves data itself holds many addresses. One that starts TMA holds few,
  // and gets the least only if the consumer's fragments would otherwise leave it under its headroom.
  static constexpr int64_t moving_producer_registers = 72;
  static constexpr int64_t tma_producer_registers = 40;
  static constexpr int64_t consumer_headroom = 80;
  static constexpr int64_t most_consumer_registers = 240;  // two warpgroups beside the least producer

  // Pipeline depths. A release that lags an iteration keeps a stage from the producer, and so does waiting for all of
  // an iteration's tiles at once, so each needs stages to spare.
  static constexpr int64_t least_depth_to_lag = 3;
  static constexpr int64_t least_depth_to_group = 4;
  static constexpr int64_t most_commit_lag = 3;  // in iterations, each of which is peeled from both ends of the loop

  std::nullopt_t refused(const std::string& reason) {
    notes_ = {{tree_.root().where, "the launch is not warp-specialised, because " + reason}};
    return std::nullopt;
  }

  /// Whether the load is the tile's only write, and only later tasks of its scope read that.
  bool can_have_versions(const Task& scope, const Task& load) const {
    const Buffer tile = load.as_load()->tile;
    int64_t uses = 0;
    tree_.root().for_all([&](const Task& task) { uses += !task.is_scope && task.effects.touches(tile) ? 1 : 0; });
    const int64_t all = uses;
    for (const Task* later = &load + 1; later != scope.tasks.data() + scope.tasks.size(); ++later) {
      later->for_all([&](const Task& task) {
        uses -= !task.is_scope && task.effects.touches(tile) && !task.effects.written.contains(tile) ? 1 : 0;
      });
    }
    return all > 1 && uses == 1 && tree_.inputs_of(load.body).state.empty();
  }

  void find_loads(const Task& scope, bool repeats) {
    const auto* loop = scope.as<For>();
    const bool pipelined = loop != nullptr && loop->kind == LoopKind::Pipelined;
    int64_t& depth = depths_[&scope] = pipelined ? std::min(integer_of(loop->stages), depth_limit_) : 1;
    if (pipelined && !repeats) depth = std::clamp<int64_t>(tree_.analyzer().range(loop->extent).high, 1, depth);
    for (const Task& task : scope.tasks) {
      if (task.is_scope) find_loads(task, repeats || (!scope.id.empty() && scope.as<Branch>() == nullptr));
      const AsyncPlan plan = plan_async(task, tree_, launch_, function_, gpu_);
      if (!(depth > 1 ? plan.possible() : plan.by_tma) || !can_have_versions(scope, task)) continue;
      loads_[&task] = plan;
      feeds_a_loop_ = feeds_a_loop_ || depth > 1;
    }
    if (!pipelined || depth == 1) return;
    if (depth == depth_limit_ && depth < integer_of(loop->stages)) {
      notes_.push_back({scope.where, formatted("the loop has {} stages instead of {}, to fit the shared memory of {}",
                                               depth, integer_of(loop->stages), gpu_.architecture)});
    }
    for (const Prefetch& prefetch : find_prefetches(launch_.body, *loop)) {
      const auto is_it = [&](const auto& load) { return load.key->as_load()->tile == prefetch.load.tile; };
      if (any_of(loads_, is_it)) continue;
      if (prefetch.obstacle.empty())
        obstacle_ = formatted("a producer could not load `{}` by itself", prefetch.load.tile->name);
      notes_.push_back(
          {loop->body[prefetch.position].location(), "copy does not run ahead, because " + prefetch.obstacle});
    }
  }

  int64_t consumer_threads() const { return integer_of(launch_.threads) / sets_; }

  void assign_roles() {
    const int64_t threads = integer_of(launch_.threads);
    const int64_t group = gpu_.warpgroup_threads();
    const int64_t step = gpu_.registers.step;
    if (launch_.ping_pong.defined()) {
      const std::string obstacle =
          threads % (2 * group) == 0 && sole_persistent_loop(tree_) != nullptr
              ? reassignment_obstacle(launch_, tree_)
              : formatted("that needs a multiple of {} threads, and a launch that is one Persistent loop", 2 * group);
      sets_ = obstacle.empty() ? 2 : 1;
      if (sets_ == 1) notes_.push_back({tree_.root().where, "there is no ping_pong, because " + obstacle});
    }
    const bool moves = any_of(loads_, [](const auto& load) { return !load.value.by_tma; });
    const int64_t blocks = launch_.min_blocks.defined() ? integer_of(launch_.min_blocks) : 1;
    const int64_t even = gpu_.registers_at_launch(threads + group, blocks);
    const auto rest_beside = [&](int64_t producers) {
      return std::min(most_consumer_registers, (even * (threads + group) - producers * group) / threads / step * step);
    };
    int64_t producers = moves ? moving_producer_registers : tma_producer_registers;
    if (!moves && FragmentLives(launch_).peak() / consumer_threads() + consumer_headroom > rest_beside(producers))
      producers = gpu_.registers.least;
    while (rest_beside(producers + step) == rest_beside(producers) && producers + step <= even) producers += step;
    const bool budgets = rest_beside(producers) > even;
    const int64_t warps = threads / gpu_.warp_width;
    schedule_.warps = warps + (budgets || moves ? gpu_.warpgroup_warps : 1);
    schedule_.roles = {{consumer, 0, warps, budgets ? rest_beside(producers) : 0, sets_},
                       {producer, warps, schedule_.warps, budgets ? producers : 0}};
    registers_ = budgets ? rest_beside(producers) : even;
    registers_at_launch_ = even;
  }

  /// Whether no gemm would lose the best instruction for its types to the split, and one has it.
  bool gains_from_roles() {
    bool any = false;
    bool all = schedule_.warps * gpu_.warp_width <= gpu_.most_threads;
    walk(launch_.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      if (gemm == nullptr) return;
      const MatrixAtom* by_group = gpu_.atom_for(*gemm, MmaScope::Warpgroup);
      const MmaScope best = by_group != nullptr                               ? MmaScope::Warpgroup
                            : gpu_.atom_for(*gemm, MmaScope::Warp) != nullptr ? MmaScope::Warp
                                                                              : MmaScope::Thread;
      const GemmPlanner planner(*gemm, gpu_, consumer_threads(), registers_, false);
      // The assembler wants room for each instruction's sums in what a thread starts with, whatever it gets later.
      const bool keeps = planner.can_use(best) &&
                         (by_group == nullptr ||
                          planner.instruction_registers(*by_group) + registers_beside_mma <= registers_at_launch_);
      any = any || keeps;
      asynchronous_ = asynchronous_ || (keeps && by_group != nullptr && by_group->asynchronous);
      all = all && (keeps || !GemmPlanner(*gemm, gpu_, integer_of(launch_.threads), 0, false).can_use(best));
    });
    return any && all && (asynchronous_ || suits_synchronous_mma());
  }

  /// Threads that load their own operands need their registers for that, and can as well start cp.async themselves.
  bool suits_synchronous_mma() const {
    return consumer_threads() % gpu_.warpgroup_threads() == 0 &&
           any_of(loads_, [](const auto& load) { return load.value.by_tma; }) &&
           FragmentLives(launch_).peak() / consumer_threads() + 2 * registers_beside_mma <= registers_;
  }

  bool can_stay_in_flight(const Task* task) const {
    const auto* gemm = task->as<Gemm>();
    if (gemm == nullptr || gemm->a.buffer->scope != Scope::Shared || gemm->clears) return false;
    const MatrixAtom* atom = gpu_.atom_for(*gemm, MmaScope::Warp);
    return atom == nullptr || !atom->promotes(*gemm);
  }

  /// Whether the iteration's last gemm can wait for the next iteration's first, so that both run during the work
  /// between them. This is FlashAttention-3's pipelining within a warpgroup.
  bool can_rotate(const Task& scope, const Tasks& work) const {
    const auto is_gemm = [](const Task* task) { return contains<Gemm>(task->body); };
    if (depths_.at(&scope) < 2 || !scope.allows_stages() || work.size() < 3 || work.front()->as<Gemm>() == nullptr ||
        work.back()->as<Gemm>() == nullptr || count_if(work, is_gemm) != 2 ||
        conflict_between(work.front()->effects, work.back()->effects))
      return false;
    int64_t bytes = bytes_in(work.front()->as<Gemm>()->accumulator.buffer);
    for (const Buffer& tile : work.back()->effects.read) bytes += tile->scope == Scope::Fragment ? bytes_in(tile) : 0;
    return bytes / register_bytes / consumer_threads() + registers_beside_mma <= registers_;
  }

  struct Group {
    Tasks loads;
    size_t first_reader;
    size_t last_reader;
    std::string name{};
  };

  /// Tiles that are needed for the same time share their barriers. In a deep ring all can afford to.
  List<Group> groups_of(const Task& scope, const Tasks& work, bool together) {
    List<Group> groups;
    for (const Task& task : scope.tasks) {
      if (!loads_.contains(&task)) continue;
      Group own{{&task}, together ? 0 : work.size(), together ? work.size() - 1 : 0};
      for (size_t i = 0; i < work.size(); ++i) {
        if (!work[i]->effects.touches(task.as_load()->tile)) continue;
        own.first_reader = std::min(own.first_reader, i);
        own.last_reader = std::max(own.last_reader, i);
      }
      if (!groups.empty() && groups.back().first_reader == own.first_reader &&
          groups.back().last_reader == own.last_reader) {
        groups.back().loads.push_back(&task);
      } else {
        groups.push_back(own);
      }
    }
    for (Group& group : groups) {
      SchedulePipeline pipeline{formatted("ring{}", schedule_.pipelines.size()), depths_.at(&scope), {}};
      for (const Task* load : group.loads) pipeline.tiles.push_back(origin(load->as_load()->tile));
      group.name = schedule_.pipelines.emplace_back(pipeline).name;
    }
    return groups;
  }

  /// A release waits for the gemm that reads the tiles, so it goes where something must wait for that anyway.
  size_t release_point(const Tasks& work, size_t reader) const {
    const auto* gemm = work[reader]->as<Gemm>();
    size_t point = reader + 1;
    if (gemm == nullptr || !asynchronous_) return point;
    Effects held{{}, {gemm->accumulator.buffer}};
    if (gemm->a.buffer->scope == Scope::Fragment) held.written.insert(gemm->a.buffer);
    while (point < work.size() && !work[point]->is_scope && !conflict_between(held, work[point]->effects)) ++point;
    return point;
  }

  void add_steps(const Task& scope) {
    Tasks work;
    for (const Task& task : scope.tasks) {
      if (!loads_.contains(&task)) work.push_back(&task);
    }
    const int64_t depth = depths_.at(&scope);
    const bool lags = asynchronous_ && depth >= least_depth_to_lag && scope.allows_stages() &&
                      all_of(work, [&](const Task* task) { return can_stay_in_flight(task); });
    const Task* late = asynchronous_ && can_rotate(scope, work) ? work.back() : nullptr;
    if (late != nullptr) std::rotate(work.begin() + 1, work.end() - 1, work.end());
    const List<Group> groups = groups_of(scope, work, lags || (depth >= least_depth_to_group && late == nullptr));
    schedule_.sequences.push_back({scope.id, consumer, consumer_steps(work, groups, late, lags)});
    schedule_.sequences.push_back({scope.id, producer, producer_steps(scope, groups, late != nullptr)});
  }

  /// The `late` task, which is second if there is one, acts for the iteration before. So do all releases, if the loop
  /// `lags`.
  ScheduleSteps consumer_steps(const Tasks& work, const List<Group>& groups, const Task* late, bool lags) const {
    List<ScheduleSteps> before(work.size() + 1);
    for (const Group& group : groups) {
      const auto reads = [&](const Task* task) {
        return task != nullptr &&
               any_of(group.loads, [&](const Task* load) { return task->effects.touches(load->as_load()->tile); });
      };
      const bool only_late = reads(late) && count_if(work, reads) == 1;
      before[group.first_reader].push_back({StepKind::Wait, group.name, only_late ? 1 : 0});
      ScheduleSteps& place = before[release_point(work, reads(late) ? 1 : group.last_reader)];
      const auto* first_wait = find_if(place, [](const ScheduleStep& step) { return step.kind == StepKind::Wait; });
      place.insert(first_wait, {StepKind::Release, group.name, lags || reads(late) ? 1 : 0});
    }
    ScheduleSteps steps;
    for (size_t i = 0; i < before.size(); ++i) {
      steps.insert(steps.end(), before[i].begin(), before[i].end());
      if (i < work.size()) steps.push_back({StepKind::Run, work[i]->id, work[i] == late ? 1 : 0});
    }
    return steps;
  }

  /// Copies by cp.async must land before their commit, which therefore comes some iterations late.
  ScheduleSteps producer_steps(const Task& scope, const List<Group>& groups, bool rotated) const {
    const int64_t lag =
        scope.allows_stages() ? std::clamp<int64_t>(depths_.at(&scope) - (rotated ? 2 : 1), 0, most_commit_lag) : 0;
    ScheduleSteps steps;
    for (const Task& task : scope.tasks) {
      if (task.is_scope) steps.push_back({StepKind::Run, task.id});
      for (const Group& group : groups) {
        if (group.loads.back() != &task) continue;
        const bool late = lag > 0 && any_of(group.loads, [&](const Task* load) { return !loads_.at(load).by_tma; });
        if (late) steps.push_back({StepKind::Commit, group.name, lag});
        steps.push_back({StepKind::Acquire, group.name});
        for (const Task* load : group.loads) steps.push_back({StepKind::Run, load->id});
        if (!late) steps.push_back({StepKind::Commit, group.name});
      }
    }
    return steps;
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  const Launch& launch_;
  int64_t depth_limit_;
  TaskTree tree_;
  WarpSchedule schedule_;
  Map<const Task*, AsyncPlan> loads_;
  Map<const Task*, int64_t> depths_;
  bool feeds_a_loop_ = false;
  bool asynchronous_ = false;  // some gemm runs while its threads go on
  int64_t sets_ = 1;
  int64_t registers_ = 0;
  int64_t registers_at_launch_ = 0;
  std::string obstacle_;
  List<Note> notes_;
};

/// The body after the schedule, and that after the declarations of the tiles that it names.
inline Block with_schedule(const Block& body, const Stmt& schedule) {
  BufferSet named;
  for_accesses({schedule}, [&](const Access& tile, Use) { named.insert(tile.buffer); });
  Block block;
  const Block rest = rewrite(body, [&](const Stmt& stmt) {
    if (!stmt.is<Allocate>() || !named.contains(stmt.as<Allocate>()->buffer)) return Block{stmt};
    block.push_back(stmt);
    return Block();
  });
  append(block, located({schedule}, schedule.location()));
  append(block, rest);
  return block;
}

/// Gives a schedule to each launch that has none, and whose Pipelined loops feed the tensor cores.
///
///   pipelined for k:     gains     schedule: pipeline ring0 of S
///     copy to S                      producer: acquire ring0, the copy, commit ring0
///     gemm on S                      consumer: wait ring0, the gemm, release ring0
template <GpuBackend Gpu>
struct PlanSchedules {
  static constexpr Contract contract{.name = "plan_schedules", .needs = Form::PlainLoops};

  static Function run(const Function& function, int64_t depth_limit) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    Function result = function;
    for (Stmt& stmt : result.body) {
      Launch launch = *stmt.as<Launch>();
      if (!gpu.warp_specialization || schedule_of(launch) != nullptr ||
          !SchedulePlanner::has_pipelined_gemm(launch.body))
        continue;
      launch.body = without_schedule(launch.body);
      stmt = planned(function, gpu, {launch, stmt.location()}, depth_limit, result.report).value_or(stmt);
    }
    return result;
  }

 private:
  /// Two blocks with producers are best, if they gain from pairing. Next come two without, if those feed asynchronous
  /// MMAs from registers: each block's gemms then hide the other's barriers.
  static Optional<Stmt> planned(const Function& function, const GpuCapabilities& gpu, const Stmt& plain,
                                int64_t depth_limit, List<Note>& report) {
    const auto scheduled = [&](Launch launch, bool is_last_try) -> Optional<Stmt> {
      const Stmt stmt(launch, plain.location());
      SchedulePlanner planner(function, gpu, stmt, depth_limit);
      const Optional<WarpSchedule> schedule = planner.plan();
      if (schedule || is_last_try) report.insert(report.end(), planner.notes().begin(), planner.notes().end());
      if (!schedule) return std::nullopt;
      launch.body = with_schedule(launch.body, {schedule->statement(), plain.location()});
      return Stmt(std::move(launch), plain.location());
    };
    if (Launch paired = *plain.as<Launch>(); gains_from_paired_blocks(paired, gpu)) {
      paired.min_blocks = paired_blocks;
      const Optional<Stmt> with_producer = scheduled(paired, false);
      if (with_producer || keeps_warpgroup_mma(paired, gpu)) {
        report.push_back({plain.location(),
                          formatted("two blocks share each multiprocessor, since their threads wait for each gemm{}",
                                    with_producer ? "" : "; that leaves no registers for a producer")});
        return with_producer.value_or(Stmt(paired, plain.location()));
      }
    }
    return scheduled(*plain.as<Launch>(), true);
  }

  static bool keeps_warpgroup_mma(const Launch& launch, const GpuCapabilities& gpu) {
    const int64_t threads = integer_of(launch.threads);
    const int64_t registers = gpu.registers_at_launch(threads, integer_of(launch.min_blocks));
    bool keeps = FragmentLives(launch).peak() / threads + registers_beside_mma <= registers;
    walk(launch.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>())
        keeps = keeps && GemmPlanner(*gemm, gpu, threads, registers, false).can_use(MmaScope::Warpgroup);
    });
    return keeps;
  }
};

}  // namespace tile::detail
