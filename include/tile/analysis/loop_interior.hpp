// What can be taken out of an innermost loop: values that do not change, and the tests of its edges.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/gap.hpp"

namespace tile::detail {

/// A condition without the loop's variables, under which `condition` holds in every iteration.
inline Expr holds_throughout(const Expr& condition, const ParallelFor& loop) {
  const auto varies = [&](const Expr& value) {
    return any_of(loop.variables, [&](const Variable& one) { return uses(value, one); });
  };
  const Exprs& args = condition->args;
  if (!varies(condition)) return may_fault(condition) ? truth(false) : condition;
  if (condition->op == Op::And || condition->op == Op::Or)
    return binary(condition->op, holds_throughout(args[0], loop), holds_throughout(args[1], loop));
  if ((condition->op != Op::Less && condition->op != Op::LessEqual) || args[0]->type != index_type) return truth(false);
  const Linear excess = difference(to_linear(args[0]), to_linear(args[1]));
  for (const Term& term : excess.terms) {
    if (may_fault(term.atom) || (varies(term.atom) && !term.atom->variable)) return truth(false);
  }
  Bindings worst;
  for (size_t axis = 0; axis < loop.variables.size(); ++axis)
    worst[loop.variables[axis]] = excess.coefficient_of(loop.variables[axis]) > 0 ? loop.extents[axis] - 1 : 0;
  return substitute(condition, worst);
}

using Replacements = Map<Expr, Expr, ByStructure>;

/// Outer parts are replaced first.
inline Block with_replaced(const Block& body, const Replacements& replacements) {
  const auto replace = [&](const auto& self, const Expr& value) -> Expr {
    const Expr* found = replacements.find(value);
    return found != nullptr ? *found : map_args(value, [&](const Expr& arg) { return self(self, arg); });
  };
  return replacements.empty() ? body : map_exprs(body, [&](const Expr& value) { return replace(replace, value); });
}

/// The body of a loop over `counter` that runs at least once.
class InnerLoop {
 public:
  InnerLoop(Variable counter, const Block& body)
      : counter_(std::move(counter)), varying_(variables_bound_in(body)), written_(effects_of(body).written) {
    constexpr int largest_inlined = 48;
    varying_.insert(counter_);
    walk(body, [&](const Stmt& stmt) {
      if (const auto* tile = stmt.as<Allocate>()) written_.insert(tile->buffer);
    });
    Bindings inlined;
    for (const Stmt& original : body) {
      const Stmt stmt = substitute(Block{original}, inlined)[0];
      const auto* let = stmt.as<Let>();
      if (let != nullptr && is_invariant(let->value)) {
        inlined[let->variable] = add_let(before_, let->variable->name, let->value);
      } else if (let != nullptr && !is_float(let->value->type) && !may_fault(let->value) &&
                 let->value->size <= largest_inlined) {
        inlined[let->variable] = let->value;  // a name would hide that an index is linear
      } else {
        body_.push_back(stmt);
      }
    }
    Replacements hoisted;
    for (const Stmt& stmt : body_) for_own_exprs(stmt, [&](const Expr& value) { hoist_from(value, hoisted); });
    body_ = with_replaced(body_, hoisted);
  }

  const Block& before() const { return before_; }
  const Block& body() const { return body_; }

  bool is_invariant(const Expr& value) const {
    return !uses_any(value, varying_) && !(value->reads_memory && overlaps(written_, buffers_read_by(value)));
  }

  /// The groups of iterations from `begin` up to `end` pass every test that `body` has lost.
  struct Interior {
    Block body;
    Expr begin = 0;
    Expr end;
    Expr exists = truth(true);  // and this holds
  };

  /// The interior of `groups` groups of `lanes` iterations: where no guard fails that is linear in the counter.
  Interior interior(const Analyzer& analyzer, const Expr& groups, int64_t lanes) const {
    Interior inside{{}, 0, groups};
    Replacements passed;
    // Of the tests `step * counter + terms + constant >= 0` that differ only in their constant, the least decides.
    Map<Expr, Bound, ByStructure> bounds;
    for (const Expr& test : guards()) {
      if (may_fault(test)) continue;
      const bool invariant = is_invariant(test);
      const Optional<Gap> gap = gap_of(analyzer, test, [&](const Expr& part) { return is_invariant(part); });
      const int64_t step = gap && gap->varying.terms.size() == 1 ? gap->varying.coefficient_of(counter_) : 0;
      if (!invariant && step == 0) continue;
      passed[test] = truth(true);
      const Expr slack = gap ? gap->uniform - (test->op == Op::Less ? 1 : 0) : test;
      const int64_t constant = gap ? to_linear(slack).constant : 0;
      const Expr terms = gap ? to_expr(offset_by(to_linear(slack), -constant).add(counter_, step)) : test;
      const Bound* known = bounds.find(terms);
      if (known == nullptr || constant < known->constant) bounds[terms] = {test, slack, step, constant};
    }
    for (const auto& [terms, bound] : bounds) {
      const int64_t step = bound.step;
      if (step == 0) inside.exists = both(inside.exists, bound.test);
      if (step > 0) inside.begin = maximum(inside.begin, Expr(0) - floor_div(bound.slack, step * lanes));
      if (step < 0) inside.end = minimum(inside.end, floor_div(floor_div(bound.slack, -step) + 1, lanes));
    }
    inside.body = with_replaced(body_, passed);
    return inside;
  }

 private:
  /// `test` is step * counter + slack >= 0, and `constant` is the slack's.
  struct Bound {
    Expr test;
    Expr slack;
    int64_t step = 0;
    int64_t constant = 0;
  };

  /// Only from where it is sure to be evaluated. The C compiler cannot move loads, since vector stores may alias.
  void hoist_from(const Expr& value, Replacements& hoisted) {
    if (is_invariant(value)) {
      if (!value->reads_memory && (value->args.empty() || !is_float(value->type))) return;
      if (hoisted.contains(value)) return;
      const Variable named = make_variable(value->buffer ? value->buffer->name : "fixed", value->type);
      before_.emplace_back(Let{named, value});
      hoisted[value] = named;
      return;
    }
    for (size_t i = 0; i < (is_lazy(value->op) ? 1 : value->args.size()); ++i) hoist_from(value->args[i], hoisted);
  }

  /// The comparisons of indices that stand before a tensor's element, a mask's constant, or a branch with no other
  /// side.
  Set<Expr, ByStructure> guards() const {
    Set<Expr, ByStructure> found;
    const auto collect = [&](const auto& self, const Expr& test) -> void {
      if (test->op == Op::And) return self(self, test->args[0]), self(self, test->args[1]);
      const bool orders = (test->op == Op::Less || test->op == Op::LessEqual) && test->args[0]->type == index_type;
      if (orders) found.insert(test);
    };
    walk(body_, [&](const Stmt& stmt) {
      if (const auto* branch = stmt.as<Branch>(); branch != nullptr && branch->otherwise.empty())
        collect(collect, branch->condition);
      for_own_exprs(stmt, [&](const Expr& value) {
        walk(value, [&](const Expr& node) {
          if (node->op != Op::Select) return;
          const BufferSet read = buffers_read_by(node->args[1]);
          const bool masks = is_float(node->type) && !read.empty() && is_literal(node->args[2]);
          if (masks || any_of(read, [](const Buffer& buffer) { return buffer->scope == Scope::Global; }))
            collect(collect, node->args[0]);
        });
      });
    });
    return found;
  }

  Variable counter_;
  Set<Variable> varying_;
  BufferSet written_;
  Block before_;
  Block body_;
};

}  // namespace tile::detail
