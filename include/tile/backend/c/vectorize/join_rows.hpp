// Loop collapsing for rows that are shorter than a vector, such as the blocks of quantised weights: each vector then
// holds several rows.
#pragma once

#include <bit>

#include "tile/analysis/loop_interior.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// Takes the tests of tensors' edges out of the loop's body, and gives a condition under which all of them pass.
/// Undefined if there can be none.
inline Expr take_guards(ParallelFor& loop) {
  const Set<Variable> inner = variables_bound_in(loop.body);
  Replacements passed;
  Expr all = truth(true);
  bool possible = true;
  const auto take = [&](const auto& self, const Expr& test) -> void {
    if (test->op == Op::And) return self(self, test->args[0]), self(self, test->args[1]);
    if (!passed.insert(test, truth(true))) return;
    const Expr always = uses_any(test, inner) ? truth(false) : holds_throughout(test, loop);
    possible = possible && !is_literal(always, 0);
    all = both(all, always);
  };
  walk(loop.body, [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<Branch>()) take(take, branch->condition);
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        if (node->op == Op::Select && node->args[1]->op == Op::Load && node->args[1]->buffer->scope == Scope::Global)
          take(take, node->args[0]);
      });
    });
  });
  loop.body = with_replaced(loop.body, passed);
  return possible ? all : Expr();
}

/// The last axes of a loop as one, from the axis `top`. Those after it have constant extents.
struct Collapsed {
  const ParallelFor& loop;
  size_t top = loop.extents.size() - 1;
  int64_t stride = 1;  // the iterations in one step of `top`

  /// Takes axes until they make up `wanted` iterations, or none is left that could join.
  Collapsed(const ParallelFor& of, int64_t wanted) : loop(of) {
    const auto is_short = [&](const Expr& extent) {
      return is_literal(extent) && integer_of(extent) > 0 && integer_of(extent) < wanted &&
             stride * integer_of(extent) < wanted && std::has_single_bit(extent->bits);
    };
    for (; top > 0 && is_short(loop.extents[top]); --top) stride *= integer_of(loop.extents[top]);
  }

  Bindings at(const Expr& position) const {
    Bindings values;
    Expr rest = position;
    for (size_t axis = loop.extents.size() - 1; axis > top; --axis) {
      values[loop.variables[axis]] = floor_mod(rest, loop.extents[axis]);
      rest = floor_div(rest, loop.extents[axis]);
    }
    values[loop.variables[top]] = rest;
    return values;
  }

  bool moves(const Expr& index) const {
    return std::any_of(loop.variables.begin() + static_cast<int64_t>(top), loop.variables.end(),
                       [&](const Variable& variable) { return uses(index, variable); });
  }

  /// `body` in the loops of the axes before `top`.
  Block in_outer_loops(Block body) const {
    for (size_t axis = top; axis-- > 0;) body = Block{For{loop.variables[axis], loop.extents[axis], std::move(body)}};
    return body;
  }
};

/// A segmented reduction: `terms` holds `lanes` rows of `length`, and lane i of the result is the fold of row i.
///
/// Each step folds neighbours, and leaves the results of two vectors in one. The first two stay within groups of four
/// lanes, where shuffles are cheapest, and one permutation at the end brings the rows into order. The first
/// `short_steps` are sums of integers that fit 16 bits.
inline Expr fold_each_row(Block& block, Op op, const Buffer& terms, int length, int lanes, int short_steps) {
  struct Part {
    Expr vector;
    List<int> rows;  // of each lane
  };
  List<Part> parts;
  for (int first = 0; first < length * lanes; first += lanes) {
    Part& part = parts.emplace_back(Part{add_let(block, "terms", vector_load({terms, {first}}, lanes)), {}});
    for (int lane = 0; lane < lanes; ++lane) part.rows.push_back((first + lane) / length);
  }
  for (int step = 0; parts.size() > 1; ++step) {
    const auto source = [&](int lane, int odd) {
      if (step >= 2) return (lane / 4 * 2 + odd) * 4 + lane % 4;
      return lane % 4 / 2 * lanes + lane / 4 * 4 + lane % 2 * 2 + odd;
    };
    List<Part> folded;
    for (size_t i = 0; i < parts.size(); i += 2) {
      const auto half = [&](int odd) {
        return add_permute(block, parts[i].vector, parts[i + 1].vector, lanes,
                           [&](int lane) { return source(lane, odd); });
      };
      Expr total = make_variable("pairs", terms->type, lanes);
      if (step < std::min(short_steps, 2)) {
        block.emplace_back(AddPairs{total->variable, parts[i].vector, parts[i + 1].vector});
      } else {
        const Expr even = half(0);
        total = binary(op, even, half(1));
      }
      Part& part = folded.emplace_back(Part{add_let(block, "total", total), {}});
      for (int lane = 0; lane < lanes; ++lane)
        part.rows.push_back(parts[i + source(lane, 0) / lanes].rows[source(lane, 0) % lanes]);
    }
    parts = std::move(folded);
  }
  const Part& all = parts[0];
  return add_permute(block, all.vector, all.vector, lanes,
                     [&](int row) { return std::find(all.rows.begin(), all.rows.end(), row) - all.rows.begin(); });
}

}  // namespace tile::detail::cpu
