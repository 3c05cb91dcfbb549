// The analyzer's rewriting rules. An index becomes a linear sum, in which quotients and remainders by constants are
// split and joined: with 0 <= j < 8, (i * 8 + j) / 8 is i, and (i * 8 + j) % 8 is j.
#pragma once

#include <bit>
#include <numeric>

#include "tile/arith/analyzer.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail {

/// An operation on literals as a literal, unless it has no value.
inline Expr folded(const Expr& value) {
  const Exprs& args = value->args;
  const auto known = [](const Expr& arg) { return is_literal(arg); };
  if (args.empty() || value->buffer || value->op == Op::Broadcast || !all_of(args, known)) return value;
  const std::optional<Bits> result = apply_op(value->op, value->type, args[0]->type, args[0]->bits, args.back()->bits);
  return result ? literal(value->type, *result) : value;
}

TILE_API Expr Analyzer::simplify(const Expr& value) {
  if (is_literal(value)) return value;
  if (value->type == index_type) return to_expr(recombine(linearize(value)));
  Expr result = simplify_operation(value);
  const Interval known_range = result->type == DType::Bool ? range(result) : Interval{};
  return known_range.is_point() ? truth(known_range.low != 0) : result;
}

TILE_API Expr Analyzer::simplify_operation(const Expr& value) {
  if (value->op == Op::Variable) {
    const Expr alias = known(value).alias;
    return alias.defined() ? alias : value;
  }
  if (is_lazy(value->op)) return simplify_lazy(value);
  Expr result = folded(map_args(value, [&](const Expr& arg) { return simplify(arg); }));
  const Exprs& args = result->args;
  if (is_comparison(result->op) && args[0]->type == index_type)
    return simplify_comparison(result->op, args[0], args[1]);
  if (result->op == Op::Not && args[0]->op == Op::Not) return args[0]->args[0];
  if (result->op == Op::Not && (args[0]->op == Op::Less || args[0]->op == Op::LessEqual) &&
      !is_float(args[0]->args[0]->type)) {
    return binary(args[0]->op == Op::Less ? Op::LessEqual : Op::Less, args[0]->args[1], args[0]->args[0]);
  }
  if (result->op == Op::Cast && args[0]->op == Op::Cast && args[0]->type == DType::UInt64 &&
      result->type == index_type && args[0]->args[0]->type == index_type)
    return args[0]->args[0];
  // A cast that keeps the value is not needed before another one.
  if (result->op == Op::Cast && args[0]->op == Op::Cast && is_signed(result->type) && is_signed(args[0]->type)) {
    const Expr& inner = args[0]->args[0];
    if (is_integer(inner->type) && inner->type != DType::UInt64 &&
        range(inner).within(
            {as_integer(smallest_integer(args[0]->type)), as_integer(largest_integer(args[0]->type))})) {
      return cast_to(result->type, inner);
    }
  }
  return result;
}

TILE_API Expr Analyzer::simplify_lazy(const Expr& value) {
  Expr condition = simplify(value->args[0]);
  const auto when = [&](bool holds, const Expr& operand) {
    const Scope scope(*this);
    assume_simplified(condition, holds);
    return simplify(operand);
  };
  if (value->op == Op::Select) {
    if (is_literal(condition)) return simplify(value->args[condition->bits != 0 ? 1 : 2]);
    const Expr yes = when(true, value->args[1]);
    const Expr no = when(false, value->args[2]);
    return same(yes, no) ? yes : with_args(value, {condition, yes, no});
  }
  const int64_t neutral = value->op == Op::And ? 1 : 0;
  if (is_literal(condition)) return is_literal(condition, neutral) ? simplify(value->args[1]) : condition;
  Expr second = when(neutral != 0, value->args[1]);
  if (is_literal(second)) return is_literal(second, neutral) ? condition : second;
  return with_args(value, {condition, second});
}

TILE_API Expr Analyzer::simplify_comparison(Op op, const Expr& a, const Expr& b) {
  if (!is_moderate(to_linear(a)) || !is_moderate(to_linear(b))) return binary(op, a, b);
  const Linear gap = difference(to_linear(b), to_linear(a));
  const Linear reversed = scaled(gap, -1);
  if (op == Op::Less || op == Op::LessEqual) {
    if (proves_non_negative(offset_by(gap, op == Op::Less ? -1 : 0))) return truth(true);
    if (proves_non_negative(offset_by(reversed, op == Op::Less ? 0 : -1))) return truth(false);
  } else {
    if (proves_non_negative(gap) && proves_non_negative(reversed)) return truth(op == Op::Equal);
    if (proves_non_negative(offset_by(gap, -1)) || proves_non_negative(offset_by(reversed, -1)))
      return truth(op != Op::Equal);
  }
  // A windowed index is select(inside, index, -1), so its guard 0 <= it is `inside && 0 <= index`.
  if (op == Op::LessEqual && is_literal(a, 0) && b->op == Op::Select && is_literal(b->args[2], -1)) {
    return simplify(both(b->args[0], less_equal(a, b->args[1])));
  }
  return binary(op, a, b);
}

TILE_API Linear Analyzer::atom(const Expr& value) const {
  const Interval known_range = range(value);
  return known_range.is_point() ? Linear{known_range.low} : to_linear(value);
}

TILE_API Linear Analyzer::linearize(const Expr& value) {
  const Exprs& args = value->args;
  switch (value->op) {
    case Op::Literal: return {integer_of(value)};
    case Op::Add: return std::move(linearize(args[0]).add(linearize(args[1])));
    case Op::Sub: return difference(linearize(args[0]), linearize(args[1]));
    case Op::Neg: return scaled(linearize(args[0]), -1);
    default: break;
  }
  if (args.size() != 2 || value->buffer) return atom(simplify_operation(value));
  const Linear a = recombine(linearize(args[0]));
  return linearize_binary(value->op, a, recombine(linearize(args[1])));
}

TILE_API Optional<Linear> Analyzer::with_constant_operand(Op op, const Linear& a, int64_t b) const {
  if (op == Op::Mul) return scaled(a, b);
  if (op == Op::FloorDiv && b > 0) return divide(a, b);
  if (op == Op::FloorMod && b > 0) return remainder(a, b);
  if (op == Op::ShiftRight && b >= 0 && b < 32) return divide(a, int64_t{1} << b);
  if (op == Op::BitAnd && b > 0 && b < INT32_MAX && std::has_single_bit(to_bits(b + 1))) return remainder(a, b + 1);
  if ((op == Op::BitOr || op == Op::BitXor) && b == 0) return a;
  return std::nullopt;
}

TILE_API Linear Analyzer::linearize_binary(Op op, const Linear& a, const Linear& b) const {
  const bool commutes = op == Op::Mul || (op >= Op::BitAnd && op <= Op::BitXor);
  if (commutes && a.is_constant() && !b.is_constant()) return linearize_binary(op, b, a);
  if (Optional<Linear> result = b.is_constant() ? with_constant_operand(op, a, b.constant) : std::nullopt)
    return *result;

  if ((op == Op::Div || op == Op::Mod) && range(b).low > 0 && proves_non_negative(a)) {
    return linearize_binary(op == Op::Div ? Op::FloorDiv : Op::FloorMod, a, b);
  }
  if (op == Op::CeilDiv && range(b).low > 0 && Interval::is_bound((range(a) + range(b)).high))
    return linearize_binary(Op::FloorDiv, offset_by(Linear(a).add(b), -1), b);
  if ((op == Op::Min || op == Op::Max) && is_moderate(a) && is_moderate(b)) {
    if (proves_non_negative(difference(b, a))) return op == Op::Min ? a : b;
    if (proves_non_negative(difference(a, b))) return op == Op::Min ? b : a;
  }
  return atom(folded(binary(op, to_expr(a), to_expr(b))));
}

/// Finds the largest step, a proper divisor of `by`, with value = step * large + small and 0 <= small < step; else 0.
TILE_API int64_t Analyzer::split_off_small(const Linear& value, int64_t by, Linear& large, Linear& small) const {
  int64_t best = 0;
  for (const Term& candidate : value.terms) {
    const int64_t step = candidate.coefficient == INT64_MIN ? 1 : std::gcd(candidate.coefficient, by);
    if (step <= std::max<int64_t>(best, 1) || step == by) continue;
    Linear above{floor_div(value.constant, step)};
    Linear below{floor_mod(value.constant, step)};
    for (const auto& [atom, coefficient] : value.terms) {
      if (coefficient % step == 0) above.add(atom, coefficient / step);
      if (coefficient % step != 0) below.add(atom, coefficient);
    }
    if (!range(below).within({0, step - 1})) continue;
    best = step;
    large = std::move(above);
    small = std::move(below);
  }
  return best;
}

TILE_API Linear Analyzer::divide(const Linear& value, int64_t by) const {
  Linear quotient{floor_div(value.constant, by)};
  Linear rest{floor_mod(value.constant, by)};
  for (const Term& term : value.terms) {
    if (term.coefficient % by == 0) {
      quotient.add(term.atom, term.coefficient / by);
    } else if (divisor(term.atom) % by == 0) {
      quotient.add(floor_div(term.atom, by), term.coefficient);
    } else {
      rest.terms.push_back(term);
    }
  }
  if (const Interval whole = floor_div(range(rest), {by, by}); whole.is_point()) return offset_by(quotient, whole.low);

  Linear large;
  Linear small;
  if (const int64_t step = split_off_small(rest, by, large, small)) return quotient.add(divide(large, by / step));
  if (rest.is_single(Op::FloorDiv) || rest.is_single(Op::FloorMod)) {
    const Exprs& inner = rest.terms[0].atom->args;
    const int64_t inner_by = is_literal(inner[1]) ? integer_of(inner[1]) : 0;
    if (inner_by > 0 && inner_by <= INT32_MAX && by <= INT32_MAX) {
      const Linear numerator = to_linear(inner[0]);
      if (rest.is_single(Op::FloorDiv))
        return quotient.add(divide(offset_by(numerator, rest.constant * inner_by), inner_by * by));
      if (rest.constant == 0 && inner_by % by == 0)
        return quotient.add(remainder(divide(numerator, by), inner_by / by));
    }
  }
  return quotient.add(atom(floor_div(to_expr(rest), by)));
}

TILE_API Linear Analyzer::remainder(const Linear& value, int64_t by) const {
  Linear rest{floor_mod(value.constant, by)};
  for (const Term& term : value.terms) {
    if (term.coefficient % by != 0 && divisor(term) % by != 0) rest.terms.push_back(term);
  }
  if (const Interval whole = floor_div(range(rest), {by, by}); whole.is_point())
    return rest.add(Linear{whole.low}, -by);

  Linear large;
  Linear small;
  if (const int64_t step = split_off_small(rest, by, large, small)) return small.add(remainder(large, by / step), step);
  if (rest.is_single(Op::FloorMod)) {
    const Exprs& inner = rest.terms[0].atom->args;
    if (is_literal(inner[1]) && integer_of(inner[1]) % by == 0)
      return remainder(offset_by(to_linear(inner[0]), rest.constant), by);
  }
  return atom(floor_mod(to_expr(rest), by));
}

/// Joins digits again: (x / m) * m + x % m is x, and (x / m % n) * m + x % m is x % (m * n).
TILE_API Linear Analyzer::recombine(Linear value) const {
  if (value.terms.size() < 2) return value;
  for (const Term& low : value.terms) {
    if (low.atom->op != Op::FloorMod || !is_literal(low.atom->args[1])) continue;
    const int64_t by = integer_of(low.atom->args[1]);
    if (by <= 0 || by > INT32_MAX || low.coefficient > INT32_MAX || low.coefficient < INT32_MIN) continue;
    for (const Term& high : value.terms) {
      if (high.coefficient != low.coefficient * by || (high.atom->op != Op::FloorDiv && high.atom->op != Op::FloorMod))
        continue;
      const Linear whole = to_linear(low.atom->args[0]);
      const Expr above = to_expr(divide(whole, by));
      const Expr& modulus = high.atom->args[1];
      const bool is_digit = high.atom->op == Op::FloorMod && same(high.atom->args[0], above) &&
                            range(modulus).is_point() && range(modulus).within({1, INT32_MAX});
      if (!is_digit && !same(high.atom, above)) continue;
      Linear joined = value;
      joined.add(low.atom, -low.coefficient).add(high.atom, -high.coefficient);
      joined.add(is_digit ? atom(floor_mod(low.atom->args[0], by * range(modulus).low)) : whole, low.coefficient);
      return recombine(std::move(joined));
    }
  }
  return value;
}

}  // namespace tile::detail
