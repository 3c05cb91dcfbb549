// The list of tile operations. Each states, in its own file, the regions it uses, its checks and its meaning.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/atomic.hpp"
#include "tile/ops/combine.hpp"
#include "tile/ops/fill.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/ops/reduce.hpp"
#include "tile/ops/scan.hpp"
#include "tile/ops/sort.hpp"

namespace tile::detail {

template <class T>
concept TileOperation = StatementKind<T> && requires(const T& operation) {
  operation.check(SourceLocation{});
  { operation.meaning() } -> std::same_as<Block>;  // loops, and simpler operations
};

template <TileOperation... Operations>
using OperationList = KindList<Operations...>;

using TileOperations = OperationList<AtomicUpdate, Combine, Copy, Fill, Gemm, Reduce, Scan, Sort>;

/// Whether `stmt` is an operation that each thread carries out by itself, on its own Local.
inline bool is_local_operation(const Stmt& stmt) {
  if (!TileOperations::holds(stmt)) return false;
  bool writes_local = false;
  for_own_accesses(stmt, [&](const Access& access, Use use) {
    writes_local |= is_write(use) && access.buffer->scope == Scope::Local;
  });
  return writes_local;
}

inline Block without_parallel_loops(const Block& block) {
  return rewrite(block, [](const Stmt& stmt) {
    return stmt.is<ParallelFor>() ? serialized(*stmt.as<ParallelFor>()) : Block{stmt};
  });
}

/// Replaces the operations that `should_expand` picks, and those that they expand to, by their meaning.
inline Block expand_operations(const Block& block, FunctionRef<bool(const Stmt&)> should_expand) {
  return rewrite(block, [&](const Stmt& stmt) {
    Block result{stmt};
    TileOperations::dispatch(stmt, [&](const auto& operation) {
      if (!should_expand(stmt)) return;
      result = expand_operations(operation.meaning(), should_expand);
      if (is_local_operation(stmt)) result = without_parallel_loops(result);
    });
    return result;
  });
}

}  // namespace tile::detail
