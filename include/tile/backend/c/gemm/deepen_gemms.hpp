// K re-tiling: a loop of shallow gemms, as one writes for a GPU, becomes a loop of fewer and deeper ones.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/backend/c/gemm/pack_words.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// What a statement of a loop's body reads, as expressions of the loop's counter and of what the loop leaves alone.
class Unwinder {
 public:
  /// `before` is what an iteration runs before that statement.
  Unwinder(const For& loop, Block before)
      : before_(std::move(before)), inner_(variables_bound_in(loop.body)), changed_(effects_of(loop.body).written) {
    walk(loop.body, [&](const Stmt& stmt) {
      if (stmt.is<Allocate>()) changed_.insert(stmt.as<Allocate>()->buffer);
    });
  }

  /// `value` with the loop's names and tiles replaced by what they hold. Undefined if one of them is not known.
  Expr unwound(const Expr& value) const { return unwound(value, before_.size()); }

 private:
  static constexpr int largest_expression = 256;

  Expr unwound(const Expr& value, size_t position) const {
    if (value->variable) return inner_.contains(value->variable) ? named(value->variable, position) : value;
    Exprs args;
    for (const Expr& arg : value->args) {
      if (!args.emplace_back(unwound(arg, position)).defined()) return {};
    }
    const Expr result = value->buffer && overlaps(changed_, value->buffer) ? stored(value->buffer, args, position)
                        : args.empty()                                     ? value
                                                                           : with_args(value, args);
    return result.defined() && result->size <= largest_expression ? result : Expr();
  }

  Expr named(const Variable& variable, size_t position) const {
    while (position-- > 0) {
      const auto* let = before_[position].as<Let>();
      if (let != nullptr && let->variable == variable) return unwound(let->value, position);
    }
    return {};
  }

  /// An element of `tile`, if one loop filled it all. Fusion may have given that loop other work.
  Expr stored(const Buffer& tile, const Exprs& at, size_t position) const {
    const auto writes = [&](const Stmt& stmt) { return effects_of({stmt}).written.contains(tile); };
    while (position > 0 && !writes(before_[position - 1])) --position;
    const auto* found = position > 0 ? before_[position - 1].as<ParallelFor>() : nullptr;
    if (found == nullptr || tile->scope == Scope::Global || count_if(found->body, writes) != 1) return {};
    ParallelFor filler = *found;
    while (!writes(filler.body.back())) filler.body.pop_back();
    BufferSet beside = effects_of(filler.body).written;
    beside.erase(tile);
    filler.body.erase_if([&](const Stmt& stmt) { return !stmt.is<Let>() && !writes(stmt); });
    Optional<Matrix> matrix = matrix_stored_by(filler, tile, tile->type);
    if (!matrix || overlaps(beside, buffers_read_by(matrix->value))) return {};
    matrix->value = unwound(matrix->value, position - 1);
    return matrix->value.defined() ? matrix->at(at[0], at[1]) : Expr();
  }

  Block before_;
  Set<Variable> inner_;
  BufferSet changed_;
};

/// An operand as one long matrix, whose K counts through all iterations. Nothing if its indices would then have to
/// take K apart again, since the iterations' parts do not follow each other.
inline Optional<Matrix> joined_along_k(Matrix operand, bool k_is_row, const Variable& iteration) {
  constexpr int64_t widest_vector = 16;
  const Variable& k = k_is_row ? operand.row : operand.column;
  const int64_t depth = k_is_row ? operand.rows : operand.columns;
  const auto count = [&](Op op) {
    int found = 0;
    walk(operand.value, [&](const Expr& node) { found += node->op == op ? 1 : 0; });
    return found;
  };
  const int remainders = count(Op::FloorMod);
  const int quotients = count(Op::FloorDiv);
  Analyzer analyzer;
  analyzer.assume(less_equal(0, k));
  operand.value =
      analyzer.simplify(substitute(operand.value, {{iteration, floor_div(k, depth)}, {k, floor_mod(k, depth)}}));
  if (count(Op::FloorMod) > remainders || (count(Op::FloorDiv) > quotients && depth % widest_vector != 0))
    return std::nullopt;
  return operand;
}

/// A gemm whose iterations of a loop are consecutive parts of one product, which nothing else in the loop affects or
/// sees. It can therefore leave the loop for one of its own.
class LongProduct {
 public:
  /// Nothing unless `stmt` is such a gemm. It runs where `condition` holds, after the statements `before`.
  static Optional<LongProduct> of(const For& loop, const Block& before, const Expr& condition, const Stmt& stmt) {
    const Gemm* gemm = stmt.as<Gemm>();
    if (gemm == nullptr || gemm->depth() == 0 || loop.extent->reads_memory || !is_plain(loop.body) ||
        (is_literal(loop.extent) && integer_of(loop.extent) > INT32_MAX) ||
        !only_accumulates(loop, gemm->accumulator)) {
      return std::nullopt;
    }
    const Unwinder unwinder(loop, before);
    const auto operand = [&](const Region& region, bool k_is_row) -> Optional<Matrix> {
      Matrix matrix = matrix_of(region, region.buffer->type);
      matrix.value = unwinder.unwound(matrix.value);
      return matrix.value.defined() ? joined_along_k(matrix, k_is_row, loop.variable) : std::nullopt;
    };
    const Optional<Matrix> a = operand(gemm->a, gemm->transpose_a);
    const Optional<Matrix> b = operand(gemm->b, !gemm->transpose_b);
    const Expr runs = unwinder.unwound(condition);
    if (!a || !b || !runs.defined()) return std::nullopt;
    return LongProduct(loop.variable, stmt, runs, *a, *b);
  }

  const Gemm& gemm() const { return *gemm_.as<Gemm>(); }
  bool skips_iterations() const { return uses(condition_, counter_); }
  Expr runs_in(const Expr& iteration) const { return substitute(condition_, {{counter_, iteration}}); }

  /// One gemm, of `depth` terms from `first`.
  Block step(const Expr& first, int64_t depth) const {
    Block body;
    const auto refilled = [&](const Region& old, const Matrix& matrix, bool k_is_row) {
      const Exprs shape{k_is_row ? depth : matrix.rows, k_is_row ? matrix.columns : depth};
      const Buffer tile = make_tile(old.buffer->name, old.buffer->type, Scope::Shared, shape);
      append(
          body,
          {Allocate{tile}, make_parallel(shape, [&](const Exprs& at) -> Block {
             return {Store{{tile, at}, k_is_row ? matrix.at(first + at[0], at[1]) : matrix.at(at[0], first + at[1])}};
           })});
      return whole(tile);
    };
    Gemm deeper = gemm();
    deeper.a = refilled(deeper.a, a_, deeper.transpose_a);
    deeper.b = refilled(deeper.b, b_, !deeper.transpose_b);
    body.emplace_back(std::move(deeper));
    return located(body, gemm_.location());
  }

  /// The part of the product from `first` along K, in `count` iterations of `depth`.
  Block part(const Expr& first, const Expr& count, int64_t depth) const {
    if (is_literal(count, 1)) return step(first, depth);
    return {make_loop("iteration", count, LoopKind::Serial,
                      [&](const Expr& iteration) { return step(first + iteration * depth, depth); })};
  }

 private:
  LongProduct(Variable counter, Stmt gemm, Expr condition, Matrix a, Matrix b)
      : counter_(std::move(counter)),
        gemm_(std::move(gemm)),
        condition_(std::move(condition)),
        a_(std::move(a)),
        b_(std::move(b)) {}

  /// Whether `sums` is the same in every iteration, and the loop does nothing to its tile but add products.
  static bool only_accumulates(const For& loop, const Region& sums) {
    Set<Variable> varying = variables_bound_in(loop.body);
    varying.insert(loop.variable);
    int64_t products = 0;
    bool is_declared = false;
    walk(loop.body, [&](const Stmt& stmt) {
      const auto* gemm = stmt.as<Gemm>();
      if (gemm != nullptr && !gemm->clears && gemm->accumulator.buffer == sums.buffer) ++products;
      is_declared = is_declared || (stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == sums.buffer);
    });
    return !is_declared && count_accesses(loop.body).at(sums.buffer) == products &&
           !any_of(sums.indices, [&](const Expr& index) { return may_fault(index) || uses_any(index, varying); });
  }

  Variable counter_;
  Stmt gemm_;
  Expr condition_;
  Matrix a_;
  Matrix b_;
};

/// The deepest that a gemm should be, and what its depth should be a multiple of. Zero if it is best left as it is.
inline std::pair<int64_t, int64_t> depth_to_aim_for(const Gemm& gemm, const Function& function) {
  constexpr int64_t most_steps = 320;    // at which a strip of A still leaves most of the first-level cache to B
  constexpr int64_t longest_dot = 4096;  // at which the few lines of a dot product's short side still fit there
  constexpr int64_t narrowest = 32;      // thinner products are bound by memory, and mostly prefer their own shape
  const CpuArchitecture& cpu = cpu_of(function.target.value());
  if (has_few_lines(gemm)) return {longest_dot, 1};
  const std::optional<MicroKernel> kernel = micro_kernel_for(gemm, function);
  const bool packs_long_lines = kernel && runs_along_k(gemm);
  if (std::min(gemm.rows(), gemm.columns()) < narrowest && !packs_long_lines) return {0, 1};
  const int64_t steps = std::min(most_steps, cpu.packed_bytes / (gemm.columns() * bytes_of(gemm.sum_type())));
  if (!kernel) return {steps, 1};
  return {steps * kernel->group, cpu.vector_bytes / 4 * kernel->group};
}

inline Block if_holds(const Expr& condition, Block then, Block otherwise = {}) {
  if (is_literal(condition, 1)) return then;
  Block block;
  const Expr taken = add_let(block, "taken", condition);
  block.emplace_back(Branch{taken, std::move(then), std::move(otherwise)});
  return block;
}

/// A product that skips some iterations: one deep gemm wherever `joined` of them run in a row.
inline Block in_runs(const LongProduct& product, const Expr& count, int64_t joined) {
  const int64_t shallow = product.gemm().depth();
  return {make_loop("run", ceil_div(count, joined), LoopKind::Serial, [&](const Expr& run) {
    const Expr first = run * joined;
    Expr is_whole = less_equal(first + joined, count);
    for (int64_t i = 0; i < joined; ++i) is_whole = both(is_whole, product.runs_in(first + i));
    const Stmt singly = make_loop("iteration", minimum(joined, count - first), LoopKind::Serial, [&](const Expr& i) {
      return if_holds(product.runs_in(first + i), product.step((first + i) * shallow, shallow));
    });
    return if_holds(is_whole, product.step(first * shallow, joined * shallow), {singly});
  })};
}

/// The product as deeper loops, if that gains enough. A count that no good depth divides leaves a shallow loop at the
/// end.
inline Optional<Block> deepened(const LongProduct& product, const Expr& count, const Function& function) {
  const int64_t shallow = product.gemm().depth();
  const auto [deepest, multiple] = depth_to_aim_for(product.gemm(), function);
  const auto if_it_runs = [&](const Block& loops) {
    return is_literal(product.runs_in(0), 1) ? loops : if_holds(both(less(0, count), product.runs_in(0)), loops);
  };
  if (is_literal(count) && !product.skips_iterations()) {
    const int64_t total = integer_of(count) * shallow;
    if (total <= deepest && total > shallow) return if_it_runs(product.part(0, 1, total));
    for (int64_t depth = std::min(deepest, total) / multiple * multiple; 2 * depth >= 3 * shallow; depth -= multiple) {
      if (total % depth == 0) return if_it_runs(product.part(0, total / depth, depth));
    }
  }
  // A power of two divides the most common counts, and a small one keeps the shallow loop short.
  const int64_t most_joined = product.skips_iterations() ? 8 : 16;
  const auto joined = as_integer(std::bit_floor(to_bits(std::min(deepest / shallow, most_joined))));
  if (joined < 2 || (is_literal(count) && integer_of(count) < joined)) return std::nullopt;
  Block block;
  const Expr all = add_let(block, "iterations", maximum(count, 0));
  if (product.skips_iterations()) {
    append(block, in_runs(product, all, joined));
    return block;
  }
  const Expr deep = floor_div(all, joined);
  append(block, product.part(0, deep, joined * shallow));
  append(block, product.part(deep * (joined * shallow), floor_mod(all, joined), shallow));
  return if_it_runs(block);
}

/// `block`, which is in `loop`, without its long products. Their own loops go to the end of `products`.
inline Block without_long_products(const For& loop, const Block& block, Block before, const Expr& condition,
                                   const Function& function, Block& products) {
  Block rest;
  for (const Stmt& stmt : block) {
    const Optional<LongProduct> product = LongProduct::of(loop, before, condition, stmt);
    if (const Optional<Block> deeper = product ? deepened(*product, loop.extent, function) : std::nullopt) {
      append(products, *deeper);
    } else if (const auto* branch = stmt.as<Branch>(); branch != nullptr && !branch->condition->reads_memory) {
      const auto side = [&](const Block& inner, const Expr& taken) {
        return without_long_products(loop, inner, before, both(condition, taken), function, products);
      };
      Block then = side(branch->then, branch->condition);
      rest.emplace_back(
          Branch{branch->condition, std::move(then), side(branch->otherwise, negation(branch->condition))},
          stmt.location());
    } else {
      rest.push_back(stmt);
    }
    before.push_back(stmt);
  }
  return rest;
}

/// With shallow gemms a CPU would load and store its sums for every few steps. Each long product gets a loop of its
/// own, as deep as suits the caches, and the rest of the loop stays where it was.
///
///   for k in 64:                              for k in 64:
///     a = A[:, 32k : 32k + 32]                  a = A[:, 32k : 32k + 32]; norms += a * a
///     b = B[32k : 32k + 32, :]        ->      for k in 8:
///     norms += a * a                            a2 = A[:, 256k : 256k + 256]; b2 = B[256k : 256k + 256, :]
///     gemm(a, b, sums)                          gemm(a2, b2, sums)
struct DeepenGemms {
  static constexpr Contract contract{.name = "deepen_gemms", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(const Function& function) {
    return map_launches(function, [&](const Launch& launch) {
      bool changed = false;
      const Block body = rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        const auto* loop = stmt.as<For>();
        if (loop == nullptr || !contains<Gemm>(loop->body)) return {stmt};
        For rest = *loop;
        Block products;
        rest.body = without_long_products(*loop, loop->body, {}, truth(true), function, products);
        if (products.empty()) return {stmt};
        changed = true;
        products.insert(products.begin(), Stmt(std::move(rest), stmt.location()));
        return products;
      });
      return changed ? without_dead_code(body) : body;
    });
  }
};

}  // namespace tile::detail::cpu
