// Finds the data races that a kernel's text proves. One that depends on data or on a shape is left to the interpreter.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/region.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ir/schedule.hpp"

namespace tile::detail {

/// What one iteration of an independent loop is sure to do to the memory that all iterations share. Every other loop
/// stands at its first iteration.
class IterationTrace {
 public:
  struct Write {
    const Stmt* stmt;
    Expr value;
    bool updates;  // the iteration has read the element
  };

  /// `across_blocks` leaves out tiles, of which each block has its own.
  IterationTrace(Analyzer& analyzer, Bindings counters, const Block& body, bool across_blocks)
      : analyzer_(analyzer), known_(std::move(counters)), written_(effects_of(body).written) {
    for (const Buffer& buffer : BufferSet(written_)) {
      if (across_blocks ? buffer->scope != Scope::Global : buffer->scope == Scope::Local) written_.erase(buffer);
    }
    follow(body);
  }

  /// By element, as a load of it.
  const Map<Expr, Write, ByStructure>& writes() const { return writes_; }

 private:
  Expr known(const Expr& value) { return analyzer_.simplify(substitute(value, known_)); }

  /// Undefined unless the indices are numbers. A write outside a tensor is dropped, and so races with nothing.
  Expr element(Access access) {
    if (!written_.contains(access.buffer)) return {};
    for (Expr& index : access.indices) index = known(index);
    if (!all_of(access.indices, [](const Expr& index) { return is_literal(index); })) return {};
    const bool is_first = all_of(access.indices, [](const Expr& index) { return is_literal(index, 0); });
    return is_first || analyzer_.proves(is_inside(access)) ? load(access) : Expr();
  }

  void note_reads(const Expr& value) {
    if (!value->reads_memory) return;
    for (size_t i = 0; i < (is_lazy(value->op) ? 1 : value->args.size()); ++i) note_reads(value->args[i]);
    if (const Expr read = value->op == Op::Load ? element({value->buffer, value->args}) : Expr(); read.defined())
      read_.insert(read);
  }

  void follow(const Block& block) {
    for (const Stmt& stmt : block) {
      if (may_jump_out({stmt})) return;
      if (const auto* let = stmt.as<Let>()) {
        note_reads(let->value);
        const Expr value = is_float(let->value->type) || let->value->reads_memory ? Expr() : known(let->value);
        if (value.defined() && is_literal(value)) known_[let->variable] = value;
      } else if (const auto* store = stmt.as<Store>()) {
        note_reads(store->value);
        if (const Expr place = element(store->target); place.defined())
          writes_[place] = {&stmt, store->value->reads_memory ? store->value : known(store->value),
                            read_.contains(place)};
      } else if (const auto* branch = stmt.as<Branch>()) {
        if (const Expr taken = known(branch->condition); is_literal(taken))
          follow(is_literal(taken, 1) ? branch->then : branch->otherwise);
      } else if (const auto* loop = stmt.as<For>()) {
        follow({loop->variable}, {loop->extent}, loop->body);
      } else if (const auto* parallel = stmt.as<ParallelFor>()) {
        follow(parallel->variables, parallel->extents, parallel->body);
      }
    }
  }

  void follow(const List<Variable>& counters, const Exprs& extents, const Block& body) {
    if (!all_of(extents, [&](const Expr& extent) { return analyzer_.proves(less(0, known(extent))); })) return;
    for (const Variable& counter : counters) known_[counter] = 0;
    follow(body);
  }

  Analyzer& analyzer_;
  Bindings known_;
  BufferSet written_;
  Set<Expr, ByStructure> read_;
  Map<Expr, Write, ByStructure> writes_;
};

/// Looks for a witness: two iterations that both update one element, or store different numbers to it.
///
///   parallel i < 128: total[i % 4] += X[i]     iterations 0 and 4
class RaceChecker {
 public:
  explicit RaceChecker(const Function& function) : analyzer_(analyzer_for(function)) {}

  /// `first` has the counters of the loops around the block, at their first iterations.
  void check(const Block& block, Bindings first) {
    for (const Stmt& stmt : block) {
      if (const auto* grid = stmt.as<Launch>()) {
        thread_ = grid->thread;
        threads_ = grid->threads;
        // Blocks may take turns through fences.
        if (!contains<MemoryFence>(grid->body))
          check(stmt, grid->blocks, grid->grid, grid->body, first, "blocks of the launch");
        for (const Variable& counter : grid->blocks) first[counter] = 0;
        check(grid->body, first);
      } else if (may_jump_out({stmt})) {
        return;
      } else if (const auto* parallel = stmt.as<ParallelFor>()) {
        check(stmt, parallel->variables, parallel->extents, parallel->body, first, "iterations of the loop");
      } else if (const auto* region = stmt.as<PerThread>(); region != nullptr && !contains<MemoryFence>(region->body)) {
        check(stmt, {thread_}, {threads_}, region->body, first, "threads of the loop");
      } else if (const auto* loop = stmt.as<For>(); loop != nullptr && runs(loop->extent, first)) {
        first[loop->variable] = 0;
        check(loop->body, first);
      } else if (const auto* branch = stmt.as<Branch>()) {
        const Expr taken = analyzer_.simplify(substitute(branch->condition, first));
        if (is_literal(taken)) check(is_literal(taken, 1) ? branch->then : branch->otherwise, first);
      } else if (const auto* named = stmt.as<Named>()) {
        check(named->body, first);
      }
    }
  }

 private:
  bool runs(const Expr& extent, const Bindings& values) {
    return analyzer_.proves(less(0, substitute(extent, values)));
  }

  void check(const Stmt& loop, const List<Variable>& counters, const Exprs& extents, const Block& body, Bindings values,
             const char* agents) {
    if (!loop.is<Launch>() && !all_of(extents, [&](const Expr& extent) { return runs(extent, values); })) return;
    for (const Variable& counter : counters) values[counter] = 0;
    for (size_t axis = 0; axis < counters.size(); ++axis) {
      if (!may_collide(body, counters[axis])) continue;
      Map<Expr, IterationTrace::Write, ByStructure> earlier;
      // Neighbours, and the periods that `i % n` commonly has.
      for (const int64_t iteration : {0, 1, 2, 3, 4, 8, 16, 32, 64}) {
        if (!analyzer_.proves(less(iteration, substitute(extents[axis], values)))) break;
        values[counters[axis]] = iteration;
        const IterationTrace trace(analyzer_, values, body, loop.is<Launch>());
        for (const auto& [element, write] : trace.writes()) {
          if (!earlier.insert(element, write) && collide(earlier.at(element), write)) refuse(loop, write, agents);
        }
      }
      values[counters[axis]] = 0;
    }
  }

  /// A quick test that spares most loops the search: an index that moves with the counter keeps iterations apart.
  static bool may_collide(const Block& body, const Variable& counter) {
    bool found = false;
    walk(body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      found = found || (store != nullptr && store->target.buffer->scope != Scope::Local &&
                        all_of(store->target.indices,
                               [&](const Expr& index) { return step_of(index, counter).value_or(0) == 0; }));
    });
    return found;
  }

  static bool collide(const IterationTrace::Write& a, const IterationTrace::Write& b) {
    return a.stmt == b.stmt &&
           ((a.updates && b.updates) || (is_literal(a.value) && is_literal(b.value) && !same(a.value, b.value)));
  }

  [[noreturn]] static void refuse(const Stmt& loop, const IterationTrace::Write& write, const char* agents) {
    fail(write.stmt->location(),
         "data race: the {} at {} are independent, but several store to one element of `{}`. To add up terms, {}use "
         "atomic_add; to store once, use If",
         agents, to_string(loop.location()), write.stmt->as<Store>()->target.buffer->name,
         loop.is<Launch>() ? "" : "put them in a Fragment and call reduce_sum with accumulate, or ");
  }

  Analyzer analyzer_;
  Variable thread_;
  Expr threads_;
};

/// Throws Error where independent iterations, threads or blocks are sure to overwrite each other's values. No Parallel
/// loop may be inside another, since such a one runs serially.
inline void check_races(const Function& function) { RaceChecker(function).check(function.body, {}); }

}  // namespace tile::detail
