// Loops over rows that lie in memory as pages.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/analyzer.hpp"

namespace tile::detail::cpu {

/// The length of the pieces that `value` loads as `counter` goes through `extent`: a remainder of it is in an index.
/// All of `extent` if there is none.
inline int64_t page_along(const Expr& value, const Variable& counter, int64_t extent) {
  constexpr int64_t shortest = 8;  // other remainders pick bits or bytes from words
  const auto look_at = [&](const Expr& part) {
    if (part->op != Op::FloorMod || !is_literal(part->args[1]) || step_of(part->args[0], counter) != 1) return;
    const int64_t period = integer_of(part->args[1]);
    if (period >= shortest && extent % period == 0) extent = period;
  };
  walk(value, [&](const Expr& node) {
    if (node->op != Op::Load) return;
    for (const Expr& index : node->args) walk(index, look_at);
  });
  return extent;
}

/// `value` with names, which go to `lets`, for the look-ups in its indices that are sure to be made and that do not
/// change `within` a page.
inline Expr with_named_pages(const Expr& value, const Set<Variable>& within, Block& lets, bool is_index = false) {
  if (value->op == Op::Select || value->op == Op::And || value->op == Op::Or) return value;
  if (value->op == Op::Load && is_index && !uses_any(value, within)) return add_let(lets, "page", value);
  return map_args(
      value, [&](const Expr& arg) { return with_named_pages(arg, within, lets, is_index || value->op == Op::Load); });
}

/// A Parallel loop whose last axis goes page by page, so that each page is looked up and guarded once. Its body must
/// not write what it looks up.
inline ParallelFor in_pages(Exprs extents, int64_t page, FunctionRef<Block(const Exprs&)> body) {
  if (is_literal(extents.back(), page)) return make_parallel(extents, body);
  extents.back() = integer_of(extents.back()) / page;
  extents.push_back(page);
  return make_parallel(extents, [&](Exprs at) {
    const Variable within = at.back()->variable;
    at.pop_back();
    Analyzer analyzer;
    analyzer.bind_range(within, page);
    at.back() = at.back() * page + within;
    Block block;
    for (const Stmt& stmt : body(at)) {
      const Stmt named = map_own_exprs(
          stmt, [&](const Expr& value) { return with_named_pages(analyzer.simplify(value), {within}, block); });
      block.push_back(named);
    }
    return block;
  });
}

}  // namespace tile::detail::cpu
