#pragma once

#include "tile/ops/operations.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// Expands to loops every operation but gemms, reductions and the copies that a pipeline may take over.
struct ExpandElementwiseOperations {
  static constexpr Contract contract{.name = "expand_elementwise_operations", .needs = Form::PlannedGemms};

  static Function run(Function function) {
    function.body = expand_operations(function.body, [](const Stmt& stmt) {
      if (const auto* copy = stmt.as<Copy>())
        return copy->source.buffer->scope != Scope::Global || copy->target.buffer->scope != Scope::Shared;
      return !stmt.is<Gemm>() && !stmt.is<Reduce>();
    });
    return function;
  }
};

}  // namespace tile::detail
