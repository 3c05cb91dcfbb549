// From the values that a kernel's body built to the expressions of one statement.
#pragma once

#include <array>

#include "tile/lang/trace.hpp"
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
    if (value.defined()) value = resolve(value, true);
  }
  void access(const char* name, Access& access, Use use) override {
    trace_.depth_of(access.buffer.get(), access.buffer->name, where_);
    if (is_write(use)) trace_.check_assignable(access.buffer, where_);
    Fields::access(name, access, use);
  }

  /// Names the loads rather than the whole where it can, so that two uses of one load are seen to be equal.
  Expr without_loads(const Expr& value) {
    names_loads_ = true;
    const Expr resolved = resolve(value, true);
    return resolved->reads_memory ? name(resolved, where_) : resolved;
  }

 private:
  using Nodes = Map<const ExprNode*, Expr>;
  static constexpr int small_size = largest_shared_expr;
  static constexpr int large_size = 96;
  static constexpr int load_depth_limit = 6;
  static constexpr int64_t step_limit = 1'000'000;

  Resolver(Trace& trace, SourceLocation where, Frame& frame, size_t slot)
      : trace_(trace), where_(where), frame_(frame), slot_(slot) {}

  Expr name(const Expr& value, SourceLocation where) {
    if (value->args.empty() && !value->buffer) return value;
    const Variable variable = make_variable("t", value->type);
    frame_.slots[slot_].emplace_back(Let{variable, value}, where.file != nullptr ? where : where_);
    return variable;
  }

  /// `certain` is false on a side of a select, && or || that may not be taken.
  Expr resolve(const Expr& value, bool certain) {
    if (++steps_ > step_limit) fail(where_, "this expression is too large when written out. Keep parts of it in Vars");
    if (value->op == Op::Stamp) return resolve_stamp(value, certain);
    if (value->variable) trace_.depth_of(value->variable.get(), value->variable->name, where_);
    if (value->buffer) trace_.depth_of(value->buffer.get(), value->buffer->name, where_);
    if (value->args.empty()) return value;
    if (const auto* found = named_.find(value.get()); found != nullptr) return *found;

    const bool large = value->size > large_size && frame_.kind != FrameKind::Function;
    if (certain && value->op == Op::Select) name_what_both_sides_use(value);
    size_t position = 0;
    Expr result = map_args(
        value, [&](const Expr& arg) { return resolve(arg, (position++ == 0 || !is_lazy(value->op)) && certain); });
    // A large value that is used twice at every step would double the text each time. A guard triples an index.
    const bool repeats = (large && !is_constant(result)) || (result->op == Op::Load && load_depth(result) > 1);
    if (result->op == Op::Load && load_depth(result) > load_depth_limit) {
      fail(where_, "a side of this select has loads nested over {} deep. Keep an inner one in a Var", load_depth_limit);
    }
    if (!repeats || (!certain && may_fault(result))) return result;
    return named_[value.get()] = name(result, where_);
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

  /// The parts of `value`, but for small ones, that are evaluated whenever it is, outermost first.
  static void collect_certain(const Expr& value, Nodes& seen, Exprs& parts) {
    if (value->size <= small_size || !seen.insert(value.get(), value)) return;
    parts.push_back(value);
    for (size_t i = 0; i < (is_lazy(value->op) ? 1 : value->args.size()); ++i)
      collect_certain(value->args[i], seen, parts);
  }

  void name_what_both_sides_use(const Expr& select) {
    std::array<Nodes, 2> seen;
    std::array<Exprs, 2> parts;
    for (size_t side = 0; side < 2; ++side) collect_certain(select->args[side + 1], seen[side], parts[side]);
    auto* shared = find_if(parts[0], [&](const Expr& part) { return seen[1].contains(part.get()); });
    if (shared != parts[0].end()) resolve(*shared, true);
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
      if (!certain && stamp.slot <= slot_ && (stamp.slot == slot_ || is_unchanged_since(stamp.slot, inner)))
        return resolve(inner, false);
      if (stamp.slot == slot_ && (!names_loads_ || inner->op != Op::Load)) return resolve(inner, true);
    }
    Resolver earlier(trace_, where_, *frame, stamp.slot);
    return stamp.bound = earlier.name(earlier.resolve(inner, true), stamp.location);
  }

  Trace& trace_;
  SourceLocation where_;
  Frame& frame_;
  size_t slot_;
  bool names_loads_ = false;
  int64_t steps_ = 0;
  Nodes named_;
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
