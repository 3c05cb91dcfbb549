// A launch as a warp-specialised schedule sees it. A task is an operation that one role can run. A scope is a loop or a
// branch whose tasks may go to different roles, after a header that every role runs for itself.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/analysis/touched_boxes.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/persistent.hpp"
#include "tile/ir/rename.hpp"

namespace tile::detail {

/// An operation; or a loop, a branch or the launch itself, opened as a scope.
struct Task {
  std::string id;
  SourceLocation where;
  Block body;
  Effects effects{};  // a name for a value that only one role knows counts as a Local
  bool is_scope = false;
  Block header{};  // names, tiles, first values of Vars and early exits
  List<Task> tasks{};
  Block control{};  // what decides how often the tasks run

  template <StatementKind Kind>
  const Kind* as() const {
    return body.size() == 1 ? body[0].as<Kind>() : nullptr;
  }
  Optional<TileLoad> as_load() const { return body.size() == 1 ? TileLoad::of(body[0]) : std::nullopt; }
  const Task* find(const std::string& child) const {
    const auto* found = find_if(tasks, [&](const Task& task) { return task.id == child; });
    return found != tasks.end() ? &*found : nullptr;
  }
  /// This one first.
  void for_all(FunctionRef<void(const Task&)> visit) const {
    visit(*this);
    for (const Task& task : tasks) task.for_all(visit);
  }
  bool is_loop() const { return body.size() == 1 && KindList<For, Loop, PersistentFor>::holds(body[0]); }
  /// Whether it only computes Vars, so that any role can do that for itself.
  bool is_scalar() const {
    bool scalar = all_of(effects.written, [](const Buffer& buffer) { return buffer->scope == Scope::Local; });
    walk(body, [&](const Stmt& stmt) {
      scalar = scalar && KindList<Let, Store, Allocate, Branch, For, Loop, BreakLoop>::holds(stmt);
    });
    return scalar && !may_jump_out(body);
  }

  /// The greatest stage offset that its steps may have. Without a count of the iterations, a role keeps what it needs
  /// of the one before, and finishes that after the loop.
  int64_t most_stage() const {
    constexpr int64_t when_counted = 8;
    if (is_counted()) return when_counted;
    const bool repeats = as<For>() != nullptr || as<Loop>() != nullptr || is_whole_iteration;
    return repeats && !contains<ExitBlock>(body) && !(is_whole_iteration && may_jump_out(body)) ? 1 : 0;
  }
  /// Whether one of its tasks can act for an earlier iteration. The Vars will have moved on.
  bool may_delay(const Task& task) const {
    const auto is_local = [](const Buffer& buffer) { return buffer->scope == Scope::Local; };
    return is_counted() || (most_stage() > 0 && !task.is_scope && !any_of(task.effects.read, is_local) &&
                            !any_of(task.effects.written, is_local));
  }
  /// Whether an iteration's number alone gives its header.
  bool is_counted() const {
    const auto is_plain = [](const Stmt& stmt) {
      return stmt.is<Allocate>() || (stmt.is<Let>() && !reads_scope({stmt.as<Let>()->value}, Scope::Local));
    };
    return as<For>() != nullptr && all_of(header, is_plain) &&
           !any_of(tasks, [](const Task& task) { return task.names_a_value; });
  }

  bool names_a_value = false;       // for later tasks
  bool is_whole_iteration = false;  // a branch that is all that its loop does, so that it picks the iterations
  int64_t number = 0;               // of its statement in the launch, whichever scopes are open
};

inline bool conflict_on(const Buffer& buffer, const Effects& a, const Effects& b) {
  const auto touches = [&](const Effects& one) { return overlaps(one.read, buffer) || overlaps(one.written, buffer); };
  return (overlaps(a.written, buffer) && touches(b)) || (overlaps(b.written, buffer) && touches(a));
}

/// A buffer that one writes and the other touches, and that `matters`; the first by name, so that messages repeat.
inline Buffer conflict_between(const Effects& a, const Effects& b, FunctionRef<bool(const Buffer&)> matters) {
  Buffer first;
  for (const BufferSet* written : {&a.written, &b.written}) {
    for (const Buffer& buffer : *written) {
      if (conflict_on(buffer, a, b) && (!first || buffer->name < first->name) && matters(buffer)) first = buffer;
    }
  }
  return first;
}

class TaskTree {
 public:
  /// What a statement's values come from, through the headers' names.
  struct Inputs {
    Set<Variable> variables;
    BufferSet state;  // on the chip
  };
  using Opens = FunctionRef<bool(const Task&)>;

  /// `opens` picks the scopes among the tasks that can be one.
  TaskTree(const Function& function, const Stmt& launch, Opens opens)
      : written_(effects_of(launch.as<Launch>()->body).written),
        tiles_are_independent_(!knows_its_block(*launch.as<Launch>())),
        analyzer_(analyzer_for(function)),
        root_{"", launch.location(), {}} {
    enter(analyzer_, launch, 0);
    fixed_.insert_all(function.dynamic);
    fixed_.insert_all(launch.as<Launch>()->blocks);
    open(root_, launch.as<Launch>()->body, opens);
  }

  const Task& root() const { return root_; }
  const BufferSet& written() const { return written_; }
  /// Knows every header's names and every scope's range.
  Analyzer& analyzer() const { return analyzer_; }

  /// Whether the two conflict on `buffer`, judged by the elements that they may touch in any iteration.
  bool meet_in(const Buffer& buffer, const Block& a, const Block& b) const {
    if (buffer->may_alias || buffer->scope == Scope::Fragment || buffer->scope == Scope::Local) return true;
    Set<Variable> fixed = fixed_;
    // The tiles of a Persistent loop are independent in tensors.
    if (buffer->scope == Scope::Global) fixed.insert_all(tile_coordinates_);
    return TouchedBoxes(analyzer_, fixed, values_, a, buffer)
        .conflicts_with(TouchedBoxes(analyzer_, fixed, values_, b, buffer));
  }

  Inputs inputs_of(const Block& block) const {
    Inputs inputs;
    walk(block, [&](const Stmt& stmt) { for_own_exprs(stmt, [&](const Expr& value) { add_inputs(value, inputs); }); });
    return inputs;
  }

 private:
  void add_inputs(const Expr& value, Inputs& inputs) const {
    walk(value, [&](const Expr& node) {
      if (node->buffer && (node->buffer->scope != Scope::Global || overlaps(written_, node->buffer)))
        inputs.state.insert(node->buffer);
      if (!node->variable || !inputs.variables.insert(node->variable)) return;
      const auto* found = named_.find(node->variable);
      if (found == nullptr) return;
      inputs.variables.insert_all(found->variables);
      inputs.state.insert_all(found->state);
    });
  }

  /// Whether any role can evaluate the statement's own expressions, given its own copy of each Var, and would get the
  /// same before the `earlier` tasks.
  bool is_known(const Stmt& stmt, const List<Task>& earlier = {}) const {
    bool known = true;
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        known = known && !private_.contains(node->variable);
        const Buffer* stand_in = stand_ins_.find(node->variable);
        const Buffer& read = stand_in != nullptr ? *stand_in : node->buffer;
        if (!read) return;
        const auto writes_it = [&](const Task& task) { return task.effects.written.contains(read); };
        known = known && (read->scope == Scope::Global ? !overlaps(written_, read)
                                                       : read->scope == Scope::Local && !any_of(earlier, writes_it));
      });
    });
    return known;
  }

  bool belongs_in_header(const Stmt& stmt, const Task& scope) const {
    if (stmt.is<Allocate>()) return true;
    if (stmt.is<Let>()) return is_known(stmt, scope.tasks);
    if (!scope.tasks.empty() || !is_known(stmt)) return false;
    if (const auto* store = stmt.as<Store>()) return store->target.buffer->scope == Scope::Local;
    const auto* branch = stmt.as<Branch>();
    const auto only_jumps = [](const Block& side) {
      return side.empty() || (side.size() == 1 && KindList<BreakLoop, ExitBlock>::holds(side[0]));
    };
    return branch != nullptr && only_jumps(branch->then) && only_jumps(branch->otherwise);
  }

  void add_to_header(Task& scope, const Stmt& stmt) {
    scope.header.push_back(stmt);
    if (const auto* let = stmt.as<Let>()) {
      named_[let->variable] = inputs_of({stmt});
      analyzer_.bind_value(let->variable, let->value);
      if (const Expr value = substitute(let->value, values_); value->size <= largest_inlined_expr)
        values_[let->variable] = value;
      // Every role evaluates the header, so it must have run the tasks that name what that uses.
      const auto is_a_tasks = [&](const Variable& used) { return stand_ins_.contains(used); };
      if (any_of(named_[let->variable].variables, is_a_tasks)) scope.control.push_back(stmt);
    } else if (!stmt.is<Allocate>()) {
      scope.control.push_back(stmt);
    }
  }

  std::string unused_id(const Stmt& stmt) {
    const std::string plain = formatted("{}@{}", stmt.keyword(), stmt.location().line);
    std::string id = plain;
    for (int count = 2; !ids_.insert(id); ++count) id = formatted("{}.{}", plain, count);
    return id;
  }

  void open(Task& scope, const Block& body, Opens opens) {
    scope.is_scope = true;
    for (const Stmt& stmt : body) {
      if (stmt.is<Schedule>()) continue;
      if (belongs_in_header(stmt, scope)) {
        add_to_header(scope, stmt);
        continue;
      }
      const auto* named = stmt.as<Named>();
      Block rest = named != nullptr ? named->body : Block{stmt};
      for (; rest.size() > 1 && rest[0].is<Let>() && belongs_in_header(rest[0], scope); rest.erase(rest.begin()))
        add_to_header(scope, rest[0]);
      Task& task =
          scope.tasks.emplace_back(Task{named != nullptr ? named->id : unused_id(stmt), stmt.location(), rest});
      task.number = statements_++;
      add_task(task, named == nullptr, opens);
      statements_ = task.number;
      walk({stmt}, [&](const Stmt& /*inner*/) { ++statements_; });
    }
    if (scope.tasks.size() == 1 && scope.most_stage() > 0 && !scope.is_whole_iteration)
      scope.tasks[0].is_whole_iteration = scope.tasks[0].is_scope && scope.tasks[0].as<Branch>() != nullptr;
  }

  /// The analyzer serves all scopes, so it learns nothing about the extent, which may be zero outside this one.
  void bound(const Variable& counter, const Expr& extent) {
    analyzer_.bind_range(counter, std::max<int64_t>(analyzer_.range(extent).high, 1));
  }

  void add_task(Task& task, bool names_escape, Opens opens) {
    const Block written = std::exchange(task.body, without_schedule(task.body));
    task.effects = effects_of(task.body);
    for (const Variable& variable : inputs_of(task.body).variables) {
      if (const auto* found = named_.find(variable); found != nullptr) task.effects.read.insert_all(found->state);
    }
    if (written.size() != 1) return;
    const Stmt& stmt = written[0];
    for (const Variable& variable : names_escape && !has_blocks(stmt) ? bound_by(stmt) : List<Variable>()) {
      const Buffer stand_in = make_tile(variable->name, variable->type, Scope::Local, {});
      const bool known = stmt.is<Let>() && is_known(stmt);
      known ? stand_ins_.insert(variable, stand_in) : private_.insert(variable);
      if (known) analyzer_.bind_value(variable, stmt.as<Let>()->value);
      named_[variable].state.insert(stand_in);
      task.effects.written.insert(stand_in);
      task.names_a_value = true;
    }
    const bool repeats = KindList<For, Loop, PersistentFor>::holds(stmt);
    if (!(repeats || (stmt.is<Branch>() && stmt.as<Branch>()->otherwise.empty())) || !is_known(stmt) || !opens(task))
      return;
    task.control.push_back(map_blocks(stmt, [](const Block&) { return Block(); }));
    if (const auto* loop = stmt.as<For>()) bound(loop->variable, loop->extent);
    if (const auto* tiles = stmt.as<PersistentFor>())
      bound(tiles->row, tiles->rows), bound(tiles->column, tiles->columns);
    if (const auto* tiles = stmt.as<PersistentFor>(); tiles != nullptr && tiles_are_independent_)
      tile_coordinates_.insert_all(List{tiles->row, tiles->column});
    bool first = true;
    for_blocks(stmt, [&](const Block& inner) {
      if (std::exchange(first, false)) open(task, inner, opens);
    });
  }

  BufferSet written_;
  bool tiles_are_independent_;
  mutable Analyzer analyzer_;  // a query learns facts, and forgets them again
  Task root_;
  Map<Variable, Inputs> named_;
  Bindings values_;  // of the headers' names
  Set<Variable> fixed_;
  Set<Variable> tile_coordinates_;
  Set<Variable> private_;            // named by a task from what only its role has
  Map<Variable, Buffer> stand_ins_;  // named by a task from Vars
  int64_t statements_ = 0;
  Set<std::string> ids_;
};

}  // namespace tile::detail
