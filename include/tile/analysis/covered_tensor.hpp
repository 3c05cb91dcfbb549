// Whether a kernel surely writes every element of a tensor and reads none, so that nobody need zero it first.
//
// It looks for one write that no condition governs, and whose index on each axis counts through the whole extent:
//
//   for b < ceildiv(M, BM):  for i < BM, j < N:  Y(b * BM + i, j) = ...
//
// Writes beyond the tensor are dropped, so an index may overshoot. Any other spelling gives false, which is safe.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/ir/region.hpp"

namespace tile::detail {

class TensorCover {
 public:
  TensorCover(const Function& function, Buffer tensor) : function_(function), tensor_(std::move(tensor)) {}

  bool is_certain() {
    const Effects effects = effects_of(function_.body);
    const auto may_be_it = [&](const Buffer& read) { return read == tensor_ || read->addressed; };
    return !tensor_->may_alias && !any_of(effects.read, may_be_it) && is_covered_in(function_.body);
  }

 private:
  struct Counter {
    Variable variable;
    Expr extent;
    bool is_spent = false;  // on an index
  };

  bool is_covered_in(const Block& block) {
    return !may_jump_out(block) && any_of(block, [&](const Stmt& stmt) { return is_covered_by(stmt); });
  }

  bool is_covered_by(const Stmt& stmt) {
    if (const auto* let = stmt.as<Let>()) {
      named_[let->variable] = substitute(let->value, named_);
      return false;
    }
    if (const auto* launch = stmt.as<Launch>()) return is_covered_in(launch->body, launch->blocks, launch->grid);
    if (const auto* loop = stmt.as<ParallelFor>()) return is_covered_in(loop->body, loop->variables, loop->extents);
    if (const auto* loop = stmt.as<For>()) return is_covered_in(loop->body, {loop->variable}, {loop->extent});
    if (const auto* loop = stmt.as<PersistentFor>())
      return is_covered_in(loop->body, {loop->row, loop->column}, {loop->rows, loop->columns});
    if (const auto* store = stmt.as<Store>()) return is_covered_by(store->target);

    struct Targets final : Fields {
      void region(const char* /*name*/, Region& region, Use use) override {
        if (use == Use::Write) all.push_back(region);
      }
      List<Region> all;
    } targets;
    stmt.inspect(targets);
    return any_of(targets.all, [&](const Region& target) {
      const ParallelFor elements = make_parallel(shape_of(target), [&](const Exprs& at) -> Block {
        return {Store{element_of(target, at), 0}};
      });
      return is_covered_by(Stmt(elements));
    });
  }

  bool is_covered_in(const Block& body, const List<Variable>& variables, const Exprs& extents) {
    const List<Counter> outside = counters_;
    for (size_t i = 0; i < variables.size(); ++i) counters_.push_back({variables[i], substitute(extents[i], named_)});
    const bool covered = is_covered_in(body);
    counters_ = outside;
    return covered;
  }

  bool is_covered_by(const Access& element) const {
    if (element.buffer != tensor_) return false;
    List<Counter> counters = counters_;
    for (size_t axis = 0; axis < element.indices.size(); ++axis) {
      if (!counts_through(substitute(element.indices[axis], named_), tensor_->shape[axis], counters)) return false;
    }
    // A loop that gives no index must still run.
    return all_of(counters, [&](const Counter& counter) {
      return counter.is_spent || is_at_least(counter.extent, 1) ||
             (function_.sm_count && counter.extent->variable == function_.sm_count);
    });
  }

  /// Whether `index` takes each value below `extent`, by counters that no other index has.
  bool counts_through(const Expr& index, const Expr& extent, List<Counter>& counters) const {
    if (is_literal(index, 0)) return is_literal(extent, 1);
    if (index->op == Op::Variable) {
      Counter* counter = find_if(counters, [&](const Counter& one) { return one.variable == index->variable; });
      return counter != counters.end() && !std::exchange(counter->is_spent, true) &&
             is_at_least(counter->extent, extent);
    }
    if (index->op != Op::Add) return false;
    const size_t high = index->args[0]->op == Op::Mul ? 0 : 1;
    const Expr& tiles = index->args[high];
    if (tiles->op != Op::Mul) return false;
    const size_t size = is_tile_size(tiles->args[1]) ? 1 : 0;
    const Expr& step = tiles->args[size];
    if (!is_tile_size(step)) return false;
    const bool is_known = is_literal(extent) && is_literal(step);
    const Expr count = is_known ? Expr(ceil_div(integer_of(extent), integer_of(step))) : ceil_div(extent, step);
    return counts_through(index->args[1 - high], step, counters) &&
           counts_through(tiles->args[1 - size], count, counters);
  }

  /// A positive number, or arithmetic on constants, which as a loop's extent is one.
  bool is_tile_size(const Expr& value) const {
    if (is_literal(value)) return is_at_least(value, 1);
    bool is_constant = !value->reads_memory;
    walk(value, [&](const Expr& part) {
      const auto is_it = [&](const Constant& constant) { return constant.variable == part->variable; };
      if (part->variable && !any_of(function_.constants, is_it)) is_constant = false;
    });
    return is_constant;
  }

  static bool is_at_least(const Expr& value, const Expr& least) {
    if (value->op == Op::Max && any_of(value->args, [&](const Expr& one) { return is_at_least(one, least); }))
      return true;
    return is_literal(value) && is_literal(least) ? integer_of(value) >= integer_of(least) : same(value, least);
  }

  const Function& function_;
  Buffer tensor_;
  Bindings named_;
  List<Counter> counters_;
};

inline bool writes_every_element(const Function& function, const Buffer& tensor) {
  return TensorCover(function, tensor).is_certain();
}

}  // namespace tile::detail
