#pragma once

#include "tile/backend/c/gemm/gemm_operand.hpp"
#include "tile/passes/pass.hpp"

namespace tile::detail::cpu {

/// Whether `value` depends on the two variables only through `trip * depth + k`.
inline bool only_continues(const Expr& value, const Variable& trip, const Variable& k, int64_t depth) {
  const auto in_operands = [&](const Expr& node) {
    return all_of(node->args, [&](const Expr& arg) { return only_continues(arg, trip, k, depth); });
  };
  if (value->type != index_type) return in_operands(value);
  const Linear sum = to_linear(value);
  const int64_t per_trip = sum.coefficient_of(trip);
  return per_trip % depth == 0 && per_trip / depth == sum.coefficient_of(k) &&
         all_of(sum.terms, [&](const Term& term) { return in_operands(term.atom); });
}

/// A loop that only fills a gemm's two operands and multiplies them.
class GemmLoop {
 public:
  /// Nothing if the loop does more, or its trips are not consecutive parts of one product.
  static Optional<GemmLoop> of(const For& loop, const AccessCounts& counts) {
    Block body = loop.body;
    body.erase_if([](const Stmt& stmt) { return stmt.is<Allocate>(); });
    const Gemm* gemm = body.size() == 3 && is_literal(loop.extent) ? body[2].as<Gemm>() : nullptr;
    if (gemm == nullptr || gemm->clears || gemm->depth() == 0 || integer_of(loop.extent) > INT32_MAX)
      return std::nullopt;
    const auto operand = [&](const Region& region, bool k_is_row) -> Optional<Matrix> {
      if (!is_whole(region) || counts.at(region.buffer) != 2) return std::nullopt;
      Optional<Matrix> matrix = matrix_stored_by(body[0], region.buffer, region.buffer->type);
      if (!matrix) matrix = matrix_stored_by(body[1], region.buffer, region.buffer->type);
      const bool continues =
          matrix && !buffers_read_by(matrix->value).contains(gemm->accumulator.buffer) &&
          only_continues(matrix->value, loop.variable, k_is_row ? matrix->row : matrix->column, gemm->depth());
      return continues ? matrix : std::nullopt;
    };
    const Optional<Matrix> a = operand(gemm->a, gemm->transpose_a);
    const Optional<Matrix> b = operand(gemm->b, !gemm->transpose_b);
    const auto declares_another = [&](const Stmt& stmt) {
      const auto* tile = stmt.as<Allocate>();
      return tile != nullptr && tile->buffer != gemm->a.buffer && tile->buffer != gemm->b.buffer &&
             counts.contains(tile->buffer);
    };
    if (!a || !b || any_of(loop.body, declares_another)) return std::nullopt;
    return GemmLoop(loop, body[2], *a, *b);
  }

  const Gemm& gemm() const { return *gemm_.as<Gemm>(); }
  int64_t total_depth() const { return integer_of(loop_.extent) * gemm().depth(); }

  /// The same product in trips of `depth`, which divides the total.
  Stmt with_depth(int64_t depth) const {
    return make_loop("trip", total_depth() / depth, LoopKind::Serial, [&](const Expr& trip) {
      Block body;
      const auto refilled = [&](const Region& old, const Matrix& matrix, bool k_is_row) {
        const Exprs shape{k_is_row ? depth : matrix.rows, k_is_row ? matrix.columns : depth};
        const Buffer tile = make_tile(old.buffer->name, old.buffer->type, Scope::Shared, shape);
        append(body, {Allocate{tile}, make_parallel(shape, [&](const Exprs& at) -> Block {
                        Exprs from = at;
                        from[k_is_row ? 0 : 1] = trip * depth + at[k_is_row ? 0 : 1];
                        return {Store{{tile, at}, substitute(matrix.at(from[0], from[1]), {{loop_.variable, 0}})}};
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
  GemmLoop(For loop, Stmt gemm, Matrix a, Matrix b)
      : loop_(std::move(loop)), gemm_(std::move(gemm)), a_(std::move(a)), b_(std::move(b)) {}

  For loop_;
  Stmt gemm_;
  Matrix a_;
  Matrix b_;
};

/// A GPU's tiles are shallow, and a CPU would load and store its sums for every few steps. Such a loop gets fewer,
/// deeper trips, as far as its packed B then suits the cache. The terms keep their order.
struct DeepenGemms {
  static constexpr Contract contract{.name = "deepen_gemms", .needs = Form::PlainLoops | Form::Unscheduled};

  static Function run(Function function) {
    constexpr int64_t deepest = 320;   // at which a strip of A still leaves most of the first-level cache to B
    constexpr int64_t narrowest = 32;  // thinner products are bound by memory, and prefer their own shape
    const int64_t packed_bytes = cpu_of(function.target.value()).packed_bytes;
    return map_launches(std::move(function), [&](const Launch& launch) {
      const AccessCounts counts = count_accesses(launch.body);
      return rewrite(launch.body, [&](const Stmt& stmt) -> Block {
        const Optional<GemmLoop> loop = stmt.is<For>() ? GemmLoop::of(*stmt.as<For>(), counts) : std::nullopt;
        if (!loop || std::min(loop->gemm().rows(), loop->gemm().columns()) < narrowest) return {stmt};
        const Gemm& gemm = loop->gemm();
        const int64_t fits = packed_bytes / (gemm.columns() * bytes_of(gemm.sum_type()));
        for (int64_t depth = std::min({deepest, fits, loop->total_depth()}); 2 * depth >= 3 * gemm.depth(); --depth) {
          if (loop->total_depth() % depth == 0) return {loop->with_depth(depth)};
        }
        return {stmt};
      });
    });
  }
};

}  // namespace tile::detail::cpu
