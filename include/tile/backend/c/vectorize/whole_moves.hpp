// Copies of narrow elements in whole registers.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/instructions.hpp"

namespace tile::detail::cpu {

/// A vector has as many lanes as fit a register at 4 bytes each, since arithmetic and masks widen them. A loop whose
/// `code` only moves narrower ones can make several steps at once. Nothing for any other loop.
inline Optional<Block> in_whole_registers(const Variable& step, const Expr& steps, const Block& code,
                                          int64_t register_bytes, Analyzer& analyzer) {
  const Store* store = !code.empty() ? code.back().as<Store>() : nullptr;
  if (store == nullptr || code.size() != 1 || store->value->op != Op::Load || store->value->lanes == 1 ||
      store->value->args.size() != 1 || store->target.indices.size() != 1) {
    return std::nullopt;
  }
  const Expr& moved = store->value;
  const int64_t most = std::min(register_bytes / (moved->lanes * bytes_of(moved->type)), analyzer.range(steps).high);
  if (most < 2 || step_of(moved->args[0], step) != moved->lanes ||
      step_of(store->target.indices[0], step) != moved->lanes) {
    return std::nullopt;
  }
  const auto at_once = static_cast<int>(std::bit_floor(to_bits(most)));
  const Expr whole = analyzer.simplify(floor_div(steps, at_once));
  const Block wide{Stmt(Store{store->target, vector_load({moved->buffer, moved->args}, moved->lanes * at_once)},
                        code[0].location())};
  Block block{make_loop("register", whole, LoopKind::Serial, [&](const Expr& i) {
    return substitute(wide, {{step, i * at_once}});
  })};
  if (!analyzer.is_multiple(steps, at_once)) {
    block.push_back(make_loop("rest", floor_mod(steps, at_once), LoopKind::Serial, [&](const Expr& i) {
      return substitute(code, {{step, whole * at_once + i}});
    }));
  }
  return block;
}

}  // namespace tile::detail::cpu
