// The sizes and conditions that a program works out again whenever a call brings other extents. Walking their
// expressions would take a twentieth of a launch's time.
#pragma once

#include "tile/ir/binding.hpp"
#include "tile/ir/evaluate.hpp"

namespace tile::detail {

/// Gives what evaluate_in() would, having done beforehand the work that no call changes. The function must outlive it.
class CallExpr {
 public:
  CallExpr(const Function& function, Expr value) : function_(&function), start_(std::move(value)) {
    // Nearly all are one extent, taken through operations with literals.
    while (is_step(start_)) {
      const Exprs& args = start_->args;
      steps_.insert(steps_.begin(), Step{start_->op, start_->type, args[0]->type, args.size() > 1 ? args[1]->bits : 0});
      start_ = Expr(args[0]);
    }
    if (start_->op == Op::Variable) place_ = place_in_call(function, start_->variable);
  }

  [[gnu::always_inline]] int64_t operator()(const Call& call) const {
    const Bits start = place_ ? call.values[*place_] : to_bits(evaluate_in(*function_, call, start_));
    return as_integer(steps_.empty() ? start : after_steps(start));
  }

 private:
  struct Step {
    Op op;
    DType type;
    DType operand_type;
    Bits literal;
  };

  static bool is_step(const Expr& value) {
    return !value->buffer && (value->args.size() == 1 || (value->args.size() == 2 && is_literal(value->args[1])));
  }

  [[gnu::noinline]] Bits after_steps(Bits value) const {
    for (const Step& step : steps_) value = apply_on_host(step.op, step.type, step.operand_type, value, step.literal);
    return value;
  }

  const Function* function_;
  Expr start_;
  std::optional<size_t> place_;  // of `start_` among a call's values
  List<Step> steps_;
};

}  // namespace tile::detail
