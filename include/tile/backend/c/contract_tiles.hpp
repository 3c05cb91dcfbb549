// Array contraction: a tile that only passes values within one iteration becomes a scalar.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// The body with each value stored to `tile` named instead, if every store stands directly in it and one comes first.
inline Optional<Block> with_values_named(const Block& body, const Buffer& tile) {
  Block result;
  Expr current;
  bool possible = true;
  const auto forward = [&](const auto& self, const Expr& value) -> Expr {
    if (value->buffer != tile) return map_args(value, [&](const Expr& arg) { return self(self, arg); });
    possible = possible && current.defined();
    return possible ? current : value;
  };
  for (const Stmt& original : body) {
    const Stmt stmt = map_exprs({original}, [&](const Expr& value) { return forward(forward, value); })[0];
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->target.buffer == tile) {
      const Variable named = make_variable(tile->name, tile->type);
      result.emplace_back(Let{named, store->value}, stmt.location());
      current = named;
    } else {
      possible = possible && !effects_of({stmt}).touches(tile);
      result.push_back(stmt);
    }
  }
  return possible ? Optional(std::move(result)) : std::nullopt;
}

/// A tile that only carries a value from one statement of an iteration to a later one needs no memory. After fusion
/// this is what removes a copy into a tile that the next loop consumes.
///
///   parallel i:                      parallel i:
///     t[i] = A[i] * 2        ->        let t = A[i] * 2
///     B[i] = t[i] + 1                  B[i] = t + 1
struct ContractTiles {
  static constexpr Contract contract{.name = "contract_tiles", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      const Block body = without_dead_code(launch.body);
      const AccessCounts everywhere = count_accesses(body);
      return rewrite(body, [&](const Stmt& stmt) -> Block {
        if (!stmt.is<ParallelFor>()) return {stmt};
        ParallelFor loop = *stmt.as<ParallelFor>();
        const AccessCounts here = count_accesses(loop.body);
        BufferSet tried;  // each try reads the whole body
        for (const Stmt& inner : stmt.as<ParallelFor>()->body) {
          const Buffer tile = inner.is<Store>() ? inner.as<Store>()->target.buffer : nullptr;
          if (!tile || tile->scope == Scope::Global || tile->shape.empty() || !tried.insert(tile) ||
              here.at(tile) != everywhere.at(tile) || !is_private_to_iteration(tile, loop)) {
            continue;
          }
          loop.body = with_values_named(loop.body, tile).value_or(loop.body);
        }
        return {loop};
      });
    });
  }
};

}  // namespace tile::detail::cpu
