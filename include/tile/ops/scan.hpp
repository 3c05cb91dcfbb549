// The tile operation behind `cumsum` and the other inclusive scans.
#pragma once

#include "tile/ops/reduce.hpp"

namespace tile::detail {

/// Each element of `target` is the fold of `source` along `axis` up to and including it, or from it if `reverse`.
struct Scan {
  static constexpr const char* keyword = "scan";
  Op op;
  Region source;
  Region target;
  int64_t axis;
  bool reverse = false;

  void fields(Fields& f) {
    f.operation("op", op);
    f.region("source", source, Use::Read);
    f.region("target", target, Use::Write);
    f.number("axis", axis);
    f.flag("reverse", reverse);
  }

  Reduce as_reduction() const { return {op, source, target, axis}; }

  /// Whether each element can be written as soon as it has been read.
  bool can_stream() const {
    if (!may_share_memory(source.buffer, target.buffer)) return true;
    const Exprs at = to_exprs(make_parallel(shape_of(source), [](const Exprs&) { return Block(); }).variables);
    return same(load(element_of(source, at)), load(element_of(target, at)));
  }

  void check(SourceLocation where) const {
    const Reduce fold = as_reduction();
    if (!all_of(fold.kept_shape(), [](const Expr& extent) { return is_literal(extent); }))
      fail(where, "a scan of {} needs constant extents. Scan it in slices", describe(source));
    if (!is_literal(fold.length()) && !can_stream())
      fail(where,
           "a scan of {} into other elements of that tensor needs constant extents. Scan in place, or into another "
           "tensor",
           describe(source));
    if (same_shape(shape_of(source), shape_of(target))) return;
    fail(where, "scan from {} to {}: the extents disagree. {}", describe(source), describe(target),
         remedy_for_shapes(source, target));
  }

  /// The coordinate of the `step`-th element, in scan order, of the line that `others` picks.
  Exprs along(Exprs others, const Expr& step) const {
    if (shape_of(source).size() == 1) others.clear();
    others.insert(others.begin() + axis, reverse ? shape_of(source)[axis] - 1 - step : step);
    return others;
  }

  Block meaning() const {
    const Reduce fold = as_reduction();
    if (may_share_memory(source.buffer, target.buffer) && is_literal(fold.length())) {
      const Buffer held = temporary_for(target, "held", source.buffer->type);
      return {Allocate{held}, Copy{source, whole(held)}, Scan{op, whole(held), target, axis, reverse}};
    }
    return {make_parallel(fold.kept_shape(), [&](const Exprs& line) -> Block {
      const Access total{make_tile("total", fold.fold_type(), Scope::Local, {})};
      const Stmt steps = make_loop("k", shape_of(source)[axis], LoopKind::Serial, [&](const Expr& k) -> Block {
        const Expr term = cast_to(fold.fold_type(), load(element_of(source, along(line, k))));
        return {Store{total, binary(op, load(total), term)},
                Store{element_of(target, along(line, k)), cast_to(target.buffer->type, load(total))}};
      });
      return {Allocate{total.buffer}, Store{total, fold.identity()}, steps};
    })};
  }
};

}  // namespace tile::detail
