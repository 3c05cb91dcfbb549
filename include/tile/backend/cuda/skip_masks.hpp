#pragma once

#include "tile/arith/linear.hpp"
#include "tile/backend/cuda/tile_load.hpp"

namespace tile::detail {

/// A condition without the loop's variables, under which `condition` holds in every iteration.
inline Expr holds_throughout(const Expr& condition, const ParallelFor& loop) {
  const auto varies = [&](const Expr& value) {
    return any_of(loop.variables, [&](const Variable& one) { return uses(value, one); });
  };
  const Exprs& args = condition->args;
  if (!varies(condition)) return may_fault(condition) ? truth(false) : condition;
  if (condition->op == Op::And || condition->op == Op::Or)
    return binary(condition->op, holds_throughout(args[0], loop), holds_throughout(args[1], loop));
  if ((condition->op != Op::Less && condition->op != Op::LessEqual) || args[0]->type != index_type) return truth(false);
  const Linear excess = difference(to_linear(args[0]), to_linear(args[1]));
  for (const Term& term : excess.terms) {
    if (may_fault(term.atom) || (varies(term.atom) && !term.atom->variable)) return truth(false);
  }
  Bindings worst;
  for (size_t axis = 0; axis < loop.variables.size(); ++axis)
    worst[loop.variables[axis]] = excess.coefficient_of(loop.variables[axis]) > 0 ? loop.extents[axis] - 1 : 0;
  return substitute(condition, worst);
}

/// A loop that only masks a fragment, x = select(kept, x, y), is skipped in the trips where its corners show that all
/// is kept. So a loop over tiles has unmasked trips in the interior, and masked ones at its edges.
inline Function skip_masks(Function function) {
  function.body = rewrite(function.body, [](const Stmt& stmt) -> Block {
    const auto* loop = stmt.as<ParallelFor>();
    const Optional<Stmt> only = loop != nullptr && loop->layout ? sole_statement(loop->body) : std::nullopt;
    const auto* store = only ? only->as<Store>() : nullptr;
    if (store == nullptr || store->target.buffer->scope != Scope::Fragment || store->value->op != Op::Select ||
        !same(store->value->args[1], load(store->target)))
      return {stmt};
    return {Branch{negation(holds_throughout(store->value->args[0], *loop)), {stmt}}};
  });
  return function;
}

}  // namespace tile::detail
