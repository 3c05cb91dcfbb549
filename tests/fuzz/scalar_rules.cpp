#include "scalar_rules.hpp"

#include "tile/ir/evaluate.hpp"
#include "tile/ir/op_table.hpp"
#include "tile/support/error.hpp"

namespace tile::testing {

using namespace detail;

namespace {

using Precise = long double;
static_assert(std::numeric_limits<Precise>::digits >= 64, "references for double need a wider type");

Precise precise_result(Op op, Precise a, Precise b) {
  switch (op) {
    case Op::Exp: return std::exp(a);
    case Op::Exp2:
    case Op::FastExp2: return std::exp2(a);
    case Op::Log: return std::log(a);
    case Op::Log2:
    case Op::FastLog2: return std::log2(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Tanh:
    case Op::FastTanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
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
    case Op::FastReciprocal: return 1 / a;
    case Op::Atan2: return std::atan2(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::Pow: return std::pow(a, b);
    default: internal_error("the generator has no reference for {}", info(op).name);
  }
}

template <std::floating_point T>
std::pair<Bits, Bits> bounds_in(Op op, T a, T b) {
  using Limits = std::numeric_limits<T>;
  const Precise exact = precise_result(op, a, b);
  if (!std::isfinite(exact)) return {to_bits(static_cast<T>(exact)), to_bits(static_cast<T>(exact))};
  const int exponent = std::ilogb(std::max<Precise>(std::abs(exact), Limits::min()));
  const Precise ulp = std::ldexp(Precise{1}, exponent - (Limits::digits - 1));
  const Precise error = op == Op::FastTanh         ? std::max(std::ldexp(std::abs(exact), -11), ulp)
                        : op == Op::FastLog2       ? 4 * ulp + 0x1p-22L
                        : op == Op::FastReciprocal ? ulp
                                                   : (op == Op::Erfc ? 5 : 4) * ulp;
  auto low = static_cast<T>(exact - error);
  auto high = static_cast<T>(exact + error);
  if (std::isfinite(low) && low < exact - error) low = std::nextafter(low, Limits::infinity());
  if (std::isfinite(high) && high > exact + error) high = std::nextafter(high, -Limits::infinity());
  return {to_bits(low), to_bits(high)};
}

template <std::floating_point T>
Certainty certainty_in(Op op, T a, T b) {
  const auto tiny = [](Precise x) { return x != 0 && std::abs(x) < 2 * Precise{std::numeric_limits<T>::min()}; };
  if (op == Op::FastExp2 || op == Op::FastLog2 || op == Op::FastTanh || op == Op::FastReciprocal)
    return tiny(a) || tiny(precise_result(op, a, b)) ? Certainty::Undefined : Certainty::Exact;  // may be flushed
  if (op == Op::CopySign && std::isnan(b)) return Certainty::Undefined;
  if (op == Op::Min || op == Op::Max)
    return a == b && std::signbit(a) != std::signbit(b) ? Certainty::OnlyAlone : Certainty::Exact;
  if (!std::isfinite(a) || !std::isfinite(b)) return Certainty::Exact;
  // A compiler may write a + a, or a quotient by a power of two, as a product.
  const bool rounds = op == Op::Mul                    ? std::fma(a, b, -(a * b)) != 0 || tiny(Precise{a} * b)
                      : op == Op::Div                  ? b != 0 && (std::isinf(a / b) || tiny(Precise{a} / b))
                      : op == Op::Add || op == Op::Sub ? std::isinf(std::abs(a) + std::abs(b))
                                                       : false;
  return rounds ? Certainty::OnlyAlone : Certainty::Exact;
}

bool overflows(Op op, DType type, int64_t a, int64_t b) {
  const int64_t lowest = as_integer(smallest_integer(type));
  if (op == Op::Neg || op == Op::Abs) return a == lowest;
  if (is_division(op)) return a == lowest && b == -1;
  int64_t result = 0;
  const bool wraps = op == Op::Add   ? __builtin_add_overflow(a, b, &result)
                     : op == Op::Sub ? __builtin_sub_overflow(a, b, &result)
                                     : op == Op::Mul && __builtin_mul_overflow(a, b, &result);
  return wraps || wrap(type, to_bits(result)) != to_bits(result);
}

bool converts(Op op, DType to, DType from, Bits a) {
  // The bits of a NaN are left open.
  if (op == Op::BitCast) return !std::isnan(to_double(from, a)) && !std::isnan(to_double(to, wrap(to, a)));
  if (!is_float(from) || !is_integer(to)) return true;
  const double whole = std::trunc(to_double(from, a));
  const int bits = static_cast<int>(bits_of(to)) - (is_signed(to) ? 1 : 0);
  return whole >= to_double(to, smallest_integer(to)) && whole < std::ldexp(1.0, bits);
}

bool has_type(Op op, DType type) {
  const bool wide = promoted(type) == type;
  switch (kind_of(op)) {
    case OpKind::NotScalar: return false;
    case OpKind::Conversion: return op == Op::Cast || (type != DType::Bool && !is_nibble(type));
    case OpKind::Choice: return !is_nibble(type);
    case OpKind::Logic: return type == DType::Bool;
    case OpKind::Arithmetic: return wide;
    case OpKind::Integer: return wide && is_integer(type);
    case OpKind::Bytes: return is_integer(type) && bytes_of(type) == 4;
    default: return wide && is_float(type);
  }
}

}  // namespace

List<DType> types_of(Op op) {
  List<DType> types;
  for (size_t row = 0; row < std::size(dtype_table); ++row) {
    if (has_type(op, static_cast<DType>(row))) types.push_back(static_cast<DType>(row));
  }
  return types;
}

Certainty certainty_of(Op op, DType to, DType from, Bits a, Bits b) {
  if (kind_of(op) == OpKind::Conversion) return converts(op, to, from, a) ? Certainty::Exact : Certainty::Undefined;
  if (from == DType::Float) return certainty_in(op, as_float(a), as_float(b));
  if (from == DType::Double) return certainty_in(op, as_double(a), as_double(b));
  const bool defined =
      apply_op(op, to, from, a, b) && !(is_signed(from) && overflows(op, from, as_integer(a), as_integer(b)));
  return defined ? Certainty::Exact : Certainty::Undefined;
}

std::pair<Bits, Bits> bounds_of(Op op, DType type, Bits a, Bits b) {
  return type == DType::Float ? bounds_in(op, as_float(a), as_float(b)) : bounds_in(op, as_double(a), as_double(b));
}

}  // namespace tile::testing
