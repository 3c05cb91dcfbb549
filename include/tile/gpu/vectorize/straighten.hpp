// Brings a thread's statements into the straight line in which neighbouring accesses can be seen.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/gpu/vectorize/lanes.hpp"

namespace tile::detail {

/// Whether the block only computes, reads and writes, and runs to its end. Nothing in it then orders memory.
inline bool is_unordered(const Block& block) {
  bool plain = !may_jump_out(block);
  walk(block, [&](const Stmt& stmt) {
    plain = plain && (KindList<Let, Allocate, Store, For, Branch, BreakLoop, CallFunction, Print>::holds(stmt) ||
                      (stmt.is<Atomic>() && !stmt.as<Atomic>()->result));
  });
  return plain;
}

/// Puts short index expressions in place of their names, which would hide that an index is linear. The Lets stay.
inline Block with_indices_written_out(const Block& block, Bindings known = {}) {
  constexpr int largest_inlined = 48;
  Block result;
  for (const Stmt& original : block) {
    Stmt stmt =
        known.empty() ? original : map_own_exprs(original, [&](const Expr& value) { return substitute(value, known); });
    if (const auto* let = stmt.as<Let>(); let != nullptr && let->value->type == index_type &&
                                          !let->value->reads_memory && let->value->size <= largest_inlined)
      known[let->variable] = let->value;
    result.push_back(map_blocks(stmt, [&](const Block& inner) { return with_indices_written_out(inner, known); }));
  }
  return result;
}

/// The bytes of the narrowest element of memory that the loop walks along a row; 0 if it walks none.
inline int64_t bytes_walked_by(const For& loop) {
  int64_t narrowest = 0;
  for_accesses(loop.body, [&](const Access& access, Use) {
    if (!is_in_memory(access.buffer) || access.indices.empty() || !uses(access.indices.back(), loop.variable)) return;
    const int64_t bytes = bytes_of(access.buffer->type);
    narrowest = narrowest == 0 ? bytes : std::min(narrowest, bytes);
  });
  return is_unordered(loop.body) ? narrowest : 0;
}

/// The loop's iterations from `first`, written out.
inline Block iterations_of(const For& loop, const Expr& first, int64_t count) {
  Block block;
  for (int64_t step = 0; step < count; ++step)
    append(block, with_new_names(loop.body, {{loop.variable, first + step}}));
  return block;
}

/// Unrolls the short loops that walk along a row, to at most `budget` statements each.
inline Block with_short_loops_unrolled(const Block& block, int64_t budget) {
  return rewrite(block, [&](const Stmt& stmt) -> Block {
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || !is_literal(loop->extent) || integer_of(loop->extent) > budget ||
        bytes_walked_by(*loop) == 0)
      return {stmt};
    int64_t size = 0;
    walk(loop->body, [&](const Stmt& inner) { size += inner.is<Let>() ? 0 : integer_of(loop->extent); });
    return size <= budget ? iterations_of(*loop, 0, integer_of(loop->extent)) : Block{stmt};
  });
}

inline bool same_access(const Access& a, const Access& b) {
  return a.buffer == b.buffer && same_shape(a.indices, b.indices);
}

/// If-conversion: `if c: A[i] = x else: A[i] = y` becomes `A[i] = select(c, x, y)`.
inline Block with_stores_merged(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) -> Block {
    const auto* branch = stmt.as<Branch>();
    if (branch == nullptr || branch->then.size() != 1 || branch->otherwise.size() != 1) return {stmt};
    const auto* yes = branch->then[0].as<Store>();
    const auto* no = branch->otherwise[0].as<Store>();
    if (yes == nullptr || no == nullptr || !is_in_memory(yes->target.buffer) || !same_access(yes->target, no->target))
      return {stmt};
    return {Store{yes->target, choose(branch->condition, yes->value, no->value)}};
  });
}

/// A load of what an earlier statement stored takes the value, so that neither has to stay between the statements.
inline Block with_stores_forwarded(Block block) {
  for (size_t position = 0; position < block.size(); ++position) {
    const Stmt stmt = block[position];
    const auto* store = stmt.as<Store>();
    if (store == nullptr || !is_in_memory(store->target.buffer) ||
        any_of(store->target.indices, [](const Expr& index) { return index->reads_memory; }))
      continue;
    // The name goes inside the rounding, which the store may share with its neighbour.
    const Expr& exact = store->value->op == Op::Cast ? store->value->args[0] : store->value;
    const Variable name = make_variable("stored", exact->type);
    const Expr value = cast_to(store->value->type, name);
    const bool may_be_dropped = store->target.buffer->scope == Scope::Global;
    const Replacements seen{{load(store->target), may_be_dropped
                                                      ? choose(is_inside(store->target), value, literal(value->type, 0))
                                                      : value}};
    bool is_read = false;
    for (size_t later = position + 1; later < block.size(); ++later) {
      bool overwrites = false;
      bool reads = false;
      for_accesses({block[later]}, [&](const Access& access, Use use) {
        overwrites = overwrites || (is_write(use) && may_meet(access, store->target));
        reads = reads || (use == Use::Read && same_access(access, store->target));
      });
      if (overwrites && has_blocks(block[later])) break;
      if (reads) block[later] = with_replaced({block[later]}, seen)[0];
      is_read = is_read || reads;
      if (overwrites) break;
    }
    if (!is_read) continue;
    block[position] = Stmt(Store{store->target, value}, stmt.location());
    block.insert(block.begin() + static_cast<int64_t>(position++), Stmt(Let{name, exact}, stmt.location()));
  }
  return block;
}

}  // namespace tile::detail
