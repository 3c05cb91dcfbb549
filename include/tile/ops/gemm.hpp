// The tile operation `gemm`: its checks, its meaning as loops, and the rewrites that bring its operands into shape.
#pragma once

#include <utility>

#include "tile/ir/gemm_plan.hpp"
#include "tile/ops/copy.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

/// The bits of a float that tf32 keeps.
inline constexpr Bits tf32_mask = 0xffffe000;

/// accumulator += a * b, summed in the accumulator's promoted type and in no particular order.
struct Gemm {
  static constexpr const char* keyword = "gemm";
  Region a;
  Region b;
  Region accumulator;
  bool transpose_a = false;
  bool transpose_b = false;
  bool clears = false;
  WarpSplit split = WarpSplit::Automatic;
  bool tf32 = false;        // the operands lose their low 13 bits
  bool fast_accum = false;  // 8-bit floats may be summed with fewer bits than float has
  GemmPlan plan{};
  bool tf32x3 = false;  // each product may be made of three of tf32

  void fields(Fields& f) {
    f.flag("clear_accum", clears);
    f.region("a", a, Use::Read);
    f.region("b", b, Use::Read);
    f.region("accumulator", accumulator, clears ? Use::Write : Use::Update);
    f.flag("transpose_a", transpose_a);
    f.flag("transpose_b", transpose_b);
    f.word("split", split, {"automatic", "rows", "columns"});
    f.flag("tf32", tf32);
    f.flag("fast_accum", fast_accum);
    f.flag("tf32x3", tf32x3);
    plan.fields(f);
  }

  int64_t rows() const { return integer_of(shape_of(accumulator)[plan.swapped ? 1 : 0]); }
  int64_t columns() const { return integer_of(shape_of(accumulator)[plan.swapped ? 0 : 1]); }
  int64_t depth() const { return integer_of(shape_of(a)[transpose_a ? 0 : 1]); }
  DType sum_type() const { return promoted(accumulator.buffer->type); }
  Access a_at(const Expr& row, const Expr& k) const {
    return element_of(a, transpose_a ? Exprs{k, row} : Exprs{row, k});
  }
  Access b_at(const Expr& k, const Expr& column) const {
    return element_of(b, transpose_b ? Exprs{column, k} : Exprs{k, column});
  }

  /// The same sums, with each operand in the other's place.
  Gemm with_operands_swapped() const {
    Gemm other = *this;
    std::swap(other.a, other.b);
    other.transpose_a = !transpose_b;
    other.transpose_b = !transpose_a;
    other.plan.swapped = !plan.swapped;
    if (split != WarpSplit::Automatic) other.split = split == WarpSplit::Rows ? WarpSplit::Columns : WarpSplit::Rows;
    return other;
  }

  void check(SourceLocation where) const {
    if (plan.swapped) return with_operands_swapped().check(where);
    const Exprs left = shape_of(a);
    const Exprs right = shape_of(b);
    if (!same(left[transpose_a ? 0 : 1], right[transpose_b ? 1 : 0]) ||
        !same_shape(shape_of(accumulator), {left[transpose_a ? 1 : 0], right[transpose_b ? 0 : 1]})) {
      fail(where, "gemm of {}{} and {}{} into {}: the extents disagree. It needs [M, K] and [K, N] into [M, N]",
           describe(a), transpose_a ? " transposed" : "", describe(b), transpose_b ? " transposed" : "",
           describe(accumulator));
    }
    if (accumulator.buffer == a.buffer || accumulator.buffer == b.buffer) {
      fail(where, "gemm into {}, which is also an operand. Use another fragment for the result", describe(accumulator));
    }
  }

  /// The same gemm through a whole fragment of the type it is summed in.
  Block through_whole_accumulator() const {
    const Buffer sum = temporary_for(accumulator, "sum", sum_type());
    Gemm inner = *this;
    inner.accumulator = whole(sum);
    if (clears) return {Allocate{sum}, inner, Copy{whole(sum), accumulator}};
    return {Allocate{sum}, Copy{accumulator, whole(sum)}, inner, Copy{whole(sum), accumulator}};
  }

  /// The same gemm, with a copy in place of each operand that `needs_copy`.
  Block on_copies_where(FunctionRef<bool(const Region&)> needs_copy) const {
    Gemm inner = *this;
    Block block;
    for (Region* operand : {&inner.a, &inner.b}) {
      if (!needs_copy(*operand)) continue;
      const Region copy =
          whole(make_tile(operand->buffer->name + "_part", operand->buffer->type, Scope::Shared, shape_of(*operand)));
      append(block, {Allocate{copy.buffer}, Copy{std::exchange(*operand, copy), copy}});
    }
    block.emplace_back(inner);
    return block;
  }

  /// A tf32 gemm as an exact one.
  Block on_truncated_operands() const {
    Gemm inner = *this;
    inner.tf32 = false;
    Block block;
    for (Region* operand : {&inner.a, &inner.b}) {
      const Region copy =
          whole(make_tile(operand->buffer->name + "_tf32", DType::Float, Scope::Shared, shape_of(*operand)));
      const Stmt loop = make_parallel(copy.extents, [&](const Exprs& at) -> Block {
        const Expr bits = make_op(Op::BitCast, DType::UInt32, {load(element_of(*operand, at))});
        return {Store{element_of(copy, at), make_op(Op::BitCast, DType::Float,
                                                    {binary(Op::BitAnd, bits, literal(DType::UInt32, tf32_mask))})}};
      });
      append(block, {Allocate{copy.buffer}, loop});
      *operand = copy;
    }
    block.emplace_back(inner);
    return block;
  }

  Block meaning() const {
    if (plan.swapped) return with_operands_swapped().meaning();
    if (tf32) return on_truncated_operands();
    if (accumulator.buffer->type != sum_type()) return through_whole_accumulator();
    const auto each_sum = [&](const auto& value) {
      return make_parallel(shape_of(accumulator), [&](const Exprs& at) -> Block {
        return {Store{element_of(accumulator, at), value(at)}};
      });
    };
    Block block;
    if (clears) block.emplace_back(each_sum([&](const Exprs&) { return number(sum_type(), 0); }));
    block.push_back(make_loop("k", depth(), LoopKind::Serial, [&](const Expr& k) -> Block {
      return {each_sum([&](const Exprs& at) {
        const Expr product =
            binary(Op::Mul, cast_to(sum_type(), load(a_at(at[0], k))), cast_to(sum_type(), load(b_at(k, at[1]))));
        return binary(Op::Add, load(element_of(accumulator, at)), product);
      })};
    }));
    return block;
  }
};

}  // namespace tile::detail
