// Plans each launch that has no schedule of the user's: whether a producer loads its tiles, how many blocks share a
// multiprocessor, and the order of the operations in its loops.
#pragma once

#include "tile/analysis/fragment_lives.hpp"
#include "tile/gpu/backend.hpp"
#include "tile/gpu/schedule/materialize_ws_schedule.hpp"
#include "tile/gpu/schedule/schedule_writer.hpp"

namespace tile::detail {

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

class LaunchPlanner {
 public:
  LaunchPlanner(const Function& function, const GpuCapabilities& gpu, const Stmt& launch, int64_t depth_limit,
                List<Note>& report)
      : function_(function),
        gpu_(gpu),
        stmt_(launch),
        launch_(*launch.as<Launch>()),
        threads_(integer_of(launch_.threads)),
        depth_limit_(depth_limit),
        peak_(FragmentLives(launch_).peak()),
        report_(report) {
    walk(launch_.body, [&](const Stmt& stmt) {
      if (const auto* gemm = stmt.as<Gemm>()) gemms_.push_back(*gemm);
    });
  }

  /// More blocks are better than fewer, and with as many a producer is better than none.
  Launch result() {
    if (!gpu_.warp_specialization) return without_roles(launch_);
    if (contains<GridBarrier>(launch_.body)) return refused("it has sync_grid()");
    const ProducerWork work(function_, gpu_, stmt_, depth_limit_);
    if (!work.runs_ahead()) {
      const List<Note> notes = work.notes();
      const auto* stays = find_if(notes, [](const Note& one) { return one.text.starts_with("copy"); });
      return stays == notes.end() || depth_limit_ == 1 ? without_roles(launch_)
                                                       : refused(formatted("for a producer, the {}", stays->text));
    }
    choose_sets(work);
    const List<BlockShape> shapes = shapes_for(work, blocks_together(launch_));
    if (shapes.empty())
      return pairs_without_producers() ? paired()
                                       : refused(obstacle_to(work, even_shape(work, blocks_together(launch_))));
    // The order is found with all the registers that a block can have. It then says how many are needed.
    const BlockShape& richest = *std::max_element(shapes.begin(), shapes.end(),
                                                  [](const auto& a, const auto& b) { return a.consumer < b.consumer; });
    const ScheduleWriter written(work, {gpu_, threads_ / sets_, richest.consumer});
    const auto with_room = [&](const List<BlockShape>& choices, int64_t headroom) {
      const int64_t wanted = std::max(written.registers() + headroom, peak_ * sets_ / threads_ + registers_beside_mma);
      const auto* found = find_if(choices, [&](const BlockShape& one) { return one.consumer >= wanted; });
      return found != choices.end() ? Optional(*found) : std::nullopt;
    };
    Optional<BlockShape> shape;
    for (int64_t blocks = most_blocks(); !shape && blocks > 1; --blocks) {
      if (tiles_fit(work.shared_bytes() + inbox_bytes(launch_), gpu_.memory, blocks))
        shape = with_room(shapes_for(work, blocks), headroom());
    }
    if (!shape && pairs_without_producers()) return paired();
    Launch planned = launch_;
    if (shape) planned.min_blocks = shape->blocks;
    const BlockShape alone = with_room(shapes, work.has_moves() ? headroom() : generous_headroom).value_or(richest);
    const WarpSchedule schedule = written.schedule(shape.value_or(alone), threads_ / gpu_.warp_width, sets_);
    try {
      ScheduleChecker(schedule, work.tree(), planned, gpu_, {}).check();
    } catch (const Error& error) {
      const auto jumps = [](const Task& task) { return may_jump_out(task.body); };
      bool leaves_early = false;
      work.tree().root().for_all([&](const Task& scope) { leaves_early = leaves_early || any_of(scope.tasks, jumps); });
      return refused(leaves_early ? "a producer could not follow its Break() or Return()" : error.what());
    }
    if (shape) note(formatted("{} blocks share each multiprocessor", shape->blocks));
    for (const List<Note>& notes : {work.notes(), written.notes()})
      report_.insert(report_.end(), notes.begin(), notes.end());
    planned.body = with_schedule(planned.body, {schedule.statement(), stmt_.location()});
    return planned;
  }

 private:
  /// The registers that a thread needs beside its fragments where reductions or Threads() keep values of their own, and
  /// those that it is worth taking from a producer, or that operands take where the threads load them.
  static constexpr int64_t headroom_for_rows = 64;
  static constexpr int64_t generous_headroom = 72;

  void note(const std::string& text) { report_.push_back({stmt_.location(), text}); }

  Launch refused(const std::string& reason) {
    note("the launch is not warp-specialised, because " + reason);
    return without_roles(launch_);
  }

  Launch paired() {
    Launch launch = launch_;
    launch.min_blocks = 2;
    note(
        "2 blocks share each multiprocessor, since their threads wait for each gemm; that leaves no registers for a "
        "producer");
    return without_roles(launch);
  }

  void choose_sets(const ProducerWork& work) {
    if (!launch_.ping_pong.defined()) return;
    const int64_t pair = 2 * gpu_.warpgroup_threads();
    std::string obstacle =
        threads_ % pair == 0 && sole_persistent_loop(work.tree()) != nullptr
            ? reassignment_obstacle(launch_, work.tree())
            : formatted("that needs a multiple of {} threads, and a launch that is one Persistent loop", pair);
    if (contains<PerThread>(launch_.body)) obstacle = "Threads() needs all of the launch's";
    sets_ = obstacle.empty() ? 2 : 1;
    if (sets_ == 1) note("there is no ping_pong, because " + obstacle);
  }

  /// The user may have given the number, and a Persistent loop's grid is seldom larger than the GPU.
  int64_t most_blocks() const {
    constexpr int64_t enough = 4;
    return launch_.min_blocks.defined() || contains<PersistentFor>(launch_.body) ? 1 : enough;
  }

  int64_t headroom() const {
    const auto loads_operands = [&](const Gemm& gemm) { return gpu_.atom_for(gemm, MmaScope::Warpgroup) == nullptr; };
    if (any_of(gemms_, loads_operands)) return generous_headroom;
    return contains<Reduce>(launch_.body) || contains<Scan>(launch_.body) || contains<PerThread>(launch_.body)
               ? headroom_for_rows
               : registers_beside_mma;
  }

  BlockShape even_shape(const ProducerWork& work, int64_t blocks) const {
    return BlockShape::even(gpu_, threads_, blocks, work.has_moves());
  }

  /// Those in which roles gain, with the preferred first. Registers that one block leaves unused serve no other.
  List<BlockShape> shapes_for(const ProducerWork& work, int64_t blocks) const {
    const BlockShape even = even_shape(work, blocks);
    List<BlockShape> shapes;
    for (const bool frugal : {false, true})
      shapes.push_back(BlockShape::budgeted(gpu_, threads_, blocks, work.has_moves(), frugal));
    shapes.erase_if([&](const BlockShape& one) { return one.consumer <= even.consumer; });
    shapes.insert(blocks > 1 ? shapes.begin() : shapes.end(), even);
    shapes.erase_if([&](const BlockShape& one) { return !obstacle_to(work, one).empty(); });
    return shapes;
  }

  /// Why roles would not gain in such a block, or "".
  std::string obstacle_to(const ProducerWork& work, const BlockShape& shape) const {
    const int64_t threads = threads_ / sets_;
    if (threads % gpu_.warpgroup_threads() != 0)
      return formatted("its threads are not whole warpgroups of {}", gpu_.warpgroup_threads());
    if (threads_ + shape.producer_warps * gpu_.warp_width > gpu_.most_threads)
      return "the block has no threads to spare";
    bool any = false;
    bool asynchronous = false;
    for (const Gemm& gemm : gemms_) {
      const MatrixAtom* by_group = gpu_.atom_for(gemm, MmaScope::Warpgroup);
      const MmaScope best = by_group != nullptr                              ? MmaScope::Warpgroup
                            : gpu_.atom_for(gemm, MmaScope::Warp) != nullptr ? MmaScope::Warp
                                                                             : MmaScope::Thread;
      const GemmPlanner planner(gemm, gpu_, threads, shape.consumer, false);
      // The assembler wants room for each instruction's sums in what a thread starts with, whatever it gets later.
      const bool keeps =
          planner.can_use(best) &&
          (by_group == nullptr || planner.instruction_registers(*by_group) + registers_beside_mma <= shape.at_launch);
      any = any || keeps;
      asynchronous = asynchronous || (keeps && by_group != nullptr && by_group->asynchronous);
      if (!keeps && GemmPlanner(gemm, gpu_, threads_, 0, false).can_use(best))
        return "a gemm would lack the registers for its instruction";
    }
    if (!any) return "no gemm has the best instruction for its types";
    // Threads that load their own operands need their registers for that, and can as well start cp.async themselves.
    if (!asynchronous && !work.has_tma()) return "its threads load their own operands, and no copy goes by TMA";
    return asynchronous || peak_ / threads + 2 * registers_beside_mma <= shape.consumer
               ? ""
               : "its threads need their registers to load operands";
  }

  /// Where threads wait for each gemm, since they compute its operand, a second block is worth more than a producer.
  bool pairs_without_producers() const {
    const int64_t registers = gpu_.registers_at_launch(threads_, 2);
    const auto suits = [&](const Gemm& gemm) {
      return gemm.a.buffer->scope == Scope::Fragment &&
             GemmPlanner(gemm, gpu_, threads_, registers, false).can_use(MmaScope::Warpgroup);
    };
    return most_blocks() > 1 && launch_.cluster.empty() && all_of(gemms_, suits) &&
           peak_ / threads_ + headroom() <= registers &&
           tiles_fit(estimated_shared_bytes(launch_.body, depth_limit_) + inbox_bytes(launch_), gpu_.memory, 2);
  }

  /// The threads that compute will also start the loads, and each iteration stands by itself.
  Launch without_roles(Launch launch) const {
    const Team team{gpu_, threads_, gpu_.registers_at_launch(threads_, blocks_together(launch))};
    const TaskTree tree(function_, stmt_, [](const Task& task) { return has_pipelined_gemm(task.body); });
    Map<Variable, Block> bodies;
    tree.root().for_all([&](const Task& scope) {
      const auto* loop = scope.as<For>();
      if (!scope.is_scope || loop == nullptr || loop->kind != LoopKind::Pipelined) return;
      Block body = scope.header;
      List<const Task*> work;
      for (const Task& task : scope.tasks) {
        const auto holds_back = [&](const Task* earlier) {
          return conflict(earlier->effects, task.effects) || IterationGraph::is_pinned(*earlier);
        };
        task.as_load() && !any_of(work, holds_back) ? append(body, task.body) : work.push_back(&task);
      }
      const LoopPlan plan(tree.root(), scope, work, {}, team, false);
      for (const Note& note : plan.notes()) report_.push_back(note);
      for (size_t place = 0; place < plan.size(); ++place) append(body, plan.task_at(place).body);
      if (!plan.keeps_order()) bodies[loop->variable] = body;
    });
    launch.body = rewrite(launch.body, [&](const Stmt& stmt) {
      const Block* body = stmt.is<For>() ? bodies.find(stmt.as<For>()->variable) : nullptr;
      return Block{body != nullptr ? map_blocks(stmt, [&](const Block&) { return *body; }) : stmt};
    });
    return launch;
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  const Stmt& stmt_;
  const Launch& launch_;
  int64_t threads_;
  int64_t depth_limit_;
  int64_t peak_;  // the registers of all fragments that are live together, as written
  List<Gemm> gemms_;
  int64_t sets_ = 1;
  List<Note>& report_;
};

/// Plans each launch that has no schedule, and whose Pipelined loops have gemms.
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
      if (gpu.matrix_atoms.empty() || !has_pipelined_gemm(launch.body) ||
          (gpu.warp_specialization && schedule_of(launch) != nullptr))
        continue;
      launch.body = without_schedule(launch.body);
      const Stmt plain(std::move(launch), stmt.location());
      stmt = Stmt(LaunchPlanner(function, gpu, plain, depth_limit, result.report).result(), stmt.location());
    }
    return result;
  }
};

}  // namespace tile::detail
