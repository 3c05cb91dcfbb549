// The small functions on vectors that printed C is made of: broadcasts, selects, extremes and math functions.
#pragma once

#include "tile/backend/c/print/scalars.hpp"

namespace tile::detail::cpu {

/// The type of a vector.
struct Vector {
  DType type;
  int lanes;

  int64_t bytes() const { return lanes * bytes_of(type); }
  Vector of(DType other) const { return {other, lanes}; }
  /// Integers as wide as its lanes.
  Vector integers(bool is_signed) const { return of(integer_type(is_signed, bytes_of(type))); }
};

/// Each helper has a portable form in GNU vectors. Where compilers do not find x86's instruction from that, it is one
/// line of assembly, which GCC and Clang spell alike and which needs no header.
class VectorHelpers {
 public:
  explicit VectorHelpers(Printer& p) : p_(p) {}

  std::string type_name(Vector vector) { return p_.type_name(vector.type, vector.lanes); }
  const CpuArchitecture& cpu() const { return cpu_of(p_.function.target.value()); }
  bool is_avx512() const { return cpu().unit == VectorUnit::Avx512; }
  /// Whether assembly can take it in a register.
  bool is_native(Vector vector) const {
    return cpu().is_x86() && vector.bytes() >= 16 && vector.bytes() <= cpu().vector_bytes;
  }

  /// Defines a helper and gives its name. In its text `$V` is the vector's type and `$S` that of a lane. `$I` and `$U`
  /// are vectors of integers as wide, `$M` is a mask, and `@name` is `function_on(vector, "name")`.
  std::string helper_on(Vector vector, const std::string& name, const std::string& result,
                        const std::string& parameters, const std::string& body) {
    const std::string returned = filled_in(result, vector);
    const std::string taken = filled_in(parameters, vector);
    return p_.out.helper(returned, formatted("tile_{}x{}_{}", name_of(vector.type), vector.lanes, name), taken,
                         filled_in(body, vector));
  }

  /// The helpers that others build on.
  std::string function_on(Vector vector, const std::string& name) {
    if (name == "all") {
      const std::vector<std::string> lanes(vector.lanes, vector.type == DType::Bool ? "-x" : "x");
      return helper_on(vector, name, "$V", "$S x", formatted("const $V all = {{{}}};\nreturn all;", join(lanes, ", ")));
    }
    if (name == "select") return selection(vector);
    if (name == "larger" || name == "smaller") return extreme(vector, name);
    if (name == "scale") return scaling(vector);
    if (name == "any") return any_lane(vector.of(DType::Int32));
    return operation_on(vector, name == "exp" ? Op::Exp : Op::Exp2);
  }

  /// Min, Max, Abs or a math function.
  std::string operation_on(Vector vector, Op op) {
    op = without_fast(op);
    const std::string name = info(op).name;
    if ((op == Op::Min || op == Op::Max) && is_float(vector.type) && is_native(vector) && is_avx512()) {
      return helper_on(vector, name, "$V", "$V a, $V b",
                       formatted(R"(uint16_t is_number;
__asm__("vcmpord{1} %1, %1, %0" : "=Yk"(is_number) : "v"(b));
__asm__("v{0}{1} %1, %0, %0%{{%2%}}" : "+v"(a) : "v"(b), "Yk"(is_number));
return a;)",
                                 op == Op::Min ? "min" : "max", suffix(vector)));
    }
    if (op == Op::Min || op == Op::Max) {
      const char* pick = op == Op::Min ? "@smaller(a, b)" : "@larger(a, b)";
      return helper_on(vector, name, "$V", "$V a, $V b",
                       is_float(vector.type)
                           ? formatted("return @select(__builtin_convertvector(b == b, $M), {}, a);", pick)
                           : formatted("return {};", pick));
    }
    return helper_on(vector, name, "$V", "$V x", unary_body(vector, op));
  }

  static const char* suffix(Vector vector) { return vector.type == DType::Float ? "ps" : "pd"; }

  /// A body that gives the result of one instruction on the parameters `first` and `second`, as `type`.
  static std::string instruction(const std::string& text, const std::string& type, const char* first,
                                 const char* second = nullptr) {
    return formatted("{} y;\n__asm__(\"{} {}%1, %0\" : \"=v\"(y) : \"v\"({}){});\n", type, text,
                     second != nullptr ? "%2, " : "", first, second != nullptr ? formatted(", \"v\"({})", second) : "");
  }

  std::string filled_in(const std::string& text, Vector vector) {
    std::string result;
    for (size_t at = 0; at < text.size(); ++at) {
      if (text[at] == '@' && (at == 0 || text[at - 1] != '=')) {  // "=@" is a constraint in assembly
        const size_t end = text.find('(', at);
        result += function_on(vector, text.substr(at + 1, end - at - 1));
        at = end - 1;
      } else if (text[at] == '$' && !is_digit(text[at + 1])) {
        const char kind = text[++at];
        const Vector lanes = vector.type == DType::Bool ? vector.of(DType::Int32) : vector;
        result += kind == 'S'   ? p_.type_name(vector.type)
                  : kind == 'V' ? type_name(lanes)
                  : kind == 'M' ? type_name(lanes.of(DType::Int32))
                                : type_name(lanes.integers(kind == 'I'));
      } else {
        result += text[at];
      }
    }
    return result;
  }

 private:
  std::string selection(Vector vector) {
    if (vector.type == DType::Bool) vector.type = DType::Int32;
    const bool same_width = bytes_of(vector.type) == 4;
    // With mask registers, compilers find the blend themselves.
    if (same_width && is_native(vector) && !is_avx512()) {
      return helper_on(
          vector, "select", "$V", "$M mask, $V yes, $V no",
          "$V y;\n__asm__(\"vblendvps %3, %2, %1, %0\" : \"=x\"(y) : \"x\"(no), \"x\"(yes), \"x\"(mask));\n"
          "return y;");
    }
    return helper_on(vector, "select", "$V", "$M mask, $V yes, $V no",
                     formatted("const $I bits = {};\nreturn ($V)((($I)yes & bits) | (($I)no & ~bits));",
                               same_width ? "mask" : "__builtin_convertvector(mask, $I)"));
  }

  /// `a` where it is the larger or smaller, and otherwise `b`, even if either is NaN.
  std::string extreme(Vector vector, const std::string& name) {
    const bool larger = name == "larger";
    std::string body = formatted("return @select(__builtin_convertvector(a {} b, $M), a, b);", larger ? '>' : '<');
    if (is_native(vector) && (is_float(vector.type) || bytes_of(vector.type) == 4)) {
      const char* verb = larger ? "max" : "min";
      const std::string text = is_float(vector.type) ? formatted("v{}{}", verb, suffix(vector))
                                                     : formatted("vp{}{}d", verb, is_signed(vector.type) ? 's' : 'u');
      body = instruction(text, "$V", "a", "b") + "return y;";
    }
    return helper_on(vector, name, "$V", "$V a, $V b", body);
  }

  /// p * 2^n, where the low bits of `t` are n + 254. Two factors reach both infinity and the subnormals.
  std::string scaling(Vector vector) {
    return helper_on(
        vector, "scale", "$V", "$V p, $V n, $V t",
        is_native(vector) && is_avx512()
            ? "(void)t;\n" + instruction("vscalefps", "$V", "p", "n") + "return y;"
            : "(void)n;\nconst $U first = ($U)t >> 1;\nreturn p * ($V)(first << 23) * ($V)((($U)t - first) << 23);");
  }

  std::string any_lane(Vector mask) {
    std::string body = formatted("$S any = 0;\nfor (int lane = 0; lane < {}; ++lane) any |= mask[lane];\n", mask.lanes);
    if (is_native(mask)) {
      body = is_avx512()
                 ? "int any;\n__asm__(\"vpmovd2m %1, %%k1; kmovw %%k1, %0\" : \"=r\"(any) : \"v\"(mask) : \"k1\");\n"
                 : "int any;\n__asm__(\"vmovmskps %1, %0\" : \"=r\"(any) : \"x\"(mask));\n";
    }
    return helper_on(mask, "any", "bool", "$V mask", body + "return any != 0;");
  }

  std::string unary_body(Vector vector, Op op) {
    if (has_own_formula(op, vector.type)) return math_formula(op, is_native(vector) && is_avx512());
    if (op == Op::Abs && is_float(vector.type)) return "return ($V)(($U)x << 1 >> 1);";
    if (op == Op::Abs) return is_signed(vector.type) ? "return @larger(x, ($V)-($U)x);" : "return x;";
    if (op == Op::FastReciprocal) return "return 1 / x;";
    if (op == Op::Rsqrt) return formatted("return 1 / {}(x);", operation_on(vector, Op::Sqrt));
    if (!is_native(vector)) {
      return formatted("for (int lane = 0; lane < {}; ++lane) x[lane] = {}(x[lane]);\nreturn x;", vector.lanes,
                       library_function(p_, op, vector.type));
    }
    // Adding the last number below a half moves just those that round away from zero into the next integer.
    if (op == Op::Round) {
      return formatted("const $V nudge = ($V)((($U)x ^ (($U)x << 1 >> 1)) | ($U)@all({}));\nreturn {}(x + nudge);",
                       vector.type == DType::Float ? "0.49999997f" : "0.49999999999999994",
                       operation_on(vector, Op::Trunc));
    }
    const int mode = op == Op::Rint ? 8 : op == Op::Floor ? 9 : op == Op::Ceil ? 10 : 11;
    const std::string text = op == Op::Sqrt
                                 ? formatted("vsqrt{}", suffix(vector))
                                 : formatted("v{}{} ${},", is_avx512() ? "rndscale" : "round", suffix(vector), mode);
    return instruction(text, "$V", "x") + "return y;";
  }

  Printer& p_;
};

}  // namespace tile::detail::cpu
