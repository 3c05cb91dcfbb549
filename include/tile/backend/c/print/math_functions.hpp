// Math functions on vectors of floats, as C. Each is within 4 units in the last place, with or without fused
// multiply-adds. The polynomials are weighted minimax fits whose coefficients were rounded to float one at a time.
#pragma once

#include "tile/ir/kinds.hpp"
#include "tile/support/error.hpp"
#include "tile/support/list.hpp"

namespace tile::detail::cpu {

/// On a CPU the fast functions are the accurate ones.
constexpr Op without_fast(Op op) {
  return op == Op::FastExp2 ? Op::Exp2 : op == Op::FastLog2 ? Op::Log2 : op == Op::FastTanh ? Op::Tanh : op;
}

/// Whether this file computes it, for scalars too, so that a result does not depend on how its loop was lowered.
constexpr bool has_own_formula(Op op, DType type) {
  op = without_fast(op);
  return type == DType::Float &&
         (op == Op::Exp || op == Op::Exp2 || op == Op::Log || op == Op::Log2 || op == Op::Tanh || op == Op::Erf);
}

constexpr bool has_vector_math(Op op, DType type) {
  return has_own_formula(op, type) || op == Op::Sqrt || op == Op::Rsqrt || op == Op::FastReciprocal ||
         op == Op::Floor || op == Op::Ceil || op == Op::Trunc || op == Op::Rint || op == Op::Round;
}

/// Statements that leave in `p` the polynomial in `variable`, lowest coefficient first.
inline std::string polynomial(const char* variable, const List<float>& coefficients) {
  std::string text;
  for (size_t power = coefficients.size() - 1; power-- > 0;) {
    text += power + 2 == coefficients.size() ? formatted("$V p = {:#}f", coefficients.back()) : "p = p";
    text += formatted(" * {} + {:#}f;\n", variable, coefficients[power]);
  }
  return text;
}

/// The body of a function of the vector `x`. `$V` is its type, `$I` and `$U` are those of as many signed and unsigned
/// integers, and `@name` is another helper. AVX-512's instructions give the same bits in fewer steps.
inline std::string math_formula(Op op, bool on_avx512) {
  // Adding 1.5 * 2^23 rounds to an integer, which is then in the low bits. The 254 is the bias of two exponents.
  const std::string rounded = "const $V n = t - 12583166.0f;\n";
  const std::string scaled = "return @scale(p * r + 1.0f, n, t);";
  const std::string magnitude = "const $U sign = ($U)x & 0x80000000U;\nconst $V a = ($V)(($U)x ^ sign), s = a * a;\n";
  const std::string split_log =
      "const $I tiny = ($I)(x < 1.17549435e-38f);\n"
      "const $U bits = ($U)@select(tiny, x * 8388608.0f, x) - 0x3f3504f3U;\n"
      "const $V e = __builtin_convertvector((($I)bits >> 23) - (tiny & 23), $V);\n"
      "const $V f = ($V)((bits & 0x7fffffU) + 0x3f3504f3U) - 1.0f;\n" +
      polynomial("f", {-0.499999911F, 0.333339483F, -0.250017852F, 0.199621558F, -0.165700316F, 0.14916794F,
                       -0.143098578F, 0.0874039382F});
  const std::string log_or_special =
      "const $V outside = @select(($I)(x == 0.0f), @all(-__builtin_inff()), @all(__builtin_nanf(\"\")));\n"
      "return @select(($I)(x > 0.0f), @select(($I)(x < __builtin_inff()), y, x), outside);";
  switch (op) {
    case Op::Exp:
      return "x = @smaller(@all(90.0f), @larger(@all(-110.0f), x));\nconst $V t = x * 1.44269504f + 12583166.0f;\n" +
             rounded + "const $V r = x - n * 0.693145752f - n * 1.42860677e-6f;\n" +
             polynomial("r", {0.999999702F, 0.499991506F, 0.166676506F, 0.0418978333F, 0.00828945544F}) + scaled;
    case Op::Exp2:
      // The difference is in the assembly too, since fused with a product before it, it would not be an integer.
      return (on_avx512 ? "$V r, n;\nconst $V t = x;\n__asm__(\"vreduceps $8, %2, %0; vsubps %0, %2, %1\" : "
                          "\"=&v\"(r), \"=v\"(n) : \"v\"(x));\n"
                        : "x = @smaller(@all(130.0f), @larger(@all(-160.0f), x));\nconst $V t = x + 12583166.0f;\n" +
                              rounded + "const $V r = x - n;\n") +
             polynomial("r", {0.693147004F, 0.240222469F, 0.0555071123F, 0.00967129599F, 0.00132694363F}) + scaled;
    case Op::Log:
      return split_log + "const $V y = e * 0.693145752f + (f + (f * f * p + e * 1.42860677e-6f));\n" + log_or_special;
    case Op::Log2:
      return split_log + "const $V y = e + (f + (f * 0.442695041f + f * f * p * 1.44269504f));\n" + log_or_special;
    case Op::Tanh:
      return magnitude +
             polynomial("s", {-0.333330691F, 0.133265302F, -0.0533906445F, 0.0196655951F, -0.00476991618F}) +
             "const $V far = 1.0f - 2.0f / (@exp(a + a) + 1.0f);\n"
             "return ($V)(($U)@select(($I)(a >= 0.75f), far, a + a * s * p) | sign);";
    default:
      ensure(op == Op::Erf, "a function with a formula is listed here");
      // From 1 on, the polynomial is log2(1 - erf(1 + t)).
      return magnitude + "const $V t = @smaller(@all(4.0f), a) - 1.0f;\n" +
             polynomial("t", {-2.66841674F, -3.80722141F, -1.2164011F, -0.0597028472F, 0.0139549598F, -0.00238814019F,
                              0.000201342758F}) +
             "const $V far = 1.0f - @exp2(p);\n" +
             polynomial("s", {0.128379166F, -0.37612626F, 0.112835787F, -0.0268533472F, 0.0051871622F, -0.00079978531F,
                              7.80690389e-05F})
                 .substr(3) +
             "return ($V)(($U)@select(($I)(a >= 1.0f), far, a + a * p) | sign);";
  }
}

}  // namespace tile::detail::cpu
