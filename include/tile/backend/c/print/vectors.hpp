// How C spells the expressions and statements on vectors.
#pragma once

#include "tile/backend/c/instructions.hpp"
#include "tile/backend/c/print/vector_conversions.hpp"
#include "tile/backend/c/vectorize/byte_words.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail::cpu {

class VectorSpelling {
 public:
  explicit VectorSpelling(Printer& p) : p_(p), helpers_(p), conversions_(p) {}

  /// A scalar goes through the vector's formula where there is one, so that both give the same bits.
  std::string float_function(Op op, DType type) {
    if (!has_own_formula(op, type)) return library_function(p_, op, type);
    const Vector four{type, 4};
    const std::string body = formatted("return {}(@all(x))[0];", helpers_.operation_on(four, op));
    return p_.out.helper("float", formatted("tile_{}_float", info(without_fast(op)).name), "float x",
                         helpers_.filled_in(body, four));
  }

  /// "" for an expression that C spells as it does one of scalars.
  std::string expression(const Expr& value) {
    if (value->lanes == 1 && value->op == Op::BitOr) return whole_word(value);
    if (value->lanes == 1 || value->variable) return "";
    const Vector vector = vector_of(value);
    const Exprs& args = value->args;
    switch (value->op) {
      case Op::Load:
        if (args.empty()) return "";
        return from_memory(vector_at({value->buffer, args}, vector, "const "), vector);
      case Op::Broadcast: return p_.call(helpers_.function_on(vector, "all"), args);
      case Op::Select: return p_.call(helpers_.function_on(vector, "select"), args);
      case Op::Cast: return conversions_.converted(p_.text(args[0]), vector_of(args[0]), value->type);
      case Op::BitCast: return cast(vector, p_.text(args[0]));
      case Op::Not: return formatted("~({})", p_.text(args[0]));
      case Op::And:
      case Op::Or:
        return infix(value, value->op == Op::And ? "&" : "|",
                     [&](const Expr& arg) { return "(" + p_.text(arg) + ")"; });
      default: break;
    }
    if (info(value->op).symbol == nullptr) return p_.call(helpers_.operation_on(vector, value->op), args);
    if (is_comparison(value->op)) {
      // Through a function, so that compilers do not warn of a comparison that cannot fail.
      const std::string body = formatted("return __builtin_convertvector(a {} b, $M);", info(value->op).symbol);
      return p_.call(helpers_.helper_on(vector_of(args[0]), info(value->op).name, "$M", "$V a, $V b", body), args);
    }
    const bool may_overflow = value->op == Op::Add || value->op == Op::Sub || value->op == Op::Mul ||
                              value->op == Op::Neg || value->op == Op::ShiftLeft;
    if (!is_signed(value->type) || !may_overflow) return "";
    // A lane that does not count may hold anything, so signed lanes wrap.
    const char* symbol = info(value->op).symbol;
    return p_.call(args.size() == 1 ? helpers_.helper_on(vector, "neg", "$V", "$V a", "return ($V)-($U)a;")
                                    : helpers_.helper_on(vector, info(value->op).name, "$V", "$V a, $V b",
                                                         formatted("return ($V)(($U)a {} ($U)b);", symbol)),
                   args);
  }

  /// False for a statement that is not about vectors or caches.
  bool print_statement(const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->value->lanes == 1 || store->target.indices.empty()) {
      using Printed = KindList<FreeRegisters, MultiplyAdd, Prefetch, VectorOf, Permute, AnyLane, MaskedLoad,
                               RepeatedLoad, MaskedStore, StreamStore>;
      return Printed::dispatch(stmt, [&](const auto& own) { this->spell(own); });
    }
    const std::string target = vector_at(store->target, vector_of(store->value), "");
    p_.out.line(formatted("{} = {};", target, to_memory(store->value)));
    return true;
  }

 private:
  static Vector vector_of(const Expr& value) { return {value->type, value->lanes}; }
  /// Memory holds a bool as a byte.
  static Vector in_memory(Vector vector) { return vector.type == DType::Bool ? vector.of(DType::UInt8) : vector; }

  std::string cast(Vector vector, const std::string& value) {
    return formatted("({})({})", helpers_.type_name(vector), value);
  }
  static std::string infix(const Expr& value, const char* symbol, FunctionRef<std::string(const Expr&)> operand) {
    return join(value->args, formatted(" {} ", symbol), operand);
  }

  /// One load for a word that is joined from neighbouring elements, which compilers do not always find. Otherwise "".
  std::string whole_word(const Expr& word) {
    const Exprs loads = joined_loads(word);
    const int64_t bytes = loads.empty() ? 0 : std::ssize(loads) * bytes_of(loads[0]->type);
    if (!std::has_single_bit(to_bits(bytes)) || bytes > bytes_of(word->type)) return "";
    const DType bits = integer_type(false, bytes);
    const std::string type = p_.type_name(bits);
    const std::string function = p_.out.helper(type, formatted("tile_load_{}", name_of(bits)), "const void* p",
                                               type + " y;\n__builtin_memcpy(&y, p, sizeof y);\nreturn y;");
    return formatted("({}){}(&{})", p_.type_name(word->type), function, p_.text(loads[0]));
  }

  std::string vector_at(const Access& start, Vector vector, const char* qualifier) {
    const std::string type = helpers_.type_name(in_memory(vector));
    return formatted("*({}{}*)&{}", qualifier, type, p_.element(start));
  }

  std::string from_memory(const std::string& stored, Vector vector) {
    return vector.type == DType::Bool ? "(-" + conversions_.converted(stored, in_memory(vector), DType::Int32) + ")"
                                      : stored;
  }

  std::string to_memory(const Expr& value) {
    if (value->type != DType::Bool) return p_.text(value);
    return conversions_.converted("-(" + p_.text(value) + ")", {DType::Int32, value->lanes}, DType::UInt8);
  }

  /// The buffer and the offset, since C allows no pointer outside an array.
  std::string base_and_offset(const Access& access) {
    const std::string offset = p_.bare(access.indices[0]);
    return p_.base(access.buffer) + ", " + offset;
  }

  void spell(const FreeRegisters& /*all*/) {
    if (!helpers_.cpu().is_x86()) return;
    std::vector<std::string> names;
    for (int64_t i = 0; i < helpers_.cpu().vector_registers; ++i) names.push_back(formatted("\"xmm{}\"", i));
    const std::string body = formatted("__asm__ __volatile__(\"\" : : : {});", join(names, ", "));
    p_.out.line(p_.out.helper("void", "tile_free_registers", "void", body) + "();");
  }

  void spell(const MultiplyAdd& step) {
    const Vector vector = vector_of(step.a);
    if (!helpers_.is_native(vector) || !is_float(vector.type)) {
      const std::string value = p_.text(binary(Op::Add, load(step.sum), binary(Op::Mul, step.a, step.b)));
      return p_.out.line(formatted("{} = {};", p_.element(step.sum), value));
    }
    const std::string body =
        formatted("__asm__ __volatile__(\"vfmadd231{} %2, %1, %0\" : \"+v\"(sum) : \"v\"(a), \"v\"(b));\nreturn sum;",
                  VectorHelpers::suffix(vector));
    const std::string function = helpers_.helper_on(vector, "multiply_add", "$V", "$V sum, $V a, $V b", body);
    p_.out.line(formatted("{} = {};", p_.element(step.sum), p_.call(function, {load(step.sum), step.a, step.b})));
  }

  /// Several lines are one piece of assembly, since GCC is slow to choose registers for that many addresses.
  void spell(const Prefetch& prefetch) {
    constexpr int64_t line = 64;
    constexpr int64_t most = 16 * line;
    const int64_t further = std::clamp<int64_t>(prefetch.further, 0, most);
    List<int64_t> offsets;
    for (int64_t offset = 0; offset < further + line; offset += line) offsets.push_back(std::min(offset, further));
    const auto as_assembly = [&](int64_t offset) {
      return formatted("prefetcht{} {}(%0)", prefetch.is_urgent ? 0 : 1, offset);
    };
    const auto as_built_in = [&](int64_t offset) {
      return formatted("__builtin_prefetch((const void*)(address + {}), 0, {});", offset, prefetch.is_urgent ? 3 : 2);
    };
    const std::string function = p_.out.helper(
        "void",
        formatted("tile_prefetch{}{}", prefetch.is_urgent ? "_urgent" : "",
                  further > 0 ? formatted("_{}", further) : ""),
        "const void* base, int64_t offset, uintptr_t size",
        "const uintptr_t address = (uintptr_t)base + (uintptr_t)offset * size;\n" +
            (further > 0 && helpers_.cpu().is_x86()
                 ? formatted(R"(__asm__ __volatile__("{}" : : "r"(address));)", join(offsets, "; ", as_assembly))
                 : join(offsets, "\n", as_built_in)));
    p_.out.line(
        formatted("{}({}, {});", function, base_and_offset(prefetch.element), bytes_of(prefetch.element.buffer->type)));
  }

  void spell(const VectorOf& vector) {
    p_.declare(vector.result, "{" + join(vector.lanes, ", ", [&](const Expr& lane) { return p_.bare(lane); }) + "}");
  }

  /// False unless each lane stays where it is, on AVX-512. GCC would take a shuffle for that, which fewer ports run.
  bool spell_as_blend(const Permute& permute) {
    const Vector vector = vector_of(permute.first);
    const List<int64_t> pattern = integers_of(permute.pattern);
    if (!helpers_.is_avx512() || vector.lanes != 16 || vector.bytes() < 32 || vector.bytes() > 64 ||
        pattern.size() != 16)
      return false;
    unsigned mask = 0;
    for (int lane = 0; lane < 16; ++lane) {
      if (pattern[lane] % 16 != lane) return false;
      mask |= pattern[lane] >= 16 ? 1U << to_bits(lane) : 0;
    }
    const std::string function = helpers_.helper_on(vector, "blend", "$V", "$V a, $V b, uint16_t mask",
                                                    formatted(R"($V y;
__asm__("vpblendm{} %2, %1, %0%{{%3%}}" : "=v"(y) : "v"(a), "v"(b), "Yk"(mask));
return y;)",
                                                              vector.bytes() == 64 ? 'd' : 'w'));
    p_.declare(permute.result,
               formatted("{}({}, {}, {:#x})", function, p_.text(permute.first), p_.text(permute.second), mask));
    return true;
  }

  /// Whether each four integers are two of the first operand's four and two of the second's. x86 does that in one step
  /// only for floats, and GCC does not change the type by itself.
  bool is_shuffle_of_floats(const Permute& permute) const {
    const Vector vector = vector_of(permute.first);
    const List<int64_t> pattern = integers_of(permute.pattern);
    bool is_one = is_integer(vector.type) && bytes_of(vector.type) == 4 && helpers_.is_native(vector) &&
                  std::ssize(pattern) == vector.lanes;
    for (int lane = 0; is_one && lane < vector.lanes; ++lane)
      is_one = pattern[lane] == lane % 4 / 2 * vector.lanes + lane / 4 * 4 + pattern[lane % 4] % 4;
    return is_one;
  }

  void spell(const Permute& permute) {
    if (spell_as_blend(permute)) return;
    const std::string first = p_.text(permute.first);
    const std::string pattern = join(integers_of(permute.pattern), ", ");
    if (is_shuffle_of_floats(permute)) {
      const Vector floats = vector_of(permute.first).of(DType::Float);
      const std::string mixed = formatted("__builtin_shufflevector({}, {}, {})", cast(floats, first),
                                          cast(floats, p_.text(permute.second)), pattern);
      return p_.declare(permute.result, cast(vector_of(permute.result), mixed));
    }
    p_.declare(permute.result, permute.pattern.size() == 1 ? formatted("({})[{}]", first, pattern)
                                                           : formatted("__builtin_shufflevector({}, {}, {})", first,
                                                                       p_.text(permute.second), pattern));
  }

  void spell(const AnyLane& any) {
    p_.declare(any.result, p_.call(helpers_.function_on(vector_of(any.mask), "any"), {any.mask}));
  }

  /// The instruction that moves the lanes of the mask, operand 2, between operand 0 and the address in operand 1.
  std::string masked_move(Vector vector, bool loads) const {
    if (!helpers_.is_native(vector) || !helpers_.is_native(vector.of(DType::Int32))) return "";
    if (!helpers_.is_avx512())
      return bytes_of(vector.type) != 4 ? "" : loads ? "vmaskmovps (%1), %2, %0" : "vmaskmovps %0, %2, (%1)";
    return formatted("vpmovd2m %2, %%k1; vmovdqu{} {}", 8 * bytes_of(vector.type),
                     loads ? "(%1), %0%{%%k1%}%{z%}" : "%0, (%1)%{%%k1%}");
  }

  /// The load is volatile, since GCC would otherwise take two with the same address for one, despite a store between.
  std::string masked_helper(Vector vector, bool loads) {
    const std::string move = masked_move(vector, loads);
    const char* address = "(uintptr_t)base + (uintptr_t)offset * sizeof($S)";
    const char* clobbered = helpers_.is_avx512() ? R"("memory", "k1")" : R"("memory")";
    const std::string lanes =
        formatted("for (int lane = 0; lane < {}; ++lane) {{\n  if (!mask[lane]) continue;\n", vector.lanes);
    const char* place = "base + (offset + lane) * (int64_t)sizeof($S)";
    if (loads) {
      const std::string body =
          move.empty()
              ? formatted(
                    "$V y = {{0}};\n{}  $S x;\n  __builtin_memcpy(&x, (const char*){}, sizeof x);\n  y[lane] = x;\n}}",
                    lanes, place)
              : formatted("$V y;\n__asm__ __volatile__(\"{}\"\n        : \"=v\"(y) : \"r\"({}), \"v\"(mask) : {});",
                          move, address, clobbered);
      return helpers_.helper_on(vector, "load_where", "$V", "$M mask, const void* base, int64_t offset",
                                body + "\nreturn y;");
    }
    return helpers_.helper_on(
        vector, "store_where", "void", "$M mask, void* base, int64_t offset, $V y",
        move.empty()
            ? formatted("{}  const $S x = y[lane];\n  __builtin_memcpy((char*){}, &x, sizeof x);\n}}", lanes, place)
            : formatted("__asm__(\"{}\"\n        : : \"v\"(y), \"r\"({}), \"v\"(mask) : {});", move, address,
                        clobbered));
  }

  void spell(const MaskedLoad& load) {
    const Vector vector = vector_of(load.result);
    const std::string function = masked_helper(in_memory(vector), true);
    const std::string mask = p_.text(load.mask);
    p_.declare(load.result, from_memory(formatted("{}({}, {})", function, mask, base_and_offset(load.source)), vector));
  }

  void spell(const RepeatedLoad& load) {
    const Vector vector = vector_of(load.result);
    const int64_t bytes = load.count * bytes_of(load.source.buffer->type);
    std::string body =
        formatted("for (int i = 0; i < {0}; i += {1}) __builtin_memcpy((char*)&y + i, p, {1});", vector.bytes(), bytes);
    if (helpers_.is_native(vector) && bytes < vector.bytes() && (bytes == 16 || bytes == 32)) {
      body = formatted(R"(__asm__("vbroadcasti{} %1, %0" : "=v"(y) : "m"(*(const {}*)p));)",
                       bytes == 32            ? "32x8"
                       : helpers_.is_avx512() ? "32x4"
                                              : "128",
                       helpers_.type_name({DType::UInt8, static_cast<int>(bytes)}));
    }
    const std::string function = helpers_.helper_on(vector, formatted("repeat_{}", bytes), "$V", "const void* p",
                                                    "$V y;\n" + body + "\nreturn y;");
    p_.declare(load.result, formatted("{}(&{})", function, p_.element(load.source)));
  }

  void spell(const MaskedStore& store) {
    const std::string function = masked_helper(in_memory(vector_of(store.value)), false);
    const std::string mask = p_.text(store.mask);
    const std::string place = base_and_offset(store.target);
    p_.out.line(formatted("{}({}, {}, {});", function, mask, place, to_memory(store.value)));
  }

  /// The instruction needs an aligned address. Pieces of 16 bytes serve memory from malloc.
  void spell(const StreamStore& store) {
    const Vector vector = vector_of(store.value);
    const Vector words{DType::Int32, static_cast<int>(vector.bytes() / 4)};
    const std::string piece = helpers_.type_name({DType::Int32, 4});
    const auto stream = [](const std::string& type, const std::string& address, const std::string& value) {
      return formatted("  __asm__(\"vmovntps %1, %0\" : \"=m\"(*({}*){}) : \"v\"({}));\n", type, address, value);
    };
    std::string body = formatted("if ((uintptr_t)p % {} == 0) {{\n{}", vector.bytes(), stream("$V", "p", "x"));
    if (words.lanes > 4) body += "} else if ((uintptr_t)p % 16 == 0) {\n";
    for (int lane = 0; words.lanes > 4 && lane < words.lanes; lane += 4) {
      body += stream(piece, formatted("((char*)p + {})", 4 * lane),
                     formatted("__builtin_shufflevector(x, x, {}, {}, {}, {})", lane, lane + 1, lane + 2, lane + 3));
    }
    const std::string function =
        helpers_.helper_on(words, "stream", "void", "void* p, $V x", body + "} else {\n  *($V*)p = x;\n}");
    const std::string target = p_.element(store.target);
    p_.out.line(formatted("{}(&{}, {});", function, target, cast(words, p_.text(store.value))));
  }

  Printer& p_;
  VectorHelpers helpers_;
  VectorConversions conversions_;
};

}  // namespace tile::detail::cpu
