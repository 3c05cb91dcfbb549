// Recognises a statement that fills a shared tile from a tensor: a copy, or a loop that gathers. These are the loads
// that a pipeline can run ahead.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/copy.hpp"

namespace tile::detail {

/// In nodes. Writing out Lets that use each other can double an expression's size with each.
inline constexpr int largest_inlined_expr = 256;

/// The last statement of a block that otherwise holds only Lets, with those written out.
inline Optional<Stmt> sole_statement(const Block& block) {
  Bindings lets;
  for (size_t i = 0; i + 1 < block.size(); ++i) {
    const auto* let = block[i].as<Let>();
    if (let == nullptr) return std::nullopt;
    Expr value = substitute(let->value, lets);
    if (value->size > largest_inlined_expr) return std::nullopt;
    lets[let->variable] = std::move(value);
  }
  return block.empty() ? std::nullopt : Optional(substitute({block.back()}, lets)[0]);
}

/// `if c: x = a else: x = b` becomes `x = select(c, a, b)`.
inline Stmt as_select(const Stmt& stmt) {
  const auto* branch = stmt.as<Branch>();
  const Optional<Stmt> yes = branch != nullptr ? sole_statement(branch->then) : std::nullopt;
  const Optional<Stmt> no = yes ? sole_statement(branch->otherwise) : std::nullopt;
  if (!no || !yes->is<Store>() || !no->is<Store>() ||
      !same(load(yes->as<Store>()->target), load(no->as<Store>()->target)))
    return stmt;
  return {Store{yes->as<Store>()->target, choose(branch->condition, yes->as<Store>()->value, no->as<Store>()->value)},
          stmt.location()};
}

inline Bindings bindings_of(const List<Variable>& variables, const Exprs& values) {
  Bindings bindings;
  for (size_t i = 0; i < variables.size(); ++i) bindings[variables[i]] = values[i];
  return bindings;
}

inline bool reads_scope(const Exprs& values, Scope scope) {
  bool found = false;
  for (const Expr& value : values)
    walk(value, [&](const Expr& node) { found = found || (node->buffer && node->buffer->scope == scope); });
  return found;
}

struct TileLoad {
  Buffer tile;
  List<Variable> place;
  Access source;  // of the tile's element at `place`
  Optional<Copy> copy{};

  static Optional<TileLoad> of(const Stmt& stmt) {
    if (const auto* whole_copy = stmt.as<Copy>()) {
      if (whole_copy->source.buffer->scope != Scope::Global || whole_copy->target.buffer->scope != Scope::Shared)
        return std::nullopt;
      TileLoad found{whole_copy->target.buffer, {}, {}, *whole_copy};
      for (size_t axis = 0; axis < shape_of(whole_copy->source).size(); ++axis)
        found.place.push_back(make_variable("i"));
      found.source = element_of(whole_copy->source, to_exprs(found.place));
      return found;
    }
    const auto* loop = stmt.as<ParallelFor>();
    const Optional<Stmt> only = loop != nullptr ? sole_statement(loop->body) : std::nullopt;
    const auto* store = only ? only->as<Store>() : nullptr;
    if (store == nullptr || store->target.buffer->scope != Scope::Shared || store->value->op != Op::Load ||
        store->value->buffer->scope != Scope::Global || !same_shape(store->target.indices, to_exprs(loop->variables)))
      return std::nullopt;
    return TileLoad{store->target.buffer, loop->variables, {store->value->buffer, store->value->args}};
  }

  /// The part of the tile that it fills, if it is a copy. A loop is taken to fill all.
  Region part() const { return copy ? copy->target : whole(tile); }
  Exprs shape() const { return shape_of(part()); }
  Access target_at(const Exprs& at) const { return element_of(part(), at); }
  int64_t bytes() const { return product(integers_of(shape())) * bytes_of(tile->type); }

  Access source_at(const Exprs& at) const {
    return {source.buffer, substitute(source.indices, bindings_of(place, at))};
  }

  /// Asynchronous copies pad with zero, and TMA knows no window. Once they have landed, this overwrites the elements
  /// that lie outside the source with the copy's own padding. It is empty if zero is right.
  Block padding_fix_up(bool by_tma) const {
    if (!copy) return {};
    const bool pads = copy->pad.defined() && (!is_literal(copy->pad) || copy->pad->bits != 0);
    if (!pads && (!by_tma || copy->source.lower.empty())) return {};
    const Exprs first(place.size(), 0);
    Exprs last;
    for (const Expr& extent : shape()) last.push_back(extent - 1);
    const auto patch = [&](Axes axes) {
      return make_parallel(shape(), [&](const Exprs& at) {
        return only_if(negation(lies_inside(at, axes, pads)),
                       {Store{target_at(at), pads ? copy->pad : number(tile->type, 0)}});
      });
    };
    const auto is_whole = [&](Axes axes) {
      return both(lies_inside(first, axes, pads), lies_inside(last, axes, pads));
    };
    // Whole rows go first and by themselves, since they can be filled with vectors.
    return {Branch{negation(both(is_whole(Axes::OfRows), is_whole(Axes::OfColumns))),
                   {patch(Axes::OfRows), Branch{negation(is_whole(Axes::OfColumns)), {patch(Axes::OfColumns)}}}}};
  }

  /// The tensor's axis that the tile's last runs along, or the rest.
  enum class Axes : uint8_t { OfColumns, OfRows };

  /// Unless the copy `pads`, only a window's axes matter. So those who test this need not look up a page's number.
  Expr lies_inside(const Exprs& at, Axes axes, bool pads) const {
    const Access element = source_at(at);
    Expr inside = truth(true);
    for (size_t axis = 0; axis < element.indices.size(); ++axis) {
      const Expr& index = element.indices[axis];
      if (!pads && !copy->source.lower[axis].defined()) continue;
      if (uses(source.indices[axis], place.back()) == (axes == Axes::OfColumns))
        inside = both(both(inside, less_equal(0, index)), less(index, source.buffer->shape[axis]));
    }
    return inside;
  }
};

}  // namespace tile::detail
