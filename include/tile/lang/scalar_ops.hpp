// Operators and functions on kernel values.
#pragma once

#include <limits>

#include "tile/lang/constant.hpp"
#include "tile/support/integer.hpp"

namespace tile {
namespace detail {

/// Whether the operands are a rounded integer and another number that asks for no type of float.
template <Operand A, Operand B>
inline constexpr bool stays_rounded = (is_rounded<A> && (is_literal_like<B> || IntegerOperand<B>)) ||
                                      (is_rounded<B> && (is_literal_like<A> || IntegerOperand<A>));

/// The integer that holds all values of both operands, or else double.
template <Operand A, Operand B>
inline constexpr DType exact_type = [] {
  if (is_float(held_type<A>) || is_float(held_type<B>)) return DType::Double;
  if (held_type<A> != DType::UInt64 && held_type<B> != DType::UInt64) return DType::Int64;
  return is_signed(held_type<A>) || is_signed(held_type<B>) ? DType::Double : DType::UInt64;
}();

template <Op op, Operand A, Operand B>
constexpr auto apply(const A& a, const B& b) {
  static_assert(!needs_integers(op) || (IntegerOperand<A> && IntegerOperand<B>),
                "tile: this operation needs integers. Convert with cast<int64_t>, or use / and floor");
  constexpr DType type = op == Op::And || op == Op::Or                 ? DType::Bool
                         : op == Op::ShiftLeft || op == Op::ShiftRight ? promoted(type_of<A>)
                         : is_math_function(op) ? common_type(arithmetic_type<A, B>, DType::Float)
                                                : arithmetic_type<A, B>;
  if constexpr (FormulaOperands<A, B> && is_integer(type) && !is_comparison(op)) {
    return Formula<op, TypeFor<type>, A, B>{{}, a, b};
  } else if constexpr (stays_rounded<A, B> && type != DType::Bool) {
    constexpr DType held = op == Op::Min || op == Op::Max || is_comparison(op) ? exact_type<A, B> : DType::Double;
    using Result = std::conditional_t<is_comparison(op), Value<bool>, Rounded<TypeFor<held>>>;
    return Result(recorder().apply(op, held, {expr_of(a), expr_of(b)}));
  } else {
    return Value<TypeFor<is_comparison(op) ? DType::Bool : type>>(recorder().apply(op, type, {expr_of(a), expr_of(b)}));
  }
}

template <Op op, KernelValue A>
auto apply(const A& a) {
  static_assert(!needs_integers(op) || IntegerOperand<A>, "tile: this operation needs an integer. Use bit_cast first");
  constexpr DType type =
      op == Op::Not ? DType::Bool : common_type(type_of<A>, is_math_function(op) ? DType::Float : DType::Int32);
  using Result = std::conditional_t<is_rounded<A> && type != DType::Bool, Rounded<double>, Value<TypeFor<type>>>;
  return Result(recorder().apply(op, type, {a.expr()}));
}

/// An integer that float may not hold is left as it is. It counts as a double, so that `floor(n) / 2` has a fraction.
template <Op op, KernelValue A>
auto rounded(const A& a) {
  if constexpr (is_integer(held_type<A>) && bytes_of(held_type<A>) >= 4) {
    return Rounded<TypeFor<held_type<A>>>(a.expr());
  } else {
    return apply<op>(a);
  }
}

/// The operand of a float function that is written with other operations, which must not see an integer.
template <KernelValue A>
auto as_real(const A& a) {
  return Value<TypeFor<common_type(type_of<A>, DType::Float)>>(a);
}

}  // namespace detail

#define TILE_DETAIL_BINARY(function, op, first, second)  \
  template <class A, class B>                            \
    requires detail::KernelOperands<A, B>                \
  constexpr auto function(const A& a, const B& b) {      \
    return detail::apply<detail::Op::op>(first, second); \
  }
#define TILE_DETAIL_UNARY(function, op)      \
  template <detail::KernelValue A>           \
  auto function(const A& a) {                \
    return detail::apply<detail::Op::op>(a); \
  }

#define TILE_DETAIL_ROUNDING(function, op)     \
  template <detail::KernelValue A>             \
  auto function(const A& a) {                  \
    return detail::rounded<detail::Op::op>(a); \
  }
TILE_DETAIL_BINARY(operator+, Add, a, b)
TILE_DETAIL_BINARY(operator-, Sub, a, b)
TILE_DETAIL_BINARY(operator*, Mul, a, b)
TILE_DETAIL_BINARY(operator/, Div, a, b)
TILE_DETAIL_BINARY(operator%, Mod, a, b)
TILE_DETAIL_BINARY(operator&&, And, a, b)
TILE_DETAIL_BINARY(operator||, Or, a, b)
TILE_DETAIL_BINARY(operator&, BitAnd, a, b)
TILE_DETAIL_BINARY(operator|, BitOr, a, b)
TILE_DETAIL_BINARY(operator^, BitXor, a, b)
TILE_DETAIL_BINARY(operator<<, ShiftLeft, a, b)
TILE_DETAIL_BINARY(operator>>, ShiftRight, a, b)
TILE_DETAIL_BINARY(operator==, Equal, a, b)
TILE_DETAIL_BINARY(operator!=, NotEqual, a, b)
TILE_DETAIL_BINARY(operator<, Less, a, b)
TILE_DETAIL_BINARY(operator<=, LessEqual, a, b)
TILE_DETAIL_BINARY(operator>, Less, b, a)
TILE_DETAIL_BINARY(operator>=, LessEqual, b, a)
TILE_DETAIL_BINARY(min, Min, a, b)
TILE_DETAIL_BINARY(max, Max, a, b)
TILE_DETAIL_BINARY(ceildiv, CeilDiv, a, b)
TILE_DETAIL_BINARY(floordiv, FloorDiv, a, b)
TILE_DETAIL_BINARY(floormod, FloorMod, a, b)
TILE_DETAIL_BINARY(pow, Pow, a, b)
TILE_DETAIL_BINARY(atan2, Atan2, a, b)
TILE_DETAIL_BINARY(fmod, Fmod, a, b)
TILE_DETAIL_BINARY(hypot, Hypot, a, b)
TILE_DETAIL_BINARY(copysign, CopySign, a, b)
TILE_DETAIL_UNARY(operator-, Neg)
TILE_DETAIL_UNARY(operator!, Not)
TILE_DETAIL_UNARY(operator~, BitNot)
TILE_DETAIL_UNARY(abs, Abs)
TILE_DETAIL_UNARY(exp, Exp)
TILE_DETAIL_UNARY(exp2, Exp2)
TILE_DETAIL_UNARY(fast_exp2, FastExp2)
TILE_DETAIL_UNARY(log, Log)
TILE_DETAIL_UNARY(log2, Log2)
TILE_DETAIL_UNARY(sqrt, Sqrt)
TILE_DETAIL_UNARY(rsqrt, Rsqrt)
TILE_DETAIL_UNARY(tanh, Tanh)
TILE_DETAIL_UNARY(erf, Erf)
TILE_DETAIL_UNARY(sin, Sin)
TILE_DETAIL_UNARY(cos, Cos)
TILE_DETAIL_ROUNDING(floor, Floor)
TILE_DETAIL_ROUNDING(ceil, Ceil)
TILE_DETAIL_ROUNDING(round, Round)
TILE_DETAIL_ROUNDING(trunc, Trunc)
TILE_DETAIL_ROUNDING(rint, Rint)
TILE_DETAIL_UNARY(tan, Tan)
TILE_DETAIL_UNARY(asin, Asin)
TILE_DETAIL_UNARY(acos, Acos)
TILE_DETAIL_UNARY(atan, Atan)
TILE_DETAIL_UNARY(sinh, Sinh)
TILE_DETAIL_UNARY(cosh, Cosh)
TILE_DETAIL_UNARY(asinh, Asinh)
TILE_DETAIL_UNARY(acosh, Acosh)
TILE_DETAIL_UNARY(atanh, Atanh)
TILE_DETAIL_UNARY(expm1, Expm1)
TILE_DETAIL_UNARY(log1p, Log1p)
TILE_DETAIL_UNARY(log10, Log10)
TILE_DETAIL_UNARY(cbrt, Cbrt)
TILE_DETAIL_UNARY(erfc, Erfc)
TILE_DETAIL_UNARY(popcount, PopCount)
TILE_DETAIL_UNARY(leading_zeros, LeadingZeros)
TILE_DETAIL_UNARY(fast_log2, FastLog2)
TILE_DETAIL_UNARY(fast_tanh, FastTanh)
TILE_DETAIL_UNARY(fast_reciprocal, FastReciprocal)

#undef TILE_DETAIL_BINARY
#undef TILE_DETAIL_UNARY
#undef TILE_DETAIL_ROUNDING

template <detail::KernelValue A>
auto operator+(const A& a) {
  return Value<detail::TypeFor<detail::promoted(detail::type_of<A>)>>(a);
}

constexpr int64_t ceildiv(int64_t a, int64_t b) { return detail::ceil_div(a, b); }
constexpr int64_t floordiv(int64_t a, int64_t b) { return detail::floor_div(a, b); }
constexpr int64_t floormod(int64_t a, int64_t b) { return detail::floor_mod(a, b); }

template <ElementType T, detail::Operand From>
Value<T> cast(const From& from) {
  return Value<T>(detail::recorder().cast(dtype_of<T>, detail::expr_of(from)));
}

template <ElementType T, detail::Operand From>
Value<T> bit_cast(const From& from) {
  constexpr DType type = detail::is_rounded<From> && sizeof(T) == sizeof(float) ? DType::Float : detail::type_of<From>;
  static_assert(sizeof(T) == detail::bytes_of(type) && !std::same_as<T, bool> && !detail::NibbleType<T> &&
                    !detail::is_nibble(type),
                "tile: bit_cast needs a type of the same size, and not bool. Use cast to convert a value");
  return Value<T>(
      detail::recorder().apply(detail::Op::BitCast, dtype_of<T>, {cast<detail::TypeFor<type>>(from).expr()}));
}

/// `condition ? yes : no`. The side that is not taken is not read.
template <detail::Operand Condition, detail::Operand Yes, detail::Operand No>
auto select(const Condition& condition, const Yes& yes, const No& no) {
  using namespace detail;
  constexpr DType type = stays_rounded<Yes, No>        ? exact_type<Yes, No>
                         : type_of<Yes> == type_of<No> ? type_of<Yes>
                                                       : arithmetic_type<Yes, No>;
  constexpr bool is_weak = type == DType::Double && is_literal_like<Yes> && is_literal_like<No>;
  using Result = std::conditional_t<stays_rounded<Yes, No>, Rounded<TypeFor<type>>,
                                    std::conditional_t<is_weak, WeakDouble, Value<TypeFor<type>>>>;
  return Result(recorder().apply(Op::Select, type, {expr_of(condition), expr_of(yes), expr_of(no)}));
}

/// For the 8-bit floats, which saturate, their largest finite value.
template <detail::FloatType T>
inline constexpr T infinity = T(std::numeric_limits<float>::infinity());

template <detail::KernelValue A>
auto isnan(const A& a) {
  return a != a;
}  // NOLINT(misc-redundant-expression)
template <detail::KernelValue A>
auto isinf(const A& a) {
  return abs(detail::as_real(a)) == infinity<float>;
}
template <detail::KernelValue A>
auto isfinite(const A& a) {
  return abs(detail::as_real(a)) < infinity<float>;
}
template <detail::KernelValue A, detail::Operand Low, detail::Operand High>
auto clamp(const A& a, const Low& low, const High& high) {
  return min(max(a, low), high);
}

// For operands of one type, std's functions would otherwise be the better match after `using namespace std`.
template <detail::KernelValue A>
constexpr auto min(const A& a, const A& b) {
  return detail::apply<detail::Op::Min>(a, b);
}
template <detail::KernelValue A>
constexpr auto max(const A& a, const A& b) {
  return detail::apply<detail::Op::Max>(a, b);
}
template <detail::KernelValue A>
auto clamp(const A& a, const A& low, const A& high) {
  return min(max(a, low), high);
}

template <detail::KernelValue A>
auto sigmoid(const A& a) {
  return 1 / (1 + exp(-detail::as_real(a)));
}
template <detail::KernelValue A>
auto fast_exp(const A& a) {
  return fast_exp2(a * 1.4426950408889634);
}
template <detail::KernelValue A>
auto fast_log(const A& a) {
  return fast_log2(a) * 0.6931471805599453;
}

/// `sum` plus the products of the four bytes of `a` and `b`, which are signed in an int32_t and unsigned in a uint32_t.
template <detail::Operand A, detail::Operand B, detail::Operand Sum>
auto dp4a(const A& a, const B& b, const Sum& sum) {
  using namespace detail;
  static_assert(type_of<A> == type_of<B> && (type_of<A> == DType::Int32 || type_of<A> == DType::UInt32),
                "tile: dp4a takes two int32_t or two uint32_t. Pack the bytes with view<int32_t>");
  return Value<TypeFor<type_of<A>>>(recorder().apply(Op::Dot4, type_of<A>, {expr_of(a), expr_of(b)})) + sum;
}

}  // namespace tile
