// The part of the Recorder that makes tile operations. One on a view becomes a loop, or works on a copy.
#pragma once

#include "tile/lang/trace/value_tracer.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

class OperationTracer : public ValueTracer {
 public:
  void copy(RegionRef source, RegionRef target, ExprRef pad, Eviction eviction, SourceLocation where) override {
    const Region from = operand_like(source, target, where);
    const Region to = operand_like(target, source, where);
    emit_copy({from, to, element_value(to, pad, where), eviction}, where);
  }
  void fill(RegionRef target, ExprRef value, SourceLocation where) override {
    const Region to = operand(target, where);
    const Expr element = element_value(to, value, where);
    if (!views().is_view(to.buffer)) return trace().emit_operation({Fill{to, element}, where}, to.buffer);
    for_each_element(to, Fill::keyword, where,
                     [&](const Exprs& at) { emit_store(element_of(to, at), element, where); });
  }
  void gemm(RegionRef a, RegionRef b, RegionRef accumulator, GemmOptions options, SourceLocation where) override {
    if (shape_of(get(accumulator)).size() == 3) return gemm_of_batches(a, b, accumulator, options, where);
    const Region left = plain(operand(a, where), get(a).buffer->scope, where);
    const Region right = plain(operand(b, where), get(b).buffer->scope, where);
    into_plain(operand(accumulator, where), !options.clears, where, [&](const Region& sums) {
      Gemm operation{left,           right,         sums,         options.transpose_a, options.transpose_b,
                     options.clears, options.split, options.tf32, options.fast_accum};
      operation.tf32x3 = options.tf32x3;
      trace().emit_operation({operation, where}, sums.buffer);
    });
  }

  void reduce(Op op, Fold fold, RegionRef source, RegionRef target, int axis, bool accumulates,
              SourceLocation where) override {
    const Region to = operand(target, where);
    const Region terms = plain(operand(source, where), working_scope(to), where);
    into_plain(to, accumulates, where, [&](const Region& result) {
      const Reduce operation{
          op, terms, result, axis, accumulates, false, fold == Fold::Magnitudes, fold == Fold::Position};
      trace().emit_operation({operation, where}, result.buffer);
    });
  }
  ExprRef reduce_all(Op op, Fold fold, RegionRef source, SourceLocation where) override {
    const DType type = fold == Fold::Position ? DType::Int32 : promoted(get(source).buffer->type);
    const Scope scope = working_scope(get(source));
    for (Exprs kept = shape_of(get(source)); !kept.empty(); fold = Fold::Values) {
      kept.pop_back();
      const RegionRef folded = keep(temporary("folded", type, scope, kept.empty() ? Exprs{1} : kept, where));
      reduce(op, fold, source, folded, static_cast<int>(kept.size()), false, where);
      source = folded;
    }
    return keep(trace().evaluate_once(detail::load(get(source)), where));
  }
  void scan(Op op, RegionRef source, RegionRef target, int axis, bool reverse, SourceLocation where) override {
    const Region to = operand_like(target, source, where);
    const Region terms = plain(operand_like(source, target, where), working_scope(to), where);
    into_plain(to, false, where, [&](const Region& result) {
      trace().emit_operation({Scan{op, terms, result, axis, reverse}, where}, result.buffer);
    });
  }

  void copy_scaled(const ScaledRegion& source, RegionRef target, SourceLocation where) override {
    const Region elements = operand(source.elements, where);
    const Region to = operand_like(target, source.elements, where);
    expect_same_shape(elements, to, where);
    const Region scales = per_block(source.scales, elements, where);
    const Region zeros = per_block(source.zeros, elements, where);
    const bool overlaps = any_of(List{elements.buffer, scales.buffer, zeros.buffer}, [&](const Buffer& read) {
      return read && views().depends_on(read, views().root_of(to.buffer));
    });
    const Region result = overlaps ? temporary("held", to.buffer->type, working_scope(to), shape_of(to), where) : to;
    const DType type = common_type(to.buffer->type, DType::Float);
    for_each_element(result, Copy::keyword, where, [&](const Exprs& at) {
      const auto of_block = [&](const Region& tile) {
        Exprs block = at;
        for (size_t axis = 0; axis < at.size(); ++axis)
          block[axis] =
              floor_div(at[axis], maximum(floor_div(shape_of(elements)[axis], maximum(shape_of(tile)[axis], 1)), 1));
        return cast_to(type, views().read(element_of(tile, block)));
      };
      Expr value = cast_to(type, views().read(element_of(elements, at)));
      if (zeros.buffer) value = binary(Op::Sub, value, of_block(zeros));
      emit_store(element_of(result, at), scales.buffer ? binary(Op::Mul, value, of_block(scales)) : value, where);
    });
    if (overlaps) emit_copy({result, to}, where);
  }

  void combine(Combining kind, std::span<const CombinedRegion> tiles, int axis, CombiningFunction function,
               SourceLocation where) override {
    const Region& any_target =
        get(std::ranges::find_if(tiles, [](const auto& one) { return one.target.trace != 0; })->target);
    const Scope scope = working_scope(any_target);
    if (scope != Scope::Local) trace().expect_whole_block("this operation", where);
    List<Terms> parts;
    List<Copy> afterwards;
    for (const CombinedRegion& one : tiles) {
      const Region source = plain(operand(one.source, where), scope, where);
      parts.push_back({source, plain_target(one.target, scope, afterwards, where), make_variable("earlier", one.type),
                       make_variable("later", one.type)});
    }
    trace().open(FrameKind::Named, {Combine{kind, axis}, where});
    List<ExprRef> operands(2 * parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      trace().emit({parts[i], where});
      operands[i] = keep(Expr(parts[i].earlier));
      operands[parts.size() + i] = keep(Expr(parts[i].later));
    }
    List<ExprRef> results(parts.size());
    function(operands.data(), results.data());
    Combined combined;
    for (size_t i = 0; i < parts.size(); ++i) combined.values.push_back(get(results[i], tiles[i].type));
    trace().emit({combined, where});
    trace().close().as<Combine>()->check_function(where);
    for (const Copy& copy : afterwards) emit_copy(copy, where);
  }

  void sort(RegionRef source, RegionRef values, RegionRef indices, int axis, bool descending, bool shortens,
            SourceLocation where) override {
    const Scope scope = working_scope(get(values.trace != 0 ? values : indices));
    const Region from = plain(operand(source, where), scope, where);
    List<Copy> afterwards;
    const Region sorted = plain_target(values, scope, afterwards, where);
    const Sort operation{from, sorted, plain_target(indices, scope, afterwards, where), axis, descending};
    if (!shortens) expect_same_shape(from, operation.any_target(), where);
    trace().emit_operation({operation, where}, operation.any_target().buffer);
    for (const Copy& copy : afterwards) emit_copy(copy, where);
  }

  ExprRef compare_exchange(RegionRef point, ExprRef expected, ExprRef desired, SourceLocation where) override {
    const Variable old = make_variable("old", atomic_type(Op::CompareExchange, get(point), where));
    trace().emit({Atomic{Op::CompareExchange, views().origin_of(element(point)), get(desired, old->type), old,
                         get(expected, old->type)},
                  where});
    return keep(old);
  }
  ExprRef atomic(Op op, RegionRef point, ExprRef value, bool gives_old, SourceLocation where) override {
    const Variable old = make_variable("old", atomic_type(op, get(point), where));
    trace().emit(
        {Atomic{op, views().origin_of(element(point)), get(value, old->type), gives_old ? old : nullptr}, where});
    return gives_old ? keep(old) : ExprRef();
  }
  void atomic_update(Op op, RegionRef target, RegionRef source, SourceLocation where) override {
    const Region to = operand_like(target, source, where);
    const DType type = atomic_type(op, to, where);
    Region from = operand(source, where);
    if (views().is_view(from.buffer) ||
        (views().is_view(to.buffer) && views().depends_on(from.buffer, views().root_of(to.buffer))))
      from = copied(from, Scope::Fragment, where);
    if (!views().is_view(to.buffer)) return trace().emit_operation({AtomicUpdate{op, from, to}, where}, to.buffer);
    expect_same_shape(from, to, where);
    for_each_element(to, AtomicUpdate::keyword, where, [&](const Exprs& at) {
      trace().emit(
          {Atomic{op, views().origin_of(element_of(to, at)), cast_to(type, detail::load(element_of(from, at)))},
           where});
    });
  }

  void atomic_fill(Op op, RegionRef target, ExprRef value, SourceLocation where) override {
    const Region to = operand(target, where);
    atomic_type(op, to, where);
    const Expr term = element_value(to, value, where);
    for_each_element(to, AtomicUpdate::keyword, where, [&](const Exprs& at) {
      trace().emit({Atomic{op, views().origin_of(element_of(to, at)), term}, where});
    });
  }

  void print(const char* text, ExprRef value, RegionRef region, SourceLocation where) override {
    if (region.trace == 0) return trace().emit({Print{text, {}, widened(get(value))}, where});
    const Region tile = operand(region, where);
    in_order(shape_of(tile), where, [&](const Exprs& at) {
      trace().emit(
          {Print{*text != '\0' ? text : tile.buffer->name, at, widened(views().read(element_of(tile, at)))}, where});
    });
  }

 protected:
  using ValueTracer::ValueTracer;
  ~OperationTracer() = default;

 private:
  using ElementBody = FunctionRef<void(const Exprs&)>;

  static Expr widened(const Expr& value) { return value.defined() ? cast_to(promoted(value->type), value) : value; }
  static Scope working_scope(const Region& region) {
    return region.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  }

  Region temporary(const char* name, DType type, Scope scope, Exprs shape, SourceLocation where) {
    if (scope != Scope::Local) trace().expect_whole_block("this operation", where);
    return whole(trace().allocate({name, type, scope, std::move(shape), {}, where}));
  }

  /// Unrolled, so that each matrix of a fragment has registers of its own.
  void gemm_of_batches(RegionRef a, RegionRef b, RegionRef accumulator, GemmOptions options, SourceLocation where) {
    const Expr count = shape_of(get(accumulator))[0];
    for (const RegionRef batch : {a, b}) {
      const Expr own = shape_of(get(batch))[0];
      if (same(own, count)) continue;
      trace().require(equal(own, count), where,
                      formatted("gemm of {} into {}: the extents disagree. Each needs as many matrices",
                                describe(get(batch)), describe(get(accumulator))));
    }
    const Variable number = make_variable("matrix");
    trace().open(FrameKind::Loop, {For{number, count, {}, LoopKind::Unrolled}, where});
    const auto matrix = [&](RegionRef batch) { return restricted(batch, {{keep(Expr(number)), {}}}); };
    const RegionRef left = matrix(a);
    const RegionRef right = matrix(b);
    gemm(left, right, matrix(accumulator), options, where);
    trace().close();
  }

  void in_order(const Exprs& shape, SourceLocation where, ElementBody body) {
    Exprs at;
    for (const Expr& extent : shape) {
      const Variable index = make_variable("i");
      trace().open(FrameKind::Loop, {For{index, extent}, where});
      at.emplace_back(index);
    }
    body(at);
    for (size_t axis = 0; axis < shape.size(); ++axis) trace().close();
  }

  /// Over the elements of `target`: by the whole block, or for a Local by its thread.
  void for_each_element(const Region& target, const char* operation, SourceLocation where, ElementBody body,
                        bool by_one_thread = false) {
    if (views().is_indexed_by(target.buffer, views().root_of(target.buffer)))
      fail(where, "this overwrites its own gathered indices. Copy them to another tile first");
    if (by_one_thread || target.buffer->scope == Scope::Local) return in_order(shape_of(target), where, body);
    trace().expect_whole_block(operation, where);
    const ParallelFor loop = make_parallel(shape_of(target), [](const Exprs&) { return Block(); });
    trace().open(FrameKind::Parallel, {loop, where});
    body(to_exprs(loop.variables));
    trace().close();
  }

  void expect_same_shape(const Region& source, const Region& target, SourceLocation where) {
    const Exprs from = shape_of(source);
    const Exprs to = shape_of(target);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (same(from[axis], to[axis])) continue;
      trace().require(
          equal(from[axis], to[axis]), where,
          formatted("from {} to {}: the extents disagree. Slice the larger one", describe(source), describe(target)));
    }
  }

  void emit_copy(const Copy& copy, SourceLocation where) {
    const bool from_local = copy.source.buffer->scope == Scope::Local;
    if (!views().is_view(copy.source.buffer) && !views().is_view(copy.target.buffer)) {
      return trace().emit_operation({copy, where}, from_local ? copy.source.buffer : copy.target.buffer);
    }
    if (views().depends_on(copy.source.buffer, views().root_of(copy.target.buffer))) {
      const Region held =
          temporary("held", copy.target.buffer->type, working_scope(copy.target), shape_of(copy.target), where);
      emit_copy({copy.source, held, copy.pad}, where);
      return emit_copy({held, copy.target}, where);
    }
    expect_same_shape(copy.source, copy.target, where);
    const auto move_element = [&](const Exprs& at) {
      const Access from = element_of(copy.source, at);
      Expr value = cast_to(copy.target.buffer->type, views().read(from));
      if (copy.pad.defined() && from.buffer->scope == Scope::Global)
        value = choose(is_inside(views().origin_of(from)), value, copy.pad);
      emit_store(element_of(copy.target, at), value, where);
    };
    for_each_element(copy.target, Copy::keyword, where, move_element, from_local && trace().is_per_thread());
  }

  Region copied(const Region& source, Scope scope, SourceLocation where) {
    Region tile = temporary("viewed", source.buffer->type, scope, shape_of(source), where);
    emit_copy({source, tile}, where);
    return tile;
  }
  Region plain(const Region& source, Scope scope, SourceLocation where) {
    return views().is_view(source.buffer) ? copied(source, scope, where) : source;
  }

  /// Has `operation` write `target`, or a tile that then goes there.
  void into_plain(const Region& target, bool is_read, SourceLocation where,
                  FunctionRef<void(const Region&)> operation) {
    if (!views().is_view(target.buffer)) return operation(target);
    const Region tile = is_read
                            ? copied(target, working_scope(target), where)
                            : temporary("viewed", target.buffer->type, working_scope(target), shape_of(target), where);
    operation(tile);
    emit_copy({tile, target}, where);
  }

  /// The target if there is one. For a view it is a tile, whose copy to the view joins `afterwards`.
  Region plain_target(RegionRef handle, Scope scope, List<Copy>& afterwards, SourceLocation where) {
    if (handle.trace == 0) return {};
    Region target = operand(handle, where);
    if (!views().is_view(target.buffer)) return target;
    afterwards.push_back({temporary("viewed", target.buffer->type, scope, shape_of(target), where), target});
    return afterwards.back().source;
  }

  /// A tile with an element for each block of `elements`, if there is one.
  Region per_block(RegionRef handle, const Region& elements, SourceLocation where) {
    if (handle.trace == 0) return {};
    Region tile = operand(handle, where);
    for (size_t axis = 0; axis < shape_of(tile).size(); ++axis) {
      const Expr blocks = shape_of(tile)[axis];
      if (same(blocks, shape_of(elements)[axis])) continue;
      trace().require(
          both(less(0, blocks), equal(floor_mod(shape_of(elements)[axis], maximum(blocks, 1)), 0)), where,
          formatted("the extents disagree: those of {} must divide those of {}. Give an element for each block",
                    describe(tile), describe(elements)));
    }
    return tile;
  }

  Region operand_like(RegionRef handle, RegionRef other, SourceLocation where) {
    Region region = operand(handle, where);
    if (shape_of(region).empty()) region.extents = extents_from(handle, shape_of(operand(other, where)));
    return region;
  }
  Expr element_value(const Region& target, ExprRef value, SourceLocation where) {
    return value.trace != 0 ? cast_to(target.buffer->type, trace().evaluate_once(get(value), where)) : Expr();
  }
  DType atomic_type(Op op, const Region& target, SourceLocation where) const {
    const Buffer& buffer = target.buffer;
    if (buffer->scope != Scope::Global && buffer->scope != Scope::Shared) {
      fail(where, "an atomic needs a tensor or a Shared tile. Use a reduction on a Fragment");
    }
    if (!has_atomics(buffer->type))
      fail(where, "atomics take 16-bit floats and 32- and 64-bit elements. Accumulate in float or int32_t");
    if (needs_integers(op) && is_float(buffer->type))
      fail(where, "a bitwise atomic needs integers. Declare `{}` as uint32_t", buffer->name);
    if (!views().keeps_type(buffer))
      fail(where, "an atomic cannot go through a view of another type. Declare `{}` with that type", buffer->name);
    return buffer->type;
  }
};

}  // namespace tile::detail
