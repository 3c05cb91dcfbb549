// Canonical control flow for pipelines: exits stand at the start of their scope, and a perfect nest is one loop.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/analysis/overwrites.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/ir/rename.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail {

inline bool is_pipelined(const Stmt& stmt) { return stmt.is<For>() && stmt.as<For>()->kind == LoopKind::Pipelined; }

inline bool has_tile_load(const Block& block) {
  bool found = false;
  walk(block, [&](const Stmt& stmt) { found = found || TileLoad::of(stmt).has_value(); });
  return found;
}

template <StatementKind Jump>
bool is_exit(const Stmt& stmt) {
  const auto* branch = stmt.as<Branch>();
  return branch != nullptr && branch->otherwise.empty() && branch->then.size() == 1 && branch->then[0].is<Jump>();
}

/// Moves each exit, with the names that it needs, above the statements before it, if all of them are `in_vain` once it
/// is taken. Gives how many statements then make up the block's start.
template <StatementKind Jump>
size_t hoist_exits(Block& block, FunctionRef<bool(const Stmt&)> in_vain) {
  Block first;
  Block passed;
  size_t settled = 0;
  for (size_t i = 0; i < block.size(); ++i) {
    const Stmt stmt = block[i];
    const Set<Variable> named = variables_bound_in(passed);
    bool moves = stmt.is<Let>() || stmt.is<Allocate>() || is_exit<Jump>(stmt) ||
                 (passed.empty() && stmt.is<Store>() && stmt.as<Store>()->target.buffer->scope == Scope::Local);
    for_own_exprs(stmt, [&](const Expr& value) { moves = moves && !uses_any(value, named); });
    moves = moves && !conflict(effects_of({stmt}), effects_of(passed));
    if (!moves && !stmt.is<Let>() && !in_vain(stmt)) break;
    (moves ? first : passed).push_back(stmt);
    if (!moves || !is_exit<Jump>(stmt)) continue;
    std::copy(passed.begin(), passed.end(), std::copy(first.begin(), first.end(), block.begin()));
    settled = first.size();
  }
  return settled;
}

/// What a block has put on the chip is lost when it ends.
inline Block with_returns_first(Block body) {
  if (!any_of(body, is_exit<ExitBlock>)) return body;
  hoist_exits<ExitBlock>(body, [](const Stmt& stmt) {
    bool on_chip =
        !any_of(effects_of({stmt}).written, [](const Buffer& buffer) { return buffer->scope == Scope::Global; });
    walk({stmt}, [&](const Stmt& inner) {
      on_chip = on_chip && (TileOperations::holds(inner) || KindList<Let, Store, ParallelFor, Branch>::holds(inner));
    });
    return on_chip;
  });
  return body;
}

/// Whether the value comes from a tile, through the names that the block gives.
inline bool depends_on_tiles(const Expr& value, const Block& block) {
  return reads_scope({value}, Scope::Shared) || reads_scope({value}, Scope::Fragment) ||
         any_of(block, [&](const Stmt& stmt) {
           const auto* let = stmt.as<Let>();
           return let != nullptr && uses(value, let->variable) && depends_on_tiles(let->value, block);
         });
}

/// A Break that cannot move up sets a flag, which the next iteration tests first.
///
///   for k: a;  if c: break;  b     becomes     for k: if done: break;  a;  done = c;  if not c: b
inline Block with_breaks_first(For loop, const AccessCounts& in_launch) {
  if (!any_of(loop.body, is_exit<BreakLoop>)) return {loop};
  const Block written = loop.body;
  const AccessCounts in_loop = count_accesses(written);
  const size_t settled = hoist_exits<BreakLoop>(loop.body, [&](const Stmt& stmt) {
    const Optional<TileLoad> load = TileLoad::of(stmt);
    return load && in_launch.contains(load->tile) && in_loop.at(load->tile) == in_launch.at(load->tile) &&
           starts_by_overwriting(written, load->tile);
  });
  const Access done{make_tile("done", DType::Bool, Scope::Local, {})};
  Block body = loop.body;
  for (size_t i = body.size(); i-- > settled;) {
    if (!is_exit<BreakLoop>(body[i])) continue;
    const Expr taken = body[i].as<Branch>()->condition;
    if (depends_on_tiles(taken, loop.body)) return {loop};
    const Block rest =
        located({Store{done, taken}, Branch{negation(taken), part_of(body, i + 1, body.size())}}, body[i].location());
    body.cut_to(i);
    append(body, rest);
  }
  if (!effects_of(body).written.contains(done.buffer)) return {loop};
  const Variable ends = make_variable("done", DType::Bool);
  loop.body = Block{Let{ends, load(done)}, Branch{ends, {BreakLoop{}}}};
  append(loop.body, body);
  return {Allocate{done.buffer}, Store{done, truth(false)}, loop};
}

/// Loop coalescing, so that the pipeline does not drain at the end of each inner loop.
///
///   for r < n: pipelined for c < 4: body     becomes     pipelined for i < n * 4: r = i / 4;  c = i % 4;  body
inline Block coalesced(const For& outer) {
  const auto* inner = outer.body.empty() ? nullptr : outer.body.back().as<For>();
  const auto is_plain = [](const For& loop) {
    return loop.kind == LoopKind::Serial || loop.kind == LoopKind::Pipelined;
  };
  if (inner == nullptr || !is_plain(outer) || !is_plain(*inner) ||
      (outer.kind != LoopKind::Pipelined && inner->kind != LoopKind::Pipelined) || !is_literal(inner->extent) ||
      integer_of(inner->extent) < 1 || may_jump_out(inner->body) || !has_tile_load(inner->body))
    return {outer};
  const BufferSet written = effects_of(inner->body).written;
  const Variable counter = make_variable(inner->variable->name);
  Block block;
  Block body{Let{outer.variable, floor_div(counter, inner->extent)},
             Let{inner->variable, floor_mod(counter, inner->extent)}};
  for (const Stmt& stmt : part_of(outer.body, 0, outer.body.size() - 1)) {
    if (!KindList<Let, Allocate>::holds(stmt) || overlaps(written, effects_of({stmt}).read)) return {outer};
    (stmt.is<Let>() ? body : block).push_back(stmt);
  }
  append(body, inner->body);
  const For& staged = inner->kind == LoopKind::Pipelined ? *inner : outer;
  block.emplace_back(For{counter, outer.extent * inner->extent, body, LoopKind::Pipelined, staged.stages},
                     outer.body.back().location());
  return block;
}

/// A scope has one side, so a branch whose sides load tiles becomes two. If they do nothing else, each takes the rest
/// of the iteration along, which reads those tiles.
inline Block with_one_sided_branches(const Block& block, bool may_duplicate = true) {
  const auto only_loads = [](const Block& side) {
    return all_of(side, [](const Stmt& stmt) { return stmt.is<Let>() || TileLoad::of(stmt).has_value(); });
  };
  Block out;
  for (size_t i = 0; i < block.size(); ++i) {
    if (!block[i].is<Branch>() || !has_tile_load({block[i]})) {
      out.push_back(block[i]);
      continue;
    }
    Branch branch = *block[i].as<Branch>();
    const SourceLocation where = block[i].location();
    if (may_duplicate && !branch.otherwise.empty() && only_loads(branch.then) && only_loads(branch.otherwise)) {
      const Block rest = part_of(block, i + 1, block.size());
      append(branch.then, rest);
      append(branch.otherwise, with_new_names(rest, {}));
      i = block.size();
    }
    out.emplace_back(Branch{branch.condition, with_one_sided_branches(branch.then, false)}, where);
    if (!branch.otherwise.empty())
      out.emplace_back(Branch{negation(branch.condition), with_one_sided_branches(branch.otherwise, false)}, where);
  }
  return out;
}

}  // namespace tile::detail
