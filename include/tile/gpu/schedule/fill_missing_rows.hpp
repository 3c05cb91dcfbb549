// TMA takes over twice as long over a row that lies outside the tensor as over one that it fetches. A product whose
// last tile has many such rows pays for them in every step, and its slowest block sets the launch's time.
#pragma once

#include "tile/analysis/dependence.hpp"
#include "tile/arith/context.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/layout/standard.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail {

class MissingRowFiller final : public ContextRewriter {
 public:
  using ContextRewriter::ContextRewriter;

 private:
  Block visit(const Stmt& stmt) override {
    if (const auto* load = stmt.as<TensorLoad>()) return changing_ != nullptr ? filled(*load) : Block{stmt};
    if (!contains<TensorLoad>({stmt})) return {stmt};
    if (stmt.is<Launch>()) {
      writers_.clear();
      for_accesses({stmt}, [&](const Access& access, Use use) { writers_[access.buffer] += is_write(use) ? 1 : 0; });
    }
    const Set<Variable>* outer = changing_;
    const For* outer_regular = regular_;
    Set<Variable> changing;
    if (const auto* loop = stmt.as<For>(); loop != nullptr && loop->kind != LoopKind::Unrolled) {
      changing = changed_by(*loop);
      changing_ = &changing;
      regular_ = loop;
    } else if (changing_ != nullptr) {
      bool varies = stmt.is<Loop>() || may_jump_out({stmt});
      for_own_exprs(stmt, [&](const Expr& value) { varies = varies || changes(value); });
      if (varies) regular_ = nullptr;
    }
    const Stmt result = descend(stmt);
    changing_ = outer;
    regular_ = outer_regular;
    return {result};
  }

  bool changes(const Expr& value) const { return value->reads_memory || uses_any(value, *changing_); }

  /// Whether an earlier iteration has left its zeros in the stage that the load fills.
  Expr is_cleared(const TensorLoad& load) const {
    const Exprs& at = load.target.indices;
    if (regular_ == nullptr || writers_.at(load.target.buffer) != 1 || at[0]->op != Op::FloorMod ||
        !is_literal(at[0]->args[1]) ||
        std::any_of(at.begin() + 1, at.end(), [&](const Expr& index) { return changes(index); }))
      return truth(false);
    const Expr& position = at[0]->args[0];
    const Variable& trip = regular_->variable;
    const Bindings first_trip{{trip, 0}};
    const bool takes_turns = step_of(position, trip) == 1 &&
                             !uses_any(substitute(position, first_trip), variables_bound_in(regular_->body)) &&
                             !position->reads_memory;
    return takes_turns ? less_equal(at[0]->args[1], trip) : truth(false);
  }

  static Set<Variable> changed_by(const For& loop) {
    Set<Variable> changing{loop.variable};
    walk(loop.body, [&](const Stmt& stmt) {
      const auto* let = stmt.as<Let>();
      if (let != nullptr && (let->value->reads_memory || uses_any(let->value, changing)))
        changing.insert(let->variable);
    });
    return changing;
  }

  Block filled(const TensorLoad& load) {
    constexpr int64_t fewest_rows = 32;
    constexpr int64_t fewest_missing = 16;  // that pay for starting a second copy
    const auto axis = static_cast<size_t>(std::max_element(load.box.begin(), load.box.end() - 1) - load.box.begin());
    const int64_t rows = load.box[axis];
    const Expr& first = load.corner.indices[axis];
    if (load.swizzle_bytes == 0 || !load.walk.empty() || rows < fewest_rows || rows % swizzle_rows != 0 ||
        rows * load.box.back() != product(load.box) || changes(first))
      return {load};
    const Expr extent = load.corner.buffer->shape[axis];
    const Expr inside = extent - cast_to(index_type, first);
    const Expr misses_few = less(rows - fewest_missing, inside);
    if (analyzer().proves(misses_few) || !analyzer().proves(equal(floor_mod(cast_to(index_type, first), rows), 0)))
      return {load};
    TensorLoad cut = load;
    cut.cut_axis = static_cast<int64_t>(axis);
    BulkClear zeros{load.target, load.barrier, product(load.box), (rows - maximum(inside, 0)) * load.box.back(),
                    load.receivers};
    const MbarrierComplete skip{load.barrier, zeros.count * bytes_of(load.target.buffer->type), load.receivers};
    const Expr cleared = is_cleared(load);
    zeros.seldom = !is_literal(cleared);
    const Stmt rest = zeros.seldom ? Branch{cleared, {skip}, {zeros}} : Stmt(zeros);
    return {Branch{misses_few, {load}, {Branch{less(0, inside), {cut}}, rest}}};
  }

  const Set<Variable>* changing_ = nullptr;  // from one iteration of the innermost loop to the next
  const For* regular_ = nullptr;             // that loop, if the statement in hand runs in each iteration
  AccessCounts writers_;
};

/// Where a loop loads the same rows in every iteration, the last tile takes a box of just the rows that the tensor has.
/// Zeros are copied to the rest, and only once to each stage if nothing else writes there.
///
///   for k: tensor_load(S, A[i * 128, k * 64], [128, 64])    becomes    for k: if 112 < M - i * 128: the same
///                                                                        else: a box of [M % 128, 64]; bulk_clear(S)
struct FillMissingRows {
  static constexpr Contract contract{.name = "fill_missing_rows", .needs = Form::NoTileOperations | Form::Simplifiable};

  static Function run(const Function& function) { return MissingRowFiller(function).run(function); }
};

}  // namespace tile::detail
