// A comparison of indices as one linear sum, for finding where in a loop it changes.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// The condition or its opposite, with no Not above its comparisons of integers.
inline Expr negated_if(bool negates, const Expr& condition) {
  const Exprs& args = condition->args;
  const Op op = condition->op;
  if (op == Op::Not) return negated_if(!negates, args[0]);
  if (op == Op::And || op == Op::Or)
    return binary((op == Op::And) != negates ? Op::And : Op::Or, negated_if(negates, args[0]),
                  negated_if(negates, args[1]));
  if (negates && (op == Op::Less || op == Op::LessEqual) && !is_float(args[0]->type))
    return binary(op == Op::Less ? Op::LessEqual : Op::Less, args[1], args[0]);
  return negates ? negation(condition) : condition;
}

/// The two sides of a comparison of indices as `varying + uniform`, to be compared with zero.
struct Gap {
  Linear varying;
  Expr uniform;
};

/// `right - left` in two parts. The uniform one cannot overflow, even if an operand is near the end of its range: such
/// a term is clamped to where it still decides the sign.
inline Optional<Gap> gap_of(const Analyzer& analyzer, const Expr& comparison,
                            FunctionRef<bool(const Expr&)> is_uniform) {
  constexpr int64_t moderate = int64_t{1} << 58;
  const Linear left = to_linear(comparison->args[0]);
  const Linear right = to_linear(comparison->args[1]);
  const Interval allowed{-moderate, moderate};
  if (!Interval{left.constant, left.constant}.within(allowed) ||
      !Interval{right.constant, right.constant}.within(allowed))
    return std::nullopt;
  const Linear whole = difference(right, left);
  Linear varying;
  Linear bounded{whole.constant};
  Expr clamped = 0;
  for (const Term& term : whole.terms) {
    if (term.coefficient > INT32_MAX || term.coefficient < -INT32_MAX) return std::nullopt;
    if (!is_uniform(term.atom)) {
      varying.terms.push_back(term);
    } else if (analyzer.range(term.atom * term.coefficient).within(allowed)) {
      bounded.terms.push_back(term);
    } else if (is_literal(clamped, 0)) {
      const int64_t limit = 8 * moderate / std::abs(term.coefficient);
      clamped = minimum(maximum(term.atom, -limit), limit) * term.coefficient;
    } else {
      return std::nullopt;
    }
  }
  if (!analyzer.range(to_expr(bounded)).within({-2 * moderate, 2 * moderate})) return std::nullopt;
  return Gap{varying, clamped + to_expr(bounded)};
}

}  // namespace tile::detail
