// What a producer can do for a launch: the loads whose place and condition depend on nothing that the tensor cores or a
// tile give, and the loops, branches and scalar arithmetic that lead to them.
#pragma once

#include "tile/gpu/roles.hpp"
#include "tile/gpu/schedule/occupancy.hpp"
#include "tile/gpu/schedule/ring.hpp"

namespace tile::detail {

inline bool has_pipelined_gemm(const Block& block) {
  bool found = false;
  walk(block, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    found = found || (loop != nullptr && loop->kind == LoopKind::Pipelined && contains<Gemm>(loop->body));
  });
  return found;
}

class ProducerWork {
 public:
  ProducerWork(const Function& function, const GpuCapabilities& gpu, const Stmt& launch, int64_t depth_limit)
      : function_(function), gpu_(gpu), launch_(*launch.as<Launch>()), depth_limit_(depth_limit) {
    // A scope that the producer has no reason to enter, or cannot follow, becomes one operation of the consumer. That
    // may hide a Var from the producer, and so take more loads away.
    Set<int64_t> closed;
    for (size_t known = SIZE_MAX; std::exchange(known, closed.size()) != closed.size();) {
      tree_.emplace(function, launch, [&](const Task& task) { return !closed.contains(task.number); });
      analyse();
      close_needless_scopes(tree_->root(), closed);
    }
    if (runs_ahead()) load_for_next_tile();
  }

  const TaskTree& tree() const { return *tree_; }
  /// Null unless the producer makes this load.
  const AsyncPlan* plan_of(const Task& task) const { return loads_.find(&task); }
  /// Both roles compute the scalars that the producer needs.
  bool is_shared_scalar(const Task& task) const { return scalars_.contains(&task); }
  int64_t depth_of(const Buffer& tile) const { return tiles_.at(tile).depth; }
  bool has_one_scope(const Buffer& tile) const { return tiles_.at(tile).scopes.size() == 1; }

  bool runs_ahead() const {
    return any_of(tiles_, [](const auto& tile) { return tile.value.depth > 1; });
  }
  bool has_tma() const {
    return any_of(loads_, [](const auto& load) { return load.value.by_tma; });
  }
  bool has_moves() const {
    return any_of(loads_, [](const auto& load) { return !load.value.by_tma; });
  }
  /// The rings, and every other shared tile as if none reused another's bytes.
  int64_t shared_bytes() const {
    int64_t bytes = 0;
    walk(launch_.body, [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      if (tile != nullptr && tile->buffer->scope == Scope::Shared)
        bytes += bytes_in(tile->buffer) * (tiles_.contains(tile->buffer) ? depth_of(tile->buffer) : 1);
    });
    return bytes;
  }

  /// Why loads of pipelined loops stay with the consumer, and which loops have lost stages.
  List<Note> notes() const {
    List<Note> notes;
    const auto add = [&](const auto& self, const Block& block, bool pipelined) -> void {
      for (const Stmt& stmt : block) {
        const Optional<TileLoad> load = pipelined ? TileLoad::of(stmt) : std::nullopt;
        if (load && !tiles_.contains(load->tile))
          notes.push_back({stmt.location(), "copy does not run ahead, because " + obstacles_.at(load->tile)});
        const auto* loop = stmt.as<For>();
        const int64_t stages = loop != nullptr && loop->kind == LoopKind::Pipelined ? integer_of(loop->stages) : 1;
        if (depth_limit_ > 1 && stages > depth_limit_) {
          notes.push_back(
              {stmt.location(), formatted("the loop has {} stages instead of {}, to fit the shared memory of {}",
                                          depth_limit_, stages, gpu_.architecture)});
        }
        for_blocks(stmt, [&](const Block& inner) { self(self, inner, pipelined || stages > 1); });
      }
    };
    add(add, launch_.body, false);
    return notes;
  }

 private:
  struct Tile {
    List<const Task*> scopes{};  // in which it is loaded
    int64_t depth = 1;
  };

  /// What a Persistent loop loads once for each tile, such as attention's Q, gets a second version if there is room.
  void load_for_next_tile() {
    for (auto& [buffer, tile] : tiles_) {
      const int64_t bytes = shared_bytes() + bytes_in(buffer) + staging_bytes(launch_);
      if (tile.depth == 1 && tile.scopes.size() == 1 && tile.scopes[0]->as<PersistentFor>() != nullptr &&
          tiles_fit(bytes, gpu_.memory, blocks_together(launch_)))
        tile.depth = 2;
    }
  }

  void analyse() {
    loads_.clear();
    tiles_.clear();
    scalars_.clear();
    find_private_locals();
    Map<Buffer, Tile> candidates;
    find_candidates(tree_->root(), 1, false, candidates);
    for (const auto& [buffer, tile] : candidates) {
      Map<const Task*, AsyncPlan> plans;
      const std::string obstacle = obstacle_for(buffer, tile, plans);
      // A later round may no longer see the load, so the first reason is the one to give.
      if (!obstacle.empty()) {
        obstacles_.insert(buffer, obstacle);
        continue;
      }
      tiles_.insert(buffer, tile);
      for (const auto& [load, plan] : plans) loads_.insert(load, plan);
    }
    walk(launch_.body, [&](const Stmt& stmt) {
      const Optional<TileLoad> load = TileLoad::of(stmt);
      if (load && !candidates.contains(load->tile))
        obstacles_.insert(load->tile, "whether it happens depends on what the launch computes");
    });
    find_scalars();
  }

  bool is_private(const BufferSet& state) const {
    return any_of(state, [&](const Buffer& read) { return read->scope != Scope::Local || private_.contains(read); });
  }
  bool is_private(const Block& code) const { return is_private(tree_->inputs_of(code).state); }

  /// The Locals that only the consumer can know.
  void find_private_locals() {
    private_.clear();
    for (size_t known = SIZE_MAX; std::exchange(known, private_.size()) != private_.size();) {
      const auto visit = [&](const auto& self, const Task& task, bool hidden) -> void {
        hidden = hidden || is_private(task.is_scope ? task.control : task.body) || !(task.is_scope || task.is_scalar());
        if (hidden) private_.insert_all(task.is_scope ? effects_of(task.header).written : task.effects.written);
        for (const Task& inner : task.tasks) self(self, inner, hidden);
      };
      visit(visit, tree_->root(), false);
    }
  }

  /// A scope inside a Pipelined loop has that loop's stages.
  void find_candidates(const Task& scope, int64_t depth, bool repeats, Map<Buffer, Tile>& found) {
    if (is_private(scope.control)) return;
    if (const auto* loop = scope.as<For>(); loop != nullptr && loop->kind == LoopKind::Pipelined) {
      depth = std::min(integer_of(loop->stages), depth_limit_);
      if (!repeats) depth = std::clamp<int64_t>(tree_->analyzer().range(loop->extent).high, 1, depth);
    }
    for (const Task& task : scope.tasks) {
      if (task.is_scope) find_candidates(task, depth, repeats || scope.is_loop(), found);
      const Optional<TileLoad> load = task.as_load();
      if (!load) continue;
      Tile& tile = found[load->tile];
      if (find_item(tile.scopes, &scope) == tile.scopes.end()) tile.scopes.push_back(&scope);
      tile.depth = std::max(tile.depth, depth);
    }
  }

  /// A tile can have versions if each of its scopes first loads all of it and then only reads it, and nothing else uses
  /// it.
  std::string obstacle_for(const Buffer& buffer, const Tile& tile, Map<const Task*, AsyncPlan>& plans) {
    const auto uses_in = [&](const Task& scope) {
      int64_t uses = 0;
      scope.for_all([&](const Task& task) { uses += !task.is_scope && task.effects.touches(buffer) ? 1 : 0; });
      return uses;
    };
    int64_t uses = 0;
    for (const Task* scope : tile.scopes) {
      Block loads;
      bool is_read = false;
      for (const Task& task : scope->tasks) {
        is_read = is_read || task.effects.read.contains(buffer);
        if (!task.effects.written.contains(buffer)) continue;
        if (is_read || !task.as_load()) return "it is not the first and only write to the whole tile in an iteration";
        if (is_private(task.body)) return "its place depends on what the loop computes";
        const AsyncPlan plan = plans[&task] = plan_async(task, *tree_, launch_, function_, gpu_);
        if (!plan.possible()) return plan.obstacle;
        if (tile.depth == 1 && !plan.by_tma) return "the loop has one stage";
        append(loads, task.body);
      }
      if (!fills_once(loads, buffer)) return "it is not the first and only write to the whole tile in an iteration";
      if (!is_read) return "nothing in its scope reads the tile";
      uses += uses_in(*scope);
    }
    return uses == uses_in(tree_->root()) ? "" : "the tile is used outside the loop";
  }

  void find_scalars() {
    BufferSet needed;
    for (size_t known = SIZE_MAX; std::exchange(known, needed.size()) != needed.size();) {
      tree_->root().for_all([&](const Task& task) {
        if (!task.is_scope && overlaps(needed, task.effects.written)) scalars_.insert(&task);
        if (task.is_scope ? has_work(task, needed) : loads_.contains(&task) || scalars_.contains(&task))
          needed.insert_all(tree_->inputs_of(task.is_scope ? task.control : task.body).state);
      });
    }
    needed_ = std::move(needed);
  }

  bool has_work(const Task& scope, const BufferSet& needed) const {
    bool found = overlaps(needed, scope.effects.written);
    scope.for_all([&](const Task& task) { found = found || loads_.contains(&task); });
    return found;
  }

  void close_needless_scopes(const Task& scope, Set<int64_t>& closed) const {
    for (const Task& task : scope.tasks) {
      if (!task.is_scope) continue;
      if (has_work(task, needed_) && !is_private(task.control)) {
        close_needless_scopes(task, closed);
      } else {
        closed.insert(task.number);
      }
    }
  }

  const Function& function_;
  const GpuCapabilities& gpu_;
  const Launch& launch_;
  int64_t depth_limit_;
  Optional<TaskTree> tree_;
  BufferSet private_;
  BufferSet needed_;  // the Locals that the producer reads
  Map<Buffer, Tile> tiles_;
  Map<const Task*, AsyncPlan> loads_;
  Set<const Task*> scalars_;
  Map<Buffer, std::string> obstacles_;
};

}  // namespace tile::detail
