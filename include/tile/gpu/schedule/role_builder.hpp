// Expands one role's steps of a schedule into that role's program.
#pragma once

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

  /// The ring and the tile that this task loads asynchronously, if it does.
  std::pair<const Ring*, const Ring::Tile*> load_of(const Task& task) const {
    for (const auto& [name, ring] : rings) {
      for (const Ring::Tile& tile : ring.tiles) {
        if (tile.load == &task) return {&ring, &tile};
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
    append(body, shared_out(plan_.root, Duty::All));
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
      only = only && all_of(task.body, KindList<Let, Store>::holds) &&
             all_of(task.effects.written, [](const Buffer& buffer) { return buffer->scope == Scope::Local; });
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

  Block loop(const Task& scope, Duty duty) {
    if (const auto* tiles = scope.as<PersistentFor>()) return {persistent(scope, *tiles, duty)};
    if (const auto* branch = scope.as<Branch>()) return {Branch{branch->condition, once(scope, duty)}};
    const auto* counted = scope.as<For>();
    if (counted == nullptr) return {Loop{once(scope, duty)}};
    if (may_jump_out(scope.header)) return {For{counted->variable, counted->extent, once(scope, duty)}};
    const Variable iterations = make_variable("trips");
    Block block{Let{iterations, maximum(counted->extent, 0)}};
    append(block, advancing(scope, iterations, [&]() -> Block {
             if (last_stage(steps_in(scope)) > 0 && duty != Duty::Counting) return staged(scope, iterations, duty);
             Block body = scope.header;
             append(body, plain_iteration(scope, counted->variable, duty));
             return {For{counted->variable, iterations, body}};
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
      const auto [ring, tile] = plan_.load_of(*task);
      block = on_versions(ring != nullptr ? ring->start(*tile, block_, versions_.at(ring->name)) : task->body);
    } else if (task == nullptr && duty != Duty::Counting) {
      const Task* load = plan_.rings.at(own.name).tiles[0].load;
      block = located(on_versions(point(scope, place, whole)), load != nullptr ? load->where : scope.where);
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
      case StepKind::Acquire: return ring.acquire(block_.thread, version);
      case StepKind::Commit: return ring.commit(block_.thread, version, whole ? newer_groups(scope, place) : 0);
      case StepKind::Wait: return ring.wait(version);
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

  /// How many groups of cp.async are sure to have started after those that the commit is for.
  int64_t newer_groups(const Task& scope, size_t place) const {
    const ScheduleSteps& steps = steps_in(scope);
    List<WarpSchedule::Position> moves;
    std::optional<WarpSchedule::Position> last_own;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].kind != StepKind::Run) continue;
      const auto [ring, tile] = plan_.load_of(*scope.find(steps[i].name));
      if (ring == nullptr || tile->plan.by_tma) continue;
      moves.emplace_back(steps[i].stage, i);
      if (ring->name == steps[place].name) last_own = std::max(last_own, std::optional(moves.back()));
    }
    int64_t count = 0;
    for (int64_t round = last_own ? last_own->first : INT32_MAX; round <= steps[place].stage; ++round) {
      for (const auto& [stage, at] : moves) {
        const WarpSchedule::Position started{round, at};
        count +=
            stage <= round && last_own < started && started < WarpSchedule::Position{steps[place].stage, place} ? 1 : 0;
      }
    }
    return count;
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
