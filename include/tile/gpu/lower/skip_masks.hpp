#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/arith/linear.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// A loop that only masks a fragment, x = select(kept, x, y), is skipped in the trips where its corners show that all
/// is kept. So a loop over tiles has unmasked trips in the interior, and masked ones at its edges.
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
