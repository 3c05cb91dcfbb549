// TMA takes about twice as long over a row that lies outside the tensor as over one that it fetches. A product whose
// last tile is mostly such rows pays for them in every step, and its slowest block sets the launch's time.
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
    const auto axis = static_cast<size_t>(std::max_element(load.box.begin(), load.box.end() - 1) - load.box.begin());
    const int64_t rows = load.box[axis];
    const Expr& first = load.corner.indices[axis];
    if (load.swizzle_bytes == 0 || !load.walk.empty() || rows < fewest_rows || rows % swizzle_rows != 0 ||
        rows * load.box.back() != product(load.box) || first->reads_memory || uses_any(first, *changing_))
      return {load};
    // Each box takes as long to start as some tens of missing rows do to fill, so there are at most two.
    const int64_t height = rows / 4 / swizzle_rows * swizzle_rows;
    const Expr inside = load.corner.buffer->shape[axis] - cast_to(index_type, first);
    const Expr is_mostly_inside = less(2 * height, inside);
    if (analyzer().proves(is_mostly_inside)) return {load};

    const auto target_at = [&](const Expr& piece) {
      Access target = load.target;
      Expr& row = target.indices[target.indices.size() - 2];
      row = cast_to(index_type, row) + piece * height;
      return target;
    };
    Block edge;
    const Expr pieces =
        add_let(edge, "pieces", cast_to(index_type, less(0, inside)) + cast_to(index_type, less(height, inside)));
    edge.push_back(make_loop("piece", pieces, LoopKind::Serial, [&](const Expr& piece) -> Block {
      TensorLoad part = load;
      part.target = target_at(piece);
      part.corner.indices[axis] = cast_to(index_type, first) + piece * height;
      part.box[axis] = height;
      return {part};
    }));
    edge.emplace_back(
        BulkClear{target_at(pieces), load.barrier, (rows - pieces * height) * load.box.back(), load.receivers});
    return {Branch{is_mostly_inside, {load}, edge}};
  }

  const Set<Variable>* changing_ = nullptr;  // from one iteration of the innermost loop to the next
};

/// Where a loop loads the same rows in every iteration, and over half may be missing, it loads only the pieces that
/// reach the tensor. Zeros are copied to the rest.
///
///   for k: tensor_load(S, A[row, k * 64], [128, 64])     becomes     for k: if 64 < M - row: the same
///                                                                       else: boxes of [32, 64]; bulk_clear(S[...])
struct FillMissingRows {
  static constexpr Contract contract{.name = "fill_missing_rows", .needs = Form::NoTileOperations | Form::Simplifiable};

  static Function run(const Function& function) { return MissingRowFiller(function).run(function); }
};

}  // namespace tile::detail
