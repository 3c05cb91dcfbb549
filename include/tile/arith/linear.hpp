// An index as a constant plus a sum of multiples of atoms: the form in which the analyzer reasons.
#pragma once

#include <algorithm>

#include "tile/ir/build.hpp"

namespace tile::detail {

struct Term {
  Expr atom;
  int64_t coefficient;
};

struct Linear {
  int64_t constant = 0;
  List<Term> terms{};

  bool is_constant() const { return terms.empty(); }
  /// Whether this is `atom + constant` for an atom with that operation.
  bool is_single(Op op) const { return terms.size() == 1 && terms[0].coefficient == 1 && terms[0].atom->op == op; }

  int64_t coefficient_of(const Expr& atom) const {
    for (const Term& term : terms) {
      if (same(term.atom, atom)) return term.coefficient;
    }
    return 0;
  }

  /// Coefficients wrap, as the machine's arithmetic does.
  Linear& add(const Expr& atom, int64_t coefficient) {
    auto* found = find_if(terms, [&](const Term& term) { return same(term.atom, atom); });
    if (found == terms.end()) {
      if (coefficient != 0) terms.push_back({atom, coefficient});
      return *this;
    }
    found->coefficient = as_integer(to_bits(found->coefficient) + to_bits(coefficient));
    if (found->coefficient == 0) terms.erase(found);
    return *this;
  }

  Linear& add(const Linear& other, int64_t scale = 1) {
    constant = as_integer(to_bits(constant) + to_bits(other.constant) * to_bits(scale));
    for (const Term& term : other.terms) add(term.atom, as_integer(to_bits(term.coefficient) * to_bits(scale)));
    return *this;
  }
};

/// Far enough from the ends of the range that differences do not wrap.
inline bool is_moderate(const Linear& value) {
  return value.constant > INT64_MIN / 2 && value.constant < INT64_MAX / 2;
}
inline Linear scaled(const Linear& value, int64_t scale) { return Linear().add(value, scale); }
inline Linear difference(Linear a, const Linear& b) { return std::move(a.add(b, -1)); }
inline Linear offset_by(Linear a, int64_t constant) { return std::move(a.add(Linear{constant})); }

/// Reads off sums and constant multiples. Everything else is an atom.
inline Linear to_linear(const Expr& value) {
  const Exprs& args = value->args;
  switch (value->op) {
    case Op::Literal: return {as_integer(value->bits)};
    case Op::Add: return std::move(to_linear(args[0]).add(to_linear(args[1])));
    case Op::Sub: return difference(to_linear(args[0]), to_linear(args[1]));
    case Op::Neg: return scaled(to_linear(args[0]), -1);
    case Op::Mul:
      if (is_literal(args[1])) return scaled(to_linear(args[0]), as_integer(args[1]->bits));
      if (is_literal(args[0])) return scaled(to_linear(args[1]), as_integer(args[0]->bits));
      break;
    default: break;
  }
  return {0, {{value, 1}}};
}

/// Large steps first and the constant last, as people write indices.
inline Expr to_expr(Linear value) {
  sort_stably(value.terms, [](const Term& a, const Term& b) {
    return a.coefficient != b.coefficient ? a.coefficient > b.coefficient : a.atom->hash < b.atom->hash;
  });
  Expr sum = 0;
  const auto accumulate = [&](const Expr& atom, int64_t coefficient) {
    const bool subtract = coefficient < 0 && coefficient != INT64_MIN && !is_literal(sum, 0);
    sum = subtract ? sum - atom * -coefficient : sum + atom * coefficient;
  };
  const bool constant_first = !value.terms.empty() && value.terms[0].coefficient < 0;
  if (constant_first) sum = value.constant;
  for (const Term& term : value.terms) accumulate(term.atom, term.coefficient);
  if (!constant_first) accumulate(1, value.constant);
  return sum;
}

}  // namespace tile::detail
