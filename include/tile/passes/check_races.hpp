// Finds the data races that a kernel's text proves. One that depends on data is left to the interpreter.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/rename.hpp"

namespace tile::detail {

/// Looks for a store that two iterations of an independent loop make to one element, with different values:
///
///   parallel i: total[0] = total[0] + X[i]
class SharedStoreFinder {
 public:
  /// `analyzer` knows the counter's range. `across_blocks` leaves out tiles, of which each block has its own.
  SharedStoreFinder(Analyzer& analyzer, const Variable& counter, bool across_blocks)
      : analyzer_(analyzer), counter_(counter), across_blocks_(across_blocks) {
    varying_.insert(counter);
    following_.insert(counter);
  }

  /// Only among the statements that iteration 0 reaches whenever iteration 1 does.
  const Stmt* find_in(const Block& block) {
    const Analyzer::Scope scope(analyzer_);
    if (analyzer_.range(counter_).high < 1) return nullptr;
    for (const Stmt& stmt : block) {
      if (may_jump_out({stmt})) break;
      if (const auto* store = stmt.as<Store>(); store != nullptr && races(*store)) return &stmt;
      if (const auto* let = stmt.as<Let>()) {
        learn(*let);
      } else if (!runs_alike(stmt)) {
        for (const Variable& variable : bound_by(stmt)) varying_.insert(variable);
      } else {
        const Analyzer::Scope inner(analyzer_);
        enter(analyzer_, stmt, 0);
        const Block* body = nullptr;
        for_blocks(stmt, [&](const Block& first) { body = body != nullptr ? body : &first; });
        if (const Stmt* found = find_in(*body)) return found;
      }
    }
    return nullptr;
  }

 private:
  template <std::predicate<const Expr&> Test>
  static bool has_part(const Expr& value, const Test& test) {
    return test(value) || any_of(value->args, [&](const Expr& arg) { return has_part(arg, test); });
  }

  bool is_shared_by_all(const Buffer& buffer) const {
    return across_blocks_ ? buffer->scope == Scope::Global : buffer->scope != Scope::Local;
  }
  bool may_vary(const Expr& value) const {
    return has_part(value, [&](const Expr& part) {
      return varying_.contains(part->variable) || (part->buffer && !is_shared_by_all(part->buffer));
    });
  }
  bool follows_counter(const Expr& value) const {
    return has_part(value, [&](const Expr& part) { return following_.contains(part->variable); });
  }

  void learn(const Let& let) {
    if (may_vary(let.value)) varying_.insert(let.variable);
    if (follows_counter(let.value)) following_.insert(let.variable);
    if (let.value->op == Op::Load) loads_[let.variable] = let.value;
  }

  bool races(const Store& store) const {
    if (!is_shared_by_all(store.target.buffer)) return false;
    if (any_of(store.target.indices, [&](const Expr& index) { return may_vary(index); })) return false;
    const Expr old = load(store.target);
    return follows_counter(store.value) || has_part(store.value, [&](const Expr& part) {
             return same(loads_.contains(part->variable) ? loads_.at(part->variable) : part, old);
           });
  }

  /// Whether the condition is the same for all iterations, or only cuts off the last ones.
  bool admits_the_first(const Expr& condition) const {
    if (!may_vary(condition)) return true;
    if (condition->op == Op::And) return admits_the_first(condition->args[0]) && admits_the_first(condition->args[1]);
    if ((condition->op != Op::Less && condition->op != Op::LessEqual) || condition->args[0]->type != index_type)
      return false;
    const Linear slack = difference(to_linear(condition->args[1]), to_linear(condition->args[0]));
    return all_of(slack.terms, [&](const Term& term) {
      return term.atom->variable == counter_ ? term.coefficient < 0 && !across_blocks_ : !may_vary(term.atom);
    });
  }

  bool runs_alike(const Stmt& stmt) {
    const auto repeats = [&](const Expr& extent) {
      return !may_vary(extent) && !analyzer_.proves(less_equal(extent, 0));
    };
    if (const auto* branch = stmt.as<Branch>())
      return admits_the_first(branch->condition) &&
             !analyzer_.proves(negation(substitute(branch->condition, {{counter_, 1}})));
    if (const auto* loop = stmt.as<For>()) return repeats(loop->extent);
    if (const auto* loop = stmt.as<ParallelFor>()) return all_of(loop->extents, repeats);
    return stmt.is<PerThread>() || stmt.is<Named>();
  }

  Analyzer& analyzer_;
  Variable counter_;
  bool across_blocks_;
  Set<Variable> varying_;    // may differ between iterations
  Set<Variable> following_;  // are computed from the counter
  Map<Variable, Expr> loads_;
};

class RaceChecker final : public ContextRewriter {
 public:
  using ContextRewriter::ContextRewriter;

 private:
  void check(const Stmt& loop, const Block& body, const Variable& counter, const char* agents) {
    const Analyzer::Scope scope(analyzer());
    enter(analyzer(), loop, 0);
    const Stmt* store = SharedStoreFinder(analyzer(), counter, loop.is<Launch>()).find_in(body);
    if (store == nullptr) return;
    fail(store->location(),
         "data race: the {} at {} are independent, but all store to one element of `{}`. To add up terms, {}use "
         "atomic_add; to store once, use If",
         agents, to_string(loop.location()), store->as<Store>()->target.buffer->name,
         loop.is<Launch>() ? "" : "put them in a Fragment and call reduce_sum with accumulate, or ");
  }

  Block visit(const Stmt& stmt) override {
    if (const auto* loop = stmt.as<ParallelFor>()) {
      for (const Variable& counter : loop->variables) check(stmt, loop->body, counter, "iterations of the loop");
    } else if (const auto* region = stmt.as<PerThread>()) {
      check(stmt, region->body, launch().thread, "threads of the loop");
    } else {
      // Blocks may take turns through fences, and a grid that depends on the call may always have one block.
      const auto* grid = stmt.as<Launch>();
      for (size_t axis = 0; grid != nullptr && axis < grid->grid.size(); ++axis) {
        if (is_literal(analyzer().simplify(grid->grid[axis])) && !contains<MemoryFence>(grid->body))
          check(stmt, grid->body, grid->blocks[axis], "blocks of the launch");
      }
      return {descend(stmt)};
    }
    return {stmt};
  }
};

/// Throws Error where independent iterations, threads or blocks are sure to overwrite each other's values. No Parallel
/// loop may be inside another, since such a one runs serially.
inline void check_races(const Function& function) { RaceChecker(function).run(function); }

}  // namespace tile::detail
