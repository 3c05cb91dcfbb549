// How C spells types, scalar functions and atomics.
#pragma once

#include "tile/backend/c/print/math_functions.hpp"
#include "tile/backend/print/printer.hpp"

namespace tile::detail::cpu {

inline std::string scalar_type_name(DType type) {
  return formatted("{}{}", name_of(type), is_integer(type) ? "_t" : "");
}

inline void include_basic_types(Printer& p) { p.out.define("includes", "#include <stdbool.h>\n#include <stdint.h>\n"); }

inline std::string type_name(Printer& p, DType type, int lanes = 1) {
  if (lanes > 1) {
    if (type == DType::Bool) return p.type_name(DType::Int32, lanes);  // all ones where true
    const std::string scalar = p.type_name(type);
    const std::string alias = formatted("tile_{}x{}", name_of(type), lanes);
    return p.out.define(alias, formatted("typedef {} {} __attribute__((vector_size({}), aligned({}), may_alias));",
                                         scalar, alias, lanes * bytes_of(type), bytes_of(type)));
  }
  if (is_narrow_float(type))
    return p.out.define(name_of(type), formatted("typedef uint{}_t {};", 8 * bytes_of(type), name_of(type)));
  return scalar_type_name(type);
}

/// C takes pointers to different types to be apart, with or without restrict.
inline std::string element_type(Printer& p, const Buffer& tensor) {
  std::string plain = p.type_name(tensor->type);
  if (!tensor->may_alias) return plain;
  const std::string alias = formatted("tile_aliased_{}", name_of(tensor->type));
  return p.out.define(alias, formatted("typedef {} __attribute__((may_alias)) {};", plain, alias));
}

inline std::string library_function(Printer& p, Op op, DType type) {
  const std::string real = p.type_name(type);
  const std::string own = formatted("tile_{}_{}", info(op).name, real);
  if (op == Op::Min || op == Op::Max) {
    return p.out.helper(real, own, formatted("{0} a, {0} b", real),
                        formatted("return a {} b || b != b ? a : b;", op == Op::Min ? '<' : '>'));
  }
  if (op == Op::Rsqrt)
    return p.out.helper(real, own, real + " x", formatted("return 1 / {}(x);", library_function(p, Op::Sqrt, type)));
  if (op == Op::FastReciprocal) return p.out.helper(real, own, real + " x", "return 1 / x;");
  return formatted("__builtin_{}{}{}", op == Op::Abs ? "f" : "", info(without_fast(op)).name,
                   type == DType::Float ? "f" : "");
}

inline std::string atomic_function(Printer& p, Op op, DType type) {
  const std::string scalar = p.type_name(type);
  std::string body;
  if (op == Op::Keep) {
    body = "__atomic_load(p, &x, __ATOMIC_RELAXED);\nreturn x;";
  } else if (op == Op::CompareExchange) {
    body = "__atomic_compare_exchange(p, &expected, &x, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);\nreturn expected;";
  } else if (op == Op::Exchange) {
    body = scalar + " seen;\n__atomic_exchange(p, &x, &seen, __ATOMIC_RELAXED);\nreturn seen;";
  } else if (op == Op::Min || op == Op::Max || is_float(type)) {
    body = formatted(
        "{0} seen, next;\n__atomic_load(p, &seen, __ATOMIC_RELAXED);\ndo next = {1};\n"
        "while (!__atomic_compare_exchange(p, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));\n"
        "return seen;",
        scalar, p.combined(op, type, "seen", "x"));
  } else {
    const char* verb = op == Op::Add ? "add" : op == Op::BitAnd ? "and" : op == Op::BitOr ? "or" : "xor";
    body = formatted("return __atomic_fetch_{}(p, x, __ATOMIC_RELAXED);", verb);
  }
  return p.out.helper(scalar, formatted("tile_atomic_{}_{}", info(op).name, name_of(type)),
                      formatted("{0}* p, {1}{0} x", scalar, op == Op::CompareExchange ? scalar + " expected, " : ""),
                      body);
}

/// PopCount, LeadingZeros or Dot4 of `a` and `b`, with the built-in functions of GCC and Clang.
inline std::string builtin_bit_function(Op op, DType type) {
  const char* wide = bytes_of(type) == 8 ? "ll" : "";
  if (op == Op::PopCount) return formatted("__builtin_popcount{}(a)", wide);
  if (op == Op::LeadingZeros) return formatted("a ? __builtin_clz{}(a) : {}", wide, bits_of(type));
  return join(List{0, 8, 16, 24}, " + ", [&](int shift) {
    return formatted("({0} char)(a >> {1}) * ({0} char)(b >> {1})", is_signed(type) ? "signed" : "unsigned", shift);
  });
}

}  // namespace tile::detail::cpu
