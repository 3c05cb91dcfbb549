// One result on every target for a Reducer that is scaled by an infinity.
//
//   for k: total *= f; total += sum(x)     becomes     for k: total *= f + 0 * f; total += sum(x)
//
// A GPU scales each thread's partial sum, and any of those may be zero or have the other sign, which gives NaN. Which
// they are depends on the layout. So an infinite factor becomes NaN everywhere, and a finite one stays as it is.
#pragma once

#include "tile/ir/build.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Whether the store multiplies an element of a Reducer by something else, which distributes over partial sums.
inline bool scales_reducer(const Store& store) {
  const Expr& value = store.value;
  if (!store.target.buffer->reducer || value->op != Op::Mul || !same(value->args[0], load(store.target))) return false;
  bool squares = false;
  walk(value->args[1], [&](const Expr& node) { squares = squares || node->buffer == store.target.buffer; });
  return !squares;
}

/// The factor as it was written.
inline Expr unsettled(const Expr& factor) {
  const bool is_settled =
      factor->op == Op::Add && same(factor->args[0], binary(Op::Mul, factor->args[1], number(factor->type, 0)));
  return is_settled ? factor->args[1] : factor;
}

inline Block settle_reducers(const Block& block) {
  Block result;
  for (const Stmt& stmt : block) {
    if (!stmt.is<For>() && !stmt.is<Loop>()) {
      result.push_back(map_blocks(stmt, [](const Block& inner) { return settle_reducers(inner); }));
      continue;
    }
    append(result, rewrite({stmt}, [](const Stmt& inner) -> Block {
             const auto* store = inner.as<Store>();
             if (store == nullptr || !is_float(store->value->type) || !scales_reducer(*store)) return {inner};
             const Expr& factor = store->value->args[1];
             const Expr settled = binary(Op::Add, binary(Op::Mul, factor, number(factor->type, 0)), factor);
             return {Store{store->target, binary(Op::Mul, store->value->args[0], settled)}};
           }));
  }
  return result;
}

}  // namespace tile::detail
