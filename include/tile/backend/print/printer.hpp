// Prints expressions as C or CUDA, which share their operators and literals. The rest comes from a back end's Dialect.
// Every other part of printing is a function or a small object that is given a Printer.
#pragma once

#include <cmath>

#include "tile/backend/print/dialect.hpp"
#include "tile/backend/print/source_writer.hpp"
#include "tile/ir/address_space.hpp"

namespace tile::detail {

class Printer {
 public:
  Printer(const Dialect& dialect, const Function& function)
      : dialect(dialect), function(function), out(dialect.helper_qualifiers(), function.line_directives) {}

  const Dialect& dialect;
  const Function& function;
  SourceWriter out;
  Map<std::string, std::string> device_functions;  // the sources of the user's that are in the file, by name

  std::string type_name(DType type, int lanes = 1) { return dialect.type_name(*this, type, lanes); }
  std::string float_function(Op op, DType type) { return dialect.float_function(*this, op, type); }
  std::string conversion(DType from, DType to) { return dialect.conversion(*this, from, to); }

  /// A pointer to the first element.
  std::string base(const Buffer& buffer) {
    return buffer->addressed ? formatted("(({}*){})", dialect.element_type(*this, buffer), lowest_address)
                             : out.name(buffer);
  }

  std::string element(const Access& access) {
    return access.indices.empty() ? out.name(access.buffer)
                                  : formatted("{}[{}]", base(access.buffer), bare(access.indices[0]));
  }

  /// Like text, for where a literal's type does not matter.
  std::string bare(const Expr& value) {
    const bool plain = is_literal(value) && value->type == index_type && integer_of(value) != INT64_MIN;
    return plain ? std::to_string(integer_of(value)) : text(value);
  }

  std::string text(const Expr& value) {
    if (std::string spelled = dialect.own_expression(*this, value); !spelled.empty()) return spelled;
    const Exprs& args = value->args;
    switch (value->op) {
      case Op::Literal: return literal_text(value->type, value->bits);
      case Op::Variable: return out.name(value->variable);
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

  std::string call(const std::string& callee, const Exprs& args) {
    return formatted("{}({})", callee, join(args, ", ", [&](const Expr& arg) { return text(arg); }));
  }

  std::string reinterpretation(DType from, DType to) {
    const std::string source = type_name(from);
    const std::string result = type_name(to);
    return out.helper(result, formatted("tile_{}_as_{}", name_of(from), name_of(to)), source + " x",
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

  void declare(const Variable& variable, const std::string& value) {
    const std::string type = type_name(variable->type, variable->lanes);
    out.line(formatted("const {} {} = {};", type, out.names().declare(variable.get(), variable->name), value));
  }

 private:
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
      case Op::Dot4: result = dialect.bit_function(*this, op, type); break;
      default: internal_error("the printer has no spelling for {}", info(op).name);
    }
    const std::string integer = type_name(type);
    return out.helper(integer, formatted("tile_{}_{}", info(op).name, name_of(type)),
                      info(op).arity == 1 ? integer + " a" : formatted("{0} a, {0} b", integer),
                      formatted("return {};", result));
  }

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
};

}  // namespace tile::detail
