// The order of dynamic arguments that release 0.1.0 traced when GCC built it. Its tuning records are found by that
// text.
#pragma once

#include "tile/ir/function.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// Declares each tensor's dynamic strides before its dynamic extents.
inline Function with_strides_declared_first(Function function) {
  List<Variable> order;
  const auto meet = [&](const Expr& part) {
    if (find_item(function.dynamic, part->variable) != function.dynamic.end() &&
        find_item(order, part->variable) == order.end())
      order.push_back(part->variable);
  };
  for (const Parameter& parameter : function.parameters) {
    if (!parameter.tensor) continue;
    for (const Expr& stride : parameter.tensor->strides) walk(stride, meet);
    for (const Expr& extent : parameter.tensor->shape) walk(extent, meet);
  }
  for (const Variable& variable : function.dynamic) meet(variable);
  function.dynamic = order;
  return function;
}

}  // namespace tile::detail
