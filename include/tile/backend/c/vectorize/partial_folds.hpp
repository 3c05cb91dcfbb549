// Vectorised reductions: partial results in each lane, and a horizontal reduction after the loop.
#pragma once

#include "tile/analysis/loop_interior.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// Keeps in registers the folds of an innermost loop whose target does not move: each lane has partial results of its
/// own, which are joined after the loop.
class PartialFolds {
 public:
  /// The loop uses `chains` vectors in turn for each fold, so that a step does not wait for the one before.
  /// `row` is null, or the counter of a loop around it whose extent is a multiple of `lanes`.
  PartialFolds(const Block& body, const Variable& counter, int lanes, int chains, Variable row) : row_(std::move(row)) {
    const AccessCounts counts = count_accesses(body);
    for (const Stmt& stmt : body) {
      const auto* fold = stmt.as<Fold>();
      if (fold == nullptr) {
        body_.push_back(stmt);
      } else if (uses(fold->target.indices[0], counter) || counts.at(fold->target.buffer) > 1) {
        body_.emplace_back(fold->in_order(), stmt.location());
      } else {
        body_.emplace_back(Fold{fold->op, add_partial(*fold, lanes, chains), fold->value}.in_order(), stmt.location());
      }
    }
  }

  /// The loop's body, with stores for its folds.
  const Block& body() const { return body_; }
  /// The vector for each mutable scalar that those stores use.
  const BufferMap& vectors() const { return vectors_; }
  const Block& declarations() const { return declarations_; }
  const Block& before() const { return before_; }
  const Block& after_each_step() const { return rotation_; }
  const Block& after() const { return after_; }

 private:
  Access add_partial(const Fold& fold, int lanes, int chains) {
    const DType type = fold.value->type;
    const Expr identity = Reduce{fold.op, {fold.target}, {fold.target}, 0}.identity();
    List<Access> partials;
    Expr total;
    for (int chain = 0; chain < chains; ++chain) {
      const Access& partial = partials.emplace_back(add_register(before_, "partial", type, lanes));
      before_.emplace_back(Store{partial, broadcast(identity, lanes)});
      total = chain == 0 ? load(partial) : binary(fold.op, total, load(partial));
    }
    if (chains > 1) {
      const Expr newest = add_let(rotation_, "newest", load(partials[0]));
      for (int chain = 0; chain < chains; ++chain)
        rotation_.emplace_back(Store{partials[chain], chain + 1 < chains ? load(partials[chain + 1]) : newest});
    }
    const bool has_neighbours = row_ && type != DType::Bool && !fold.target.indices[0]->reads_memory &&
                                step_of(fold.target.indices[0], row_) == 1;
    has_neighbours ? join_with_other_rows(fold, total) : join_lanes(fold, total);
    if (lanes == 1) return partials[0];
    const Buffer scalar = make_tile("partial", type, Scope::Local, {});
    vectors_[scalar] = partials[0].buffer;
    return {scalar};
  }

  void join_lanes(const Fold& fold, Expr total) {
    const int lanes = total->lanes;
    for (int distance = lanes / 2; distance >= 1; distance /= 2) {
      total = add_let(after_, "total", total);
      total =
          binary(fold.op, total, add_permute(after_, total, total, lanes, [&](int lane) { return lane ^ distance; }));
    }
    if (lanes > 1) {
      total = add_let(after_, "total", total);
      total = add_permute(after_, total, total, 1, [](int) { return 0; });
    }
    after_.emplace_back(Fold{fold.op, fold.target, total}.in_order());
  }

  /// After a short loop, joining the lanes would be much of the work. So a square of rows is joined at once: each step
  /// halves the lanes of two vectors and leaves them in one, and the last holds a result for each row.
  void join_with_other_rows(const Fold& fold, const Expr& total) {
    const int lanes = total->lanes;
    const Buffer square = make_tile("rows", total->type, Scope::Local, {lanes * lanes});
    declarations_.emplace_back(Allocate{square});
    const Expr place = binary(Op::BitAnd, row_, lanes - 1);
    after_.emplace_back(Store{{square, {place * lanes}}, total});
    Block join;
    Exprs rows;
    for (int row = 0; row < lanes; ++row)
      rows.push_back(add_let(join, "row", vector_load({square, {row * lanes}}, lanes)));
    for (int distance = lanes / 2; distance >= 1; distance /= 2) {
      for (int row = 0; row < distance; ++row) {
        const auto half = [&](int flip) {
          return add_permute(join, rows[row], rows[row + distance], lanes,
                             [&](int lane) { return ((lane & distance) != 0 ? lanes : 0) + (lane ^ flip); });
        };
        const Expr own = half(0);
        rows[row] = add_let(join, "total", binary(fold.op, own, half(distance)));
      }
    }
    const Access first{fold.target.buffer, {fold.target.indices[0] - (lanes - 1)}};
    join.emplace_back(Store{first, binary(fold.op, vector_load(first, lanes), rows[0])});
    after_.emplace_back(Branch{equal(place, lanes - 1), std::move(join)});
  }

  Variable row_;
  Block declarations_;
  Block body_;
  BufferMap vectors_;
  Block before_;
  Block rotation_;
  Block after_;
};

}  // namespace tile::detail::cpu
