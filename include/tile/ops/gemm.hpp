#pragma once

#include <utility>

#include "tile/ops/copy.hpp"
#include "tile/support/function_ref.hpp"

namespace tile::detail {

inline constexpr Bits tf32_mask = 0xffffe000;

enum class GemmInstruction : uint8_t { Unchosen, WarpMma, WarpgroupMma };

/// What a back end decided for one gemm. The layouts that the gemm needs follow from it.
struct GemmPlan {
  GemmInstruction instruction = GemmInstruction::Unchosen;
  int64_t row_warps = 1;
  int64_t column_warps = 1;
  bool left_in_flight = false;  // a later statement waits for it, or does its last step
};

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
    f.word("instruction", plan.instruction, {"unchosen", "warp_mma", "warpgroup_mma"});
    f.option("row_warps", plan.row_warps, 1);
    f.option("column_warps", plan.column_warps, 1);
    f.flag("left_in_flight", plan.left_in_flight);
  }

  int64_t rows() const { return integer_of(shape_of(accumulator)[0]); }
  int64_t columns() const { return integer_of(shape_of(accumulator)[1]); }
  int64_t depth() const { return integer_of(shape_of(a)[transpose_a ? 0 : 1]); }
  /// The depth of one tensor-core instruction.
  int64_t step() const { return 32 / bytes_of(a.buffer->type); }
  /// The tensor cores sum 8-bit floats with about 14 bits, so only `part_depth` terms at a time are left to them.
  static constexpr int64_t part_depth = 128;
  bool sums_in_parts() const {
    return is_float(a.buffer->type) && bytes_of(a.buffer->type) == 1 && !fast_accum &&
           (!clears || depth() > part_depth);
  }
  DType sum_type() const { return promoted(accumulator.buffer->type); }
  Access a_at(const Expr& row, const Expr& k) const {
    return element_of(a, transpose_a ? Exprs{k, row} : Exprs{row, k});
  }
  Access b_at(const Expr& k, const Expr& column) const {
    return element_of(b, transpose_b ? Exprs{column, k} : Exprs{k, column});
  }

  void check(SourceLocation where) const {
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

  /// The same product through a whole fragment of the type it is summed in.
  Block through_whole_accumulator() const {
    const Buffer sum = temporary_for(accumulator, "sum", sum_type());
    Gemm inner = *this;
    inner.accumulator = whole(sum);
    if (clears) return {Allocate{sum}, inner, Copy{whole(sum), accumulator}};
    return {Allocate{sum}, Copy{accumulator, whole(sum)}, inner, Copy{whole(sum), accumulator}};
  }

  /// The same product, with a copy in place of each operand that `needs_copy`.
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

  /// A tf32 product as an exact one.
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
