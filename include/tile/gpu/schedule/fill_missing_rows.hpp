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
    const auto* loop = stmt.as<For>();
    if (loop == nullptr || loop->kind == LoopKind::Unrolled) return {descend(stmt)};
    const Set<Variable> changing = changed_by(*loop);
    const Set<Variable>* outer = std::exchange(changing_, &changing);
    const Stmt result = descend(stmt);
    changing_ = outer;
    return {result};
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
        rows * load.box.back() != product(load.box) || first->reads_memory || uses_any(first, *changing_))
      return {load};
    const Expr extent = load.corner.buffer->shape[axis];
    const Expr inside = extent - cast_to(index_type, first);
    const Expr misses_few = less(rows - fewest_missing, inside);
    if (analyzer().proves(misses_few) || !analyzer().proves(equal(floor_mod(cast_to(index_type, first), rows), 0)))
      return {load};
    TensorLoad cut = load;
    cut.cut_axis = static_cast<int64_t>(axis);
    const BulkClear zeros{load.target, load.barrier, product(load.box), (rows - maximum(inside, 0)) * load.box.back(),
                          load.receivers};
    return {Branch{misses_few, {load}, {Branch{less(0, inside), {cut}}, zeros}}};
  }

  const Set<Variable>* changing_ = nullptr;  // from one iteration of the innermost loop to the next
};

/// Where a loop loads the same rows in every iteration, the last tile takes a box of just the rows that the tensor has.
/// Zeros are copied to the rest.
///
///   for k: tensor_load(S, A[i * 128, k * 64], [128, 64])    becomes    for k: if 112 < M - i * 128: the same
///                                                                        else: a box of [M % 128, 64]; bulk_clear(S)
struct FillMissingRows {
  static constexpr Contract contract{.name = "fill_missing_rows", .needs = Form::NoTileOperations | Form::Simplifiable};

  static Function run(const Function& function) { return MissingRowFiller(function).run(function); }
};

}  // namespace tile::detail
