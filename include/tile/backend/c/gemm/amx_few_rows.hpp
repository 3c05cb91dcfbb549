// A product of up to 16 rows on AMX, with its operands swapped: B's lines are then loaded from their tensor as they
// lie, and only the few of A are packed.
#pragma once

#include <algorithm>
#include <numeric>

#include "tile/backend/c/gemm/amx_tiles.hpp"

namespace tile::detail::cpu {

class AmxFewRows {
 public:
  /// Nothing unless both operands run along K, and B is a box of a tensor that has the micro-kernel's type.
  static Optional<AmxFewRows> of(const Product& product, const MicroKernel* kernel) {
    if (kernel == nullptr || !kernel->is_amx() || product.transpose_a || !product.transpose_b) return std::nullopt;
    const Optional<AmxLines> b = AmxLines::of(product.b, kernel->operand);
    return b ? Optional(AmxFewRows(product, *kernel, *b)) : std::nullopt;
  }

  Expr applies() const { return both(less_equal(product_.live_rows, amx_side), product_.b.is_inside()); }

  /// All but the epilogue.
  Block code() const {
    const int64_t steps = product_.depth() / kernel_.group;
    Panels of_a{0, 1, 1, amx_side};
    of_a.packed = make_tile("a_packed", DType::UInt32, Scope::Shared, {1, 1, steps, amx_side});
    const Buffer sums = make_tile("turned", product_.type(), Scope::Shared, {lines_, amx_side});
    Product whole = product_;
    whole.first_column = 0;
    whole.live_columns = amx_side;
    Block block{Allocate{of_a.packed}, Allocate{sums}};
    append(block, WordPacker(kernel_, product_.a, true, false, amx_side).panels_of_b(of_a, steps, whole));
    block.push_back(make_loop("panel", product_.columns() / lines_, LoopKind::Serial, [&](const Expr& panel) {
      Block body;
      for (int64_t i = 0; i < lines_ / amx_side; ++i) body.emplace_back(AmxMove{i});
      body.push_back(make_loop("chunk", steps / amx_side, LoopKind::Serial,
                               [&](const Expr& chunk) { return step(of_a, panel, chunk); }));
      for (int64_t i = 0; i < lines_ / amx_side; ++i)
        body.emplace_back(AmxMove{i, {sums, {i * amx_side, 0}}, amx_side, true});
      body.push_back(make_loop("square", lines_ / amx_side, LoopKind::Serial, [&](const Expr& square) {
        return added_back(sums, square * amx_side, panel * lines_ + square * amx_side);
      }));
      return only_if(product_.is_live(panel * lines_, lines_), body);
    }));
    return block;
  }

 private:
  AmxFewRows(const Product& product, const MicroKernel& kernel, AmxLines b)
      : product_(product),
        kernel_(kernel),
        b_(std::move(b)),
        lines_(product.columns() % (2 * amx_side) == 0 ? 2 * amx_side : amx_side) {}

  /// Of the row that takes B's type first.
  std::string swapped_name() const {
    return std::string(std::ranges::find_if(micro_kernels, [&](const MicroKernel& row) {
                         return row.is_amx() && row.a == kernel_.operand && row.operand == kernel_.a;
                       })->name);
  }

  Block step(const Panels& of_a, const Expr& panel, const Expr& chunk) const {
    constexpr int64_t first_of_b = 4;
    constexpr int64_t register_of_a = 6;
    Block block{AmxMove{register_of_a, of_a.at(0, chunk * amx_side, 0), amx_side}};
    for (int64_t i = 0; i < lines_ / amx_side; ++i) {
      block.emplace_back(b_.load(first_of_b + i, panel * lines_ + i * amx_side, chunk, true));
      block.emplace_back(AmxMultiply{swapped_name(), i, first_of_b + i, register_of_a});
    }
    append(block, prefetch_next(panel, chunk));
    return block;
  }

  /// The chunk's share of the next lines, in the order of memory. The next iteration's follow, and then the next
  /// block's.
  Block prefetch_next(const Expr& panel, const Expr& chunk) const {
    if (any_of(b_.box.indices, may_fault)) return {};
    const Matrix& next = product_.b;
    const Expr ends = equal((panel + 1) * lines_, product_.columns());
    const Expr& is_last = product_.is_last_iteration;
    Bindings ahead{{next.row, next.row + choose(both(ends, negation(is_last)), 0, (panel + 1) * lines_)}};
    if (product_.iteration)
      ahead[product_.iteration] = choose(ends, choose(is_last, 0, product_.iteration + 1), product_.iteration);
    const Access box{b_.box.buffer, substitute(b_.box.indices, ahead)};
    const int64_t line = cache_line_bytes / bytes_of(kernel_.operand);
    const int64_t across = product_.depth() / line;
    const int64_t run = std::gcd(across, int64_t{4});
    return {make_loop("piece", lines_ / run, LoopKind::Serial, [&](const Expr& piece) -> Block {
      const Expr place = chunk * lines_ + piece * run;
      return {Prefetch{next.moved(box, floor_div(place, across), floor_mod(place, across) * line), false,
                       (run - 1) * cache_line_bytes}};
    })};
  }

  /// A square of `sums`, which has a row for each column of the result.
  Block added_back(const Buffer& sums, const Expr& first, const Expr& column) const {
    Block block;
    Exprs vectors;
    for (int64_t i = 0; i < amx_side; ++i)
      vectors.push_back(add_let(block, "sums", vector_load({sums, {first + i, 0}}, amx_side)));
    vectors = transposed(std::move(vectors), block);
    Branch by_iteration{product_.clears};
    for (int64_t row = 0; row < amx_side; ++row) {
      const Access result{product_.accumulator, {row, column}};
      by_iteration.then.emplace_back(Store{result, vectors[row]});
      by_iteration.otherwise.emplace_back(Store{result, binary(Op::Add, vector_load(result, amx_side), vectors[row])});
    }
    block.emplace_back(std::move(by_iteration));
    return block;
  }

  const Product& product_;
  const MicroKernel& kernel_;
  AmxLines b_;
  int64_t lines_;  // that are taken at once
};

}  // namespace tile::detail::cpu
