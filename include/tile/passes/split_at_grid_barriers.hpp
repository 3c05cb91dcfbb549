// Kernel fission at sync_grid(), for a target whose blocks cannot wait for each other.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/ir/rename.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// One launch with sync_grid() as several without, for where blocks cannot wait for each other.
class LaunchSplitter {
 public:
  LaunchSplitter(const Stmt& launch, const char* because)
      : original_(launch), because_(because), written_(effects_of({launch}).written) {}

  Block result() {
    add(original_.as<Launch>()->body);
    finish_launch();
    return launches_;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    fail(barrier_, "{}, sync_grid() ends one launch and starts another, so {}", because_, problem);
  }

  void add(const Block& block) {
    constexpr int64_t iteration_limit = 64;
    for (const Stmt& stmt : block) {
      if (!contains<GridBarrier>({stmt})) {
        current_.push_back(stmt);
        continue;
      }
      if (stmt.is<GridBarrier>()) {
        finish_launch();
        barrier_ = stmt.location();
        if (contains<ExitBlock>(launches_)) refuse("no block may Return() before it. Put the rest under an If");
        continue;
      }
      const auto* loop = stmt.as<For>();
      const Expr iterations = loop != nullptr ? Analyzer().simplify(loop->extent) : Expr();
      if (loop == nullptr || !is_literal(iterations) || integer_of(iterations) > iteration_limit ||
          may_jump_out(loop->body)) {
        barrier_ = stmt.location();
        refuse(formatted(
            "only loops of at most {} constant iterations may stand around it. Call the kernel repeatedly instead",
            iteration_limit));
      }
      for (int64_t iteration = 0; iteration < integer_of(iterations); ++iteration)
        add(with_new_names(loop->body, {{loop->variable, iteration}}));
    }
  }

  /// Declarations, and values that can be computed again, go on into the next launch.
  void finish_launch() {
    expect_nothing_carried();
    Launch launch = *original_.as<Launch>();
    launch.body = repeated_;
    append(launch.body, current_);
    launches_.emplace_back(std::move(launch), original_.location());
    for (const Stmt& stmt : std::exchange(current_, {})) {
      bool stable = stmt.is<Allocate>() || stmt.is<Let>();
      for_own_accesses(stmt, [&](const Access& access, Use) { stable = stable && !overlaps(written_, access.buffer); });
      if (stable && !lost_variable_in(stmt)) {
        repeated_.push_back(stmt);
      } else if (!has_blocks(stmt)) {
        for (const Variable& variable : bound_by(stmt)) lost_.insert(variable);
      }
    }
  }

  bool lost_variable_in(const Stmt& stmt) const {
    bool found = false;
    walk({stmt}, [&](const Stmt& inner) {
      for_own_exprs(inner, [&](const Expr& value) {
        walk(value, [&](const Expr& node) { found = found || lost_.contains(node->variable); });
      });
    });
    return found;
  }

  void expect_nothing_carried() const {
    for (const Stmt& declared : repeated_) {
      const auto* tile = declared.as<Allocate>();
      if (tile == nullptr || !effects_of(launches_).written.contains(tile->buffer) ||
          !effects_of(current_).read.contains(tile->buffer))
        continue;
      if (!starts_by_overwriting(current_, tile->buffer))
        refuse(formatted("`{}` cannot keep its contents across it. Keep them in a Workspace", tile->buffer->name));
    }
    for (const Stmt& stmt : current_) {
      if (lost_variable_in(stmt))
        refuse(formatted("{} cannot use a value that was read before it. Read it again", to_string(stmt.location())));
    }
  }

  const Stmt& original_;
  const char* because_;
  BufferSet written_;
  SourceLocation barrier_;
  Block launches_;
  Block repeated_;
  Block current_;
  Set<Variable> lost_;
};

/// Ends a launch at each grid barrier, after unrolling the loops around it. `because` starts the message for a kernel
/// that cannot be split.
///
///   launch: first;  sync_grid();  second     becomes     launch: first     launch: second
struct SplitAtGridBarriers {
  static constexpr Contract contract{.name = "split_at_grid_barriers", .needs = Form::Specialized};

  static Function run(Function function, const char* because) {
    Block launches;
    for (const Stmt& launch : function.body)
      append(launches, contains<GridBarrier>({launch}) ? LaunchSplitter(launch, because).result() : Block{launch});
    function.body = std::move(launches);
    return function;
  }
};

}  // namespace tile::detail
