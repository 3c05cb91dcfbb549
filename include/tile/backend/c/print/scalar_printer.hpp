// How C spells types, scalar functions and atomics.
#pragma once

#include "tile/backend/c/print/math_functions.hpp"
#include "tile/backend/print/source_printer.hpp"

namespace tile::detail::cpu {

inline std::string scalar_type_name(DType type) {
  return formatted("{}{}", name_of(type), is_integer(type) ? "_t" : "");
}

class CScalarPrinter : public SourcePrinter {
 protected:
  explicit CScalarPrinter(const Function& function) : SourcePrinter(function) {
    define("includes", "#include <stdbool.h>\n#include <stdint.h>\n");
  }

  using SourcePrinter::type_name;

  std::string type_name(DType type, int lanes) override {
    if (lanes > 1) {
      if (type == DType::Bool) return type_name(DType::Int32, lanes);  // all ones where true
      const std::string scalar = type_name(type);
      const std::string alias = formatted("tile_{}x{}", name_of(type), lanes);
      return define(alias, formatted("typedef {} {} __attribute__((vector_size({}), aligned({}), may_alias));", scalar,
                                     alias, lanes * bytes_of(type), bytes_of(type)));
    }
    if (is_narrow_float(type))
      return define(name_of(type), formatted("typedef uint{}_t {};", 8 * bytes_of(type), name_of(type)));
    return scalar_type_name(type);
  }

  /// C takes pointers to different types to be apart, with or without restrict.
  std::string element_type(const Buffer& tensor) override {
    std::string plain = type_name(tensor->type);
    if (!tensor->may_alias) return plain;
    const std::string alias = formatted("tile_aliased_{}", name_of(tensor->type));
    return define(alias, formatted("typedef {} __attribute__((may_alias)) {};", plain, alias));
  }

  std::string special(const Expr& /*value*/) override { return ""; }
  const char* helper_qualifiers() const override { return "static inline"; }
  std::string unroll_hint(int64_t trips) override { return formatted("#pragma GCC unroll {}", trips); }

  std::string float_function(Op op, DType type) override {
    const std::string real = type_name(type);
    const std::string own = formatted("tile_{}_{}", info(op).name, real);
    if (op == Op::Min || op == Op::Max) {
      return helper(real, own, formatted("{0} a, {0} b", real),
                    formatted("return a {} b || b != b ? a : b;", op == Op::Min ? '<' : '>'));
    }
    if (op == Op::Rsqrt)
      return helper(real, own, real + " x", formatted("return 1 / {}(x);", float_function(Op::Sqrt, type)));
    if (op == Op::FastReciprocal) return helper(real, own, real + " x", "return 1 / x;");
    return formatted("__builtin_{}{}{}", op == Op::Abs ? "f" : "", info(without_fast(op)).name,
                     type == DType::Float ? "f" : "");
  }

  std::string atomic_function(Op op, DType type) override {
    const std::string scalar = type_name(type);
    std::string body;
    if (op == Op::Keep) {
      body = "__atomic_load(p, &x, __ATOMIC_RELAXED);\nreturn x;";
    } else if (op == Op::Exchange) {
      body = scalar + " seen;\n__atomic_exchange(p, &x, &seen, __ATOMIC_RELAXED);\nreturn seen;";
    } else if (op == Op::Min || op == Op::Max || is_float(type)) {
      body = formatted(
          "{0} seen, next;\n__atomic_load(p, &seen, __ATOMIC_RELAXED);\ndo next = {1};\n"
          "while (!__atomic_compare_exchange(p, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));\n"
          "return seen;",
          scalar, combined(op, type, "seen", "x"));
    } else {
      const char* verb = op == Op::Add ? "add" : op == Op::BitAnd ? "and" : op == Op::BitOr ? "or" : "xor";
      body = formatted("return __atomic_fetch_{}(p, x, __ATOMIC_RELAXED);", verb);
    }
    return helper(scalar, formatted("tile_atomic_{}_{}", info(op).name, name_of(type)),
                  formatted("{0}* p, {0} x", scalar), body);
  }
};

}  // namespace tile::detail::cpu
