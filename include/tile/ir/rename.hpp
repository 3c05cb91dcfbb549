// Fresh names for what a block declares, for the passes that unroll, peel or inline it.
#pragma once

#include <utility>

#include "tile/ir/visit.hpp"

namespace tile::detail {

/// The variables that the statement itself names.
inline List<Variable> bound_by(const Stmt& stmt) {
  struct Collector final : Fields {
    void binds(const char* /*name*/, Variable& variable) override {
      if (variable) bound.push_back(variable);
    }
    List<Variable> bound;
  } collector;
  stmt.inspect(collector);
  return collector.bound;
}

/// The block with new variables and tiles for those that it declares at its top level, so that it can stand beside a
/// copy of itself, and with `known` put in.
inline Block with_new_names(Block block, Bindings known) {
  struct Renamer final : Fields {
    void binds(const char* /*name*/, Variable& variable) override {
      if (!variable) return;
      const Variable old = std::exchange(variable, make_variable(variable->name, variable->type, variable->lanes));
      variables[old] = variable;
    }
    void declares(Buffer& buffer) override { buffers[buffer] = make_buffer(*buffer); }
    Bindings variables;
    BufferMap buffers;
  } renamer;
  renamer.variables = std::move(known);
  for (Stmt& stmt : block) {
    if (!has_blocks(stmt)) stmt = stmt.edited(renamer);
  }
  if (!renamer.buffers.empty()) block = replace_buffers(block, renamer.buffers);
  return renamer.variables.empty() ? block : substitute(block, renamer.variables);
}

}  // namespace tile::detail
