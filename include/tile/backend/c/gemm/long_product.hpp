// A gemm in a loop, seen as one product whose K counts through the iterations.
#pragma once

#include "tile/arith/analyzer.hpp"
#include "tile/backend/c/gemm/unwinder.hpp"

namespace tile::detail::cpu {

/// An operand of a gemm in a loop.
struct LoopOperand {
  Region tile;
  bool k_is_row;
  Variable counter{};
  Optional<Matrix> known{};  // what the tile holds, if that follows from the counter
  bool is_packed = false;    // ahead, so that only consecutive parts of its tensor read fast

  Matrix in_its_tile() const { return matrix_of(tile, tile.buffer->type); }
  int64_t depth() const { return integer_of(shape_of(tile)[k_is_row ? 0 : 1]); }

  /// A tile for `terms` along K of it.
  Buffer tile_for(int64_t terms) const {
    Exprs shape = shape_of(tile);
    shape[k_is_row ? 0 : 1] = terms;
    return make_tile(tile.buffer->name, tile.buffer->type, Scope::Shared, shape);
  }

  /// A coordinate, `by` further along K.
  Exprs along_k(Exprs at, const Expr& by) const {
    at[k_is_row ? 0 : 1] = by + at[k_is_row ? 0 : 1];
    return at;
  }

  /// The known operand as one long matrix, whose nth part along K is that of the iteration `nth(n)`.
  Matrix joined(FunctionRef<Expr(const Expr&)> nth) const {
    Matrix all = *known;
    const Variable& k = k_is_row ? all.row : all.column;
    Analyzer analyzer;
    analyzer.assume(less_equal(0, k));
    all.value =
        analyzer.simplify(substitute(all.value, {{counter, nth(floor_div(k, depth()))}, {k, floor_mod(k, depth())}}));
    return all;
  }
  Matrix joined() const {
    return joined([](const Expr& n) { return n; });
  }

  /// Whether the iterations' parts seem to follow each other, since the long matrix does not take K apart again. Only
  /// speed depends on it.
  bool is_consecutive() const {
    if (!known) return false;
    const Matrix all = joined();
    const auto has_more = [&](Op op) { return count(all.value, op) > count(known->value, op); };
    return !has_more(Op::FloorMod) && (!has_more(Op::FloorDiv) || depth() % widest_vector == 0);
  }

  /// Whether packing can read its parts wherever they lie, as the pages of a cache do.
  bool can_be_paged() const { return known && !is_packed; }

 private:
  static constexpr int64_t widest_vector = 16;

  static int count(const Expr& value, Op op) {
    int found = 0;
    walk(value, [&](const Expr& node) { found += node->op == op ? 1 : 0; });
    return found;
  }
};

/// A gemm whose sums nothing else in its loop affects or sees, so that its terms may be added at any later time.
struct LongProduct {
  Stmt stmt;
  LoopOperand a;
  LoopOperand b;
  Expr condition{};  // under which it runs, if that follows from the counter

  /// Nothing unless `stmt` is such a gemm of `body`. It runs where `condition` holds, after the statements `before`.
  /// The loop may have no `counter`.
  static Optional<LongProduct> of(const Block& body, const Variable& counter, const Block& before,
                                  const Expr& condition, const Stmt& stmt) {
    const Gemm* gemm = stmt.as<Gemm>();
    if (gemm == nullptr || gemm->depth() == 0 || !only_accumulates(body, counter, gemm->accumulator))
      return std::nullopt;
    LongProduct product{stmt, {gemm->a, gemm->transpose_a, counter}, {gemm->b, !gemm->transpose_b, counter}};
    product.b.is_packed = any_of(before, [&](const Stmt& one) {
      const Effects effects = effects_of({one});
      return effects.written.contains(gemm->b.buffer) && any_of(effects.read, is_in_words);
    });
    // A load cannot wait for later where an atomic, say, may let another block overwrite its tensor.
    const Block touching_memory = rewrite(body, [](const Stmt& one) {
      return KindList<BreakLoop, ExitBlock, Fail, Assume, Print>::holds(one) ? Block() : Block{one};
    });
    if (!counter || !is_plain(touching_memory)) return product;
    const Unwinder unwinder(body, before);
    for (LoopOperand* operand : {&product.a, &product.b}) {
      Matrix matrix = operand->in_its_tile();
      matrix.value = unwinder.unwound(matrix.value);
      if (matrix.value.defined()) operand->known = matrix;
    }
    if (condition.defined()) product.condition = unwinder.unwound(condition);
    return product;
  }

  const Gemm& gemm() const { return *stmt.as<Gemm>(); }
  bool may_skip_iterations() const { return !condition.defined() || uses(condition, a.counter); }
  Expr runs_in(const Expr& iteration) const { return substitute(condition, {{a.counter, iteration}}); }

 private:
  /// Whether it has the shape of a PackedTensor's memory, whose last axis is one word.
  static bool is_in_words(const Buffer& tensor) {
    if (tensor->scope != Scope::Global || tensor->shape.size() < 3 || !is_literal(tensor->shape.back())) return false;
    return integer_of(tensor->shape.back()) == std::max<int64_t>(4 / bytes_of(tensor->type), 1);
  }

  /// Whether `sums` is the same in every iteration, and the loop does nothing to its tile but add products.
  static bool only_accumulates(const Block& body, const Variable& counter, const Region& sums) {
    Set<Variable> varying = variables_bound_in(body);
    if (counter) varying.insert(counter);
    int64_t products = 0;
    bool is_declared = false;
    walk(body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      if (gemm != nullptr && !gemm->clears && gemm->accumulator.buffer == sums.buffer) ++products;
      is_declared = is_declared || (stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == sums.buffer);
    });
    return !is_declared && count_accesses(body).at(sums.buffer) == products &&
           !any_of(sums.indices, [&](const Expr& index) { return may_fault(index) || uses_any(index, varying); });
  }
};

/// Gemms over any range of K of a product's operands, which are given as long matrices.
struct ProductTerms {
  const LongProduct& product;
  Matrix a;
  Matrix b;

  /// One gemm, of `depth` terms from `first`.
  Block step(const Expr& first, int64_t depth) const {
    Block body;
    const auto refilled = [&](const LoopOperand& operand, const Matrix& matrix) {
      const Buffer tile = operand.tile_for(depth);
      append(body, {Allocate{tile}, make_parallel(tile->shape, [&](const Exprs& at) -> Block {
                      const Exprs from = operand.along_k(at, first);
                      return {Store{{tile, at}, matrix.at(from[0], from[1])}};
                    })});
      return whole(tile);
    };
    Gemm deeper = product.gemm();
    deeper.a = refilled(product.a, a);
    deeper.b = refilled(product.b, b);
    body.emplace_back(std::move(deeper));
    return located(body, product.stmt.location());
  }

  /// `count` such gemms in a row.
  Block steps(const Expr& first, const Expr& count, int64_t depth) const {
    if (is_literal(count, 1)) return step(first, depth);
    return {make_loop("iteration", count, LoopKind::Serial,
                      [&](const Expr& iteration) { return step(first + iteration * depth, depth); })};
  }
};

/// The operands of `size` iterations, which wait in slots for one deep gemm. The operands that cannot be read again
/// then are staged: each iteration copies its part to a tile.
class Batch {
 public:
  /// Slot n is filled by the iteration `nth(n)`. With `is_consecutive`, those follow each other.
  Batch(const LongProduct& product, int64_t size, FunctionRef<Expr(const Expr&)> nth, bool is_consecutive)
      : product_(product), size_(size), terms_{product, {}, {}} {
    for (const auto& [operand, matrix] : {std::pair(&product.a, &terms_.a), std::pair(&product.b, &terms_.b)}) {
      if (operand->can_be_paged() || (is_consecutive && operand->is_consecutive())) {
        *matrix = operand->joined(nth);
      } else {
        const Buffer& tile = staged_.emplace_back(operand, operand->tile_for(size * operand->depth())).second;
        *matrix = matrix_of(whole(tile), tile->type);
      }
    }
  }

  Block declarations() const {
    Block block;
    for (const auto& [operand, tile] : staged_) block.emplace_back(Allocate{tile}, product_.stmt.location());
    return block;
  }

  /// What takes the gemm's place.
  Block fill(const Expr& slot) const {
    Block block;
    for (const auto& staged : staged_) {
      const LoopOperand& operand = *staged.first;
      const Matrix source = operand.known.value_or(operand.in_its_tile());
      block.emplace_back(make_parallel({source.rows, source.columns}, [&](const Exprs& at) -> Block {
        return {Store{{staged.second, operand.along_k(at, slot * operand.depth())}, source.at(at[0], at[1])}};
      }));
    }
    return located(block, product_.stmt.location());
  }

  Block multiply_all() const { return terms_.step(0, size_ * product_.gemm().depth()); }
  Block multiply_first(const Expr& slots) const { return terms_.steps(0, slots, product_.gemm().depth()); }

 private:
  const LongProduct& product_;
  int64_t size_;
  ProductTerms terms_;
  List<std::pair<const LoopOperand*, Buffer>> staged_;
};

/// A batch that fills in whichever iterations its gemm runs, and keeps a list of them.
struct Queue {
  Block start;
  Block add;  // in the gemm's place
  Block finish;

  /// `count` is the loop's, or undefined.
  Queue(const LongProduct& product, int64_t size, const Expr& count) {
    const Access waiting = add_register(start, "waiting", index_type, 1);
    start.emplace_back(Store{waiting, 0});
    const Buffer iterations = make_tile("iterations", index_type, Scope::Shared, {size});
    // The bounds change nothing, but let guards be proved.
    const auto below = [](const Expr& value, const Expr& end) { return maximum(minimum(value, end - 1), 0); };
    const auto iteration = [&](const Expr& slot) {
      return count.defined() ? below(load(iterations, {slot}), count) : load(iterations, {slot});
    };
    const Batch batch(product, size, iteration, false);
    append(start, batch.declarations());

    const Expr slot = add_let(add, "slot", below(load(waiting), size));
    if (const Variable& counter = product.a.counter) {
      start.emplace_back(Allocate{iterations});
      add.emplace_back(Store{{iterations, {slot}}, counter});
    }
    append(add, batch.fill(slot));
    add.emplace_back(Store{waiting, floor_mod(slot + 1, size)});
    append(add, only_if(equal(slot + 1, size), batch.multiply_all()));
    append(finish, batch.multiply_first(add_let(finish, "left", below(load(waiting), size))));
  }
};

}  // namespace tile::detail::cpu
