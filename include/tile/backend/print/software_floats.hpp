// Conversions between float and the narrow floats in integer arithmetic, for a target that has no instruction for them.
#pragma once

#include "tile/backend/print/printer.hpp"

namespace tile::detail {

inline std::string software_encoding(Printer& p, DType narrow) {
  const FloatFormat& format = format_of(narrow);
  if (format.is_scale()) {
    return formatted(
        "const unsigned magnitude = {}(x) & 0x7fffffffU;\n"
        "return ({})(magnitude > 0x7f800000U ? 0xffU : magnitude >= 0x7f000000U ? 0xfeU\n"
        "    : magnitude < 0x600000U ? 0U : (magnitude + 0x400000U) >> 23);",
        p.reinterpretation(DType::Float, DType::UInt32), p.type_name(narrow));
  }
  const std::string start = formatted(
      "const unsigned bits = {}(x), magnitude = bits & 0x7fffffffU;\nif (magnitude > 0x7f800000U) return {:#x};\n",
      p.reinterpretation(DType::Float, DType::UInt32), format.sign_bit() - 1);
  if (narrow == DType::BFloat16)
    return start + formatted("return ({})((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);", p.type_name(narrow));
  return start + formatted(
                     "const unsigned exponent = magnitude >> 23, mantissa = (magnitude & 0x7fffffU) | 0x800000U;\n"
                     "const unsigned shift = {0}U + (exponent < {1}U ? {1}U - exponent : 0U);\n"
                     "unsigned result = shift > 25 ? 0U : (mantissa + (1U << (shift - 1)) - 1 + ((mantissa >> shift) "
                     "& 1U)) >> shift;\n"
                     "if (exponent > {1}U) result += (exponent - {1}U) << {2};\n"
                     "if (result > {3:#x}U) result = {4:#x}U;\n"
                     "return ({6})(result | (bits != magnitude ? {5:#x}U : 0U));",
                     23 - format.mantissa_bits, format.lowest_exponent(), format.mantissa_bits, format.largest_finite,
                     format.largest_finite + (format.saturates ? 0 : 1), format.sign_bit(), p.type_name(narrow));
}

inline std::string software_decoding(Printer& p, DType narrow) {
  const FloatFormat& format = format_of(narrow);
  const std::string as_float = p.reinterpretation(DType::UInt32, DType::Float);
  if (narrow == DType::BFloat16) return formatted("return {}((unsigned)x << 16);", as_float);
  if (format.is_scale())
    return formatted("return {}(x == 0xff ? 0x7fffffffU : x == 0 ? 0x400000U : (unsigned)x << 23);", as_float);
  // Its only subnormal is a half.
  if (narrow == DType::Float4E2M1) {
    return formatted(
        "const unsigned magnitude = x & 7U;\n"
        "return {}((magnitude < 2 ? magnitude * 0x3f000000U : (magnitude << 22) + 0x3f000000U) | (x & 8U) << 28);",
        as_float);
  }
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

/// The same steps as encode_float and decode_float, so the same bits.
inline std::string software_conversion(Printer& p, DType from, DType to) {
  const DType narrow = from == DType::Float ? to : from;
  const std::string source = p.type_name(from);
  const std::string result = p.type_name(to);
  const std::string body = from == DType::Float ? software_encoding(p, narrow) : software_decoding(p, narrow);
  return p.out.helper(result, formatted("tile_{}_to_{}", name_of(from), name_of(to)), source + " x", body);
}

}  // namespace tile::detail
