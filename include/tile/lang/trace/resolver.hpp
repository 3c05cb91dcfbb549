// Turns the values that a kernel's body built into the expressions of one statement. A value means what memory held
// when it was built, so one that a later store could change is first named by a Let at that earlier place.
#pragma once

#include <array>

#include "tile/analysis/effects.hpp"
#include "tile/lang/trace/demand.hpp"
#include "tile/lang/trace/trace.hpp"
#include "tile/support/algorithms.hpp"
#include "tile/support/list.hpp"
#include "tile/support/map.hpp"

namespace tile::detail {

/// Removes stamps, names what would otherwise be written many times, and checks that everything is in scope.
class Trace::Resolver final : public Fields {
 public:
  Resolver(Trace& trace, SourceLocation where)
      : Resolver(trace, where, trace.frames_.back(), trace.frames_.back().slots.size() - 1) {}

  void value(const char* /*name*/, Expr& value) override {
    if (value.defined()) value = resolve_whole(value);
  }
  void access(const char* name, Access& access, Use use) override {
    trace_.depth_of(access.buffer.get(), access.buffer->name, where_);
    if (is_write(use)) trace_.check_assignable(access.buffer, where_);
    Fields::access(name, access, use);
  }

  /// Names the loads rather than the whole where it can, so that two uses of one load are seen to be equal.
  Expr without_loads(const Expr& value) {
    names_loads_ = true;
    const Expr resolved = resolve_whole(value);
    return resolved->reads_memory ? name(resolved, where_) : resolved;
  }

 private:
  static constexpr int large_size = 96;
  static constexpr int huge_size = 2048;
  static constexpr int load_depth_limit = 6;
  static constexpr int largest_constant = 4096;  // that keeps no name, and so may still be an extent
  static constexpr int most_tests_apart = 16;
  static constexpr int size_limit = 1'000'000;

  Resolver(Trace& trace, SourceLocation where, Frame& frame, size_t slot)
      : trace_(trace), where_(where), frame_(frame), slot_(slot) {}

  Expr name(const Expr& value, SourceLocation where) {
    if (value->args.empty() && !value->buffer) return value;
    const Variable variable = make_variable("t", value->type);
    frame_.slots[slot_].emplace_back(Let{variable, value}, where.file != nullptr ? where : where_);
    return variable;
  }

  /// What is known while one large expression is resolved.
  struct Sharing {
    Demand demand;
    Map<const ExprNode*, Expr> resolved{};
    Map<const Demand::Guard*, Expr> guards{};  // undefined while one is being built
    Set<Variable> guarded{};                   // names that have their value only where a guard holds
  };

  /// Tuning records are found by the traced text, so the plain rules stay in charge wherever they keep it short.
  Expr resolve_whole(const Expr& value) {
    if (value->size <= large_size || frame_.kind == FrameKind::Function) return resolve(value, true);
    Sharing sharing{Demand(value, [&](const Expr& part) {
      if (part->op != Op::Stamp) return !earlier_name(part).defined();
      const Stamp& stamp = trace_.stamps_[part->bits];
      return !stamp.bound.defined() && is_here(stamp);
    })};
    if (value->size > huge_size || sharing.demand.repeats_lazily(large_size)) sharing_ = &sharing;
    Expr result = resolve(value, true);
    sharing_ = nullptr;
    return result;
  }

  bool is_here(const Stamp& stamp) const { return stamp.frame_id == frame_.id && stamp.slot == slot_; }

  /// The name that an earlier statement gave the value, if it is in scope.
  Expr earlier_name(const Expr& value) const {
    for (const Frame& frame : trace_.frames_) {
      const auto* found = frame.named.find(value.get());
      if (found != nullptr && (&frame != &frame_ || found->slot <= slot_)) return found->name;
      if (&frame == &frame_) break;
    }
    return {};
  }

  /// `certain` is false on a side of a select, && or || that may not be taken.
  Expr resolve(const Expr& value, bool certain) {
    const Demand::Part* part = sharing_ != nullptr ? sharing_->demand.find(value) : nullptr;
    if (part == nullptr) return sharing_ != nullptr ? written_out(value, certain) : by_plain_rules(value, certain);
    if (const Expr* known = sharing_->resolved.find(value.get())) return *known;
    Expr result = sharing_->resolved[value.get()] = written_out(value, part->is_certain());
    const bool repeats = part->uses > 1;
    const bool worth_a_name = value->size > large_size || (repeats && value->op == Op::Stamp);
    if (!worth_a_name || (result->size <= largest_constant && is_constant(result))) return result;
    if (part->is_certain() || !may_fault(result)) return sharing_->resolved[value.get()] = shared(value, result, *part);

    if (!repeats) return result;
    const Expr named = name(choose(condition_of(*part->guard), result, literal(result->type, 0)), where_);
    sharing_->guarded.insert(named->variable);
    return sharing_->resolved[value.get()] = named;
  }

  /// Names a large value where it can be evaluated at once.
  Expr by_plain_rules(const Expr& value, bool certain) {
    if (const Expr* found = named_.find(value.get())) return *found;
    if (certain && value->op == Op::Select) name_what_both_sides_use(value);
    Expr result = written_out(value, certain);
    const bool large = value->size > large_size && value->op != Op::Stamp && frame_.kind != FrameKind::Function;
    if (!large || is_constant(result) || (!certain && may_fault(result))) return result;
    return named_[value.get()] = name(result, where_);
  }

  /// The parts of `value`, but for small ones, that are evaluated whenever it is, outermost first.
  static void collect_certain(const Expr& value, Map<const ExprNode*, Expr>& parts) {
    if (value->size <= largest_shared_expr || !parts.insert(value.get(), value)) return;
    for (size_t i = 0; i < (is_lazy(value->op) ? 1 : value->args.size()); ++i) collect_certain(value->args[i], parts);
  }

  void name_what_both_sides_use(const Expr& select) {
    std::array<Map<const ExprNode*, Expr>, 2> sides;
    for (size_t side = 0; side < 2; ++side) collect_certain(select->args[side + 1], sides[side]);
    for (const auto& [node, part] : sides[0]) {
      if (sides[1].contains(node)) return void(resolve(part, true));
    }
  }

  /// Names `result`, which `value` resolved to, for later statements too if it has its value wherever they stand.
  Expr shared(const Expr& value, const Expr& result, const Demand::Part& part) {
    Expr named = name(result, where_);
    bool guarded = false;
    walk(result, [&](const Expr& node) { guarded = guarded || sharing_->guarded.contains(node->variable); });
    if (guarded && !part.is_certain()) {
      sharing_->guarded.insert(named->variable);
    } else if (value->op == Op::Stamp) {
      if (Stamp& stamp = trace_.stamps_[value->bits]; is_here(stamp)) stamp.bound = named;
    } else if (!value->reads_memory) {
      frame_.named[value.get()] = {value, named, slot_};
    }
    return named;
  }

  Expr condition_of(const Demand::Guard& guard) {
    if (guard.within == nullptr) return truth(true);
    if (!sharing_->guards.insert(&guard, {})) return sharing_->guards.at(&guard);
    Expr condition;
    for (const Demand::Guard* one : guard.cases) {
      const Expr holds = condition_of(*one);
      condition = condition.defined() ? name(binary(Op::Or, condition, holds), where_) : holds;
    }
    if (guard.test.defined()) {
      const Expr outer = condition_of(*guard.within);
      Set<const void*> seen;
      const Expr test =
          waits_for_a_guard(guard.test, seen) ? evaluated_apart(outer, guard.test) : resolve(guard.test, false);
      condition = name(both(outer, guard.holds ? test : negation(test)), where_);
    }
    return sharing_->guards[&guard] = condition;
  }

  /// Whether resolving `value` would ask for a guard that is being built.
  bool waits_for_a_guard(const Expr& value, Set<const void*>& seen) const {
    const Demand::Part* part = sharing_->demand.find(value);
    if (part == nullptr || sharing_->resolved.contains(value.get()) || !seen.insert(value.get())) return false;
    return (part->uses > 1 && waits_for_a_guard(*part->guard, seen)) ||
           any_of(value->args, [&](const Expr& arg) { return waits_for_a_guard(arg, seen); });
  }
  bool waits_for_a_guard(const Demand::Guard& guard, Set<const void*>& seen) const {
    if (const Expr* known = sharing_->guards.find(&guard)) return !known->defined();
    if (guard.within == nullptr || !seen.insert(&guard)) return false;
    if (guard.test.defined()) return waits_for_a_guard(*guard.within, seen) || waits_for_a_guard(guard.test, seen);
    return any_of(guard.cases, [&](const Demand::Guard* one) { return waits_for_a_guard(*one, seen); });
  }

  /// A test that decides whether a load is needed, but may itself need that load, gets names of its own for its parts.
  /// Each such test within another doubles the text.
  Expr evaluated_apart(const Expr& outer, const Expr& test) {
    if (tests_apart_ == most_tests_apart)
      fail(where_, "too many selects here test a value that they also read lazily. Keep such values in Vars");
    if (outer->variable) trace_.declare(outer->variable.get(), trace_.frames_.size());
    Resolver apart(trace_, where_, frame_, slot_);
    apart.tests_apart_ = tests_apart_ + 1;
    return apart.resolve_whole(both(outer, test));
  }

  Expr written_out(const Expr& value, bool certain) {
    if (value->op == Op::Stamp) return resolve_stamp(value, certain);
    if (value->variable) trace_.depth_of(value->variable.get(), value->variable->name, where_);
    if (value->buffer) trace_.depth_of(value->buffer.get(), value->buffer->name, where_);
    if (value->args.empty()) return value;
    if (const Expr* found = named_.find(value.get())) return *found;
    if (Expr named = value->size > large_size ? earlier_name(value) : Expr(); named.defined()) return named;

    size_t position = 0;
    Expr result = map_args(
        value, [&](const Expr& arg) { return resolve(arg, (position++ == 0 || !is_lazy(value->op)) && certain); });
    if (result->size > size_limit)
      fail(where_, "this expression is too large when written out. Keep parts of it in Vars");
    // The test of a tensor's edges triples an index, so a load within one gets a name.
    const int depth = result->op == Op::Load ? load_depth(result) : 0;
    if (depth > load_depth_limit) {
      fail(where_, "a side of this select has loads nested over {} deep. Keep an inner one in a Var", load_depth_limit);
    }
    return depth > 1 && certain ? named_[value.get()] = name(result, where_) : result;
  }

  static int load_depth(const Expr& value) {
    int depth = 0;
    for (const Expr& arg : value->args) depth = arg->reads_memory ? std::max(depth, load_depth(arg)) : depth;
    return depth + (value->op == Op::Load ? 1 : 0);
  }

  bool is_constant(const Expr& value) const {
    const List<Constant>& constants = trace_.function_.constants;
    if (value->variable) return any_of(constants, [&](const Constant& c) { return c.variable == value->variable; });
    return !value->buffer && all_of(value->args, [&](const Expr& arg) { return is_constant(arg); });
  }

  /// Whether reading `value` here gives what reading it at `slot` would have.
  bool is_unchanged_since(size_t slot, const Expr& value) const {
    if (value->size > large_size) return false;
    BufferSet written;
    for (size_t later = slot + 1; later <= slot_; ++later) {
      const Stmt& stmt = frame_.slots[later][0];
      if (has_blocks(stmt) || stmt.is<Barrier>()) return false;
      written.insert_all(effects_of({stmt}).written);
    }
    bool unchanged = true;
    walk(value, [&](const Expr& node) { unchanged = unchanged && !(node->buffer && overlaps(written, node->buffer)); });
    return unchanged;
  }

  Expr resolve_stamp(const Expr& value, bool certain) {
    Stamp& stamp = trace_.stamps_[value->bits];
    const Expr& inner = value->args[0];
    auto* frame = find_if(trace_.frames_, [&](const Frame& open) { return open.id == stamp.frame_id; });
    if (frame == trace_.frames_.end())
      fail(where_, "this uses a value outside the loop or branch that read it. Keep it in a Var declared further out");
    if (frame->kind == FrameKind::Function) fail(where_, "this uses a value read outside a Kernel. Read it inside");
    if (stamp.bound.defined()) return stamp.bound;
    if (frame->id == frame_.id) {
      // A side of a select stays unread even if building the other side made statements.
      if (!certain && stamp.slot == slot_) return resolve(inner, false);
      // The guards of this expression know nothing of such a value's parts.
      if (!certain && stamp.slot < slot_ && is_unchanged_since(stamp.slot, inner))
        return Resolver(trace_, where_, frame_, slot_).resolve(inner, false);
      if (stamp.slot == slot_ && (!names_loads_ || inner->op != Op::Load)) return resolve(inner, true);
    }
    Resolver earlier(trace_, where_, *frame, stamp.slot);
    return stamp.bound = earlier.name(earlier.resolve_whole(inner), stamp.location);
  }

  Trace& trace_;
  SourceLocation where_;
  Frame& frame_;
  size_t slot_;
  bool names_loads_ = false;
  Sharing* sharing_ = nullptr;
  int tests_apart_ = 0;  // that this one stands within
  Map<const ExprNode*, Expr> named_;
};

inline Stmt Trace::resolve(const Stmt& stmt) {
  Resolver resolver(*this, stmt.location());
  return stmt.edited(resolver);
}

inline Expr Trace::evaluate_once(const Expr& value, SourceLocation where) {
  if (!value.defined() || !value->reads_memory) return value;
  check_usable(where);
  Expr named = Resolver(*this, where).without_loads(value);
  // The Lets that the resolver made are in scope from here on, like any other.
  walk(named, [&](const Expr& part) {
    if (part->variable) declare(part->variable.get(), frames_.size());
  });
  return named;
}

}  // namespace tile::detail
