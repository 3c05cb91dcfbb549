// The first pass for a CPU, which takes out of a kernel what only a GPU has.
#pragma once

#include "tile/ir/visit.hpp"
#include "tile/ops/operations.hpp"
#include "tile/passes/pass.hpp"
#include "tile/passes/truncate_tf32.hpp"

namespace tile::detail {

/// What sm_count() is in C: enough blocks for its threads to share evenly.
inline constexpr int64_t c_sm_count = 256;

inline Expr without_approximations(const Expr& value) {
  Expr result = map_args(value, without_approximations);
  if (value->op == Op::FastReciprocal) return binary(Op::Div, number(value->type, 1), result->args[0]);
  if (value->op != Op::FastLog2 && value->op != Op::FastTanh) return result;
  return make_op(value->op == Op::FastLog2 ? Op::Log2 : Op::Tanh, value->type, result->args);
}

/// For a processor: what only speeds a GPU up goes.
///
///   launch(sm_count): y = fast_reciprocal(x)      ->      launch(256): y = 1 / x
struct RemoveGpuFeatures {
  static constexpr Contract contract{.name = "remove_gpu_features", .needs = Form::Unscheduled, .gives = Form::NoRoles};

  static Function run(Function function) {
    if (function.sm_count) {
      function.body = substitute(function.body, {{function.sm_count, c_sm_count}});
      function.dynamic.erase_if([&](const Variable& one) { return one == function.sm_count; });
      function.sm_count = nullptr;
    }
    function.body = rewrite(map_exprs(function.body, without_approximations), [](const Stmt& stmt) -> Block {
      return {stmt.is<Allocate>() ? Allocate{stmt.as<Allocate>()->buffer} : stmt};
    });
    return truncate_tf32(std::move(function));
  }
};

}  // namespace tile::detail
