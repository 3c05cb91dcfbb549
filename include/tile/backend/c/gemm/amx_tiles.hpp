// A register tile on AMX: up to 2 x 2 registers of sums, which two registers of A and two of B feed.
#pragma once

#include "tile/backend/c/gemm/pack_words.hpp"

namespace tile::detail::cpu {

struct AmxTile {
  const MicroKernel& kernel;
  int64_t down;  // registers of sums
  int64_t across;
  // Where its part of each starts. Both are tiles of rank 2.
  Access sums;
  Access a;
  /// How a register of B is loaded, given the first word and which register of the tile's row it is.
  FunctionRef<AmxMove(const Expr&, int64_t)> b;

  /// `beside` gives what else is done in each of the `chunks` of 16 words.
  Block code(const Expr& clears, int64_t chunks, FunctionRef<Block(const Expr&)> beside) const {
    Branch start{clears};
    Block finish;
    for (int64_t i = 0; i < down; ++i) {
      for (int64_t j = 0; j < across; ++j) {
        start.then.emplace_back(AmxMove{2 * i + j});
        AmxMove move = loaded(2 * i + j, sums, i, j);
        start.otherwise.emplace_back(move);
        move.stores = true;
        finish.emplace_back(move);
      }
    }
    Block block{std::move(start), make_loop("chunk", chunks, LoopKind::Serial, [&](const Expr& chunk) {
                  Block body = step(chunk);
                  append(body, beside(chunk));
                  return body;
                })};
    append(block, finish);
    return block;
  }

 private:
  static constexpr int64_t first_of_a = 4;
  static constexpr int64_t first_of_b = 6;

  static AmxMove loaded(int64_t number, Access corner, const Expr& row, const Expr& column) {
    Exprs& at = corner.indices;
    at = Exprs{at[0] + row * amx_side, at[1] + column * (amx_side * 4 / bytes_of(corner.buffer->type))};
    return {number, corner, integer_of(corner.buffer->shape.back())};
  }

  /// The registers are not renamed, so each is loaded as late as it can be: by then its last reader has ended.
  Block step(const Expr& chunk) const {
    Block block;
    for (int64_t i = 0; i < down; ++i) {
      block.emplace_back(loaded(first_of_a + i, a, i, chunk));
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

}  // namespace tile::detail::cpu
