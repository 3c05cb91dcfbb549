// The meaning of each scalar operation. Constant folding, launch checks, the interpreter and the simulator all use it.
#pragma once

#include <optional>

#include "tile/data/convert.hpp"
#include "tile/ir/expr.hpp"
#include "tile/support/error.hpp"
#include "tile/support/function_ref.hpp"
#include "tile/support/integer.hpp"

namespace tile::detail {

/// `op` on one or two operands of `operand_type`. Nothing for a division by zero or a shift out of range.
TILE_API std::optional<Bits> apply_op(Op op, DType type, DType operand_type, Bits a, Bits b = 0);

/// A short cut for the arithmetic of addresses and grids, which is most of what the simulator and a warm call do.
/// Nothing for any other operation, which is left to apply_op.
[[gnu::always_inline]] inline std::optional<Bits> apply_index_op(Op op, DType type, DType operand_type, Bits a,
                                                                 Bits b) {
  const auto is_index = [](DType one) { return one == DType::Int32 || one == DType::Int64; };
  if (!is_index(operand_type)) return std::nullopt;
  const auto wrapped = [](DType to, Bits bits) {
    return to == DType::Int32 ? static_cast<Bits>(static_cast<int32_t>(bits)) : bits;
  };
  const int64_t x = as_integer(a);
  const int64_t y = as_integer(b);
  if (op == Op::Add) return wrapped(operand_type, a + b);
  if (op == Op::Mul) return wrapped(operand_type, a * b);
  if (op == Op::BitAnd) return a & b;
  if (op == Op::BitXor) return a ^ b;
  if (op == Op::ShiftRight && b < 32) return to_bits(x >> b);
  if (op == Op::Less) return to_bits(x < y);
  if (op == Op::LessEqual) return to_bits(x <= y);
  if (op == Op::Sub) return wrapped(operand_type, a - b);
  if (op == Op::Cast && is_index(type)) return wrapped(type, a);
  if (op == Op::FloorDiv && y > 0) return to_bits(floor_div(x, y));
  if (op == Op::FloorMod && y > 0) return to_bits(floor_mod(x, y));
  return std::nullopt;
}

/// The value that apply_op gives. Throws Error where it gives nothing.
[[gnu::always_inline]] inline Bits apply_on_host(Op op, DType type, DType operand_type, Bits a, Bits b) {
  if (const std::optional<Bits> quick = apply_index_op(op, type, operand_type, a, b)) return *quick;
  const std::optional<Bits> result = apply_op(op, type, operand_type, a, b);
  if (!result) fail({}, "a shape, grid or requirement divides by zero or shifts out of range. Check the constants");
  return *result;
}

/// The value of an expression that reads no memory. Throws Error where apply_op gives nothing.
TILE_API Bits evaluate(const Expr& value, FunctionRef<Bits(const Variable&)> lookup);

}  // namespace tile::detail

#ifndef TILE_COMPILED
#include "tile/ir/evaluate_impl.hpp"
#endif
