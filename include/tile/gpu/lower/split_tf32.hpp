// A float gemm on the tensor cores, as three products of the high and low parts of its operands.
#pragma once

#include "tile/gpu/backend.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

/// The tensor cores drop an operand's low bits themselves, so each operand stands for its own high part.
///
/// They also cut their sums off where they should round, which over a long sum would cost more than the third product
/// gains. So the products are summed from zero, the small ones first, and then added by ordinary arithmetic.
inline Block as_three_products(const Gemm& gemm) {
  Block block;
  const auto tile = [&](const Region& like, const char* suffix, Scope scope, int64_t rows, int64_t columns) {
    const Buffer buffer = make_tile(like.buffer->name + suffix, DType::Float, scope, {rows, columns});
    block.emplace_back(Allocate{buffer});
    return whole(buffer);
  };
  const auto split = [&](const Region& high, const Region& low, bool copies, const auto& element) {
    block.emplace_back(make_parallel(shape_of(low), [&](const Exprs& at) {
      Block one;
      const Expr value = add_let(one, "value", load(element(at)));
      const Expr bits =
          binary(Op::BitAnd, make_op(Op::BitCast, DType::UInt32, {value}), literal(DType::UInt32, tf32_mask));
      if (copies) one.emplace_back(Store{element_of(high, at), value});
      one.emplace_back(Store{element_of(low, at), binary(Op::Sub, value, make_op(Op::BitCast, DType::Float, {bits}))});
      return one;
    }));
  };
  const bool copies_b = !gemm.transpose_b || gemm.b.buffer->scope != Scope::Shared;
  const Region a = tile(gemm.a, "_high", Scope::Fragment, gemm.rows(), gemm.depth());
  const Region a_low = tile(gemm.a, "_low", Scope::Fragment, gemm.rows(), gemm.depth());
  const Region b = copies_b ? tile(gemm.b, "_high", Scope::Shared, gemm.columns(), gemm.depth()) : gemm.b;
  const Region b_low = tile(gemm.b, "_low", Scope::Shared, gemm.columns(), gemm.depth());
  const Region sum = tile(gemm.accumulator, "_part", Scope::Fragment, gemm.rows(), gemm.columns());
  split(a, a_low, true, [&](const Exprs& at) { return gemm.a_at(at[0], at[1]); });
  split(b, b_low, copies_b, [&](const Exprs& at) { return gemm.b_at(at[1], at[0]); });
  const auto product = [&](const Region& left, const Region& right, bool clears) {
    return Gemm{.a = left,
                .b = right,
                .accumulator = sum,
                .transpose_b = true,
                .clears = clears,
                .split = gemm.split,
                .tf32 = true};
  };
  append(block, {product(a_low, b, true), product(a, b_low, false), product(a, b, false)});
  block.emplace_back(make_parallel(shape_of(sum), [&](const Exprs& at) -> Block {
    const Access total = element_of(gemm.accumulator, at);
    const Expr part = load(element_of(sum, at));
    return {Store{total, gemm.clears ? part : binary(Op::Add, load(total), part)}};
  }));
  return block;
}

/// Where the tensor cores have no tf32, or the sums are doubles, such a gemm stays exact.
///
///   gemm(a, b, c, tf32x3: true)     becomes     a_low = a - tf32(a);  b_low = b - tf32(b)
///                                               part = a_low * b + a * b_low + a * b, in tf32;  c += part
template <GpuBackend Gpu>
struct SplitTf32 {
  static constexpr Contract contract{.name = "split_tf32", .needs = Form::PlainLoops};

  static Function run(Function function) {
    const GpuCapabilities gpu = capabilities_of<Gpu>(function);
    function.body = rewrite(function.body, [&](const Stmt& stmt) -> Block {
      if (!stmt.is<Gemm>() || !stmt.as<Gemm>()->tf32x3) return {stmt};
      Gemm gemm = *stmt.as<Gemm>();
      gemm.tf32 = true;
      const bool splits =
          gemm.accumulator.buffer->type == DType::Float && gpu.atom_for(gemm, MmaScope::Warp) != nullptr;
      return splits ? as_three_products(gemm) : Block{stmt};
    });
    return function;
  }
};

}  // namespace tile::detail
