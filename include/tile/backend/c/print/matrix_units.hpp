// How C spells the micro-kernels for narrow types: the packing of K-groups into words, dot products of words, and AMX.
#pragma once

#include <algorithm>

#include "tile/backend/c/instructions.hpp"
#include "tile/backend/c/micro_kernels.hpp"
#include "tile/backend/c/print/vector_conversions.hpp"

namespace tile::detail::cpu {

/// Assembly and not intrinsics, since GCC 12's do not tell the compiler that they touch memory. A file that defines the
/// macros first can put a model in their place.
inline constexpr const char* c_amx = R"c(
#ifndef TILE_AMX_LOAD
#define TILE_AMX_LOAD(hint, n, p, pitch) \
  __asm__ __volatile__("tileloadd" hint " (%0,%1,1), %%tmm" #n : : "r"(p), "r"((int64_t)(pitch)) : "memory")
#define TILE_AMX_STORE(n, p, pitch) \
  __asm__ __volatile__("tilestored %%tmm" #n ", (%0,%1,1)" : : "r"(p), "r"((int64_t)(pitch)) : "memory")
#define TILE_AMX_CLEAR(n) __asm__ __volatile__("tilezero %%tmm" #n : :)
#define TILE_AMX_MULTIPLY(name, sum, a, b) __asm__ __volatile__(#name " %%tmm" #b ", %%tmm" #a ", %%tmm" #sum : :)

// Linux wants to be asked, once in a process: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA).
static inline bool tile_amx_allowed(void) {
  static long refused = 1;
  long answer = __atomic_load_n(&refused, __ATOMIC_RELAXED);
  if (answer == 0) return true;
  __asm__ __volatile__("syscall" : "=a"(answer) : "a"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
  __atomic_store_n(&refused, answer, __ATOMIC_RELAXED);
  return answer == 0;
}

// All eight registers have 16 rows of 64 bytes.
static inline void tile_amx_start(void) {
  static const struct { uint8_t palette[16]; uint16_t bytes[16]; uint8_t rows[16]; } shapes = {
      {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ __volatile__("ldtilecfg %0" : : "m"(shapes));
}

static inline void tile_amx_finish(void) { __asm__ __volatile__("tilerelease" : :); }
#endif)c";

class MatrixUnitSpelling {
 public:
  explicit MatrixUnitSpelling(Printer& p) : p_(p), helpers_(p) {}

  /// False for a statement that is not a micro-kernel's.
  bool print_statement(const Stmt& stmt) {
    return KindList<PackWords, DotAdd, AddPairs, AmxMove, AmxMultiply>::dispatch(
        stmt, [&](const auto& own) { this->spell(own); });
  }

  /// Dot4 of each lane, alone or plus a sum, which the instructions add for nothing. "" for any other expression.
  std::string dot_of_bytes(const Expr& value) {
    if (value->lanes == 1) return "";
    if (value->op == Op::Dot4) return dot_of_bytes(value, broadcast(number(value->type, 0), value->lanes));
    for (const size_t side : {0, 1}) {
      if (value->op == Op::Add && value->args[side]->op == Op::Dot4)
        return dot_of_bytes(value->args[side], value->args[1 - side]);
    }
    return "";
  }

 private:
  std::string dot_of_bytes(const Expr& dot, const Expr& sum) {
    Exprs args{dot->args[0], dot->args[1], sum};
    // It is the first operand that may have its top bits flipped, which undoes an earlier flip.
    if (has_small_bytes(args[1]) || (is_flipped(args[1]) && !has_small_bytes(args[0]))) std::swap(args[0], args[1]);
    return p_.call(dot_helper({dot->type, dot->lanes}, has_small_bytes(args[0])), args);
  }

  /// Whether no byte of these words has its top bit set, so that they are the same signed and unsigned.
  static bool has_small_bytes(const Expr& words) {
    switch (words->op) {
      case Op::Literal: return (words->bits & top_bits) == 0;
      case Op::Broadcast: return has_small_bytes(words->args[0]);
      case Op::Cast:
        return is_integer(words->args[0]->type) && bytes_of(words->args[0]->type) == 4 &&
               has_small_bytes(words->args[0]);
      case Op::BitAnd: return any_of(words->args, has_small_bytes);
      case Op::BitOr:
      case Op::BitXor: return all_of(words->args, has_small_bytes);
      default: return false;
    }
  }

  static bool is_flipped(const Expr& words) {
    if (words->op == Op::Cast) return is_flipped(words->args[0]);
    return words->op == Op::BitXor && any_of(words->args, [](const Expr& arg) {
             return arg->op == Op::Broadcast && is_literal(arg->args[0]) &&
                    static_cast<uint32_t>(arg->args[0]->bits) == top_bits;
           });
  }

  /// The helper that adds the two 16-bit halves of each lane.
  std::string add_halves(Vector words) {
    return helpers_.helper_on(words, "add_halves", "$V", "$V a",
                              "const $I zero = {0}, ones = zero + 0x10001;\n" +
                                  VectorHelpers::instruction("vpmaddwd", "$V", "a", "ones") + "return y;");
  }

  std::string dot_helper(Vector words, bool a_is_small) {
    const auto* kernel = std::find_if(std::begin(micro_kernels), std::end(micro_kernels), [&](const MicroKernel& row) {
      return !row.is_amx() && row.side == 1 && row.runs_on(helpers_.cpu()) &&
             row.operand == (is_signed(words.type) ? DType::Int8 : DType::UInt8);
    });
    std::string body;
    if (kernel == std::end(micro_kernels) || words.bytes() < 16 || words.bytes() > helpers_.cpu().vector_bytes) {
      body =
          "return ($V)(($U)sum + ($U)(" +
          join(List{24, 16, 8, 0}, " + ",
               [](int shift) { return formatted("(($V)(($U)a << {0}) >> 24) * (($V)(($U)b << {0}) >> 24)", shift); }) +
          "))";
    } else if (kernel->group == 2 && a_is_small && is_signed(words.type)) {
      // Two such products fit 16 bits, where this instruction would otherwise saturate.
      body = formatted("{}return ($V)(($U)sum + ($U){}(y))", VectorHelpers::instruction("vpmaddubsw", "$V", "a", "b"),
                       add_halves(words));
    } else if (kernel->group == 2 && is_signed(words.type)) {
      // a is its low seven bits less its top one. Neither part saturates, and minus a sum of two products fits 16 bits.
      const std::string pairs =
          helpers_.helper_on(words, "multiply_pairs", "$V", "$V a, $V b",
                             VectorHelpers::instruction("vpmaddubsw", "$V", "a", "b") + "return y;");
      body = formatted(
          "const $V low = a & 0x7f7f7f7f, top = ($V)(($U)a & {0:#x}U);\n"
          "return ($V)(($U)sum - ($U){1}(($V)(({2}){3}(top, b) - ({2}){3}(low, b))))",
          top_bits, add_halves(words), helpers_.type_name({DType::UInt16, 2 * words.lanes}), pairs);
    } else if (const std::string step = dot_add(*kernel, words.lanes, false); kernel->group == 2) {
      const std::string shorts = helpers_.type_name({DType::UInt16, 2 * words.lanes});
      const auto pairs = [&](const char* word, int shift) {
        return formatted("($U)(({})(($U){} << {}) >> 8)", shorts, word, shift);
      };
      body = formatted("return ($V){0}({0}(($I)sum, {1}, {2}), {3}, {4})", step, pairs("a", 8), pairs("b", 8),
                       pairs("a", 0), pairs("b", 0));
    } else if (kernel->flips_a && !a_is_small) {
      body = formatted(
          "const $I zero = {{0}};\nconst $U flips = ($U)zero + {1:#x}U;\nreturn ($V){0}(($I)(($U)sum - ($U){0}(zero, "
          "flips, ($U)b)), "
          "($U)a ^ flips, ($U)b)",
          step, top_bits);
    } else {
      body = formatted("return ($V){}(($I)sum, ($U)a, ($U)b)", step);
    }
    return helpers_.helper_on(words, a_is_small ? "small_dot4" : "dot4", "$V", "$V a, $V b, $V sum", body + ";");
  }

  /// The helper that gives sum + a . b. In a register tile it is volatile, which keeps the order that was written.
  std::string dot_add(const MicroKernel& kernel, int lanes, bool keeps_order) {
    const std::string assembly = kernel.assembly;
    const bool has_spare = assembly.find("%[t]") != std::string::npos;
    const std::string body =
        formatted("{0}__asm__{4}(\"{1}\"\n    : [sum] \"+{2}\"(sum){3} : [a] \"{2}\"(a), [b] \"{2}\"(b));\nreturn sum;",
                  has_spare ? "$V t;\n" : "", assembly, kernel.unit == VectorUnit::Neon ? 'w' : 'v',
                  has_spare ? R"(, [t] "=&v"(t))" : "", keeps_order ? " __volatile__" : "");
    return helpers_.helper_on({kernel.sum(), lanes}, formatted("{}{}", kernel.name, keeps_order ? "_in_order" : ""),
                              "$V", "$V sum, $U a, $U b", body);
  }

  void spell(const DotAdd& step) {
    const std::string function = dot_add(micro_kernel_named(step.kernel, helpers_.cpu()), step.a->lanes, true);
    p_.out.line(formatted("{} = {};", p_.element(step.sum), p_.call(function, {load(step.sum), step.a, step.b})));
  }

  void spell(const AddPairs& pairs) {
    const Vector words{pairs.result->type, pairs.result->lanes};
    const std::string body =
        formatted("{}return {}(y);", VectorHelpers::instruction("vpackssdw", "$V", "a", "b"), add_halves(words));
    p_.declare(pairs.result,
               p_.call(helpers_.helper_on(words, "add_pairs", "$V", "$V a, $V b", body), {pairs.first, pairs.second}));
  }

  void spell(const PackWords& pack) {
    ensure(!pack.parts.empty(), "words are packed from something");
    const Vector words{pack.result->type, pack.result->lanes};
    const std::string packed =
        pack.parts.size() == 1 ? side_by_side(pack.parts[0], words) : interleaved(pack.parts, words);
    p_.declare(pack.result, pack.flips ? formatted("({}) ^ {:#x}U", packed, top_bits) : packed);
  }

  std::string side_by_side(const Expr& part, Vector words) {
    const Vector narrow{part->type, part->lanes};
    const std::string type = helpers_.type_name(words);
    if (narrow.bytes() == words.bytes()) return formatted("({})({})", type, p_.text(part));
    const std::string body = VectorHelpers::instruction(is_signed(part->type) ? "vpmovsxbw" : "vpmovzxbw", type, "x");
    return p_.call(helpers_.helper_on(narrow, "to_pairs", type, "$V x", body + "return y;"), {part});
  }

  std::string interleaved(const Exprs& parts, Vector words) {
    const Vector narrow{parts[0]->type, words.lanes};
    const size_t bits = 32 / parts.size();
    const bool extends_sign = is_signed(narrow.type) && !is_float(narrow.type) && bits > 8;
    const Vector integers = narrow.integers(extends_sign);
    const std::string type = helpers_.type_name(words);
    std::vector<std::string> placed;
    for (const Expr& part : parts) {
      const std::string element = formatted("({})({})", helpers_.type_name(integers), p_.text(part));
      const std::string wide = VectorConversions(p_).converted(element, integers, DType::Int32);
      placed.push_back(
          formatted("(({}){}{}) << {}", type, wide, extends_sign ? " & 0xffffU" : "", bits * placed.size()));
    }
    return join(placed, " | ");
  }

  void spell(const AmxMove& move) {
    p_.out.define("amx", c_amx);
    if (!move.memory.buffer) return p_.out.line(formatted("TILE_AMX_CLEAR({});", move.number));
    const char* start = move.stores ? "STORE(" : move.streams ? R"(LOAD("t1", )" : R"(LOAD("", )";
    p_.out.line(formatted("TILE_AMX_{}{}, &{}, {});", start, move.number, p_.element(move.memory),
                          p_.bare(move.pitch * bytes_of(move.memory.buffer->type))));
  }

  void spell(const AmxMultiply& step) {
    p_.out.define("amx", c_amx);
    p_.out.line(formatted("TILE_AMX_MULTIPLY({}, {}, {}, {});",
                          micro_kernel_named(step.kernel, helpers_.cpu()).assembly, step.sum, step.a, step.b));
  }

  Printer& p_;
  VectorHelpers helpers_;
};

}  // namespace tile::detail::cpu
