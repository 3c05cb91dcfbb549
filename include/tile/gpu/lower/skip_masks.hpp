// Skips a mask, such as attention's causal one, for the tiles in which it changes nothing.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// A loop that only masks a fragment is skipped where its corners show that all is kept. So a loop over tiles has
/// unmasked iterations in the interior, and masked ones at its edges.
///
///   parallel i < 64:                        becomes     if not (first + 63 < n):
///     F[i] = select(first + i < n, F[i], 0)               the same loop
struct SkipMasks {
  static constexpr Contract contract{.name = "skip_masks", .needs = Form::FragmentLayouts};

  static Function run(Function function) {
    function.body = rewrite(function.body, [](const Stmt& stmt) -> Block {
      const auto* loop = stmt.as<ParallelFor>();
      const Optional<Stmt> only = loop != nullptr && loop->layout ? sole_statement(loop->body) : std::nullopt;
      const auto* store = only ? only->as<Store>() : nullptr;
      if (store == nullptr || store->target.buffer->scope != Scope::Fragment || store->value->op != Op::Select ||
          !same(store->value->args[1], load(store->target)))
        return {stmt};
      return {Branch{negation(holds_throughout(store->value->args[0], *loop)), {stmt}}};
    });
    return function;
  }
};

}  // namespace tile::detail
