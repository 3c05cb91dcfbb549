// The tile operation behind `reduce_sum`, `reduce_max` and the other reductions along one axis.
#pragma once

#include "tile/ir/build.hpp"
#include "tile/ops/copy.hpp"

namespace tile::detail {

/// Folds `source` along `axis` with Add, Max, Min or a bitwise operation, in no particular order. The target has the
/// other axes, or one element if there are none.
struct Reduce {
  static constexpr const char* keyword = "reduce";
  Op op;
  Region source;
  Region target;
  int64_t axis;
  bool accumulates = false;
  bool partial = false;     // on a GPU: each thread folds only what it holds, and a MergePartials does the rest
  bool magnitudes = false;  // the terms are the elements' absolute values
  bool position = false;    // the result is the lowest index of the best element, or 0 if all are NaN

  void fields(Fields& f) {
    f.operation("op", op);
    f.flag("accumulate", accumulates);
    f.region("source", source, Use::Read);
    f.region("target", target, accumulates ? Use::Update : Use::Write);
    f.number("axis", axis);
    f.flag("partial", partial);
    f.flag("magnitudes", magnitudes);
    f.flag("position", position);
  }

  bool is_plain() const { return !magnitudes && !position; }
  DType term_type() const { return is_plain() ? source.buffer->type : promoted(source.buffer->type); }
  DType fold_type() const { return position ? term_type() : common_type(term_type(), target.buffer->type); }
  Expr length() const { return shape_of(source)[axis]; }

  Expr term(const Exprs& at) const {
    const Expr value = cast_to(term_type(), load(element_of(source, at)));
    return magnitudes ? make_op(Op::Abs, value->type, {value}) : value;
  }

  /// Takes a term into `total`. For a position, `place` becomes `number` if the term is better than all before it.
  Block take_in(const Exprs& at, const Access& total, const Access& place, const Expr& number) const {
    if (!position) return {Store{total, binary(op, load(total), cast_to(fold_type(), term(at)))}};
    Block block;
    const Expr value = add_let(block, "term", term(at));
    const Expr best = add_let(block, "best", binary(op, load(total), value));
    const Expr is_better = both(equal(value, best), binary(Op::NotEqual, value, load(total)));
    append(block, {Store{place, choose(is_better, cast_to(DType::Int32, number), load(place))}, Store{total, best}});
    return block;
  }

  /// For floats, max and min pass over a NaN, so NaN is their identity: the result is NaN only if every term is.
  Expr identity() const {
    const DType type = fold_type();
    if (op == Op::Add || op == Op::BitOr || op == Op::BitXor) return number(type, 0);
    if (op == Op::BitAnd) return literal(type, wrap(type, ~Bits{0}));
    if (is_float(type)) return number(type, __builtin_nan(""));
    return literal(type, op == Op::Max ? smallest_integer(type) : largest_integer(type));
  }

  /// Per axis of the target, the source's axis that it follows.
  List<int> kept_axes() const {
    List<int> kept;
    for (int other = 0; other < static_cast<int>(shape_of(source).size()); ++other) {
      if (other != axis) kept.push_back(other);
    }
    return kept.empty() ? List{no_axis} : kept;
  }

  Exprs kept_shape() const {
    Exprs shape;
    for (const int kept : kept_axes()) shape.push_back(kept == no_axis ? Expr(1) : shape_of(source)[kept]);
    return shape;
  }

  void check(SourceLocation where) const {
    if (!all_of(kept_shape(), [](const Expr& extent) { return is_literal(extent); }) ||
        (!is_literal(length()) && target.buffer->scope == Scope::Local && !is_plain()))
      fail(where, "a reduction of {} needs constant extents. Reduce it in slices", describe(source));
    if (const DType type = target.buffer->type;
        position && is_literal(length()) && bytes_of(type) < 4 &&
        integer_of(length()) > int64_t{1}
                                   << ((target.buffer->nibbles ? 4 : 8 * bytes_of(type)) - (is_signed(type) ? 1 : 0)))
      fail(where, "{} cannot hold every index of {}. Make it int32_t", describe(target), describe(source));
    if (same_shape(shape_of(target), kept_shape())) return;
    fail(where, "reduction of {} along axis {} into {}: the target needs the source's other extents", describe(source),
         axis, describe(target));
  }

  /// The same reduction into a new tile, and a loop that moves the result on.
  Block through_whole_target() const {
    const Buffer folded = temporary_for(target, "folded", position ? DType::Int32 : fold_type());
    return {Allocate{folded}, Reduce{op, source, whole(folded), axis, false, false, magnitudes, position},
            make_parallel(shape_of(target), [&](const Exprs& at) -> Block { return {finish(at, load(folded, at))}; })};
  }

  Block meaning() const {
    if (may_share_memory(source.buffer, target.buffer)) return through_whole_target();
    return {make_parallel(shape_of(target), [&](const Exprs& at) -> Block {
      const Access total{make_tile("total", fold_type(), Scope::Local, {})};
      const Access place{make_tile("place", DType::Int32, Scope::Local, {})};
      const Stmt fold = make_loop("k", length(), LoopKind::Serial, [&](const Expr& k) -> Block {
        Exprs from = shape_of(source).size() > 1 ? at : Exprs{};
        from.insert(from.begin() + axis, k);
        return take_in(from, total, place, k);
      });
      Block block{Allocate{total.buffer}, Store{total, identity()}};
      if (position) append(block, {Allocate{place.buffer}, Store{place, number(DType::Int32, 0)}});
      append(block, {fold, finish(at, load(position ? place : total))});
      return block;
    })};
  }

  Store finish(const Exprs& at, const Expr& total) const {
    const Access result = element_of(target, at);
    return {result,
            cast_to(result.buffer->type, accumulates ? binary(op, cast_to(fold_type(), load(result)), total) : total)};
  }
};

}  // namespace tile::detail
