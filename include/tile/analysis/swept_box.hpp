// The box of a tensor that one access sweeps while a Parallel loop runs.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/analyzer.hpp"

namespace tile::detail {

inline bool has_partial_operation(const Expr& value) {
  return is_partial(value) || any_of(value->args, has_partial_operation);
}

struct SweptBox {
  Region region;   // with constant extents, and a corner that can be evaluated before the loop
  Exprs position;  // of the element within it

  /// The analyzer knows the ranges of the `inner` variables.
  static Optional<SweptBox> of(Analyzer& analyzer, const Access& element, const Set<Variable>& inner) {
    SweptBox box{{{element.buffer}}, {}};
    for (const Expr& index : element.indices) {
      const Linear sum = to_linear(analyzer.simplify(index));
      Linear corner{sum.constant};
      Linear offset;
      for (const Term& term : sum.terms) (uses_any(term.atom, inner) ? offset : corner).terms.push_back(term);
      const Interval reach = analyzer.range(to_expr(offset));
      if (!reach.within(int32_range) || may_fault(to_expr(offset)) || has_partial_operation(to_expr(corner)))
        return std::nullopt;
      box.region.indices.push_back(to_expr(offset_by(corner, reach.low)));
      box.region.extents.push_back(offset.is_constant() ? Expr() : Expr(reach.high - reach.low + 1));
      if (!offset.is_constant()) box.position.push_back(to_expr(offset_by(offset, -reach.low)));
    }
    return box;
  }
};

}  // namespace tile::detail
