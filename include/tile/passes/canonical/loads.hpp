// Canonical loads: whatever moves boxes of tensors into shared tiles is a list of copies, each to a constant place.
#pragma once

#include "tile/analysis/swept_box.hpp"
#include "tile/arith/context.hpp"
#include "tile/arith/gap.hpp"
#include "tile/passes/canonical/control.hpp"

namespace tile::detail {

/// A tile is loaded in at most this many copies.
inline constexpr int64_t most_load_parts = 32;

/// Loop fission: a loop for each store, if all that the loop does is fill shared tiles from tensors. Otherwise nothing.
inline List<ParallelFor> one_loop_for_each_tile(const ParallelFor& loop) {
  List<ParallelFor> loops;
  Block names;
  BufferSet tiles;
  for (const Stmt& stmt : loop.body) {
    if (stmt.is<Let>()) {
      names.push_back(stmt);
      continue;
    }
    Block body = names;
    body.push_back(as_select(stmt));
    const Optional<Stmt> only = sole_statement(body);
    const auto* store = only ? only->as<Store>() : nullptr;
    if (store == nullptr || store->target.buffer->scope != Scope::Shared || !tiles.insert(store->target.buffer))
      return {};
    loops.push_back({loop.variables, loop.extents, {*only}, loop.layout});
  }
  const auto is_tile = [](const Buffer& read) {
    return read->scope == Scope::Shared || read->scope == Scope::Fragment;
  };
  return any_of(effects_of(loop.body).read, is_tile) ? List<ParallelFor>() : loops;
}

/// A loop that is only `tile(at) = tensor(...)`, or `select(mask, tensor(...), 0)`.
class ElementLoad {
 public:
  ElementLoad(Analyzer& analyzer, const ParallelFor& loop)
      : analyzer_(analyzer), loop_(loop), target_(loop.body[0].as<Store>()->target) {
    Expr value = loop.body[0].as<Store>()->value;
    const auto is_zero = [](const Expr& side) { return is_literal(side) && side->bits == 0; };
    if (value->op == Op::Select && (is_zero(value->args[1]) || is_zero(value->args[2]))) {
      const bool inverted = is_zero(value->args[1]);
      mask_ = negated_if(inverted, value->args[0]);
      value = Expr(value->args[inverted ? 2 : 1]);
    }
    if (value->op == Op::Load && value->buffer->scope == Scope::Global) source_ = {value->buffer, value->args};
  }

  bool is_load() const { return source_.buffer != nullptr; }

  /// The fewest copies that do the same, each of `least_rows` rows or more, or nothing.
  Block as_copies(int64_t least_rows) const {
    if (!source_.buffer || !all_of(loop_.extents, [](const Expr& extent) { return is_literal(extent); })) return {};
    const int64_t all = integer_of(loop_.extents[0]);
    for (int64_t parts = 1; parts <= most_load_parts && (parts == 1 || all / parts >= least_rows); ++parts) {
      Block copies;
      for (int64_t part = 0; all % parts == 0 && part == std::ssize(copies) && part < parts; ++part) {
        if (const Optional<Copy> copy = copy_of(part * (all / parts), all / parts)) copies.emplace_back(*copy);
      }
      if (std::ssize(copies) == parts) return copies;
    }
    return {};
  }

  /// With a mask on whole rows as an index outside the tensor, which asynchronous copies fill with zeros.
  ParallelFor as_gather() const {
    if (!source_.buffer || is_literal(mask_, 1) || source_.indices.size() < 2 || uses(mask_, loop_.variables.back()) ||
        any_of(source_.indices, has_partial_operation))
      return loop_;
    Access source = source_;
    source.indices[0] = choose(mask_, source.indices[0], -1);
    return {loop_.variables, loop_.extents, {Store{target_, load(source)}}, loop_.layout};
  }

 private:
  Optional<Copy> copy_of(int64_t first_row, int64_t rows) const {
    const Analyzer::Scope scope(analyzer_);
    Set<Variable> inner;
    Exprs at;
    Bindings moved;
    for (size_t axis = 0; axis < loop_.variables.size(); ++axis) {
      const Variable own = make_variable("i");
      const Expr extent = axis == 0 ? Expr(rows) : loop_.extents[axis];
      analyzer_.bind_range(own, extent);
      inner.insert(own);
      if (!is_literal(extent, 1)) at.emplace_back(own);
      moved[loop_.variables[axis]] = own + (axis == 0 ? first_row : 0);
    }
    const auto box_of = [&](const Access& element) {
      const Optional<SweptBox> box =
          SweptBox::of(analyzer_, {element.buffer, substitute(element.indices, moved)}, inner);
      return box && !at.empty() && same_shape(box->position, at) ? Optional(box->region) : std::nullopt;
    };
    Optional<Region> source = box_of(source_);
    const Optional<Region> target = box_of(target_);
    if (!source || !target || !add_window(*source, analyzer_.simplify(substitute(mask_, moved)), at, inner))
      return std::nullopt;
    return Copy{*source, *target};
  }

  /// Whether the mask only bounds the coordinates `at`, so that a window of the source can stand for it.
  bool add_window(Region& source, const Expr& mask, const Exprs& at, const Set<Variable>& inner) const {
    if (is_literal(mask, 1)) return true;
    if (mask->op == Op::And)
      return add_window(source, mask->args[0], at, inner) && add_window(source, mask->args[1], at, inner);
    if ((mask->op != Op::Less && mask->op != Op::LessEqual) || mask->args[0]->type != index_type ||
        has_partial_operation(mask))
      return false;
    const Optional<Gap> gap = gap_of(analyzer_, mask, [&](const Expr& atom) { return !uses_any(atom, inner); });
    if (!gap || gap->varying.terms.size() != 1) return false;
    const Expr slack = gap->uniform - (mask->op == Op::Less ? 1 : 0);  // the mask is step * coordinate + slack >= 0
    const Expr* coordinate = at.begin();
    for (size_t axis = 0; axis < source.indices.size(); ++axis) {
      const int64_t step = source.extents[axis].defined() ? gap->varying.coefficient_of(*coordinate++) : 0;
      if (step == 1 || step == -1)
        return narrow(source, axis, step == 1 ? Expr(0) - slack : slack + 1, step == 1), true;
    }
    return false;
  }

  void narrow(Region& source, size_t axis, const Expr& offset, bool is_lower) const {
    const Expr bound = analyzer_.simplify(source.indices[axis] + offset);
    const Expr& extent = source.buffer->shape[axis];
    if (analyzer_.proves(is_lower ? less_equal(bound, 0) : less_equal(extent, bound))) return;
    source.lower.resize(source.indices.size());
    source.upper.resize(source.indices.size());
    if (!source.lower[axis].defined()) source.lower[axis] = 0, source.upper[axis] = extent;
    Expr& own = (is_lower ? source.lower : source.upper)[axis];
    own = is_lower ? maximum(own, bound) : minimum(own, bound);
  }

  Analyzer& analyzer_;
  const ParallelFor& loop_;
  Access target_;
  Access source_;
  Expr mask_ = truth(true);
};

/// Within Pipelined loops.
class LoadCanonicalizer final : public ContextRewriter {
 public:
  using ContextRewriter::ContextRewriter;

 private:
  Block visit(const Stmt& stmt) override {
    if (stmt.is<Launch>() && contains<Schedule>({stmt})) return {stmt};
    if (const auto* loop = stmt.as<ParallelFor>()) return in_pipeline_ ? as_loads(*loop) : Block{stmt};
    if (stmt.is<PerThread>() || !has_blocks(stmt)) return {stmt};
    const bool outer = std::exchange(in_pipeline_, in_pipeline_ || is_pipelined(stmt));
    const Stmt inner = descend(stmt);
    in_pipeline_ = outer;
    if (outer && inner.is<Branch>()) return as_one_copy(*inner.as<Branch>()).value_or(Block{inner});
    return outer && inner.is<For>() ? unrolled_loads(*inner.as<For>()) : Block{inner};
  }

  Block as_loads(const ParallelFor& loop) {
    Block block;
    bool loads = false;
    for (const ParallelFor& one : one_loop_for_each_tile(loop)) {
      const ElementLoad load(analyzer(), one);
      const Block copy = load.as_copies(INT64_MAX);
      append(block, copy.empty() ? Block{one} : copy);
      loads = loads || load.is_load();
    }
    return loads ? block : Block{loop};
  }

  /// A choice between copying and clearing, as for a page that may be missing, is a copy from inside or outside.
  static Optional<Block> as_one_copy(const Branch& branch) {
    const Optional<Stmt> yes = sole_statement(branch.then);
    const Optional<Stmt> no = sole_statement(branch.otherwise);
    if (!yes || !no) return std::nullopt;
    const bool inverted = yes->is<Fill>();
    const Stmt& load = inverted ? *no : *yes;
    const auto* fill = (inverted ? yes : no)->as<Fill>();
    if (fill == nullptr || !load.is<Copy>() || !TileLoad::of(load)) return std::nullopt;
    Copy copy = *load.as<Copy>();
    Region& source = copy.source;
    const auto is_safe = [](const Exprs& values) {
      return !any_of(values, [](const Expr& value) { return value.defined() && has_partial_operation(value); });
    };
    if (!is_literal(fill->value) || fill->value->bits != 0 || copy.pad.defined() || !source.lower.empty() ||
        source.indices.size() < 2 || source.buffer->type != copy.target.buffer->type || !is_safe(source.indices) ||
        reads_scope(source.indices, Scope::Shared) || reads_scope(source.indices, Scope::Fragment) ||
        fill->target.buffer != copy.target.buffer || !same_element(fill->target.indices, copy.target.indices) ||
        !same_shape(fill->target.extents, copy.target.extents))
      return std::nullopt;
    const Expr outside = source.extents[0].defined() ? Expr(0) - source.extents[0] : Expr(-1);
    source.indices[0] = choose(negated_if(inverted, branch.condition), source.indices[0], outside);
    return Block{Stmt(copy, load.location())};
  }

  /// A loop that only copies parts of tiles, such as the pages of a cache.
  static Block unrolled_loads(const For& loop) {
    const auto is_part = [](const Stmt& stmt) {
      return stmt.is<Copy>() && TileLoad::of(stmt) && !is_whole(stmt.as<Copy>()->target);
    };
    if (!is_literal(loop.extent) || integer_of(loop.extent) > most_load_parts || !any_of(loop.body, is_part) ||
        !all_of(loop.body, [&](const Stmt& stmt) { return stmt.is<Let>() || is_part(stmt); }))
      return {loop};
    Block block;
    for (int64_t i = 0; i < integer_of(loop.extent); ++i)
      append(block, with_new_names(loop.body, {{loop.variable, i}}));
    return block;
  }

  bool in_pipeline_ = false;
};

}  // namespace tile::detail
