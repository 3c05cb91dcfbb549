// C with GNU vectors, as the shared printer sees it. It hands each question to the file of that group of spellings.
#pragma once

#include "tile/backend/c/print/matrix_units.hpp"
#include "tile/backend/c/print/status.hpp"
#include "tile/backend/c/print/vectors.hpp"
#include "tile/backend/print/statements.hpp"

namespace tile::detail::cpu {

class CDialect : public Dialect {
 public:
  const char* helper_qualifiers() const override { return "static inline"; }
  std::string type_name(Printer& p, DType type, int lanes) const override { return cpu::type_name(p, type, lanes); }
  std::string element_type(Printer& p, const Buffer& tensor) const override { return cpu::element_type(p, tensor); }
  std::string float_function(Printer& p, Op op, DType type) const override {
    return VectorSpelling(p).float_function(op, type);
  }
  std::string bit_function(Printer& /*p*/, Op op, DType type) const override { return builtin_bit_function(op, type); }
  std::string conversion(Printer& p, DType from, DType to) const override {
    return VectorConversions(p).of_scalar(from, to);
  }
  std::string atomic_function(Printer& p, Op op, DType type) const override {
    return cpu::atomic_function(p, op, type);
  }
  std::string unroll_hint(int64_t iterations) const override { return formatted("#pragma GCC unroll {}", iterations); }
  std::string own_expression(Printer& p, const Expr& value) const override {
    if (std::string dot = MatrixUnitSpelling(p).dot_of_bytes(value); !dot.empty()) return dot;
    return VectorSpelling(p).expression(value);
  }

  bool print_own_statement(Printer& p, const Stmt& stmt) const override {
    if (const auto* tile = stmt.as<Allocate>()) {
      print_allocation(p, *tile);
    } else if (const auto* print = stmt.as<Print>()) {
      print_with_stdio(p, printf_statement(p, *print));
    } else if (const auto* stop = stmt.as<Fail>()) {
      const std::string message = string_literal(located(p.out.location(), stop->explanation()));
      print_with_stdio(p, formatted(R"(fprintf(stderr, "%s\n", {});)", message));
      p.out.line(formatted("{{ *tile_status = {}; return; }}", static_cast<int>(CStatus::FailedAssert)));
    } else if (const auto* called = stmt.as<CallFunction>()) {
      print_call(p, *called, called->c_source, "c");
    } else if (stmt.is<MemoryFence>()) {
      p.out.line("__atomic_thread_fence(__ATOMIC_SEQ_CST);");
    } else if (!stmt.is<KeepTile>() && !stmt.is<BlockPart>()) {  // which the function around the blocks sees to
      return VectorSpelling(p).print_statement(stmt) || MatrixUnitSpelling(p).print_statement(stmt);
    }
    return true;
  }

 private:
  static void print_with_stdio(Printer& p, const std::string& statement) {
    p.out.define("stdio", "#include <stdio.h>");
    p.out.line(statement);
  }

  static void print_allocation(Printer& p, const Allocate& tile) {
    const std::string type = p.type_name(tile.buffer->type, tile.buffer->lanes);
    const std::string& array = p.out.names().declare(tile.buffer.get(), tile.buffer->name);
    if (tile.offset >= 0) {
      p.out.line(formatted("{0}* const __restrict__ {1} = ({0}*)(tile_scratch + {2});", type, array, tile.offset));
    } else if (tile.buffer->shape.empty()) {
      // Lanes that do not count are read too, so everything on the stack starts with a value.
      p.out.line(formatted("{} {} = {};", type, array, tile.buffer->lanes > 1 ? "{0}" : "0"));
    } else {
      p.out.line(formatted("{} {}[{}] = {{0}};", type, array, integer_of(tile.buffer->shape[0])));
    }
  }
};

}  // namespace tile::detail::cpu
