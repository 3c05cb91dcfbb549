// Canonical Vars: one that never changes is a name, and one that a loop steps is a function of the loop's counter.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/passes/canonical/control.hpp"

namespace tile::detail {

/// The statement's store, if it sets an integer Var.
inline const Store* as_assignment(const Stmt& stmt) {
  const auto* store = stmt.as<Store>();
  const Buffer var = store != nullptr ? store->target.buffer : nullptr;
  return var && var->scope == Scope::Local && var->shape.empty() &&
                 (var->type == DType::Int32 || var->type == index_type)
             ? store
             : nullptr;
}

inline int64_t count_writes(const Block& block, const Buffer& buffer) {
  int64_t writes = 0;
  for_accesses(block,
               [&](const Access& access, Use use) { writes += access.buffer == buffer && is_write(use) ? 1 : 0; });
  return writes;
}

inline Block with_reads_replaced(const Block& block, const Buffer& var, const Expr& value) {
  const auto replace = [&](const auto& self, const Expr& node) -> Expr {
    if (!node->reads_memory) return node;
    return node->buffer == var ? value : map_args(node, [&](const Expr& arg) { return self(self, arg); });
  };
  return map_exprs(block, [&](const Expr& node) { return replace(replace, node); });
}

/// What the assignment adds to its Var, as an index. Conversions that keep the Var's bits do not matter to the sum.
inline Optional<Expr> increment_of(const Store& assignment) {
  const Expr old = load(assignment.target);
  const auto bare = [&](Expr value) {
    while (value->op == Op::Cast && !is_float(value->args[0]->type) &&
           bytes_of(value->args[0]->type) >= bytes_of(old->type))
      value = Expr(value->args[0]);
    return value;
  };
  const Expr sum = bare(assignment.value);
  if (sum->op != Op::Add && sum->op != Op::Sub) return std::nullopt;
  if (sum->op == Op::Add && same(bare(sum->args[1]), old)) return cast_to(index_type, sum->args[0]);
  if (!same(bare(sum->args[0]), old)) return std::nullopt;
  return sum->op == Op::Add ? cast_to(index_type, sum->args[1]) : Expr(0) - cast_to(index_type, sum->args[1]);
}

/// Induction variable substitution for a `var` that is `first` before the loop. The store stays, for what follows.
inline Optional<For> with_closed_form(For loop, const Buffer& var, const Expr& first) {
  auto* const step = find_if(loop.body, [&](const Stmt& stmt) {
    return as_assignment(stmt) != nullptr && stmt.as<Store>()->target.buffer == var;
  });
  const Optional<Expr> increment = step != loop.body.end() ? increment_of(*step->as<Store>()) : std::nullopt;
  if (!increment || may_fault(*increment) || uses_any(*increment, variables_bound_in({loop})) ||
      count_writes(loop.body, var) != 1)
    return std::nullopt;
  const auto after = [&](const Expr& steps) {
    return cast_to(var->type, cast_to(index_type, first) + steps * *increment);
  };
  Block body = with_reads_replaced({loop.body.begin(), step}, var, after(loop.variable));
  body.emplace_back(Store{{var}, after(loop.variable + 1)}, step->location());
  append(body, with_reads_replaced({step + 1, loop.body.end()}, var, after(loop.variable + 1)));
  loop.body = std::move(body);
  return loop;
}

/// Gives a closed form to each Var that the loop at `place` steps from a value that has no name yet. Gives the number
/// of names that it has put before the loop.
inline size_t name_first_values(Block& block, size_t place) {
  const Stmt written = block[place];
  For loop = *written.as<For>();
  const BufferSet own = declared_in(loop.body);
  Block names;
  for (const Stmt& stmt : written.as<For>()->body) {
    const Store* assignment = as_assignment(stmt);
    if (assignment == nullptr || own.contains(assignment->target.buffer)) continue;
    const Buffer& var = assignment->target.buffer;
    const Variable first = make_variable(var->name, var->type);
    const Optional<For> closed = with_closed_form(loop, var, first);
    if (!closed) continue;
    loop = *closed;
    names.emplace_back(Let{first, load(assignment->target)}, written.location());
  }
  block[place] = Stmt(std::move(loop), written.location());
  block.insert(block.begin() + place, names.begin(), names.end());
  return names.size();
}

/// Names the value of each assignment, and puts that name for the reads that can only see it. A store that nothing
/// reads any more goes.
///
///   v = x;  for k: use v;  v += 8     becomes     first = x;  for k: use first + k * 8
inline Block propagate_variables(Block block, bool for_roles) {
  for (size_t i = 0; i < block.size(); ++i) {
    // A producer steps a Var for itself.
    if (!for_roles && is_pipelined(block[i])) i += name_first_values(block, i);
    if (KindList<For, Loop, Branch, PersistentFor>::holds(block[i]))
      block[i] = map_blocks(block[i], [&](const Block& inner) { return propagate_variables(inner, for_roles); });
    if (as_assignment(block[i]) == nullptr) continue;
    const Store assignment = *block[i].as<Store>();
    const Buffer& var = assignment.target.buffer;
    const SourceLocation where = block[i].location();
    Block named;
    const Expr value = add_let(named, var->name, assignment.value);
    if (!named.empty()) block.insert(block.begin() + i++, named[0].at(where));
    block[i] = Stmt(Store{assignment.target, value}, where);
    for (size_t next = i + 1; next < block.size(); ++next) {
      Stmt& stmt = block[next];
      const bool writes = count_writes({stmt}, var) > 0;
      if (!writes || stmt.is<Store>()) stmt = with_reads_replaced({stmt}, var, value)[0];
      if (const Optional<For> closed =
              writes && stmt.is<For>() ? with_closed_form(*stmt.as<For>(), var, value) : std::nullopt)
        stmt = Stmt(*closed, stmt.location());
      if (writes) break;
    }
  }
  return block;
}

inline Block without_unread_variables(const Block& body) {
  const BufferSet read = effects_of(body).read;
  return rewrite(body, [&](const Stmt& stmt) {
    return as_assignment(stmt) != nullptr && !read.contains(stmt.as<Store>()->target.buffer) ? Block() : Block{stmt};
  });
}

}  // namespace tile::detail
