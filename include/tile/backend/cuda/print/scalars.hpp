// How CUDA spells scalar types, math functions, conversions and atomics.
#pragma once

#include "tile/backend/cuda/print/inline_ptx.hpp"
#include "tile/backend/print/software_floats.hpp"

namespace tile::detail::ptx {

inline std::string type_name(Printer& p, DType type) {
  switch (type) {
    case DType::Int8: return "signed char";
    case DType::Int16: return "short";
    case DType::Int32: return "int";
    case DType::Int64: return "long long";
    case DType::UInt8: return "unsigned char";
    case DType::UInt16: return "unsigned short";
    case DType::UInt32: return "unsigned";
    case DType::UInt64: return "unsigned long long";
    default: break;
  }
  if (!is_narrow_float(type)) return name_of(type);
  const std::string alias = formatted("{}_t", name_of(type));
  return p.out.define(alias, formatted("typedef unsigned {} {};", is_float16(type) ? "short" : "char", alias));
}

/// ptxas 13 loses the sign where its own instruction has the same register twice.
inline std::string sign_by_bits(Printer& p, DType type) {
  const DType word = integer_type(false, bytes_of(type));
  const std::string from_bits = p.reinterpretation(word, type);
  const std::string to_bits = p.reinterpretation(type, word);
  return p.out.helper(type_name(p, type), formatted("tile_copysign_{}", name_of(type)),
                      formatted("{0} a, {0} b", type_name(p, type)),
                      formatted("const {0} sign = {1:#x}U;\nreturn {2}(({3}(a) & ~sign) | ({3}(b) & sign));",
                                type_name(p, word), Bits{1} << (8 * bytes_of(type) - 1), from_bits, to_bits));
}

/// ptxas 13 folds x * x >= 0, abs(x) > -1 and their like to true, which is wrong for a NaN. It leaves the negation of
/// the opposite, unordered comparison alone, and that is the same one instruction.
inline std::string ordered_comparison(Printer& p, Op op) {
  return p.out.helper(
      "bool", formatted("tile_{}_float", info(op).name), "float a, float b",
      formatted("int holds;\nasm(\"{{ .reg .pred p; setp.{}.f32 p, %1, %2; selp.b32 %0, 0, 1, p; }}\" : "
                "\"=r\"(holds) : \"f\"(a), \"f\"(b));\nreturn holds;",
                op == Op::Less ? "geu" : "gtu"));
}

/// A division is a reciprocal, a product, one correction by the exact remainder, and a branch for the operands that
/// this does not suit. Here a group shares the branch, and NVRTC finds the reciprocals that are the same. Given the
/// rounded reciprocal, the result is correctly rounded (Brisebarre, Muller and Raina, 2004) unless a step overflows or
/// underflows, which divisors from 2^-40 to 2^40 and sizes from 2^-80 to 2^80 rule out. A zero keeps its sign.
inline void spell(Printer& p, const DivideAll& division) {
  invoke(p, formatted("tile_divide_{}", division.count), "float* x, const float* divisor",
         formatted(R"(float reciprocal[{0}], most = 0;
unsigned least = ~0U;
bool usual = true;
#pragma unroll
for (int i = 0; i < {0}; ++i) {{
  reciprocal[i] = __frcp_rn(divisor[i]);
  usual &= __float_as_uint(divisor[i]) - (87U << 23) < (80U << 23);
  least = min(least, __float_as_uint(x[i]) * 2 - 1);
  most = fmaxf(most, fabsf(x[i]));
}}
if (__builtin_expect(usual & (least >= (47U << 24)) & (__float_as_uint(most) < (207U << 23)), 1)) {{
  #pragma unroll
  for (int i = 0; i < {0}; ++i) {{
    const float near = __fmul_rn(x[i], reciprocal[i]);
    x[i] = __fmaf_rn(-__fmaf_rn(divisor[i], near, -x[i]), reciprocal[i], near);
  }}
}} else {{
  #pragma unroll
  for (int i = 0; i < {0}; ++i) x[i] /= divisor[i];
}})",
                   division.count),
         {pointer(p, division.values), pointer(p, division.divisors)});
}

inline std::string float_function(Printer& p, Op op, DType type) {
  const char* approximation = op == Op::FastExp2         ? "ex2.approx.ftz"
                              : op == Op::FastLog2       ? "lg2.approx.ftz"
                              : op == Op::FastTanh       ? "tanh.approx"
                              : op == Op::FastReciprocal ? "rcp.approx.ftz"
                                                         : nullptr;
  const std::string own = formatted("tile_{}_{}", info(op).name, name_of(type));
  if (approximation != nullptr && type == DType::Float) {
    return p.out.helper("float", own, "float x",
                        formatted("asm(\"{}.f32 %0, %0;\" : \"+f\"(x));\nreturn x;", approximation));
  }
  if (op == Op::FastReciprocal) return p.out.helper("double", own, "double x", "return 1 / x;");
  if (op == Op::CopySign) return sign_by_bits(p, type);
  const std::string_view name = info(op).name;
  return formatted("{}{}{}", is_math_function(op) ? "" : "f",
                   approximation != nullptr ? name.substr(std::size("fast")) : name, type == DType::Float ? "f" : "");
}

/// As PTX, since NVRTC 12.0 declares __dp4a and does not define it.
inline std::string dot_and_add(Printer& p, DType type) {
  const std::string word = type_name(p, type);
  return p.out.helper(
      word, formatted("tile_dp4a_{}", name_of(type)), formatted("{0} a, {0} b, {0} sum", word),
      formatted("asm(\"dp4a.{0}32.{0}32 %0, %1, %2, %0;\" : \"+r\"(sum) : \"r\"(a), \"r\"(b));\nreturn sum;",
                is_signed(type) ? "s" : "u"));
}

inline std::string bit_function(Printer& p, Op op, DType type) {
  if (op == Op::Dot4) return dot_and_add(p, type) + "(a, b, 0)";
  return formatted("__{}{}(a)", op == Op::PopCount ? "popc" : "clz", bytes_of(type) == 8 ? "ll" : "");
}

inline std::string conversion(Printer& p, DType from, DType to) {
  const bool widens = to == DType::Float;
  const DType narrow = widens ? from : to;
  const bool native = narrow == DType::Half ||
                      (narrow == DType::BFloat16 ? gpu(p).bfloat16 && !widens : is_float8(narrow) && gpu(p).float8);
  if (!native) return software_conversion(p, from, to);
  std::string body;
  if (widens && narrow == DType::Half) {
    body = "float y;\nasm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(y) : \"h\"(x));\nreturn y;";
  } else if (widens) {
    body = formatted(
        "unsigned y;\nasm(\"cvt.rn.f16x2.{}x2 %0, %1;\" : \"=r\"(y) : \"h\"((unsigned short)x));\nreturn "
        "{}((unsigned short)y);",
        ptx_type(narrow), conversion(p, DType::Half, DType::Float));
  } else {
    const std::string instruction = is_float16(narrow)
                                        ? formatted("cvt.rn.{}.f32 %0, %1", ptx_type(narrow))
                                        : formatted("cvt.rn.satfinite.{}x2.f32 %0, %1, %1", ptx_type(narrow));
    body = formatted("unsigned short y;\nasm(\"{};\" : \"=h\"(y) : \"f\"(x));\nreturn ({})y;", instruction,
                     type_name(p, narrow));
  }
  const std::string source = type_name(p, from);
  return p.out.helper(type_name(p, to), formatted("tile_{}_to_{}", name_of(from), name_of(to)), source + " x", body);
}

/// The instruction for this runs at a quarter of the rate or less. So the byte becomes the low bits of 2^23, whose last
/// place is 1, and which is then taken away. A signed byte first gets 128 added, by a flip of its top bit.
inline std::string byte_to_float(Printer& p, DType from) {
  constexpr Bits two_to_the_23 = 0x4b000000;
  const Bits bias = is_signed(from) ? 128 : 0;
  return p.out.helper("float", formatted("tile_{}_to_float", name_of(from)), type_name(p, from) + " x",
                      formatted("return __uint_as_float((unsigned char)x ^ {:#x}U) - {}.0f;", two_to_the_23 + bias,
                                (Bits{1} << 23U) + bias));
}

/// ptxas 13 remembers that a register came from a conversion to 16 bits, and a store of its low byte then converts the
/// float's value. A move through a whole word makes it forget.
inline std::string float16_bits(Printer& p, DType from, DType to) {
  return p.out.helper(
      type_name(p, to), formatted("tile_{}_bits_as_{}", name_of(from), name_of(to)), type_name(p, from) + " x",
      formatted("unsigned word;\nasm(\"mov.b32 %0, {{%1, 0}};\" : \"=r\"(word) : \"h\"(x));\nreturn ({})word;",
                type_name(p, to)));
}

inline bool is_whole_bytes(const Expr& shift) {
  if (shift->op == Op::Cast) return is_integer(shift->args[0]->type) && is_whole_bytes(shift->args[0]);
  if (shift->op == Op::Add) return all_of(shift->args, is_whole_bytes);
  return shift->op == Op::Mul ? any_of(shift->args, is_whole_bytes) : is_literal(shift) && shift->bits % 8 == 0;
}

/// One permutation takes a byte from a variable place in a word, where a shift and a mask are two instructions.
inline std::string byte_of_word(Printer& p, const Expr& value) {
  if (value->op != Op::BitAnd || bytes_of(value->type) != 4 || !is_literal(value->args[1], 255)) return "";
  const Expr& shifted = value->args[0];
  if (shifted->op != Op::ShiftRight || is_literal(shifted->args[1]) || !is_whole_bytes(shifted->args[1])) return "";
  const std::string type = type_name(p, value->type);
  return p.call(
      p.out.helper(type, formatted("tile_byte_of_{}", name_of(value->type)), type + " word, unsigned shift",
                   "asm(\"prmt.b32 %0, %0, 0, %1;\" : \"+r\"(word) : \"r\"(0x4440 + shift / 8));\nreturn word;"),
      shifted->args);
}

/// For sm_90, ptxas 13 joins a clamp to [0, 1] with a test of its result, and may get the test's sense wrong. It does
/// not know a mask for a maximum.
inline std::string at_least_zero(Printer& p, const Expr& value) {
  const Expr& other = value->args[is_literal(value->args[0], 0) ? 1 : 0];
  const std::string type = type_name(p, value->type);
  return p.call(p.out.helper(type, formatted("tile_at_least_zero_{}", name_of(value->type)), type + " a",
                             formatted("return a & ~(a >> {});", 8 * bytes_of(value->type) - 1)),
                {other});
}

/// "" for an expression that CUDA spells as C does.
inline std::string own_expression(Printer& p, const Expr& value) {
  if ((value->op == Op::Less || value->op == Op::LessEqual) && value->args[0]->type == DType::Float)
    return p.call(ordered_comparison(p, value->op), value->args);
  if (value->op == Op::Max && is_signed(value->type) &&
      (is_literal(value->args[0], 0) || is_literal(value->args[1], 0)))
    return at_least_zero(p, value);
  if (value->op == Op::BitCast && is_float16(value->args[0]->type) && is_integer(value->type))
    return p.call(float16_bits(p, value->args[0]->type, value->type), value->args);
  if (value->op == Op::Cast && value->type == DType::Float &&
      (value->args[0]->type == DType::Int8 || value->args[0]->type == DType::UInt8))
    return p.call(byte_to_float(p, value->args[0]->type), value->args);
  if (value->op == Op::Add && value->args[0]->op == Op::Dot4 && value->args[1]->op != Op::Literal) {
    return p.call(dot_and_add(p, value->args[0]->type),
                  {value->args[0]->args[0], value->args[0]->args[1], value->args[1]});
  }
  if (value->op == Op::BitOr && value->type == DType::UInt32 && is_literal(value->args[1])) {
    const Expr& masked = value->args[0];
    if (masked->op == Op::BitAnd && is_literal(masked->args[1]))
      return p.call(and_or(p), {masked->args[0], masked->args[1], value->args[1]});
  }
  if (value->op != Op::Address) return byte_of_word(p, value);
  return address(p, {value->buffer, value->args});
}

inline std::string float16_atomic(Printer& p, Op op, DType type) {
  if (op == Op::Add && (type == DType::Half || gpu(p).vector_atomics)) {
    return formatted(
        "asm volatile(\"atom.add.noftz.{} %0, [%1], %0;\" : \"+h\"(x) : \"l\"(p) : \"memory\");\nreturn x;",
        ptx_type(type));
  }
  return formatted(
      "unsigned short seen = *(volatile unsigned short*)p, expected;\ndo {{\n  expected = seen;\n"
      "  asm volatile(\"atom.cas.b16 %0, [%1], %2, %3;\" : \"=h\"(seen) : \"l\"(p), \"h\"(expected), \"h\"({}) : "
      "\"memory\");\n}} while (seen != expected);\nreturn seen;",
      op == Op::Exchange ? "x" : p.combined(op, type, "expected", "x"));
}

inline std::string emulated_atomic(Printer& p, Op op, DType type, const char* own) {
  if (op == Op::Keep) return formatted("return *(volatile {}*)p;", type_name(p, type));
  if (is_float16(type)) return float16_atomic(p, op, type);
  if (bytes_of(type) == 1) {
    return formatted(
        "const unsigned shift = ((unsigned long long)p & 3) * 8;\nreturn {}((unsigned*)(p - shift / 8), (unsigned)x "
        "<< shift{}) >> shift;",
        own, op == Op::BitAnd ? " | ~(255U << shift)" : "");
  }
  const DType word = bytes_of(type) == 4 ? DType::UInt32 : DType::UInt64;
  const std::string from_bits = p.reinterpretation(word, type);
  const std::string to_bits = p.reinterpretation(type, word);
  if (op != Op::Max && op != Op::Min)
    return formatted("return {}({}(({}*)p, {}(x)));", from_bits, own, type_name(p, word), to_bits);
  return formatted(
      "{0} seen = *(volatile {0}*)p, expected;\ndo {{\n  expected = seen;\n"
      "  seen = atomicCAS(({0}*)p, expected, {1}({3}({2}(expected), x)));\n}} while (seen != expected);\nreturn "
      "{2}(seen);",
      type_name(p, word), to_bits, from_bits, float_function(p, op, type));
}

/// It compares bits.
inline std::string compare_exchange(Printer& p, DType type) {
  const DType word = integer_type(false, bytes_of(type));
  const std::string body =
      is_float16(type) ? "asm volatile(\"atom.cas.b16 %0, [%1], %2, %0;\" : \"+h\"(x) : \"l\"(p), \"h\"(expected) : "
                         "\"memory\");\nreturn x;"
      : type == word   ? "return atomicCAS(p, expected, x);"
                       : formatted("return {0}(atomicCAS(({1}*)p, {2}(expected), {2}(x)));",
                                   p.reinterpretation(word, type), type_name(p, word), p.reinterpretation(type, word));
  return p.out.helper(type_name(p, type), formatted("tile_atomic_compare_exchange_{}", name_of(type)),
                      formatted("{0}* p, {0} expected, {0} x", type_name(p, type)), body);
}

inline std::string atomic_function(Printer& p, Op op, DType type) {
  if (op == Op::CompareExchange) return compare_exchange(p, type);
  const char* own = op == Op::Add      ? "atomicAdd"
                    : op == Op::Max    ? "atomicMax"
                    : op == Op::Min    ? "atomicMin"
                    : op == Op::BitAnd ? "atomicAnd"
                    : op == Op::BitOr  ? "atomicOr"
                    : op == Op::BitXor ? "atomicXor"
                                       : "atomicExch";
  const bool compares = op == Op::Max || op == Op::Min;
  const bool direct = compares
                          ? !is_float(type)
                          : type != DType::Int64 && bytes_of(type) >= 4 && (type != DType::Double || op == Op::Add);
  if (op != Op::Keep && direct) return own;
  return p.out.helper(type_name(p, type), formatted("tile_atomic_{}_{}", info(op).name, name_of(type)),
                      formatted("{0}* p, {0} x", type_name(p, type)), emulated_atomic(p, op, type, own));
}

}  // namespace tile::detail::ptx
