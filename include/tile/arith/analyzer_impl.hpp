// How the analyzer learns facts, and derives ranges and divisors from them.
#pragma once

#include <bit>
#include <numeric>

#include "tile/arith/analyzer.hpp"

namespace tile::detail {

inline Interval range_of_type(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (!is_integer(type) || type == DType::UInt64) return {};
  return {as_integer(smallest_integer(type)), as_integer(largest_integer(type))};
}

TILE_API Analyzer::Known Analyzer::known(const Expr& atom) const {
  const List<Known>* versions = known_.find(atom);
  return versions != nullptr ? versions->back() : Known{};
}

TILE_API void Analyzer::learn(const Expr& atom, const Known& more) {
  if (atom->reads_memory) return;
  const Known before = known(atom);
  const bool small = before.divisor <= INT32_MAX && more.divisor <= INT32_MAX;
  List<Known>& versions = known_[atom];
  versions.push_back({intersect(before.range, more.range),
                      small ? std::lcm(before.divisor, more.divisor) : before.divisor,
                      more.alias.defined() ? more.alias : before.alias});
  history_.push_back(atom);
}

TILE_API void Analyzer::bind_range(const Variable& variable, const Expr& extent) {
  const Expr simplified = simplify(extent);
  learn(variable, {{0, (range(simplified) + Interval{-1, -1}).high}});
  if (variable->type == index_type && !is_literal(simplified) && !simplified->reads_memory) {
    assume_non_negative(offset_by(to_linear(simplified).add(variable, -1), -1));
  }
}

TILE_API void Analyzer::bind_value(const Variable& variable, const Expr& value) {
  const bool trivial = value->op == Op::Literal || value->op == Op::Variable;
  learn(variable, {range(value), std::max<int64_t>(divisor(value), 1), trivial ? value : Expr()});
}

TILE_API void Analyzer::assume(const Expr& condition, bool holds) { assume_simplified(simplify(condition), holds); }

TILE_API void Analyzer::assume_simplified(const Expr& condition, bool holds) {
  const Exprs& args = condition->args;
  if (is_literal(condition)) return;
  if (condition->op == Op::Not) return assume_simplified(args[0], !holds);
  if (condition->op == (holds ? Op::And : Op::Or)) {
    assume_simplified(args[0], holds);
    return assume_simplified(args[1], holds);
  }
  if (condition->reads_memory) return;
  learn(condition, {{holds ? 1 : 0, holds ? 1 : 0}});
  if (!is_comparison(condition->op) || args[0]->type != index_type) return;

  const Linear gap = difference(to_linear(args[1]), to_linear(args[0]));
  if (condition->op == Op::Less || condition->op == Op::LessEqual) {
    const Linear slack = offset_by(gap, condition->op == Op::Less ? -1 : 0);
    return assume_non_negative(holds ? slack : offset_by(scaled(slack, -1), -1));
  }
  if (holds != (condition->op == Op::Equal)) return;
  const bool is_remainder = args[0]->op == Op::Mod || args[0]->op == Op::FloorMod;
  if (is_remainder && is_literal(args[1], 0) && is_literal(args[0]->args[1]) && integer_of(args[0]->args[1]) > 0) {
    learn(args[0]->args[0], {{}, integer_of(args[0]->args[1])});
  }
  assume_non_negative(gap);
  assume_non_negative(scaled(gap, -1));
}

TILE_API void Analyzer::assume_non_negative(Linear value) {
  if (value.is_constant() || value.constant < INT64_MIN / 2) return;
  int64_t step = 0;
  for (const Term& term : value.terms) step = std::gcd(step, divisor(term));
  if (step > 1) value.constant -= floor_mod(value.constant, step);

  if (value.terms.size() == 1) {
    const auto& [atom, coefficient] = value.terms[0];
    learn(atom, {coefficient > 0 ? Interval{ceil_div(-value.constant, coefficient), INT64_MAX}
                                 : Interval{INT64_MIN, floor_div(-value.constant, coefficient)}});
  } else {
    facts_.push_back(value);
  }

  // An upper bound that is a quotient or a minimum says something about its operands too.
  auto* bound = find_if(value.terms, [](const Term& term) {
    const Expr& atom = term.atom;
    return term.coefficient == 1 && (atom->op == Op::Min || (atom->op == Op::FloorDiv && is_literal(atom->args[1])));
  });
  if (bound == value.terms.end() || value.terms.size() > 3 || value.constant > INT32_MAX || value.constant < INT32_MIN)
    return;
  const Expr atom = bound->atom;
  value.terms.erase(bound);
  if (atom->op == Op::Min) {
    for (const Expr& operand : atom->args) assume_non_negative(to_linear(operand).add(value));
  } else if (const int64_t by = integer_of(atom->args[1]); by > 0 && by <= INT32_MAX) {
    assume_non_negative(to_linear(atom->args[0]).add(value, by));
  }
}

TILE_API bool Analyzer::proves_non_negative(const Linear& value) const {
  if (range(value).low >= 0) return true;
  return any_of(facts_, [&](const Linear& fact) {
    const Term& pivot = fact.terms[0];
    const int64_t coefficient = value.coefficient_of(pivot.atom);
    if (coefficient == 0 || coefficient == INT64_MIN || (coefficient > 0) != (pivot.coefficient > 0)) return false;
    return coefficient % pivot.coefficient == 0 &&
           range(Linear(value).add(fact, -(coefficient / pivot.coefficient))).low >= 0;
  });
}

TILE_API Interval Analyzer::range(const Linear& value) const {
  Interval sum{value.constant, value.constant};
  for (const Term& term : value.terms) sum = sum + range(term.atom) * Interval{term.coefficient, term.coefficient};
  return sum;
}

TILE_API Interval Analyzer::range(const Expr& value) const {
  const Interval possible = range_of_type(value->type);
  if (is_float(value->type) || value->type == DType::UInt64) return possible;
  if (is_literal(value)) return {as_integer(value->bits), as_integer(value->bits)};
  const Interval derived = range_of_operation(value);
  return intersect(derived.within(possible) ? derived : possible, known(value).range);
}

TILE_API Interval Analyzer::range_of_operation(const Expr& value) const {
  const Exprs& args = value->args;
  if (value->op == Op::Select) return hull(range(args[1]), range(args[2]));
  if (value->type == DType::Bool || args.empty() || value->buffer) return {};
  const Interval minus_one{-1, -1};
  const Interval a = range(args[0]);
  const Interval b = args.size() > 1 ? range(args[1]) : a;
  switch (value->op) {
    case Op::Cast: return a;
    case Op::Add: return a + b;
    case Op::Sub: return a + b * minus_one;
    case Op::Neg: return a * minus_one;
    case Op::Mul: return a * b;
    case Op::Abs: return intersect(hull(a, a * minus_one), {0, INT64_MAX});
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::FloorDiv:
    case Op::Div:
    case Op::CeilDiv: {
      if (b.low < 0 || b.high < 1) return {};
      const bool rounds_down = value->op == Op::FloorDiv || (value->op == Op::Div && a.low >= 0);
      return floor_div(a, intersect(b, {1, INT64_MAX})) + Interval{0, rounds_down ? 0 : 1};
    }
    case Op::Mod:
    case Op::FloorMod:
      if (b.low < 0 || b.high < 1) return {};
      if (a.low >= 0) return {0, std::min(a.high, (b + minus_one).high)};
      return {value->op == Op::Mod ? (b * minus_one).low : 0, (b + minus_one).high};
    case Op::BitAnd:
      if (a.low < 0 && b.low < 0) return {};
      return {0, std::min(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
    case Op::BitOr:
    case Op::BitXor:
      if (a.low < 0 || b.low < 0 || a.high < 0 || b.high < 0) return {};
      return {0, as_integer(std::bit_ceil(to_bits(std::max(a.high, b.high)) + 1) - 1)};
    case Op::ShiftRight: return hull(a, {0, 0});
    default: return {};
  }
}

TILE_API int64_t Analyzer::divisor(const Term& term) const {
  int64_t product = 0;
  const bool overflows = __builtin_mul_overflow(divisor(term.atom), term.coefficient, &product);
  return overflows || product == INT64_MIN ? 1 : std::abs(product);
}

TILE_API int64_t Analyzer::divisor(const Expr& value) const {
  if (value->type != index_type && value->type != DType::Int32) return 1;
  const Exprs& args = value->args;
  int64_t derived = 1;
  switch (value->op) {
    case Op::Cast: derived = divisor(args[0]); break;
    case Op::Literal: return integer_of(value) == INT64_MIN ? 1 : std::abs(integer_of(value));
    case Op::Mul: derived = divisor(Term{args[0], divisor(args[1])}); break;
    case Op::Neg: derived = divisor(args[0]); break;
    case Op::Add:
    case Op::Sub:
    case Op::Min:
    case Op::Max:
    case Op::Mod:
    case Op::FloorMod: derived = std::gcd(divisor(args[0]), divisor(args[1])); break;
    case Op::Select: derived = std::gcd(divisor(args[1]), divisor(args[2])); break;
    case Op::FloorDiv:
      if (is_literal(args[1]) && integer_of(args[1]) > 0) {
        const int64_t above = divisor(args[0]);
        if (above % integer_of(args[1]) == 0) derived = above / integer_of(args[1]);
      }
      break;
    default: break;
  }
  // Wrapping to 32 bits keeps only powers of two.
  if (value->type != index_type && derived != 0) derived = power_of_two_factor(derived, int64_t{1} << 30);
  const int64_t learnt = known(value).divisor;
  return derived <= INT32_MAX && learnt <= INT32_MAX ? std::lcm(derived, learnt) : derived;
}

}  // namespace tile::detail
