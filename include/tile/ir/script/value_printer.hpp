// How a script spells expressions, regions and declarations.
#pragma once

#include <cmath>

#include "tile/data/convert.hpp"
#include "tile/ir/names.hpp"
#include "tile/ir/script/words.hpp"
#include "tile/support/json.hpp"

namespace tile::detail {

class ScriptValuePrinter {
 public:
  Names& names() { return names_; }

  std::string text(const Expr& value) {
    if (!value.defined()) return "_";
    switch (value->op) {
      case Op::Literal: return literal_text(value);
      case Op::Variable: return names_.of(value->variable.get(), value->variable->name);
      case Op::Load: return text(Access{value->buffer, value->args}) + lanes_unless(value->lanes, value->buffer->lanes);
      case Op::Address: return "&" + type_unless_usual(value) + text(Access{value->buffer, value->args});
      default: return operation_text(value);
    }
  }

  std::string text(const Exprs& values) {
    return join(values, ", ", [&](const Expr& value) { return text(value); });
  }

  std::string text(const Access& access) { return text(Region{access, Exprs(access.indices.size())}); }

  std::string text(const Region& region) {
    std::string axes;
    for (size_t axis = 0; axis < region.indices.size(); ++axis) {
      axes += (axis > 0 ? ", " : "") + text(region.indices[axis]);
      if (region.extents[axis].defined()) axes += " +: " + text(region.extents[axis]);
      if (!region.lower.empty() && region.lower[axis].defined())
        axes += " within(" + text(Exprs{region.lower[axis], region.upper[axis]}) + ")";
    }
    return formatted("{}[{}]", names_.of(region.buffer.get(), region.buffer->name), axes);
  }

  /// With `exact`, a name that callers use is kept even where it is no identifier, or not unique.
  std::string declare(const Variable& variable, bool exact = false) {
    std::string name = declare_name(variable.get(), variable->name, exact);
    if (variable->type == index_type && variable->lanes == 1) return name;
    return formatted("{}: {}{}", name, name_of(variable->type), lanes_unless(variable->lanes, 1));
  }

  std::string declare(const Buffer& buffer, bool exact = false) {
    std::string type = formatted("{} {}{}[{}]", scope_words[static_cast<int>(buffer->scope)], name_of(buffer->type),
                                 lanes_unless(buffer->lanes, 1), text(buffer->shape));
    if (!buffer->strides.empty()) type += " strides[" + text(buffer->strides) + "]";
    for (const BufferFlag& flag : buffer_flags) type += (*buffer).*flag.member ? formatted(" {}", flag.word) : "";
    return declare_name(buffer.get(), buffer->name, exact) + ": " + type;
  }

  static std::string aliased(const std::string& identifier, const std::string& name) {
    return identifier == name ? name : identifier + " as " + json_string(name);
  }

 private:
  std::string declare_name(const void* node, const std::string& name, bool exact) {
    const std::string& identifier = names_.declare(node, name);
    return exact ? aliased(identifier, name) : identifier;
  }

  static std::string lanes_unless(int lanes, int usual) { return lanes == usual ? "" : formatted("x{}", lanes); }

  static std::string type_unless_usual(const Expr& value) {
    const bool converts = value->op == Op::Cast || value->op == Op::BitCast;
    const bool usual = !converts && value->type == usual_type(value->op, value->args);
    return usual ? "" : formatted("<{}>", name_of(value->type));
  }

  std::string operation_text(const Expr& value) {
    const OpInfo& op = info(value->op);
    // The verifier's message prints a function whose operations may lack operands.
    if (std::ssize(value->args) != op.arity) return formatted("{}({})", op.name, text(value->args));
    const std::string type = type_unless_usual(value);
    const std::string lanes = lanes_unless(value->lanes, value->args.back()->lanes);
    if (op.symbol == nullptr || !type.empty() || !lanes.empty())
      return formatted("{}{}({}){}", op.name, type, text(value->args), lanes);

    const auto operand = [&](size_t i) {
      const Expr& arg = value->args[i];
      const bool would_be_literal = value->op == Op::Neg && is_literal(arg);
      return would_be_literal || needs_parentheses(value->op, arg->op, i == 1) ? "(" + text(arg) + ")" : text(arg);
    };
    const std::string first = operand(0);
    return op.arity == 1 ? op.symbol + first : formatted("{} {} {}", first, op.symbol, operand(1));
  }

  /// The shortest decimal that reads back the same, or else the bits.
  static std::string float_text(DType type, Bits bits) {
    const double value = to_double(type, bits);
    if (convert(DType::Double, type, to_bits(std::isnan(value) ? __builtin_nan("") : value)) != bits)
      return formatted("{:#x}", bits);
    if (std::isnan(value)) return "nan";
    return type == DType::Double ? formatted("{}", value) : formatted("{}", to_float(type, bits));
  }

  static std::string literal_text(const Expr& value) {
    const DType type = value->type;
    std::string number = is_float(type)        ? float_text(type, value->bits)
                         : type == DType::Bool ? (value->bits != 0 ? "true" : "false")
                         : is_signed(type)     ? std::to_string(as_integer(value->bits))
                                               : std::to_string(value->bits);
    if ((type == DType::Bool || type == index_type) && value->lanes == 1) return number;
    return formatted("{}({}){}", name_of(type), number, lanes_unless(value->lanes, 1));
  }

  Names names_{[](const std::string& name) { return name == "true" || name == "false"; }};
};

}  // namespace tile::detail
