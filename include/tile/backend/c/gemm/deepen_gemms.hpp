// K re-tiling: a loop of shallow gemms, as one writes for a GPU, becomes a loop of fewer and deeper ones.
#pragma once

#include "tile/backend/c/dead_code.hpp"
#include "tile/backend/c/gemm/pack_words.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Whether `value` depends on the two variables only through `iteration * depth + k`.
inline bool only_continues(const Expr& value, const Variable& iteration, const Variable& k, int64_t depth) {
  const auto in_operands = [&](const Expr& node) {
    return all_of(node->args, [&](const Expr& arg) { return only_continues(arg, iteration, k, depth); });
  };
  if (value->type != index_type) return in_operands(value);
  const Linear sum = to_linear(value);
  const int64_t per_iteration = sum.coefficient_of(iteration);
  return per_iteration % depth == 0 && per_iteration / depth == sum.coefficient_of(k) &&
         all_of(sum.terms, [&](const Term& term) { return in_operands(term.atom); });
}

/// A gemm whose iterations of a loop are consecutive parts of one product, which nothing else in the loop affects or
/// sees. It can therefore leave the loop for one of its own.
class LongProduct {
 public:
  /// Nothing unless the statement at `position` in the body is such a gemm.
  static Optional<LongProduct> of(const For& loop, size_t position) {
    const Gemm* gemm = loop.body[position].as<Gemm>();
    if (gemm == nullptr || gemm->clears || gemm->depth() == 0 || loop.extent->reads_memory || !is_plain(loop.body) ||
        (is_literal(loop.extent) && integer_of(loop.extent) > INT32_MAX)) {
      return std::nullopt;
    }
    const Buffer& sums = gemm->accumulator.buffer;
    const auto declares_sums = [&](const Stmt& stmt) {
      return stmt.is<Allocate>() && stmt.as<Allocate>()->buffer == sums;
    };
    if (count_accesses(loop.body).at(sums) != 1 || any_of(loop.body, declares_sums)) return std::nullopt;
    const auto operand = [&](const Region& region, bool k_is_row) -> Optional<Matrix> {
      const Optional<Matrix> matrix = is_whole(region) ? last_stored(loop.body, position, region.buffer) : std::nullopt;
      const bool continues =
          matrix && !overlaps(effects_of(loop.body).written, buffers_read_by(matrix->value)) &&
          !uses_any(matrix->value, variables_bound_in(loop.body)) && !reads_tile_of(loop.body, matrix->value) &&
          only_continues(matrix->value, loop.variable, k_is_row ? matrix->row : matrix->column, gemm->depth());
      return continues ? matrix : std::nullopt;
    };
    const Optional<Matrix> a = operand(gemm->a, gemm->transpose_a);
    const Optional<Matrix> b = operand(gemm->b, !gemm->transpose_b);
    if (!a || !b) return std::nullopt;
    return LongProduct(loop.variable, loop.body[position], *a, *b);
  }

  const Gemm& gemm() const { return *gemm_.as<Gemm>(); }

  /// The part of the product from `first` along K, in `count` iterations of `depth`.
  Stmt part(const Expr& first, const Expr& count, int64_t depth) const {
    return make_loop("iteration", count, LoopKind::Serial, [&](const Expr& iteration) {
      Block body;
      const auto refilled = [&](const Region& old, const Matrix& matrix, bool k_is_row) {
        const Exprs shape{k_is_row ? depth : matrix.rows, k_is_row ? matrix.columns : depth};
        const Buffer tile = make_tile(old.buffer->name, old.buffer->type, Scope::Shared, shape);
        append(body, {Allocate{tile}, make_parallel(shape, [&](const Exprs& at) -> Block {
                        Exprs from = at;
                        from[k_is_row ? 0 : 1] = first + iteration * depth + at[k_is_row ? 0 : 1];
                        return {Store{{tile, at}, substitute(matrix.at(from[0], from[1]), {{counter_, 0}})}};
                      })});
        return whole(tile);
      };
      Gemm deeper = gemm();
      deeper.a = refilled(deeper.a, a_, deeper.transpose_a);
      deeper.b = refilled(deeper.b, b_, !deeper.transpose_b);
      body.emplace_back(std::move(deeper));
      return located(body, gemm_.location());
    });
  }

 private:
  LongProduct(Variable counter, Stmt gemm, Matrix a, Matrix b)
      : counter_(std::move(counter)), gemm_(std::move(gemm)), a_(std::move(a)), b_(std::move(b)) {}

  static bool reads_tile_of(const Block& body, const Expr& value) {
    const BufferSet read = buffers_read_by(value);
    return any_of(body,
                  [&](const Stmt& stmt) { return stmt.is<Allocate>() && read.contains(stmt.as<Allocate>()->buffer); });
  }

  /// What `tile` holds at `position`, if one loop before it filled it all. Fusion may have given that loop other work.
  static Optional<Matrix> last_stored(const Block& body, size_t position, const Buffer& tile) {
    const auto writes = [&](const Stmt& stmt) { return effects_of({stmt}).written.contains(tile); };
    while (position > 0 && !writes(body[position - 1])) --position;
    const auto* found = position > 0 ? body[position - 1].as<ParallelFor>() : nullptr;
    if (found == nullptr || count_if(found->body, writes) != 1) return std::nullopt;
    ParallelFor filler = *found;
    while (!writes(filler.body.back())) filler.body.pop_back();
    filler.body.erase_if([&](const Stmt& stmt) { return !stmt.is<Let>() && !writes(stmt); });
    return matrix_stored_by(filler, tile, tile->type);
  }

  Variable counter_;
  Stmt gemm_;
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
  const MicroKernel* kernel = micro_kernel_for(gemm, function);
  const bool packs_long_lines = kernel != nullptr && runs_along_k(gemm);
  if (std::min(gemm.rows(), gemm.columns()) < narrowest && !packs_long_lines) return {0, 1};
  const int64_t steps = std::min(most_steps, cpu.packed_bytes / (gemm.columns() * bytes_of(gemm.sum_type())));
  if (kernel == nullptr) return {steps, 1};
  return {steps * kernel->group, cpu.vector_bytes / 4 * kernel->group};
}

/// The product as deeper loops, if that gains enough. A count that no good depth divides leaves a shallow loop at the
/// end.
inline Optional<Block> deepened(const LongProduct& product, const Expr& count, const Function& function) {
  const int64_t shallow = product.gemm().depth();
  const auto [deepest, multiple] = depth_to_aim_for(product.gemm(), function);
  if (is_literal(count)) {
    const int64_t total = integer_of(count) * shallow;
    if (total <= deepest && total > shallow) return Block{product.part(0, 1, total)};
    for (int64_t depth = std::min(deepest, total) / multiple * multiple; 2 * depth >= 3 * shallow; depth -= multiple) {
      if (total % depth == 0) return Block{product.part(0, total / depth, depth)};
    }
  }
  // A power of two divides the most common counts, and a small one keeps the shallow loop short.
  constexpr int64_t most_joined = 16;
  const auto joined = as_integer(std::bit_floor(to_bits(std::min(deepest / shallow, most_joined))));
  if (joined < 2 || (is_literal(count) && integer_of(count) < joined)) return std::nullopt;
  Block block;
  const Expr all = add_let(block, "iterations", maximum(count, 0));
  const Expr deep = floor_div(all, joined);
  append(block, {product.part(0, deep, joined * shallow),
                 product.part(deep * (joined * shallow), floor_mod(all, joined), shallow)});
  return block;
}

/// With shallow gemms a CPU would load and store its sums for every few steps. Each long product gets a loop of its
/// own, as deep as suits the caches, and the rest of the loop stays where it was. The terms keep their order.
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
        if (loop == nullptr) return {stmt};
        For rest = *loop;
        rest.body.clear();
        Block products;
        for (size_t position = 0; position < loop->body.size(); ++position) {
          const Optional<LongProduct> product = LongProduct::of(*loop, position);
          const Optional<Block> deeper = product ? deepened(*product, loop->extent, function) : std::nullopt;
          deeper ? append(products, *deeper) : rest.body.push_back(loop->body[position]);
        }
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
