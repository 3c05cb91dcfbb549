// A register tile on AMX: up to 2 x 2 registers of sums, which two registers of A and two of B feed.
#pragma once

#include "tile/backend/c/gemm/pack_words.hpp"

namespace tile::detail::cpu {

/// An operand whose lines AMX can load from their tensor as they lie.
struct AmxLines {
  Matrix matrix;
  Access box;
  Expr pitch = 0;  // from one line to the next

  /// Nothing unless `matrix` is a box of a tensor of `type`, with rows of whole registers.
  static Optional<AmxLines> of(const Matrix& matrix, DType type) {
    if (matrix.columns % (amx_side * 4 / bytes_of(type)) != 0 || matrix.value->op != Op::Cast ||
        matrix.value->args[0]->op != Op::Load) {
      return std::nullopt;
    }
    const Optional<Access> box = matrix.box();
    if (!box || box->buffer->scope != Scope::Global || box->buffer->addressed || box->buffer->type != type)
      return std::nullopt;
    AmxLines lines{matrix, *box};
    const Exprs strides = strides_of(box->buffer);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (step_of(box->indices[axis], matrix.row) == 1) lines.pitch = lines.pitch + strides[axis];
    }
    return lines;
  }

  /// Loads a register with the lines from `first`, at their `chunk` of 16 words.
  AmxMove load(int64_t number, const Expr& first, const Expr& chunk, bool streams) const {
    return {number, matrix.moved(box, first, chunk * (amx_side * 4 / bytes_of(box.buffer->type))), pitch, false,
            streams};
  }
};

struct AmxTile {
  const MicroKernel& kernel;
  int64_t down;  // registers of sums
  int64_t across;
  Access a;  // where its part of a tile of rank 2 starts, as for the sums
  /// How a register of B is loaded, given the first word and which register of the tile's row it is.
  FunctionRef<AmxMove(const Expr&, int64_t)> b;
  /// What else is done in a chunk of 16 words.
  FunctionRef<Block(const Expr&)> beside;

  Stmt start(const Access& sums, const Expr& clears) const {
    Branch branch{clears, {}, moves_of(sums, false)};
    for (const Stmt& move : branch.otherwise) branch.then.emplace_back(AmxMove{move.as<AmxMove>()->number});
    return branch;
  }

  Block store_to(const Access& sums) const { return moves_of(sums, true); }

  Stmt multiply(int64_t chunks) const {
    return make_loop("chunk", chunks, LoopKind::Serial, [&](const Expr& chunk) {
      Block body = step(chunk, [&](int64_t i) { return move(first_of_a + i, a, i, chunk); });
      append(body, beside(chunk));
      return body;
    });
  }

  /// The same with A's lines from `first` taken from their tensor. Storing those registers to `a` packs them for later
  /// tiles, at almost no cost.
  Stmt multiply_and_pack(int64_t chunks, const AmxLines& lines, const Expr& first) const {
    return make_loop("chunk", chunks, LoopKind::Serial, [&](const Expr& chunk) {
      Block body =
          step(chunk, [&](int64_t i) { return lines.load(first_of_a + i, first + i * amx_side, chunk, false); });
      for (int64_t i = 0; i < down; ++i) body.emplace_back(move(first_of_a + i, a, i, chunk, true));
      append(body, beside(chunk));
      return body;
    });
  }

 private:
  static constexpr int64_t first_of_a = 4;
  static constexpr int64_t first_of_b = 6;

  static AmxMove move(int64_t number, Access corner, const Expr& row, const Expr& column, bool stores = false) {
    Exprs& at = corner.indices;
    at = Exprs{at[0] + row * amx_side, at[1] + column * (amx_side * 4 / bytes_of(corner.buffer->type))};
    return {number, corner, integer_of(corner.buffer->shape.back()), stores};
  }

  Block moves_of(const Access& sums, bool stores) const {
    Block block;
    for (int64_t i = 0; i < down; ++i) {
      for (int64_t j = 0; j < across; ++j) block.emplace_back(move(2 * i + j, sums, i, j, stores));
    }
    return block;
  }

  /// The registers are not renamed, so each is loaded as late as it can be: by then its last reader has ended.
  Block step(const Expr& chunk, FunctionRef<AmxMove(int64_t)> load_a) const {
    Block block;
    for (int64_t i = 0; i < down; ++i) {
      block.emplace_back(load_a(i));
      for (int64_t j = 0; j < across; ++j) {
        AmxMove of_b = b(chunk * amx_side, j);
        of_b.number = first_of_b + j;
        of_b.streams = true;
        if (i == 0) block.emplace_back(of_b);
        block.emplace_back(AmxMultiply{std::string(kernel.name), 2 * i + j, first_of_a + i, first_of_b + j});
      }
    }
    return block;
  }
};

/// Whether the epilogue runs on each register tile as it ends. A reduction is better off with whole rows.
inline bool finishes_each_tile(const Product& product) {
  return product.epilogue && !contains<Fold>(product.epilogue->body);
}

/// The epilogue on a finished tile at `row` and `column`. Its sums pass through a few lines that stay in the
/// first-level cache, and its stores drain during the next tile. A thread's share of the columns starts at a whole
/// tile.
inline Block finish_tile(const AmxTile& tile, const Product& product, const Expr& row, const Expr& column) {
  const int64_t height = tile.down * amx_side;
  const int64_t width = tile.across * amx_side;
  const Buffer sums = make_tile("finished", product.type(), Scope::Shared, {height, width});
  Block block{Allocate{sums}};
  append(block, tile.store_to({sums, {0, 0}}));
  const Exprs live{minimum(height, product.live_rows - row), minimum(width, product.live_columns - column)};
  block.emplace_back(make_parallel(live, [&](const Exprs& at) {
    return map_accesses(body_at(*product.epilogue, {row + at[0], column + at[1]}), [&](const Access& access) {
      return access.buffer == product.accumulator ? Access{sums, at} : access;
    });
  }));
  return block;
}

}  // namespace tile::detail::cpu
