// Expands one role's steps of a schedule into that role's program.
#pragma once

#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/ring.hpp"
#include "tile/ir/rename.hpp"

namespace tile::detail {

/// What the roles of one launch share.
struct RolePlan {
  const GpuCapabilities& gpu;
  const WarpSchedule& schedule;
  const Task& root;
  Launch launch;
  Map<std::string, Ring> rings{};
  const BlockCluster* cluster = nullptr;
  Buffer turns{};  // an mbarrier for each set of a role that has several

  /// The ring that this task loads asynchronously, if it does.
  std::pair<const Ring*, const Ring::Load*> load_of(const Task& task) const {
    for (const auto& [name, ring] : rings) {
      for (const Ring::Load& load : ring.loads) {
        if (load.task == &task) return {&ring, &load};
      }
    }
    return {};
  }
};

class RoleBuilder {
 public:
  RoleBuilder(const RolePlan& plan, const ScheduleRole& role, int64_t set)
      : plan_(plan), role_(role), set_(set), block_(plan.launch) {
    block_.thread = make_variable("thread");
    block_.threads = only_starts_tma() ? 1 : warps_of(role) * plan.gpu.warp_width;
  }

  Role build() {
    Block body;
    for (const auto& [name, ring] : plan_.rings) {
      const Access position{make_tile(name + "_position", DType::Int32, Scope::Local, {})};
      positions_[name] = position;
      if (takes_part_in(name)) append(body, {Allocate{position.buffer}, Store{position, number(DType::Int32, 0)}});
    }
    const auto moves = [&](const auto& ring) { return ring.value.has_moves() && has(StepKind::Acquire, ring.key); };
    // An arrival that is still to come needs its thread.
    append(body, ending_with(shared_out(plan_.root, Duty::All),
                             any_of(plan_.rings, moves) ? Block{AsyncCommit{}, AsyncWait{0, {}}} : Block()));
    ScheduleRole warps = role_;
    warps.first_warp += set_ * warps_of(role_);
    warps.end_warp = warps.first_warp + warps_of(role_);
    warps.sets = 1;
    return {warps, block_.thread, integer_of(block_.threads),
            with_own_tiles(substitute(body, {{plan_.launch.thread, block_.thread}}))};
  }

 private:
  /// A block with no tile of its own only passes the pipelines' points, and a set only counts the other sets'
  /// iterations.
  enum class Duty : uint8_t { All, Points, Counting };

  const ScheduleSteps& steps_in(const Task& scope) const { return plan_.schedule.steps(scope.id, role_.name); }
  bool has(StepKind kind, const std::string& name) const {
    const List<const ScheduleRole*> roles = plan_.schedule.roles_with(kind, name);
    return find_item(roles, &role_) != roles.end();
  }
  bool takes_part_in(const std::string& ring) const {
    return has(StepKind::Acquire, ring) || has(StepKind::Wait, ring);
  }
  bool produces() const {
    return any_of(plan_.rings, [&](const auto& ring) { return has(StepKind::Acquire, ring.key); });
  }

  bool only_starts_tma() const {
    bool only = produces();
    for (const auto& [name, ring] : plan_.rings)
      only = only && !has(StepKind::Wait, name) && (ring.is_only_tma() || !has(StepKind::Acquire, name));
    plan_.root.for_all([&](const Task& task) {
      if (task.is_scope || !has(StepKind::Run, task.id) || plan_.load_of(task).first != nullptr) return;
      only = only && task.is_scalar();
    });
    return only;
  }

  /// Roles run at the same time, so none may share with another what its own declarations name.
  Block with_own_tiles(const Block& body) const {
    BufferSet versioned;
    for (const auto& [name, ring] : plan_.rings) {
      for (const Ring::Tile& tile : ring.tiles) versioned.insert(tile.written);
    }
    BufferMap own;
    const Block kept = rewrite(body, [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      if (tile != nullptr && versioned.contains(tile->buffer)) return Block();
      if (tile != nullptr) own.insert(tile->buffer, make_buffer(*tile->buffer));
      return Block{stmt};
    });
    return replace_buffers(kept, own);
  }

  /// One run of a scope that the blocks of a cluster may share out.
  Block shared_out(const Task& scope, Duty duty) {
    if (plan_.cluster == nullptr || &plan_.cluster->scope() != &scope) return once(scope, duty);
    Block block = plan_.cluster->coordinates();
    if (duty != Duty::All || produces()) {
      append(block, once(scope, duty));
    } else {
      block.emplace_back(Branch{plan_.cluster->has_tile(), once(scope, Duty::All), once(scope, Duty::Points)});
    }
    return block;
  }

  /// `body` makes `iterations` versions of each pipeline that has its points in `scope`.
  Block advancing(const Task& scope, const Expr& iterations, FunctionRef<Block()> body) {
    Block block;
    Block after;
    for (const ScheduleStep& step : steps_in(scope)) {
      if (step.kind != StepKind::Acquire && step.kind != StepKind::Wait) continue;
      const Access& position = positions_.at(step.name);
      const int64_t period = 2 * plan_.rings.at(step.name).depth;
      const Variable first = firsts_[step.name] = make_variable(step.name + "_first");
      block.emplace_back(Let{first, floor_mod(cast_to(index_type, load(position)), period)});
      after.emplace_back(Store{position, cast_to(DType::Int32, floor_mod(first + iterations, period))});
    }
    append(block, body());
    append(block, after);
    return block;
  }

  Block once(const Task& scope, Duty duty) {
    Block block = scope.header;
    append(block, advancing(scope, 1, [&] { return plain_iteration(scope, 0, duty); }));
    return block;
  }

  Block plain_iteration(const Task& scope, const Expr& iteration, Duty duty) {
    Block block;
    for (size_t place = 0; place < steps_in(scope).size(); ++place)
      append(block, step(scope, place, iteration, duty, true));
    return block;
  }

  static LoopKind kind_of(const For& loop) { return loop.kind == LoopKind::Unrolled ? loop.kind : LoopKind::Serial; }

  /// The scope's own loop or branch.
  static Stmt around(const Task& scope, const Block& body) {
    if (const auto* branch = scope.as<Branch>()) return Branch{branch->condition, body};
    const auto* counted = scope.as<For>();
    return counted != nullptr ? Stmt(For{counted->variable, counted->extent, body, kind_of(*counted)})
                              : Stmt(Loop{body});
  }

  Block loop(const Task& scope, Duty duty) {
    if (const auto* tiles = scope.as<PersistentFor>()) return {persistent(scope, *tiles, duty)};
    const bool is_picked =
        scope.tasks.size() == 1 && scope.tasks[0].is_whole_iteration && last_stage(steps_in(scope.tasks[0])) > 0;
    const Task& iteration = is_picked ? scope.tasks[0] : scope;
    if (!iteration.is_counted() && last_stage(steps_in(iteration)) > 0 && duty != Duty::Counting)
      return staged_without_count(scope, is_picked, duty);
    const auto* counted = scope.as<For>();
    if (counted == nullptr || may_jump_out(scope.header)) return {around(scope, once(scope, duty))};
    const Variable iterations = make_variable("trips");
    Block block{Let{iterations, maximum(counted->extent, 0)}};
    append(block, advancing(scope, iterations, [&]() -> Block {
             if (last_stage(steps_in(scope)) > 0 && duty != Duty::Counting) return staged(scope, iterations, duty);
             Block body = scope.header;
             append(body, plain_iteration(scope, counted->variable, duty));
             return {For{counted->variable, iterations, body, kind_of(*counted)}};
           }));
    return block;
  }

  Stmt persistent(const Task& scope, PersistentFor tiles, Duty duty) {
    if (plan_.cluster != nullptr) tiles = plan_.cluster->over_clusters(tiles);
    tiles.body = {};
    For iterations = grid_stride_loop(tiles, plan_.launch);
    if (role_.sets == 1) {
      append(iterations.body, shared_out(scope, duty));
      return iterations;
    }
    // Ping-pong between the sets. A set's turn ends with its last wait. Until then the next could take a later phase
    // for the one it needs.
    for (const ScheduleStep& one : steps_in(scope)) {
      if (one.kind == StepKind::Wait || (one.kind == StepKind::Run && scope.find(one.name)->is_scope))
        ends_turn_ = &one;
    }
    const Expr round = floor_div(iterations.variable, role_.sets) + (set_ == 0 ? 1 : 0);
    Block own{MbarrierWait{{plan_.turns, {set_}}, floor_mod(round, 2)}};
    append(own, shared_out(scope, duty));
    iterations.body.emplace_back(
        Branch{equal(floor_mod(iterations.variable, role_.sets), set_), own, shared_out(scope, Duty::Counting)});
    return iterations;
  }

  /// Expands a loop with stage offsets into a prologue, a steady state and an epilogue. In round r, a step with the
  /// offset s acts for iteration r - s, so the rounds in which some have no iteration are peeled from both ends.
  Block staged(const Task& scope, const Expr& iterations, Duty duty) {
    const ScheduleSteps& steps = steps_in(scope);
    const int64_t last = last_stage(steps);
    Block declarations;
    Block lets;
    for (const Stmt& stmt : scope.header) (stmt.is<Let>() ? lets : declarations).push_back(stmt);
    const auto round = [&](const Expr& number, int64_t from_stage, int64_t to_stage) {
      const bool whole = from_stage == 0 && to_stage == last;
      Block block;
      for (size_t place = 0; place < steps.size(); ++place) {
        if (steps[place].stage < from_stage || steps[place].stage > to_stage) continue;
        const Expr iteration = number - steps[place].stage;
        Block one = lets;
        append(one, step(scope, place, iteration, duty, whole));
        append(block, only_if(whole || last == 1 ? truth(true) : less(iteration, iterations),
                              with_new_names(one, {{scope.as<For>()->variable, iteration}})));
      }
      return block;
    };
    Block block = declarations;
    for (int64_t early = 0; early < last; ++early) append(block, round(early, 0, early));
    block.push_back(make_loop(scope.as<For>()->variable->name.c_str(), iterations - last, LoopKind::Serial,
                              [&](const Expr& number) { return round(number + last, 0, last); }));
    for (int64_t late = 0; late < last; ++late) append(block, round(maximum(iterations, last) + late, late + 1, last));
    return {Branch{less(0, iterations), block}};
  }

  /// The same for offsets of one in a loop whose iterations only show as they come. If it `is_picked`, they are those
  /// that its one branch takes.
  ///
  ///   loop:  header;  if started: a whole round  else: the early steps;  keep the header's values;  started = true
  ///   if started: the late steps
  Block staged_without_count(const Task& loop, bool is_picked, Duty duty) {
    const Task& scope = is_picked ? loop.tasks[0] : loop;
    const Access started{make_tile("started", DType::Bool, Scope::Local, {})};
    Block block{Allocate{started.buffer}, Store{started, truth(false)}};
    Block keep{Store{started, truth(true)}};
    Block recall;
    Bindings previous;
    Set<Variable> used;
    for (const Task& task : scope.tasks) {
      walk(task.body, [&](const Stmt& stmt) {
        for_own_exprs(stmt,
                      [&](const Expr& value) { walk(value, [&](const Expr& node) { used.insert(node->variable); }); });
      });
    }
    const auto carry = [&](const Variable& variable) {
      if (!used.contains(variable)) return;
      const Access kept{make_tile("previous_" + variable->name, variable->type, Scope::Local, {})};
      append(block, {Allocate{kept.buffer}, Store{kept, number(variable->type, 0)}});
      keep.emplace_back(Store{kept, variable});
      previous[variable] = add_let(recall, variable->name, load(kept));
    };
    // The late steps need the iteration's tiles after the loop.
    const auto without_tiles = [&](const Block& header) {
      Block rest;
      for (const Stmt& stmt : header) {
        (stmt.is<Allocate>() ? block : rest).push_back(stmt);
        if (const auto* let = stmt.as<Let>()) carry(let->variable);
      }
      return rest;
    };
    const auto round = [&](int64_t from_stage, int64_t to_stage) {
      Block steps = to_stage > 0 ? recall : Block();
      for (size_t place = 0; place < steps_in(scope).size(); ++place) {
        const int64_t stage = steps_in(scope)[place].stage;
        if (stage < from_stage || stage > to_stage) continue;
        const Block one = step(scope, place, -stage, duty, from_stage < to_stage);
        append(steps, stage > 0 ? substitute(one, previous) : one);
      }
      return with_new_names(steps, {});
    };
    const auto if_started = [&](const Block& then, const Block& otherwise) {
      const Variable taken = make_variable("started", DType::Bool);
      return Block{Let{taken, load(started)}, Branch{taken, then, otherwise}};
    };
    if (const auto* counted = loop.as<For>()) carry(counted->variable);
    Block body = without_tiles(loop.header);
    Block iteration = is_picked ? without_tiles(scope.header) : Block();
    append(iteration, advancing(scope, 1, [&] { return if_started(round(0, 1), round(0, 0)); }));
    append(iteration, keep);
    append(body, is_picked ? Block{around(scope, iteration)} : iteration);
    block.push_back(around(loop, body));
    append(block, advancing(scope, 0, [&] { return if_started(round(1, 1), {}); }));
    return block;
  }

  /// In a `whole` round every step has an iteration.
  Block step(const Task& scope, size_t place, const Expr& iteration, Duty duty, bool whole) {
    const ScheduleSteps& steps = steps_in(scope);
    for (const ScheduleStep& point : steps) {
      if (point.kind == StepKind::Acquire || point.kind == StepKind::Wait)
        versions_[point.name] = firsts_.at(point.name) + iteration;
    }
    const ScheduleStep& own = steps[place];
    const Task* task = own.kind == StepKind::Run ? scope.find(own.name) : nullptr;
    Block block;
    if (task != nullptr && task->is_scope) {
      block = loop(*task, duty);
    } else if (task != nullptr && duty == Duty::All) {
      const auto [ring, load] = plan_.load_of(*task);
      block = on_versions(ring != nullptr ? ring->start(*load, block_, versions_.at(ring->name)) : task->body);
      if (ring != nullptr && is_last_load(*ring, *load)) append(block, ring->end_loads(versions_.at(ring->name)));
    } else if (task == nullptr && duty != Duty::Counting) {
      const List<Ring::Load>& loads = plan_.rings.at(own.name).loads;
      const auto* load = find_if(loads, [&](const Ring::Load& one) { return one.scope == &scope; });
      block = located(on_versions(point(scope, place, whole)), load != loads.end() ? load->task->where : scope.where);
    }
    if (&own == ends_turn_ && duty != Duty::Counting)
      block.push_back(warp_arrival(plan_.gpu, block_.thread, {plan_.turns, {(set_ + 1) % role_.sets}}));
    return located(block, task != nullptr ? task->where : scope.where);
  }

  Block on_versions(Block block) const {
    for (const auto& [name, version] : versions_) {
      const Ring& ring = plan_.rings.at(name);
      for (const Ring::Tile& tile : ring.tiles)
        block = redirect(block, tile.written, tile.versions, {ring.slot(version)});
    }
    return block;
  }

  Block point(const Task& scope, size_t place, bool whole) const {
    const ScheduleStep& own = steps_in(scope)[place];
    const Ring& ring = plan_.rings.at(own.name);
    const Expr& version = versions_.at(own.name);
    switch (own.kind) {
      case StepKind::Acquire:
        return ring.acquire(scope, block_.thread, version,
                            WarpSchedule::position_of(steps_in(scope), StepKind::Commit, own.name) <
                                WarpSchedule::Position{own.stage + 1, place});
      case StepKind::Commit: return ring.commit(block_.thread, version);
      case StepKind::Wait: return ring.wait(scope, version);
      default: return ring.release(block_.thread, version, whole && follows_a_later_wait(scope, place));
    }
  }

  /// Whether the release comes after the wait for a later version, which is all that the round's operations read.
  bool follows_a_later_wait(const Task& scope, size_t place) const {
    const ScheduleSteps& steps = steps_in(scope);
    const auto [stage, wait] = WarpSchedule::position_of(steps, StepKind::Wait, steps[place].name).value();
    bool later = wait < place && stage < steps[place].stage;
    for (const ScheduleStep& other : steps) {
      for (const Ring::Tile& tile : plan_.rings.at(steps[place].name).tiles)
        later = later && (other.kind != StepKind::Run || other.stage == stage ||
                          !scope.find(other.name)->effects.touches(tile.written));
    }
    return later;
  }

  bool is_last_load(const Ring& ring, const Ring::Load& load) const {
    const auto position = [&](const Ring::Load& one) {
      return WarpSchedule::position_of(steps_in(*load.scope), StepKind::Run, one.task->id);
    };
    return all_of(ring.loads, [&](const Ring::Load& other) {
      return other.scope != load.scope || position(other) <= position(load);
    });
  }

  const RolePlan& plan_;
  const ScheduleRole& role_;
  int64_t set_;
  Launch block_;  // the role, as a block of its own
  Map<std::string, Access> positions_;
  Map<std::string, Variable> firsts_;
  Map<std::string, Expr> versions_;  // that the step in hand uses
  const ScheduleStep* ends_turn_ = nullptr;
};

}  // namespace tile::detail
