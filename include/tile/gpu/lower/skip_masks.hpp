// Loop partitioning for masks, such as attention's causal one: the tiles in which a mask changes nothing skip its
// tests.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/analysis/tile_load.hpp"
#include "tile/ops/gemm.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

/// A loop over fragments, for the tiles in which each of its masks takes the usual side throughout.
class UnmaskedLoop {
 public:
  explicit UnmaskedLoop(const ParallelFor& loop) : loop_(loop), inner_(variables_bound_in({loop})) {
    body_ = unmasked(loop.body);
    if (all_of(body_, KindList<Let>::holds)) body_.clear();
  }

  /// What names the values of `applies`.
  const Block& before() const { return before_; }
  const Expr& applies() const { return applies_; }
  const Block& body() const { return body_; }

 private:
  static bool is_constant(const Expr& value) {
    return is_literal(value) || (!value->args.empty() && !value->buffer && all_of(value->args, is_constant));
  }

  /// With its names written out, and a name before the loop for each element of a tensor that all iterations read.
  Expr in_full(const Expr& value) {
    if (value->buffer && value->buffer->scope == Scope::Global && !any_of(value->args, may_fault) &&
        !uses_any(value, inner_))
      return add_let(before_, value->buffer->name, value);
    if (value->op == Op::Variable && names_.contains(value->variable)) return names_.at(value->variable);
    return map_args(value, [&](const Expr& arg) { return in_full(arg); });
  }

  /// Whether the corners of the loop can show that `condition` is always `usual`. If so, this version relies on that.
  bool assume(const Expr& condition, bool usual) {
    const Expr full = in_full(condition);
    if (!uses_any(full, inner_)) return false;
    const Expr throughout = Analyzer().simplify(holds_throughout(negated_if(!usual, full), loop_));
    if (is_literal(throughout, 0) || uses_any(throughout, inner_)) return false;
    applies_ = both(applies_, throughout);
    return true;
  }

  /// How likely a side of a select is to be the one without the mask: it keeps the element, computes it, or is the
  /// constant that a sum or a product takes no notice of.
  int64_t plainness(const Expr& side) const {
    if (!is_constant(side)) return keeps(side) ? 3 : 2;
    return is_literal(side) && (side->bits == 0 || side->bits == number(side->type, 1)->bits) ? 1 : 0;
  }

  Expr unmasked(const Expr& value) {
    if (value->op == Op::Select && value->type != index_type) {
      const int64_t first = plainness(value->args[1]);
      const int64_t second = plainness(value->args[2]);
      if (first != second && assume(value->args[0], first > second))
        return unmasked(value->args[first > second ? 1 : 2]);
    }
    return map_args(value, [&](const Expr& arg) { return unmasked(arg); });
  }

  /// The usual side of a branch is the one that stores no mere constants.
  Block unmasked(const Block& block) {
    Block out;
    for (const Stmt& stmt : block) {
      const auto* branch = stmt.as<Branch>();
      if (branch != nullptr) {
        const bool usual = !all_of(
            branch->then, [](const Stmt& one) { return one.is<Store>() && is_constant(one.as<Store>()->value); });
        append(out,
               assume(branch->condition, usual) ? unmasked(usual ? branch->then : branch->otherwise) : Block{stmt});
        continue;
      }
      target_ = stmt.is<Store>() ? load(stmt.as<Store>()->target) : Expr();
      const Stmt plain = map_own_exprs(stmt, [&](const Expr& value) { return unmasked(value); });
      if (const auto* let = plain.as<Let>(); let != nullptr && !is_float(let->value->type)) {
        // Of a condition, holds_throughout takes only the parts that cannot fault.
        const Expr full = in_full(let->value);
        if (full->size <= largest_inlined_expr && (full->type == DType::Bool || !may_fault(full)))
          names_[let->variable] = full;
      }
      if (!plain.is<Store>() || !keeps(plain.as<Store>()->value)) out.push_back(plain);
    }
    return out;
  }

  bool keeps(const Expr& value) const { return target_.defined() && same(value, target_); }

  const ParallelFor& loop_;
  Set<Variable> inner_;
  Bindings names_;
  Expr target_;  // the old value of what the statement in hand stores
  Block before_;
  Expr applies_ = truth(true);
  Block body_;
};

/// A loop that writes only fragments gets a version without its masks, where its corners show that none applies. So a
/// loop over tiles has unmasked iterations in the interior, and masked ones at its edges.
///
///   parallel i < 64:                               becomes     if first + 63 < n:  parallel i < 64: F[i] = F[i] * 2
///     F[i] = select(first + i < n, F[i] * 2, 0)                else:               the same loop
struct SkipMasks {
  static constexpr Contract contract{.name = "skip_masks", .needs = Form::FragmentLayouts};

  static Function run(Function function) {
    return map_launches(std::move(function), [](const Launch& launch) {
      const bool multiplies = contains<Gemm>(launch.body);
      return rewrite(launch.body, [&](const Stmt& stmt) {
        return stmt.is<ParallelFor>() ? partitioned(stmt, multiplies) : Block{stmt};
      });
    });
  }

 private:
  /// A second version of the work pays where arithmetic competes with gemms. Other kernels wait for memory.
  static Block partitioned(const Stmt& stmt, bool may_duplicate) {
    ParallelFor loop = *stmt.as<ParallelFor>();
    const auto is_fragment = [](const Buffer& buffer) { return buffer->scope == Scope::Fragment; };
    if (!loop.layout || !all_of(effects_of(loop.body).written, is_fragment)) return {stmt};
    const UnmaskedLoop unmasked(*stmt.as<ParallelFor>());
    if (is_literal(unmasked.applies(), 1) || !(may_duplicate || unmasked.body().empty())) return {stmt};
    loop.body = unmasked.body();
    Block block = unmasked.before();
    block.push_back(loop.body.empty() ? Branch{negation(unmasked.applies()), {stmt}}
                                      : Branch{unmasked.applies(), {loop}, {stmt}});
    return block;
  }
};

}  // namespace tile::detail
