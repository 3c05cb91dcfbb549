// Lowers a gemm to register tiles: each thread sums outer products of a few rows of a and a few columns of b, by
// ordinary multiply-adds.
#pragma once

#include "tile/gpu/lower/thread_mapping.hpp"
#include "tile/ir/instructions.hpp"
#include "tile/ops/gemm.hpp"

namespace tile::detail {

///   for each step of up to 4 along K:
///     load the step's part of the thread's rows of a, and of its columns of b, as vectors
///     for k, column, row:  sums[row, column] += a[row, k] * b[k, column]
class ThreadGemm {
 public:
  ThreadGemm(const Gemm& gemm, const RegisterFile& registers) : gemm_(gemm), registers_(registers) {
    const MatrixAtom& atom = registers.gpu().atom_of(gemm);
    const WarpPiece tile = atom.register_tile(gemm);
    const Exprs first = coordinate_of(atom.product_layout(gemm).threads, registers.thread(), 2);
    const int64_t row_step = tile.rows * gemm.plan.row_warps;
    rows_ = {gemm.a,
             !gemm.transpose_a,
             first[0],
             gemm.rows(),
             tile.registers[1].extent,
             row_step,
             ceil_div(gemm.rows(), row_step)};
    columns_ = {gemm.b,
                gemm.transpose_b,
                first[1],
                gemm.columns(),
                tile.registers[0].extent,
                tile.columns,
                ceil_div(gemm.columns(), tile.columns * gemm.plan.column_warps)};
    step_depth_ = rows_.k_major || columns_.k_major ? gemm.depth() : 1;
    for (const Lines* lines : {&rows_, &columns_}) {
      if (lines->k_major) step_depth_ = power_of_two_factor(step_depth_, register_tile_run(lines->operand));
    }
  }

  Stmt result() const {
    constexpr int64_t most_unrolled = 2048;  // multiply-adds, which then still fit the instruction cache
    const int64_t steps = gemm_.depth() / step_depth_;
    int64_t together = std::clamp<int64_t>(most_unrolled / (step_depth_ * rows_.count() * columns_.count()), 1, steps);
    while (steps % together != 0) --together;
    Block block;
    if (gemm_.clears) block.push_back(zeroed(registers_.array(gemm_.accumulator.buffer)));
    block.push_back(make_loop("steps", steps / together, LoopKind::Serial, [&](const Expr& outer) -> Block {
      return {unrolled("step", together,
                       [&](const Expr& inner) { return step((outer * together + inner) * step_depth_); })};
    }));
    return registers_.on_holders(std::move(block));
  }

 private:
  /// A thread's rows of a, or its columns of b: `runs` of `run` neighbours each, which start `stride` apart.
  struct Lines {
    Region operand;
    bool k_major;
    Expr first;
    int64_t extent;
    int64_t run;
    int64_t stride;
    int64_t runs;

    int64_t count() const { return runs * run; }
  };

  Access held(const Lines& lines, const Buffer& array, const Expr& line, const Expr& k) const {
    return {array, {lines.k_major ? line * step_depth_ + k : k * lines.count() + line}};
  }

  /// A run that is padding reads the last real one.
  Stmt load_step(const Lines& lines, const Buffer& array, const Expr& depth) const {
    const auto moved = [](const Access& into, const Access& from, int64_t count) -> Block {
      return {count > 1 ? Stmt(Move{into, from, count}) : Stmt(Store{into, load(from)})};
    };
    return unrolled("run", lines.runs, [&](const Expr& run) -> Block {
      const Expr line = minimum(lines.first + run * lines.stride, round_up(lines.extent, lines.run) - lines.run);
      if (lines.k_major)
        return moved(held(lines, array, run, 0), element_of(lines.operand, {line, depth}), step_depth_);
      return {unrolled("k", step_depth_, [&](const Expr& k) {
        return moved(held(lines, array, run * lines.run, k), element_of(lines.operand, {depth + k, line}), lines.run);
      })};
    });
  }

  Access sum_of(const Expr& row, const Expr& column) const {
    const Expr piece = floor_div(row, rows_.run) * columns_.runs + floor_div(column, columns_.run);
    return {registers_.array(gemm_.accumulator.buffer),
            {(piece * rows_.run + floor_mod(row, rows_.run)) * columns_.run + floor_mod(column, columns_.run)}};
  }

  /// A step's part of the lines, in the type of the sums.
  Buffer loaded(const char* name, const Lines& lines, const Expr& depth, Block& block) const {
    const int64_t size = lines.count() * step_depth_;
    Buffer array = make_tile(name, lines.operand.buffer->type, Scope::Local, {size});
    append(block, {Allocate{array}, load_step(lines, array, depth)});
    if (array->type == gemm_.sum_type()) return array;
    Buffer wide = make_tile(array->name + "_wide", gemm_.sum_type(), Scope::Local, {size});
    append(block, {Allocate{wide}, unrolled("r", size, [&](const Expr& r) -> Block {
                     return {Store{{wide, {r}}, cast_to(wide->type, load(array, {r}))}};
                   })});
    return wide;
  }

  Block step(const Expr& depth) const {
    Block block;
    const Buffer a = loaded("a", rows_, depth, block);
    const Buffer b = loaded("b", columns_, depth, block);
    block.push_back(unrolled("k", step_depth_, [&](const Expr& k) -> Block {
      return {unrolled("column", columns_.count(), [&](const Expr& column) -> Block {
        return {unrolled("along", rows_.count(), [&](const Expr& along) -> Block {
          // In serpentine order, so that each multiply-add shares an operand with the one before.
          const Expr row = along + floor_mod(column, 2) * (rows_.count() - 1 - along * 2);
          const Expr product = binary(Op::Mul, load(held(rows_, a, row, k)), load(held(columns_, b, column, k)));
          return {Store{sum_of(row, column), binary(Op::Add, load(sum_of(row, column)), product)}};
        })};
      })};
    }));
    return block;
  }

  const Gemm& gemm_;
  const RegisterFile& registers_;
  Lines rows_{};
  Lines columns_{};
  int64_t step_depth_;
};

}  // namespace tile::detail
