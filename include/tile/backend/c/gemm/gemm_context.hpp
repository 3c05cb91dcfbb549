// What the statements around a gemm let it do better on a CPU.
#pragma once

#include "tile/backend/c/gemm/gemm_operand.hpp"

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
  Variable trip{};
  Expr is_last_trip = truth(true);

  /// The accumulator's only reader: a loop over its elements, which runs on each strip that the last trip finishes.
  Optional<ParallelFor> epilogue{};
  // No element beyond these has an effect.
  Expr live_rows = rows();
  Expr live_columns = columns();

  int64_t rows() const { return transpose_a ? a.columns : a.rows; }
  int64_t columns() const { return transpose_b ? b.rows : b.columns; }
  int64_t depth() const { return transpose_a ? a.rows : a.columns; }
  DType type() const { return accumulator->type; }
  Expr a_at(const Expr& row, const Expr& k) const { return transpose_a ? a.at(k, row) : a.at(row, k); }
  Expr b_at(const Expr& k, const Expr& column) const { return transpose_b ? b.at(column, k) : b.at(k, column); }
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

    const Stmt& stmt() const { return slots[position][0]; }
  };

  explicit GemmContext(const Launch& launch) : counts_(count_accesses(launch.body)) {}

  /// `around` is the place of the For loop in whose body the gemm directly stands, if there is one.
  Product product_at(const Place& place, const Place* around) const {
    const Gemm& gemm = *place.stmt().as<Gemm>();
    Product product{take_operand(place, gemm.a, gemm.sum_type()),
                    take_operand(place, gemm.b, gemm.sum_type()),
                    gemm.transpose_a,
                    gemm.transpose_b,
                    gemm.accumulator.buffer,
                    truth(gemm.clears)};
    const For* loop = around != nullptr ? around->stmt().as<For>() : nullptr;
    if (loop != nullptr && !loop->extent->reads_memory) {
      product.trip = loop->variable;
      product.is_last_trip = equal(loop->variable + 1, loop->extent);
    }
    // Only a loop that is sure to make all its trips can take over what stands before and after it.
    const bool owns_loop = loop != nullptr && is_literal(loop->extent) && integer_of(loop->extent) > 0 &&
                           is_plain(loop->body) && count_accesses(loop->body).at(product.accumulator) == 1;
    int64_t own_accesses = 1;
    if (!gemm.clears && take_clearing(owns_loop ? *around : place, product.accumulator)) {
      product.clears = owns_loop ? equal(loop->variable, 0) : truth(true);
      ++own_accesses;
    }
    if (loop == nullptr) take_epilogue(place, product, own_accesses);
    if (owns_loop && place.position + 1 == place.slots.size()) take_epilogue(*around, product, own_accesses);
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
    bool elementwise = true;
    for_accesses(loop->body, [&](const Access& access, Use) {
      elementwise = elementwise && (access.buffer != sums || same_element(access.indices, to_exprs(loop->variables)));
    });
    const Effects effects = effects_of(loop->body);
    if (!elementwise || overlaps(effects.written, buffers_read_by(product.a.value)) ||
        overlaps(effects.written, buffers_read_by(product.b.value))) {
      return;
    }
    product.epilogue = *loop;
    product.live_rows = live_extent(*loop, 0, sums);
    product.live_columns = live_extent(*loop, 1, sums);
    place.slots[position].clear();
  }

  /// The iterations along `axis` after which the loop only writes `sums`, and beyond the ends of tensors.
  static Expr live_extent(const ParallelFor& loop, size_t axis, const Buffer& sums) {
    Set<Variable> varying = variables_bound_in(loop.body);
    varying.insert_all(loop.variables);
    Expr live = 0;
    for_accesses(loop.body, [&](const Access& access, Use use) {
      if (!is_write(use) || access.buffer == sums) return;
      Expr reach = loop.extents[axis];
      for (size_t side = 0; access.buffer->scope == Scope::Global && side < access.indices.size(); ++side) {
        const Expr first = to_expr(to_linear(access.indices[side]).add(loop.variables[axis], -1));
        if (!uses_any(first, varying) && !may_fault(first)) reach = minimum(reach, access.buffer->shape[side] - first);
      }
      live = maximum(live, reach);
    });
    return live;
  }

  AccessCounts counts_;
};

}  // namespace tile::detail::cpu
