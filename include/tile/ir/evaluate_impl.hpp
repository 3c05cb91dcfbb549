// Computes each scalar operation on the host, for every element type.
#pragma once

#include <bit>
#include <cmath>

#include "tile/data/convert.hpp"
#include "tile/ir/evaluate.hpp"
#include "tile/ir/op_table.hpp"
#include "tile/support/error.hpp"
#include "tile/support/integer.hpp"

namespace tile::detail {

template <class T>
bool compare(Op op, T a, T b) {
  switch (op) {
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Less: return a < b;
    default: return a <= b;
  }
}

template <std::floating_point T>
T apply_float(Op op, T a, T b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Min: return a < b || std::isnan(b) ? a : b;
    case Op::Max: return a > b || std::isnan(b) ? a : b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Exp: return std::exp(a);
    case Op::Exp2:
    case Op::FastExp2: return std::exp2(a);
    case Op::Log: return std::log(a);
    case Op::Log2:
    case Op::FastLog2: return std::log2(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Tanh:
    case Op::FastTanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Pow: return std::pow(a, b);
    case Op::Round: return std::round(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Rint: return std::rint(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Log10: return std::log10(a);
    case Op::Cbrt: return std::cbrt(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Fmod: return std::fmod(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::CopySign: return std::copysign(a, b);
    case Op::FastReciprocal: return 1 / a;
    default: internal_error("{} has no meaning on floats", info(op).name);
  }
}

inline Bits divide_integers(Op op, DType type, Bits a, Bits b) {
  const bool remainder = op == Op::Mod || op == Op::FloorMod;
  if (!is_signed(type)) return remainder ? a % b : a / b + (op == Op::CeilDiv && a % b != 0 ? 1 : 0);
  const int64_t x = as_integer(a);
  const int64_t y = as_integer(b);
  if (y == -1) return remainder ? 0 : Bits{0} - a;  // the lowest value would trap
  switch (op) {
    case Op::Div: return to_bits(x / y);
    case Op::Mod: return to_bits(x % y);
    case Op::FloorDiv: return to_bits(floor_div(x, y));
    case Op::FloorMod: return to_bits(floor_mod(x, y));
    default: return to_bits(ceil_div(x, y));
  }
}

inline Bits dot_of_bytes(DType byte, Bits a, Bits b) {
  Bits sum = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) sum += wrap(byte, a >> shift) * wrap(byte, b >> shift);
  return sum;
}

inline Bits apply_integer(Op op, DType type, Bits a, Bits b) {
  const auto unused_bits = static_cast<unsigned>(64 - 8 * bytes_of(type));
  const bool a_is_less = is_signed(type) ? as_integer(a) < as_integer(b) : a < b;
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Min: return a_is_less ? a : b;
    case Op::Max: return a_is_less ? b : a;
    case Op::Neg: return Bits{0} - a;
    case Op::Abs: return is_signed(type) && as_integer(a) < 0 ? Bits{0} - a : a;
    case Op::And:
    case Op::BitAnd: return a & b;
    case Op::Or:
    case Op::BitOr: return a | b;
    case Op::BitXor: return a ^ b;
    case Op::Not: return a ^ 1U;
    case Op::BitNot: return ~a;
    case Op::PopCount: return to_bits(std::popcount(a << unused_bits));
    case Op::LeadingZeros: return to_bits(std::min<int64_t>(std::countl_zero(a << unused_bits), 8 * bytes_of(type)));
    case Op::Dot4: return dot_of_bytes(is_signed(type) ? DType::Int8 : DType::UInt8, a, b);
    case Op::ShiftLeft: return a << b;
    case Op::ShiftRight: return is_signed(type) ? to_bits(as_integer(a) >> b) : a >> b;
    default: ensure(is_division(op), "an integer operation is known"); return divide_integers(op, type, a, b);
  }
}

TILE_API std::optional<Bits> apply_op(Op op, DType type, DType operand_type, Bits a, Bits b) {
  if (const std::optional<Bits> quick = apply_index_op(op, type, operand_type, a, b)) return quick;
  if (op == Op::Cast) return convert(operand_type, type, a);
  if (op == Op::BitCast) return wrap(type, a);
  if (op == Op::Keep || op == Op::Exchange || op == Op::CompareExchange) return op == Op::Keep ? a : b;
  if (is_comparison(op)) {
    if (is_float(operand_type)) return to_bits(compare(op, to_double(operand_type, a), to_double(operand_type, b)));
    return to_bits(is_signed(operand_type) ? compare(op, as_integer(a), as_integer(b)) : compare(op, a, b));
  }
  if (type == DType::Float) return to_bits(apply_float(op, as_float(a), as_float(b)));
  if (is_narrow_float(type)) {  // only an Atomic computes in one
    const auto widened = [&](Bits bits) { return as_float(convert(type, DType::Float, bits)); };
    return convert(DType::Float, type, to_bits(apply_float(op, widened(a), widened(b))));
  }
  if (type == DType::Double) return to_bits(apply_float(op, as_double(a), as_double(b)));
  const bool is_shift = op == Op::ShiftLeft || op == Op::ShiftRight;
  if ((is_division(op) && b == 0) || (is_shift && b >= to_bits(8 * bytes_of(type)))) return std::nullopt;
  return wrap(type, apply_integer(op, type, a, b));
}

TILE_API Bits evaluate(const Expr& value, FunctionRef<Bits(const Variable&)> lookup) {
  if (value->op == Op::Literal) return value->bits;
  if (value->op == Op::Variable) return lookup(value->variable);
  ensure(!value->buffer, "an expression evaluated on the host reads no memory");
  const Exprs& args = value->args;
  const auto operand = [&](const Expr& arg) __attribute__((always_inline)) {
    return is_literal(arg) ? arg->bits : arg->op == Op::Variable ? lookup(arg->variable) : evaluate(arg, lookup);
  };
  const Bits first = operand(args[0]);
  if (value->op == Op::Select) return evaluate(args[first != 0 ? 1 : 2], lookup);
  if (value->op == Op::And || value->op == Op::Or)
    return (first != 0) == (value->op == Op::Or) ? first : evaluate(args[1], lookup);
  const Bits second = args.size() > 1 ? operand(args[1]) : 0;
  return apply_on_host(value->op, value->type, args[0]->type, first, second);
}

}  // namespace tile::detail
