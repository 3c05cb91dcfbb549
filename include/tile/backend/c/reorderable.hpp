// Which code the passes for a CPU may move.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/backend/c/instructions.hpp"
#include "tile/ops/operations.hpp"

namespace tile::detail::cpu {

/// Whether the block always runs to its end, and does nothing but compute, read and write. Atomics, which may order
/// other accesses, and every kind that is not listed here keep their place.
inline bool is_plain(const Block& block) {
  using Plain = KindList<Let, Allocate, Store, For, ParallelFor, Branch>;
  bool plain = true;
  walk(block, [&](const Stmt& stmt) {
    const bool is_operation = TileOperations::holds(stmt) && !stmt.is<AtomicUpdate>();
    plain = plain && (Plain::holds(stmt) || CStatements::holds(stmt) || is_operation);
  });
  return plain;
}

}  // namespace tile::detail::cpu
