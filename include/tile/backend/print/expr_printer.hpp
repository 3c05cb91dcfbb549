// Expressions as C or CUDA, and the helper functions that they need.
#pragma once

#include <cmath>

#include "tile/backend/print/reserved_names.hpp"
#include "tile/ir/build.hpp"
#include "tile/ir/names.hpp"

namespace tile::detail {

/// What the two languages share. A back end says how it spells types, float functions and conversions.
class ExprPrinter {
 public:
  virtual ~ExprPrinter() = default;

 protected:
  virtual std::string type_name(DType type, int lanes) = 0;
  virtual const char* helper_qualifiers() const = 0;
  /// A math function, or Min, Max or Abs of floats.
  virtual std::string float_function(Op op, DType type) = 0;
  /// The function that converts between float and a narrow float.
  virtual std::string conversion(DType from, DType to) { return software_conversion(from, to); }
  /// Operations on vectors or addresses, which only one back end has; "" for any other.
  virtual std::string special(const Expr& value) = 0;

  std::string type_name(DType type) { return type_name(type, 1); }
  const std::string& name(const Variable& variable) { return names_.of(variable.get(), variable->name); }
  const std::string& name(const Buffer& buffer) { return names_.of(buffer.get(), buffer->name); }
  Names& names() { return names_; }
  const std::string& preamble() const { return preamble_; }

  /// Adds `definition` to the top of the file, unless `key` is there already. Gives `key`.
  std::string define(const std::string& key, const std::string& definition) {
    if (defined_.insert(key)) preamble_ += definition + "\n";
    return key;
  }

  std::string helper(const std::string& result, const std::string& name, const std::string& parameters,
                     const std::string& body) {
    std::string indented;
    for (const char c : body) indented += c == '\n' ? std::string("\n  ") : std::string(1, c);
    return define(name,
                  formatted("\n{} {} {}({}) {{\n  {}\n}}", helper_qualifiers(), result, name, parameters, indented));
  }

  std::string element(const Access& access) {
    return access.indices.empty() ? name(access.buffer)
                                  : formatted("{}[{}]", name(access.buffer), bare(access.indices[0]));
  }

  /// Like text, for where a literal's type does not matter.
  std::string bare(const Expr& value) {
    const bool plain = is_literal(value) && value->type == index_type && integer_of(value) != INT64_MIN;
    return plain ? std::to_string(integer_of(value)) : text(value);
  }

  std::string text(const Expr& value) {
    if (std::string spelled = special(value); !spelled.empty()) return spelled;
    const Exprs& args = value->args;
    switch (value->op) {
      case Op::Literal: return literal_text(value->type, value->bits);
      case Op::Variable: return name(value->variable);
      case Op::Load: return element({value->buffer, args});
      case Op::Cast:
        if (is_narrow_float(value->type) || is_narrow_float(args[0]->type))
          return call(conversion(args[0]->type, value->type), args);
        if (value->type == DType::Bool) return formatted("({} != 0)", operand(Op::Neg, args[0], false));
        return formatted("({}){}", type_name(value->type), operand(Op::Neg, args[0], false));
      case Op::BitCast: return call(reinterpretation(args[0]->type, value->type), args);
      case Op::Select: {
        const std::string condition = text(args[0]);
        const std::string yes = text(args[1]);
        return formatted("({} ? {} : {})", condition, yes, text(args[2]));
      }
      default: break;
    }
    const char* symbol = info(value->op).symbol;
    if (symbol == nullptr)
      return call(
          is_float(value->type) ? float_function(value->op, value->type) : integer_function(value->op, value->type),
          args);
    const bool is_shift = value->op == Op::ShiftLeft || value->op == Op::ShiftRight;
    const bool bare_left = args.size() == 2 && !is_shift && !is_literal(args[1]) && is_literal(args[0]);
    const std::string left = bare_left ? bare(args[0]) : operand(value->op, args[0], false);
    if (args.size() == 1) return symbol + left;
    return formatted("{} {} {}", left, symbol, is_literal(args[1]) ? bare(args[1]) : operand(value->op, args[1], true));
  }

  std::string call(const std::string& function, const Exprs& args) {
    return formatted("{}({})", function, join(args, ", ", [&](const Expr& arg) { return text(arg); }));
  }

  std::string reinterpretation(DType from, DType to) {
    const std::string source = type_name(from);
    const std::string result = type_name(to);
    return helper(result, formatted("tile_{}_as_{}", name_of(from), name_of(to)), source + " x",
                  formatted("union {{ {} from; {} to; }} bits = {{x}};\nreturn bits.to;", source, result));
  }

  /// The sum, minimum or maximum of two C expressions. Narrow floats are combined as floats, and then rounded.
  std::string combined(Op op, DType type, const std::string& a, const std::string& b) {
    if (is_narrow_float(type)) {
      const std::string widen = conversion(type, DType::Float);
      const std::string exact = combined(op, DType::Float, widen + "(" + a + ")", widen + "(" + b + ")");
      return formatted("{}({})", conversion(DType::Float, type), exact);
    }
    if (op == Op::Add) return a + " + " + b;
    return formatted("{}({}, {})", is_float(type) ? float_function(op, type) : integer_function(op, type), a, b);
  }

  /// The same steps as encode_float and decode_float, so the same bits.
  std::string software_conversion(DType from, DType to) {
    const DType narrow = from == DType::Float ? to : from;
    const std::string source = type_name(from);
    const std::string result = type_name(to);
    const std::string body = from == DType::Float ? encoding(narrow) : decoding(narrow);
    return helper(result, formatted("tile_{}_to_{}", name_of(from), name_of(to)), source + " x", body);
  }

  /// PopCount, LeadingZeros or Dot4 of `a` and `b`, with the built-in functions of GCC and Clang.
  virtual std::string bit_function(Op op, DType type) {
    const char* wide = bytes_of(type) == 8 ? "ll" : "";
    if (op == Op::PopCount) return formatted("__builtin_popcount{}(a)", wide);
    if (op == Op::LeadingZeros) return formatted("a ? __builtin_clz{}(a) : {}", wide, bits_of(type));
    return join(List{0, 8, 16, 24}, " + ", [&](int shift) {
      return formatted("({0} char)(a >> {1}) * ({0} char)(b >> {1})", is_signed(type) ? "signed" : "unsigned", shift);
    });
  }

  std::string integer_function(Op op, DType type) {
    const bool plain = is_unsigned(type);
    std::string result;
    switch (op) {
      case Op::Min: result = "a < b ? a : b"; break;
      case Op::Max: result = "a < b ? b : a"; break;
      case Op::Abs: result = plain ? "a" : "a < 0 ? -a : a"; break;
      case Op::FloorDiv: result = plain ? "a / b" : "a / b - (a % b != 0 && (a < 0) != (b < 0))"; break;
      case Op::FloorMod: result = plain ? "a % b" : "a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)"; break;
      case Op::CeilDiv: result = plain ? "a / b + (a % b != 0)" : "a / b + (a % b != 0 && (a < 0) == (b < 0))"; break;
      case Op::PopCount:
      case Op::LeadingZeros:
      case Op::Dot4: result = bit_function(op, type); break;
      default: internal_error("the printer has no spelling for {}", info(op).name);
    }
    const std::string integer = type_name(type);
    return helper(integer, formatted("tile_{}_{}", info(op).name, name_of(type)),
                  info(op).arity == 1 ? integer + " a" : formatted("{0} a, {0} b", integer),
                  formatted("return {};", result));
  }

 private:
  std::string operand(Op parent, const Expr& child, bool is_right) {
    const std::string spelled = text(child);
    const bool doubles_sign = info(parent).precedence == unary_precedence && spelled[0] == '-';
    return doubles_sign || needs_parentheses(parent, child->op, is_right) ? "(" + spelled + ")" : spelled;
  }

  std::string literal_text(DType type, Bits bits) {
    if (type == DType::Bool) return bits != 0 ? "true" : "false";
    if (is_narrow_float(type)) return formatted("({}){:#x}", type_name(type), bits);
    if (is_float(type)) {
      const bool wide = type == DType::Double;
      if (!std::isfinite(to_double(type, bits))) {
        return formatted("{}({:#x}{})", reinterpretation(wide ? DType::UInt64 : DType::UInt32, type), bits,
                         wide ? "ULL" : "U");
      }
      std::string digits = wide ? formatted("{}", as_double(bits)) : formatted("{}", as_float(bits));
      if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
      return wide ? digits : digits + "f";
    }
    const char* suffix = type == DType::UInt64 ? "ULL" : type == DType::Int64 ? "LL" : type == DType::UInt32 ? "U" : "";
    if (is_unsigned(type)) return bits > 0xffff ? formatted("{:#x}{}", bits, suffix) : formatted("{}{}", bits, suffix);
    const bool lowest = bytes_of(type) >= 4 && bits == smallest_integer(type);
    return lowest ? formatted("({}{} - 1)", as_integer(bits) + 1, suffix) : formatted("{}{}", as_integer(bits), suffix);
  }

  std::string encoding(DType narrow) {
    const FloatFormat& format = format_of(narrow);
    const std::string start = formatted(
        "const unsigned bits = {}(x), magnitude = bits & 0x7fffffffU;\nif (magnitude > 0x7f800000U) return {:#x};\n",
        reinterpretation(DType::Float, DType::UInt32), format.sign_bit() - 1);
    if (narrow == DType::BFloat16)
      return start + formatted("return ({})((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);", type_name(narrow));
    return start + formatted(
                       "const unsigned exponent = magnitude >> 23, mantissa = (magnitude & 0x7fffffU) | 0x800000U;\n"
                       "const unsigned shift = {0}U + (exponent < {1}U ? {1}U - exponent : 0U);\n"
                       "unsigned result = shift > 25 ? 0U : (mantissa + (1U << (shift - 1)) - 1 + ((mantissa >> shift) "
                       "& 1U)) >> shift;\n"
                       "if (exponent > {1}U) result += (exponent - {1}U) << {2};\n"
                       "if (result > {3:#x}U) result = {4:#x}U;\n"
                       "return ({6})(result | (bits != magnitude ? {5:#x}U : 0U));",
                       23 - format.mantissa_bits, format.lowest_exponent(), format.mantissa_bits, format.largest_finite,
                       format.largest_finite + (format.saturates ? 0 : 1), format.sign_bit(), type_name(narrow));
  }

  std::string decoding(DType narrow) {
    const FloatFormat& format = format_of(narrow);
    const std::string as_float = reinterpretation(DType::UInt32, DType::Float);
    if (narrow == DType::BFloat16) return formatted("return {}((unsigned)x << 16);", as_float);
    return formatted(
        "const unsigned magnitude = x & {1:#x}U;\n"
        "if (magnitude > {2:#x}U) return {0}(0x7fffffffU);\n"
        "const float value = magnitude > {3:#x}U ? {0}(0x7f800000U)\n"
        "    : magnitude >> {4} ? {0}((magnitude << {5}) + {6:#x}U) : (float)magnitude * {0}({7:#x}U);\n"
        "return x == magnitude ? value : -value;",
        as_float, format.sign_bit() - 1, format.largest_finite + (format.has_infinity ? 1 : 0), format.largest_finite,
        format.mantissa_bits, 23 - format.mantissa_bits, (format.lowest_exponent() - 1) << 23U,
        (format.lowest_exponent() - format.mantissa_bits) << 23U);
  }

  Names names_{is_reserved_name};
  Set<std::string> defined_;
  std::string preamble_;
};

}  // namespace tile::detail
