// Which rows of a block's tiles can reach a tensor. Tiles that were sized for many rows often get few.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/reorderable.hpp"

namespace tile::detail::cpu {

/// Whether it only computes and stores, and no value in a tile can make it fault.
inline bool takes_any_values(const Block& body) {
  bool harmless = true;
  const Set<Variable> inner = variables_bound_in(body);
  walk(body, [&](const Stmt& stmt) {
    harmless = harmless && KindList<Let, Store, Branch, Fold, Atomic>::holds(stmt);
    for_own_accesses(stmt, [&](const Access& access, Use) {
      harmless = harmless && (access.buffer->scope == Scope::Global || !any_of(access.indices, [&](const Expr& index) {
                                return index->reads_memory || uses_any(index, inner);
                              }));
      harmless = harmless && !access.buffer->addressed;
    });
    for_own_exprs(stmt, [&](const Expr& value) {
      walk(value, [&](const Expr& node) {
        harmless = harmless && (!is_division(node->op) || is_float(node->type) || is_literal(node->args[1]));
      });
    });
  });
  return harmless;
}

/// For each axis of its tensor that `access` walks with `counter`, the iterations after which it is beyond the end.
inline Exprs reaches_of(const Access& access, const Variable& counter, const Set<Variable>& varying) {
  Exprs reaches;
  for (size_t side = 0; access.buffer->scope == Scope::Global && side < access.indices.size(); ++side) {
    const Expr reach = access.buffer->shape[side] - to_expr(to_linear(access.indices[side]).add(counter, -1));
    if (!uses_any(reach, varying) && !may_fault(reach)) reaches.push_back(reach);
  }
  return reaches;
}

/// A launch's last result ends after `count()` rows of the block. A loop is bounded if its further iterations along the
/// first axis write only beyond the ends of tensors, or to such rows of bounded tiles. A tile is bounded if only
/// bounded loops and products read it, each row in its own iteration. This finds the largest such sets.
class LiveRows {
 public:
  LiveRows(const Launch& launch, Analyzer& analyzer) : varying_(variables_bound_in(launch.body)) {
    walk(launch.body, [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      // What an unwritten element holds must at least be a value of its type.
      if (tile != nullptr && !tile->buffer->shape.empty() && tile->buffer->type != DType::Bool &&
          !tile->buffer->nibbles)
        tiles_.insert(tile->buffer);
      if (const auto* loop = stmt.as<ParallelFor>()) take_count_from(*loop, analyzer);
    });
    if (!count_.defined()) tiles_ = {};
    for (size_t known = SIZE_MAX; std::exchange(known, tiles_.size()) != tiles_.size() && !tiles_.empty();) {
      loops_ = {};
      unbound_what_is_read(launch.body);
    }
    if (tiles_.empty()) loops_ = {};
  }

  const Expr& count() const { return count_; }
  bool bounds(const Buffer& tile) const { return tiles_.contains(tile); }
  bool bounds(const ParallelFor& loop) const { return loops_.contains(loop.variables[0]); }

  /// With only the iterations that are needed. Loops whose vectors span rows keep whole ones.
  ParallelFor shortened(ParallelFor loop) const {
    constexpr int64_t widest_vector = 16;
    if (!bounds(loop)) return loop;
    const int64_t unit = loop.variables.size() == 1 || contains<Fold>(loop.body) ? widest_vector : 1;
    loop.extents[0] = minimum(loop.extents[0], ceil_div(count_, unit) * unit);
    return loop;
  }

 private:
  void take_count_from(const ParallelFor& loop, Analyzer& analyzer) {
    for_accesses(loop.body, [&](const Access& access, Use use) {
      for (const Expr& reach : is_write(use) ? reaches_of(access, loop.variables[0], varying_) : Exprs())
        count_ = analyzer.proves(less_equal(loop.extents[0], reach)) ? Expr() : reach;
    });
  }

  static bool is_row_of(const Access& access, const Variable& counter) {
    return !access.indices.empty() && access.indices[0]->variable == counter;
  }

  bool is_bounded(const ParallelFor& loop) const {
    bool bounded = is_literal(loop.extents[0]) && takes_any_values(loop.body);
    for_accesses(loop.body, [&](const Access& access, Use use) {
      if (!is_write(use)) return;
      const auto is_count = [&](const Expr& reach) { return same_element({reach}, {count_}); };
      bounded = bounded && (bounds(access.buffer) ? is_row_of(access, loop.variables[0])
                                                  : any_of(reaches_of(access, loop.variables[0], varying_), is_count));
    });
    return bounded;
  }

  void unbound_what_is_read(const Block& block) {
    for (const Stmt& stmt : block) {
      const auto* loop = stmt.as<ParallelFor>();
      const auto* gemm = stmt.as<Gemm>();
      if (loop != nullptr && is_bounded(*loop)) {
        loops_.insert(loop->variables[0]);
        for_accesses({stmt}, [&](const Access& access, Use /*use*/) {
          if (!is_row_of(access, loop->variables[0])) tiles_.erase(access.buffer);
        });
      } else if (gemm != nullptr) {
        if (!bounds(gemm->accumulator.buffer) || gemm->transpose_a || !is_whole(gemm->a)) tiles_.erase(gemm->a.buffer);
        tiles_.erase(gemm->b.buffer);
        for_own_exprs(stmt, [&](const Expr& value) {
          for (const Buffer& read : buffers_read_by(value)) tiles_.erase(read);
        });
      } else {
        for_own_accesses(stmt, [&](const Access& access, Use use) {
          if (use != Use::Write) tiles_.erase(access.buffer);
        });
        for_blocks(stmt, [&](const Block& inner) { unbound_what_is_read(inner); });
      }
    }
  }

  Set<Variable> varying_;
  Expr count_;
  BufferSet tiles_;
  Set<Variable> loops_;  // by their first counters
};

}  // namespace tile::detail::cpu
