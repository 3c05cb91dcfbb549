// Whether statements or iterations depend on each other, for the passes that move or merge them.
#pragma once

#include "tile/analysis/effects.hpp"
#include "tile/arith/linear.hpp"
#include "tile/ir/build.hpp"

namespace tile::detail {

inline bool overlaps(const BufferSet& some, const BufferSet& others) {
  return any_of(others, [&](const Buffer& buffer) { return overlaps(some, buffer); });
}

/// Whether the order of two pieces of code matters.
inline bool conflict(const Effects& a, const Effects& b) {
  return overlaps(a.written, b.written) || overlaps(a.written, b.read) || overlaps(a.read, b.written);
}

inline BufferSet buffers_read_by(const Expr& value) {
  BufferSet read;
  walk(value, [&](const Expr& node) {
    if (node->buffer) read.insert(node->buffer);
  });
  return read;
}

/// The statements from `first` up to `end`.
inline Block part_of(const Block& block, size_t first, size_t end) {
  return {block.begin() + static_cast<int64_t>(first), block.begin() + static_cast<int64_t>(end)};
}

using AccessCounts = Map<Buffer, int64_t>;

inline AccessCounts count_accesses(const Block& block) {
  AccessCounts counts;
  for_accesses(block, [&](const Access& access, Use) { ++counts[access.buffer]; });
  return counts;
}

/// How far `index` moves for each step of `variable`, if that is a constant.
inline std::optional<int64_t> step_of(const Expr& index, const Variable& variable) {
  const Linear sum = to_linear(index);
  for (const Term& term : sum.terms) {
    if (term.atom->variable != variable && uses(term.atom, variable)) return std::nullopt;
  }
  return sum.coefficient_of(variable);
}

/// Whether two lists of indices name one element whenever they are evaluated.
inline bool same_element(const Exprs& a, const Exprs& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Expr& x, const Expr& y) {
    const Linear gap = difference(to_linear(x), to_linear(y));
    return gap.is_constant() && gap.constant == 0 && !x->reads_memory;
  });
}

/// The variables that the block's statements bind, at any depth.
inline Set<Variable> variables_bound_in(const Block& block) {
  struct Collector final : Fields {
    void binds(const char* /*name*/, Variable& variable) override {
      if (variable) found.insert(variable);
    }
    Set<Variable> found;
  } collector;
  walk(block, [&](const Stmt& stmt) { stmt.inspect(collector); });
  return std::move(collector.found);
}

inline BufferSet declared_in(const Block& block) {
  BufferSet tiles;
  walk(block, [&](const Stmt& stmt) {
    if (const auto* tile = stmt.as<Allocate>()) tiles.insert(tile->buffer);
  });
  return tiles;
}

inline bool uses_any(const Expr& value, const Set<Variable>& variables) {
  return (value->variable && variables.contains(value->variable)) ||
         any_of(value->args, [&](const Expr& arg) { return uses_any(arg, variables); });
}

/// Whether every access to `buffer` in an iteration is to one element, which no other iteration has.
inline bool is_private_to_iteration(const Buffer& buffer, const ParallelFor& loop) {
  Optional<Exprs> element;
  bool single = true;
  for_accesses(loop.body, [&](const Access& access, Use) {
    if (access.buffer != buffer) return;
    if (!element) element = access.indices;
    single = single && same_element(*element, access.indices);
  });
  if (!element || !single) return false;
  const Set<Variable> inner = variables_bound_in(loop.body);
  if (any_of(*element, [&](const Expr& index) { return uses_any(index, inner); })) return false;
  for (size_t axis = 0; axis < loop.variables.size(); ++axis) {
    Set<Variable> others;
    others.insert_all(loop.variables);
    others.erase(loop.variables[axis]);
    const auto follows = [&](const Expr& index) {
      return step_of(index, loop.variables[axis]).value_or(0) != 0 && !uses_any(index, others);
    };
    if (!is_literal(loop.extents[axis], 1) && !any_of(*element, follows)) return false;
  }
  return true;
}

/// The loop's body at `coordinate`.
inline Block body_at(const ParallelFor& loop, const Exprs& coordinate) {
  Bindings values;
  for (size_t axis = 0; axis < coordinate.size(); ++axis) values[loop.variables[axis]] = coordinate[axis];
  return substitute(loop.body, values);
}

/// Applies `change` to the block and to every block inside it, inner ones first.
inline Block map_every_block(const Block& block, FunctionRef<Block(Block)> change) {
  Block result;
  for (const Stmt& stmt : block)
    result.push_back(map_blocks(stmt, [&](const Block& inner) { return map_every_block(inner, change); }));
  return change(std::move(result));
}

}  // namespace tile::detail
