// Conversions between types, by the processor's instructions or else without branches.
#pragma once

#include "tile/backend/c/print/vector_helpers.hpp"
#include "tile/backend/print/software_floats.hpp"

namespace tile::detail::cpu {

class VectorConversions {
 public:
  explicit VectorConversions(Printer& p) : p_(p), helpers_(p) {}

  /// The helper that converts one scalar between float and a narrow float. It takes a lane of a vector's conversion,
  /// since the branches of a scalar one would follow the data's signs. bfloat16 has only one, which tests for NaN.
  std::string of_scalar(DType from, DType to) {
    if (from == DType::BFloat16 || to == DType::BFloat16) return software_conversion(p_, from, to);
    const bool has_instruction = (from == DType::Half || to == DType::Half) && helpers_.cpu().is_x86();
    const Vector source{from, has_instruction ? 8 : 4};
    const std::string all = helpers_.function_on(source, "all") + "(x)";
    const std::string body = formatted("return {}[0];", converted(all, source, to));
    return p_.out.helper(p_.type_name(to), formatted("tile_{}_to_{}", name_of(from), name_of(to)),
                         p_.type_name(from) + " x", body);
  }

  /// The C expression `value`, which is a `from`, with lanes of type `to`. Neither is bool.
  std::string converted(const std::string& value, Vector from, DType to) {
    if (is_narrow_float(from.type) || is_narrow_float(to)) {
      const Vector floats = from.of(DType::Float);
      const std::string body = to == DType::Float ? decoding(from) : encoding(from.of(to));
      const std::string source = helpers_.type_name(from);
      const std::string name =
          to == DType::Float ? formatted("from_{}", name_of(from.type)) : formatted("to_{}", name_of(to));
      return formatted("{}({})", helpers_.helper_on(floats, name, helpers_.type_name(from.of(to)), source + " x", body),
                       value);
    }
    // Compilers make good code only of steps to and from 32 bits.
    const bool is_short = bytes_of(from.type) < 4;
    if (is_short && to == DType::Int32) return formatted("{}({})", extension(from), value);
    if (is_short || (bytes_of(to) < 4 && is_float(from.type)))
      return converted(converted(value, from, DType::Int32), from.of(DType::Int32), to);
    // GCC 12 would take the lanes out one by one.
    if (bytes_of(to) < 4 && bytes_of(from.type) == 4 && helpers_.is_avx512() && helpers_.is_native(from) &&
        helpers_.is_native(from.of(to))) {
      const std::string type = helpers_.type_name(from.of(to));
      const std::string body = VectorHelpers::instruction(bytes_of(to) == 1 ? "vpmovdb" : "vpmovdw", type, "x");
      return formatted(
          "{}({})", helpers_.helper_on(from, formatted("to_{}", name_of(to)), type, "$V x", body + "return y;"), value);
    }
    if (bytes_of(to) == 1 && from.type != DType::Int16) {
      return formatted("__builtin_convertvector(__builtin_convertvector({}, {}), {})", value,
                       helpers_.type_name(from.of(DType::Int16)), helpers_.type_name(from.of(to)));
    }
    return formatted("__builtin_convertvector({}, {})", value, helpers_.type_name(from.of(to)));
  }

 private:
  /// In decimal, since C++ has hexadecimal floats only from C++17.
  static std::string power_of_two(uint32_t biased_exponent) {
    return formatted("{:.8e}f", as_float(Bits{biased_exponent} << 23U));
  }

  std::string extension(Vector from) {
    std::vector<std::string> lanes(from.lanes);
    for (int lane = 0; lane < from.lanes; ++lane) lanes[lane] = formatted("x[{}]", lane);
    return helpers_.helper_on(from, "extend", "$M", "$V x",
                              formatted("const $M wide = {{{}}};\nreturn wide;", join(lanes, ", ")));
  }

  std::string decoding(Vector from) {
    const FloatFormat& format = format_of(from.type);
    const char* nan = "@all(__builtin_nanf(\"0x3fffff\"))";
    // The table keeps the first operand in the place of either kind of NaN.
    if (from.type == DType::Half && helpers_.is_native(from) && helpers_.is_avx512())
      return VectorHelpers::instruction("vcvtph2ps", "$V", "x") + formatted(R"(const $I zero = {{0}};
$V fixed = {};
__asm__("vfixupimmps $0, %2, %1, %0" : "+v"(fixed) : "v"(y), "v"(zero + 0x11111100));
return fixed;)",
                                                                            nan);
    if (from.type == DType::Half && helpers_.is_native(from))
      return VectorHelpers::instruction("vcvtph2ps", "$V", "x") +
             formatted("return @select(($I)(y == y), y, {});", nan);
    const std::string bits = formatted("const $U bits = ($U){}(x);\n", extension(from.integers(false)));
    if (from.type == DType::BFloat16) return bits + "return ($V)(bits << 16);";
    if (format.is_scale())
      return bits + "return ($V)(bits << 23 | (($U)(bits == 0) & 0x400000U) | (($U)(bits == 0xff) & 0x7fffffU));";
    // A subnormal is found as the difference between a normal number and the smallest one.
    return bits + formatted(
                      "const $I magnitude = ($I)bits & {0:#x};\n"
                      "const $I normal = (magnitude << {1}) + {2:#x};\n"
                      "$V y = @select(($I)(magnitude < {3:#x}), ($V)(normal + 0x800000) - {4}, ($V)normal);\n"
                      "y = @select(($I)(magnitude > {5:#x}), @all(__builtin_inff()), y);\n"
                      "y = ($V)(($U)y | (bits >> {6} << 31));\n"
                      "return @select(($I)(magnitude > {7:#x}), {8}, y);",
                      format.sign_bit() - 1, 23 - format.mantissa_bits, (format.lowest_exponent() - 1) << 23U,
                      1U << format.mantissa_bits, power_of_two(format.lowest_exponent()), format.largest_finite,
                      format.exponent_bits + format.mantissa_bits,
                      format.largest_finite + (format.has_infinity ? 1 : 0), nan);
  }

  std::string encoding(Vector to) {
    const FloatFormat& format = format_of(to.type);
    const Vector words = to.of(DType::Int32);
    if (to.type == DType::Half && helpers_.is_native(to)) {
      return "x = @select(($I)(x == x), x, @all(__builtin_nanf(\"0x3fffff\")));\n" +
             VectorHelpers::instruction("vcvtps2ph $0,", helpers_.type_name(to), "x") + "return y;";
    }
    std::string steps = "const $U bits = ($U)x;\n";
    if (to.type == DType::BFloat16 && helpers_.is_native(to) && helpers_.cpu().has(Avx512Bf16)) {
      // The instruction would flush subnormals and keep a NaN's bits, so a vector with either goes the long way.
      steps =
          "int unusual;\n__asm__(\"vfpclassps $161, %1, %%k1; kortestw %%k1, %%k1\" : \"=@ccnz\"(unusual) : "
          "\"v\"(x) : \"k1\");\nif (__builtin_expect(!unusual, 1)) {\n" +
          VectorHelpers::instruction("vcvtneps2bf16", helpers_.type_name(to), "x") + "return y;\n}\n" + steps;
    }
    if (to.type == DType::BFloat16) {
      steps += "const $I y = ($I)((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);\n";
    } else if (format.is_scale()) {
      steps += formatted(
          "const $U magnitude = bits & 0x7fffffffU;\n"
          "const $I y = {}(($I)((magnitude + 0x400000U) >> 23), {}(0xfe)) & ($I)(($I)magnitude >= 0x600000);\n",
          helpers_.function_on(words, "smaller"), helpers_.function_on(words, "all"));
    } else {
      // Adding a power of two whose last place is the smallest subnormal rounds to those.
      const uint32_t dropped = 23 - format.mantissa_bits;
      steps += formatted(
          "const $U magnitude = bits & 0x7fffffffU;\n"
          "const $U subnormal = ($U)(($V)magnitude + {0}) - {1:#x}U;\n"
          "const $U normal = (magnitude - {2:#x}U + {3:#x}U + ((magnitude >> {4}) & 1U)) >> {4};\n"
          "const $I rounded = {5}(($I)(($I)magnitude < {6:#x}), ($I)subnormal, ($I)normal);\n"
          "const $I y = {7}(rounded, {8}({9:#x})) | ($I)(bits >> 31 << {10});\n",
          power_of_two(format.lowest_exponent() + dropped), (format.lowest_exponent() + dropped) << 23U,
          (format.lowest_exponent() - 1) << 23U, (1U << (dropped - 1)) - 1, dropped,
          helpers_.function_on(words, "select"), format.lowest_exponent() << 23U,
          helpers_.function_on(words, "smaller"), helpers_.function_on(words, "all"),
          format.largest_finite + (format.saturates ? 0 : 1), format.exponent_bits + format.mantissa_bits);
    }
    const std::string select = helpers_.function_on(words, "select");
    const std::string result = formatted("{}(($I)(x == x), y, {}({:#x}))", select, helpers_.function_on(words, "all"),
                                         encode_float(format, __builtin_nanf("")));
    return steps + formatted("return {};", converted(result, words, to.integers(false).type));
  }

  Printer& p_;
  VectorHelpers helpers_;
};

}  // namespace tile::detail::cpu
