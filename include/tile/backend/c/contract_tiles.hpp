// Array contraction: a tile that only passes values within one iteration becomes a scalar.
#pragma once

#include "tile/analysis/overwrites.hpp"
#include "tile/backend/c/dead_code.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// The body with each value stored to `tile` named instead, if every store stands directly in it. Unless it
/// `may_read` the tile, one must come first.
inline Optional<Block> with_values_named(const Block& body, const Buffer& tile, bool may_read) {
  Block result;
  Expr current;
  bool possible = true;
  const auto forward = [&](const auto& self, const Expr& value) -> Expr {
    if (value->buffer != tile) return map_args(value, [&](const Expr& arg) { return self(self, arg); });
    possible = possible && (may_read || current.defined());
    return current.defined() ? current : value;
  };
  for (const Stmt& original : body) {
    const Stmt stmt = map_exprs({original}, [&](const Expr& value) { return forward(forward, value); })[0];
    if (const auto* store = stmt.as<Store>(); store != nullptr && store->target.buffer == tile) {
      const Variable named = make_variable(tile->name, tile->type);
      result.emplace_back(Let{named, store->value}, stmt.location());
      current = named;
    } else {
      const Effects effects = effects_of({stmt});
      possible = possible && !effects.written.contains(tile) && !(current.defined() && effects.touches(tile));
      result.push_back(stmt);
    }
  }
  return possible ? Optional(std::move(result)) : std::nullopt;
}

/// Without the stores of each loop that is the last to use a tile, if the block has all its uses and starts it afresh.
inline Block without_last_stores(Block block, const AccessCounts& everywhere) {
  if (!any_of(block, [](const Stmt& stmt) { return stmt.is<ParallelFor>(); })) return block;
  const AccessCounts in_block = count_accesses(block);
  BufferSet used_later;
  for (size_t position = block.size(); position-- > 0;) {
    const Stmt stmt = block[position];
    if (const auto* original = stmt.as<ParallelFor>()) {
      ParallelFor loop = *original;
      for (const Stmt& inner : original->body) {
        const Buffer tile = inner.is<Store>() ? inner.as<Store>()->target.buffer : nullptr;
        if (tile && tile->scope != Scope::Global && !tile->shape.empty() && used_later.insert(tile) &&
            in_block.at(tile) == everywhere.at(tile) && is_private_to_iteration(tile, loop) &&
            !any_of(inner.as<Store>()->target.indices, [](const Expr& index) { return index->reads_memory; }) &&
            starts_by_overwriting(part_of(block, 0, position), tile)) {
          loop.body = with_values_named(loop.body, tile, true).value_or(loop.body);
        }
      }
      block[position] = Stmt(std::move(loop), stmt.location());
    }
    for (const auto& [buffer, count] : count_accesses({stmt})) used_later.insert(buffer);
  }
  return block;
}

/// A tile that only carries a value from one statement of an iteration to a later one needs no memory. After fusion
/// this is what removes a copy into a tile that the next loop consumes. Nor does a tile's last loop store to it.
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
      const Block contracted = rewrite(body, [&](const Stmt& stmt) -> Block {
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
          loop.body = with_values_named(loop.body, tile, false).value_or(loop.body);
        }
        return {loop};
      });
      const AccessCounts left = count_accesses(contracted);
      return map_every_block(contracted, [&](const Block& block) { return without_last_stores(block, left); });
    });
  }
};

}  // namespace tile::detail::cpu
