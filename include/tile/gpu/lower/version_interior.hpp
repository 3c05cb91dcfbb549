// Loop versioning for a Parallel loop whose accesses would each branch on the tensor's edges, or test them for one
// element.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ir/rename.hpp"

namespace tile::detail {

/// `code`, which `loop` was lowered to, with a second version for when no iteration meets an edge. The simplifier then
/// takes the guards out of that one.
inline Block with_interior_version(Analyzer& analyzer, const ParallelFor& loop, const Block& code) {
  constexpr int64_t largest_body = 32;
  int64_t size = 0;
  walk(loop.body, [&](const Stmt&) { ++size; });
  if (size > largest_body || !all_of(loop.extents, [](const Expr& extent) { return is_literal(extent); })) return code;
  // A vector that lies all inside or all outside costs only a predicate.
  bool has_cheap_guards = false;
  walk(code, [&](const Stmt& stmt) {
    const auto* move = stmt.as<Move>();
    const int64_t count = move != nullptr              ? move->count
                          : stmt.is<AtomicAddVector>() ? stmt.as<AtomicAddVector>()->count
                                                       : 0;
    for_own_accesses(stmt, [&](const Access& access, Use) {
      has_cheap_guards = has_cheap_guards || (count > 0 && access.buffer->scope == Scope::Global &&
                                              analyzer.is_multiple(access.buffer->shape.back(), count));
    });
  });
  if (has_cheap_guards) return code;

  const Set<Variable> inner = variables_bound_in(loop.body);
  Set<Variable> counters;
  counters.insert_all(loop.variables);
  Set<Expr, ByStructure> tests;
  for_accesses(loop.body, [&](const Access& access, Use) {
    for (size_t axis = 0; access.buffer->scope == Scope::Global && axis < access.indices.size(); ++axis) {
      const Expr& index = access.indices[axis];
      if (uses_any(index, inner) || !uses_any(index, counters)) continue;
      for (const Expr& test : {less_equal(0, index), less(index, access.buffer->shape[axis])}) {
        if (const Expr always = analyzer.simplify(holds_throughout(test, loop)); !is_literal(always))
          tests.insert(always);
      }
    }
  });
  Expr interior = truth(true);
  for (const Expr& test : tests) interior = both(interior, test);
  return tests.empty() ? code : Block{Branch{interior, with_new_names(code, {}), code}};
}

}  // namespace tile::detail
