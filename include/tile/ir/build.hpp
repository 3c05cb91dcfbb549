// Shorthand for the IR that the compiler writes itself. It folds only identities; the rest is the simplifier's work.
#pragma once

#include <cstring>

#include "tile/data/convert.hpp"
#include "tile/ir/statements.hpp"
#include "tile/support/error.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

inline Expr truth(bool value) { return literal(DType::Bool, to_bits(value)); }
inline Expr number(DType type, double value) { return literal(type, convert(DType::Double, type, to_bits(value))); }
inline Expr binary(Op op, const Expr& a, const Expr& b) {
  return make_op(op, is_comparison(op) ? DType::Bool : a->type, {a, b});
}

inline Expr operator+(const Expr& a, const Expr& b) {
  if (is_literal(a, 0)) return b;
  return is_literal(b, 0) ? a : binary(Op::Add, a, b);
}
inline Expr operator-(const Expr& a, const Expr& b) { return is_literal(b, 0) ? a : binary(Op::Sub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) {
  if (is_literal(a, 1) || is_literal(b, 0)) return b;
  return is_literal(b, 1) || is_literal(a, 0) ? a : binary(Op::Mul, a, b);
}
inline Expr floor_div(const Expr& a, const Expr& b) { return is_literal(b, 1) ? a : binary(Op::FloorDiv, a, b); }
inline Expr floor_mod(const Expr& a, const Expr& b) { return binary(Op::FloorMod, a, b); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return is_literal(b, 1) ? a : binary(Op::CeilDiv, a, b); }
inline Expr minimum(const Expr& a, const Expr& b) { return binary(Op::Min, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return binary(Op::Max, a, b); }
inline Expr less(const Expr& a, const Expr& b) { return binary(Op::Less, a, b); }
inline Expr less_equal(const Expr& a, const Expr& b) { return binary(Op::LessEqual, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return binary(Op::Equal, a, b); }
inline Expr negation(const Expr& a) { return make_op(Op::Not, DType::Bool, {a}); }
inline Expr both(const Expr& a, const Expr& b) {
  if (is_literal(a, 1)) return b;
  return is_literal(b, 1) ? a : binary(Op::And, a, b);
}
inline Expr choose(const Expr& condition, const Expr& yes, const Expr& no) {
  return is_literal(condition, 1) ? yes : make_op(Op::Select, yes->type, {condition, yes, no});
}
inline Expr load(const Access& access) { return load(access.buffer, access.indices); }

/// The 4-bit element whose bits are the low four of the integer `value`.
inline Expr wrapped_to_nibble(DType held, const Expr& value) {
  const auto constant = [](int number) { return literal(DType::Int32, to_bits(number)); };
  const Expr low = binary(Op::BitAnd, cast_to(DType::Int32, value), constant(15));
  if (is_float(held)) return make_op(Op::BitCast, held, {cast_to(DType::UInt8, low)});
  return cast_to(held, is_signed(held) ? binary(Op::Sub, binary(Op::BitXor, low, constant(8)), constant(8)) : low);
}

/// The value of an expression that specialisation has made a literal.
inline int64_t integer_of(const Expr& value) {
  ensure(is_literal(value), "an extent or option is a literal once constants are known");
  return as_integer(value->bits);
}
inline List<int64_t> integers_of(const Exprs& values) {
  List<int64_t> integers;
  integers.reserve(values.size());
  for (const Expr& value : values) integers.push_back(integer_of(value));
  return integers;
}
inline Exprs to_exprs(const List<int64_t>& integers) { return {integers.begin(), integers.end()}; }
inline Exprs to_exprs(const List<Variable>& variables) { return {variables.begin(), variables.end()}; }

inline Buffer make_tile(std::string_view name, DType type, Scope scope, Exprs shape) {
  return make_buffer({std::string(name), type, scope, std::move(shape)});
}

inline void append(Block& block, const Block& more) { block.insert(block.end(), more.begin(), more.end()); }

/// Names `value` at the end of `block`, unless it is as short as a name.
inline Expr add_let(Block& block, std::string_view name, const Expr& value) {
  if (value->op == Op::Variable || is_literal(value)) return value;
  const Variable variable = make_variable(name, value->type, value->lanes);
  block.emplace_back(Let{variable, value});
  return variable;
}

inline Block only_if(const Expr& condition, Block body) {
  if (is_literal(condition, 1)) return body;
  return {Branch{condition, std::move(body)}};
}

/// A loop whose body is `body(variable)`.
inline Stmt make_loop(const char* name, const Expr& extent, LoopKind kind, FunctionRef<Block(const Expr&)> body) {
  const Variable variable = make_variable(name);
  return For{variable, extent, body(Expr(variable)), kind};
}

/// A Parallel loop whose body is `body(coordinate)`.
inline ParallelFor make_parallel(const Exprs& extents, FunctionRef<Block(const Exprs&)> body) {
  ParallelFor loop{{}, extents};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    loop.variables.push_back(make_variable(std::string(1, static_cast<char>('i' + axis))));
  }
  loop.body = body(to_exprs(loop.variables));
  return loop;
}

/// The iterations of `loop` one after another.
inline Block serialized(const ParallelFor& loop) {
  Block body = loop.body;
  for (size_t axis = loop.variables.size(); axis-- > 0;) {
    body = Block{For{loop.variables[axis], loop.extents[axis], std::move(body)}};
  }
  return body;
}

}  // namespace tile::detail
