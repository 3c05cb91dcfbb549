// When each part of an expression is evaluated, and how often it is used.
//
// An expression is a graph, whose text doubles with each step that uses a value twice, unless that value is named. But
// a side of a select, && or || is evaluated only when it is taken, so a load there may be named only under a guard:
//
//   select(c, f(A[i], A[i]), 0)     becomes     t = select(c, A[i], 0); select(c, f(t, t), 0)
#pragma once

#include <memory>
#include "tile/ir/visit.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

class Demand {
 public:
  /// A condition: `within` holds, and then `test` has the value `holds`. With no test, any of `cases` holds.
  struct Guard {
    const Guard* within = nullptr;  // none for the guard that always holds
    Expr test{};
    bool holds = true;
    List<const Guard*> cases{};
    int depth = 0;
  };

  struct Part {
    int64_t uses = 0;
    const Guard* guard = nullptr;
    List<const Guard*> asked{};  // by each use

    bool is_certain() const { return guard->within == nullptr; }
  };

  /// `enters` says whether the parts of a part belong to the expression.
  Demand(const Expr& root, FunctionRef<bool(const Expr&)> enters) {
    collect(root, enters);
    parts_[root.get()].asked = {keep({})};
    for (const Expr& value : reversed(order_)) {
      Part& part = parts_[value.get()];
      part.uses = std::ssize(part.asked);
      part.guard = either(part.asked);
      for (size_t i = 0; entered_.contains(value.get()) && i < value->args.size(); ++i) {
        Part* operand = parts_.find(value->args[i].get());
        if (operand == nullptr) continue;
        const bool lazy = i > 0 && is_lazy(value->op);
        operand->asked.push_back(lazy ? when(part.guard, value->args[0], i == 1 && value->op != Op::Or) : part.guard);
      }
    }
  }

  /// Null for a small part that reads no memory, since equal ones may or may not be one node.
  const Part* find(const Expr& value) const { return parts_.find(value.get()); }

  /// Whether a part of over `size` nodes is used twice, and may not be evaluated at all.
  bool repeats_lazily(int size) const {
    return any_of(order_, [&](const Expr& value) {
      const Part& part = parts_.at(value.get());
      return value->size > size && part.uses > 1 && !part.is_certain();
    });
  }

 private:
  /// Operands come before their users.
  void collect(const Expr& value, FunctionRef<bool(const Expr&)> enters) {
    if ((value->size <= largest_shared_expr && !value->reads_memory) || !parts_.insert(value.get(), {})) return;
    if (enters(value)) {
      entered_.insert(value.get());
      for (const Expr& arg : value->args) collect(arg, enters);
    }
    order_.push_back(value);
  }

  const Guard* keep(Guard guard) {
    guard.depth = guard.within != nullptr ? guard.within->depth + 1 : 0;
    return guards_.emplace_back(std::make_shared<const Guard>(std::move(guard))).get();
  }

  struct Narrowing {
    const Guard* within;
    Expr test;
    bool holds;

    static size_t hash(const Narrowing& key) { return hash_combine(key.test->identity, KeyTraits::hash(key.within)); }
    static bool equal(const Narrowing& a, const Narrowing& b) {
      const bool small = a.test->size <= largest_shared_expr;
      return a.within == b.within && a.holds == b.holds &&
             (small ? same(a.test, b.test) : a.test.get() == b.test.get());
    }
  };

  /// Compound tests are taken apart, so that in `select(a && x > 0, x, 0)` the second `x` is seen to follow the first.
  const Guard* when(const Guard* within, const Expr& test, bool holds) {
    if (const auto* known = narrowed_.find({within, test, holds})) return *known;
    const Op op = entered_.contains(test.get()) || find(test) == nullptr ? test->op : Op::Variable;
    const Guard* result = nullptr;
    if (op == Op::Stamp || op == Op::Not) {
      result = when(within, test->args[0], holds == (op == Op::Stamp));
    } else if (op == Op::And || op == Op::Or) {
      const bool goes_on = op == Op::And;
      result = when(when(within, test->args[0], goes_on), test->args[1], holds);
      if (holds != goes_on) result = either({when(within, test->args[0], holds), result});
    } else {
      result = keep({within, test, holds});
    }
    return narrowed_[{within, test, holds}] = result;
  }

  /// The guard that holds when any of them does, without the cases that others imply.
  const Guard* either(const List<const Guard*>& guards) {
    if (all_of(guards, [&](const Guard* guard) { return guard == guards[0]; })) return guards[0];
    Set<const Guard*> all;
    const auto add = [&](const auto& self, const Guard* guard) -> void {
      if (!all.insert(guard)) return;
      for (const Guard* one : guard->cases) self(self, one);
      const auto* opposite =
          guard->test.defined() ? narrowed_.find({guard->within, guard->test, !guard->holds}) : nullptr;
      if (opposite != nullptr && all.contains(*opposite)) self(self, guard->within);
    };
    for (const Guard* guard : guards) add(add, guard);

    Guard joined;
    for (const Guard* guard : all) {
      bool implied = !guard->cases.empty();
      for (const Guard* outer = guard->within; outer != nullptr && !implied; outer = outer->within)
        implied = all.contains(outer);
      if (implied) continue;
      joined.within = joined.cases.empty() ? guard : common_ancestor(joined.within, guard);
      joined.cases.push_back(guard);
    }
    return joined.cases.size() == 1 ? joined.cases[0] : keep(std::move(joined));
  }

  static const Guard* common_ancestor(const Guard* a, const Guard* b) {
    while (a != b) a->depth > b->depth ? a = a->within : b = b->within;
    return a;
  }

  Map<const ExprNode*, Part> parts_;
  Set<const ExprNode*> entered_;
  Exprs order_;
  List<std::shared_ptr<const Guard>> guards_;
  Map<Narrowing, const Guard*, Narrowing> narrowed_;
};

}  // namespace tile::detail
