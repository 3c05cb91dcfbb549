// What the statements around a gemm let it do better on a CPU.
#pragma once

#include "tile/backend/c/gemm/gemm_operand.hpp"
#include "tile/backend/c/gemm/live_rows.hpp"
#include "tile/backend/c/split_blocks.hpp"

namespace tile::detail::cpu {

/// accumulator += a * b, with the work that the product has taken over from its neighbours.
struct Product {
  Matrix a;
  Matrix b;
  bool transpose_a;
  bool transpose_b;
  Buffer accumulator;
  Expr clears;  // holds where the sums start from zero

  // The loop around it, if there is one.
  Variable iteration{};
  Expr iterations = 1;
  Expr is_last_iteration = truth(true);

  /// The accumulator's only reader: a loop over its elements, which runs on each strip that the last iteration
  /// finishes.
  Optional<ParallelFor> epilogue{};
  /// That loop, or else a later one that the product could not take over, and whose tensors it prefetches.
  Optional<ParallelFor> reader{};
  // No element beyond these has an effect.
  Expr live_rows = rows();
  Expr live_columns = columns();
  Expr first_column = 0;  // those before it fall to other threads

  int64_t rows() const { return transpose_a ? a.columns : a.rows; }
  int64_t columns() const { return transpose_b ? b.rows : b.columns; }
  int64_t depth() const { return transpose_a ? a.rows : a.columns; }
  DType type() const { return accumulator->type; }
  Expr a_at(const Expr& row, const Expr& k) const { return transpose_a ? a.at(k, row) : a.at(row, k); }
  Expr b_at(const Expr& k, const Expr& column) const { return transpose_b ? b.at(column, k) : b.at(k, column); }

  /// Holds where any of `width` columns from `column` has an effect.
  Expr is_live(const Expr& column, int64_t width) const {
    const Expr starts = less(column, live_columns);
    return is_literal(first_column, 0) ? starts : both(starts, less(first_column, column + width));
  }
  /// A loop over the live columns of some rows, whose body gets a row among those and a column.
  ParallelFor over_live_columns(const Expr& count, FunctionRef<Block(const Expr&, const Expr&)> body) const {
    return make_parallel({count, live_columns - first_column},
                         [&](const Exprs& at) { return body(at[0], first_column + at[1]); });
  }
};

/// Finds a gemm's Product, and empties the slots of the statements that it takes over.
class GemmContext {
 public:
  /// A block of which some statements have gone.
  using Slots = List<Block>;

  /// A statement's place.
  struct Place {
    Slots& slots;
    size_t position;
    const Place* outer = nullptr;  // of the statement that holds the block

    const Stmt& stmt() const { return slots[position][0]; }
  };

  /// With a `window`, a thread runs only those columns of the launch's last loop.
  GemmContext(const Launch& launch, const Window* window)
      : counts_(count_accesses(launch.body)),
        reads_(count_reads(launch.body)),
        window_(window),
        last_loop_(window != nullptr ? launch.body.back().as<ParallelFor>() : nullptr) {}

  Product product_at(const Place& place) const {
    const Place* around = place.outer;
    const Gemm& gemm = *place.stmt().as<Gemm>();
    Product product{take_operand(place, gemm.a, gemm.sum_type()),
                    take_operand(place, gemm.b, gemm.sum_type()),
                    gemm.transpose_a,
                    gemm.transpose_b,
                    gemm.accumulator.buffer,
                    truth(gemm.clears)};
    const For* loop = around != nullptr ? around->stmt().as<For>() : nullptr;
    if (loop != nullptr && !loop->extent->reads_memory) {
      product.iteration = loop->variable;
      product.iterations = loop->extent;
      product.is_last_iteration = equal(loop->variable + 1, loop->extent);
    }
    // Only a loop that is sure to make all its iterations can take over what stands before and after it.
    const bool owns_loop = loop != nullptr && is_literal(loop->extent) && integer_of(loop->extent) > 0 &&
                           is_plain(loop->body) && count_accesses(loop->body).at(product.accumulator) == 1;
    int64_t own_accesses = 1;
    if (!gemm.clears && take_clearing(owns_loop ? *around : place, product.accumulator)) {
      product.clears = owns_loop ? equal(loop->variable, 0) : truth(true);
      ++own_accesses;
    }
    if (loop == nullptr) take_epilogue(place, product, own_accesses);
    if (owns_loop && place.position + 1 == place.slots.size()) take_epilogue(*around, product, own_accesses);
    if (!product.epilogue) skip_dead_sums(place, product);
    return product;
  }

 private:
  /// The nearest statement before `place` that touches `tile`, if only plain ones lie between. Gives their effects too.
  static Block* previous_use(const Place& place, const Buffer& tile, Effects& between) {
    Block passed;
    for (size_t position = place.position; position-- > 0;) {
      Block& slot = place.slots[position];
      if (!is_plain(slot)) return nullptr;
      if (effects_of(slot).touches(tile)) {
        between = effects_of(passed);
        return slot.size() == 1 ? &slot : nullptr;
      }
      append(passed, slot);
    }
    return nullptr;
  }

  Matrix take_operand(const Place& place, const Region& region, DType type) const {
    Effects between;
    Block* producer =
        is_whole(region) && counts_.at(region.buffer) == 2 ? previous_use(place, region.buffer, between) : nullptr;
    const Optional<Matrix> stored =
        producer != nullptr ? matrix_stored_by(producer->front(), region.buffer, type) : std::nullopt;
    between.written.insert(place.stmt().as<Gemm>()->accumulator.buffer);
    if (!stored || overlaps(between.written, buffers_read_by(stored->value))) return matrix_of(region, type);
    producer->clear();
    return *stored;
  }

  static bool take_clearing(const Place& place, const Buffer& accumulator) {
    Effects between;
    Block* filler = previous_use(place, accumulator, between);
    const Optional<Matrix> stored =
        filler != nullptr ? matrix_stored_by(filler->front(), accumulator, accumulator->type) : std::nullopt;
    if (!stored || !is_literal(stored->value) || stored->value->bits != 0) return false;
    filler->clear();
    return true;
  }

  void take_epilogue(const Place& place, Product& product, int64_t own_accesses) const {
    size_t position = place.position + 1;
    // Contraction leaves the Allocates of tiles that nothing uses.
    const auto is_unused = [&](const Stmt& stmt) {
      return stmt.is<Allocate>() && !counts_.contains(stmt.as<Allocate>()->buffer);
    };
    while (position < place.slots.size() && is_unused(place.slots[position][0])) ++position;
    const ParallelFor* loop = position < place.slots.size() ? place.slots[position][0].as<ParallelFor>() : nullptr;
    const Buffer& sums = product.accumulator;
    if (loop == nullptr || !same_shape(loop->extents, sums->shape) || !is_plain(loop->body) ||
        count_accesses(loop->body)[sums] + own_accesses != counts_.at(sums)) {
      return;
    }
    const Effects effects = effects_of(loop->body);
    if (!is_elementwise(*loop, sums) || overlaps(effects.written, buffers_read_by(product.a.value)) ||
        overlaps(effects.written, buffers_read_by(product.b.value))) {
      return;
    }
    product.epilogue = product.reader = *loop;
    product.live_rows = live_extent(*loop, 0, sums);
    product.live_columns = live_extent(*loop, 1, sums);
    keep_to_window(loop, product);
    place.slots[position].clear();
  }

  void keep_to_window(const ParallelFor* reader, Product& product) const {
    if (reader != last_loop_) return;
    product.first_column = window_->first;
    product.live_columns = minimum(product.live_columns, window_->end);
  }

  static bool is_elementwise(const ParallelFor& loop, const Buffer& sums) {
    bool elementwise = true;
    for_accesses(loop.body, [&](const Access& access, Use) {
      elementwise = elementwise && (access.buffer != sums || same_element(access.indices, to_exprs(loop.variables)));
    });
    return elementwise;
  }

  /// Every access that reads, but for those of gemms to their own accumulators.
  static AccessCounts count_reads(const Block& block) {
    AccessCounts reads;
    walk(block, [&](const Stmt& stmt) {
      for_own_accesses(stmt, [&](const Access& access, Use use) {
        if (use == Use::Read || (is_read(use) && !stmt.is<Gemm>())) ++reads[access.buffer];
      });
    });
    return reads;
  }

  /// The accumulator's only reader may be one that the gemm cannot take over, as when it reads a second product too.
  /// The sums that it would write beyond the end of a tensor need still not be computed.
  void skip_dead_sums(const Place& place, Product& product) const {
    const Buffer& sums = product.accumulator;
    Block between;
    for (size_t position = place.position + 1; position < place.slots.size(); ++position) {
      const Block& slot = place.slots[position];
      if (!count_reads(slot).contains(sums)) {
        append(between, slot);
        continue;
      }
      const auto* loop = slot[0].as<ParallelFor>();
      if (loop == nullptr || count_reads(slot).at(sums) != reads_.at(sums) || !same_shape(loop->extents, sums->shape) ||
          !is_elementwise(*loop, sums) || !takes_any_values(loop->body) || !is_plain(between) ||
          !is_plain({place.stmt()}) || may_carry(place, sums)) {
        return;
      }
      const Set<Variable> later = variables_bound_in(between);
      bool is_named_later = false;
      for_accesses(loop->body, [&](const Access& access, Use) {
        is_named_later =
            is_named_later || any_of(access.indices, [&](const Expr& index) { return uses_any(index, later); });
      });
      if (!is_named_later) product.reader = *loop;
      for (const size_t axis : {0, 1}) {
        const Expr live = live_extent(*loop, axis, sums);
        if (!uses_any(live, later)) (axis == 0 ? product.live_rows : product.live_columns) = live;
      }
      return keep_to_window(loop, product);
    }
    if (place.outer != nullptr) skip_dead_sums(*place.outer, product);
  }

  /// Whether the block of `place` may run again on the sums that it leaves, and then need others of them.
  static bool may_carry(const Place& place, const Buffer& sums) {
    for (const Place* level = &place; level->outer != nullptr; level = level->outer) {
      const bool declares = any_of(level->slots, [&](const Block& slot) {
        return !slot.empty() && slot[0].is<Allocate>() && slot[0].as<Allocate>()->buffer == sums;
      });
      if (declares) return false;
      if (!level->outer->stmt().is<Branch>()) return true;
    }
    return false;
  }

  /// The iterations along `axis` after which the loop only writes `sums`, and beyond the ends of tensors.
  static Expr live_extent(const ParallelFor& loop, size_t axis, const Buffer& sums) {
    Set<Variable> varying = variables_bound_in(loop.body);
    varying.insert_all(loop.variables);
    Expr live = 0;
    for_accesses(loop.body, [&](const Access& access, Use use) {
      if (!is_write(use) || access.buffer == sums) return;
      Expr reach = loop.extents[axis];
      for (const Expr& end : reaches_of(access, loop.variables[axis], varying)) reach = minimum(reach, end);
      live = maximum(live, reach);
    });
    return live;
  }

  AccessCounts counts_;
  AccessCounts reads_;
  const Window* window_;
  const ParallelFor* last_loop_;
};

}  // namespace tile::detail::cpu
