// Dead code elimination that also knows tiles and the vector statements.
#pragma once

#include "tile/backend/c/reorderable.hpp"
#include "tile/passes/simplify.hpp"

namespace tile::detail::cpu {

/// Without the values that nothing uses and the stores to tiles that nothing reads, of which C compilers would warn.
inline Block without_dead_code(Block body) {
  for (bool changed = true; changed;) {
    changed = false;
    body = DeadCodeRemover().remove_from(body);
    const BufferSet read = effects_of(body).read;
    Set<Variable> used;
    walk(body, [&](const Stmt& stmt) {
      for_own_exprs(stmt,
                    [&](const Expr& value) { walk(value, [&](const Expr& node) { used.insert(node->variable); }); });
    });
    body = rewrite(body, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      bool dead =
          store != nullptr && store->target.buffer->scope != Scope::Global && !read.contains(store->target.buffer);
      KindList<VectorOf, PackWords, Permute, AddPairs, AnyLane, MaskedLoad, RepeatedLoad>::dispatch(
          stmt, [&](const auto& made) { dead = !used.contains(made.result); });
      changed = changed || dead;
      return dead ? Block() : Block{stmt};
    });
  }
  return body;
}

}  // namespace tile::detail::cpu
