// Replaces the tile operations that need no instruction of their own by Parallel loops, before layout inference.
#pragma once

#include "tile/ops/operations.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Expands to loops every operation but gemms, reductions, scans and the copies that a pipeline may take over.
///
///   fill(F, 0)     becomes     parallel i, j: F[i, j] = 0
struct ExpandElementwiseOperations {
  static constexpr Contract contract{.name = "expand_elementwise_operations", .needs = Form::PlannedGemms};

  static Function run(Function function) {
    function.body = expand_operations(function.body, [](const Stmt& stmt) {
      if (const auto* copy = stmt.as<Copy>())
        return copy->source.buffer->scope != Scope::Global || copy->target.buffer->scope != Scope::Shared;
      return !KindList<Gemm, Reduce, Scan>::holds(stmt);
    });
    return function;
  }
};

}  // namespace tile::detail
