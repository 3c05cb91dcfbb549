// Writes out the rounding of a tf32 gemm's operands, for the interpreter and for C.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// Gives each tf32 gemm operands that have lost their low bits already.
inline Function truncate_tf32(Function function) {
  function.body = rewrite(function.body, [](const Stmt& stmt) {
    return stmt.is<Gemm>() && stmt.as<Gemm>()->tf32 ? stmt.as<Gemm>()->on_truncated_operands() : Block{stmt};
  });
  return function;
}

}  // namespace tile::detail
