// Index narrowing and strength reduction. Until here, every index has 64 bits and every division rounds down.
#pragma once

#include <bit>

#include "tile/arith/context.hpp"
#include "tile/ir/op_table.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

class IndexNarrower final : public ContextRewriter {
 public:
  IndexNarrower(const Function& function, bool narrows) : ContextRewriter(function), narrows_(narrows) {}

 private:
  static constexpr DType narrow_type = DType::Int32;
  /// Over a hundred terms of this range add up without leaving 32 bits.
  static constexpr Interval small_term{-(1 << 24), 1 << 24};

  bool fits(const Expr& value) {
    return narrows_ && value->type == index_type && analyzer().range(value).within(int32_range);
  }

  Variable rebind(const Variable& variable, bool narrow) {
    renamed_.erase(variable);
    return narrow ? renamed_[variable] = make_variable(variable->name, narrow_type) : variable;
  }

  void note_unrolled(const Variable& variable, bool is_unrolled) {
    unrolled_.erase(variable);
    if (is_unrolled) unrolled_.insert(variable);
  }

  /// Rounding down is a shift for a power of two, and plain division for what is not negative.
  Expr divide(const Expr& original, const Expr& a, const Expr& b) {
    const bool quotient = original->op == Op::FloorDiv;
    if (is_literal(b) && as_integer(b->bits) > 0 && std::has_single_bit(b->bits)) {
      return binary(quotient ? Op::ShiftRight : Op::BitAnd, a,
                    literal(b->type, quotient ? to_bits(std::countr_zero(b->bits)) : b->bits - 1));
    }
    const bool plain = is_unsigned(a->type) ||
                       (analyzer().range(original->args[0]).low >= 0 && analyzer().range(original->args[1]).low >= 0);
    return binary(!plain ? original->op : quotient ? Op::Div : Op::Mod, a, b);
  }

  /// A sum that needs 64 bits still adds its small terms in 32.
  Optional<Expr> narrow_part_of_sum(const Expr& value) {
    const Linear sum = to_linear(value);
    Linear small;
    Linear large{sum.constant};
    for (const Term& term : sum.terms) {
      const bool is_small = analyzer().range(term.atom * term.coefficient).within(small_term);
      (is_small ? small : large).terms.push_back(term);
    }
    if (small.terms.size() < 2 || large.terms.empty()) return std::nullopt;
    const Expr first = cast_to(index_type, narrowed(to_expr(Linear{0, large.terms})));
    return first + cast_to(index_type, narrowed(to_expr(small))) + large.constant;
  }

  bool is_constant_once_unrolled(const Expr& value) const {
    if (value->reads_memory) return false;
    if (value->variable) return unrolled_.contains(value->variable);
    return std::ranges::all_of(value->args, [&](const Expr& arg) { return is_constant_once_unrolled(arg); });
  }

  /// The copies of an unrolled access to a tensor share one address, and differ by a constant in the instruction. The
  /// next compiler sees that only if the constant is added last, in 64 bits.
  Expr narrowed_offset(const Buffer& buffer, const Expr& offset) {
    if (!narrows_ || buffer->scope != Scope::Global || offset->type != index_type) return narrowed(offset);
    const Linear sum = to_linear(offset);
    Linear shared;
    Linear own{sum.constant};
    for (const Term& term : sum.terms) (is_constant_once_unrolled(term.atom) ? own : shared).terms.push_back(term);
    if (own.terms.empty() || shared.terms.empty()) return narrowed(offset);
    return make_op(Op::Add, index_type,
                   {cast_to(index_type, narrowed(to_expr(shared))), cast_to(index_type, narrowed(to_expr(own)))});
  }

  /// The same value, as 32 bits if it is an index that fits.
  Expr narrowed(const Expr& value) {
    if (value->variable && renamed_.contains(value->variable)) return renamed_.at(value->variable);
    const bool small = fits(value);
    if (narrows_ && !small && value->type == index_type && value->op == Op::Add) {
      if (Optional<Expr> sum = narrow_part_of_sum(value)) return *sum;
    }
    const Expr result = with_narrowed_operands(value, small);
    return small ? cast_to(narrow_type, result) : result;
  }

  /// A remainder is undefined where its quotient overflows, although the remainder itself would fit.
  bool may_overflow_in_32_bits(const Expr& value) {
    return is_division(value->op) && analyzer().range(value->args[0]).low <= INT32_MIN &&
           analyzer().range(value->args[1]).low < 0;
  }

  Expr with_narrowed_operands(const Expr& value, bool small) {
    if (value->args.empty()) return value;
    Exprs args;
    for (const Expr& arg : value->args)
      args.push_back(value->buffer ? narrowed_offset(value->buffer, arg) : narrowed(arg));
    if (value->buffer) return with_args(value, std::move(args));
    if (value->op == Op::Cast) return small && args[0]->type == narrow_type ? args[0] : cast_to(value->type, args[0]);

    bool in_32_bits =
        (small || is_comparison(value->op)) && info(value->op).width == Width::Free && !may_overflow_in_32_bits(value);
    for (size_t i = 0; i < args.size(); ++i)
      in_32_bits = in_32_bits && (value->args[i]->type != index_type || args[i]->type == narrow_type);
    for (size_t i = 0; i < args.size() && !in_32_bits; ++i) args[i] = cast_to(value->args[i]->type, args[i]);
    if (value->op == Op::FloorDiv || value->op == Op::FloorMod) return divide(value, args[0], args[1]);
    if (in_32_bits && value->type == index_type) return make_op(value->op, narrow_type, std::move(args));
    return with_args(value, std::move(args));
  }

  struct OperandNarrower final : Fields {
    explicit OperandNarrower(IndexNarrower& owner) : pass(owner) {}
    void value(const char* /*name*/, Expr& value) override {
      if (value.defined()) value = cast_to(value->type, pass.narrowed(value));
    }
    void access(const char* /*name*/, Access& access, Use /*use*/) override {
      const bool is_offset = access.indices.size() == 1;  // and not the corner of a box
      for (Expr& index : access.indices)
        index = is_offset ? pass.narrowed_offset(access.buffer, index) : pass.narrowed(index);
    }
    IndexNarrower& pass;
  };

  // The analyzer goes on knowing the old variables, since ranges are taken from the old expressions.
  Block visit(const Stmt& stmt) override {
    if (const auto* let = stmt.as<Let>()) {
      const Expr value = narrowed(let->value);
      analyzer().bind_value(let->variable, let->value);
      note_unrolled(let->variable, is_constant_once_unrolled(let->value));
      return {Let{rebind(let->variable, value->type != let->variable->type), value}};
    }
    if (const auto* found = stmt.as<For>()) {
      const Expr extent = narrowed(found->extent);
      note_unrolled(found->variable, found->kind == LoopKind::Unrolled);
      const Variable counter = rebind(found->variable, extent->type == narrow_type);
      return {For{counter, extent, Block(descend(stmt).as<For>()->body), found->kind}};
    }
    if (const auto* found = stmt.as<Launch>()) {
      Launch launch = *found;
      for (Variable& block : launch.blocks) block = rebind(block, narrows_);
      launch.thread = rebind(launch.thread, narrows_);
      if (launch.rank) launch.rank = rebind(launch.rank, narrows_);
      if (launch.clusters) launch.clusters = rebind(launch.clusters, narrows_);
      for (Expr& extent : launch.grid) extent = narrowed(extent);
      launch.body = descend(stmt).as<Launch>()->body;
      return {launch};
    }
    OperandNarrower operands(*this);
    return {descend(stmt).edited(operands)};
  }

  bool narrows_;
  Map<Variable, Variable> renamed_;
  Set<Variable> unrolled_;
};

/// Where that is cheaper, computes each index operation in 32 bits where its operands and result are proved to fit. On
/// every target, makes rounding divisions as cheap as their ranges allow.
///
///   for i < 64: A[floordiv(i, 8)]     becomes     for i: int32 < 64: A[i >> 3]
struct NarrowIndices {
  static constexpr Contract contract{
      .name = "narrow_indices", .needs = Form::Flat | Form::NoParallelLoops, .loses = Form::Simplifiable};

  static Function run(const Function& function, const Capabilities& target) {
    return IndexNarrower(function, target.narrows_indices).run(function);
  }
};

}  // namespace tile::detail
