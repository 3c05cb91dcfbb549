// The tile operation behind `reduce_with` and `scan_with`, which holds the user's function as statements.
//
//   combine(kind: scan, axis: 0) {
//     a0: float, a1: float = terms(source: A[0 +: n])
//     x0: float, x1: float = terms(source: X[0 +: n], target: H[0 +: n])
//     combined(values: [a0 * a1, x0 * a1 + x1])
//   }
#pragma once

#include "tile/ir/rename.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

/// One tile of a Combine, and the names of the function's two operands from it. The target may be absent.
struct Terms {
  static constexpr const char* keyword = "terms";
  Region source;
  Region target;
  Variable earlier;
  Variable later;

  void fields(Fields& f) {
    f.region("source", source, Use::Read);
    f.optional_region("target", target, Use::Write);
    f.binds("earlier", earlier);
    f.binds("later", later);
  }
};

/// The function's result for each of the Terms.
struct Combined {
  static constexpr const char* keyword = "combined";
  Exprs values;

  void fields(Fields& f) { f.values("values", values); }
};

using CombineParts = KindList<Terms, Combined>;

/// Folds each line along `axis` in order, grouped in any way. A reduction of an empty line writes nothing.
struct Combine {
  static constexpr const char* keyword = "combine";
  Combining kind;
  int64_t axis;
  Block parts{};  // the Terms, the function's statements, and a Combined

  void fields(Fields& f) {
    f.word("kind", kind, {"reduce", "scan", "reversed_scan"});
    f.number("axis", axis);
    f.block("parts", parts);
  }

  List<Terms> terms() const {
    List<Terms> all;
    while (all.size() < parts.size() && parts[all.size()].is<Terms>()) all.push_back(*parts[all.size()].as<Terms>());
    return all;
  }
  Block function() const { return {parts.begin() + terms().size(), parts.end()}; }
  Region any_target() const {
    for (const Terms& one : terms()) {
      if (one.target.buffer) return one.target;
    }
    return {};
  }
  bool scans() const { return kind != Combining::Reduce; }
  Exprs shape() const { return shape_of(terms()[0].source); }
  Expr length() const { return shape()[axis]; }
  Exprs kept_shape() const { return Reduce{Op::Add, terms()[0].source, {}, axis}.kept_shape(); }

  /// The coordinate of the element at `position` of the line that `others` picks.
  Exprs along(Exprs others, const Expr& position) const {
    if (shape().size() == 1) others.clear();
    others.insert(others.begin() + axis, position);
    return others;
  }

  /// Adds a mutable scalar for each of the Terms to `block`.
  List<Access> add_totals(Block& block) const {
    List<Access> totals;
    for (const Terms& one : terms()) {
      totals.push_back({make_tile("total", one.earlier->type, Scope::Local, {})});
      block.emplace_back(Allocate{totals.back().buffer});
    }
    return totals;
  }

  /// totals = function(totals, values) if they have `started`, and otherwise totals = values.
  Block take_in(const List<Access>& totals, const Exprs& values, const Expr& started) const {
    const List<Terms> all = terms();
    Block first;
    Block further;
    Bindings operands;
    for (size_t i = 0; i < all.size(); ++i) {
      const Expr value = cast_to(all[i].later->type, values[i]);
      first.emplace_back(Store{totals[i], value});
      operands[all[i].earlier] = add_let(further, "earlier", load(totals[i]));
      operands[all[i].later] = add_let(further, "later", value);
    }
    if (is_literal(started, 0)) return first;
    append(further, with_new_names(function(), operands));
    const Exprs results = further.back().as<Combined>()->values;
    further.pop_back();
    for (size_t i = 0; i < all.size(); ++i) further.emplace_back(Store{totals[i], results[i]});
    return is_literal(started, 1) ? further : Block{Branch{started, further, first}};
  }

  /// Whether a target may be written before all that it overwrites has been read.
  bool overwrites_sources() const {
    const Exprs at = to_exprs(make_parallel(shape(), [](const Exprs&) { return Block(); }).variables);
    const List<Terms> all = terms();
    return any_of(all, [&](const Terms& written) {
      return written.target.buffer && any_of(all, [&](const Terms& read) {
               return may_share_memory(read.source.buffer, written.target.buffer) &&
                      (!scans() || !same(load(element_of(read.source, at)), load(element_of(written.target, at))));
             });
    });
  }

  /// The function runs any number of times, on any thread, so it may have no effect and use no fragment.
  void check_function(SourceLocation where) const {
    BufferSet own;
    walk(function(), [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      if (tile != nullptr && tile->buffer->scope == Scope::Local) own.insert(tile->buffer);
      bool pure = tile != nullptr
                      ? own.contains(tile->buffer)
                      : KindList<Let, Store, Branch, For, Loop, BreakLoop, CallFunction, Combined>::holds(stmt);
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        pure = pure && (is_write(use) ? own.contains(access.buffer) : access.buffer->scope != Scope::Fragment);
        for (const Terms& one : terms())
          pure = pure && !(one.target.buffer && may_share_memory(one.target.buffer, access.buffer));
      });
      if (pure && !leaves_function(function())) return;
      fail(stmt.location().file != nullptr ? stmt.location() : where,
           "a combining function may only compute: it assigns to its own Vars alone, and reads no fragment and no "
           "target. "
           "Move the rest out of it");
    });
  }

  void check(SourceLocation where) const {
    const List<Terms> all = terms();
    const auto* last = all.empty() ? nullptr : parts.back().as<Combined>();
    bool whole = last != nullptr && last->values.size() == all.size() && any_target().buffer && axis >= 0 &&
                 axis < std::ssize(shape());
    for (size_t i = 0; whole && i < all.size(); ++i)
      whole = all[i].earlier->type == last->values[i]->type && all[i].later->type == last->values[i]->type;
    if (!whole)
      fail(where,
           "`combine` needs an axis of its `terms`, a target, and last `combined` with a value of the type of each");
    check_function(where);
    for (const Terms& one : all) {
      if (!same_shape(shape_of(one.source), shape()))
        fail(where, "{} and {} are combined together, but the extents disagree. {}", describe(all[0].source),
             describe(one.source), remedy_for_shapes(all[0].source, one.source));
      if (!one.target.buffer) continue;
      if (!same_shape(shape_of(one.target), scans() ? shape() : kept_shape())) {
        fail(where, "from {} along axis {} into {}: the target needs the source's {}extents. {}", describe(one.source),
             axis, describe(one.target), scans() ? "" : "other ", remedy_for_shapes(one.source, one.target));
      }
      if ((one.target.buffer->scope == Scope::Local) != (any_target().buffer->scope == Scope::Local))
        fail(where, "only some of the targets are Locals. Make it all or none");
    }
    if (!all_of(kept_shape(), [](const Expr& extent) { return is_literal(extent); }))
      fail(where, "a reduction or scan of {} needs constant extents. Do it in slices", describe(all[0].source));
    if (!is_literal(length()) && overwrites_sources())
      fail(where,
           "a reduction or scan of {} into other elements of a source's tensor needs constant extents. Give it another "
           "tensor",
           describe(all[0].source));
  }

  /// The same on copies of the sources, which `block` then makes.
  Combine on_copies(Block& block) const {
    Combine copied = *this;
    const Scope scope = any_target().buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
    for (size_t i = 0; Terms one : terms()) {
      const Region held = whole(make_tile("held", one.source.buffer->type, scope, shape()));
      append(block, {Allocate{held.buffer}, Copy{std::exchange(one.source, held), held}});
      copied.parts[i++] = one;
    }
    return copied;
  }

  Block meaning() const {
    if (is_literal(length()) && integer_of(length()) < 1) return {};
    Block block;
    if (overwrites_sources()) {
      const Combine copied = on_copies(block);
      append(block, copied.meaning());
      return block;
    }
    const ParallelFor lines =
        make_parallel(kept_shape(), [&](const Exprs& line) { return only_if(less(0, length()), fold(line)); });
    return any_target().buffer->scope == Scope::Local ? serialized(lines) : Block{lines};
  }

 private:
  static bool leaves_function(const Block& block) {
    return any_of(block, [](const Stmt& stmt) {
      const auto* branch = stmt.as<Branch>();
      return stmt.is<BreakLoop>() ||
             (branch != nullptr && (leaves_function(branch->then) || leaves_function(branch->otherwise)));
    });
  }

  Block fold(const Exprs& line) const {
    Block block;
    const List<Access> totals = add_totals(block);
    const auto results_at = [&](const Exprs& at) {
      Block stores;
      for (size_t i = 0; const Terms& one : terms()) {
        const Expr total = load(totals[i++]);
        if (one.target.buffer)
          stores.emplace_back(Store{element_of(one.target, at), cast_to(one.target.buffer->type, total)});
      }
      return stores;
    };
    const auto take = [&](const Expr& step, bool started) {
      const Exprs at = along(line, kind == Combining::ReversedScan ? length() - 1 - step : step);
      Exprs values;
      for (const Terms& one : terms()) values.push_back(load(element_of(one.source, at)));
      Block steps = take_in(totals, values, truth(started));
      if (scans()) append(steps, results_at(at));
      return steps;
    };
    append(block, take(0, false));
    block.push_back(make_loop("k", length() - 1, LoopKind::Serial, [&](const Expr& k) { return take(k + 1, true); }));
    if (!scans()) append(block, results_at(line));
    return block;
  }
};

}  // namespace tile::detail
