// Rewriting statements while an Analyzer knows what holds at each of them.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/ir/schedule.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// What holds throughout a call: requirements, the variant's assumptions, and that extents are in range.
inline Analyzer analyzer_for(const Function& function) {
  Analyzer analyzer;
  for (const Variable& variable : function.dynamic) analyzer.bind_range(variable, dynamic_limit + 1);
  for (const Expr& assumption : function.assumptions) analyzer.assume(assumption);
  for (const Requirement& requirement : function.requirements) analyzer.assume(requirement.condition);
  return analyzer;
}

/// Learns what holds inside the `position`-th block of `stmt`.
inline void enter(Analyzer& analyzer, const Stmt& stmt, int position) {
  if (const auto* loop = stmt.as<For>()) analyzer.bind_range(loop->variable, loop->extent);
  if (const auto* branch = stmt.as<Branch>()) analyzer.assume(branch->condition, position == 0);
  if (const auto* loop = stmt.as<ParallelFor>()) {
    for (size_t i = 0; i < loop->variables.size(); ++i) analyzer.bind_range(loop->variables[i], loop->extents[i]);
  }
  if (const auto* loop = stmt.as<PersistentFor>()) {
    analyzer.bind_range(loop->row, loop->rows);
    analyzer.bind_range(loop->column, loop->columns);
  }
  if (const auto* role = stmt.as<Role>()) analyzer.bind_range(role->thread, role->threads);
  if (const auto* launch = stmt.as<Launch>()) {
    if (launch->rank) analyzer.bind_range(launch->rank, launch->cluster_size);
    if (launch->clusters) {
      analyzer.bind_range(launch->clusters, Expr(int64_t{INT32_MAX}));
      analyzer.bind_range(launch->clusters, launch->grid[0] + 1);
      analyzer.assume(less_equal(1, launch->clusters));
    }
    for (size_t i = 0; i < launch->blocks.size(); ++i) {
      // The runtime refuses a larger grid.
      analyzer.bind_range(launch->blocks[i], Expr(int64_t{INT32_MAX}));
      analyzer.bind_range(launch->blocks[i], launch->grid[i]);
    }
    analyzer.bind_range(launch->thread, launch->threads);
  }
}

/// A pass that needs to know what holds. `visit` returns what replaces a statement, and calls `descend` to go inside.
class ContextRewriter {
 public:
  explicit ContextRewriter(const Function& function) : analyzer_(analyzer_for(function)) {}
  virtual ~ContextRewriter() = default;

  Function run(Function function) {
    function.body = visit_block(function.body);
    return function;
  }

 protected:
  virtual Block visit(const Stmt& stmt) = 0;

  Block visit_block(const Block& block) {
    const Analyzer::Scope scope(analyzer_);
    Block result;
    for (const Stmt& stmt : block) {
      const Block replacement = located(visit(stmt), stmt.location());
      for (const Stmt& made : replacement) {
        if (const auto* let = made.as<Let>()) analyzer_.bind_value(let->variable, let->value);
        result.push_back(made);
      }
    }
    return result;
  }

  Stmt descend(const Stmt& stmt) {
    if (stmt.is<Launch>()) launch_ = stmt.as<Launch>();
    int position = 0;
    return map_blocks(stmt, [&](const Block& block) {
      const Analyzer::Scope scope(analyzer_);
      enter(analyzer_, stmt, position++);
      return visit_block(block);
    });
  }

  Analyzer& analyzer() { return analyzer_; }
  /// The launch that is being visited.
  const Launch& launch() const { return *launch_; }

 private:
  Analyzer analyzer_;
  const Launch* launch_ = nullptr;
};

}  // namespace tile::detail
