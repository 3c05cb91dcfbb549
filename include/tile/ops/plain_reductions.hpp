// Reductions of magnitudes and for positions, spelt with plain reductions of whole tiles.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/reduce.hpp"

namespace tile::detail {

/// A tile that only the operation's own threads use.
inline Region working_tile(Block& block, const Region& target, const char* name, DType type, Exprs shape) {
  const Scope scope = target.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  const Buffer tile = make_tile(name, type, scope, std::move(shape));
  block.emplace_back(Allocate{tile});
  return whole(tile);
}

template <std::invocable<const Exprs&> Value>
Block filled_with(const Region& tile, const Value& value) {
  const auto store = [&](const Exprs& at) -> Block {
    return {Store{element_of(tile, at), cast_to(tile.buffer->type, value(at))}};
  };
  ParallelFor loop = make_parallel(shape_of(tile), [](const Exprs&) { return Block(); });
  const bool serial = tile.buffer->scope == Scope::Local;
  for (Variable& counter : loop.variables) counter = serial ? make_variable("i") : counter;
  loop.body = store(to_exprs(loop.variables));
  return serial ? serialized(loop) : Block{loop};
}

/// Finds the best of each line of `terms`, and then the least `index` among the elements that equal it.
inline Block position_of_best(const Reduce& reduce, const Region& terms, FunctionRef<Expr(const Exprs&)> index) {
  Block block;
  const Region best = working_tile(block, reduce.target, "best", reduce.term_type(), reduce.kept_shape());
  block.emplace_back(Reduce{reduce.op, terms, best, reduce.axis});
  const Region positions = working_tile(block, reduce.target, "positions", DType::Int32, shape_of(terms));
  append(block, filled_with(positions, [&](const Exprs& at) {
           Exprs line = at;
           line.erase(line.begin() + reduce.axis);
           const Expr wanted = load(best.buffer, line.empty() ? Exprs{0} : line);
           const Expr found = binary(Op::Or, equal(cast_to(wanted->type, load(element_of(terms, at))), wanted),
                                     binary(Op::NotEqual, wanted, wanted));
           return choose(found, index(at), INT32_MAX);
         }));
  block.emplace_back(Reduce{Op::Min, positions, reduce.target, reduce.axis});
  return block;
}

/// Tuning records are found by a digest of this spelling, so it must stay as it is.
inline Block as_plain_reductions(const Reduce& reduce) {
  if (reduce.is_plain()) return {reduce};
  Block block;
  if (reduce.magnitudes) {
    const Region sizes = working_tile(block, reduce.target, "magnitudes", reduce.term_type(), shape_of(reduce.source));
    append(block, filled_with(sizes, [&](const Exprs& at) { return reduce.term(at); }));
    block.emplace_back(Reduce{reduce.op, sizes, reduce.target, reduce.axis, reduce.accumulates});
    return block;
  }
  Region terms = reduce.source;
  if (terms.buffer->scope != (reduce.target.buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment)) {
    terms = working_tile(block, reduce.target, "viewed", terms.buffer->type, shape_of(terms));
    block.emplace_back(Copy{reduce.source, terms});
  }
  append(block, position_of_best(reduce, terms, [&](const Exprs& at) { return at[reduce.axis]; }));
  return block;
}

inline Block with_plain_reductions(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) {
    return stmt.is<Reduce>() ? as_plain_reductions(*stmt.as<Reduce>()) : Block{stmt};
  });
}

}  // namespace tile::detail
