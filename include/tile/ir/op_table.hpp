// The name, arity and C spelling of each scalar operation, for the script's printer and parser and for the back ends.
#pragma once

#include <iterator>

#include "tile/ir/expr.hpp"

namespace tile::detail {

/// Whether the operation gives the same number in any signed type that holds its operands and its result.
enum class Width : uint8_t { Matters, Free };

struct OpInfo {
  const char* name;
  int arity;  // -1 for any
  Width width = Width::Matters;
  const char* symbol = nullptr;  // as in C, if it is an operator there
  int precedence = 0;            // higher binds tighter
};

inline constexpr int unary_precedence = 12;

inline constexpr OpInfo op_table[] = {
    {"literal", 0},
    {"variable", 0},
    {"load", -1},
    {"address", -1},
    {"stamp", 1},
    {"cast", 1},
    {"bit_cast", 1},
    {"select", 3, Width::Free},
    {"add", 2, Width::Free, "+", 10},
    {"sub", 2, Width::Free, "-", 10},
    {"mul", 2, Width::Free, "*", 11},
    {"div", 2, Width::Free, "/", 11},
    {"mod", 2, Width::Free, "%", 11},
    {"floordiv", 2, Width::Free},
    {"floormod", 2, Width::Free},
    {"ceildiv", 2, Width::Free},
    {"min", 2, Width::Free},
    {"max", 2, Width::Free},
    {"neg", 1, Width::Free, "-", unary_precedence},
    {"abs", 1, Width::Free},
    {"and", 2, Width::Matters, "&&", 3},
    {"or", 2, Width::Matters, "||", 2},
    {"not", 1, Width::Matters, "!", unary_precedence},
    {"bit_and", 2, Width::Free, "&", 6},
    {"bit_or", 2, Width::Free, "|", 4},
    {"bit_xor", 2, Width::Free, "^", 5},
    {"bit_not", 1, Width::Free, "~", unary_precedence},
    {"shift_left", 2, Width::Matters, "<<", 9},
    {"shift_right", 2, Width::Matters, ">>", 9},
    {"equal", 2, Width::Free, "==", 7},
    {"not_equal", 2, Width::Free, "!=", 7},
    {"less", 2, Width::Free, "<", 8},
    {"less_equal", 2, Width::Free, "<=", 8},
    {"exp", 1},
    {"exp2", 1},
    {"fast_exp2", 1},
    {"log", 1},
    {"log2", 1},
    {"sqrt", 1},
    {"rsqrt", 1},
    {"tanh", 1},
    {"erf", 1},
    {"sin", 1},
    {"cos", 1},
    {"floor", 1},
    {"ceil", 1},
    {"round", 1},
    {"trunc", 1},
    {"rint", 1},
    {"tan", 1},
    {"asin", 1},
    {"acos", 1},
    {"atan", 1},
    {"sinh", 1},
    {"cosh", 1},
    {"asinh", 1},
    {"acosh", 1},
    {"atanh", 1},
    {"expm1", 1},
    {"log1p", 1},
    {"log10", 1},
    {"cbrt", 1},
    {"erfc", 1},
    {"fast_log2", 1},
    {"fast_tanh", 1},
    {"fast_reciprocal", 1},
    {"atan2", 2},
    {"fmod", 2},
    {"hypot", 2},
    {"copysign", 2},
    {"pow", 2},
    {"popcount", 1},
    {"leading_zeros", 1},
    {"dot4", 2},
    {"keep", 2},
    {"exchange", 2},
    {"compare_exchange", 2},
    {"broadcast", 1},

};
static_assert(std::size(op_table) == static_cast<size_t>(Op::Broadcast) + 1);

constexpr const OpInfo& info(Op op) { return op_table[static_cast<int>(op)]; }
/// Whether `child` needs parentheses as an operand of `parent`. Beyond C's rules, it gets them wherever compilers warn.
constexpr bool needs_parentheses(Op parent, Op child, bool is_right) {
  const int outer = info(parent).precedence;
  const int inner = info(child).precedence;
  if (inner == 0) return false;
  if (inner == unary_precedence) return outer == unary_precedence || is_comparison(parent) || is_right;
  if (inner == outer) return is_right || is_comparison(parent);
  const bool bitwise = parent >= Op::BitAnd && parent <= Op::ShiftRight;
  return inner < outer || bitwise || child == Op::And || (is_comparison(parent) && is_comparison(child));
}

}  // namespace tile::detail
