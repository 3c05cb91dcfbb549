// Index arithmetic that differs between the lanes of a vector.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/arith/gap.hpp"
#include "tile/ir/op_table.hpp"
#include "tile/ir/visit.hpp"

namespace tile::detail::cpu {

/// Rewrites the indices that a vector has to hold in 32 bits where they fit, so that a register takes as many of them
/// as of floats. Addresses stay as they are.
class LaneIndexNarrower {
 public:
  LaneIndexNarrower(Analyzer& analyzer, FunctionRef<bool(const Expr&)> is_uniform)
      : analyzer_(analyzer), is_uniform_(is_uniform) {}

  Expr rewritten(const Expr& value) const {
    if (value->args.empty() || value->buffer || is_uniform_(value)) return value;
    const Expr& first = value->args[0];
    if (first->type == index_type && is_comparison(value->op)) return compared(value);
    if (value->op == Op::Cast && fits(first)) return cast_to(value->type, narrowed(first));
    return map_args(value, [&](const Expr& arg) { return rewritten(arg); });
  }

 private:
  static constexpr DType narrow = DType::Int32;
  static constexpr int64_t half_range = 1 << 30;

  bool fits(const Expr& value) const {
    return value->type == index_type && analyzer_.range(value).within({-half_range + 1, half_range - 1});
  }

  Expr compared(const Expr& value) const {
    const Exprs& args = value->args;
    if (fits(args[0]) && fits(args[1])) return binary(value->op, narrowed(args[0]), narrowed(args[1]));
    const Optional<Gap> gap = gap_of(analyzer_, value, is_uniform_);
    const Expr steps = gap ? to_expr(scaled(gap->varying, -1)) : Expr();
    if (!gap || !fits(steps)) return map_args(value, [&](const Expr& arg) { return rewritten(arg); });
    const Expr bound = analyzer_.simplify(minimum(maximum(gap->uniform, -half_range), half_range));
    return binary(value->op, narrowed(steps), cast_to(narrow, bound));
  }

  /// An index that fits, as 32 bits.
  Expr narrowed(const Expr& value) const {
    const Op op = value->op;
    if (is_uniform_(value) || value->args.empty() || value->buffer) return cast_to(narrow, value);
    if (op == Op::Cast && is_integer(value->args[0]->type)) return cast_to(narrow, rewritten(value->args[0]));
    const bool exact = info(op).width == Width::Free;
    Exprs args;
    for (const Expr& arg : value->args) {
      if (!exact || (arg->type != DType::Bool && !fits(arg))) return cast_to(narrow, rewritten(value));
      args.push_back(arg->type == DType::Bool ? rewritten(arg) : narrowed(arg));
    }
    return make_op(op, narrow, std::move(args));
  }

  Analyzer& analyzer_;
  FunctionRef<bool(const Expr&)> is_uniform_;
};

}  // namespace tile::detail::cpu
