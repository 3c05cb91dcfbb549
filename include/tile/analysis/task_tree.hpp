// A launch as a warp-specialised schedule sees it. A task is an operation that one role can run. A scope is a loop or a
// branch whose tasks may go to different roles, after a header that every role runs for itself.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/analysis/tile_load.hpp"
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
  /// Whether its tasks can act for different iterations, since an iteration's number alone gives its header.
  bool allows_stages() const {
    const auto is_plain = [](const Stmt& stmt) {
      return stmt.is<Allocate>() || (stmt.is<Let>() && !reads_scope({stmt.as<Let>()->value}, Scope::Local));
    };
    return as<For>() != nullptr && all_of(header, is_plain) &&
           !any_of(tasks, [](const Task& task) { return task.names_a_value; });
  }

  bool names_a_value = false;  // for later tasks
};

inline bool conflict_on(const Buffer& buffer, const Effects& a, const Effects& b) {
  const auto touches = [&](const Effects& one) { return overlaps(one.read, buffer) || overlaps(one.written, buffer); };
  return (overlaps(a.written, buffer) && touches(b)) || (overlaps(b.written, buffer) && touches(a));
}

/// A buffer that one writes and the other touches, unless `exempt`; the first by name, so that messages repeat.
inline Buffer conflict_between(const Effects& a, const Effects& b, const BufferSet& exempt = {}) {
  Buffer first;
  for (const BufferSet* written : {&a.written, &b.written}) {
    for (const Buffer& buffer : *written) {
      if (!exempt.contains(buffer) && conflict_on(buffer, a, b) && (!first || buffer->name < first->name))
        first = buffer;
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
        analyzer_(analyzer_for(function)),
        root_{"", launch.location(), {}} {
    enter(analyzer_, launch, 0);
    open(root_, launch.as<Launch>()->body, opens);
  }

  const Task& root() const { return root_; }
  const BufferSet& written() const { return written_; }
  /// Knows every header's names and every scope's range.
  Analyzer& analyzer() { return analyzer_; }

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
        if (!node->buffer) return;
        const auto writes_it = [&](const Task& task) { return task.effects.written.contains(node->buffer); };
        known = known && (node->buffer->scope == Scope::Global
                              ? !overlaps(written_, node->buffer)
                              : node->buffer->scope == Scope::Local && !any_of(earlier, writes_it));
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
      add_task(scope.tasks.emplace_back(Task{named != nullptr ? named->id : unused_id(stmt), stmt.location(), rest}),
               named == nullptr, opens);
    }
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
      private_.insert(variable);
      named_[variable].state.insert(stand_in);
      task.effects.written.insert(stand_in);
      task.names_a_value = true;
    }
    const bool repeats = KindList<For, Loop, PersistentFor>::holds(stmt);
    if (!(repeats || (stmt.is<Branch>() && stmt.as<Branch>()->otherwise.empty())) || !is_known(stmt) || !opens(task))
      return;
    task.control.push_back(map_blocks(stmt, [](const Block&) { return Block(); }));
    if (repeats) enter(analyzer_, stmt, 0);
    bool first = true;
    for_blocks(stmt, [&](const Block& inner) {
      if (std::exchange(first, false)) open(task, inner, opens);
    });
  }

  BufferSet written_;
  Analyzer analyzer_;
  Task root_;
  Map<Variable, Inputs> named_;
  Set<Variable> private_;
  Set<std::string> ids_;
};

}  // namespace tile::detail
